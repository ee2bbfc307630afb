"""What happens to the model's pick when the assembler or the device finds fault with it."""

import os
import shutil
import subprocess
import sys

import pytest

import tilewright as tw
from tilewright import ops, te

# It compiles a product, runs it, and says whether the values are right and what computed them.
PRODUCT = """
import numpy as np
import tilewright as tw
from tilewright import ops, te

a, b = te.placeholder((64, 64), "float16"), te.placeholder((64, 128), "float16")
func = te.create_prim_func([a, b, ops.matmul(a, b, out_dtype="float32")])
kernel = tw.compile(func, "cuda -arch=sm_80 -multiprocessors=1 -compiler=nvcc")
rng = np.random.default_rng(0)
x, y = (rng.integers(-3, 4, s).astype("float16") for s in ((64, 64), (64, 128)))
z = kernel(tw.cuda.array(x), tw.cuda.array(y)).numpy()
print(np.array_equal(z, x.astype("float32") @ y.astype("float32")), "mma.sync" in kernel.source())
"""

# Stands for a device on which ldmatrix does not transpose: in the first kernel, or in all of them.
FAULTY_NVCC = """#!/bin/sh
if [ -f "$1" ]; then
  cp -n "$1" {first}
  if {is_faulty}; then sed -i 's/x4.trans/x4/' "$1"; fi
fi
exec {nvcc} "$@"
"""


@pytest.fixture
def run_product(tmp_path):
    if not (nvcc := shutil.which("nvcc")):
        pytest.skip("needs nvcc")

    def run(check, everywhere=False):
        first, mock = tmp_path / "first.cu", tmp_path / "nvcc"
        is_faulty = "true" if everywhere else f'cmp -s "$1" {first}'
        mock.write_text(FAULTY_NVCC.format(first=first, is_faulty=is_faulty, nvcc=nvcc))
        mock.chmod(0o755)
        settings = {
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "TILEWRIGHT_CACHE": str(tmp_path / "cache"),
            "TILEWRIGHT_CUDA_CHECK": check,
        }
        done = subprocess.run(
            [sys.executable, "-c", PRODUCT],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout.split(), done.stderr

    return run


@pytest.mark.simulator
def test_a_wrong_pick_gives_way_to_the_next(run_product):
    assert run_product("never") == (["False", "True"], "")
    outcome, told = run_product("always")
    assert outcome == ["True", "True"]
    assert "failed its check" in told and "a later one is used instead" in told
    assert run_product("always") == (["True", "True"], "")


@pytest.mark.simulator
def test_a_wrong_family_is_given_up(run_product):
    outcome, told = run_product("always", everywhere=True)
    assert outcome == ["True", "False"] and "failed its check" in told


@pytest.mark.filterwarnings("error")
def test_a_right_pick_is_kept_in_silence(monkeypatch):
    x = te.placeholder((24, 200))
    func = te.create_prim_func([x, ops.softmax(x)])
    unchecked = tw.compile(func, "cuda").source()
    monkeypatch.setenv("TILEWRIGHT_CUDA_CHECK", "always")
    assert tw.compile(func, "cuda").source() == unchecked


@pytest.mark.simulator
def test_a_program_that_random_data_does_not_suit_is_kept(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_CHECK", "always")
    x, at = te.placeholder((40,)), te.placeholder((300,), "int32")
    func = te.create_prim_func([x, at, te.compute((300,), lambda i: x[at[i] - 1000])])
    with pytest.warns(match="could not be checked"):
        assert "threadIdx" in tw.compile(func, "cuda").source()


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_CHECK", "yes")
    x = te.placeholder((8,))
    with pytest.raises(tw.ArgumentError, match="expected `unproven`, `always` or `never`"):
        tw.compile(te.create_prim_func([x, ops.relu(x)]), "cuda")


@pytest.mark.parametrize(
    "arch, data, filters, stride",
    [
        ("sm_90a", (32, 28, 28, 16), (5, 5, 16, 24), 1),
        ("sm_80", (1, 14, 14, 128), (3, 3, 128, 24), 2),
    ],
)
def test_a_pick_that_spills_is_passed_over(arch, data, filters, stride):
    x, w = te.placeholder(data), te.placeholder(filters)
    y = ops.conv(x, w, stride, filters[0] // 2, data_layout="NHWC")
    kernel = tw.compile(te.create_prim_func([x, w, y]), f"cuda -arch={arch}")
    assert "unroll" in kernel.trace  # The plain schedule has none.
    assert not any(each.spill_stores for each in kernel.resources())
