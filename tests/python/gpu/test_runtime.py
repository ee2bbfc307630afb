"""Targets, calls, compilers, saved kernels and the command, for CUDA."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import on_gpu
import pytest

import tilewright as tw
from tilewright import workloads
from tilewright.script import from_source

COMMAND = Path(tw.__file__).with_name("tilewright")
AXPY = """
@T.prim_func
def axpy(by: T.float32, X: T.Buffer((256,), "float32"), Y: T.Buffer((256,), "float32")):
    for b in T.thread_binding(2, "blockIdx.x"):
        for t in T.thread_binding(32, "threadIdx.x"):
            for v in T.vectorized(4):
                Y[b * 128 + t * 4 + v] = X[b * 128 + t * 4 + v] * by + 1
"""
X = np.arange(256, dtype="float32") - 100


def result_of(kernel, *inputs):
    y = tw.cuda.zeros(256)
    kernel(*inputs, y)
    return y.numpy()


def run(*words, **environment):
    """A variable that is None is removed."""
    paths = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    settings = {**os.environ, "PYTHONPATH": paths, **environment}
    settings = {name: str(value) for name, value in settings.items() if value is not None}
    return subprocess.run(words, env=settings, capture_output=True, text=True)


@pytest.fixture(scope="module")
def axpy():
    return tw.compile(from_source(AXPY), "cuda")


@pytest.mark.parametrize(
    ("target", "arch", "multiprocessors", "shared_kb"),
    [
        ("nvidia/nvidia-v100", "sm_70", 80, 96),
        ("nvidia/geforce-rtx-3070", "sm_86", 46, 99),
        ("nvidia/nvidia-h100", "sm_90a", 132, 227),
        ("cuda --arch=sm_75", "sm_75", 46, 64),
        (
            '{"kind": "cuda", "arch": "sm_75", "max_shared_memory_per_block": 49152}',
            "sm_75",
            46,
            48,
        ),
    ],
)
def test_targets(target, arch, multiprocessors, shared_kb):
    gpu = tw._core.gpu_of(target)
    assert (gpu.arch, gpu.shared_per_block >> 10) == (arch, shared_kb)
    assert gpu.multiprocessors == multiprocessors or arch == tw.cuda.device().gpu.arch


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("cuda -arch=hopper", "arch is `hopper`"),
        ("cuda -arch=sm_80;", "arch is `sm_80;`"),
        ("nvidia/unknown", "tag `nvidia/unknown`"),
        ("cuda -compiler=clang", "compiler is `clang`"),
        ("cuda -max_num_threads=-4", "max_num_threads is `-4`"),
        ("rocm", "target `rocm`"),
    ],
)
def test_wrong_targets(target, cause):
    with pytest.raises(tw.ArgumentError, match=cause):
        tw.compile(from_source(AXPY), target)


def test_arrays_copy_in_and_out():
    values = np.arange(24, dtype="int16").reshape(4, 6)[::-1, ::2]
    array = tw.cuda.array(values)
    assert (array.shape, array.dtype, array.device) == ((4, 3), "int16", 0)
    array[1:3].copy_from(values[:2])
    np.testing.assert_array_equal(tw.cuda.array(array).numpy(), values[[0, 0, 1, 3]])
    assert not tw.cuda.zeros((2, 3), "int8x4").numpy().any()
    assert tw.cuda.zeros((0, 3)).numpy().shape == (0, 3)
    with pytest.raises(tw.ArgumentError, match=r"cannot copy int16 of shape \(3, 4\)"):
        array.copy_from(values.T)
    with pytest.raises(tw.ArgumentError, match="there is no CUDA device 99"):
        tw.cuda.zeros(1, device=99)


def test_any_dlpack_producer(axpy):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    np.testing.assert_array_equal(result_of(axpy, 2, Foreign(tw.cuda.array(X))), X * 2 + 1)


def test_an_array_in_the_wrong_memory_is_refused_by_name(axpy):
    with pytest.raises(tw.ArgumentError, match="`X` must be on CUDA device 0, not on the CPU"):
        axpy(2, X, tw.cuda.zeros(256))
    for_cpu = tw.compile(workloads.create_te_workload("NRM", 0))
    with pytest.raises(tw.ArgumentError, match="`A` must be on the CPU, not on CUDA device 0"):
        for_cpu(tw.cuda.zeros((1, 256, 256)), np.zeros(1, "float32"))


def test_a_misaligned_array_runs_the_narrow_variant(axpy):
    x, y = tw.cuda.array(np.r_[X[:1], X]), tw.cuda.zeros(259)
    axpy(2, x[1:], y[2:258])
    np.testing.assert_array_equal(y.numpy(), np.r_[0, 0, X * 2 + 1, 0])


@pytest.mark.parametrize("place", [np.array, tw.cuda.array])
def test_constants_are_copied(place):
    x = place(X)
    kernel = tw.compile(from_source(AXPY), "cuda", constants={"X": x})
    x.copy_from(-X) if isinstance(x, tw.cuda.Array) else x.fill(0)
    np.testing.assert_array_equal(result_of(kernel, 3), X * 3 + 1)


def test_scalars_of_every_width():
    types = ["bool", "int8", "uint16", "int32", "int64", "float16", "bfloat16", "float64"]
    values = [True, -7, 60000, -(2**31), 2**40 + 1, -1.5, 2.0**100, 1 / 3]
    parameters = ", ".join(f"a{i}: T.{name}" for i, name in enumerate(types))
    stores = "".join(f'\n        Out[{i}] = T.Cast("float64", a{i})' for i in range(8))
    program = f"""
@T.prim_func
def main({parameters}, Out: T.Buffer((8,), "float64")):
    for t in T.thread_binding(1, "threadIdx.x"):{stores}
"""
    out = np.zeros(8)
    on_gpu.run(from_source(program), *values, out)
    assert out.tolist() == values


SIZED = """
@T.prim_func
def main(x: T.handle, y: T.handle):
    m, n = T.int32(), T.int32()
    X = T.match_buffer(x, (m, n), "int32")
    Y = T.match_buffer(y, (m, n), "int32")
    Doubled = T.alloc_buffer((m, n), "int32")
    for b in T.thread_binding(m, "blockIdx.x"):
        for t in T.thread_binding(n, "threadIdx.x"):
            Doubled[b, t] = X[b, t] * 2
    for b in T.thread_binding(m, "blockIdx.x"):
        for t in T.thread_binding(n, "threadIdx.x"):
            Y[b, t] = Doubled[m - 1 - b, t]
"""


def test_launches_that_are_empty_or_too_large():
    kernel = tw.compile(from_source(SIZED), "cuda")
    kernel(tw.cuda.zeros((0, 4), "int32"), tw.cuda.zeros((0, 4), "int32"))
    with pytest.raises(tw.RunError, match="1025 threads along x: the device's limit is 1024"):
        kernel(tw.cuda.zeros((1, 1025), "int32"), tw.cuda.zeros((1, 1025), "int32"))


def test_threads_share_a_kernel_with_temporaries():
    kernel = tw.compile(from_source(SIZED), "cuda")

    def is_right(rows):
        x = np.arange(rows * 33, dtype="int32").reshape(rows, 33)
        y = np.zeros_like(x)
        on_gpu.call(kernel, x, y)
        return (y == 2 * x[::-1]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(1, 25)))


def test_shared_memory_beyond_48_kb():
    program = """
@T.prim_func
def main(X: T.Buffer((15360,), "float32"), Y: T.Buffer((15360,), "float32")):
    Stage = T.alloc_buffer((15360,), "float32", scope="shared.dyn")
    for b in T.thread_binding(1, "blockIdx.x"):
        for t in T.thread_binding(256, "threadIdx.x"):
            for i in range(60):
                Stage[i * 256 + t] = X[i * 256 + t]
            for i in range(60):
                Y[i * 256 + t] = Stage[15359 - i * 256 - t]
"""
    x, y = np.arange(15360, dtype="float32"), np.zeros(15360, "float32")
    on_gpu.run(from_source(program), x, y)
    np.testing.assert_array_equal(y, x[::-1])


def test_source_ptx_and_resources(axpy):
    (resources,) = axpy.resources()
    assert resources.kernel in axpy.source() and f".entry {resources.kernel}" in axpy.ptx()
    assert 4 <= resources.registers <= 32 and resources.spill_stores == 0


@pytest.mark.parametrize(
    "options", ["-compiler=nvcc", "-compiler=none", "-arch=sm_75", "-arch=sm_70"]
)
def test_other_compilers_and_architectures_run_here(options):
    if "nvcc" in options and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    kernel = tw.compile(from_source(AXPY), f"cuda {options}")
    np.testing.assert_array_equal(result_of(kernel, 2, tw.cuda.array(X)), X * 2 + 1)


def test_a_kernel_built_with_no_cuda_runs_in_another_process(tmp_path):
    build = f"""
import numpy as np, tilewright as tw
constants = {{"X": np.arange(256, dtype="float32")}}
kernel = tw.compile(tw.script.from_source({AXPY!r}), "cuda", constants=constants)
kernel.save({str(tmp_path / "k")!r})
"""
    hidden = {"TILEWRIGHT_CUDA": None, "CUDA_VISIBLE_DEVICES": "", "TILEWRIGHT_NVRTC": tmp_path}
    done = run(sys.executable, "-c", build, TILEWRIGHT_CACHE="off", **hidden)
    assert done.returncode == 0, done.stderr
    assert b".entry" not in (tmp_path / "k").read_bytes()
    kernel = pickle.loads(pickle.dumps(tw.load(tmp_path / "k")))
    y = tw.cuda.zeros(257)
    for part in (y[:256], y[1:]):
        kernel(2, part)
        np.testing.assert_array_equal(part.numpy(), np.arange(256) * 2 + 1)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("axpy.py").write_text(AXPY)
    np.save("x.npy", X)
    line = [COMMAND, *"run axpy.py --target cuda -i by=2 -i X=x.npy -o Y=y.npy".split()]
    done = run(*line)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load("y.npy"), X * 2 + 1)
    for form, sign in {"--source": "__global__", "--ptx": ".entry", "--resources": "regis"}.items():
        assert sign in run(COMMAND, "show", "axpy.py", "--target", "cuda", form).stdout

    no_device = run(*line, TILEWRIGHT_CUDA=None, CUDA_VISIBLE_DEVICES="").stderr
    assert "NVIDIA driver" in no_device and "TILEWRIGHT_CUDA=simulate" in no_device
    no_compiler = run(*line, TILEWRIGHT_NVRTC=tmp_path, TILEWRIGHT_CACHE="off").stderr
    assert 'pip install "tilewright[cuda]"' in no_compiler
    assert "TILEWRIGHT_CUDA is `yes`" in run(*line, TILEWRIGHT_CUDA="yes").stderr


def test_doctor(tmp_path):
    assert "cuda        works" in run(COMMAND, "doctor").stdout
    done = run(
        COMMAND, "doctor", TILEWRIGHT_CUDA=None, CUDA_VISIBLE_DEVICES="", TILEWRIGHT_NVRTC=tmp_path
    )
    assert done.returncode == 0 and "NVIDIA driver" in done.stdout and "no NVRTC" in done.stdout


def test_a_damaged_or_unwritable_cache_does_no_harm(tmp_path):
    (tmp_path / "axpy.py").write_text(AXPY)
    line = [COMMAND, "show", tmp_path / "axpy.py", "--target", "cuda", "--ptx"]
    right = run(*line, TILEWRIGHT_CACHE=tmp_path / "cache").stdout
    entries = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert entries and ".entry" in right
    for entry in entries:
        entry.write_bytes(entry.read_bytes().replace(b".entry", b".ENTRY"))
    assert run(*line, TILEWRIGHT_CACHE=tmp_path / "cache").stdout == right
    blocked = run(*line, TILEWRIGHT_CACHE=tmp_path / "axpy.py")
    assert blocked.stdout == right and blocked.stderr.count("Not a directory") == 1


@pytest.mark.simulator
def test_the_simulator_gives_no_timings(axpy):
    with pytest.raises(tw.ArgumentError, match="simulator gives no timings"):
        axpy.time(2, tw.cuda.array(X), tw.cuda.zeros(256))
    with pytest.raises(tw.ArgumentError, match="simulator gives no timings"):
        tw.tune(from_source(AXPY), "cuda", trials=1, progress=False)


@pytest.mark.device
def test_timing_and_tuning(axpy):
    y = tw.cuda.zeros(256)
    assert 0 < axpy.time(2, tw.cuda.array(X), y, seconds=0.01) < 1
    np.testing.assert_array_equal(y.numpy(), X * 2 + 1)
    tuned = tw.tune(from_source(SIZED), "cuda", trials=1, progress=False)
    assert 0 < tuned.summary.best_time < 1 and not tuned.summary.rejected
