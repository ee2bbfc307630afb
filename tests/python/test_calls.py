"""How arguments are checked and bound, by the interpreter and by compiled kernels alike."""

import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.script import tir as T


@pytest.fixture(params=["interpreter", "kernel"])
def load(request):
    if request.param == "kernel":
        return tw.compile
    return lambda func: functools.partial(tw.interpret, func)


def values(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(-4, 4, shape).astype(dtype)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@T.prim_func
def scale(a: T.handle, by: T.float32, b: T.handle):
    n = T.int32()
    A = T.match_buffer(a, (n, 4), "float32")
    B = T.match_buffer(b, (n, 4), "float32")
    for i, j in T.grid(n, 4):
        B[i, j] = A[i, j] * by


@T.prim_func
def strided_copy(a: T.handle, b: T.handle):
    m, n = T.int64(), T.int64()
    a0, a1, b0, b1, offset = T.int64(), T.int64(), T.int64(), T.int64(), T.int64()
    A = T.match_buffer(a, (m, n), "float32", strides=(a0, a1), elem_offset=offset)
    B = T.match_buffer(b, (m, n), "float32", strides=(b0, b1))
    for i, j in T.grid(m, n):
        B[i, j] = A[i, j]


@pytest.mark.parametrize("rows", [0, 1, 7])
@pytest.mark.parametrize("wrap", [lambda x: x, memoryview, OnlyDLPack])
def test_arrays_are_shared(load, rows, wrap):
    a, b = values(rows, 4), np.zeros((rows, 4), "float32")
    assert load(scale)(wrap(a), 3, wrap(b)) is None
    np.testing.assert_array_equal(b, a * 3)


@pytest.mark.parametrize("by", [2, 0.1, True, np.float32(0.1), np.float64(0.1), np.int8(-3)])
def test_any_number_is_a_float(load, by):
    a, b = values(2, 4), values(2, 4)
    load(scale)(a, by, b)
    np.testing.assert_array_equal(b, a * np.float32(by))


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    ("position", "wrong", "message"),
    [
        (0, values(3, 4, dtype="float64"), "`A` must have dtype float32, not float64"),
        (0, values(3, 4, dtype=">f4"), "`A` must have dtype float32"),
        (0, values(3, 4, dtype="complex64"), "`A` must have dtype float32"),
        (0, values(12), r"`A` must have shape \(n, 4\), not \(12,\)"),
        (2, values(2, 4), r"`B` must have shape \(n, 4\) = \(3, 4\), not \(2, 4\)"),
        (0, values(4, 3).T, r"`A` must be contiguous and have strides \(4, 1\) .* not \(1, 3\)"),
        (0, misaligned(values(3, 4)), "`A` must be aligned to 4 bytes"),
        (2, read_only(values(3, 4)), "`B` is written, but is read-only"),
        (2, OnlyDLPack(read_only(values(3, 4))), "`B` is written, but is read-only"),
        (0, 1.0, "`A` must be an array of float32, not a number"),
        (0, [[0.0] * 4] * 3, "`A` must be a number, or an array .* not list"),
        (2, None, "`B` must be a number, or an array"),
        (1, values(1), r"`by` must be a number \(float32\), not an array"),
        (1, 1 << 70, "`by` does not fit in 64 bits"),
    ],
)
def test_a_wrong_argument_is_named(load, position, wrong, message):
    arguments = [values(3, 4), 2.0, values(3, 4)]
    arguments[position] = wrong
    with pytest.raises(tw.ArgumentError, match=message):
        load(scale)(*arguments)


def test_a_wrong_count_shows_the_signature(load):
    with pytest.raises(TypeError, match=r"by: float32, out B: float32\[n, 4\]\) takes 3 .* not 1"):
        load(scale)(values(3, 4))


def test_outputs_must_not_overlap(load):
    memory = values(6, 4)
    with pytest.raises(tw.ArgumentError, match="`B` is written, so it must not overlap `A`"):
        load(scale)(memory[:3], 2, memory[2:5])
    load(scale)(read_only(memory[:3]), 2, memory[3:])
    np.testing.assert_array_equal(memory[3:], memory[:3] * 2)


def test_an_axis_of_one_may_have_any_stride(load):
    a, b = values(5, 8)[2:3, :4], values(1, 4)
    load(scale)(OnlyDLPack(a), 1, b)
    np.testing.assert_array_equal(b, a)


@pytest.mark.parametrize(
    "a", [values(5, 3).T, values(9, 11)[1::3, 1:6], values(3, 5)[::-1, ::-1], values(1, 5)]
)
def test_symbolic_strides(load, a):
    b = np.zeros((len(a), 10), "float32")
    load(strided_copy)(a, b[:, ::2])
    np.testing.assert_array_equal(b[:, ::2], a)
    assert not b[:, 1::2].any()


def test_halves_of_a_matrix_do_not_overlap(load):
    matrix = values(3, 8)
    load(strided_copy)(matrix[:, :4], matrix[:, 4:])
    np.testing.assert_array_equal(matrix[:, :4], matrix[:, 4:])
    with pytest.raises(tw.ArgumentError, match="must not overlap"):
        load(strided_copy)(matrix[:, :4], matrix[:, 3:7])


def test_an_output_must_not_repeat_elements(load):
    repeated = np.lib.stride_tricks.as_strided(values(8), (3, 5), (4, 4))
    with pytest.raises(tw.ArgumentError, match="its elements overlap"):
        load(strided_copy)(values(3, 5), repeated)


def test_a_symbol_is_solved_from_an_expression(load):
    @T.prim_func
    def half_length(a: T.handle) -> T.int32:
        n = T.int32()
        A = T.match_buffer(a, (2 * n + 1,), "int8")  # noqa: F841
        return n

    assert load(half_length)(np.zeros(9, "int8")) == 4
    with pytest.raises(tw.ArgumentError, match=r"must have shape .* not \(8,\)"):
        load(half_length)(np.zeros(8, "int8"))
    huge = np.broadcast_to(np.int8(0), (1 << 33) + 1)
    with pytest.raises(tw.ArgumentError, match="makes `n` 4294967296, which is beyond its limit"):
        load(half_length)(huge)


@pytest.mark.parametrize(
    ("dtype", "fits", "does_not"),
    [
        ("int8", -128, 128),
        ("uint32", 2**32 - 1, -1),
        ("uint64", 2**64 - 1, -1),
        ("int64", -5, 2**63),
    ],
)
def test_integers_must_fit(load, dtype, fits, does_not):
    @T.prim_func
    def keep(x: getattr(T, dtype), B: T.Buffer((), dtype)):
        B[()] = x

    b = np.zeros((), dtype)
    load(keep)(fits, b)
    assert b == fits
    with pytest.raises(tw.ArgumentError, match=f"`x` is out of range for {dtype}"):
        load(keep)(does_not, b)
    with pytest.raises(tw.ArgumentError, match="`x` must be an integer"):
        load(keep)(1.5, b)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint16, np.int64, np.float16, ml_dtypes.bfloat16])
def test_element_types(load, dtype):
    name = np.dtype(dtype).name

    @T.prim_func
    def widen(A: T.Buffer((5,), name), B: T.Buffer((5,), "float64")):
        for i in range(5):
            B[i] = A[i]

    a, b = np.array([0, 1, 2.5, 100, 7]).astype(dtype), np.zeros(5)
    load(widen)(a, b)
    np.testing.assert_array_equal(b, a.astype("float64"))


def test_vectors_are_passed_with_their_lanes_last(load):
    @T.prim_func
    def double(A: T.Buffer((3,), "float32x4"), B: T.Buffer((3,), "float32x4")):
        for i in range(3):
            B[i] = A[i] + A[i]

    a, b = values(3, 4), np.zeros((3, 4), "float32")
    load(double)(a, b)
    np.testing.assert_array_equal(b, 2 * a)
    with pytest.raises(tw.ArgumentError, match=r"must have shape \(3, 4\), not \(3,\)"):
        load(double)(values(3), b)


def test_a_constant_is_copied_and_leaves_the_call():
    a, b = values(4, 3).T, np.zeros((3, 4), "float32")
    kernel = tw.compile(scale, constants={"A": a})
    expected = 2 * a
    a[:] = 0
    kernel(2, b)
    np.testing.assert_array_equal(b, expected)
    with pytest.raises(tw.ArgumentError, match=r"`B` must have shape \(n, 4\) = \(3, 4\)"):
        kernel(2, values(5, 4))


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"W": values(3, 4)}, "`W` must name one array parameter"),
        ({"B": values(3, 4)}, "`B` is written, so it cannot be a constant"),
        ({"A": values(3, 5)}, "constant `A` must have shape"),
        ({"A": "weights"}, "`A` must be a number, or an array"),
    ],
)
def test_a_wrong_constant_is_named(constants, message):
    with pytest.raises(tw.ArgumentError, match=message):
        tw.compile(scale, constants=constants)


@T.prim_func
def parallel_increment(A: T.Buffer((64, 1024), "int32")):
    for i in T.parallel(64):
        for j in range(1024):
            A[i, j] += 1


def test_python_threads_share_a_kernel():
    kernel = tw.compile(parallel_increment)

    def count_up(times):
        a = np.zeros((64, 1024), "int32")
        for _ in range(times):
            kernel(a)
        return np.unique(a).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_up, range(100, 104))) == [[100], [101], [102], [103]]


@pytest.mark.parametrize(("setting", "printed"), [("3", "3"), ("", "1"), ("many", "from 1 to")])
def test_thread_count_follows_the_environment(setting, printed):
    code = (
        "import os, tilewright;"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(tilewright.thread_count())"
    )
    environment = {**os.environ, "TILEWRIGHT_NUM_THREADS": setting}
    run = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert run.stdout.strip() == printed or f"must be a number {printed}" in run.stderr
