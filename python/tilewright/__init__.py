"""A tensor-program compiler and auto-tuner."""

from tilewright import ops, script, te
from tilewright._core import (
    ArgumentError,
    Error,
    InternalError,
    IRModule,
    Kernel,
    PrimFunc,
    ProgramError,
    RunError,
    ScheduleError,
    ScriptError,
    TuningSummary,
    interpret,
    thread_count,
)

__all__ = [
    "ArgumentError",
    "Error",
    "IRModule",
    "InternalError",
    "Kernel",
    "PrimFunc",
    "ProgramError",
    "RunError",
    "ScheduleError",
    "ScriptError",
    "TuningSummary",
    "interpret",
    "ops",
    "script",
    "te",
    "thread_count",
]
