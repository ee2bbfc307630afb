"""TVM's ways to compare, walk and make nodes."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright import _core, te
from tilewright._core import Buffer, BufferRegion, Expr, IRModule, PrimFunc, Range, Stmt
from tilewright.schedule import IndexMap

_T = _core.Builtin()
_NUMBERS = (Expr, int, float)


def _difference(a: Any, b: Any, map_free_vars: bool) -> str | None:
    def both(*types: type) -> bool:
        return isinstance(a, types) and isinstance(b, types)

    if both(PrimFunc) or both(IRModule) or both(Stmt):
        return _core.first_inequivalence(a, b)
    if both(*_NUMBERS):
        return _core.first_inequivalence(_T.const(a), _T.const(b), map_free_vars)
    if both(Buffer):
        return _core.first_difference(a, b)
    if both(IndexMap):
        return None if a.is_equivalent_to(b) else "<root>"
    if both(Range):
        return _difference([a.min, a.extent], [b.min, b.extent], map_free_vars)
    if both(BufferRegion):
        return _difference([a.buffer, a.region], [b.buffer, b.region], map_free_vars)
    if both(Mapping) and a.keys() == b.keys():
        return _difference(list(a.values()), [b[key] for key in a], map_free_vars)
    if both(list, tuple) and len(a) == len(b):
        for i, (x, y) in enumerate(zip(a, b, strict=True)):
            if path := _difference(x, y, map_free_vars):
                return path.replace("<root>", f"<root>[{i}]")
        return None
    return None if a == b else "<root>"


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two things are the same, apart from names and from how indices are written."""
    return _difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if path := _difference(lhs, rhs, map_free_vars):
        raise ValueError(f"StructuralEqual check failed at {path}\n\nlhs:\n{lhs}\n\nrhs:\n{rhs}")


def expr_deep_equal(lhs: Expr, rhs: Expr) -> bool:
    """Whether two expressions are the same tree over the same variables."""
    return _core.first_difference(lhs, rhs) is None and structural_equal(lhs, rhs)


def structural_hash(value: Any, map_free_vars: bool = False) -> int:
    return _core.structural_hash(value)


class WalkOrder(enum.IntEnum):
    PREORDER = 0
    POSTORDER = 1


class WalkResult(enum.IntEnum):
    ADVANCE = 0
    SKIP = 1


def _dispatcher(callbacks: Any) -> Callable[[Any], Any]:
    """Calls the first (type, function) pair that fits a node. If none does, gives the node."""
    if callable(callbacks):
        callbacks = (object, callbacks)
    is_pair = len(callbacks) == 2 and callable(callbacks[1])
    pairs = [callbacks] if is_pair else callbacks

    def dispatch(node: Any) -> Any:
        function = next((function for types, function in pairs if isinstance(node, types)), None)
        return node if function is None else function(node)

    return dispatch


def structural_map(root: Any, callbacks: Any = (), *, order: str | WalkOrder = "post") -> Any:
    """Replaces each statement and expression by what its callback returns, children first."""
    if order not in ("post", WalkOrder.POSTORDER):
        raise _core.ArgumentError(f'order is {order!r}, but must be "post"')
    if isinstance(root, list | tuple):
        return [structural_map(item, callbacks) for item in root]
    if isinstance(root, PrimFunc):
        return root.with_body(structural_map(root.body, callbacks))
    return _core.rewrite(root, _dispatcher(callbacks))


def structural_walk(root: Any, callbacks: Any = (), *, order: str | WalkOrder = "post") -> None:
    """Calls back for each statement and expression."""
    dispatch = _dispatcher(callbacks)

    def visit(node: Any) -> bool:
        return dispatch(node) is not WalkResult.SKIP

    start = root.body if isinstance(root, PrimFunc) else root
    if order in ("pre", WalkOrder.PREORDER):
        _core.traverse(start, before=visit)
    else:
        _core.traverse(start, after=visit)


def post_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    _core.traverse(stmt, after=fvisit)


def pre_order_visit(stmt: Any, fvisit: Callable[[Any], Any]) -> None:
    _core.traverse(stmt, before=fvisit)


def verify_well_formed(obj: Any, assert_mode: bool = True) -> bool:
    try:
        _core.verify(obj)
    except _core.ProgramError:
        if assert_mode:
            raise
        return False
    return True


def renew_defs(func: PrimFunc) -> PrimFunc:
    """An equal function that shares no variable or buffer with `func`."""
    return _core.from_source(func.script())


def decl_buffer(
    shape: Any, dtype: Any = None, name: str = "buffer", *, data_alignment: int = -1, **layout: Any
) -> Buffer:
    return _core.declare_buffer(shape=shape, dtype=dtype, name=name, align=data_alignment, **layout)


def convert(value: Any) -> Any:
    """Numbers become constants. Anything else is usable as it is."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [convert(item) for item in value]
    return te.const(value) if isinstance(value, int | float) else value
