"""Statements, calls and views in generated code, on each target, against the interpreter."""

import textwrap

import numpy as np
import pytest
from targets import TARGETS

import tilewright as tw

SIGNATURE = """
    def main(a: T.handle, b: T.handle, k: T.int32) -> T.int32:
        n = T.int32()
        A = T.match_buffer(a, (n, 6), "int32")
        B = T.match_buffer(b, (n, 6), "int32")
"""

HELPERS = """
    @T.prim_func(private=True)
    def gcd(x: T.int32, y: T.int32) -> T.int32:
        if y == 0:
            return T.abs(x)
        return Module.gcd(y, x % y)

    @T.prim_func(private=True)
    def shift_row(X: T.Buffer((6,), "int32"), Y: T.Buffer((6,), "int32"), by: T.int32):
        for j in T.vectorized(6):
            Y[j] = X[j] + by

    @T.prim_func(private=True)
    def halve(x: T.float16) -> T.float64:
        return T.Cast("float64", x) / 2.0
"""

BODIES = {
    "while": """
        for i in range(n):
            B[i, 0] = A[i, 0]
            while B[i, 0] < 40:
                B[i, 0] = B[i, 0] + 7
                if B[i, 0] % 5 == 0:
                    continue
                if B[i, 0] % 11 == k:
                    break
                B[i, 1] = B[i, 1] + 1
    """,
    "jumps_in_marked_loops": """
        for i in range(n):
            for j in T.unroll(6):
                if A[i, j] > 30:
                    break
                B[i, j] = j
            for j in T.vectorized(6):
                if A[i, j] < 0:
                    continue
                B[i, j] = B[i, j] + 100
    """,
    "break_from_a_unit_loop": """
        for i in range(n):
            for j in range(1):
                if A[i, j] > 0:
                    break
                B[i, j] = 1
            B[i, 1] = 2
    """,
    "return_keeps_earlier_stores": """
        for i, j in T.grid(n, 6):
            B[0, 0] = B[0, 0] + A[i, j]
            if A[i, j] > 40:
                return i * 6 + j
    """,
    "return_past_scratch": """
        for i in range(n):
            S = T.alloc_buffer((100000,), "int32")
            for j in range(100000):
                S[j] = j + i
            if A[i, 0] > 20:
                return S[A[i, 0]]
    """,
    "steps": """
        for i in range(1, n, 2):
            for j in range(i % 3, 6, T.abs(k) + 1):
                B[i, j] = A[i, 5 - j]
        for i in range(-3, n - 3):
            B[i + 3, 5] = i // 2 + i % 4
    """,
    "bound_is_read_once": """
        for i in range(n):
            B[i, 0] = 4
            for j in range(B[i, 0]):
                B[i, 0] = B[i, 0] - 1
                B[i, j + 1] = j
    """,
    "binding_is_read_once": """
        for i in T.parallel(n):
            for j in T.vectorized(6):
                old = B[i, j]
                B[i, j] = A[i, j]
                if old > B[i, j]:
                    B[i, j] = old - B[i, j]
                else:
                    B[i, j] = B[i, j] * old
    """,
    "condition_that_its_arm_changes": """
        for i, j in T.grid(n, 6):
            if B[i, 0] > 0:
                B[i, 0] = B[i, 0] - 20
                if B[i, 0] > 0:
                    B[i, 1] = B[i, 1] + 1
    """,
    "gather_and_scatter": """
        for i in T.parallel(n):
            for j in T.vectorized(6):
                B[i, A[i, j] % 6] = B[i, A[i, j] % 6] + A[A[i, j] % n, j]
    """,
    "lane_dependent_loop": """
        for i in range(n):
            for j in T.vectorized(6):
                for r in range(j):
                    B[i, j] = B[i, j] + A[i, r]
    """,
    "nested_parallel": """
        for i in T.parallel(n):
            S = T.alloc_buffer((6,), "int32")
            for j in T.parallel(6):
                S[j] = A[i, j] * k
            for j in T.parallel(6):
                B[i, j] = S[5 - j]
    """,
    "functions": """
        for i in T.parallel(n):
            Module.shift_row(T.address_of(A[i, 0]), T.address_of(B[i, 0]), k)
            B[i, 0] = B[i, 1] + Module.gcd(A[i, 0], A[i, 1])
            B[i, 2] = T.Cast("int32", Module.halve(T.Cast("float16", A[i, 2])))
    """,
    "external_calls": """
        for i in range(n):
            T.call_extern("handle", "memcpy", T.address_of(B[i, 1]), A.data, T.int64(12))
            for j in T.vectorized(6):
                B[i, j] = B[i, j] + T.call_pure_extern("int32", "abs", A[i, j])
    """,
    "scratch_passed_by_address": """
        S = T.alloc_buffer((6,), "int32")
        U = T.alloc_buffer((6,), "int32")
        for i in range(n):
            for j in range(6):
                S[j] = A[i, j] + 1
            T.call_extern("handle", "memcpy", U.data, T.address_of(S[0]), T.int64(24))
            for j in range(6):
                B[i, j] = U[j]
    """,
    "views_of_one_storage": """
        F = T.decl_buffer((n * 6,), "int32", data=B.data)
        for i in range(n):
            for j in range(5):
                B[i, 0] = B[i, 0] + F[i * 6 + j]
            for j in T.vectorized(5):
                F[i * 6 + j + 1] = B[i, j] + 1
    """,
    "views_in_other_types": """
        Bytes = T.decl_buffer((n * 24,), "uint8", data=A.data)
        Pairs = T.decl_buffer((n * 3,), "int32x2", data=B.data)
        for i in range(n):
            Pairs[i * 3 + 1] = Pairs[i * 3] + T.Cast("int32x2", Bytes[T.Ramp(i * 24 + 1, 3, 2)])
    """,
    "view_of_a_temporary": """
        S = T.alloc_buffer((2, 6), "int32")
        V = T.decl_buffer((6,), "int32", data=S.data, elem_offset=6)
        for i in range(n):
            for j in range(6):
                S[1, j] = A[i, j]
            for j in range(6):
                B[i, j] = V[5 - j]
    """,
    "matched_regions": """
        for i in range(n - 1):
            with T.block("pair"):
                s = T.int32()
                V = T.match_buffer(
                    B[i : i + 2, 2:5], (2, 3), "int32", strides=(s, 1), offset_factor=1
                )
                with T.block("row"):
                    W = T.match_buffer(V[1, 1:3], (2,), "int32", offset_factor=1)
                    W[1] = V[0, 2] + W.elem_offset + s
    """,
    "explicit_vectors": """
        for i in range(n):
            x = A[i, T.Ramp(5, -1, 4)]
            mask = T.Ramp(0, 1, 4) < T.Broadcast(k, 4)
            B.vstore([i, T.Ramp(1, 1, 4)], T.Shuffle([x, x * 2], [7, 0, 2, 5]), predicate=mask)
            B[i, T.Ramp(0, 5, 2)] = B[i, T.Ramp(5, -5, 2)]
    """,
    "symbolic_temporary": """
        S = T.alloc_buffer((6, n), "int32")
        for j, i in T.grid(6, n):
            S[j, i] = A[i, j]
        for j in T.unroll(6):
            for i in T.vectorized(n):
                B[i, j] = T.if_then_else(i + k < n and i + k >= 0, S[j, i + k], -1)
    """,
}


def function(parameters, body):
    return tw.script.from_source(f"@T.prim_func\ndef main({parameters}):\n{body}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", BODIES)
def test_statements(name, target):
    body = BODIES[name].strip("\n").rstrip()
    main = f"    @T.prim_func{SIGNATURE}{body}\n        return -1\n"
    module = tw.script.from_source(f"@I.ir_module\nclass Module:{HELPERS}\n{main}")
    kernels = [tw.compile(module, target, schedule="none"), tw.compile(module, target)]
    rng = np.random.default_rng(0)
    has_acted = False
    for n, k in [(0, 1), (1, 0), (2, -1), (7, 3), (33, 2)]:
        a, b = rng.integers(-50, 50, (2, n, 6), "int32")
        expected = b.copy()
        result = tw.interpret(module, a, expected, k)
        has_acted |= result != -1 or (expected != b).any()
        for kernel in kernels:
            actual = b.copy()
            assert kernel(a, actual, k) == result
            np.testing.assert_array_equal(actual, expected)
    assert has_acted


@pytest.mark.parametrize("loop", ["range", "T.parallel", "T.vectorized", "T.unroll"])
def test_a_failed_assertion_ends_the_call(loop):
    body = f"""
    for i in {loop}(8):
        assert A[i] >= 0, 'no "negatives" %s {{}}'
        A[i] = A[i] + 1
    """
    kernel = tw.compile(function('A: T.Buffer((8,), "int32")', body))
    a = np.arange(8, dtype="int32")
    kernel(a)
    assert a.tolist() == list(range(1, 9))
    a[5] = -9
    with pytest.raises(tw.RunError, match=r'no "negatives" %s \{\}'):
        kernel(a)
    assert a[5] == -9


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_symbolic_strides(dtype, target):
    body = f"""
    m, n, s0, s1, t0, t1 = T.int32(), T.int32(), T.int32(), T.int32(), T.int64(), T.int64()
    A = T.match_buffer(a, (m, n), "{dtype}", strides=(s0, s1))
    B = T.match_buffer(b, (m, n), "{dtype}", strides=(t0, t1))
    for i, j in T.grid(m, n):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] + A[vi, n - 1 - vj]
    """
    kernel = tw.compile(function("a: T.handle, b: T.handle", body), target)
    a = np.random.default_rng(0).integers(-50, 50, (19, 15)).astype(dtype)[::-1, ::3].T
    whole = np.full((5, 40), 111, dtype)
    expected = whole.copy()
    expected[:, 37::-2] = a + a[:, ::-1]
    kernel(a, whole[:, 37::-2])
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("B[i] = A[i + 1]", "`A` is read out of bounds: index 0 reaches 8"),
        ("B[i - 1] = A[i]", "`B` is written out of bounds: index 0 reaches -1"),
        ("B[i] = T.if_then_else(i < 5, A[2 * i], 0.0)", "reaches 8"),
        ("B[i] = T.Select(i < 7, A[i + 1], 0.0)", "reaches 8"),
        ("B[i] = T.if_then_else(A[i] > 0, A[i + 8], 0.0)", "reaches 8"),
        ('B[i] = T.reinterpret("float64", A[i])', "reinterpret"),
    ],
)
def test_an_error_at_compile_time_shows_its_line(statement, message):
    body = f"    for i in range(8):\n        {statement}\n"
    func = function("A: T.Buffer((8,)), B: T.Buffer((8,))", body)
    with pytest.raises(tw.ProgramError, match=f":4:.*{message}") as caught:
        tw.compile(func)
    assert statement in str(caught.value)


@pytest.mark.parametrize(
    "statements",
    [
        "B[i] = T.if_then_else(i * k * k < i * k * k, A[i + 8], 0.0)",
        "B[i] = T.if_then_else(not (A[i] > 0 or i + 8 >= 8), A[i + 8], 0.0)",
        "far = i * k * k\nif far < far:\n    B[i] = A[i + 8]",
        "while i + 8 < 8:\n    B[i] = A[i + 8]",
        "if i + 8 >= 8:\n    continue\nB[i] = A[i + 8]",
        "if i == 0:\n    break\nB[i] = A[i + 8]",
        "if i < 8:\n    B[i] = 0\n    continue\nB[i] = A[i + 8]",
    ],
)
def test_an_access_that_never_runs_is_not_out_of_bounds(statements):
    body = "    for i in range(8):\n" + textwrap.indent(statements, " " * 8) + "\n"
    b = np.zeros(8, "float32")
    tw.compile(function("A: T.Buffer((8,)), B: T.Buffer((8,)), k: T.int32", body))(b + 1, b, 3)
    assert not b.any()


def test_a_jump_that_leaves_an_access_out_of_bounds_is_no_excuse():
    body = "    for i in range(8):\n        if i < 4:\n            continue\n        A[i + 4] = 0\n"
    with pytest.raises(tw.ProgramError, match="`A` is written out of bounds"):
        tw.compile(function("A: T.Buffer((8,))", body))


def test_an_instruction_that_llvm_cannot_select_is_an_error():
    scalable = function(
        "A: T.Buffer((1,), 'int32')", "    A[0] = T.call_llvm_pure_intrin('int32', 'llvm.vscale')\n"
    )
    for _ in range(2):
        with pytest.raises(tw.ProgramError, match="cannot compile this for the target"):
            tw.compile(scalable)
    a = np.zeros(1, "int32")
    tw.compile(function("A: T.Buffer((1,), 'int32')", "    A[0] = 7\n"))(a)
    assert a[0] == 7


def test_a_temporary_past_the_limit_is_an_error():
    func = tw.script.from_source("""
@T.prim_func
def main(A: T.Buffer((4,), "float32"), I: T.Buffer((1,), "int32")):
    S = T.alloc_buffer((2**30, 2**30, 2**30))
    S[I[0], I[0], I[0]] = A[1]
    A[0] = S[I[0], I[0], I[0]]
""")
    with pytest.raises(tw.ProgramError, match="`S` needs .* the limit is 2"):
        tw.compile(func)
