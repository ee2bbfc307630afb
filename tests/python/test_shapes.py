"""`shapes=`: one kernel, with variants, for ranges of sizes."""

import json
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from targets import TARGETS

import tilewright as tw
from tilewright import ops, te

COMMAND = Path(tw.__file__).with_name("tilewright")
RNG = np.random.default_rng(0)
ROWS = {"m": (1, 300)}


def random(*shape):
    return RNG.uniform(-1, 1, shape).astype("float32")


def matmul(m="m", n=80, k=64):
    m, n, k = (te.var(size) if isinstance(size, str) else size for size in (m, n, k))
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    return te.create_prim_func([a, b, ops.matmul(a, b)])


def check_product(kernel, m, n=80, k=64, b=None):
    """The result lies inside a larger array, which must stay as it is."""
    a, given = random(m, k), [random(k, n)] if b is None else []
    room = np.full((m + 2) * n + 64, np.nan, "float32")
    result = room[32:][: m * n].reshape(m, n)
    kernel(a, *given, result)
    np.testing.assert_allclose(result, a.astype("float64") @ (given or [b])[0], atol=1e-4)
    assert np.isnan(room).sum() == room.size - result.size


def edges_of(kernel):
    """The sizes on each side of each condition, and some outside the range."""
    bounds = [int(variant.condition.split("<=")[1]) for variant in kernel.variants[:-1]]
    return [0, 1, 2, *bounds, *(bound + 1 for bound in bounds), 300, 301, 1031]


@pytest.mark.parametrize("target", TARGETS)
def test_right_at_every_edge_and_outside_the_range(target):
    kernel = tw.compile(matmul(), target, shapes=ROWS)
    assert len({variant.trace for variant in kernel.variants}) > 1
    for m in edges_of(kernel):
        check_product(kernel, m)


def test_three_symbols():
    kernel = tw.compile(matmul("m", "n", "k"), shapes=dict.fromkeys("mnk", (1, 200)))
    assert 2 < len(kernel.variants) <= 6
    for sizes in [
        (1, 1, 1),
        (0, 5, 5),
        (3, 700, 300),
        (700, 3, 300),
        (211, 209, 207),
        (400, 17, 1),
    ]:
        check_product(kernel, *sizes)
    for n in range(1, 100, 7):
        check_product(kernel, n % 13 + 1, n, 5)
        check_product(kernel, 100 + n, 100 + n, 33)


def test_each_variant_shows_a_trace_that_replays():
    func = matmul()
    kernel = tw.compile(func, shapes=ROWS)
    assert [bool(variant.condition) for variant in kernel.variants][-2:] == [True, False]
    for variant in kernel.variants:
        assert f"# {variant}\n{variant.trace}" in kernel.trace
        assert variant.condition in kernel.script()
        scope = {"s_tir": tw}
        exec(variant.trace, scope)
        scope["apply_trace"](sch := tw.Schedule(func))
        check_product(tw.compile(sch), variant.sizes["m"] + 1)
    check_product(tw.compile(tw.script.from_source(kernel.script())), 77)
    assert tw.compile(func).variants == []


def test_tuning_stores_each_variant_for_compile_to_find():
    states = []
    b = random(64, 80)
    options = {"shapes": ROWS, "constants": {"B": b}}
    tuned = tw.tune(matmul(), trials=8, progress=states.append, **options)
    assert 0 < tuned.summary.trials <= 8
    assert all(v.summary.flops == 2 * v.sizes["m"] * 80 * 64 for v in tuned.variants)
    assert [state.fraction for state in states] == sorted(state.fraction for state in states)
    assert states[-1].fraction == 1
    found = tw.compile(matmul(), **options)
    assert found.trace == tuned.trace
    saved = pickle.loads(pickle.dumps(tuned))
    assert [(repr(v), v.trace) for v in saved.variants] == [
        (repr(v), v.trace) for v in tuned.variants
    ]
    for kernel in (tuned, found, saved):
        for m in edges_of(kernel):
            check_product(kernel, m, b=b)


def test_a_second_compile_comes_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    first = tw.compile(matmul(), shapes=ROWS)
    files = sorted(tmp_path.rglob("*"))
    second = tw.compile(matmul(), shapes=ROWS)
    assert files and sorted(tmp_path.rglob("*")) == files
    assert second.script() == first.script()
    check_product(second, 19)


def test_constants_fix_their_symbols_and_are_packed_once():
    b = random(512, 256)
    kernel = tw.compile(matmul("m", "n", "k"), shapes=ROWS, constants={"B": b})
    assert kernel.parameters[0].shape == ("m", 512)
    assert len(kernel.variants) > 1
    assert "cache_read" in kernel.variants[-1].trace
    assert "B[" in kernel.script()
    for m in edges_of(kernel):
        check_product(kernel, m, 256, 512, b)


def test_branches_that_pack_different_constants_keep_them_apart():
    source = """
@T.prim_func
def main(c: T.int32, U: T.Buffer((8,)), V: T.Buffer((8,)), Y: T.Buffer((8,))):
"""
    for test, name in [("if c == 0", "U"), ("elif c == 1", "V"), ("else", "U")]:
        source += f"""    {test}:
        with T.block("arm"):
            P = T.alloc_buffer((8,))
            for i in T.vectorized(8):
                P[i] = {name}[7 - i] * 2
            for i in range(8):
                Y[i] = P[i] + c
"""
    u, v = random(8), random(8)
    kernel = tw.compile(tw.script.from_source(source), constants={"U": u, "V": v})
    for c, array in enumerate((u, v, u)):
        np.testing.assert_allclose(kernel(c), array[::-1] * 2 + c, rtol=1e-6)


def test_softmax_and_a_batch_of_convolutions():
    x = te.placeholder((te.var("rows"), te.var("length")))
    shapes = {"rows": (16, 256), "length": (16, 256)}
    kernel = tw.compile(te.create_prim_func([x, ops.softmax(x)]), shapes=shapes)
    for shape in [(1, 1), (3, 15), (17, 16), (200, 77), (2, 3000), (700, 3)]:
        exps = np.exp((a := random(*shape) - 3).astype("float64"))
        np.testing.assert_allclose(kernel(a), exps / exps.sum(1, keepdims=True), rtol=1e-5)

    x, w = te.placeholder((te.var("n"), 12, 12, 32)), te.placeholder((3, 3, 32, 32), name="W")
    func = te.create_prim_func([x, w, ops.conv(x, w, 1, 1, data_layout="NHWC")])
    weights = random(3, 3, 32, 32)
    kernel = tw.compile(func, shapes={"n": (1, 16)}, constants={"W": weights}, algebraic=True)
    assert "winograd" in kernel.trace
    assert kernel.error < 1e-4
    for n in (1, 2, 19):
        a = random(n, 12, 12, 32)
        np.testing.assert_allclose(kernel(a), tw.compile(func)(a, weights), atol=5e-4)


def test_tune_all_gives_each_function_its_own_symbols():
    module = tw.IRModule({"tall": matmul("m"), "wide": matmul(8, "n")})
    options = {"shapes": {"m": (1, 64), "n": 50}, "trials": 3}
    kernels = tw.tuning.search(module, "cpu", ["tall", "wide"], **options)
    assert [variant.sizes for variant in kernels["wide"].variants] == [{"n": 50}]
    check_product(kernels["tall"], 70)
    check_product(kernels["wide"], 8, 33)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"q": (1, 2)}}, "names `q`, but the program's symbolic sizes are `m`, `n`"),
        ({"shapes": {"m": (9, 2)}}, "`m` cannot range from 9 to 2"),
        ({"shapes": {"m": (-1, 2)}}, "`m` cannot range from -1 to 2"),
        ({"shapes": {"m": (1, 2**31)}}, "`m` cannot range from 1 to 2147483648"),
        ({"shapes": {"m": (1, 2, 3)}}, r"a pair \(least, greatest\), not \(1, 2, 3\)"),
        ({"shapes": {"m": (1.5, 8)}}, "a size or a pair"),
        ({"shapes": {"m": range(1, 3)}}, "a size or a pair"),
        ({"shapes": [1, 2]}, "must map the names of symbols to ranges, and is a list"),
        ({"shapes": {"n": (1, 9)}, "constants": {"B": random(64, 5)}}, "fix it at 5"),
    ],
)
@pytest.mark.parametrize("make", [tw.compile, tw.tune])
def test_bad_ranges(make, options, cause):
    with pytest.raises(tw.ArgumentError, match=cause):
        make(matmul("m", "n"), **options)


def test_a_static_program_has_no_ranges():
    with pytest.raises(tw.ArgumentError, match="the program has no symbolic sizes"):
        tw.compile(matmul(4), shapes=ROWS)


@pytest.mark.parametrize("ends", [(0, 0), (0, 1), (7, 7), (1, 2**31 - 2**20), (2**30, 2**30 + 1)])
def test_extreme_ranges(ends):
    check_product(tw.compile(matmul(), shapes={"m": ends}), 9)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_command_tunes_shows_and_exports(tmp_path):
    (tmp_path / "p.py").write_text(matmul().script().replace("def main", "def product"))

    def run(*words):
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    shape = ("p.py", "--shape", "m=1:300")
    facts = json.loads(run(COMMAND, "tune", *shape, "--trials", "4", "--json").stdout)
    assert facts["variants"][-1].startswith("otherwise: scheduled for m = ")
    assert run(COMMAND, "show", *shape, "--trace").stdout.strip() == facts["trace"]
    assert ", m = " in run(COMMAND, "db", "list").stdout
    assert "is not NAME=LEAST:MOST" in run(COMMAND, "show", "p.py", "--shape", "m=1:").stderr

    assert run(COMMAND, "export", *shape, "-o", "product", "--no-shared").returncode == 0
    (tmp_path / "main.c").write_text(r"""
#include <stdio.h>
#include "product.h"
static float a[400 * 64], b[64 * 80], c[400 * 80];
int main(void) {
  for (int i = 0; i < 64 * 80; ++i) b[i] = 1;
  for (int m = 1; m <= 400; m *= 20) {
    for (int i = 0; i < m * 64; ++i) a[i] = (float)m;
    if (product(a, b, c, m) == 0) printf("%g ", c[m * 80 - 1]);
  }
}
""")
    assert run("cc", "main.c", "libproduct.a", "-lm", "-pthread").stderr == ""
    assert run("./a.out").stdout == "64 1280 25600 "
