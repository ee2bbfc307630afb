"""Races tuned kernels against the fastest library for each case, and prints a Markdown table."""

import argparse
import statistics
import time
from functools import partial
from typing import Any

import cases
import fused
import numpy as np
import torch
from peers import tensor
from race import race

import tilewright as tw

# Relative to the largest output. float32 sums of up to 20,000 signed terms stay well within it.
TOLERANCE = 2e-5


def check(name: str, result: Any, expected: Any) -> None:
    error = np.abs(np.asarray(result).reshape(expected.shape) - expected).max()
    if not error <= TOLERANCE * np.abs(expected).max():
        raise SystemExit(f"{name} is wrong by {error}")


def run_case(name: str, case: cases.Case, seconds: float, verbose: bool) -> float:
    """Prints the case's row, and returns how many times faster than the best library we are."""
    constants = {key: case.inputs[key] for key in case.constants}
    start = time.perf_counter()
    kernels = {"untuned": tw.compile(case.func, constants=constants, database=False)}
    compile_seconds = time.perf_counter() - start
    kernels["tuned"] = kernels["untuned"]
    if seconds > 0:
        kernels["tuned"] = tw.tune(
            case.func, seconds=seconds, constants=constants, progress=False, database=False
        )

    # Our arrays are allocated as the peers' are.
    arguments = [
        tensor(array).numpy() for key, array in case.inputs.items() if key not in constants
    ]
    holds_indices = case.expected.dtype.kind == "i"
    out = tensor(case.expected.astype("int32" if holds_indices else "float32")).numpy()
    contenders = {key: partial(kernel, *arguments, out) for key, kernel in kernels.items()}
    for key, run in contenders.items():
        out[...] = -1 if holds_indices else np.nan
        run()
        check(f"{name}, {key},", out, case.expected)
    for key, (peer, restore) in case.peers.items():
        check(f"{name} in {key}", restore(peer()), case.expected)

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
    parser.add_argument("--count", type=int, default=20, help="how many random shapes")
    parser.add_argument("--seconds", type=float, default=5, help="tuning for each case")
    parser.add_argument("--verbose", action="store_true", help="show every time, and the trace")
    args = parser.parse_args()
    suite = cases.OPERATORS if args.random is None else cases.random_shapes(args.random, args.count)
    suite = fused.FUSED if args.fused else suite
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
