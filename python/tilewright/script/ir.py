"""`I`, for modules of several functions."""

from tilewright._core import Builtin
from tilewright.script._decorators import decorator_for

__tilewright_value__ = Builtin()

ir_module = decorator_for(
    __tilewright_value__.ir_module, "Reads the decorated class as an IRModule."
)
module_attrs = __tilewright_value__.module_attrs
meta_var = __tilewright_value__.meta_var
Range = __tilewright_value__.Range
