"""Thread bindings, shared memory, barriers and reductions across threads."""

import numpy as np
import on_gpu
import pytest

import tilewright as tw
from tilewright import te
from tilewright.script import tir as T


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def tiled_matmul(m, n, k, *, stages=1, virtual=2):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")
    sch = tw.Schedule(te.create_prim_func([a, b, c]))
    block = sch.get_sblock("C")
    i, j, r = sch.get_loops(block)
    i, j, r = (
        sch.split(i, [None, virtual, 4, 2]),
        sch.split(j, [None, 1, 8, 4]),
        sch.split(r, [None, 8]),
    )
    sch.reorder(i[0], j[0], i[1], j[1], i[2], j[2], r[0], r[1], i[3], j[3])
    for level, axis in enumerate(["blockIdx.x", "vthread.x", "threadIdx.x"]):
        threads = sch.fuse(i[level], j[level])
        sch.bind(threads, axis)
    sch.reverse_compute_at(sch.cache_write(block, 0, "local"), threads)
    for operand in range(2):
        copy = sch.cache_read(block, operand, "shared")
        sch.compute_at(copy, r[0])
        _, thread, lane = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 32, 4])
        sch.bind(thread, "threadIdx.x")
        sch.vectorize(lane)
    sch.decompose_reduction(block, r[0])
    sch.annotate(r[0], "pipeline_stages", stages)
    return sch


@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("m, n, k", [(32, 64, 40), (19, 37, 21)])
def test_a_matmul_through_shared_memory(m, n, k, stages):
    a, b, c = noise(m, k), noise(k, n), np.full((m, n), np.nan, "float32")
    kernel = on_gpu.run(tiled_matmul(m, n, k, stages=stages), a, b, c)
    np.testing.assert_allclose(c, a @ b, atol=1e-4)
    assert ("cp.async" in kernel.source()) == (stages > 1)


@pytest.mark.parametrize(
    "rows, width, axis",
    [
        (4, 8, "x"),
        (1, 128, "x"),
        (3, 64, "x"),
        (3, 37, "x"),
        (5, 3, "x"),
        (4, 16, "y"),
        (3, 25, "y"),
        (40, 3, "y"),
    ],
)
@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_a_team_of_any_shape_reduces_a_row(rows, width, axis, reducer):
    x = te.placeholder((11, 150), name="X")
    r = te.reduce_axis((0, 150))
    y = te.compute((11,), lambda i: getattr(te, reducer)(x[i, r], axis=r), name="Y")
    sch = tw.Schedule(te.create_prim_func([x, y]))
    i, r = sch.get_loops("Y")
    block, row = sch.split(i, [None, rows])
    sch.bind(block, "blockIdx.x")
    sch.bind(row, "threadIdx.y" if axis == "x" else "threadIdx.x")
    sch.bind(sch.split(r, [None, width])[1], f"threadIdx.{axis}")
    x, y = -abs(noise(11, 150)), np.full(11, np.nan, "float32")
    on_gpu.run(sch, x, y)
    np.testing.assert_allclose(y, getattr(x, reducer)(axis=1), rtol=1e-5)


def test_terms_that_cannot_be_reordered_are_taken_in_order():
    @T.prim_func
    def horner(X: T.Buffer((4, 32), "float32"), Y: T.Buffer((4,), "float32")):
        for i in T.thread_binding(4, "blockIdx.x"):
            for k in T.thread_binding(32, "threadIdx.x"):
                with T.block("Y"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        Y[vi] = 0.0
                    Y[vi] = Y[vi] * 0.5 + X[vi, vk]

    x, y = noise(4, 32), np.empty(4, "float32")
    on_gpu.run(horner, x, y)
    np.testing.assert_allclose(y, x @ 0.5 ** np.arange(31, -1, -1), atol=1e-5)


def test_a_statement_outside_the_threads_runs_once_and_is_seen_by_all():
    @T.prim_func
    def count(N: T.Buffer((2,), "int32"), Y: T.Buffer((2, 64), "int32")):
        N[1] = 7
        for b in T.thread_binding(2, "blockIdx.x"):
            N[b] += 1
            for t in T.thread_binding(64, "threadIdx.x"):
                Y[b, t] = N[b] + t

    n, y = np.array([3, 0], "int32"), np.empty((2, 64), "int32")
    on_gpu.run(count, n, y)
    np.testing.assert_array_equal(y, np.array([[4], [8]]) + np.arange(64))


def test_threads_with_different_trip_counts_reach_the_same_barriers():
    @T.prim_func
    def reverse(X: T.Buffer((4, 40), "float32"), Y: T.Buffer((4, 40), "float32")):
        S = T.alloc_buffer((40,), "float32", scope="shared")
        for t in T.thread_binding(64, "threadIdx.x"):
            for i in range(T.min(4, (63 - t) // 24 * 4)):
                S[t] = X[i, t]
                Y[i, t] = S[39 - t]

    x, y = noise(4, 40), np.empty((4, 40), "float32")
    on_gpu.run(reverse, x, y)
    np.testing.assert_array_equal(y, x[:, ::-1])


@pytest.mark.parametrize(
    "scopes", [("global", "shared"), ("shared", "shared"), ("shared", "local")]
)
def test_each_thread_has_its_own_values_in_scratch_memory(scopes):
    source = f"""
@T.prim_func
def main(X: T.Buffer((8, 5), "int32"), Y: T.Buffer((8, 5), "int32")):
    for r in T.thread_binding(8, thread="threadIdx.x"):
        with T.block("row"):
            vr = T.axis.remap("S", [r])
            first = T.alloc_buffer((5,), "int32", scope="{scopes[0]}")
            second = T.alloc_buffer((5,), "int32", scope="{scopes[1]}")
            for i in range(5):
                first[i] = X[vr, i] + 1
            for i in range(5):
                second[i] = first[4 - i]
            for i in range(5):
                Y[vr, i] = second[i]
"""
    x, y = np.arange(40, dtype="int32").reshape(8, 5), np.zeros((8, 5), "int32")
    on_gpu.run(tw.script.from_source(source), x, y)
    np.testing.assert_array_equal(y, x[:, ::-1] + 1)


def test_a_pipeline_waits_for_a_copy_that_another_copy_reads():
    source = """
@T.prim_func
def main(X: T.Buffer((4, 2, 8), "int32"), Y: T.Buffer((4, 2, 8), "int32")):
    for t in T.thread_binding(8, thread="threadIdx.x"):
        for k in T.serial(4, annotations={"pipeline_stages": 3}):
            with T.block("step"):
                tile = T.alloc_buffer((2, 8), "int32", scope="shared")
                for r in range(2):
                    with T.block("row"):
                        row = T.alloc_buffer((8,), "int32", scope="shared")
                        row[t] = X[k, r, t]
                        tile[r, t] = row[7 - t]
                for r in range(2):
                    Y[k, r, t] = tile[r, 7 - t]
"""
    x = np.arange(64, dtype="int32").reshape(4, 2, 8)
    on_gpu.run(tw.script.from_source(source), x, y := np.zeros_like(x))
    np.testing.assert_array_equal(y, x)


def test_a_bound_reduction_round_a_partitioned_loop():
    x, r = te.placeholder((5, 8), "int32", "X"), te.reduce_axis((0, 8))
    sch = tw.Schedule(te.create_prim_func([x, te.compute((5,), lambda i: te.sum(x[i, r], r), "Y")]))
    i, r = sch.get_loops("Y")
    sch.reorder(r, i)
    sch.bind(r, "threadIdx.x")
    sch.loop_partition(i, [2, None])
    x = np.arange(40, dtype="int32").reshape(5, 8)
    on_gpu.run(sch, x, y := np.zeros(5, "int32"))
    np.testing.assert_array_equal(y, x.sum(1))


def test_threads_that_have_a_row_each_do_not_also_share_its_sum():
    source = """
@T.prim_func
def main(X: T.Buffer((8, 8), "int32"), Y: T.Buffer((8,), "int32")):
    for r in T.thread_binding(8, thread="threadIdx.x"):
        with T.block("row"):
            vr = T.axis.remap("S", [r])
            for k in T.thread_binding(8, thread="threadIdx.x"):
                with T.block("sum"):
                    vk = T.axis.remap("R", [k])
                    with T.init():
                        Y[vr] = 0
                    Y[vr] += X[vr, vk]
"""
    x = np.arange(64, dtype="int32").reshape(8, 8)
    on_gpu.run(tw.script.from_source(source), x, y := np.zeros(8, "int32"))
    np.testing.assert_array_equal(y, x.sum(1))
