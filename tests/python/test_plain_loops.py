"""Loops without blocks are analysed into blocks, and keep their meaning."""

import random
import re
import textwrap

import numpy as np
import pytest

import tilewright as tw
from tilewright.script import from_source


def program(body, dtype="float32", **shapes):
    shapes = shapes or {"A": (19, 23), "B": (23, 37), "C": (19, 37)}
    parameters = ", ".join(f"{name}: T.Buffer({it}, {dtype!r})" for name, it in shapes.items())
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return from_source(f"@T.prim_func(s_tir=True)\ndef main({parameters}):{body}")


def check(func, target="cpu", call=tw.Kernel.__call__):
    """Compares with the interpreter, on outputs that start from data too."""
    kernel, rng = tw.compile(func, target), np.random.default_rng(1)
    arrays = [rng.integers(-9, 9, it.shape).astype(it.dtype) for it in kernel.parameters]
    expected = [array.copy() for array in arrays]
    tw.interpret(func, *expected)
    call(kernel, *arrays)
    for got, right in zip(arrays, expected, strict=True):
        np.testing.assert_allclose(got, right, rtol=1e-5, atol=1e-5, err_msg=func.script())
    return kernel


SCHEDULED = {
    "accumulating": """
        for i, j, k in T.grid(19, 37, 23):
            C[i, j] += A[i, k] * B[k, j]""",
    "sum outermost": """
        for k, i, j in T.grid(23, 19, 37):
            C[i, j] += A[i, k] * B[k, j]""",
    "cleared inside": """
        for i, j in T.grid(19, 37):
            C[i, j] = 0
            for k in range(23):
                C[i, j] += A[i, k] * B[k, j]""",
    "cleared before": """
        for y, x in T.grid(37, 19):
            C[x, y] = B[0, y]
        for i, j, k in T.grid(19, 37, 23):
            C[i, j] += A[i, k] * B[k, j]""",
    "scalars": """
        for i, j in T.grid(19, 37):
            total = T.float32(0)
            largest = T.float32(-100)
            for k in range(23):
                d = A[i, k] - B[k, j]
                total += d * d
                largest = T.max(largest, d)
            C[i, j] = T.sqrt(total) + largest""",
    "reused temporary": """
        Row = T.alloc_buffer((23,), "float32")
        for i in range(19):
            scale = A[i, 0] + 1
            for k in range(23):
                Row[k] = A[i, k] * scale
            for j, k in T.grid(37, 23):
                C[i, j] += Row[k] * B[k, j]""",
    "guarded window": """
        for i, j, r in T.grid(19, 37, 3):
            if 1 <= j + r and j + r < 38:
                C[i, j] += A[i, r] * B[i, j + r - 1]""",
    "interior": """
        for i in range(1, 18):
            for j in range(2, 36):
                if B[i, j] > 0:
                    C[i, j] = B[i - 1, j] + B[i, j + 1]
                else:
                    C[i, j] = 7""",
}


@pytest.mark.parametrize("name", SCHEDULED)
def test_scheduled_like_any_other(name):
    func = program(SCHEDULED[name])
    kernel = check(func)
    assert "T.vectorized" in kernel.script() and not kernel.notes
    names = {"s_tir": tw}
    exec(kernel.trace, names)
    names["apply_trace"](replayed := tw.Schedule(func))
    assert tw.compile(replayed).source() == kernel.source()


KEPT = {
    "i": """
        for i, j in T.grid(18, 37):
            C[i + 1, j] = C[i, j] + B[i, j]""",
    "j": """
        for i, j in T.grid(19, 36):
            C[i, j + 1] = C[i, j] * 0.5 + B[i, j]""",
    "step": """
        for step in range(3):
            for i, j in T.grid(19, 21):
                C[i, j] = A[i, j] + A[i, j + 2]
            for i, j in T.grid(19, 21):
                A[i, j + 1] = C[i, j] * 0.25""",
    "k": """
        total = T.float32(0)
        for k in range(23):
            total += A[0, k]
            C[0, k] = total""",
}


@pytest.mark.parametrize("loop", KEPT)
def test_a_dependence_stays_as_written_and_is_reported(loop):
    (note,) = check(program(KEPT[loop])).notes
    assert f"the loop over `{loop}` stays as written" in note


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(9):\n    for j in range(i):\n        A[i] += A[j]",
        "for i in range(9):\n    if A[i] > 5:\n        break\n    A[i] = i",
        "for i in range(9):\n    old = A[i]\n    A[i] = 1\n    B[i] = old",
        "for i in range(9):\n    at = i * 1000000007 % 9\n    B[i] = A[at]",
        "for i in range(9):\n    B[A[i] % 9] += i",
        "for i in range(12):\n    if i < 9:\n        B[i] += A[i]",
        "for i in range(9):\n    B[i] = 5\n    for k in range(0):\n        B[i] += A[k]",
        "for i in range(9):\n    if i > 6:\n        return\n    B[i] = 1",
        "for i in range(9):\n    B[0] += A[i] * B[1]\n    B[1] += 1",
    ],
)
def test_awkward_loops_keep_their_meaning(body):
    check(program("\n" + body, "int32", A=(9,), B=(9,)))


@pytest.mark.parametrize("test", ["{} < {}", "{} <= {}", "{} > {}", "{1} <= {0}"])
def test_a_search_keeps_its_rules_for_ties_and_nan(test):
    func = program(
        f"""
        for i, j in T.grid(64, 20):
            if {test.format("A[i, j]", "Best[i]")}:
                Where[i] = j
                Best[i] = A[i, j]
                Beside[i] = A[i, 19 - j]""",
        A=(64, 20),
        **dict.fromkeys(["Best", "Where", "Beside"], (64,)),
    )
    kernel, rng = tw.compile(func), np.random.default_rng(0)
    assert not kernel.notes
    values = np.array([np.nan, np.inf, -np.inf, -1, 1, 2], "float32")
    a = values[rng.integers(0, np.arange(64)[:, None] % 6 + 1, (64, 20))]
    got, right = np.tile([rng.choice(values, 64), *np.full((2, 64), -1, "float32")], (2, 1, 1))
    kernel(a, *got)
    tw.interpret(func, a, *right)
    np.testing.assert_array_equal(got, right)


def test_a_large_program_passes_the_check():
    body = re.sub(r"\b(19|23|37)\b", "700", SCHEDULED["reused temporary"])
    func = program(body, **dict.fromkeys("ABC", (700, 700)))
    assert not tw.tune(func, trials=1, progress=False).summary.rejected


def test_a_symbolic_sum_may_have_no_terms():
    func = from_source("""
@T.prim_func
def main(a: T.handle, S: T.Buffer((4,), "float32")):
    n = T.int32()
    A = T.match_buffer(a, (4, n), "float32")
    for i in range(4):
        S[i] = 1
        for k in range(n):
            S[i] += A[i, k]
""")
    for n in (0, 50):
        assert tw.compile(func)(np.ones((4, n), "float32")).tolist() == [1 + n] * 4


def random_statements(rng, variables, depth):
    def element():
        terms = [rng.choice([*variables, *variables, "0"]) for _ in range(2)]
        at = ", ".join(f"{term} + {rng.choice([0, 0, 0, 1])}" for term in terms)
        return rng.choice([f"A[{at}]", f"B[{at}]", f"B[{at}]", f"Tmp[{at}]", "Tmp[0, 0]"])

    for _ in range(rng.randint(1, 2 if depth == 0 else 3)):
        kind, inner = rng.random(), f"i{depth}"
        if kind < (1, 0.6, 0.3, 0)[depth]:
            yield f"for {inner} in range({rng.choice([0, 0, 1])}, {rng.choice([4, 5, 5])}):"
            yield from ("    " + s for s in random_statements(rng, [*variables, inner], depth + 1))
            continue
        value = rng.choice([element(), f"{element()} * {element()}", "3", rng.choice(variables)])
        if kind > 0.85 and depth < 3:
            name = f"s{rng.getrandbits(32)}"
            yield f"{name} = {element()}"
            yield f"for {inner} in range(5):"
            term = f"{rng.choice('AB')}[{inner}, {rng.choice(variables)}]"
            search = [f"if {term} < {name}:", f"    {name} = {term}", f"    {element()} = {inner}"]
            uses = [[f"{name} += {term}"], [f"{term} += {name}"], search]
            yield from ("    " + line for line in rng.choice(uses))
            value = name
        store = f"{element()} {rng.choice(['=', '=', '+=', '+='])} {value}"
        guard = rng.choice([None] * 4 + [f"{rng.choice(variables)} > 1", f"{element()} > 0"])
        yield from [f"if {guard}:", "    " + store] if guard else [store]


def test_random_loops_keep_their_meaning():
    start = (
        'Tmp = T.alloc_buffer((6, 6), "int32")\nfor x, y in T.grid(6, 6):\n    Tmp[x, y] = x - y'
    )
    for seed in range(150):
        body = "\n".join(["", start, *random_statements(random.Random(seed), [], 0)])
        check(program(body, "int32", A=(6, 6), B=(6, 6)))
