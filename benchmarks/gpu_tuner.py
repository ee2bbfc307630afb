"""How soon a search on a GPU has its first checked kernel, and how fast it goes from there."""

import time

import tilewright as tw
from tilewright import te


def matmul(n: int, dtype: str) -> tw.PrimFunc:
    a, b = (te.placeholder((n, n), dtype, name) for name in "AB")
    k = te.reduce_axis((0, n), "k")
    sums = te.compute(
        (n, n), lambda i, j: te.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), k), "S"
    )
    return te.create_prim_func([a, b, te.compute((n, n), lambda i, j: sums[i, j].astype(dtype))])


def add(n: int) -> tw.PrimFunc:
    a, b = (te.placeholder((n, n), "float32", name) for name in "AB")
    return te.create_prim_func([a, b, te.compute((n, n), lambda i, j: a[i, j] + b[j, i], "C")])


def main() -> None:
    cases = {
        "matmul, 1024, float32": matmul(1024, "float32"),
        "matmul, 8192, float16": matmul(8192, "float16"),
        "transposed add, 768 MB": add(8192),
    }
    for name, func in cases.items():
        start, marks = time.perf_counter(), []

        def note(state: tw.TuneProgress, start: float = start, marks: list = marks) -> None:
            if 0 < state.best_time < 1e9:
                marks.append((time.perf_counter() - start, state.trials))

        summary = tw.tune(func, "cuda", seconds=5, progress=note).summary
        (first, before), (last, after) = marks[0], marks[-1]
        rate = (after - before) / max(last - first, 1e-3)
        print(f"{name:24} first after {first:.2f} s, then {rate:.0f} a second: {summary}")


if __name__ == "__main__":
    main()
