"""Programs of several stages run band by band, and long sums are shared among threads."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te

TWO_CORES = "llvm -num-cores=2"


def run(tensors, sizes=None):
    """Checks the pick against the program as written, and returns it."""
    func = te.create_prim_func(list(tensors))
    rng = np.random.default_rng(0)
    shapes = [[(sizes or {}).get(str(n)) or int(n) for n in tensor.shape] for tensor in tensors]
    *inputs, out = (
        rng.uniform(-1, 1, shape).astype(t.dtype) for t, shape in zip(tensors, shapes, strict=True)
    )
    expected = np.empty_like(out)
    tw.compile(func, schedule="none")(*inputs, expected)
    kernel = tw.compile(func, TWO_CORES)
    kernel(*inputs, out)
    np.testing.assert_allclose(out, expected, atol=1e-4 * np.abs(expected).max())
    return kernel


def nests(kernel):
    return sum(line.startswith("    for ") for line in kernel.script().splitlines())


@pytest.mark.parametrize("heads, tokens, width", [(6, 384, 64), (3, 701, 40)])
def test_attention_keeps_only_a_band_of_its_scores(heads, tokens, width):
    q, k, v = (te.placeholder((heads, tokens, width), name=name) for name in "QKV")
    weights = ops.softmax(ops.multiply(ops.matmul(q, k, transpose_b=True), 0.125))
    kernel = run((q, k, v, ops.matmul(weights, v)))
    assert nests(kernel) == 1
    assert "rfactor" in kernel.trace


@pytest.mark.parametrize("rows", [1080, 1013, te.var("n")])
def test_a_stencil_of_a_stencil_computes_its_halo_again(rows):
    x = te.placeholder((rows + 4, 1924), name="X")
    r, s = te.reduce_axis((0, 5)), te.reduce_axis((0, 5))
    across = te.compute((rows + 4, 1920), lambda i, j: te.sum(x[i, j + s] * (s + 1), s))
    down = te.compute((rows, 1920), lambda i, j: te.sum(across[i + r, j], r))
    kernel = run((x, down), {"n": 301, "n + 4": 305})
    assert nests(kernel) == 1 or not isinstance(rows, int)


def test_a_padded_stage_in_the_middle():
    x, up = te.placeholder((1, 53, 56, 24), name="X"), te.placeholder((1, 1, 24, 144), name="U")
    each, down = te.placeholder((3, 3, 144, 1), name="D"), te.placeholder((1, 1, 144, 24), name="P")
    y = ops.clip(ops.conv(x, up, data_layout="NHWC"), 0, 6)
    y = ops.clip(ops.depthwise_conv(y, each, 1, 1, data_layout="NHWC"), 0, 6)
    run((x, up, each, down, ops.add(ops.conv(y, down, data_layout="NHWC"), x)))


def test_an_argmin_of_a_product_is_vectorised():
    x, c = te.placeholder((2001, 16), name="X"), te.placeholder((200, 16), name="C")
    gaps = ops.subtract(ops.reduce_sum(ops.multiply(c, c), 1), ops.dense(x, c))
    assert "rfactor" in run((x, c, ops.argmin(gaps, 1))).trace


@pytest.mark.parametrize(
    "shape, axis", [((1_000_003,), 0), ((999, 1001), None), ((100_001, 20), 0)]
)
@pytest.mark.parametrize("reducer", [ops.reduce_sum, ops.reduce_max, ops.argmax])
def test_a_reduction_with_few_results_uses_every_thread(shape, axis, reducer):
    x = te.placeholder(shape, name="X")
    assert "parallel" in run((x, reducer(x, axis))).trace
