"""Tensor expressions: each tensor is a formula for one element, in terms of other tensors.

The maths functions of `T` are here too: `te.exp`, `te.if_then_else`, `te.floordiv` and so on.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _core
from tilewright._core import Expr, IterVar, Var, create_prim_func, placeholder, reduce_axis

__all__ = [
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "extern",
    "max",
    "min",
    "placeholder",
    "reduce_axis",
    "size_var",
    "sum",
    "var",
]

Tensor = _core.Buffer
Extent = int | Expr

_T = _core.Builtin(is_tirx=True)


def __getattr__(name: str) -> Any:
    return getattr(_T, name)


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    """A symbol, such as an extent that each call chooses."""
    return Var(name, dtype)


size_var = var


def _axis_names(formula: Callable[..., Any], rank: int) -> list[str]:
    """The formula's own names for the axes. It may take fewer, and leave the rest as `*args`."""
    import inspect  # Slow to import.

    spec = inspect.getfullargspec(formula)
    names = spec.args[1:] if inspect.ismethod(formula) else spec.args
    required = len(names) - len(spec.defaults or ())
    if required > rank or (len(names) < rank and not spec.varargs):
        raise _core.ArgumentError(f"the shape has {rank} axes, but the formula takes {len(names)}")
    return names[:rank] + [f"i{axis}" for axis in range(len(names), rank)]


def compute(
    shape: Extent | Sequence[Extent],
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: dict[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at `i, j, ...` is `fcompute(i, j, ...)`.

    A formula that gives several values makes a tuple of tensors. `varargs_names` names the last
    axes, and `attrs` annotates the block.
    """
    extents = list(shape) if isinstance(shape, Sequence) else [shape]
    names = _axis_names(fcompute, len(extents))
    if varargs_names:
        names[-len(varargs_names) :] = varargs_names
    axes = [_core.spatial_axis(extent, axis) for extent, axis in zip(extents, names, strict=True)]
    outputs = _core.compute(name, tag, axes, fcompute(*(axis.var for axis in axes)), attrs)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def extern(
    shape: Sequence[Any],
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Tensor], list[Tensor]], Any],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    tag: str = "",
    attrs: dict[str, Any] | None = None,
) -> Any:
    """The tensor that the call or statement `fcompute(inputs, outputs)` fills.

    A list of shapes makes a list of tensors. Their type is by default that of the inputs.
    """
    shapes = shape if shape and isinstance(shape[0], Sequence) else [shape]
    if dtype is None and len({tensor.dtype for tensor in inputs}) != 1:
        raise _core.ArgumentError(f"`{name}` needs a `dtype`, since its inputs do not share one")
    given = dtype or inputs[0].dtype
    dtypes = [given] * len(shapes) if isinstance(given, str) else given
    results = [
        _core.declare_buffer(shape=each, dtype=kind, name=name)
        for each, kind in zip(shapes, dtypes, strict=True)
    ]
    code = fcompute(list(inputs), results)
    statement = code if isinstance(code, _core.Stmt) else _core.Evaluate(code)
    outputs = _core.external(name, tag, statement, inputs, results, attrs)
    return outputs[0] if len(outputs) == 1 else outputs


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """Makes a reduction like `sum` from a commutative, associative step and its identity.

    `fidentity` takes the values' types. To reduce several values at once, give the reduction a
    tuple: `fcombine` then takes two tuples, and both functions return one.
    """

    def reduction(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        axes = list(axis) if isinstance(axis, Sequence) else [axis]
        if not all(isinstance(each, IterVar) for each in axes):
            if where is None and init is None and not isinstance(axis, Sequence):
                return fcombine(expr, axis)  # As in `te.max(a, b)`.
            raise _core.ArgumentError(f"`{name}` needs axes from `reduce_axis`, not {axis!r}")
        is_tuple = isinstance(expr, Sequence)
        source = [_T.const(value) for value in (expr if is_tuple else [expr])]
        lhs = [Var(f"x{i}", value.dtype) for i, value in enumerate(source)]
        rhs = [Var(f"y{i}", value.dtype) for i, value in enumerate(source)]
        result = fcombine(lhs, rhs) if is_tuple else fcombine(lhs[0], rhs[0])
        identity = fidentity(*(value.dtype for value in source))
        values = _core.reduce(lhs, rhs, result, identity, source, axes, where, init)
        return tuple(values) if is_tuple else values[0]

    reduction.__name__ = reduction.__qualname__ = name
    return reduction


sum = comm_reducer(lambda x, y: x + y, lambda dtype: _T.const(0, dtype), "sum")
min = comm_reducer(_T.min, _T.max_value, "min")
max = comm_reducer(_T.max, _T.min_value, "max")
