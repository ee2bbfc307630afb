"""Sums of 16-bit floats and of bytes, and the dot-product instructions for them."""

import emulator
import ml_dtypes
import numpy as np
import pytest
from targets import ALL_TARGETS, FLAGS

import tilewright as tw
from tilewright import ops, te

KINDS = [
    ("bfloat16", "bfloat16", "float32", "vdpbf16ps", "avx512_bf16"),
    ("bfloat16", "bfloat16", "bfloat16", "vdpbf16ps", "avx512_bf16"),
    ("uint8", "int8", "int32", "vpdpbusd", "avx512_vnni"),
    ("int8", "uint8", "int32", "vpdpbusd", "avx512_vnni"),
    ("int8", "int8", "int32", "vpdpbusd", "avx512_vnni"),
]


def values(tensor):
    """Bytes over their whole range, and floats whose sums a float32 holds exactly."""
    rng = np.random.default_rng(len(tensor.name))
    shape, dtype = [int(n) for n in tensor.shape], str(tensor.dtype)
    if "int" in dtype:
        return rng.integers(0, 256, shape).astype(dtype)
    return rng.integers(-9, 10, shape).astype(getattr(ml_dtypes, dtype, dtype))


@pytest.mark.parametrize("a, b, sums, instruction, flag", KINDS)
@pytest.mark.parametrize("m, n, k", [(24, 64, 128), (37, 71, 131)])
@pytest.mark.parametrize("flips", [{}, {"transpose_a": True}, {"transpose_b": True}])
def test_a_matmul(a, b, sums, instruction, flag, m, n, k, flips):
    a = te.placeholder((k, m) if "transpose_a" in flips else (m, k), a, "A")
    b = te.placeholder((n, k) if "transpose_b" in flips else (k, n), b, "Weights")
    c = ops.matmul(a, b, out_dtype=sums, **flips)
    x, w, y = map(values, (a, b, c))
    wide = [
        v.astype("float64")
        for v in (x.T if "transpose_a" in flips else x, w.T if "transpose_b" in flips else w)
    ]
    kernel = tw.compile(te.create_prim_func([a, b, c]), constants={"Weights": w})
    kernel(x, y)
    np.testing.assert_array_equal(
        y, (wide[0] @ wide[1]).astype("float32" if "float" in sums else sums).astype(y.dtype)
    )
    assert instruction in kernel.source() or flag not in FLAGS


@pytest.mark.parametrize("a, b, sums, instruction, flag", KINDS[:1] + KINDS[2:])
@pytest.mark.parametrize("channels", [32, 19, 3, 5])
@pytest.mark.parametrize("layout, padding", [("NHWC", 1), ("NCHW", 1), ("NCHW", 0)])
def test_a_convolution(a, b, sums, instruction, flag, channels, layout, padding):
    sizes = {"N": 1, "H": 7, "W": 9, "C": channels}
    filters = (3, 3, channels, 40) if layout == "NHWC" else (40, channels, 3, 3)
    x = te.placeholder([sizes[letter] for letter in layout], a, "X")
    w = te.placeholder(filters, b, "Weights")
    tensors = [x, w, ops.conv(x, w, 1, padding, data_layout=layout, out_dtype=sums)]
    func = te.create_prim_func(tensors)
    x, w, y = map(values, tensors)
    expected = np.empty_like(y)
    tw.compile(func, schedule="none")(x, w, expected)
    kernel = tw.compile(func)
    kernel(x, w, y)
    np.testing.assert_array_equal(y, expected)
    assert instruction in kernel.source() or flag not in FLAGS


@pytest.mark.parametrize(
    "target",
    [*ALL_TARGETS[1:], pytest.param(emulator.WITH_DOT_PRODUCTS, marks=emulator.needs_emulator)],
)
@pytest.mark.parametrize(
    "a, b, sums, instruction",
    [
        ("bfloat16", "bfloat16", "float32", "bfdot"),
        ("float16", "float16", "float32", "fmla"),
        ("int8", "int8", "int32", "sdot"),
        ("uint8", "uint8", "int32", "udot"),
        ("uint8", "int8", "int32", "usdot"),
        ("int8", "uint8", "int32", "usdot"),
    ],
)
def test_a_matmul_for_other_processors(a, b, sums, instruction, target):
    a, b = te.placeholder((37, 131), a, "A"), te.placeholder((131, 71), b, "Weights")
    c = ops.matmul(a, b, out_dtype=sums)
    x, w, y = map(values, (a, b, c))
    kernel = tw.compile(te.create_prim_func([a, b, c]), target)
    emulator.call(kernel, x, w, y)
    np.testing.assert_array_equal(y, x.astype("float64") @ w.astype("float64"))
    assert target != emulator.WITH_DOT_PRODUCTS or f"\t{instruction}\t" in kernel.source()


def test_a_widened_sum_rounds_once():
    x = te.placeholder((3, 4096), "float16", "X")
    sch = tw.Schedule(te.create_prim_func([x, total := ops.reduce_sum(x, 1)]))
    sch.widen_sum(total.name)
    out = np.empty(3, "float16")
    tw.interpret(sch.mod["main"], np.ones((3, 4096), "float16"), out)
    np.testing.assert_array_equal(out, 4096)  # A float16 stops counting at 2048.


@pytest.mark.parametrize(
    "dtype, reducer, step, reason",
    [
        ("float32", ops.reduce_sum, lambda sch, block: sch.widen_sum(block), "16-bit floats"),
        ("float16", ops.reduce_max, lambda sch, block: sch.widen_sum(block), "not a sum"),
        ("int8", ops.reduce_sum, lambda sch, block: sch.unsign_factor(block, 0), "int32 products"),
    ],
)
def test_other_blocks_are_refused(dtype, reducer, step, reason):
    x = te.placeholder((3, 8), dtype, "X")
    sch = tw.Schedule(te.create_prim_func([x, total := reducer(x, 1)]))
    with pytest.raises(tw.ScheduleError, match=reason):
        step(sch, total.name)
