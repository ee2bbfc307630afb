"""Plain loops, einsum, new outputs and C libraries, on a GPU."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import on_gpu
import pytest
import test_plain_loops as plain
from test_einsum import operands_for
from test_runtime import AXPY, X

import tilewright as tw
from tilewright.script import from_source


@pytest.mark.parametrize("name", [*plain.SCHEDULED, *plain.KEPT])
def test_plain_loops(name):
    plain.check(plain.program((plain.SCHEDULED | plain.KEPT)[name]), "cuda", on_gpu.call)


def test_a_guarded_sum_of_a_whole_array():
    body = """
        for i, j in T.grid(20, 20):
            if i > 1:
                C[0] += A[i, j]"""
    plain.check(plain.program(body, "int32", A=(20, 20), C=(1,)), "cuda", on_gpu.call)


@pytest.mark.parametrize(
    ("subscripts", "dtype"),
    [
        ("bij,bjk->bik", "float16"),
        ("ij,kj,kl->li", "float32"),
        ("iji", "int32"),
        ("i,i", "float64"),
    ],
)
def test_einsum(subscripts, dtype):
    operands = operands_for(subscripts, dtype)
    result = tw.einsum(subscripts, *map(tw.cuda.array, operands))
    np.testing.assert_array_equal(result.numpy(), np.einsum(subscripts, *operands))


def test_new_outputs_are_on_the_device():
    kernel = tw.compile(from_source(AXPY), "cuda")
    np.testing.assert_array_equal(kernel(2, tw.cuda.array(X)).numpy(), X * 2 + 1)
    with pytest.raises(tw.ArgumentError, match="`X1` must be on CUDA device 0"):
        tw.einsum("i,i", tw.cuda.array(X), X)


@pytest.mark.device
@pytest.mark.parametrize("package", ["torch", "cupy"])
def test_frameworks_get_their_own_arrays(package):
    module = pytest.importorskip(package)
    a, b = operands_for("ji,jk")
    x, y = (module.from_dlpack(tw.cuda.array(it)) for it in (a, b))
    result = tw.einsum("ij,jk", x.T, y[:, 1::2])
    assert type(result) is type(x) and result.tolist() == (a.T @ b[:, 1::2]).tolist()
    if package == "cupy":
        assert tw.einsum("ji,jk", x[::-1], y).tolist() == (a[::-1].T @ b).tolist()
    else:
        axpy = tw.compile(from_source(AXPY), "cuda").as_torch_op("axpy")
        module.library.opcheck(axpy, (2.0, module.tensor(X).cuda()))
        assert axpy(2.0, module.tensor(X).cuda()).tolist() == (X * 2 + 1).tolist()


@pytest.mark.device
def test_an_exported_shared_library(tmp_path):
    torch = pytest.importorskip("torch")
    kernel = tw.compile(from_source(AXPY), "cuda", constants={"X": X})
    axpy = ctypes.CDLL(kernel.export(tmp_path / "axpy")[-1]).axpy
    axpy.argtypes = [ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        y = torch.zeros(257, device="cuda")
        for part in (y[:256], y[1:]):
            assert axpy(3, part.data_ptr(), stream.cuda_stream) == 0
            assert part.tolist() == (X * 3 + 1).tolist()


@pytest.mark.simulator
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_an_exported_static_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tw.compile(from_source(AXPY), "cuda", constants={"X": X}).export("axpy", shared=False)
    Path("main.cc").write_text(r"""
#include <cstdio>
#include "axpy.h"
namespace tilewright::simulator { float* allocate(int64_t bytes); }
int main() {
  float* y = tilewright::simulator::allocate(257 * 4);
  for (int shift = 0; shift < 2; ++shift) {
    const int status = axpy(3 + shift, y + shift, nullptr);
    std::printf("%d %g ", status, y[255 + shift]);
  }
  std::printf("%d", axpy(1, y + 4, nullptr));
}
""")
    subprocess.run(["c++", "main.cc", "libaxpy.a"], check=True)
    assert subprocess.check_output("./a.out").split() == [b"0", b"466", b"0", b"621", b"-2"]
