"""Every operator and cast, in several widths and on several targets, against the interpreter."""

import itertools
import textwrap

import emulator
import ml_dtypes
import numpy as np
import pytest
from targets import ALL_TARGETS

import tilewright as tw

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, *FLOATS]
LANES = [1, 2, 3, 8, 64]

COMPARISONS = [f"a {op} b" for op in ("==", "!=", "<", "<=", ">", ">=")]
ARITHMETIC = ["a + b", "a - b", "a * b", "a // b", "a % b", "-a", "T.abs(a)"]
CHOICES = ["T.min(a, b)", "T.max(a, b)", "T.Select(a < b, a, b)", "T.if_then_else(a < b, b, a)"]
ON_INTEGERS = [
    *[f"a {op} b" for op in ("&", "|", "^", "<<", ">>")],
    *["~a", "T.truncdiv(a, b)", "T.truncmod(a, b)", "T.popcount(a)", "T.clz(a)"],
    *["a // 4", "a % 4", "(a + 4) // 5", "a % 7", "a * 3 // 3", "a + 1 > a", "a >> 3"],
]
ON_FLOATS = [
    *[f"T.{name}(a)" for name in ("floor", "ceil", "trunc", "round", "nearbyint", "sqrt")],
    *[f"T.{name}(a)" for name in ("isnan", "isinf", "isfinite")],
    *[f"T.{name}(a, b)" for name in ("copysign", "fmod", "nextafter")],
    *["a / b", "a * 0", "a + 0", "0 - a", "a - a", "T.max(a, 0)", "T.min(1, a)", "not (a < b)"],
]
ON_BOOLS = ["a and b", "a or b", "not a", "a == b", "a != b", "a ^ b", "T.Select(a, b, not b)"]


def numpy_type(dtype):
    return ml_dtypes.bfloat16 if dtype == "bfloat16" else np.dtype(dtype)


def special_values(dtype, many=False):
    """With `many`, also the values at which some other type ends or rounds."""
    if dtype == "bool":
        return np.array([False, True])
    powers = (7, 8, 11, 15, 16, 24, 31, 32, 53, 63) if many else ()
    edges = [sign * 2**power + off for power in powers for off in (-1, 0, 1, 3) for sign in (1, -1)]
    # Rounded through a wider float first, these would seem to be ties.
    edges += [2**power + 2 ** (power - bits) + 1 for power in powers[6:] for bits in (8, 24)]
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = [0, 1, -1, 2, 5, -7, 100, info.bits - 1, info.bits, info.min, info.max, *edges]
        return np.array([value for value in values if info.min <= value <= info.max], dtype)
    info = ml_dtypes.finfo(numpy_type(dtype))
    values = [0, 0.5, 1, 2.5, 0.1, info.max, info.smallest_subnormal, np.inf]
    if many:
        values += [1.5, 65519.9, 65520, 2.0**-25, 3 * 2.0**-25, 6e-5, 1e-40, 2.0**64]
        values += [1 + 2.0**-bits + off for bits in (8, 11, 24) for off in (0, 2.0**-40)]
    values = np.array([*values, *edges], "float64")
    with np.errstate(over="ignore"):
        return np.array([*values, *-values, np.nan]).astype(numpy_type(dtype))


def check(target, a, b, results):
    """`results` lists formulas in `a` and `b`, each with the type that it is stored in."""
    size, dtype = len(a), a.dtype.name
    params = [f'{name}: T.Buffer(({size},), "{dtype}")' for name in "AB"]
    params += [
        f'C{k}: T.Buffer(({len(LANES)}, {size}), "{to}")' for k, (_, to) in enumerate(results)
    ]
    text = f"@T.prim_func\ndef main({', '.join(params)}):\n"
    for (row, lanes), (k, (formula, _)) in itertools.product(enumerate(LANES), enumerate(results)):
        nest = f"""
            for i in range({-(-size // lanes)}):
                for j in T.vectorized({lanes}):
                    if i * {lanes} + j < {size}:
                        a = A[i * {lanes} + j]
                        b = B[i * {lanes} + j]
                        C{k}[{row}, i * {lanes} + j] = {formula}
            """
        text += textwrap.indent(textwrap.dedent(nest), "    ")
    func = tw.script.from_source(text)
    actual, expected = (
        [np.full((len(LANES), size), fill, numpy_type(to)) for _, to in results] for fill in (0, 1)
    )
    emulator.call(tw.compile(func, target, schedule="none"), a, b, *actual)
    tw.interpret(func, a, b, *expected)
    problems = []
    for result, ours, right in zip(results, actual, expected, strict=True):
        bits = f"uint{8 * ours.itemsize}"
        with np.errstate(invalid="ignore"):
            is_wrong = (ours.view(bits) != right.view(bits)) & ((ours == ours) | (right == right))
        problems += [
            f"{result} at {a[i]}, {b[i]} in {LANES[row]} lanes: {ours[row, i]}, not {right[row, i]}"
            for row, i in np.argwhere(is_wrong)[:2]
        ]
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("dtype", TYPES)
def test_operators(dtype, target):
    formulas = [
        *ARITHMETIC,
        *COMPARISONS,
        *CHOICES,
        *(ON_FLOATS if dtype in FLOATS else ON_INTEGERS),
    ]
    values = special_values(dtype)
    a, b = (
        np.resize(x, 320) for x in (np.repeat(values, len(values)), np.tile(values, len(values)))
    )
    check(
        target, a, b, [(formula, dtype) for formula in (ON_BOOLS if dtype == "bool" else formulas)]
    )


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("dtype", TYPES)
def test_casts(dtype, target):
    values = np.resize(special_values(dtype, many=True), 256)
    check(target, values, values.copy(), [(f'T.Cast("{to}", a)', to) for to in TYPES])


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("wide", ["int16", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("narrow", ["int8", "int16", "int32", "float16", "bfloat16"])
def test_a_narrowing_store_of_any_one_lane_touches_no_other(wide, narrow, target):
    func = tw.script.from_source(f"""
@T.prim_func
def main(A: T.Buffer((32,), "{wide}"), B: T.Buffer((32, 32), "{narrow}")):
    for i in T.unroll(32):
        for j in T.vectorized(32):
            if j == i:
                B[i, j] = A[j] + A[j]
""")
    a, b = np.arange(-16, 16, dtype=wide), np.full((32, 32), 99, numpy_type(narrow))
    emulator.call(tw.compile(func, target), a, b)
    np.testing.assert_array_equal(b.astype("int32"), np.where(np.eye(32), a + a, 99))


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_converts_as_in_numpy(dtype, target):
    func = tw.script.from_source(f"""
@T.prim_func
def main(A: T.Buffer((65536,), "{dtype}"), B: T.Buffer((65536,)), C: T.Buffer((65536,), "{dtype}")):
    for i in T.vectorized(65536):
        B[i] = T.Cast("float32", A[i])
        C[i] = T.Cast("{dtype}", T.Cast("float32", A[i]) * T.float32(0.75))
""")
    a = np.arange(65536, dtype="uint16").view(numpy_type(dtype))
    b, c = np.empty(65536, "float32"), np.empty_like(a)
    emulator.call(tw.compile(func, target), a, b, c)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(b, a.astype("float32"))
        scaled = (b * np.float32(0.75)).astype(a.dtype)
        np.testing.assert_array_equal(c.astype("float32"), scaled.astype("float32"))
