"""Races tuned kernels against the fastest library for each case, and prints a Markdown table."""

import argparse
import statistics
import time
from typing import Any

import algebraic
import cases
import fused
import narrow
import torch
from race import race

import tilewright as tw


def run_case(name: str, case: cases.Case, seconds: float, verbose: bool) -> float:
    """Prints the case's row, and returns how many times faster than the best library we are."""
    constants = {key: case.inputs[key] for key in case.constants}
    options: dict[str, Any] = {"constants": constants, "algebraic": case.algebraic}
    start = time.perf_counter()
    kernels = {"untuned": tw.compile(case.func, database=False, **options)}
    compile_seconds = time.perf_counter() - start
    kernels["tuned"] = kernels["untuned"]
    if seconds > 0:
        kernels["tuned"] = tw.tune(
            case.func, seconds=seconds, progress=False, database=False, **options
        )

    contenders = {key: case.ours(f"{name}, {key},", kernel) for key, kernel in kernels.items()}
    for key, (peer, restore) in case.peers.items():
        case.check(f"{name} in {key}", restore(peer()))

    times = race({**contenders, **{key: peer for key, (peer, _) in case.peers.items()}})
    best = min(case.peers, key=times.__getitem__)
    ratio = times[best] / times["tuned"]
    print(
        f"| {name} | {times['tuned'] * 1e6:,.1f} | {times[best] * 1e6:,.1f} | {best} | {ratio:.2f} "
        f"| {times['untuned'] * 1e6:,.1f} | {compile_seconds * 1e3:.0f} |",
        flush=True,
    )
    if verbose:
        print({key: round(value * 1e6, 1) for key, value in times.items()})
        print(kernels["tuned"].summary, kernels["tuned"].trace, sep="\n")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run, by name or number; default all")
    parser.add_argument("--random", type=int, metavar="SEED", help="run the random-shape suite")
    parser.add_argument("--fused", action="store_true", help="run the fused suite")
    parser.add_argument("--narrow", action="store_true", help="run bfloat16 and int8 operators")
    parser.add_argument("--algebraic", action="store_true", help="run Winograd's convolutions")
    parser.add_argument("--count", type=int, default=20, help="how many random shapes")
    parser.add_argument("--seconds", type=float, default=5, help="tuning for each case")
    parser.add_argument("--verbose", action="store_true", help="show every time, and the trace")
    args = parser.parse_args()
    suite = cases.OPERATORS if args.random is None else cases.random_shapes(args.random, args.count)
    suite = fused.FUSED if args.fused else suite
    suite = narrow.NARROW if args.narrow else suite
    suite = algebraic.ALGEBRAIC if args.algebraic else suite
    torch.set_num_threads(tw.thread_count())
    torch.set_grad_enabled(False)

    print(
        "| Case | Tuned, µs | Library, µs | Fastest library | Ratio | Untuned, µs | Compile, ms |"
    )
    print("|---|--:|--:|---|--:|--:|--:|")
    ratios = [
        run_case(name, make(), args.seconds, args.verbose)
        for number, (name, make) in enumerate(suite.items())
        if not args.names or name in args.names or str(number) in args.names
    ]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
