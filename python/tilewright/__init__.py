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
    TuneProgress,
    TuningSummary,
    compile,
    interpret,
    peak_flops,
    thread_count,
)
from tilewright.tuning import tune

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
    "TuneProgress",
    "TuningSummary",
    "compile",
    "interpret",
    "ops",
    "peak_flops",
    "schedule",
    "script",
    "te",
    "thread_count",
    "tune",
]
