"""`T`, in today's spelling: `T.alloc_buffer` is a statement, and `x = e` makes a variable."""

from typing import Any

from tilewright._core import Builtin
from tilewright.script._decorators import function_decorators

__tilewright_value__ = Builtin(is_tirx=True)

prim_func, macro = function_decorators(__tilewright_value__)
inline = macro


def __getattr__(name: str) -> Any:
    return getattr(__tilewright_value__, name)
