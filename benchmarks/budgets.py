"""How much of the speed that 30 seconds of tuning finds is there with none, and after 5."""

import argparse
import statistics
import time

import cases
from race import race

import tilewright as tw

BUDGETS = (5, 30)


def run_case(name: str, case: cases.Case) -> tuple[float, ...]:
    """Prints the case's row, and returns its milliseconds of compiling and its two shares."""
    constants = {key: case.inputs[key] for key in case.constants}
    start = time.perf_counter()
    kernels = [tw.compile(case.func, constants=constants, database=False)]
    compiling = (time.perf_counter() - start) * 1e3
    kernels += [
        tw.tune(case.func, seconds=seconds, constants=constants, progress=False, database=False)
        for seconds in BUDGETS
    ]
    *shorter, longest = race({str(i): case.ours(name, k) for i, k in enumerate(kernels)}).values()
    untuned, brief = (longest / each for each in shorter)
    print(f"| {name} | {compiling:.0f} | {untuned:.0%} | {brief:.0%} |", flush=True)
    return compiling, untuned, brief


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases to run; default all")
    parser.add_argument("--random", type=int, metavar="SEED", help="run random shapes")
    parser.add_argument("--count", type=int, default=8, help="how many random shapes")
    args = parser.parse_args()
    suite = cases.OPERATORS if args.random is None else cases.random_shapes(args.random, args.count)
    print("| Case | Compile, ms | Untuned | After 5 s |\n|---|--:|--:|--:|")
    names = args.names or [name for name in cases.OPERATORS if "packed" not in name]
    rows = [run_case(name, suite[name]()) for name in (names if args.random is None else suite)]
    compiling, untuned, brief = zip(*rows, strict=True)
    print(
        f"\nMedian compile {statistics.median(compiling):.0f} ms. Geometric means "
        f"{statistics.geometric_mean(untuned):.0%} and {statistics.geometric_mean(brief):.0%}."
    )


if __name__ == "__main__":
    main()
