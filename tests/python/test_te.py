"""Tensor expressions, the operators built from them and the workloads, against NumPy."""

import itertools
import math

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te, workloads
from tilewright._core import first_difference
from tilewright.script import from_source


def evaluate(tensors, *inputs):
    """Runs the function on `inputs`, and returns the remaining tensors' values."""
    func = te.create_prim_func(tensors)
    assert first_difference(func, from_source(func.script())) is None
    outputs = [np.full([int(n) for n in t.shape], -77, t.dtype) for t in tensors[len(inputs) :]]
    tw.interpret(func, *inputs, *outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def random(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("float32") for shape in shapes]


def check(build, reference, *shapes):
    arrays = random(*shapes)
    inputs = [te.placeholder(shape) for shape in shapes]
    actual = evaluate([*inputs, build(*inputs)], *arrays)
    expected = reference(*(array.astype("float64") for array in arrays))
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_the_program_that_a_matmul_becomes():
    expected = """
@T.prim_func
def main(A: T.Buffer((2, 4)), B: T.Buffer((4, 3)), compute: T.Buffer((2, 3))):
    T.func_attr({"tirx.noalias": True})
    C = T.alloc_buffer((2, 3))
    for i, j, k in T.grid(2, 3, 4):
        with T.block("C"):
            v_i, v_j, v_k = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[v_i, v_j] = 0
            C[v_i, v_j] += A[v_i, v_k] * B[v_k, v_j]
    for i0, i1 in T.grid(2, 3):
        with T.block("compute"):
            v_i0, v_i1 = T.axis.remap("SS", [i0, i1])
            compute[v_i0, v_i1] = T.max(C[v_i0, v_i1], 0)
"""
    func = te.create_prim_func(workloads.matmul_relu(2, 3, 4))
    assert func.script() == from_source(expected).script()


def test_kinds_of_reduction():
    [x] = random((4, 6))
    a = te.placeholder((4, te.var("n")), name="A")
    k = te.reduce_axis((1, a.shape[1]), "k")
    none = te.reduce_axis((0, 0))

    def prefix(i):
        j = te.reduce_axis((0, i + 1))
        return te.sum(a[i, j], j)

    formulas = [
        lambda i: te.sum(a[i, k], k, where=k % 2 == 0, init=10),
        lambda i: te.min(a(i, k) * k, axis=[k]),
        lambda i: te.sum(a[i, none], none),
        lambda i: te.max(a[i][0], 0),
        prefix,
    ]
    expected = [
        x[:, 2::2].sum(1) + 10,
        (x * np.arange(6))[:, 1:].min(1),
        np.zeros(4),
        np.maximum(x[:, 0], 0),
        np.tril(x).sum(1),
    ]
    actual = evaluate([a, *(te.compute((4,), formula) for formula in formulas)], x)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_several_outputs_and_wide_indices():
    [x] = random((5,))
    a = te.placeholder((5,))
    other, doubled = te.compute((5,), lambda i: (a[i] + 1, a[4 - i] * 2), "pair")
    assert other.op == doubled.op != a.op
    func = te.create_prim_func([a, doubled], index_dtype_override="int64")
    assert [block.name_hint for block in func.body.body.body] == ["pair_v0", "pair_v1"]
    assert func.body.body.loop_var.dtype == "int64"
    out = np.empty_like(x)
    tw.interpret(func, x, out)
    np.testing.assert_array_equal(out, x[::-1] * 2)


def test_an_external_operation():
    def reverse(inputs, outputs):
        i = te.var("i")
        store = tw._core.BufferStore(outputs[0], inputs[0][4 - i], [i])
        return tw._core.For(i, 0, 5, tw._core.ForKind.SERIAL, store)

    check(lambda x: te.extern((5,), [ops.exp(x)], reverse) + x, lambda x: np.exp(x)[::-1] + x, (5,))


def test_mistakes_are_named():
    a = te.placeholder((4, 4), name="A")
    k = te.reduce_axis((0, 4), "k")
    for mistake, cause in [
        (lambda: te.compute((4,), lambda i: te.sum(a[i, k], k) + 1), "whole formula"),
        (lambda: te.compute((4,), lambda i, j: a[i, j]), "1 axes, but the formula takes 2"),
        (lambda: te.compute((4,), lambda i: a[i, 0] if i > 0 else 0), "T.if_then_else"),
        (lambda: te.create_prim_func([ops.relu(a)]), "`A` is read, but is not among"),
        (lambda: te.create_prim_func([a, te.compute((4,), lambda i: a[i, k])]), "`k`"),
        (lambda: ops.matmul(a, te.placeholder((5, 4))), "4 and 5"),
        (lambda: ops.add(a, te.placeholder((3,))), "do not broadcast"),
        (lambda: ops.softmax(a, 2), "axes"),
        (lambda: ops.conv(a, a), "not a layout"),
        (lambda: workloads.create_te_workload("C9D", 0), "only C1D"),
    ]:
        with pytest.raises(tw.Error, match=cause):
            mistake()


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standard(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def by_channel(x):
    return x[:, None]


X = (2, 4, 3)
CASES = {
    "add": (ops.add, np.add, (2, 1, 3), (4, 1)),
    "divide": (lambda x: ops.divide(2, x), lambda x: 2 / x, X),
    "operators": (lambda x, y: 1 - x * y / 2 + y, lambda x, y: 1 - x * y / 2 + y, X, (3,)),
    "gelu": (ops.gelu, lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), X),
    "silu": (ops.silu, lambda x: x / (1 + np.exp(-x)), X),
    "softplus": (ops.softplus, lambda x: np.logaddexp(x, 0), X),
    "clip": (lambda x: ops.clip(x, -0.5, 1), lambda x: x.clip(-0.5, 1), X),
    "leaky": (lambda x: ops.leaky_relu(x, 0.1), lambda x: np.maximum(x, x / 10), X),
    "prelu": (ops.prelu, lambda x, s: np.where(x > 0, x, x * by_channel(s)), X, (4,)),
    "transpose": (lambda x: ops.transpose(x, (1, 2, 0)), lambda x: x.transpose(1, 2, 0), X),
    "reshape": (lambda x: ops.reshape(x, (6, 4)), lambda x: x.reshape(6, 4), X),
    "broadcast": (lambda x: ops.broadcast_to(x, X), lambda x: np.broadcast_to(x, X), (4, 1)),
    "concatenate": (
        lambda *x: ops.concatenate(x, -1),
        lambda *x: np.concatenate(x, -1),
        X,
        (2, 4, 1),
        X,
    ),
    "pad": (
        lambda x: ops.pad(x, (0, 2), (1, 0), 5),
        lambda x: np.pad(x, ((0, 1), (2, 0)), constant_values=5),
        (2, 3),
    ),
    "dilate": (lambda x: ops.dilate(x, (2,)), lambda x: np.kron(x, [1, 0])[:-1], (3,)),
    "sum": (lambda x: ops.reduce_sum(x, (0, 2), True), lambda x: x.sum((0, 2), keepdims=True), X),
    "prod": (ops.prod, np.prod, (2, 2)),
    "argmax": (lambda x: ops.argmax(x, 1), lambda x: x.argmax(1), X),
    "argmin": (ops.argmin, np.argmin, X),
    "softmax": (lambda x: ops.softmax(x, 1), lambda x: softmax(x, 1), X),
    "log_softmax": (ops.log_softmax, lambda x: np.log(softmax(x)), X),
    "layer_norm": (ops.layer_norm, lambda x, g, b: standard(x, -1) * g + b, X, (3,), (3,)),
    "rms_norm": (
        ops.rms_norm,
        lambda x, g: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * g,
        X,
        (3,),
    ),
    "instance_norm": (
        lambda x, g: ops.instance_norm(x, g, None, 1, [2]),
        lambda x, g: standard(x, 2) * by_channel(g),
        X,
        (4,),
    ),
    "group_norm": (
        lambda x, b: ops.group_norm(x, None, b, 2, 1, [2]),
        lambda x, b: standard(x.reshape(2, 2, 6), 2).reshape(X) + by_channel(b),
        X,
        (4,),
    ),
    "batch_norm": (
        lambda x, m: ops.batch_norm(x, m, m, m, ops.exp(m), 2),
        lambda x, m: (x - m) / np.sqrt(np.exp(m) + 1e-5) * m + m,
        X,
        (3,),
    ),
    "matmul": (ops.matmul, lambda a, b, c: a @ b + c, X, (3, 5), (5,)),
    "dense": (ops.dense, lambda a, b: a @ b.T, (4, 3), (5, 3)),
    "batch_matmul": (
        lambda a, b: ops.batch_matmul(a, b, transpose_a=True),
        lambda a, b: np.einsum("bki,jk->bij", a, b[0]),
        X,
        (1, 5, 4),
    ),
    "global_pool": (
        lambda x: ops.global_pool(x, "avg", "NCW"),
        lambda x: x.mean(2, keepdims=True),
        X,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    check(*CASES[name])


def test_argmax_takes_the_first_best_and_any_nan():
    x = np.array([[1, 3, 3], [-np.inf] * 3, [5, np.nan, np.nan]], "float32")
    a = te.placeholder(x.shape)
    assert evaluate([a, ops.argmax(a, 1)], x).tolist() == [1, 0, 1]
    assert evaluate([a, ops.argmax(a, 1, select_last_index=True)], x).tolist() == [2, 2, 2]


def taps(steps, sizes, stride, dilation):
    """For each place in a window, the slices that visit it at every step."""
    for offset in itertools.product(*map(range, sizes)):
        starts = zip(offset, steps, strict=True)
        yield (
            offset,
            [slice(r * dilation, r * dilation + (n - 1) * stride + 1, stride) for r, n in starts],
        )


def convolve(x, w, stride, padding, dilation, groups):
    """Channels first."""
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2))
    steps = (np.array(x.shape[2:]) - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    x, w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    terms = taps(steps, w.shape[3:], stride, dilation)
    out = sum(np.einsum("ngc...,gfc->ngf...", x[(..., *at)], w[(..., *r)]) for r, at in terms)
    return out.reshape(len(x), -1, *steps)


def scatter(x, w, stride, padding, extra, dilation, groups):
    """A transposed convolution, with channels first."""
    full = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1 + extra
    out = np.zeros((len(x), groups, w.shape[1], *full))
    x, w = x.reshape(len(x), groups, -1, *x.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    for r, at in taps(x.shape[3:], w.shape[3:], stride, dilation):
        out[(..., *at)] += np.einsum("ngc...,gcf->ngf...", x, w[(..., *r)])
    return out.reshape(len(x), -1, *full)[(..., *(slice(padding, n - padding) for n in full))]


def last(x):
    return np.moveaxis(x, 1, -1)


def first(x):
    return np.moveaxis(x, -1, 1)


@pytest.mark.parametrize("axes", ["W", "HW", "DHW"])
@pytest.mark.parametrize("options", [(1, 0, 1, 1), (2, 1, 1, 2), (3, 2, 2, 1), (2, 2, 1, 2)])
def test_convolutions(axes, options):
    stride, padding, dilation, groups = options
    extents, sizes = (5, 4, 4)[: len(axes)], (3, 2, 2)[: len(axes)]
    data, kernel = (1, 4, *extents), (2, 4 // groups, *sizes)
    check(
        lambda x, w: ops.conv(x, w, *options, f"NC{axes}"),
        lambda x, w: convolve(x, w, *options),
        data,
        kernel,
    )
    check(
        lambda x, w: ops.conv(x, w, *options, f"N{axes}C"),
        lambda x, w: last(convolve(first(x), np.moveaxis(w, (-1, -2), (0, 1)), *options)),
        (1, *extents, 4),
        (*sizes, 4 // groups, 2),
    )
    check(
        lambda x, w: ops.depthwise_conv(x, w, *options[:3], f"NC{axes}"),
        lambda x, w: convolve(x, w.reshape(8, 1, *sizes), *options[:3], 4),
        data,
        (4, 2, *sizes),
    )
    transposed = (stride, padding, stride - 1, dilation, groups)
    check(
        lambda x, w: ops.conv_transpose(x, w, *transposed, f"NC{axes}"),
        lambda x, w: scatter(x, w, *transposed),
        data,
        (4, 1, *sizes),
    )


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("count_pad", [False, True])
def test_pooling(kind, ceil_mode, count_pad):
    def reference(x):
        padded = np.pad(
            x,
            ((0, 0), (0, 0), (1, 1)),
            constant_values=0 if count_pad and kind == "avg" else np.nan,
        )
        reduce = np.nanmax if kind == "max" else np.nanmean
        return np.stack(
            [reduce(padded[..., i : i + 3], -1) for i in range(0, 6 + ceil_mode, 2)], -1
        )

    check(
        lambda x: ops.pool(x, 3, 2, 1, 1, kind, ceil_mode, "NCW", count_pad), reference, (1, 2, 6)
    )


def channels_last(x, w, *options):
    return last(convolve(first(x), np.moveaxis(w, (-1, -2), (0, 1)), *options))


def capsules(x, w):
    x = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0), (0, 0), (0, 0)])
    return sum(
        np.einsum("nhwimc,mjcf->nhwijf", x[(slice(None), *at)], w[r])
        for r, at in taps((2, 2), (3, 3), 2, 1)
    )


SMALL = {
    "C1D": ((1, 7, 2, 3, 3, 2, 1), lambda x, w: channels_last(x, w, 2, 1, 1, 1)),
    "C3D": ((1, 3, 4, 3, 2, 2, 3, 2, 1), lambda x, w: channels_last(x, w, 2, 1, 1, 1)),
    "GRP": ((1, 6, 5, 4, 6, 3, 2, 1, 2, 2), lambda x, w: channels_last(x, w, 2, 1, 2, 2)),
    "GMM": ((2, 3, 4, 5), np.matmul),
    "DEP": ((1, 5, 4, 3, 3, 1, 1), lambda x, w: channels_last(x, np.moveaxis(w, 0, 2), 1, 1, 1, 3)),
    "T2D": (
        (1, 3, 2, 2, 3, 4, 2, 1),
        lambda x, w: last(scatter(first(x), w.transpose(2, 3, 0, 1), 2, 1, 0, 1, 1)),
    ),
    "CAP": ((1, 4, 4, 2, 3, 3, 2, 1, 2), capsules),
    "NRM": ((2, 3, 4), lambda x: np.linalg.norm(x, axis=(1, 2))),
    "SFM": ((3, 4), softmax),
    "CBR": (
        (1, 5, 5, 2, 3, 3, 2, 1),
        lambda x, w, b, o, s: np.maximum((channels_last(x, w, 2, 1, 1, 1) + b) * s + o, 0),
    ),
    "TBG": ((1, 3, 2, 4), lambda q, v: np.einsum("bihd,bjhd->bhij", q, v)),
}


@pytest.mark.parametrize("name", SMALL)
def test_workload(name):
    sizes, reference = SMALL[name]
    tensors = workloads.CONFIGS[name][0](*sizes)
    arrays = random(*([int(n) for n in tensor.shape] for tensor in tensors[:-1]))
    np.testing.assert_allclose(evaluate(tensors, *arrays), reference(*arrays), rtol=1e-4, atol=1e-5)
