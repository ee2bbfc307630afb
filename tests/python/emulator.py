"""Runs code for AArch64 under qemu."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

NEON = "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72 -mattr=+neon -num-cores=2"
WITH_DOT_PRODUCTS = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1 -num-cores=2"
COMPILER = "aarch64-linux-gnu-g++"

needs_emulator = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which(COMPILER)),
    reason="needs qemu-user and g++-aarch64-linux-gnu",
)
_folder = tempfile.TemporaryDirectory()


def emulate(*words, cpu="max", **options):
    return subprocess.run(
        ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", *map(str, words)], **options
    )


@functools.cache
def _caller():
    source, program = Path(__file__).with_name("emulated.cpp"), Path(_folder.name, "caller")
    headers = Path(tw._core.__file__).with_name("include")
    flags = ["-std=c++20", "-DFMT_HEADER_ONLY", "-Wl,--no-as-needed", "-lm", "-I", headers]
    subprocess.run([COMPILER, source, "-o", program, *flags], check=True)
    return program


def call(kernel, *arguments, symbols=()):
    """Calls a kernel for any processor. An emulated one has to be told its symbols' values."""
    saved = kernel.to_bytes()
    code = saved[saved.index(b"\x7fELF") :]
    if code[18] != 183:  # EM_AARCH64
        kernel(*arguments)
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code").write_bytes(code)
        arrays = {
            Path(folder, str(i)): it for i, it in enumerate(arguments) if isinstance(it, np.ndarray)
        }
        for path, array in arrays.items():
            path.write_bytes(array.tobytes())
        paths = iter(arrays)
        slots = [next(paths) if isinstance(it, np.ndarray) else it for it in arguments]
        emulate(_caller(), Path(folder, "code"), *slots, *symbols, check=True)
        for path, array in arrays.items():
            array[...] = np.frombuffer(path.read_bytes(), array.dtype).reshape(array.shape)
