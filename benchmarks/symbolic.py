"""Races one kernel for a range of sizes against a kernel for each size, and prints a table."""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from race import race

import tilewright as tw
from tilewright import ops, te


@dataclass
class Family:
    tensors: Callable[..., list[te.Tensor]]
    shapes: dict[str, tuple[int, int]]
    sizes: list[tuple[int, ...]]
    constants: tuple[str, ...] = ()


def matmul(m: Any, n: Any = 768, k: Any = 768) -> list[te.Tensor]:
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return [a, b, ops.matmul(a, b)]


def convolution(n: Any) -> list[te.Tensor]:
    x, w = te.placeholder((n, 28, 28, 64), name="X"), te.placeholder((3, 3, 64, 64), name="W")
    return [x, w, ops.conv(x, w, 1, 1, data_layout="NHWC")]


def softmax(rows: Any, length: Any) -> list[te.Tensor]:
    x = te.placeholder((rows, length), name="X")
    return [x, ops.softmax(x)]


ROWS: list[tuple[int, ...]] = [(1,), (3,), (7,), (16,), (61,), (128,), (509,), (2048,)]
FAMILIES = {
    "m": Family(matmul, {"m": (1, 4096)}, ROWS),
    "m, packed": Family(matmul, {"m": (1, 4096)}, ROWS, ("B",)),
    "mnk": Family(
        matmul,
        dict.fromkeys("mnk", (1, 2048)),
        [(16, 16, 16), (37, 53, 29), (64, 64, 64), (128, 128, 128), (100, 200, 300),
         (509, 1021, 257), (1024, 1024, 1024), (1, 1024, 1024), (24, 1000, 1000), (1000, 4, 500)],
    ),
    "convolution": Family(convolution, {"n": (1, 64)}, [(1,), (3,), (8,), (33,)], ("W",)),
    "softmax": Family(
        softmax,
        {"rows": (1, 4096), "length": (1, 4096)},
        [(8, 40), (1, 4000), (256, 256), (509, 77), (1000, 1021)],
    ),
}  # fmt: skip


def array_for(tensor: te.Tensor) -> Any:
    shape = [int(extent) for extent in tensor.shape]
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def run_family(name: str, family: Family, seconds: float, static_seconds: float) -> None:
    def build(sizes: Any, budget: float, **options: Any) -> tw.Kernel:
        tensors = family.tensors(*sizes)
        options["constants"] = {t.name: array_for(t) for t in tensors if t.name in family.constants}
        make = partial(tw.tune, seconds=budget, progress=False) if budget else tw.compile
        return make(te.create_prim_func(tensors), database=False, **options)

    symbols = [te.var(symbol) for symbol in family.shapes]
    kernels = {"ranged": build(symbols, seconds, shapes=family.shapes), "plain": build(symbols, 0)}
    shares = []
    for sizes in family.sizes:
        kernels["static"] = build(sizes, static_seconds)
        arrays = [array_for(t) for t in family.tensors(*sizes) if t.name not in family.constants]
        expected = kernels["static"](*arrays[:-1])
        for kernel in kernels.values():
            np.testing.assert_allclose(kernel(*arrays[:-1]), expected, atol=1e-4 * expected.max())
        times = race({key: partial(kernel, *arrays) for key, kernel in kernels.items()}, 3, 0.02)
        shares.append(times["static"] / times["ranged"])
        print(
            f"| {name} | {'×'.join(map(str, sizes))} | {times['static'] * 1e6:,.1f} "
            f"| {shares[-1]:.0%} | {times['static'] / times['plain']:.0%} |",
            flush=True,
        )
    print(f"| {name} | Geometric mean | | {statistics.geometric_mean(shares):.0%} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FAMILIES)}; default all")
    parser.add_argument("--seconds", type=float, default=5, help="tuning for each range")
    parser.add_argument("--static-seconds", type=float, default=1, help="tuning for each size")
    args = parser.parse_args()
    print("| Program | Sizes | Static, µs | With `shapes` | `tw.compile` with no range |")
    print("|---|---|--:|--:|--:|")
    for name in args.names or FAMILIES:
        run_family(name, FAMILIES[name], args.seconds, args.static_seconds)


if __name__ == "__main__":
    main()
