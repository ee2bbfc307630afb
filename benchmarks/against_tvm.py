"""Races the operator suite against TVM after 192 trials. Neither side packs weights ahead."""

import argparse
import dataclasses
import os
import statistics
import subprocess
from pathlib import Path

import cases
import numpy as np
from race import Elsewhere, race

import tilewright as tw


def run_case(name: str, case: cases.Case, python: str, folder: Path, seconds: float) -> float:
    """Prints the case's row, and returns how many times faster than TVM we are."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.txt").write_text(case.func.script())
    np.savez(folder / "arguments.npz", *case.inputs.values(), case.expected.astype(case.dtype) * 0)
    with subprocess.Popen(
        [python, Path(__file__).with_name("tvm_peer.py"), folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TVM_NUM_THREADS": str(tw.thread_count())},
    ) as peer:
        assert peer.stdout

        def timed(window: float) -> float:
            print(window, file=peer.stdin, flush=True)
            assert peer.stdout
            return float(peer.stdout.readline())

        if "ready\n" not in peer.stdout:
            raise SystemExit(f"TVM could not build {name}")
        recorded = float(peer.stdout.readline())
        case.check(f"{name} in TVM", np.load(folder / "result.npy"))
        kernel = tw.tune(case.func, seconds=seconds, progress=False, database=False)
        ours, theirs = race({"ours": case.ours(name, kernel), "TVM": Elsewhere(timed)}).values()
    # TVM's time varies from process to process, so it gets the better of the two.
    ratio = min(theirs, recorded) / ours
    times = " | ".join(f"{each * 1e6:,.1f}" for each in (ours, theirs, recorded))
    print(f"| {name} | {times} | {ratio:.2f} |", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with apache-tvm and xgboost installed")
    parser.add_argument("folder", type=Path, help="keeps TVM's tuning records between runs")
    parser.add_argument("names", nargs="*", help="cases to run; default all")
    parser.add_argument("--seconds", type=float, default=5, help="our tuning for each case")
    args = parser.parse_args()
    print("| Case | Tuned, µs | TVM, µs | TVM's record, µs | Ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in args.names or [name for name in cases.OPERATORS if "packed" not in name]:
        case = dataclasses.replace(cases.OPERATORS[name](), constants=[], peers={})
        ratios.append(run_case(name, case, args.python, args.folder / name, args.seconds))
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
