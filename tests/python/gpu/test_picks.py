"""The schedules that `compile` chooses for the plain units compute the right values."""

import re

import numpy as np
import on_gpu
import pytest
from spaces import running

import tilewright as tw
from tilewright import ops, te, workloads
from tilewright.script import tir as T

pytestmark = pytest.mark.filterwarnings("error:the model.s schedule does not compile")

# To a GPU of one multiprocessor small programs are large, so it gets the schedules of large ones.
TARGETS = ["cuda", "cuda -multiprocessors=1"]


def applied(operator, *shape, dtype="float32"):
    x = te.placeholder(shape, dtype, "X")
    return x, operator(x)


def product(m, n, k, **flips):
    a = te.placeholder((k, m) if flips.get("transpose_a") else (m, k), name="A")
    b = te.placeholder((n, k) if flips.get("transpose_b") else (k, n), name="B")
    return a, b, ops.matmul(a, b, **flips)


def biased(m, n, dtype="float32"):
    x, bias = te.placeholder((m, n), dtype, "X"), te.placeholder((n,), dtype, "bias")
    return x, bias, te.compute((m, n), lambda i, j: te.tanh(x[i, j] + bias[j]))


def residual_norm(m, n, dtype="float32", keeps_sum=False):
    x, y = (te.placeholder((m, n), dtype, name) for name in "XY")
    gamma, beta = (te.placeholder((n,), dtype, name) for name in ("gamma", "beta"))
    total = te.compute((m, n), lambda i, j: x[i, j] + y[i, j], "total")
    return x, y, gamma, beta, *[total] * keeps_sum, ops.layer_norm(total, gamma, beta)


def causal_softmax(heads, n, dtype="float32"):
    x = te.placeholder((heads, n, n), dtype, "X")
    lowest = te.min_value(dtype)
    masked = te.compute(x.shape, lambda h, i, j: te.if_then_else(j <= i, x[h, i, j] * 2, lowest))
    return x, ops.softmax(masked)


def masked(reduce, keeps, *shape):
    def hide(x):
        return te.compute(shape, lambda i, j: te.if_then_else(keeps(i, j), x[i, j], -3.0))

    return applied(lambda x: reduce(hide(x)), *shape)


def blur(height, width):
    x, taps = te.placeholder((height + 4, width + 4), name="X"), te.placeholder((5,), name="taps")
    k, r = te.reduce_axis((0, 5), "k"), te.reduce_axis((0, 5), "r")
    across = te.compute((height + 4, width), lambda i, j: te.sum(x[i, j + k] * taps[k], k), "H")
    return x, taps, te.compute((height, width), lambda i, j: te.sum(across[i + r, j] * taps[r], r))


def pairwise(m, n, k, reduce, term):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((n, k), name="B")
    r = te.reduce_axis((0, k))
    return a, b, te.compute((m, n), lambda i, j: reduce(term(a[i, r], b[j, r]), r), "pairs")


def nearest(m, n, k):
    a, b, distances = pairwise(m, n, k, te.sum, lambda x, y: (x - y) * (x - y))
    return a, b, ops.argmin(distances, 1)


def gram(m, k):
    return applied(lambda x: ops.matmul(x, x, transpose_b=True), m, k)


# Each has the most kernels that it may take.
PROGRAMS = {
    "bias": (1, lambda: biased(33, 40)),
    "odd bias": (1, lambda: biased(33, 41)),
    "transpose": (1, lambda: applied(ops.transpose, 72, 136)),
    "odd transpose": (1, lambda: applied(ops.transpose, 137, 53)),
    "permutation": (1, lambda: applied(lambda x: ops.transpose(x, (0, 2, 3, 1)), 2, 12, 5, 8)),
    "row sums": (1, lambda: applied(lambda x: ops.reduce_sum(x, 1), 21, 1000)),
    "column sums": (2, lambda: applied(lambda x: ops.reduce_sum(x, 0), 1041, 52)),
    "whole maximum": (2, lambda: applied(ops.reduce_max, 301, 333)),
    "norm": (2, lambda: workloads.norm_bmn(2, 130, 452)),
    "argmin of rows": (1, lambda: applied(lambda x: ops.argmin(x, 1), 33, 260)),
    "argmax of all": (2, lambda: applied(ops.argmax, 133, 260)),
    "softmax": (1, lambda: workloads.softmax_mn(67, 152)),
    "long odd softmax": (1, lambda: workloads.softmax_mn(3, 1501)),
    "softmax down columns": (1, lambda: applied(lambda x: ops.softmax(x, 0), 50, 36)),
    "softmax over channels": (1, lambda: applied(lambda x: ops.softmax(x, 1), 2, 21, 9, 7)),
    "softmax down long columns": (1, lambda: applied(lambda x: ops.softmax(x, 1), 2, 301, 40)),
    "causal softmax": (1, lambda: causal_softmax(3, 24)),
    "softmax of a row's end": (1, lambda: masked(ops.softmax, lambda i, j: j > 2, 9, 256)),
    "sum of the last rows": (1, lambda: masked(ops.reduce_sum, lambda i, j: i > 1, 20, 20)),
    "sum of the first columns": (1, lambda: masked(ops.reduce_sum, lambda i, j: j < 12, 20, 20)),
    "residual and layer norm": (1, lambda: residual_norm(9, 768)),
    "the same, keeping the sum": (1, lambda: residual_norm(9, 200, keeps_sum=True)),
    "rms norm": (1, lambda: applied(lambda x: ops.rms_norm(x, None), 5, 3, 200)),
    "instance norm": (
        1,
        lambda: applied(lambda x: ops.instance_norm(x, None, None, 1, [2, 3]), 2, 3, 10, 14),
    ),
    "group norm": (
        1,
        lambda: applied(lambda x: ops.group_norm(x, None, None, 2, 1, [2, 3]), 2, 6, 10, 6),
    ),
    "depthwise": (1, lambda: workloads.depthwise_conv2d_nhwc(2, 9, 14, 24, 3, 1, 1)),
    "pooling": (1, lambda: workloads.max_pool2d_nchw(1, 9, 21, 3, 1)),
    "blur": (1, lambda: blur(21, 40)),
    "matmul": (1, lambda: product(128, 128, 32)),
    "prime matmul": (1, lambda: product(67, 131, 29)),
    "transposed A": (1, lambda: product(60, 36, 18, transpose_a=True)),
    "transposed B": (1, lambda: product(72, 68, 52, transpose_b=True)),
    "deep matmul": (2, lambda: product(11, 19, 2100)),
    "vector by matrix": (2, lambda: product(1, 72, 600)),
    "matrix by vector": (1, lambda: product(1, 23, 1032, transpose_b=True)),
    "gram matrix": (1, lambda: gram(70, 24)),
    "matmul with ReLU": (1, lambda: workloads.matmul_relu(44, 40, 60)),
    "min-plus product": (1, lambda: pairwise(40, 50, 21, te.min, lambda x, y: x + y + 3)),
    "nearest point": (2, lambda: nearest(50, 20, 12)),
    "convolution": (1, lambda: workloads.conv2d_nhwc(2, 9, 11, 8, 24, 3, 1, 1)),
    "strided and dilated": (1, lambda: workloads.conv2d_nhwc(1, 17, 17, 3, 18, 5, 2, 3, 2)),
    "grouped": (1, lambda: workloads.conv2d_nhwc(1, 6, 6, 16, 48, 3, 1, 1, 1, 4)),
    "channels first": (1, lambda: workloads.conv2d_nchw(2, 7, 9, 4, 19, 3, 3, 1, 1)),
    "convolution with epilogue": (
        1,
        lambda: workloads.conv2d_nhwc_bn_relu(1, 16, 16, 3, 20, 3, 2, 1),
    ),
    "transposed convolution": (1, lambda: workloads.conv2d_transpose_nhwc(1, 3, 3, 6, 17, 4, 2, 1)),
    "transposed operands": (1, lambda: workloads.transpose_batch_matmul(1, 19, 3, 12)),
}

M, N, K = map(te.var, "mnk")
SYMBOLIC = {
    "bias": lambda: biased(M, N),
    "transpose": lambda: applied(ops.transpose, M, N),
    "column sums": lambda: applied(lambda x: ops.reduce_sum(x, 0), M, N),
    "whole sum": lambda: applied(ops.reduce_sum, M, N),
    "softmax": lambda: workloads.softmax_mn(M, N),
    "softmax down columns": lambda: applied(lambda x: ops.softmax(x, 0), M, N),
    "layer norm": lambda: residual_norm(M, 96),
    "matmul": lambda: product(M, N, K),
    "batched matmul": lambda: workloads.batch_matmul_nkkm(M, N, 24, K),
    "convolution": lambda: workloads.conv2d_nhwc(M, 5, 5, 8, 16, 3, 1, 1),
}

LARGE = {
    "matmul": lambda: product(4096, 4096, 4096),
    "skinny matmul": lambda: product(16, 4096, 4096),
    "bias": lambda: biased(16384, 4096, "float16"),
    "transpose": lambda: applied(ops.transpose, 8192, 8192, dtype="float16"),
    "column sums": lambda: applied(lambda x: ops.reduce_sum(x, 0), 8192, 8192),
    "layer norm": lambda: residual_norm(65536, 768, "float16"),
    "softmax": lambda: causal_softmax(768, 384, "float16"),
    "group norm": lambda: applied(
        lambda x: ops.group_norm(x, None, None, 8, 1, [2, 3]), 64, 320, 20, 20
    ),
    "blur": lambda: blur(4320, 7680),
    **{name: lambda c=c: c[0](*c[1][0]) for name, c in workloads.CONFIGS.items() if name != "NRM"},
}


def check(kernel, tensors, sizes=None):
    random = np.random.default_rng(0)
    shapes = [[(sizes or {}).get(str(n)) or int(n) for n in tensor.shape] for tensor in tensors]
    arrays = [
        random.uniform(-1, 1, s).astype(t.dtype) for s, t in zip(shapes, tensors, strict=True)
    ]
    wanted = [array.copy() for array in arrays]
    tw.interpret(te.create_prim_func(list(tensors)), *wanted)
    on_gpu.call(kernel, *arrays)
    for got, right in zip(arrays, wanted, strict=True):
        np.testing.assert_allclose(got, right, rtol=0, atol=2e-5 * np.abs(right).max())


def compiled(tensors, target="cuda"):
    return tw.compile(te.create_prim_func(list(tensors)), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_values(name, target):
    kernels, make = PROGRAMS[name]
    kernel = compiled(tensors := make(), target)
    check(kernel, tensors)
    assert 1 <= kernel.source().count("__global__") <= kernels
    assert "__launch_bounds__(1)" not in kernel.source()


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_kernel_serves_every_size(name):
    kernel = compiled(tensors := SYMBOLIC[name]())
    assert "__launch_bounds__(1)" not in kernel.source()
    for sizes in [(1, 1, 1), (13, 37, 21), (3, 260, 40)]:
        check(kernel, tensors, dict(zip("mnk", sizes, strict=True)))


@pytest.mark.parametrize("name", LARGE)
def test_large_programs_move_vectors_and_spill_nothing(name):
    kernel = compiled(LARGE[name](), "cuda -arch=sm_90a")
    assert [(each.stack, each.spill_stores) for each in kernel.resources()] == [(0, 0)] * len(
        kernel.resources()
    )
    if name not in workloads.CONFIGS:
        assert re.search(r"ld\.global\S*\.v[24]|cp\.async\.cg", kernel.ptx())


@pytest.mark.parametrize("name", ["convolution", "residual and layer norm", "column sums"])
def test_the_trace_replays(name):
    func = te.create_prim_func(list(PROGRAMS[name][1]()))
    kernel, sch, scope = tw.compile(func, "cuda"), tw.Schedule(func), {"s_tir": tw, "T": T}
    exec(kernel.trace, scope)
    scope["apply_trace"](sch)
    assert tw.compile(sch, "cuda").script() == kernel.script()


def test_a_recurrence_gets_a_thread_for_each_row():
    a = np.random.default_rng(0).integers(-99, 99, (300, 90), "int32")
    b = np.zeros_like(a)
    assert "threadIdx.x" in on_gpu.run(running, a, b).source()
    np.testing.assert_array_equal(b, a.cumsum(1))


def test_a_pick_too_large_for_shared_memory_gives_way_to_a_later_one():
    func = te.create_prim_func(list(product(M, N, K, transpose_b=True)))
    thin = func.with_attr("tilewright.typical_sizes", [4096, 4096, 4])
    assert "pipeline_stages" in tw.compile(thin, "cuda -arch=sm_90a -compiler=none").trace


def test_a_sum_that_is_then_updated_in_place():
    @T.prim_func
    def shifted(A: T.Buffer((13, 9), "int32"), B: T.Buffer((13,), "int32")):
        for i, k in T.grid(13, 9):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0
                B[vi] += A[vi, vk]
        for i in range(13):
            with T.sblock("shift"):
                vi = T.axis.spatial(13, i)
                B[vi] += vi

    a, b = np.arange(13 * 9, dtype="int32").reshape(13, 9), np.zeros(13, "int32")
    on_gpu.run(shifted, a, b)
    np.testing.assert_array_equal(b, a.sum(1) + np.arange(13))
