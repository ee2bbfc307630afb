"""Operators that compute each element from the matching elements of their operands."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright._core import ArgumentError, Expr
from tilewright.script import tir as T
from tilewright.te import Tensor


def axis_names(rank: int, prefix: str = "ax") -> list[str]:
    return [f"{prefix}{axis}" for axis in range(rank)]


def tensor_of(shape: Sequence[Any], formula: Callable[..., Any], name: str) -> Tensor:
    """`te.compute`, with axes named ax0, ax1, ..."""
    return te.compute(shape, formula, name, varargs_names=axis_names(len(shape)))


def broadcast_shape(*shapes: Sequence[Expr]) -> list[Expr]:
    """NumPy's rule: axes line up from the last, and an extent of 1 stretches."""
    result: list[Expr] = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [shape[axis] for shape in shapes if len(shape) >= -axis]
        extent = next((extent for extent in extents if extent != 1), extents[0])
        if any(other != 1 and other != extent for other in extents):
            raise ArgumentError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
        result.append(extent)
    return result


def stretched(shape: Sequence[Expr], full: Sequence[Expr], index: Sequence[Expr]) -> list[Any]:
    """Where `index`, of the shape `full`, falls in an operand that was broadcast from `shape`."""
    skip = len(full) - len(shape)
    return [i if a == b else 0 for a, b, i in zip(shape, full[skip:], index[skip:], strict=True)]


def broadcasting(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Lifts a function of values to one of tensors, any of which may be a scalar."""

    def apply(*operands: Any) -> Any:
        shapes = [x.shape for x in operands if isinstance(x, Tensor)]
        if not shapes:
            return function(*operands)
        shape = broadcast_shape(*shapes)

        def element(x: Any, index: Sequence[Expr]) -> Any:
            return x[stretched(x.shape, shape, index)] if isinstance(x, Tensor) else x

        return tensor_of(shape, lambda *i: function(*(element(x, i) for x in operands)), name)

    return apply


def mapped(function: Callable[[Expr], Any]) -> Callable[[Tensor], Tensor]:
    """Lifts a function of one value to one of a tensor."""
    return lambda x: te.compute(x.shape, lambda *i: function(x[i]))


add = broadcasting(operator.add, "T_add")
subtract = broadcasting(operator.sub, "T_subtract")
multiply = broadcasting(operator.mul, "T_multiply")
divide = broadcasting(te.div, "T_divide")
floor_divide = broadcasting(operator.floordiv, "T_floor_divide")
floor_mod = broadcasting(operator.mod, "T_floor_mod")
power = broadcasting(te.power, "T_power")
maximum = broadcasting(te.max, "T_maximum")
minimum = broadcasting(te.min, "T_minimum")
where = broadcasting(te.Select, "T_where")

identity = mapped(operator.pos)
negative = mapped(operator.neg)
absolute = mapped(te.abs)
exp = mapped(te.exp)
log = mapped(te.log)
sqrt = mapped(te.sqrt)
rsqrt = mapped(te.rsqrt)
erf = mapped(te.erf)
sin = mapped(te.sin)
cos = mapped(te.cos)
floor = mapped(te.floor)
ceil = mapped(te.ceil)
tanh = mapped(te.tanh)
sigmoid = mapped(te.sigmoid)
relu = mapped(lambda x: te.max(x, 0))


def _overload(name: str, on_values: Callable[..., Any], on_tensors: Callable[..., Any]) -> None:
    """Gives tensors an operator. One with no axes is a value when it meets an expression."""

    def apply(tensor: Tensor, other: Any, order: int) -> Any:
        if tensor.ndim == 0 and isinstance(other, Expr):
            return on_values(*[tensor[()], other][::order])
        return on_tensors(*[tensor, other][::order])

    setattr(Tensor, f"__{name}__", lambda tensor, other: apply(tensor, other, 1))
    setattr(Tensor, f"__r{name}__", lambda tensor, other: apply(tensor, other, -1))


_overload("add", operator.add, add)
_overload("sub", operator.sub, subtract)
_overload("mul", operator.mul, multiply)
_overload("truediv", operator.truediv, divide)


@mapped
def silu(x: Expr) -> Expr:
    return x * te.sigmoid(x)


@mapped
def gelu(x: Expr) -> Expr:
    return x * 0.5 * (1 + te.erf(x * 0.5**0.5))


@mapped
def tf32(x: Expr) -> Expr:
    """Clears the 13 low bits of a float32. A GPU's matrix units can multiply what is left."""
    return T.reinterpret("float32", T.reinterpret("uint32", x) & T.uint32(0xFFFFE000))


def cast(x: Tensor, dtype: str) -> Tensor:
    return mapped(lambda value: value.astype(dtype))(x)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    return mapped(lambda value: te.max(te.min(value, a_max), a_min))(x)


def leaky_relu(x: Tensor, alpha: float) -> Tensor:
    return mapped(lambda value: te.Select(te.const(0, x.dtype) < value, value, value * alpha))(x)


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Tensor:
    return te.compute(x.shape, lambda *i: te.Select(x[i] > 0, x[i], x[i] * slope[i[axis]]))


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    return mapped(lambda v: te.Select(v * beta > threshold, v, te.log1p(te.exp(v * beta)) / beta))(
        x
    )


def full(shape: Sequence[Any], dtype: str, fill_value: Any) -> Tensor:
    return tensor_of(shape, lambda *_: te.const(fill_value, dtype), "T_full")
