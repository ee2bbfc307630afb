"""The schedules that `compile` and `tune` choose compute the right values."""

import re
from functools import partial

import emulator
import numpy as np
import pytest
from spaces import running
from targets import ALL_TARGETS, AVX2, TARGETS

import tilewright as tw
from tilewright import ops, te, workloads


def product(m, n, k, **flips):
    a = te.placeholder((k, m) if flips.get("transpose_a") else (m, k), name="A")
    b = te.placeholder((n, k) if flips.get("transpose_b") else (k, n), name="B")
    return a, b, ops.matmul(a, b, **flips)


def applied(operator, *shape):
    x = te.placeholder(shape, name="X")
    return x, operator(x)


PROGRAMS = {
    "prime matmul": lambda: workloads.matmul(37, 71, 29),
    "one column past a vector": lambda: workloads.matmul(13, 33, 9),
    "deep matmul": lambda: workloads.matmul(11, 19, 2100),
    "transposed A": lambda: product(21, 35, 18, transpose_a=True),
    "transposed B": lambda: product(21, 35, 50, transpose_b=True),
    "matrix by vector": lambda: product(1, 23, 131, transpose_b=True),
    "matmul with ReLU": lambda: workloads.matmul_relu(14, 40, 12),
    "padded convolution": lambda: workloads.conv2d_nhwc(2, 9, 11, 5, 23, 3, 1, 1),
    "strided and dilated": lambda: workloads.conv2d_nhwc(1, 17, 17, 3, 18, 5, 2, 3, 2),
    "grouped": lambda: workloads.conv2d_nhwc(1, 6, 6, 8, 48, 3, 1, 1, 1, 4),
    "channels first": lambda: workloads.conv2d_nchw(2, 7, 9, 4, 19, 3, 3, 1, 1),
    "convolution with epilogue": lambda: workloads.conv2d_nhwc_bn_relu(1, 8, 8, 3, 20, 3, 2, 1),
    "depthwise": lambda: workloads.depthwise_conv2d_nhwc(1, 9, 9, 21, 3, 1, 1),
    "transposed convolution": lambda: workloads.conv2d_transpose_nhwc(1, 3, 3, 6, 17, 4, 2, 1),
    "transposed operands": lambda: workloads.transpose_batch_matmul(1, 19, 3, 10),
    "norm": lambda: workloads.norm_bmn(2, 13, 45),
    "softmax": lambda: workloads.softmax_mn(67, 150),
    "pooling": lambda: workloads.max_pool2d_nchw(1, 9, 21, 3, 1),
    "transpose": lambda: applied(ops.transpose, 37, 53),
    "column sums": lambda: applied(lambda x: ops.reduce_sum(x, 0), 41, 50),
    "row maxima": lambda: applied(lambda x: ops.reduce_max(x, 1), 23, 101),
    "whole sum": lambda: applied(ops.reduce_sum, 61, 67),
    "global pool": lambda: applied(lambda x: ops.global_pool(x, "avg"), 2, 13, 7, 7),
    "groups of 21": lambda: workloads.conv2d_nhwc(1, 5, 7, 15, 63, 3, 1, 1, 1, 3),
    "groups of three": lambda: workloads.conv2d_nhwc(1, 5, 7, 34, 51, 3, 1, 1, 1, 17),
    "groups of four": lambda: workloads.conv2d_nhwc(1, 6, 7, 40, 40, 3, 1, 1, 1, 10),
    "layer norm": lambda: applied(lambda x: ops.layer_norm(x, None, None), 9, 70),
}


def prepare(tensors):
    """The function, its inputs by name, and the interpreter's result in float64."""
    func = te.create_prim_func(list(tensors))
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, [int(n) for n in t.shape]).astype("float32") for t in tensors]
    text = re.sub(r"(alloc_buffer\(\(.*\))\)", r'\1, "float32")', func.script())
    wide = [array.astype("float64") for array in arrays]
    tw.interpret(tw.script.from_source(text.replace("float32", "float64")), *wide)
    return func, dict(zip((t.name for t in tensors[:-1]), arrays, strict=False)), wide[-1]


def assert_computes(kernel, inputs, expected):
    out = np.full_like(expected, np.nan, "float32")
    kernel(*inputs, out)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_models_pick(name, target):
    func, inputs, expected = prepare(PROGRAMS[name]())
    kernel = tw.compile(func, target)
    assert_computes(partial(emulator.call, kernel), inputs.values(), expected)
    assert "T.vectorized" in kernel.script()


@pytest.mark.parametrize("name", PROGRAMS)
def test_tuning_meets_no_wrong_or_refused_candidate(name):
    func, inputs, expected = prepare(PROGRAMS[name]())
    kernel = tw.tune(func, trials=8, progress=False)
    assert kernel.summary.rejected == {}
    assert kernel.summary.best_time <= kernel.summary.initial_time
    assert_computes(kernel, inputs.values(), expected)


@pytest.mark.parametrize(
    "name", ["prime matmul", "transposed B", "channels first", "convolution with epilogue"]
)
def test_constants_are_copied_and_packed_ahead(name):
    func, inputs, expected = prepare(PROGRAMS[name]())
    data = inputs.pop(next(iter(inputs)))
    kernel = tw.compile(func, constants=inputs)
    for array in inputs.values():
        array[...] = np.nan
    assert_computes(kernel, [data], expected)


@pytest.mark.parametrize("name", ["prime matmul", "channels first", "softmax"])
def test_the_trace_replays(name):
    func, _, _ = prepare(PROGRAMS[name]())
    kernel = tw.compile(func)
    sch, scope = tw.Schedule(func), {"s_tir": tw}
    exec(kernel.trace, scope)
    scope["apply_trace"](sch)
    assert tw.compile(sch).script() == kernel.script()


def test_a_symbolic_matmul_serves_every_size():
    kernel = tw.compile(te.create_prim_func(workloads.matmul(*map(te.var, "mnk"))))
    assert "T.vectorized" in kernel.script()
    rng = np.random.default_rng(0)
    for m, n, k in [(1, 1, 1), (7, 65, 3), (130, 17, 300), (0, 5, 2), (48, 256, 16), (3, 20, 0)]:
        a, b = (rng.integers(-9, 9, shape).astype("float32") for shape in ((m, k), (k, n)))
        out = np.full((m, n), np.nan, "float32")
        kernel(a, b, out)
        np.testing.assert_array_equal(out, a @ b)


def test_blocks_that_share_loops_get_the_fallback():
    a = np.random.default_rng(0).integers(-99, 99, (300, 90), "int32")
    b = np.zeros_like(a)
    tw.compile(running)(a, b)
    np.testing.assert_array_equal(b, a.cumsum(1))


def test_a_marked_program_is_kept_as_written():
    sch = tw.Schedule(te.create_prim_func(workloads.matmul(8, 8, 8)))
    sch.unroll(sch.get_loops("C")[0])
    assert tw.compile(sch.mod["main"]).script() == tw.compile(sch).script()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("axis", [0, 1])
def test_an_argmax_is_vectorised_along_either_axis(axis, target):
    x = np.random.default_rng(0).integers(-9, 9, (45, 203)).astype("float32")
    x[7, 100] = x[30, 100] = x[7, 150] = np.nan
    kernel = tw.compile(
        te.create_prim_func(applied(lambda t: ops.argmax(t, axis), 45, 203)), target
    )
    out = np.zeros(x.shape[1 - axis], "int32")
    kernel(x, out)
    np.testing.assert_array_equal(out, x.argmax(axis))
    assert "decompose_reduction" in kernel.trace


@pytest.mark.parametrize(
    "tensors",
    [
        workloads.conv2d_nhwc(1, 56, 56, 64, 64, 3, 1, 1),
        workloads.conv2d_nchw(1, 28, 28, 64, 64, 3, 3, 1, 1),
    ],
)
def test_a_tile_for_avx2_does_little_but_load_and_multiply(tensors):
    source = tw.compile(te.create_prim_func(tensors), AVX2 + " -num-cores=2").source()
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:[\t ].*\n)*?)\tj\w+\t\1$", source, re.M)
    loop = max((body for _, body in loops), key=lambda body: body.count("vfmadd"))
    assert "zmm" not in source and loop.count("vfmadd") >= 8
    assert len(re.findall(r"^\t[^v]", loop, re.M)) <= 8, loop


def test_many_large_planes_are_finished_a_few_at_a_time():
    func = te.create_prim_func(workloads.conv2d_nchw(4, 60, 60, 2, 134, 3, 3, 1, 1))
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, s).astype("float32") for s in ((4, 2, 60, 60), (134, 2, 3, 3)))
    results = [np.full((4, 134, 60, 60), np.nan, "float32") for _ in range(2)]
    tw.compile(func)(x, w, results[0])
    tw.compile(func, schedule="none")(x, w, results[1])
    np.testing.assert_array_equal(*results)
