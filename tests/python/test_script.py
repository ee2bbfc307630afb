"""What scripts mean, in each spelling, and that what is printed reads back."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright._core import first_difference, first_inequivalence
from tilewright.script import from_file, from_source
from tilewright.script import ir as I
from tilewright.script import tir as T

SCRIPTS = Path(__file__).parent / "scripts"


def function(body, options="", parameters='A: T.Buffer((16,), "int32"), k: T.int32'):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return from_source(f"@T.prim_func({options})\ndef f({parameters}):\n{lines}")


def run(func, k=3):
    out = np.arange(16, dtype="int32")
    tw.interpret(func, out, k)
    return out


def assert_round_trips(program):
    text = program.script()
    assert first_difference(program, from_source(text)) is None, text
    assert from_source(text).script() == text


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("*.py")), ids=lambda path: path.stem)
def test_printed_scripts_read_back(path):
    module = from_file(path)
    assert_round_trips(module)
    for func in module.functions.values():
        assert first_difference(func, pickle.loads(pickle.dumps(func))) is None


@pytest.mark.parametrize("spelling", ["2022", "2024", "today"])
def test_every_spelling_means_the_same(spelling):
    module = from_file(SCRIPTS / f"spelling_{spelling}.py")
    assert first_inequivalence(module, from_file(SCRIPTS / "spelling_today.py")) is None
    a = np.random.default_rng(0).normal(size=(5, 8)).astype("float32")
    b = np.full((8, 8), np.nan, "float32")
    tw.interpret(module, a, b)
    i, j = np.indices((8, 8))
    np.testing.assert_allclose(b, np.where(i < j, np.exp(a).sum(0), i), rtol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        ("j0 * 3 + j1 < 8", "j0 * 3 + j1 < 7"),
        ("(8, j0 * 3 + j1)", "(8, j1 * 3 + j0)"),
        ("A[vk, vj]", "A[vk, 7 - vj]"),
        ("vi < vj", "vi <= vj"),
        ('"note": True', '"note": False'),
        ("(8,))", '(8,), scope="local")'),
        ('"SR"', '"RR"'),
    ],
)
def test_equivalence_sees_real_differences(change):
    text = (SCRIPTS / "spelling_today.py").read_text()
    assert first_inequivalence(from_source(text), from_source(text.replace(*change)))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("    ", "\t"),
        lambda text: text.replace("\n", "  # é (\n\n   # odd\n").rstrip(),
        lambda text: text.replace("vj", "列").replace("S[", "Σ[").replace("S =", "Σ ="),
        lambda text: text.replace(" + ", " \\\n + "),
        lambda text: text.replace("T.", "Tx.").replace("as T", "as Tx"),
    ],
)
def test_files_read_the_same_however_they_were_saved(save, tmp_path):
    clean = SCRIPTS / "spelling_today.py"
    (tmp_path / "saved.py").write_bytes(save(clean.read_text()).encode())
    assert first_difference(from_file(tmp_path / "saved.py"), from_file(clean)) is None


def test_control_flow_macros_and_calls():
    module = from_file(SCRIPTS / "statements.py")
    values = np.array([3, -1, 4, 1, -5, 9, 2, 6], "int32")
    inversions = sum(a > b for i, a in enumerate(values) for b in values[i:])
    assert tw.interpret(module, values.copy(), 2) == -1
    assert tw.interpret(module, values, 100) == inversions
    assert values.tolist() == [-5, -1, 1, 2, 3, 4, 6, 9]
    with pytest.raises(tw.RunError, match='a "percentage"'):
        tw.interpret(module, values, 101)


def test_assignment_binds_in_older_scripts_and_stores_in_todays():
    body = "x = k\nfor i in range(4):\n    x = x + i\nA[0] = x"
    assert run(function(body))[0] == 3
    assert run(function(body, "s_tir=True"))[0] == 9


def test_alloc_buffer_belongs_to_the_block_only_in_older_scripts():
    body = "B = T.alloc_buffer((4,))\nB[0] = 1"
    assert [buffer.name for buffer in function(body).body.alloc_buffers] == ["B"]
    assert isinstance(function(body, "s_tir=True").body, tw._core.AllocBuffer)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("-7 // 2 + -7 % 2 * 10", 6),
        ("-k // 2 + T.truncdiv(-k, 2) * 10 + T.truncmod(-k, 2) * 100", -112),
        ("-(2**3**2) + 0x1F + 0b11 + 0o7 + 1_000", 529),
        ("k << 2 | 1 ^ ~k & 6", 13),
        ("1 if 1 < k <= 3 != 4 else 2", 1),
        ("(k > 1) + (k > 2)", 2),
        ("not k > 5 and (k == 3 or A[100] > 0)", 1),
        ("min(k, 7, 2) + max([1, 4]) + abs(-k) + len(A.shape) + int(2.9)", 12),
        ("T.ceildiv(k, 2) + T.popcount(k) + T.clz(k)", 34),
        ("T.ldexp(T.float32(1.5), k) + T.round(2.5)", 14),
        ("T.logaddexp(T.float32(900), T.float32(k))", 900),
        ("T.q_multiply_shift(k * 100, 1 << 30, 31, 1)", 300),
        ("T.dp4a(A[0:4], A[4:8], k)", 41),
        ('T.Shuffle([T.vectorhigh("int32x2", A[4:8])], [1])', 7),
        ('{"a": (5, 6, 7)}["a"][1:][-1] + ("int32" in (A.dtype,))', 8),
    ],
)
def test_expressions(expression, value):
    func = function(f"A[0] = {expression}")
    assert run(func)[0] == value
    assert_round_trips(func)


def test_a_plain_float_keeps_the_precision_of_what_it_meets():
    func = function("A[0] = A[0] * 0.1\nA[1] = 0.1", "", 'A: T.Buffer((2,), "float64")')
    out = np.array([3.0, 0.0])
    tw.interpret(func, out)
    assert out.tolist() == [3.0 * 0.1, 0.1]


LEAVES = st.sampled_from(["k", "A[k]", "0", "1", "-3", "T.int64(5)", "T.int32(7)", "T.uint8(200)"])
FORMS = [f"({{}} {op} {{}})" for op in "+ - * // % << >> & | ^ < == >=".split()]
FORMS += [f"T.{name}({{}}, {{}})" for name in "min truncmod truncdiv Add Mul FloorDiv LT".split()]
FORMS += [
    "({} and {})",
    "(not {} or {})",
    "T.Select({0}, {1}, -{0})",
    "T.int16(T.floor({} * 0.1) / {})",
]
EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: st.builds(
        lambda form, a, b: form.format(f"T.const({a})", f"T.const({b})"),
        st.sampled_from(FORMS),
        inner,
        inner,
    ),
    max_leaves=12,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_any_expression_reads_back(expression):
    assert_round_trips(function(f"A[0] = {expression}"))


@pytest.mark.parametrize(
    "body",
    [
        "with T.LetStmt(k + 1) as x:\n    A[x] = 1\nA[0] = 2",
        "for i in range(k, 9):\n    for i in range(i):\n        A[i] = 1",
        "for i in T.serial(T.Range.from_min_extent(T.int64(1), k), dtype='int64'):\n    pass",
        "for i in T.parallel(T.int64(8), step=T.int32(1)):\n    A[i] = 1",
        "B = T.alloc_buffer((4,), offset_factor=8)\nA[0] = B[0] < T.max_value('float32')",
        "A[0] = T.Cast('int32', k * 0) + T.Cast('int64', T.int32(3))",
        "range = k + 1\nA[range] = T.min_value('int64') // k",
        "with T.block('a\"b'):\n    B = T.alloc_buffer((4,))\n    T.reads(B[0])\n    A[0] = B[0]",
        "A[0] = T.call_intrin('float32', 'tir.floor', 1.5) + T.Cast('int32', k * k)",
        "A[0] = T.float16('-inf') < T.bfloat16(0.1) * T.float64('nan') + T.float32(-0.0)",
    ],
)
def test_awkward_programs_read_back(body):
    assert_round_trips(function(body))


def test_a_range_reads_back_whichever_variable_was_made_first():
    body = """B = T.match_buffer(b, (4, 4), "int32")
for i in range(2):
    with T.sblock("view"):
        v = T.axis.opaque(2, i)
        pitch = T.int32()
        X = T.match_buffer(B[:, :], (4, 4), strides=(pitch, 1))
        T.reads(A[v * 4 : v * pitch + 4])
        X[0, 0] = A[v * 4]"""
    assert_round_trips(function(body, parameters='A: T.Buffer((16,), "int32"), b: T.handle'))


@pytest.mark.parametrize(
    ("body", "reads", "writes"),
    [
        ("A[v] = A[v - 1] + A[v + 1]", "[A[v - 1:v + 2]]", "[A[v]]"),
        ("for j in range(8):\n  if 2 <= j:\n    A[v] = A[j]", "[A[2:8]]", "[A[v]]"),
        ("T.reads(A[()])\nA[v] = 0", "[A[0:16]]", "[A[v]]"),
        ("x = v + 1\nA[x] = 0", "[]", "[A[v + 1]]"),
        ("B = T.alloc_buffer((1,), 'int32')\nB[0] = k\nA[B[0]] = 1", "[]", "[A[0:16]]"),
        ("M = T.match_buffer(A[v:v + 4], (4,))\nM[1] = M[2]", "[A[v + 2]]", "[A[v + 1]]"),
        ("with T.init():\n  A[0] = 0\nA[0] += v", "[]", "[A[0]]"),
        (
            "for j in range(4):\n  with T.block():\n    w = T.axis.S(16, v + j)\n    A[w] = 0",
            "[]",
            "[A[v:v + 4]]",
        ),
    ],
)
def test_inferred_regions(body, reads, writes):
    inner = "".join(f"\n  {line}" for line in body.split("\n"))
    block = function(f"with T.block():\n  v = T.axis.R(8, k){inner}").body.body
    assert (str(block.reads), str(block.writes)) == (reads, writes)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(
                ["True", "j < 2", "v < 2", "j + v > 3", "not (j < 3 or v > 1)", "j == v"]
            ),
            st.sampled_from(
                ["v", "j", "v + j", "7 - j", "j % 2 * 3", "(v * 4 + j) // 3", "v * j", "5"]
            ),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_inferred_regions_hold_every_access(stores):
    body = "".join(f"\n    if {condition}:\n      A[{index}] = 0" for condition, index in stores)
    block = function(f"with T.block():\n  v = T.axis.S(4, k)\n  for j in range(4):{body}").body.body
    [span] = block.writes[0].region
    for v, j in np.ndindex(4, 4):
        start, extent = (
            int(tw._core.substitute(part, {block.iter_vars[0].var: v}))
            for part in (span.min, span.extent)
        )
        for condition, index in stores:
            assert not eval(condition) or start <= eval(index) < start + extent


OFFSETS = {"near": 1}


class Config:
    dtype = np.dtype("int32")

    @staticmethod
    def loops():
        return T.grid(2, 2)


def test_the_decorator_sees_python():
    def make(size, scale, doubled):
        only_in_annotation = "int"

        @T.macro
        def put(buffer, index, value=7):
            buffer[index] = value * scale

        @T.prim_func
        def func(A: T.Buffer((size,), f"{only_in_annotation}32"), k: T.int32):
            for i, j in Config.loops():
                put(A, i * 2 + j, sum([i * n for n in range(3)]) + np.int64(1) * j)
            put(A, 4)
            A[5] = (lambda x: x * k)(OFFSETS["near"] + A[4]).astype(Config.dtype)
            if doubled:
                A[6] *= 2

        return func

    assert run(make(16, 10, True))[:7].tolist() == [0, 10, 30, 40, 70, 213, 12]
    assert run(make(16, 1, False))[:7].tolist() == [0, 1, 3, 4, 7, 24, 6]


def test_a_macro_sees_its_own_names_unless_it_is_unhygienic():
    k = 100

    @T.macro
    def clean(A):
        A[0] = k

    @T.macro(hygienic=False)
    def leaky(A):
        A[1] = k

    @T.prim_func
    def func(A: T.Buffer((16,), "int32"), k: T.int32):
        @T.inline
        def twice(x):
            return x + x + k

        clean(A)
        leaky(A)
        A[2] = twice(twice(1))

    assert run(func)[:3].tolist() == [100, 3, 13]


def test_a_module_in_a_function():
    step = 5

    @I.ir_module
    class Module:
        @T.prim_func
        def main(A: T.Buffer((16,), "int32"), k: T.int32):
            cls = Module
            A[0] = cls.shifted(2) + k

        @T.prim_func(private=True)
        def shifted(x: T.float32) -> T.float32:
            return x + step

    assert run(Module)[0] == 10
    assert "global_symbol" not in Module["shifted"].attrs
    assert_round_trips(Module)


def test_a_signature_may_hold_formulas_as_strings():
    func = function(
        "A[n] = B[0]", "", 'A: T.Buffer(("n * 2",), "int32"), B: T.Buffer((n,), "int32")'
    )
    out = np.zeros(6, "int32")
    tw.interpret(func, out, np.array([7, 8, 9], "int32"))
    assert out.tolist() == [0, 0, 0, 7, 0, 0]


def test_specialize():
    func = from_file(SCRIPTS / "spelling_today.py")["main"]
    fixed = func.specialize({func.params[0]: tw._core.declare_buffer(shape=(5, 8))})
    assert fixed.buffer_map[fixed.params[0]].shape == [5, 8]
    assert fixed.body.body[0].body.extent == 5
    with pytest.raises(tw.ArgumentError, match="has 8 where 9 is given"):
        func.specialize({func.params[0]: tw._core.declare_buffer(shape=(5, 9))})
    scalar = function("A[0] = k")
    assert len(scalar.specialize({scalar.params[1]: 4}).params) == 1
