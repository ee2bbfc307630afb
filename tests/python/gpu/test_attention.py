"""Chains of two products with a softmax or the like between them, each as one kernel."""

import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
import numpy as np
import on_gpu
import pytest

import tilewright as tw
from tilewright import ops, te
from tilewright.script import tir as T

pytestmark = pytest.mark.filterwarnings("error")

# With few multiprocessors, small programs get the schedules of large ones.
HOPPER, AMPERE = (f"cuda -arch={arch} -multiprocessors=1" for arch in ("sm_90a", "sm_80"))
# Whether query i sees key j.
SEES = {
    "causal": lambda i, j: j <= i + 300,
    "window": lambda i, j: (j > i + 200) & (j < i + 400),
}


def attention(batch, queries, keys, width, mask=None, dtype="float16", divides_last=False):
    q, k, v = (te.placeholder((*batch, n, width), dtype) for n in (queries, keys, keys))
    bias = [te.placeholder((queries, keys), dtype)] * (mask == "added")
    dots = ops.matmul(q, k, transpose_b=True, out_dtype="float32")

    def score(*i):
        if mask in SEES:
            return te.if_then_else(SEES[mask](*i[-2:]), dots[i] * 0.2, -te.infinity("float32"))
        return dots[i] * 0.2 + bias[0][i[-2:]] if bias else dots[i] * 0.2

    scores = te.compute(dots.shape, score, "scores")
    if not divides_last:
        y = ops.matmul(ops.cast(ops.softmax(scores), dtype), v, out_dtype="float32")
        return q, k, v, *bias, ops.cast(y, dtype)
    peak = ops.reduce_max(scores, -1)
    weights = te.compute(dots.shape, lambda *i: te.exp(scores[i] - peak[i[:-1]]), "weights")
    sums = ops.matmul(ops.cast(weights, dtype), v, out_dtype="float32")
    total = ops.reduce_sum(weights, -1)
    return q, k, v, *bias, te.compute(sums.shape, lambda *i: sums[i] / total[i[:-1]], "y")


def random_arrays(tensors, **sizes):
    rng = np.random.default_rng(0)
    shapes = [[sizes.get(str(n)) or int(n) for n in tensor.shape] for tensor in tensors]
    return [rng.standard_normal(s).astype(t.dtype) for s, t in zip(shapes, tensors, strict=True)]


def attended(q, k, v, *bias, mask=None):
    scores = q.astype("float64") @ k.astype("float64").swapaxes(-1, -2) * 0.2 + sum(bias)
    if mask in SEES:
        scores = np.where(SEES[mask](*np.indices(scores.shape[-2:])), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v.astype("float64")


def check(kernel, arrays, mask=None):
    assert kernel.source().count("__global__") == 1
    on_gpu.call(kernel, *arrays)
    *inputs, y = arrays
    tolerance = 3e-2 if y.dtype == "bfloat16" else 4e-3
    np.testing.assert_allclose(y.astype("float64"), attended(*inputs, mask=mask), atol=tolerance)


def compiled(tensors, target, algebraic=False):
    return tw.compile(te.create_prim_func(list(tensors)), target, algebraic=algebraic)


@pytest.mark.parametrize(
    "target, batch, queries, keys, width, mask",
    [
        (HOPPER, (2,), 128, 384, 64, None),
        (HOPPER, (1, 2), 70, 197, 40, "added"),
        (AMPERE, (), 200, 64, 128, "added"),
    ],
)
def test_short_rows_stay_in_registers(target, batch, queries, keys, width, mask):
    kernel = compiled(tensors := attention(batch, queries, keys, width, mask), target)
    assert "recompute" not in kernel.trace
    check(kernel, random_arrays(tensors), mask)


@pytest.mark.parametrize("algebraic", [False, True])
@pytest.mark.parametrize(
    "target, batch, queries, keys, width, mask, dtype",
    [
        (HOPPER, (2,), 128, 512, 64, None, "bfloat16"),
        (HOPPER, (), 150, 601, 128, "causal", "float16"),
        (HOPPER, (1, 2), 70, 530, 36, "added", "float16"),
        (HOPPER, (), 64, 480, 160, None, "float16"),
        (AMPERE, (), 150, 601, 64, "window", "float16"),
    ],
)
def test_long_rows_go_a_piece_at_a_time(
    target, batch, queries, keys, width, mask, dtype, algebraic
):
    kernel = compiled(
        tensors := attention(batch, queries, keys, width, mask, dtype), target, algebraic
    )
    assert ("merge_online" in kernel.trace) == algebraic
    check(kernel, random_arrays(tensors), mask)


@pytest.mark.parametrize("keys, algebraic", [(90, False), (450, True)])
def test_heads_may_share_their_keys(keys, algebraic):
    q, k, v = (te.placeholder((h, n, 32), "float16") for h, n in ((4, 70), (2, keys), (2, keys)))

    def for_each_head(x):
        return te.compute((4, keys, 32), lambda h, j, d: x[h // 2, j, d])

    dots = ops.matmul(q, for_each_head(k), transpose_b=True, out_dtype="float32")
    weights = ops.cast(ops.softmax(ops.multiply(dots, 0.2)), "float16")
    tensors = q, k, v, ops.matmul(weights, for_each_head(v), out_dtype="float32")
    kernel = compiled(tensors, HOPPER, algebraic)
    assert kernel.source().count("__global__") == 1
    on_gpu.call(kernel, *(arrays := random_arrays(tensors)))
    q, k, v, y = arrays
    np.testing.assert_allclose(y, attended(q, k.repeat(2, 0), v.repeat(2, 0)), atol=4e-3)


@pytest.mark.parametrize("keys, algebraic", [(100, False), (700, False), (700, True)])
def test_a_program_may_divide_last(keys, algebraic):
    tensors = attention((2,), 70, keys, 64, divides_last=True)
    check(compiled(tensors, HOPPER, algebraic), random_arrays(tensors))


@pytest.mark.parametrize("target, algebraic", [(HOPPER, True), (AMPERE, False)])
def test_one_kernel_serves_every_length(target, algebraic):
    tensors = attention((te.var("b"), 2), te.var("m"), te.var("n"), 64, "causal")
    kernel = compiled(tensors, target, algebraic)
    for b, m, n in [(1, 1, 1), (2, 70, 128), (1, 130, 500)]:
        check(kernel, random_arrays(tensors, b=b, m=m, n=n), "causal")


@pytest.mark.parametrize("algebraic", [False, True])
def test_scores_that_climb_or_are_masked_stay_finite(algebraic):
    tensors = attention((), 64, 512, 64, "added")
    q, k, v, bias, y = arrays = random_arrays(tensors)
    bias[:20] += np.arange(512, dtype="float16") / 2
    bias[20:40, :300] = -np.inf
    bias[40:, 5:] = -60000
    check(compiled(tensors, HOPPER, algebraic), arrays)


@pytest.mark.parametrize("mask", SEES)
def test_pieces_that_a_mask_hides_are_not_read(mask):
    tensors = attention((2,), 300, 1000, 64, mask)
    kernel = compiled(tensors, HOPPER, algebraic=True)
    q, k, v, y = random_arrays(tensors)
    check(kernel, [q, k, v, y], mask)
    v[:, 896:] = np.nan
    if mask == "window":
        v[:, :128] = np.nan
    on_gpu.call(kernel, q, k, v, again := np.empty_like(y))
    np.testing.assert_array_equal(again, y)


def test_two_layers_with_a_wide_middle_take_one_pass():
    x, up, down = (te.placeholder(s, "float16") for s in ((100, 64), (1000, 64), (1000, 48)))
    middle = ops.cast(ops.relu(ops.dense(x, up, out_dtype="float32")), "float16")
    tensors = x, up, down, ops.matmul(middle, down, out_dtype="float32")
    kernel = compiled(tensors, HOPPER)
    assert kernel.source().count("__global__") == 1 and "recompute" not in kernel.trace
    x, up, down, y = (array.round() for array in random_arrays(tensors))
    on_gpu.call(kernel, x, up, down, y)
    np.testing.assert_array_equal(y, np.maximum(x @ up.T, 0).astype("float32") @ down)


@pytest.mark.parametrize("algebraic", [False, True])
def test_the_trace_replays_and_the_interpreter_agrees(algebraic):
    tensors = attention((), 20, 420, 16)
    func = te.create_prim_func(list(tensors))
    kernel, sch, scope = (
        compiled(tensors, HOPPER, algebraic),
        tw.Schedule(func),
        {"s_tir": tw, "T": T},
    )
    exec(kernel.trace, scope)
    scope["apply_trace"](sch)
    assert tw.compile(sch, HOPPER).source() == kernel.source()
    *inputs, y = random_arrays(tensors)
    tw.interpret(sch.mod["main"], *inputs, y)
    tw.interpret(func, *inputs, wanted := y.copy())
    np.testing.assert_allclose(y, wanted, atol=2e-3 * algebraic, rtol=0)


@pytest.mark.parametrize(
    "keys, width, mask, algebraic",
    [(384, 64, None, False), (2000, 128, "causal", False), (2048, 64, "causal", True)],
)
def test_large_ones_neither_spill_nor_serialise(keys, width, mask, algebraic):
    tensors = attention((64, 12), keys, keys, width, mask)
    [used] = compiled(tensors, "cuda -arch=sm_90a", algebraic).resources()
    assert (used.spill_stores, used.is_serialised) == (0, False)


@T.prim_func
def powers(
    X: T.Buffer((256, 64), "float32"),
    D: T.Buffer((256,), "float32"),
    Y: T.Buffer((256, 64), "float32"),
):
    E = T.alloc_buffer((256, 64), "float32", scope="local.fragment")
    divisor = T.alloc_buffer((256,), "float32", scope="local.fragment")
    for tile in T.thread_binding(4, "blockIdx.x", annotations={"warps": [4, 1], "short_maths": 1}):
        for i in range(64):
            divisor[tile * 64 + i] = D[tile * 64 + i]
        for i, j in T.grid(64, 64):
            E[tile * 64 + i, j] = T.exp(X[tile * 64 + i, j]) / divisor[tile * 64 + i]
        for i, j in T.grid(64, 64):
            Y[tile * 64 + i, j] = E[tile * 64 + i, j]


def test_short_maths_holds_its_bounds():
    kernel = tw.compile(powers, "cuda")
    assert "ex2.approx" in kernel.source()
    x = np.linspace(-110, 88.7, 256 * 64, dtype="float32").reshape(256, 64)
    x[0, :7] = 0, np.inf, -np.inf, np.nan, 89, 3e38, -3e38
    y = np.empty_like(x)
    on_gpu.call(kernel, x, np.ones(256, "float32"), y)
    np.testing.assert_array_equal(y[0, :7], [1, np.inf, 0, np.nan, np.inf, np.inf, 0])
    exact = np.exp(x[1:].astype("float64"))
    last_places = np.abs(y[1:] - exact) / np.spacing(exact.astype("float32"))
    assert np.all(last_places <= np.minimum(9 + 1.25 * np.abs(x[1:]), 120))

    # The reciprocals of the first and last divisors are not normal numbers.
    divisors = np.geomspace(1e-44, 3e38, 256).astype("float32")
    x[...] = np.log(divisors.astype("float64"))[:, None] / 2
    on_gpu.call(kernel, x, divisors, y)
    np.testing.assert_allclose(y, np.exp(x.astype("float64")) / divisors[:, None], rtol=1e-5)
