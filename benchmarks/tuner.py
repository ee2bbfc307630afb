"""Measures the tuner itself: its pace, its memory, and how TVM's rules compare with ours."""

import argparse
import os
import tempfile

import tilewright as tw
from tilewright import workloads


def resident_megabytes() -> float:
    """Of this process and its worker."""
    children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
    pages = sum(int(open(f"/proc/{pid}/statm").read().split()[1]) for pid in ["self", *children])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def pace(names: list[str], seconds: float, database: str) -> None:
    print("| Operator | Rules | Trials a second | Untuned, µs | Best candidate, µs |")
    print("|---|---|--:|--:|--:|")
    for name in names:
        for rules in ("tilewright", "tvm"):
            func, path = workloads.create_te_workload(name), f"{database}-{rules}"
            summary = tw.tune(func, seconds=seconds, rules=rules, database=path).summary
            best = min(trial.seconds for trial in summary.history[1:])
            print(
                f"| {name} | {rules} | {summary.trials / summary.history[-1].at:.0f} "
                f"| {summary.initial_time * 1e6:.1f} | {best * 1e6:.1f} |"
            )


def memory(trials: int, database: str) -> None:
    sizes: dict[int, float] = {}

    def note(state: tw.TuneProgress) -> None:
        if (tenth := state.trials * 10 // trials) not in sizes:
            sizes[tenth] = resident_megabytes()

    func = tw.te.create_prim_func(workloads.batch_matmul_nkkm(4, 24, 24, 24))
    summary = tw.tune(func, trials=trials, rules="tvm", progress=note, database=database).summary
    print(summary)
    print("MB after each tenth of the trials:", *(f"{size:.0f}" for size in sizes.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["GMM", "C1D", "DEP", "SFM"])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--memory", type=int, metavar="TRIALS", help="watch a search this long")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        database = os.path.join(folder, "tuning.db")
        if args.memory:
            memory(args.memory, database)
        else:
            pace(args.names, args.seconds, database)


if __name__ == "__main__":
    main()
