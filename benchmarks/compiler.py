"""Times the compiler itself, and beside TVM if --tvm names a Python that has it."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import te, workloads


def median_seconds(step: Callable[[], object], number: int = 1) -> float:
    return statistics.median(timeit.repeat(step, number=number, repeat=15)) / number


def candidate_seconds(m: int, n: int, k: int) -> float:
    """Lowers, compiles and loads the schedule that the model picks."""
    func = te.create_prim_func(workloads.matmul(m, n, k))
    sch = tw.Schedule(func)
    scope: dict[str, Any] = {"s_tir": tw}
    exec(tw.compile(func, database=False).trace, scope)
    scope["apply_trace"](sch)
    return median_seconds(lambda: tw.compile(sch))


def call_seconds() -> float:
    a, b = te.placeholder((4,), name="a"), te.placeholder((4,), name="b")
    kernel = tw.compile(te.create_prim_func([a, b, te.compute((4,), lambda i: a[i] + b[i])]))
    x, y, z = (np.ones(4, "float32") for _ in range(3))
    return median_seconds(lambda: kernel(x, y, z), 20_000)


def import_seconds() -> float:
    code = "import time; t = time.perf_counter(); import tilewright; print(time.perf_counter() - t)"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5)
    )


def steps_in(python: str, mcpu: str, *options: str) -> dict[str, float]:
    script = Path(__file__).with_name("compiler_steps.py")
    output = subprocess.check_output([python, script, *options], env={**os.environ, "MCPU": mcpu})
    return dict(json.loads(output))


def main() -> None:
    os.environ["TILEWRIGHT_CACHE"] = "off"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tvm", metavar="PYTHON", help="an interpreter with apache-tvm installed")
    parser.add_argument(
        "--mcpu", default="skylake-avx512", help="the processor that both build for"
    )
    args = parser.parse_args()

    print("| Step | Time |\n|---|--:|")
    for m, n, k in ((128, 128, 128), (1024, 1024, 1024), (509, 1021, 257)):
        milliseconds = candidate_seconds(m, n, k) * 1e3
        print(f"| Lower and compile a {m}×{n}×{k} matmul's schedule | {milliseconds:.1f} ms |")
    print(f"| Call a kernel with three NumPy arrays | {call_seconds() * 1e6:.2f} µs |")
    print(f"| `import tilewright` | {import_seconds() * 1e3:.0f} ms |")
    if args.tvm:
        ours, theirs = (
            steps_in(sys.executable, args.mcpu, "--tilewright"),
            steps_in(args.tvm, args.mcpu),
        )
        print("\n| A 3×3 convolution | Tilewright, ms | TVM, ms | Ratio |\n|---|--:|--:|--:|")
        for name, seconds in ours.items():
            peer = theirs[name]
            print(f"| {name} | {seconds * 1e3:.2f} | {peer * 1e3:.1f} | {peer / seconds:.1f} |")


if __name__ == "__main__":
    main()
