"""The reference interpreter, against NumPy."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.script import ir as I
from tilewright.script import tir as T

rng = np.random.default_rng(0)


def values(*shape):
    return rng.uniform(-1, 1, shape).astype("float32")


def test_blocks_with_an_init_and_a_predicate():
    @T.prim_func
    def matmul(A: T.Buffer((5, 7)), B: T.Buffer((7, 3)), C: T.Buffer((5, 3))):
        for k0, i, k1, j in T.grid(2, 5, 4, 3):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                vk = T.axis.reduce(7, k0 * 4 + k1)
                T.where(k0 * 4 + k1 < 7)
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] += A[vi, vk] * B[vk, vj]

    a, b, c = values(5, 7), values(7, 3), values(5, 3)
    tw.interpret(matmul, a, b, c)
    np.testing.assert_allclose(c, a.astype("float64") @ b, atol=1e-6)


def test_an_access_out_of_bounds_shows_its_source():
    @T.prim_func
    def gather(A: T.Buffer((3, 4)), at: T.int32, B: T.Buffer((1,))):
        B[0] = A[0, at]

    for at in (-1, 4):
        with pytest.raises(
            tw.ProgramError, match=rf"(?s)py:\d+:\d+: `A\[0, {at}\]` is out of.*at]"
        ):
            tw.interpret(gather, values(3, 4), at, values(1))


def test_a_view_cannot_reach_past_its_storage():
    @T.prim_func
    def flat(A: T.Buffer((2, 2)), at: T.int32) -> T.float32:
        F = T.decl_buffer((8,), "float32", data=A.data)
        return F[at]

    a = values(2, 2)
    assert tw.interpret(flat, a, 3) == a[1, 1]
    with pytest.raises(tw.ProgramError, match="outside the storage"):
        tw.interpret(flat, a, 4)


def test_what_is_not_taken_is_not_read():
    @T.prim_func
    def shift(A: T.Buffer((4,)), B: T.Buffer((5,))):
        for i in range(5):
            B[i] = T.if_then_else(i > 0 and A[i - 1] > 0, A[i - 1], T.float32(0))

    a, b = values(4), values(5)
    tw.interpret(shift, a, b)
    np.testing.assert_array_equal(b, [0, *np.maximum(a, 0)])


def test_a_temporary_is_poisoned_each_time():
    @T.prim_func
    def stale(B: T.Buffer((2,))):
        for i in range(2):
            with T.block("outer"):
                S = T.alloc_buffer((1,))
                if i == 0:
                    S[0] = 1.0
                B[i] = S[0]

    b = values(2)
    tw.interpret(stale, b)
    np.testing.assert_array_equal(b, [1, np.nan])


def test_data_wraps_and_indices_do_not():
    @T.prim_func
    def both(x: T.int32, A: T.Buffer((4,), "int32")):
        A[x * 65536 // (65536 * 32768)] = x * 65536 + 5

    a = np.zeros(4, "int32")
    tw.interpret(both, 65536, a)
    assert a.tolist() == [0, 0, 5, 0]


def test_a_vector_store_reads_before_it_writes():
    @T.prim_func
    def reverse(A: T.Buffer((4,))):
        A[T.Ramp(0, 1, 4)] = A[T.Ramp(3, -1, 4)]

    a = values(4)
    expected = a[::-1].copy()
    tw.interpret(reverse, a)
    np.testing.assert_array_equal(a, expected)


def test_masked_lanes_are_left_alone():
    @T.prim_func
    def tail(A: T.Buffer((3,)), B: T.Buffer((4,))):
        mask = T.Ramp(0, 1, 4) < T.Broadcast(3, 4)
        B.vstore([T.Ramp(1, 1, 4)], A.vload([T.Ramp(0, 1, 4)], predicate=mask), predicate=mask)

    a, b = values(3), np.zeros(4, "float32")
    tw.interpret(tail, a, b)
    np.testing.assert_array_equal(b, [0, *a])


def test_match_buffer_defines_its_layout():
    @T.prim_func
    def tiles(A: T.Buffer((2, 4, 6), "int32")):
        for i in range(2):
            with T.block("tile"):
                s0, s1 = T.int32(), T.int32()
                V = T.match_buffer(
                    A[1, 2 * i : 2 * i + 2, 3:6], (2, 3), "int32", strides=(s0, s1), offset_factor=1
                )
                V[1, 2] = V.elem_offset * 100 + s0 * 10 + s1

    a = np.zeros((2, 4, 6), "int32")
    tw.interpret(tiles, a)
    assert (a[1, 1, 5], a[1, 3, 5], np.count_nonzero(a)) == (2761, 3961, 2)


def test_jumps_steps_and_while():
    @T.prim_func
    def first_multiple(of: T.int32, N: T.Buffer((1,), "int32")) -> T.int32:
        while N[0] < 100:
            N[0] += 1
            if N[0] == 7:
                break
        for i in range(10, 50, 3):
            if i % of != 0:
                continue
            return i
        return -1

    n = np.zeros(1, "int32")
    assert (tw.interpret(first_multiple, 11, n), n[0]) == (22, 7)
    assert (tw.interpret(first_multiple, 3, n), n[0]) == (-1, 100)


def test_a_failed_assertion_gives_its_message():
    @T.prim_func
    def positive(x: T.int32):
        assert x > 0, "x must be positive"

    tw.interpret(positive, 1)
    with pytest.raises(tw.RunError, match="x must be positive"):
        tw.interpret(positive, 0)


def test_functions_call_each_other_and_themselves():
    @I.ir_module
    class Module:
        @T.prim_func(private=True)
        def fibonacci(n: T.int32) -> T.int32:
            if n < 2:
                return n
            return Module.fibonacci(n - 1) + Module.fibonacci(n - 2)

        @T.prim_func(private=True)
        def put(B: T.Buffer((1,), "int32"), value: T.int32):
            B[0] = value

        @T.prim_func
        def main(n: T.int32, A: T.Buffer((2,), "int32")):
            Module.put(T.address_of(A[1]), Module.fibonacci(n))

    a = np.zeros(2, "int32")
    tw.interpret(Module, 15, a)
    assert a.tolist() == [0, 610]
    with pytest.raises(tw.RunError, match="calls nest more than"):
        tw.interpret(Module, 10000, a)


def test_c_functions():
    @T.prim_func
    def foreign(A: T.Buffer((2,)), B: T.Buffer((2,))) -> T.float32:
        T.call_extern("handle", "memcpy", B.data, A.data, T.int64(8))
        return T.call_pure_extern("float32", "ldexpf", B[1], 3)

    a, b = values(2), values(2)
    assert tw.interpret(foreign, a, b) == a[1] * 8
    np.testing.assert_array_equal(a, b)


def test_x86_dot_products():
    @T.prim_func
    def dots(
        A: T.Buffer((64,), "uint8"), B: T.Buffer((64,), "int8"), C: T.Buffer((2, 16), "int32")
    ):
        a = A[T.Ramp(0, 1, 64)]
        b = B[T.Ramp(0, 1, 64)]
        C[0, T.Ramp(0, 1, 16)] = T.call_llvm_pure_intrin(
            "int32x16", "llvm.x86.avx512.vpdpbusd.512", C[0, T.Ramp(0, 1, 16)], a, b
        )
        pairs = T.call_llvm_pure_intrin("int16x32", "llvm.x86.avx512.pmaddubs.w.512", a, b)
        C[1, T.Ramp(0, 1, 16)] = T.call_llvm_pure_intrin(
            "int32x16", "llvm.x86.avx512.pmaddw.d.512", pairs, T.Broadcast(T.int16(1), 32)
        )

    a, b = rng.integers(0, 256, 64, "uint8"), rng.integers(-128, 128, 64, "int8")
    a[:2], b[:2] = 255, 127
    c = np.full((2, 16), 9, "int32")
    tw.interpret(dots, a, b, c)
    products = a.astype("int32") * b
    np.testing.assert_array_equal(c[0], 9 + products.reshape(16, 4).sum(1))
    saturated = products.reshape(32, 2).sum(1).clip(-32768, 32767)
    np.testing.assert_array_equal(c[1], saturated.reshape(16, 2).sum(1))
