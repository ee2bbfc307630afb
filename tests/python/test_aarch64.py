"""Targets for AArch64, the code for NEON, and exporting it. Its values are tested with x86's."""

import platform
import re
import subprocess
from pathlib import Path

import emulator
import numpy as np
import pytest
from emulator import NEON, WITH_DOT_PRODUCTS, emulate, needs_emulator

import tilewright as tw
from tilewright import ops, te, workloads
from tilewright.script import from_source

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it is not foreign here")

ARM = "llvm -mtriple=aarch64-linux-gnu"
MATMUL = te.create_prim_func(workloads.matmul(37, 71, 29))


def bytes_matmul():
    a, b = te.placeholder((24, 64), "int8", "A"), te.placeholder((64, 32), "int8", "B")
    return te.create_prim_func([a, b, ops.matmul(a, b, out_dtype="int32")])


def busiest_loop(kernel):
    """The instructions of the innermost loop that has the most multiply-adds."""
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:[\t ].*\n)*?)\tb\.\w+\t\1$", kernel.source(), re.M)
    body = max((body for _, body in loops), key=lambda body: body.count("fmla"))
    return [line for line in map(str.strip, body.splitlines()) if not line.startswith("//")]


@pytest.mark.parametrize(
    "target, has_dot_products",
    [
        (ARM, False),
        (ARM + " -device=arm_cpu -mattr=+neon,+v8.2a,+dotprod", True),
        (ARM + " -mattr=+v8.4a", True),
        (ARM + " -mcpu=neoverse-n1", True),
        (ARM + " -mcpu=neoverse-v2 -mattr=-dotprod,-i8mm", False),
        ({"kind": "llvm", "mtriple": "aarch64-none-linux-gnu", "mattr": ["+dotprod"]}, True),
        ("raspberry-pi/4b-aarch64", False),
    ],
)
def test_each_form_of_target(target, has_dot_products):
    source = tw.compile(bytes_matmul(), target).source()
    assert ("sdot" in source) == has_dot_products
    assert re.search(r"\bv\d+\.4s", source) and not re.search(r"\bz\d+\.", source)


@pytest.mark.parametrize(
    "target, message",
    [
        ("llvm -mcpu=neoverse-n1", "needs -mtriple=aarch64-linux-gnu"),
        (ARM + " -mcpu=haswell", "`haswell`, is not an AArch64 processor"),
        (ARM + " -mcpu=native", "`native`, is not an AArch64 processor"),
        (ARM + " -mattr=+avx2", r"mattr has `\+avx2`"),
        (ARM + " -mattr=-neon", "must have NEON"),
        ("llvm -mattr=+neon", r"mattr has `\+neon`"),
        ("llvm -mtriple=arm64-apple-darwin", "only x86_64-linux-gnu and aarch64-linux-gnu"),
        ("llvm -mtriple=armv7l-linux-gnueabihf", "only x86_64-linux-gnu and aarch64-linux-gnu"),
    ],
)
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(tw.ArgumentError, match=message):
        tw.compile(MATMUL, target)


@pytest.mark.parametrize(
    "target, reason",
    [
        (NEON, "the target is AArch64, and this processor is x86-64"),
        ("llvm -mcpu=diamondrapids -mattr=+xop", "and this processor does not"),
    ],
)
def test_code_for_another_processor_is_not_run(target, reason, tmp_path):
    kernel = tw.compile(MATMUL, target, constants={"B": np.ones((29, 71), "float32")})
    a, c = np.ones((37, 29), "float32"), np.ones((37, 71), "float32")
    for use in (
        lambda: kernel(a, c),
        lambda: kernel(a),
        lambda: kernel.time(a, c),
        lambda: tw.compile(MATMUL, target, algebraic=True).error,
        lambda: tw.tune(MATMUL, target, trials=2),
        lambda: tw.Kernel.from_bytes(kernel.to_bytes()),
    ):
        with pytest.raises(tw.ArgumentError, match=reason):
            use()
    kernel.report(tmp_path / "report.html")
    assert reason in (tmp_path / "report.html").read_text()


def test_an_intrinsic_of_another_processor_is_refused():
    func = from_source("""
@T.prim_func
def main(A: T.Buffer((16,), "int8"), C: T.Buffer((4,), "int32")):
    C[0:4] = T.call_llvm_pure_intrin("int32x4", "llvm.aarch64.neon.sdot", C[0:4], A[0:16], A[0:16])
""")
    assert "sdot" in tw.compile(func, WITH_DOT_PRODUCTS).source()
    for target in ("cpu", NEON):
        with pytest.raises(tw.ProgramError, match="needs dotprod"):
            tw.compile(func, target)


@pytest.mark.parametrize(
    "tensors",
    [workloads.matmul(96, 128, 64), workloads.conv2d_nhwc(1, 14, 14, 32, 64, 3, 1, 1)],
    ids=["matmul", "convolution"],
)
def test_a_tile_multiplies_by_element_and_does_not_spill(tensors):
    loop = busiest_loop(tw.compile(te.create_prim_func(tensors), NEON))
    by_element = [it for it in loop if re.match(r"fmla\t.*\.s\[\d\]", it)]
    assert len(by_element) >= max(16, len(loop) / 2), "\n".join(loop)
    assert not [it for it in loop if re.match(r"st|ld\w+\t[qds]\d.*\[sp", it)], "\n".join(loop)


def test_a_constant_mask_needs_no_branch():
    x = te.placeholder((7,), name="X")
    func = te.create_prim_func([x, te.compute((7,), lambda i: x[i] + 1)])
    source = tw.compile(func, NEON).source()
    assert source.count("fadd") == 2 and not re.search(r"\t(b\.|[ct]bn?z)", source)


@needs_emulator
def test_a_symbolic_matmul_serves_every_size():
    kernel = tw.compile(te.create_prim_func(workloads.matmul(*map(te.var, "mnk"))), NEON)
    rng = np.random.default_rng(0)
    for m, n, k in [(1, 1, 1), (7, 65, 3), (50, 18, 70)]:
        a, b = (rng.integers(-9, 9, shape).astype("float32") for shape in ((m, k), (k, n)))
        out = np.full((m, n), np.nan, "float32")
        emulator.call(kernel, a, b, out, symbols=(m, k, n))
        np.testing.assert_array_equal(out, a @ b)


PROGRAM = r"""
#include <stdio.h>
#include "product.h"
#include "bytes.h"
static float a[200 * 64], c[200 * 96];
static int8_t x[64 * 32];
static int32_t y[24 * 32];
int main(void) {
  for (int i = 0; i < 200 * 64; ++i) a[i] = (float)(i % 5);
  for (int i = 0; i < 64 * 32; ++i) x[i] = -3;
  int first = product(a, c), second = bytes(x, x, y);
  printf("%d %g %d %d", first, c[199 * 96 + 95], second, y[24 * 32 - 1]);
  return 0;
}
"""


@needs_emulator
def test_a_c_program_links_exported_kernels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = (np.arange(64 * 96, dtype="float32") % 7).reshape(64, 96)
    func = te.create_prim_func(workloads.matmul(200, 96, 64))
    tw.compile(func, NEON, constants={"B": weights}).export("product", shared=False)
    tw.compile(bytes_matmul(), WITH_DOT_PRODUCTS).export("bytes")
    assert "AArch64 neoverse-v1" in Path("bytes.h").read_text()
    Path("main.c").write_text(PROGRAM)
    last = (np.arange(199 * 64, 200 * 64) % 5) @ weights[:, 95]
    for library in ("libbytes.a", "libbytes.so"):
        words = ["main.c", "libproduct.a", library, "-lm", "-pthread", "-Wl,-rpath,$ORIGIN"]
        subprocess.run(["aarch64-linux-gnu-gcc", *words], check=True)
        for cpu, rest in {"max": [0, 64 * 9], "cortex-a53": [-3, 0]}.items():
            printed = emulate("./a.out", cpu=cpu, check=True, capture_output=True).stdout
            assert list(map(float, printed.split())) == [0, last, *rest]


def test_exporting_names_the_compiler_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TILEWRIGHT_CACHE", "off")
    with pytest.raises(tw.RunError, match=r"install g\+\+-aarch64-linux-gnu"):
        tw.compile(MATMUL, NEON).export(tmp_path / "product", shared=False)
    assert not list(tmp_path.iterdir())
