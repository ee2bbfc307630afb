"""A tensor-program compiler and auto-tuner."""

from tilewright import ops, schedule, script, te
from tilewright._core import (
    ArgumentError,
    Error,
    InternalError,
    IRModule,
    Kernel,
    PrimFunc,
    ProgramError,
    RunError,
    Schedule,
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
    "Schedule",
    "ScheduleError",
    "ScriptError",
    "TuningSummary",
    "interpret",
    "ops",
    "schedule",
    "script",
    "te",
    "thread_count",
]
