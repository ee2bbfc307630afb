"""Tunes matmul.py, checks the kernel against float64, and races it against NumPy."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from matmul import N, matmul

import tilewright as tw


def median_seconds(call: Callable[[], object]) -> float:
    time.sleep(0.3)  # The other contender's threads spin for a while before they sleep.
    times = []
    for _ in range(15):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    print(f"Tuning a {N} x {N} x {N} float32 matmul for {tw.thread_count()} threads")
    kernel = tw.tune(matmul, seconds=5, database=False)
    print(f"\n{kernel.trace}\n{kernel.summary}\n")

    a, b = np.random.default_rng(0).uniform(-1, 1, (2, N, N)).astype("float32")
    c = np.empty_like(a)
    kernel(a, b, c)
    exact = a.astype("float64") @ b
    np.testing.assert_allclose(c, exact, rtol=0, atol=1e-3)
    print(f"Right: no output is further than {np.abs(c - exact).max():.1e} from float64\n")

    contenders = {"Tilewright": lambda: kernel(a, b, c), "NumPy": lambda: np.matmul(a, b, out=c)}
    rounds = [{name: median_seconds(call) for name, call in contenders.items()} for _ in range(3)]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in contenders}
    time.sleep(0.3)
    flops = 2 * N**3
    seconds["The ceiling"] = flops / tw.peak_flops()
    for name, taken in seconds.items():
        print(f"{name:12}{taken * 1e3:8.2f} ms{flops / taken * 1e-9:8.0f} GFLOP/s")


if __name__ == "__main__":
    main()
