"""`shapes=` on a GPU, where the host chooses which kernels to launch."""

import numpy as np
import on_gpu
import pytest

import tilewright as tw
from tilewright import ops, te

pytestmark = pytest.mark.filterwarnings("error")

# With few multiprocessors, small programs get the schedules of large ones.
TARGET = "cuda -arch=sm_90a -multiprocessors=1"


def random(*shape, dtype="float32"):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_product_with_symbolic_rows(dtype, is_bound):
    a, b = te.placeholder((te.var("m"), 64), dtype), te.placeholder((64, 128), dtype, "B")
    func = te.create_prim_func([a, b, ops.matmul(a, b, out_dtype="float32")])
    weights = random(64, 128, dtype=dtype)
    constants = {"B": weights} if is_bound else {}
    kernel = tw.compile(func, TARGET, shapes={"m": (1, 256)}, constants=constants)
    assert len(kernel.variants) > 1
    first = int(kernel.variants[0].condition.split("<=")[1])
    for m in (0, 1, first, first + 1, 261):
        rows, result = random(m, 64, dtype=dtype), np.full((m, 128), np.nan, "float32")
        on_gpu.call(kernel, rows, *([] if is_bound else [weights]), result)
        np.testing.assert_allclose(result, rows.astype("float64") @ weights, atol=1e-3)


def test_softmax_with_symbolic_rows_and_length():
    x = te.placeholder((te.var("rows"), te.var("length")))
    shapes = {"rows": (1, 512), "length": (1, 512)}
    kernel = tw.compile(te.create_prim_func([x, ops.softmax(x)]), TARGET, shapes=shapes)
    assert len(kernel.variants) > 1
    for shape in [(1, 1), (5, 33), (3, 4001), (2600, 5), (130, 129)]:
        exps, result = np.exp(random(*shape).astype("float64")), np.full(shape, np.nan, "float32")
        on_gpu.call(kernel, random(*shape), result)
        np.testing.assert_allclose(result, exps / exps.sum(1, keepdims=True), rtol=1e-5)


def test_a_product_with_three_symbolic_sizes():
    m, n, k = map(te.var, "mnk")
    a, b = te.placeholder((m, k), "float16"), te.placeholder((n, k), "float16")
    func = te.create_prim_func([a, b, ops.dense(a, b, out_dtype="float32")])
    kernel = tw.compile(func, TARGET, shapes=dict.fromkeys("mnk", (16, 1024)))
    assert len(kernel.variants) > 1 and "wgmma" in kernel.source()
    for m, n, k in [(1, 2, 3), (30, 41, 25), (150, 170, 333)]:
        x, y = random(m, k, dtype="float16"), random(n, k, dtype="float16")
        on_gpu.call(kernel, x, y, result := np.full((m, n), np.nan, "float32"))
        np.testing.assert_allclose(result, x.astype("float64") @ y.T, atol=1e-3)
