"""A tensor-program compiler and auto-tuner."""

from tilewright import ops, script, te
from tilewright._core import (
    ArgumentError,
    Error,
    InternalError,
    IRModule,
    PrimFunc,
    ProgramError,
    RunError,
    ScheduleError,
    ScriptError,
    interpret,
)

__all__ = [
    "ArgumentError",
    "Error",
    "IRModule",
    "InternalError",
    "PrimFunc",
    "ProgramError",
    "RunError",
    "ScheduleError",
    "ScriptError",
    "interpret",
    "ops",
    "script",
    "te",
]
