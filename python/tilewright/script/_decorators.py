"""Finds a decorated definition's text and the Python names that it can see."""

import contextlib
import linecache
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

from tilewright import _core

Scopes = list[dict[str, Any]]

# The lines that `linecache` holds for each file, and the same text in the parser's form.
_files: dict[str, tuple[list[str], _core.SourceFile]] = {}


def _read(path: str, module_globals: dict[str, Any]) -> tuple[list[str], _core.SourceFile]:
    linecache.checkcache(path)
    lines = linecache.getlines(path, module_globals)
    if not lines:
        raise _core.ScriptError(
            f"Python keeps no source for {path}: put the script in a file, or use from_source"
        )
    if path not in _files or _files[path][0] is not lines:
        _files[path] = lines, _core.SourceFile(path, "".join(lines))
    return _files[path]


def _closure(function: FunctionType) -> dict[str, Any]:
    names = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The cell is not filled yet.
            names[name] = cell.cell_contents
    return names


def _enclosing(frame: FrameType | None, qualified_name: str) -> Scopes:
    """The locals of the running scopes round a definition.

    A closure lacks the names that only the annotations use.
    """
    outer = qualified_name.split(".")[:-1]
    scopes = []
    while frame and outer:
        if frame.f_code.co_name in outer:
            outer.remove(frame.f_code.co_name)
            scopes.append(dict(frame.f_locals))
        frame = frame.f_back
    return scopes


def _is_module_body(frame: FrameType) -> bool:
    """Whether the frame runs the body of a class that is decorated as a module."""
    code = frame.f_code
    if code.co_name == "<module>" or code.co_flags & _NEW_LOCALS:
        return False
    lines = _read(code.co_filename, frame.f_globals)[0]
    first = lines[code.co_firstlineno - 1].lstrip()
    return first.startswith("@") and "ir_module" in first


_NEW_LOCALS = 0x2  # inspect.CO_NEWLOCALS, without the cost of importing inspect.


def _parse_function(function: FunctionType, decorator: object, frame: FrameType) -> Any:
    if not isinstance(function, FunctionType):
        raise _core.ArgumentError(f"{decorator} decorates a function, not {function!r}")
    if _is_module_body(frame):
        return function  # It is read with its module, whose other functions it may call.
    code = function.__code__
    scopes = [_closure(function), *_enclosing(frame, function.__qualname__), function.__globals__]
    source = _read(code.co_filename, function.__globals__)[1]
    return source.parse(code.co_firstlineno, decorator, scopes)


def _parse_module(body: type, decorator: object, frame: FrameType) -> Any:
    if not isinstance(body, type):
        raise _core.ArgumentError(f"{decorator} decorates a class, not {body!r}")
    lines, source = _read(frame.f_code.co_filename, frame.f_globals)
    members = vars(body)
    if not lines[frame.f_lineno - 1].lstrip().startswith(("@", "class ")):
        # An ordinary call, on a class whose functions have been read one by one.
        return _core.IRModule({k: v for k, v in members.items() if isinstance(v, _core.PrimFunc)})
    closures = [_closure(member) for member in members.values() if isinstance(member, FunctionType)]
    scopes = [*closures, *_enclosing(frame, body.__qualname__), frame.f_globals]
    return source.parse(frame.f_lineno, decorator, scopes)


def decorator_for(builtin: _core.Builtin, doc: str) -> Callable[..., Any]:
    """The Python decorator that stands for `builtin`. It may be given options first."""
    parse: Callable[..., Any] = (
        _parse_module if builtin.__name__ == "ir_module" else _parse_function
    )

    def decorate(definition: Any = None, **options: bool) -> Any:
        configured = builtin(**options)
        if definition is None:
            return lambda definition: parse(definition, configured, sys._getframe(1))
        return parse(definition, configured, sys._getframe(1))

    decorate.__name__ = decorate.__qualname__ = builtin.__name__
    decorate.__doc__ = doc
    vars(decorate)["__tilewright_value__"] = builtin
    return decorate


def function_decorators(namespace: _core.Builtin) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`prim_func` and `macro`, for one spelling of `T`."""
    return (
        decorator_for(namespace.prim_func, "Reads the decorated function as a PrimFunc."),
        decorator_for(namespace.macro, "Makes statements that a script includes by calling them."),
    )
