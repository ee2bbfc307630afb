"""Schedules by hand, and the traces that record them."""

from tilewright._core import (
    IndexMap,
    Instruction,
    InstructionKind,
    LoopRV,
    SBlockRV,
    Schedule,
    ScheduleError,
    StmtSRef,
    TensorIntrin,
    Trace,
)

BlockRV = SBlockRV

#: Sixteen dot products of four uint8 and four int8 values, added to int32 lanes.
VNNI_DOT_16x4_INTRIN = "dot_16x4_vnni"
AVX512_DOT_16x4_INTRIN = "dot_16x4_avx512"

__all__ = [
    "AVX512_DOT_16x4_INTRIN",
    "BlockRV",
    "IndexMap",
    "Instruction",
    "InstructionKind",
    "LoopRV",
    "SBlockRV",
    "Schedule",
    "ScheduleError",
    "StmtSRef",
    "TensorIntrin",
    "Trace",
    "VNNI_DOT_16x4_INTRIN",
]
