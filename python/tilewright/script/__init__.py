"""TVMScript: programs written in Python's syntax.

from tilewright.script import tir as T, ir as I
"""

import os
from typing import Any

from tilewright import _core
from tilewright.script import ir, tir, tirx
from tilewright.script.ir import ir_module

__all__ = ["from_file", "from_source", "ir", "ir_module", "tir", "tirx"]


def from_source(text: str, extra_vars: dict[str, Any] | None = None) -> Any:
    """The function or module in `text`, or a module of its functions if there are several.

    The text is read as data, and is never executed. It may use the objects in `extra_vars`.
    """
    return _core.from_source(text, extra_vars)


def from_file(path: str | os.PathLike[str]) -> _core.IRModule:
    """The module in a file, or a module of its functions. The file is never executed."""
    return _core.parse_module_file(os.fspath(path))
