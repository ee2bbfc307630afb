"""Schedules by hand, and the traces that record them."""

from tilewright._core import (
    Dependency,
    DepKind,
    Expr,
    IndexMap,
    Instruction,
    InstructionKind,
    LoopRV,
    SBlockRV,
    SBlockScope,
    Schedule,
    ScheduleError,
    ScheduleLookupError,
    StmtSRef,
    TensorIntrin,
    Trace,
)

BlockRV = SBlockRV
ExprRV = Expr
#: A schedule keeps no state apart from its program.
ScheduleState = Schedule

#: Sixteen dot products of four uint8 and four int8 values, added to int32 lanes.
VNNI_DOT_16x4_INTRIN = "dot_16x4_vnni"
AVX512_DOT_16x4_INTRIN = "dot_16x4_avx512"

__all__ = [
    "AVX512_DOT_16x4_INTRIN",
    "BlockRV",
    "DepKind",
    "Dependency",
    "ExprRV",
    "IndexMap",
    "Instruction",
    "InstructionKind",
    "LoopRV",
    "SBlockRV",
    "SBlockScope",
    "Schedule",
    "ScheduleError",
    "ScheduleLookupError",
    "ScheduleState",
    "StmtSRef",
    "TensorIntrin",
    "Trace",
    "VNNI_DOT_16x4_INTRIN",
]
