"""`T`, in which `T.alloc_buffer` gives the enclosing block a buffer, and `x = e` binds a name."""

from typing import Any

from tilewright._core import Builtin
from tilewright.script._decorators import function_decorators

__tilewright_value__ = Builtin()

prim_func, macro = function_decorators(__tilewright_value__)
inline = macro


def __getattr__(name: str) -> Any:
    return getattr(__tilewright_value__, name)
