"""A wrong script is refused, with its place and its cause."""

import pytest

import tilewright as tw
from tilewright.script import from_file, from_source
from tilewright.script import tir as T

HEADER = '@T.prim_func\ndef f(A: T.Buffer((16,), "int32"), k: T.int32):\n'


def script(body):
    return HEADER + "".join(f"    {line}\n" for line in body.split("\n"))


@pytest.mark.parametrize(
    ("body", "place", "cause"),
    [
        ("A[0] = (k +", "3:12", "never closed"),
        ("A[0] = k +", "3:15", "expected an expression"),
        ("A[0] = k]", "3:13", "no partner"),
        ("A[0] = 'text", "3:12", "never closed"),
        ("A[0] = k\u00a0+ 1", "3:12", "typographic"),
        ("A[0] = 1\n  A[1] = 2", "4:7", "indentation"),
        ("if k:\nA[0] = 1", "4:5", "indented block"),
        ("A[0] = 12ab", "3:12", "not a number"),
        ("A[0] = 2**64", "3:12", "64 bits"),
        ("A[0] = é + 1", "3:12", "`é` is not defined"),
        ("for i in range(4):\n    pass\nA[i] = 0", "5:7", "`i` is not defined"),
        ("A[0] = T.exq(k)", "3:12", "`T` has no `exq`"),
        ("A[0, 1] = 0", "3:5", "1 axis, but is given 2 indices"),
        ("A[0.5] = 0", "3:5", "must be an integer"),
        ("A[0] = k / 2", "3:12", "ambiguous"),
        ("A[0] = 1 // 0", "3:12", "division by zero"),
        ("A[0] = T.int8(300)", "3:12", "does not fit in int8"),
        ("A[0] = A", "3:5", "not the buffer `A`"),
        ("T.tvm_access_ptr(A.data, A.data, 0, 1, 1)", "3:5", "cannot have type handle"),
        ("k[0] = 1", "3:5", "expected a buffer"),
        ("B = T.alloc_buffer((4,), 'float33')", "3:9", "float33"),
        ("B = T.alloc_buffer((4,), scop='local')", "3:9", "no parameter `scop`"),
        ("for i in [1, 2]:\n    pass", "3:14", "expected a loop"),
        ("for i, j in T.grid(1, 2, 3):\n    pass", "3:9", "2 names for 3 values"),
        ("for i in range(0, 8, -1):\n    pass", "3:14", "positive step"),
        ("T.grid(4)", "3:5", "belongs in a `for`"),
        ("v = T.axis.S(4, k)", "3:9", "directly inside a block"),
        ("with T.block():\n    v = T.axis.remap('S', [k])", "4:13", "`k` is not one"),
        ("with T.block():\n    T.reads()\n    T.reads()", "5:9", "twice"),
        ("try:\n    pass\nexcept E:\n    pass", "3:5", "not part of the language"),
        ("A[0] = sum(i for i in (1, 2))", "3:12", "`sum` is not defined"),
        ("A[0] = [i for i in (1, 2)][0]", "3:12", "needs Python"),
        ("n = T.int32()\nA[0] = n", "4:5", "`n`"),
    ],
)
def test_errors_have_a_place(body, place, cause):
    with pytest.raises(tw.ProgramError) as error:
        from_source(script(body))
    first, source_line, _ = str(error.value).split("\n")
    assert first.startswith(f"<string>:{place}: ")
    assert cause in first
    assert source_line.strip() == script(body).split("\n")[int(place.split(":")[0]) - 1].strip()


def test_an_error_in_a_helper_points_to_its_call():
    with pytest.raises(tw.ProgramError, match=r"errors.py:\d+:20: KeyError: 'b'\n.*A\[0\] = "):

        @T.prim_func
        def func(A: T.Buffer((4,))):
            A[0] = (lambda: {"a": 1}["b"])()


def test_checks_can_be_turned_off():
    text = script("n = T.int32()\nA[0] = n").replace("func", "func(check_well_formed=False)")
    assert "A[0] = n" in from_source(text).script()


@pytest.mark.parametrize(
    "line", ["open({path!r}, 'w')", "x = __import__('os').mkdir({path!r})", "x = ''.__class__"]
)
@pytest.mark.parametrize("names", [None, {"n": 1}])
def test_text_is_never_executed(line, names, tmp_path):
    with pytest.raises(tw.ScriptError):
        from_source(line.format(path=str(tmp_path / "made")) + "\n" + script("pass"), names)
    assert not list(tmp_path.iterdir())


def doubling(step, count=100):
    return f"x = {step[0]}\n" + f"x = {step[1]}\n" * count + script("pass")


@pytest.mark.parametrize(
    "text",
    [
        script("A[0] = " + "(" * 100_000 + "k" + ")" * 100_000),
        script("A[0] = " + "-" * 100_000 + "k"),
        script("A[0] = " + "k + " * 100_000 + "k"),
        script("A[0] = " + "A[" * 100_000 + "k" + "]" * 100_000),
        script("x = A[0]\n" * 2000),
        script("".join(" " * depth + "if k:\n" for depth in range(1500)) + " " * 1500 + "pass"),
        script("if k:\n pass\n" + "elif k:\n pass\n" * 5000),
        script("x = T.meta_var(k)\n" + "x = T.meta_var(x + x)\n" * 100),
        script("A[0] = " + "T.abs(" * 100 + "k" + ")" * 100),
        script(
            "A = T.alloc_buffer((k,))\n" + "A = T.alloc_buffer((A.shape[0] * A.shape[0],))\n" * 99
        ),
        doubling(("'ab'", "x + x")),
        doubling(("[1]", "[x, x]")),
        doubling(("[1]", "[x]"), 100_000),
        "@T.macro\ndef m():\n    m()\n" + script("m()"),
        "@T.macro\ndef m(n):\n    if n:\n        m(n - 1); m(n - 1)\n" + script("m(60)"),
        "@T.macro\ndef m(x, n):\n    return m(x + x, n - 1) if n else x\n" + script("m(k, 60)"),
        "#" * (17 << 20),
    ],
    ids=lambda text: text[-30:],
)
def test_limits(text):
    with pytest.raises(tw.ProgramError, match=r"limit of|more than 1000"):
        from_source(text)


def test_large_programs_are_within_the_limits():
    assert len(from_source(script("A[k] = A[k] + 1\n" * 20_000)).body) == 20_000
    nested = "".join(
        f"{' ' * i}with T.block():\n{' ' * i} k = T.axis.S(9, k * k)\n" for i in range(200)
    )
    for body in [
        "A[0] = " + "k - (" * 900 + "k" + ")" * 900,
        "A[0] = " + "A[" * 1900 + "k" + "]" * 1900,
        "A[0] = " + "T.exp(" * 900 + "k" + ")" * 900,
        "with T.block():\n v = T.axis.S(9, k)\n" + " v = v * v\n" * 900 + " A[v] = 0",
        nested + " " * 200 + "A[k] = 0",
    ]:
        deep = from_source(script(body))
        assert tw._core.first_difference(deep, from_source(deep.script())) is None


def test_files_that_are_not_scripts(tmp_path):
    with pytest.raises(tw.ArgumentError, match="No such file"):
        from_file(tmp_path / "missing.py")
    with pytest.raises(tw.ArgumentError, match="directory"):
        from_file(tmp_path)
    for content, cause in [(b"", "no @T.prim_func"), (HEADER.encode("utf-16"), "not UTF-8")]:
        (tmp_path / "file.py").write_bytes(content)
        with pytest.raises(tw.ScriptError, match=cause):
            from_file(tmp_path / "file.py")


def test_an_attribute_of_a_function_reads_no_buffer():
    with pytest.raises(tw.ProgramError, match="attribute cannot read `A`"):
        from_source(HEADER + '    T.func_attr({"n": A[0]})\n')


def test_an_attribute_of_a_function_uses_no_loop_variable():
    with pytest.raises(tw.ProgramError, match="attribute uses `i`"):
        from_source(HEADER + '    for i in range(4):\n        T.func_attr({"n": i})\n')
