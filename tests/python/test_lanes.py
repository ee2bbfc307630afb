"""Vector loops whose lanes are not neighbours in memory, or are chosen by data."""

import itertools

import numpy as np
import pytest
from targets import TARGETS

import tilewright as tw


def program(statement, dtype="float32", length="67", source=300):
    return tw.script.from_source(f"""
@T.prim_func
def main(A: T.Buffer(({source},), "{dtype}"), B: T.Buffer((300,), "{dtype}"), n: T.int32):
    for i in T.vectorized({length}):
        {statement}
""")


def assert_agrees(func, target, a):
    expected, out = (np.arange(300).astype(a.dtype) for _ in range(2))
    tw.interpret(func, a, expected, 67)
    kernel = tw.compile(func, target)
    kernel(a, out, 67)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(np.signbit(out[out == 0]), np.signbit(expected[out == 0]))
    return kernel


PATTERNS = [
    "B[i] = A[i // 2]",
    "B[i] = A[i // 4 * 4 + 3]",
    "B[i] = A[i + 1 - i % 2 * 2]",
    "B[i] = A[299 - i]",
    "B[i] = A[3 * i + 1]",
    "B[i] = T.if_then_else(i % 2 == 0, A[i // 2], A[i // 2 + 100])",
    "B[i] = T.if_then_else(A[i] > 9, A[i // 8], A[2 * i])",
    "B[2 * i + 1] = A[i]",
    "B[200 - 3 * i] = A[i]",
    "B[i // 2 * 5 + i % 2] = A[i]",
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("statement", PATTERNS)
def test_a_fixed_pattern(statement, target):
    a = np.random.default_rng(0).integers(-99, 99, 300)
    for dtype, length in itertools.product(["float32", "int8"], ["64", "67", "n"]):
        kernel = assert_agrees(program(statement, dtype, length), target, a.astype(dtype))
        assert dtype == "int8" or "gather" not in kernel.source()


@pytest.mark.parametrize("target", TARGETS)
def test_a_load_that_data_keeps_in_bounds_waits_for_its_mask(target):
    func = program("B[i] = T.if_then_else(A[i] < 0, A[i * 100_000_000], 7)", length="16")
    assert_agrees(func, target, np.arange(-1, 299, dtype="float32"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["min", "max"])
def test_extremes_order_zeros_and_keep_nan(name, dtype, target):
    edges = [0.0, -0.0, 1, -1, 1e-40, np.inf, -np.inf, np.nan]
    pairs = np.ravel(np.meshgrid(edges, edges)).astype(dtype)
    assert_agrees(program(f"B[i] = T.{name}(A[i], A[i + 64])", dtype, "64", 128), target, pairs)


TAPS = """for k in T.unroll(2):
            if (i + k) % 2 == 0:
                B[i] = B[i] + A[(i + k) // 2]"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
def test_a_mask_with_no_lane_on_touches_nothing(dtype, target):
    func = program(TAPS, dtype, "13")
    assert_agrees(func, target, np.random.default_rng(0).integers(1, 99, 300).astype(dtype))
