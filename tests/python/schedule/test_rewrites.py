"""The primitives that rewrite what a reduction computes, on the interpreter."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops, te


def run_both(tensors, sch):
    rng = np.random.default_rng(0)
    before = [rng.integers(-9, 9, [int(n) for n in t.shape]).astype(t.dtype) for t in tensors]
    after = [array.copy() for array in before]
    tw.interpret(te.create_prim_func(list(tensors)), *before)
    tw.interpret(sch.mod["main"], *after)
    return before[-1], after[-1]


def start(tensors):
    sch = tw.Schedule(te.create_prim_func(list(tensors)), debug_mask="all")
    return sch, sch.get_child_blocks(sch.get_sblock("root"))


@pytest.mark.parametrize(
    "size, stride, dilation, taps", [(4, 2, 1, 2), (3, 2, 1, 2), (5, 3, 2, 2), (2, 4, 3, 1)]
)
def test_skip_zeros_shortens_a_transposed_convolution(size, stride, dilation, taps):
    x, w = te.placeholder((2, 3, 5)), te.placeholder((3, 4, size))
    tensors = x, w, ops.conv_transpose(x, w, stride, 1, 0, dilation, data_layout="NCW")
    sch, blocks = start(tensors)
    sch.skip_zeros(blocks[-1])
    assert (
        np.prod([int(sch.get(loop).extent) for loop in sch.get_loops(blocks[-1])[3:]]) == 3 * taps
    )
    np.testing.assert_array_equal(*run_both(tensors, sch))
    with pytest.raises(tw.ScheduleError, match="no factor"):
        sch.skip_zeros(blocks[-1])


def test_pad_einsum_leaves_a_window_alone_if_extended():
    x, w = te.placeholder((1, 9, 3)), te.placeholder((3, 3, 2))
    tensors = x, w, ops.conv(x, w, data_layout="NWC")
    sch, blocks = start(tensors)
    ones = [1] * len(sch.get_loops(blocks[-1]))
    with pytest.raises(tw.ScheduleError, match="not an axis"):
        sch.pad_einsum(blocks[-1], [1, 4, *ones[2:]], extended=True)
    sch.pad_einsum(blocks[-1], [*ones[:-1], 4], extended=True)
    np.testing.assert_array_equal(*run_both(tensors, sch))


def weighted_mean(score=lambda x, i, j: x[i, j], power=te.exp, keeps_weights=False):
    x, v = te.placeholder((6, 16)), te.placeholder((16,))
    r, s, t = (te.reduce_axis((0, 16)) for _ in range(3))
    peak = te.compute((6,), lambda i: te.max(score(x, i, r), r), "peak")
    e = te.compute((6, 16), lambda i, j: power(score(x, i, j) - peak[i]), "e")
    total = te.compute((6,), lambda i: te.sum(e[i, s], s), "total")
    y = te.compute((6,), lambda i: te.sum(e[i, t] / total[i] * v[t], t), "y")
    return x, v, *[e] * keeps_weights, y


def merge_passes(sch, blocks):
    row = sch.merge(*(sch.get_loops(block)[0] for block in blocks))
    pieces = [sch.split(sch.get_loops(block)[1], [None, 4])[0] for block in blocks]
    return row, sch.merge_online(*pieces)


@pytest.mark.parametrize("is_masked", [False, True])
def test_merge_online_makes_one_pass(is_masked):
    def score(x, i, j):
        return te.if_then_else((j > 2 * i) & (j < 2 * i + 5), x[i, j], -te.infinity("float32"))

    tensors = weighted_mean(score) if is_masked else weighted_mean()
    sch, blocks = start(tensors)
    row, piece = merge_passes(sch, blocks)
    assert (str(sch.get(piece).extent) != "4") == is_masked
    np.testing.assert_allclose(*run_both(tensors, sch), rtol=1e-5)


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"power": te.tanh}, "needs a finished reduction"),
        ({"keeps_weights": True}, "neither fills a temporary"),
    ],
)
def test_merge_online_refuses_what_rescaling_cannot_mend(options, reason):
    with pytest.raises(tw.ScheduleError, match=reason):
        merge_passes(*start(weighted_mean(**options)))


@pytest.mark.parametrize(
    "pieces, reason",
    [
        (lambda sch, i, k, size: sch.fuse(i, k), "both the results and the terms"),
        (lambda sch, i, k, size: sch.reorder(k, i) or sch.split(k, [4, size])[0], "finished"),
    ],
)
def test_merge_online_refuses_loops_that_are_not_in_step(pieces, reason):
    x = te.placeholder((3, 12))
    j, k = te.reduce_axis((0, 12)), te.reduce_axis((0, 12))
    peak = te.compute((3,), lambda i: te.max(x[i, j], j))
    total = te.compute((3,), lambda i: te.sum(te.exp(x[i, k] - peak[i]), k))
    sch, blocks = start((x, total))
    loops = [pieces(sch, *sch.get_loops(it), size) for it, size in zip(blocks, (3, 4), strict=True)]
    with pytest.raises(tw.ScheduleError, match=reason):
        sch.merge_online(*loops)
