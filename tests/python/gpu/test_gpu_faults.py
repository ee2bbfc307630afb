"""Faults that GPU compilers have had, this one included, as kernels that run."""

import ml_dtypes
import numpy as np
import on_gpu
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.script import tir as T


def integers(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-99, 99, shape).astype(dtype)


def result(program, *inputs, shape, dtype="float32"):
    out = np.full(shape, 12345, dtype)
    on_gpu.run(program, *inputs, out)
    return out


def schedule(*tensors):
    return tw.Schedule(te.create_prim_func(list(tensors)))


def spread(sch, loop, threads):
    block, thread = sch.split(loop, [None, threads])
    sch.bind(block, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    return block, thread


def test_an_init_that_is_taken_out_keeps_its_thread():
    x = te.placeholder((50, 9))
    sch = schedule(x, ops.reduce_sum(x, 1))
    [block] = sch.get_child_blocks(sch.get_sblock("root"))
    _, thread = spread(sch, sch.get_loops(block)[0], 16)
    init = sch.decompose_reduction(block, thread)
    assert sch.get(sch.get_loops(init)[-1]).thread_binding is not None
    a = integers(50, 9)
    np.testing.assert_array_equal(result(sch, a, shape=50), a.sum(1))


@pytest.mark.parametrize("shape, threads", [((2, 6, 5, 4), 32), ((2, 24, 24), 16), ((8, 8, 18), 8)])
def test_loops_of_mixed_widths_are_fused_and_split_across_their_digits(shape, threads):
    x = te.placeholder([T.int64(shape[0]), *shape[1:]])
    sch = schedule(x, te.compute(x.shape, lambda *i: x[i] + i[0] - i[-1], name="Y"))
    spread(sch, sch.fuse(*sch.get_loops("Y")), threads)
    a, at = integers(*shape), np.indices(shape)
    np.testing.assert_array_equal(result(sch, a, shape=shape), a + at[0] - at[-1])


@pytest.mark.parametrize("batch", [65536, te.var("n")])
def test_more_blocks_than_the_grid_has_along_y(batch):
    x = te.placeholder((batch, 2), "int32")
    sch = schedule(x, te.compute(x.shape, lambda b, i: x[b, i] + b, name="Y"))
    for loop, axis in zip(sch.get_loops("Y"), ["blockIdx.y", "threadIdx.x"], strict=True):
        sch.bind(loop, axis)
    a = integers(65536, 2, dtype="int32")
    wanted = a + np.arange(65536)[:, None]
    np.testing.assert_array_equal(result(sch, a, shape=a.shape, dtype="int32"), wanted)


def test_a_pair_of_halves_at_an_odd_place():
    @T.prim_func
    def middle(A: T.Buffer((4,), "float16"), B: T.Buffer((2,), "float16")):
        for t in T.thread_binding(1, "threadIdx.x"):
            for i in T.vectorized(2):
                B[i] = A[i + 1]

    a = integers(4, dtype="float16")
    np.testing.assert_array_equal(result(middle, a, shape=2, dtype="float16"), a[1:3])


def test_lanes_take_their_own_branches_and_the_other_arm_loads_nothing():
    @T.prim_func
    def padded(A: T.Buffer((29,)), B: T.Buffer((32,))):
        for t in T.thread_binding(8, "threadIdx.x"):
            for i in T.vectorized(4):
                if i % 2 == 0:
                    B[t * 4 + i] = T.if_then_else(t * 4 + i < 29, T.abs(A[t * 4 + i]) * 2, 0.0)
                else:
                    B[t * 4 + i] = -1.0

    a = integers(29)
    wanted = np.where(np.arange(32) % 2, -1, np.pad(abs(a) * 2, (0, 3)))
    np.testing.assert_array_equal(result(padded, a, shape=32), wanted)


@pytest.mark.parametrize("stages", [2, 3])
def test_an_asynchronous_copy_of_padding_writes_zeros(stages):
    @T.prim_func
    def total(A: T.Buffer((9580,)), B: T.Buffer((32,))):
        tile = T.alloc_buffer((32,), scope="shared")
        for t in T.thread_binding(32, "threadIdx.x"):
            B[t] = 0.0
            for k in T.serial(300, annotations={"pipeline_stages": stages}):
                for u in T.thread_binding(32, "threadIdx.x"):
                    tile[u] = T.if_then_else(k * 32 + u < 9580, A[k * 32 + u], 0.0)
                B[t] = B[t] + tile[31 - t]

    a, b = integers(9580), np.zeros(32, "float32")
    assert "cp.async" in on_gpu.run(total, a, b).source()
    np.testing.assert_array_equal(b, np.pad(a, (0, 20)).reshape(300, 32).sum(0)[::-1])


def test_an_address_with_a_small_remainder_of_a_loop_counter():
    @T.prim_func
    def ring(N: T.Buffer((2,), "int32"), B: T.Buffer((256,))):
        for t in T.thread_binding(1, "threadIdx.x"):
            for i in T.serial(300):
                if N[0] + i < 12:
                    for j in T.serial(N[1]):
                        for k in T.unroll(8):
                            if k < N[1] - j:
                                B[(i + 2) % 3 * 16 + j * 8 + k] += 1.0

    b = np.zeros(256, "float32")
    on_gpu.run(ring, np.array([0, 1], "int32"), b)
    assert b[[0, 16, 32]].tolist() == [4, 4, 4] and b.sum() == 12


def test_what_one_thread_posts_all_can_read():
    @T.prim_func
    def scaled(A: T.Buffer((96,)), B: T.Buffer((96,))):
        slot = T.alloc_buffer((1,), scope="shared")
        for t in T.thread_binding(96, "threadIdx.x"):
            if t == 0:
                slot[0] = A[95]
            B[t] = A[t] * slot[0]

    a = integers(96)
    np.testing.assert_array_equal(result(scaled, a, shape=96), a * a[95])


def test_shared_buffers_that_lie_over_each_other():
    @T.prim_func
    def twice(A: T.Buffer((64,)), B: T.Buffer((64,))):
        first = T.alloc_buffer((64,), scope="shared.dyn")
        second = T.alloc_buffer((64,), "float16", scope="shared.dyn")
        own = T.alloc_buffer((1,), scope="local")
        for t in T.thread_binding(64, "threadIdx.x"):
            first[t] = A[t]
            own[0] = first[63 - t]
            second[t] = own[0]
            B[t] = second[(t + 40) % 64]

    a, b = integers(64), np.zeros(64, "float32")
    assert on_gpu.run(twice, a, b).source().count("tw_shared + 0") == 2
    np.testing.assert_array_equal(b, np.roll(a[::-1], -40))


def test_some_threads_exchange_and_all_reach_the_barrier():
    @T.prim_func
    def reverse(A: T.Buffer((48,)), B: T.Buffer((48,))):
        tile = T.alloc_buffer((48,), scope="shared")
        for t in T.thread_binding(64, "threadIdx.x"):
            if t < 48:
                tile[t] = A[t]
                B[t] = tile[47 - t]

    a = integers(48)
    np.testing.assert_array_equal(result(reverse, a, shape=48), a[::-1])


def test_a_short_fill_by_the_first_thread_is_waited_for():
    @T.prim_func
    def spread_out(A: T.Buffer((4,)), B: T.Buffer((64, 4))):
        tile = T.alloc_buffer((4,), scope="shared")
        for t in T.thread_binding(64, "threadIdx.x"):
            for i in range(8):
                if t * 8 + i < 4:
                    tile[t * 8 + i] = A[t * 8 + i]
            for i in range(4):
                B[t, i] = tile[i]

    a = integers(4)
    np.testing.assert_array_equal(result(spread_out, a, shape=(64, 4)), np.tile(a, (64, 1)))


@pytest.mark.parametrize("scope", ["global", "shared"])
def test_a_sum_that_every_thread_would_repeat_is_made_once(scope):
    x, k = te.placeholder((5, 7)), te.reduce_axis((0, 7))
    sums = te.compute((5,), lambda i: te.sum(x[i, k], k), name="sums")
    sch = schedule(x, te.compute((5, 64), lambda i, j: sums[i] + j, name="Y"))
    i, j = sch.get_loops("Y")
    sch.compute_at("sums", j)
    sch.set_scope("sums", 0, scope)
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    a = integers(5, 7)
    np.testing.assert_array_equal(result(sch, a, shape=(5, 64)), a.sum(1)[:, None] + np.arange(64))


def test_threads_pass_values_through_a_global_temporary():
    x = te.placeholder((3, 64))
    y = te.compute(x.shape, lambda i, j: x[i, j] + 1, name="Y")
    sch = schedule(x, te.compute(x.shape, lambda i, j: y[i, 63 - j], name="Z"))
    i, j = sch.get_loops("Z")
    sch.compute_at("Y", i)
    sch.bind(i, "blockIdx.x")
    for loop in (j, sch.get_loops("Y")[1]):
        sch.bind(loop, "threadIdx.x")
    a = integers(3, 64)
    np.testing.assert_array_equal(result(sch, a, shape=(3, 64)), a[:, ::-1] + 1)
    sch.set_scope("Y", 0, "local")
    with pytest.raises(tw.ProgramError, match="may read what another along threadIdx.x wrote"):
        tw.compile(sch, "cuda")


@pytest.mark.parametrize("rows, threads", [(3, 96), (1, 512)])
@pytest.mark.parametrize("reduce", [ops.reduce_sum, ops.reduce_max, ops.reduce_min])
def test_rows_are_staged_apart_and_spare_threads_add_nothing(rows, threads, reduce):
    x = te.placeholder((7, 256))
    y = reduce(x, 1)
    sch = schedule(x, y)
    i, k = sch.get_loops(y.name)
    loops = *sch.split(i, [None, rows]), sch.split(k, [None, threads])[1]
    for loop, axis in zip(loops, ["blockIdx.x", "threadIdx.y", "threadIdx.x"], strict=True):
        sch.bind(loop, axis)
    a = -abs(integers(7, 256)) - 1
    a[2, 0] = a[4, 255] = np.nan
    wanted = {ops.reduce_sum: np.sum, ops.reduce_max: np.max, ops.reduce_min: np.min}[reduce](a, 1)
    np.testing.assert_array_equal(result(sch, a, shape=7), wanted)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_extremes_keep_nan_and_rounding_takes_ties_to_even(dtype, lanes):
    @T.prim_func
    def apply(A: T.Buffer((8,), dtype), B: T.Buffer((8,), dtype), C: T.Buffer((5, 8), "float32")):
        for t in T.thread_binding(8 // lanes, "threadIdx.x"):
            for i in T.vectorized(lanes):
                at = t * lanes + i
                C[0, at] = T.max(A[at], B[at])
                C[1, at] = T.min(A[at], B[at])
                C[2, at] = T.round(A[at])
                C[3, at] = T.Cast("float32", T.Cast("bool", A[at]))
                C[4, at] = T.asin(T.Cast("float32", B[at]))

    kind = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    a = np.array([np.nan, 1, 2.5, -2.5, 3.5, 0, -np.inf, 0.5], kind)
    b = np.array([1, np.nan, 0.47, -1, 0.25, -0.5, 0, 0.75], kind)
    x, y = a.astype("float32"), b.astype("float32")
    wanted = [np.maximum(x, y), np.minimum(x, y), np.round(x), x != 0, np.arcsin(y)]
    np.testing.assert_allclose(result(apply, a, b, shape=(5, 8)), wanted, rtol=3e-7)


def test_one_axis_cannot_have_two_extents_or_hold_itself():
    x = te.placeholder((4, 32))
    y = te.compute(x.shape, lambda i, j: x[i, j] + 1, name="Y")
    sch = schedule(x, te.compute((4, 16), lambda i, j: y[i, 2 * j] + y[i, 2 * j + 1], name="Z"))
    i, j = sch.get_loops("Z")
    sch.compute_at("Y", i)
    sch.bind(i, "blockIdx.x")
    for loop in (j, sch.get_loops("Y")[1]):
        sch.bind(loop, "threadIdx.x")
    with pytest.raises(tw.ProgramError, match="extents 32 and 16"):
        tw.compile(sch, "cuda")

    x = te.placeholder((8, 8))
    sch = schedule(x, te.compute(x.shape, lambda i, j: x[j, i], name="Y"))
    for loop in sch.get_loops("Y"):
        sch.bind(loop, "threadIdx.x")
    with pytest.raises(tw.ProgramError, match="both bound to threadIdx.x"):
        tw.compile(sch, "cuda")


def test_each_thread_has_its_own_row_of_symbolic_length():
    @T.prim_func
    def reverse(a: T.handle, b: T.handle):
        n = T.int32()
        A, B = T.match_buffer(a, (40, n)), T.match_buffer(b, (40, n))
        for t in T.thread_binding(40, "threadIdx.x"):
            with T.sblock("row"):
                row = T.alloc_buffer((n,))
                for i in range(n):
                    row[i] = A[t, i]
                for i in range(n):
                    B[t, i] = row[n - 1 - i]

    a = integers(40, 13)
    np.testing.assert_array_equal(result(reverse, a, shape=a.shape), a[:, ::-1])


@pytest.mark.parametrize("n", [13, te.var("n")])
def test_each_team_of_threads_has_its_own_row(n):
    @T.prim_func
    def reverse(A: T.Buffer((5, n)), B: T.Buffer((5, n))):
        for y in T.thread_binding(5, "threadIdx.y"):
            with T.sblock("row"):
                row, ones = T.alloc_buffer((n,)), T.alloc_buffer((n,))
                for x in T.thread_binding(n, "threadIdx.x"):
                    row[x] = A[y, x]
                    ones[x] = 1.0
                for x in T.thread_binding(n, "threadIdx.x"):
                    B[y, x] = row[n - 1 - x] + ones[0]

    a = integers(5, 13)
    np.testing.assert_array_equal(result(reverse, a, shape=a.shape), a[:, ::-1] + 1)


@pytest.mark.parametrize(
    "outer, inner, scope",
    [
        ("threadIdx.x", "blockIdx.x", "global"),
        ("threadIdx.x", "blockIdx.x", "shared"),
        ("blockIdx.x", "threadIdx.x", "local"),
    ],
)
def test_a_row_that_is_filled_in_shares_nobody_can_see_is_refused(outer, inner, scope):
    @T.prim_func
    def reverse(A: T.Buffer((4, 8)), B: T.Buffer((4, 8))):
        for r in T.thread_binding(4, outer):
            with T.sblock("row"):
                row = T.alloc_buffer((8,), scope=scope)
                for i in T.thread_binding(8, inner):
                    row[i] = A[r, i]
                for i in range(8):
                    B[r, i] = row[7 - i]

    with pytest.raises(tw.ProgramError, match=f"each {inner} has its own `row`"):
        tw.compile(reverse, "cuda")


def test_shared_scratch_that_is_made_from_later_scratch():
    @T.prim_func
    def relay(A: T.Buffer((8,)), B: T.Buffer((8,))):
        for t in T.thread_binding(8, "threadIdx.x"):
            with T.sblock("own"):
                second = T.alloc_buffer((1,), scope="shared")
                first = T.alloc_buffer((1,), scope="shared")
                first[0] = A[t]
                second[0] = first[0] + 1.0
                B[t] = second[0]

    a = integers(8)
    np.testing.assert_array_equal(result(relay, a, shape=8), a + 1)


def test_threads_that_would_add_into_the_same_temporary_are_refused():
    n = te.var("n")

    @T.prim_func
    def windows(A: T.Buffer((9, n)), B: T.Buffer((8, 2))):
        S = T.alloc_buffer((9,))
        for t in T.thread_binding(8, "threadIdx.x"):
            for j in range(2):
                for k in range(n):
                    with T.sblock("sum"):
                        vi, vk = T.axis.spatial(9, t + j), T.axis.reduce(n, k)
                        with T.init():
                            S[vi] = 0.0
                        S[vi] += A[vi, vk]
                B[t, j] = S[t + j]

    with pytest.raises(tw.ProgramError, match="needs its own copy"):
        tw.compile(windows, "cuda")


def test_blocks_that_overlap_in_a_shared_buffer_which_a_later_kernel_reads_are_refused():
    @T.prim_func
    def relay(A: T.Buffer((8,)), B: T.Buffer((5,))):
        S = T.alloc_buffer((5,), scope="shared")
        for b in T.thread_binding(4, "blockIdx.x"):
            for j in range(2):
                S[b + j] = A[2 * b + j]
        for t in T.thread_binding(5, "threadIdx.x"):
            B[t] = S[t]

    with pytest.raises(tw.ProgramError, match="needs its own copy"):
        tw.compile(relay, "cuda")


def test_threads_may_all_fill_a_shared_buffer_that_nothing_reads():
    @T.prim_func
    def idle(A: T.Buffer((8,)), B: T.Buffer((8,))):
        S = T.alloc_buffer((9,), scope="shared")
        for t in T.thread_binding(8, "threadIdx.x"):
            for j in range(2):
                S[t + j] = A[t]
            B[t] = A[t] + 1

    a = integers(8)
    np.testing.assert_array_equal(result(idle, a, shape=8), a + 1)
