"""Small hand-bound programs that cover the CUDA back end, each with its right results."""

from dataclasses import dataclass
from functools import cache, partial

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.script import ir as I
from tilewright.script import tirx as T

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "float16", "bfloat16", "float32", "float64"]


@dataclass
class Case:
    """Each call is a list of inputs and a list of what the outputs that follow them must be."""

    program: object
    calls: list
    tolerance: float = 0


def draw(shape, dtype, low=-100, high=100):
    rng = np.random.default_rng(len(str(shape)) + high)
    if "int" in dtype:
        return rng.integers(max(low, 0) if dtype[0] == "u" else low, high, shape).astype(dtype)
    return rng.uniform(low, high, shape).astype(dtype)


def vector_elements(element, lanes):
    dtype, one = f"{element}x{lanes}", T.Broadcast(T.Cast(element, 3), lanes)

    @T.prim_func
    def main(X: T.Buffer((45,), dtype), Sum: T.Buffer((45,), dtype), Copy: T.Buffer((45,), dtype)):
        for b in T.thread_binding(3, "blockIdx.x"):
            for t in T.thread_binding(16, "threadIdx.x"):
                if b * 16 + t < 45:
                    Sum[b * 16 + t] = X[b * 16 + t] + one
                    Copy[44 - b * 16 - t] = X[b * 16 + t]

    x = draw((45, lanes), element)
    return Case(main, [([x], [x + np.array(3, element), x[::-1]])])


def packed_dot_product():
    @T.prim_func
    def main(
        X: T.Buffer((40,), "int8x4"),
        Y: T.Buffer((40,), "int8x4"),
        Z: T.Buffer((40,), "int32"),
        Out: T.Buffer((40,), "int32"),
    ):
        for t in T.thread_binding(40, "threadIdx.x"):
            Out[t] = T.call_pure_extern("int32", "__dp4a", X[t], Y[t], Z[t])

    x, y, z = draw((40, 4), "int8", -128, 128), draw((40, 4), "int8"), draw(40, "int32")
    return Case(main, [([x, y, z], [((x.astype("int32") * y).sum(1) + z).astype("int32")])])


def packed_constants(lanes):
    @T.prim_func
    def main(Out: T.Buffer((3, 10, lanes), "int8")):
        for b in T.thread_binding(10, "blockIdx.x"):
            for v in T.vectorized(lanes):
                Out[0, b, v] = T.int8(-102)
                Out[1, b, v] = T.int8(0)
                Out[2, b, v] = T.int8(-1)

    values = np.array([-102, 0, -1], "int8")[:, None, None]
    return Case(main, [([], [np.broadcast_to(values, (3, 10, lanes))])])


def special_constants(dtype):
    values = [float("inf"), float("-inf"), float("nan"), -0.0, 1 / 81, 1e-40]
    c0, c1, c2, c3, c4, c5 = (tw.te.const(value, dtype) for value in values)

    @T.prim_func
    def main(Out: T.Buffer((4, 6), dtype)):
        for t in T.thread_binding(4, "threadIdx.x"):
            Out[t, 0] = c0
            Out[t, 1] = c1
            Out[t, 2] = c2
            Out[t, 3] = c3
            Out[t, 4] = c4
            Out[t, 5] = c5

    return Case(main, [([], [np.array([values] * 4).astype(dtype)])])


def row_sums(threads):
    @T.prim_func(s_tir=True)
    def main(x: T.handle, s: T.handle):
        rows, n = T.int32(), T.int32()
        X = T.match_buffer(x, (rows, n))
        S = T.match_buffer(s, (rows,))
        for b in T.thread_binding(rows, "blockIdx.x"):
            for t in T.thread_binding(threads, "threadIdx.x"):
                for step in range((n + threads - 1) // threads):
                    with T.sblock("sum"):
                        r = T.axis.spatial(rows, b)
                        k = T.axis.reduce(n, step * threads + t)
                        T.where(step * threads + t < n)
                        with T.init():
                            S[r] = 0.0
                        S[r] += X[r, k]

    inputs = [draw((5, n), "float32", -1, 1) for n in (1, threads - 1, threads, 2 * threads + 1)]
    return Case(main, [([x], [x.sum(1)]) for x in inputs], 1e-5)


def plane_sums(tx, ty):
    @T.prim_func(s_tir=True)
    def main(x: T.handle, s: T.handle):
        planes, m, n = T.int32(), T.int32(), T.int32()
        X = T.match_buffer(x, (planes, m, n))
        S = T.match_buffer(s, (planes,))
        for b in T.thread_binding(planes, "blockIdx.x"):
            for u in T.thread_binding(tx, "threadIdx.x"):
                for i in range((m + tx - 1) // tx):
                    for v in T.thread_binding(ty, "threadIdx.y"):
                        for j in range((n + ty - 1) // ty):
                            with T.sblock("sum"):
                                p = T.axis.spatial(planes, b)
                                y = T.axis.reduce(m, i * tx + u)
                                z = T.axis.reduce(n, j * ty + v)
                                T.where(i * tx + u < m and j * ty + v < n)
                                with T.init():
                                    S[p] = 0.0
                                S[p] += X[p, y, z]

    sizes = [(tx - 1, ty + 1), (tx, ty), (tx + 1, ty - 1)]
    inputs = [draw((2, *size), "float32", -1, 1) for size in sizes]
    return Case(main, [([x], [x.sum((1, 2))]) for x in inputs], 1e-4)


def reduction_outside_the_grid():
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((20, 7), "float32"), S: T.Buffer((20,), "float32")):
        for j in range(7):
            for b in T.thread_binding(4, "blockIdx.x"):
                for i in range(5):
                    with T.sblock("sum"):
                        r = T.axis.spatial(20, b * 5 + i)
                        k = T.axis.reduce(7, j)
                        with T.init():
                            S[r] = 0.0
                        S[r] += X[r, k]

    x = draw((20, 7), "float32", -1, 1)
    return Case(main, [([x], [x.sum(1)])], 1e-5)


def half_comparison():
    @T.prim_func
    def main(X: T.Buffer((5, 7), "float16"), Above: T.Buffer((5, 7), "bool")):
        for t in T.thread_binding(64, "threadIdx.x"):
            if t < 35:
                Above[t // 7, t % 7] = T.float16(0.25) < X[t // 7, t % 7]

    x = draw((5, 7), "float16", -1, 1)
    return Case(main, [([x], [x > 0.25])])


def divided_indices():
    @T.prim_func
    def main(X: T.Buffer((29,), "float32"), Out: T.Buffer((2, 192), "float32")):
        for t in T.thread_binding(48, "threadIdx.x"):
            for v in T.vectorized(4):
                Out[0, t * 4 + v] = X[(t * 4 + v - 50) // 13 + 4]
                Out[1, t * 4 + v] = X[(t * 4 + v - 50) % 29]

    x, i = draw(29, "float32"), np.arange(192) - 50
    return Case(main, [([x], [np.stack([x[i // 13 + 4], x[i % 29]])])])


def casts(source, lanes):
    """To every type. A negative float becomes an unsigned 0."""
    converters = [partial(T.Cast, dtype) for dtype in NUMBERS]
    n = 8 * lanes
    x = tw.te.placeholder((n,), source, name="X")
    stages = [tw.te.compute((n,), lambda i, f=f: f(x[i]), name="C") for f in converters]
    sch = tw.Schedule(tw.te.create_prim_func([x, *stages]))
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        thread, lane = sch.split(sch.get_loops(block)[0], [8, lanes])
        sch.bind(thread, "threadIdx.x")
        sch.vectorize(lane)
    values = draw(n, source)
    clipped = np.maximum(values, 0) if "float" in source else values
    results = [(clipped if to[0] == "u" else values).astype(to) for to in NUMBERS]
    return Case(sch.mod, [([values], results)])


FUNCTIONS = {
    **{name: getattr(np, name) for name in "abs ceil floor round trunc sqrt".split()},
    **{name: getattr(np, name) for name in "exp exp2 log log2 log10".split()},
    **{name: getattr(np, name) for name in "cos cosh sin sinh tan tanh".split()},
    "atan": np.arctan,
    "exp10": lambda x: 10**x,
    "pow": lambda x: x**1.5,
    "fmod": lambda x: np.fmod(x, 0.75),
}


def maths(dtype):
    operands = {"pow": [tw.te.const(1.5, dtype)], "fmod": [tw.te.const(0.75, dtype)]}
    x = tw.te.placeholder((32,), dtype, name="X")
    stages = [
        tw.te.compute(
            (32,), lambda i, name=name: getattr(T, name)(x[i], *operands.get(name, [])), name=name
        )
        for name in FUNCTIONS
    ]
    sch = tw.Schedule(tw.te.create_prim_func([x, *stages]))
    for name in FUNCTIONS:
        thread, lane = sch.split(sch.get_loops(name)[0], [16, 2])
        sch.bind(thread, "threadIdx.x")
        sch.vectorize(lane)
    values = np.linspace(0.125, 4, 32).astype(dtype)
    results = [f(values.astype("float64")).astype(dtype) for f in FUNCTIONS.values()]
    return Case(sch.mod, [([values], results)], 4 * float(ml_dtypes.finfo(dtype).eps))


def popcount(dtype):
    @T.prim_func
    def main(X: T.Buffer((64,), dtype), Ones: T.Buffer((64,), dtype)):
        for t in T.thread_binding(16, "threadIdx.x"):
            for v in T.vectorized(4):
                Ones[t * 4 + v] = T.popcount(X[t * 4 + v])

    x = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, 64, dtype, endpoint=True)
    return Case(main, [([x], [np.array([int(n).bit_count() for n in x], dtype)])])


def padded_transpose(dtype, lanes):
    zero = tw.te.const(0, dtype)

    @T.prim_func
    def main(X: T.Buffer((3 * lanes, 9), dtype), Out: T.Buffer((3, 13, lanes), dtype)):
        for b in T.thread_binding(3, "blockIdx.x"):
            for t in T.thread_binding(13, "threadIdx.x"):
                for v in T.vectorized(lanes):
                    Out[b, t, v] = T.if_then_else(t < 2 or t >= 11, zero, X[b * lanes + v, t - 2])

    x = draw((3 * lanes, 9), dtype)
    moved = x.reshape(3, lanes, 9).transpose(0, 2, 1)
    return Case(main, [([x], [np.pad(moved, ((0, 0), (2, 2), (0, 0)))])])


def shifted_copy(shift):
    @T.prim_func
    def main(X: T.Buffer((24,), "float16"), Out: T.Buffer((16,), "float16")):
        for t in T.thread_binding(4, "threadIdx.x"):
            for v in T.vectorized(4):
                Out[t * 4 + v] = X[t * 4 + v + shift]

    x = draw(24, "float16")
    return Case(main, [([x], [x[shift : shift + 16]])])


def barrier_under_invariant_condition():
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((40,), "int32"), Out: T.Buffer((40,), "int32")):
        Stage = T.sblock_alloc_buffer((40,), "int32", scope="shared")
        for b in T.thread_binding(1, "blockIdx.x"):
            for t in T.thread_binding(40, "threadIdx.x"):
                Out[t] = -1
                if T.tvm_thread_invariant(X[0] > 0):
                    Stage[t] = X[t]
                    Out[t] = Stage[39 - t]

    x = draw(40, "int32", 1, 100)
    return Case(main, [([x], [x[::-1]]), ([-x], [np.full(40, -1, "int32")])])


def barrier_in_invariant_loop():
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((40,), "int32"), Out: T.Buffer((40,), "int32")):
        Stage = T.sblock_alloc_buffer((40,), "int32", scope="shared")
        for b in T.thread_binding(1, "blockIdx.x"):
            for t in T.thread_binding(40, "threadIdx.x"):
                Out[t] = X[t]
                turns = 0
                while T.tvm_thread_invariant(turns < X[0]):
                    Stage[t] = Out[t]
                    Out[t] = Stage[(t + 1) % 40]
                    turns = turns + 1

    x = np.arange(3, 43, dtype="int32")
    return Case(main, [([x], [np.roll(x, -3)])])


def tensor_map():
    """It only shows that the kernel receives a map, whose bytes are the driver's own affair."""

    @T.prim_func(s_tir=True)
    def main(x: T.handle, Out: T.Buffer((2,), "bool")):
        X = T.match_buffer(x, (8, 32), "float32", align=16)
        tiles: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
        # fmt: off
        T.call_packed("runtime.cuTensorMapInit", tiles, "float32", 2, X.data,
                      32, 8, 128, 16, 8, 1, 1, 0, 0, 0, 0)
        # fmt: on
        for t in T.thread_binding(2, "threadIdx.x"):
            Out[t] = T.reinterpret("uint64", tiles) != T.uint64(0)

    return Case(main, [([draw((8, 32), "float32")], [np.ones(2, "bool")])])


def private_function():
    @I.ir_module(s_tir=True)
    class Module:
        @T.prim_func(private=True, s_tir=True)
        def scaled(n: T.int32, by: T.int32) -> T.int32:
            return n * by + 1

        @T.prim_func(private=True, s_tir=True)
        def halved(x: T.float32) -> T.float32:
            return x * 0.5

        @T.prim_func(s_tir=True)
        def main(X: T.Buffer((13, 13), "int32"), Out: T.Buffer((13, 13), "float32")):
            side: T.let[T.int32] = Module.scaled(4, 3)
            for b in T.thread_binding(side, "blockIdx.x"):
                for t in T.thread_binding(side, "threadIdx.x"):
                    Out[b, t] = Module.halved(T.Cast("float32", Module.scaled(X[b, t], t)))

    x = draw((13, 13), "int32")
    return Case(Module, [([x], [((x * np.arange(13) + 1) / 2).astype("float32")])])


def early_return():
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((5, 21), "float32"), Out: T.Buffer((5, 21), "float32")):
        for b in T.thread_binding(8, "blockIdx.x"):
            for t in T.thread_binding(32, "threadIdx.x"):
                if b > 4 or t > 20:
                    T.thread_return()
                Out[b, t] = -X[b, t]

    x = draw((5, 21), "float32")
    return Case(main, [([x], [-x])])


def stepped_loop():
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((500,), "float32"), Out: T.Buffer((500,), "float32")):
        for t in T.thread_binding(48, "threadIdx.x"):
            for i in T.serial(t, 500, step=48):
                Out[i] = X[i] * 2

    x = draw(500, "float32")
    return Case(main, [([x], [x * 2])])


def _variants(make, *rows):
    rows = [row if isinstance(row, tuple) else (row,) for row in rows or [()]]
    return {"-".join([make.__name__, *map(str, row)]): cache(partial(make, *row)) for row in rows}


_VECTORS = {
    "float32": (2, 3, 4),
    "float16": (2, 4, 6, 8),
    "bfloat16": (2, 4, 6, 8),
    "int8": (2, 3, 4, 8, 16),
    "uint8": (2, 3, 4),
}

# Each makes its case when it is called.
CASES = {
    **_variants(vector_elements, *((t, n) for t, lanes in _VECTORS.items() for n in lanes)),
    **_variants(packed_dot_product),
    **_variants(packed_constants, 2, 3, 4),
    **_variants(special_constants, "float16", "bfloat16", "float32", "float64"),
    **_variants(row_sums, 16, 32, 48, 64),
    **_variants(plane_sums, (16, 16), (32, 32), (16, 32), (32, 16), (5, 7)),
    **_variants(reduction_outside_the_grid),
    **_variants(half_comparison),
    **_variants(divided_indices),
    **_variants(casts, *((t, 4) for t in NUMBERS), ("float16", 8), ("int32", 8), ("uint8", 16)),
    **_variants(maths, "float16", "float32"),
    **_variants(popcount, "uint32", "uint64"),
    **_variants(
        padded_transpose, ("int8", 2), ("uint8", 4), ("int32", 4), ("float16", 4), ("float32", 4)
    ),
    **_variants(shifted_copy, 1, 2, 4),
    **_variants(barrier_under_invariant_condition),
    **_variants(barrier_in_invariant_loop),
    **_variants(tensor_map),
    **_variants(private_function),
    **_variants(early_return),
    **_variants(stepped_loop),
}
