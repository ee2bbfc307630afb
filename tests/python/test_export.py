"""Kernels outside the process that made them: as C libraries, saved files and cache entries."""

import ctypes
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.script import from_source

DENSE = """
@T.prim_func
def dense(by: T.float32, x: T.handle, W: T.Buffer((64, 96), "float32"), y: T.handle) -> T.int32:
    n = T.int32()
    X = T.match_buffer(x, (n, 64), "float32")
    Y = T.match_buffer(y, (n, 96), "float32")
    assert by != 0, "by */ is zero\\n#error"
    for i, j in T.grid(n, 96):
        Y[i, j] = by * W[i % 64, j] + X[i, 0]
    return -n
"""
MATMUL = """
@T.prim_func
def product(A: T.Buffer((200, 64), "float32"), W: T.Buffer((96, 64), "float32"),
         C: T.Buffer((200, 96), "float32")):
    for i, j in T.grid(200, 96):
        C[i, j] = 0
        for k in range(64):
            C[i, j] += A[i, k] * W[j, k]
"""
W = (np.arange(64 * 96, dtype="float32") % 7).reshape(96, 64)
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def matmul(weights=W):
    return tw.compile(from_source(MATMUL), constants={"W": weights})


def build(source, *libraries):
    Path("main.c").write_text(source)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *strict, "main.c", *libraries, "-lm", "-pthread"], check=True)


@needs_cc
def test_a_c_program_links_two_kernels_and_only_the_c_library():
    paths = matmul().export("out/product")
    assert paths == ["out/product.h", "out/libproduct.a", "out/libproduct.so"]
    assert all(Path(path).stat().st_size < 200_000 + W.nbytes for path in paths)
    tw.compile(from_source(DENSE), constants={"W": W.T}).export(Path("dense"), shared=False)
    source = r"""
#include <stdio.h>
#include "dense.h"
#include "out/product.h"
static float a[200 * 64], c[200 * 96];
int main(void) {
  int64_t result = 0;
  for (int i = 0; i < 200 * 64; ++i) a[i] = (float)(i % 5);
  int status = product(a, c) + product(a, c);
  printf("%d %g ", status, c[199 * 96 + 95]);
  status = dense(2, a, c, 3, &result);
  printf("%d %g %d ", status, c[2 * 96 + 5], (int)result);
  printf("%d %d %d", dense(0, a, c, 3, NULL), dense(2, a, c, -1, NULL), product(NULL, c));
  return 0;
}
"""
    build(source, "out/libproduct.a", "libdense.a")
    a = (np.arange(200 * 64) % 5).reshape(200, 64)
    right = [0, a[199] @ W[95], 0, 2 * W[5, 2] + a[2, 0], -3, 1, -4, -4]
    assert list(map(float, subprocess.check_output("./a.out").split())) == right


@needs_cc
def test_a_shared_library():
    product = ctypes.CDLL(matmul().export(Path("product").absolute())[-1]).product
    a, c = np.ones((200, 64), "float32"), np.empty((200, 96), "float32")
    assert product(ctypes.c_void_p(a.ctypes.data), ctypes.c_void_p(c.ctypes.data)) == 0
    np.testing.assert_array_equal(c, a @ W.T)


@needs_cc
def test_a_processor_without_the_instructions_is_refused():
    if not shutil.which("valgrind") or "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX-512, and valgrind to play a processor without it")
    matmul().export("product", shared=False)
    source = """#include "product.h"
static float a[200 * 64], c[200 * 96];
int main(void) { return product(a, c) == TILEWRIGHT_WRONG_PROCESSOR ? 42 : 0; }
"""
    build(source, "libproduct.a")
    assert subprocess.run(["valgrind", "-q", "--tool=none", "./a.out"]).returncode == 42


@needs_cc
def test_names_stay_text_in_the_header():
    names = ["int", "*/ #error\\", "a b", "a_b", "result"]
    inputs = [tw.te.placeholder((2,), "float16", name) for name in names]
    total = tw.te.compute((2,), lambda i: sum(it[i] for it in inputs), "??/")
    tw.compile(tw.te.create_prim_func([*inputs, total])).export("odd", shared=False)
    build('#include "odd.h"\nint main(void) { return odd(0, 0, 0, 0, 0, 0); }\n', "libodd.a")


@pytest.mark.parametrize("name", ["my-kernel", "int", "main", "exp", "", "2x"])
def test_a_name_that_c_cannot_take_is_refused(name):
    with pytest.raises(tw.ArgumentError, match="named after the file"):
        matmul().export(f"out/{name}")
    assert not list(Path().iterdir())


def test_a_failed_export_leaves_nothing(monkeypatch):
    Path("libproduct.a").symlink_to("/dev/full")
    with pytest.raises(tw.RunError, match="libproduct.a: No space left on device"):
        matmul().export("product", shared=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(tw.RunError, match="`cc`, which is not on the PATH"):
        matmul().export("product")
    assert [path.name for path in Path().iterdir()] == ["libproduct.a"]


def test_save_and_load():
    kernel, a = matmul(), np.ones((200, 64), "float32")
    kernel.save("k")
    for copy in (tw.load("k"), pickle.loads(pickle.dumps(kernel))):
        np.testing.assert_array_equal(copy(a), a @ W.T)
        assert (copy.trace, copy.source()) == (kernel.trace, kernel.source())
    saved = Path("k").read_bytes()
    assert saved == matmul().to_bytes()
    newer = saved[:18] + b"\xff" + saved[19:]
    for data, cause in {saved[:-9]: "cut short", b"": "not a saved", newer: "version 255"}.items():
        Path("k").write_bytes(data)
        with pytest.raises(tw.ArgumentError, match=f"cannot load k: .*{cause}"):
            tw.load("k")


def test_the_cache_keeps_code_and_not_constants(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", "cache")

    def entries():
        return {path: path.stat().st_ino for path in Path("cache").glob("*/*/*")}

    first, stored, a = matmul(), entries(), np.ones((200, 64), "float32")
    second = matmul(-W)
    assert len(stored) == 1 and entries() == stored
    assert (second.trace, second.script()) == (first.trace, first.script())
    np.testing.assert_array_equal(second(a), -first(a))
    for path in stored:
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    np.testing.assert_array_equal(matmul()(a), a @ W.T)
    assert entries() != stored

    tw.compile(from_source(MATMUL))
    tw.compile(from_source(MATMUL), "llvm -mcpu=generic")
    tw.compile(from_source(MATMUL), schedule="none")
    assert "X:" in repr(tw.compile(from_source(MATMUL.replace("A", "X"))))
    assert len(entries()) == 5
