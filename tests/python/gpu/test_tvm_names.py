"""CUDA under TVM's names."""

import shutil

import numpy as np
import pytest
from test_runtime import AXPY, X

from tilewright import tvm


def result_of(module):
    y = tvm.runtime.empty((256,), "float32", tvm.cuda())
    module(2.0, tvm.runtime.tensor(X, tvm.device("cuda", 0)), y)
    return y.numpy()


def test_device_queries():
    device, nvcc = tvm.cuda(0), tvm.support.nvcc
    assert device.exist and not tvm.cuda(99).exist and tvm.cuda(99).compute_version is None
    assert (device.warp_size, device.max_thread_dimensions) == (32, [1024, 1024, 64])
    assert nvcc.have_fp16(device.compute_version) and not nvcc.have_bf16("7.5")
    assert tvm.testing.env.has_cuda() and not tvm.testing.device_enabled("rocm")
    assert tvm.testing.env.has_cuda_compute(7) and not tvm.testing.env.has_cuda_compute(99)
    assert tvm.target.Target("nvidia/nvidia-a100").arch == "sm_80"


def test_tensors_of_vectors_copy_their_bits():
    bits = np.arange(0x3F80, 0x3F8C, dtype="uint16").reshape(3, 4)
    vectors = tvm.runtime.empty((3,), "bfloat16x4", tvm.cuda()).copyfrom(bits)
    assert vectors.numpy()[0, 0] == 1
    back = tvm.runtime.empty((3, 4), "uint16", tvm.cuda()).copyfrom(vectors)
    np.testing.assert_array_equal(back.copyto(tvm.cpu()).numpy(), bits)


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_registered_compiler_makes_the_code(compiler):
    if compiler == "nvcc" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    name, nvcc = "tvm_callback_cuda_compile", tvm.support.nvcc

    def rounding_down(code):
        changed = code.replace("threadIdx.x", "(threadIdx.x % 16)")
        return nvcc.compile_cuda(changed, target_format="cubin", compiler=compiler)

    tvm.register_global_func(name, rounding_down, override=True)
    try:
        module = tvm.compile(tvm.script.from_source(AXPY), target="cuda")
    finally:
        tvm.register_global_func(name, nvcc.tvm_callback_cuda_compile, override=True)
    assert "__global__" in module.mod.imports[0].inspect_source()
    np.testing.assert_array_equal(result_of(module), (X * 2 + 1) * (np.arange(256) % 128 < 64))


def test_export_and_load_with_only_source(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")
    target = tvm.target.Target({"kind": "cuda", "mcpu": "unused"}, host="c")
    tvm.compile(tvm.script.from_source(AXPY), target).export_library(tmp_path / "axpy.so")
    assert b".entry" not in (tmp_path / "axpy.so").read_bytes()
    loaded = tvm.runtime.load_module(tmp_path / "axpy.so")
    np.testing.assert_array_equal(result_of(loaded["axpy"]), X * 2 + 1)
