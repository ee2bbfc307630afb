"""`algebraic=True`: what it allows, what it reports, and whom its results are served to."""

import json
import pickle
import subprocess
from pathlib import Path

import faulty
import numpy as np
import pytest
from targets import TARGETS

import tilewright as tw
from tilewright import ops, te, workloads
from tilewright.schedule.testing import verify_trace_roundtrip

COMMAND = Path(tw.__file__).with_name("tilewright")
MATMUL = te.create_prim_func(workloads.matmul(24, 40, 32))


def test_only_a_kernel_that_may_use_algebra_has_an_error():
    assert tw.compile(MATMUL).error is None
    assert tw.tune(MATMUL, trials=2).error is None
    for kernel in (tw.compile(MATMUL, algebraic=True), tw.tune(MATMUL, trials=2, algebraic=True)):
        assert 1e-8 < kernel.error < 1e-6
        assert pickle.loads(pickle.dumps(kernel)).error == kernel.error


def test_the_error_is_in_the_summary_and_the_report(tmp_path):
    kernel = tw.tune(MATMUL, trials=2, algebraic=True)
    assert f"{kernel.error:.1e} of the largest output" in repr(kernel.summary)
    kernel.report(tmp_path / "report.html")
    assert f"<b>{kernel.error:.1e}</b>error against" in (tmp_path / "report.html").read_text()


def test_the_command_reports_the_error(tmp_path):
    (tmp_path / "p.py").write_text(MATMUL.script())

    def run(*words):
        return subprocess.run([COMMAND, *words], cwd=tmp_path, capture_output=True, text=True)

    tuned = run("tune", "p.py", "--trials", "2", "--algebraic", "--json")
    assert 0 < json.loads(tuned.stdout)["error"] < 1e-6
    assert "error against float64" in run("show", "p.py", "--algebraic").stderr
    assert "error" not in run("show", "p.py").stderr
    assert ", algebraic" in run("db", "list").stdout


def off_by(share):
    return f"for i in range(16):\n    B[i] = (A[i] + 1) * T.float32({1 + share})"


def tune_among(bodies, **options):
    space = faulty.space_of(bodies)
    (kernel,) = tw.tuning.search(
        faulty.PROGRAM, "cpu", None, rules=space, is_confined=True, trials=4, **options
    ).values()
    return kernel


def test_a_looser_result_is_kept_for_those_who_asked():
    with pytest.raises(tw.RunError, match="wrong value"):
        tune_among({"loose": off_by(1e-4)})
    assert tune_among({"loose": off_by(1e-4)}, algebraic=True).error == pytest.approx(
        1e-4, rel=0.01
    )
    assert "faulty_loose" in tw.compile(faulty.PROGRAM, algebraic=True).trace

    a = np.linspace(1, 2, 64, dtype="float32")
    np.testing.assert_array_equal(tw.compile(faulty.PROGRAM)(a), a + 1)


@pytest.mark.parametrize("body", [off_by(1e-3), "for i in range(15):\n    B[i] = A[i] + 1"])
def test_algebra_excuses_no_fault(body):
    with pytest.raises(tw.RunError, match="wrong value"):
        tune_among({"bad": body}, algebraic=True)


def convolution(shape, filters, padding=1, layout="NHWC", order="HWIO", dtype="float32", **more):
    """`shape` is NHWC. Returns the tensors, the data, the weights and the float64 result."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, [3 if not isinstance(n, int) else n for n in shape]).astype(dtype)
    w = rng.uniform(-1, 1, (3, 3, shape[3], filters)).astype(dtype)
    padded = np.pad(x.astype("float64"), [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    y = np.einsum("nhwcrs,rsck->nhwk", windows, w, optimize=True)

    axes = ["NHWC".index(letter) for letter in layout]
    w = np.ascontiguousarray(w.transpose(["HWIO".index(letter) for letter in order]))
    data = te.placeholder([shape[axis] for axis in axes], dtype, "X")
    weights = te.placeholder(w.shape, dtype, "W")
    result = ops.conv(data, weights, 1, padding, data_layout=layout, kernel_layout=order, **more)
    return [data, weights, result], np.ascontiguousarray(x.transpose(axes)), w, y.transpose(axes)


def assert_close(result, expected, share=4e-5):
    np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("tile", [2, 4, 6])
@pytest.mark.parametrize(
    ("shape", "padding", "layout", "order"),
    [((2, 7, 9, 3), 1, "NHWC", "HWIO"), ((1, 14, 5, 2), 0, "NCHW", "OIHW"),
     ((3, 2, 4, 1), 2, "NHWC", "OWHI")],
)  # fmt: skip
def test_the_rewrite_is_an_identity(tile, shape, padding, layout, order):
    tensors, x, w, y = convolution(shape, 3, padding, layout, order, "float64")
    func = te.create_prim_func(tensors)
    sch = tw.Schedule(func, debug_mask="all")
    assert len(sch.winograd(tensors[-1].name, tile)) == 10
    verify_trace_roundtrip(sch, func, text_format=["json", "python"])
    result = np.full(y.shape, np.nan)
    tw.interpret(sch.mod, x, w, result)
    assert_close(result, y, 1e-13)


PLAIN = """
@T.prim_func
def main(X: T.Buffer((5, 34, 34, 32), "float32"), W: T.Buffer((3, 3, 3, 32, 32), "float32"),
         B: T.Buffer((32,), "float32"), Y: T.Buffer((3, 32, 32, 32), "float32")):
    for d, h, w, k in T.grid(3, 32, 32, 32):
        Y[d, h, w, k] = B[k]
        for q, r, s, c in T.grid(3, 3, 3, 32):
            Y[d, h, w, k] += W[q, r, s, c, k] * X[d + q, h - r + 2, w + s, c]
"""


def test_plain_loops_over_a_volume_with_a_turned_window_and_a_bias():
    rng = np.random.default_rng(0)
    shapes = [(5, 34, 34, 32), (3, 3, 3, 32, 32), 32]
    x, w, b = (rng.uniform(-1, 1, shape).astype("float32") for shape in shapes)
    kernel = tw.compile(tw.script.from_source(PLAIN), constants={"W": w}, algebraic=True)
    assert "winograd" in kernel.trace
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("float64"), (3, 3, 3), (0, 1, 2))
    assert_close(
        kernel(x, b), b + np.einsum("dhwcqrs,qrsck->dhwk", windows, w[:, ::-1], optimize=True)
    )


@pytest.mark.parametrize(
    ("arguments", "tile", "cause"),
    [
        ((3, 2, 1), 4, "not a 3x3 convolution of stride 1"),
        ((5, 1, 2), 4, "not a 3x3"),
        ((3, 1, 2, 2), 4, "not a 3x3"),
        ((3, 1, 1, 1, 2), 4, "in one group"),
        ((3, 1, 1, 1, 1, "int8", "int32"), 4, "float32 or float64"),
        ((3, 1, 1), 3, "must be 2, 4 or 6"),
    ],
)
def test_refusals(arguments, tile, cause):
    func = te.create_prim_func(workloads.conv2d_nhwc(1, 8, 8, 4, 4, *arguments))
    sch = tw.Schedule(func)
    with pytest.raises(tw.ScheduleError, match=cause):
        sch.winograd("conv2d_nhwc", tile)
    assert sch.mod["main"].script() == tw.Schedule(func).mod["main"].script()


@pytest.mark.parametrize(
    ("shape", "filters", "padding", "layout", "order", "target"),
    [
        *[((1, 16, 16, 32), 32, 1, "NHWC", "HWIO", target) for target in TARGETS],
        ((3, 19, 23, 37), 43, 1, "NHWC", "OHWI", "cpu"),
        ((2, 21, 18, 40), 50, 0, "NCHW", "OIHW", "cpu"),
        ((1, 17, 17, 33), 35, 1, "NCHW", "OIHW", TARGETS[-1]),
        ((te.var("n"), 12, 12, 32), 32, 1, "NHWC", "HWIO", "cpu"),
    ],
)
def test_the_rule(shape, filters, padding, layout, order, target):
    tensors, x, w, y = convolution(shape, filters, padding, layout, order)
    func = te.create_prim_func(tensors)
    kernel = tw.compile(func, target, constants={"W": w}, algebraic=True)
    assert "winograd" in kernel.trace
    result = np.full(y.shape, np.nan, "float32")
    kernel(x, result)
    assert_close(result, y)


def test_every_option_that_is_tried_passes_the_check_with_its_epilogue():
    tensors, x, w, y = convolution((2, 15, 13, 40), 36)
    bias = te.placeholder((36,), name="B")
    result = te.compute(y.shape, lambda *i: te.max(tensors[2][i] * 0.5 + bias[i[3]], 0.0), "Y")
    func = te.create_prim_func([*tensors[:2], bias, result])
    kernel = tw.tune(func, trials=10, constants={"W": w}, algebraic=True)
    assert kernel.summary.rejected == {}
    assert "winograd" in kernel.trace
    assert "reverse_compute_inline" in kernel.trace

    b = np.linspace(-1, 1, 36, dtype="float32")
    expected = np.maximum(y * 0.5 + b, 0)
    assert_close(kernel(x, b), expected)
    error = np.abs(kernel(x, b) - expected).max() / expected.max()
    assert error / 8 < kernel.error < error * 8

    assert tw.compile(func, constants={"W": w}, algebraic=True).trace == kernel.trace
    assert "winograd" not in tw.compile(func, constants={"W": w}).trace
    assert "winograd" not in tw.compile(func, algebraic=True).trace

    scope = {"s_tir": tw}
    exec(kernel.trace, scope)
    scope["apply_trace"](sch := tw.Schedule(func))
    np.testing.assert_array_equal(tw.compile(sch, constants={"W": w})(x, b), kernel(x, b))


def test_a_residual_block_with_a_long_epilogue():
    tensors, x, w, _ = convolution((1, 18, 18, 48), 48, layout="NCHW", order="OIHW")
    data, weights, first = tensors
    second = ops.conv(te.compute(first.shape, lambda *i: te.max(first[i], 0.0)), weights, 1, 1)
    result = te.compute(first.shape, lambda *i: te.tanh(second[i] / 200 + data[i]))
    func = te.create_prim_func([data, weights, result])
    kernel = tw.compile(func, constants={"W": w}, algebraic=True)
    assert kernel.trace.count("sch.winograd") == 2
    assert_close(kernel(x), tw.compile(func)(x, w))


def test_a_program_that_algebra_cannot_help_keeps_its_tuned_schedule():
    tuned = tune_among({"exact": off_by(0)})
    assert tw.compile(faulty.PROGRAM, algebraic=True).trace == tuned.trace
