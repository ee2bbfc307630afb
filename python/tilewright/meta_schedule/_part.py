"""What rules, postprocessors and mutators have in common."""

import copy
from typing import TYPE_CHECKING, Any, TypeVar

from tilewright._core import ArgumentError, IRModule, PrimFunc

if TYPE_CHECKING:
    from tilewright.meta_schedule.tune_context import TuneContext

T = TypeVar("T")


def derived_object(cls: T) -> T:
    """TVM marks a user's subclass with this. Here it needs no mark."""
    return cls


def as_module(program: PrimFunc | IRModule) -> IRModule:
    """A lone function becomes "main"."""
    if isinstance(program, PrimFunc):
        attributes = {"global_symbol": "main", "tirx.noalias": True}
        return IRModule({"main": program.with_attr(attributes)})
    if not isinstance(program, IRModule):
        raise ArgumentError(f"expected a PrimFunc or an IRModule, not {type(program).__name__}")
    functions = list(program.functions.values())
    return IRModule({"main": functions[0]}) if len(functions) == 1 else program


class Part:
    """It is native if it has `_native`, and else a user's subclass that defines `apply`."""

    _native: Any = None
    _context: "TuneContext | None" = None

    def _initialize_with_tune_context(self, context: "TuneContext") -> None:
        """Called before it is applied, with the program and the target."""
        self._context = context

    @property
    def _target(self) -> object:
        return self._context.target or "cpu" if self._context else "cpu"

    def _as(self, native_type: Any) -> Any:
        return self._native or native_type(type(self).__name__, self.apply)  # type: ignore[attr-defined]

    def _own_native(self) -> Any:
        if not self._native:
            raise NotImplementedError(f"{type(self).__name__} must define `apply`")
        return self._native

    def clone(self) -> Any:
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"meta_schedule.{type(self).__name__}"


def wrap(native: Any, classes: dict[str, Any]) -> Any:
    """An object of the class that is named as `native` is."""
    part = object.__new__(classes[native.name])
    part._native = native
    return part
