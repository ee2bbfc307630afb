"""The targets whose code this machine can run, one for each width of vector."""

from pathlib import Path

TARGETS = ["cpu", "llvm -mcpu=x86-64"]
if "avx2" in Path("/proc/cpuinfo").read_text().split():
    TARGETS.append("llvm -mcpu=haswell")
