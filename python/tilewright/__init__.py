"""A tensor-program compiler and auto-tuner."""

from tilewright._core import (
    ArgumentError,
    Error,
    InternalError,
    ProgramError,
    RunError,
    ScheduleError,
    ScriptError,
    interpret,
)

__all__ = [
    "ArgumentError",
    "Error",
    "InternalError",
    "ProgramError",
    "RunError",
    "ScheduleError",
    "ScriptError",
    "interpret",
]
