"""The targets whose code this machine can run, one for each width of vector, and emulate."""

import platform
from pathlib import Path

import pytest
from emulator import NEON, needs_emulator

FLAGS = Path("/proc/cpuinfo").read_text().split()
AVX2 = "llvm -mcpu=haswell"

TARGETS = ["cpu", "llvm -mcpu=generic"]
if "avx2" in FLAGS:
    TARGETS.append(AVX2)

# For `emulator.call`.
ALL_TARGETS = list(TARGETS)
if platform.machine() != "aarch64":
    ALL_TARGETS.append(pytest.param(NEON, marks=needs_emulator, id="neon"))
