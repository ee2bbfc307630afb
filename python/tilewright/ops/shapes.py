"""Operators that move elements without changing them."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright import te
from tilewright._core import ArgumentError, Expr, IntImm
from tilewright.ops.elementwise import broadcast_shape, stretched, tensor_of
from tilewright.te import Tensor


def checked_axes(axis: int | Sequence[int] | None, rank: int) -> list[int]:
    """One axis, several or all, counted from the front."""
    given = range(rank) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = [int(each) % rank for each in given if -rank <= each < rank]
    if len(set(axes)) != len(given):
        raise ArgumentError(f"{axis} does not name different axes of a tensor that has {rank}")
    return axes


def check_same(what: str, a: Any, b: Any) -> None:
    """Extents that are both constant must agree. The compiler checks the bounds of the others."""
    if isinstance(a, int | IntImm) and isinstance(b, int | IntImm) and a != b:
        raise ArgumentError(f"{what} differ: {a} and {b}")


def pad(
    data: Tensor,
    pad_before: Sequence[Any],
    pad_after: Sequence[Any] | None = None,
    pad_value: Any = 0,
    name: str = "PadInput",
    attrs: dict[str, Any] | None = None,
) -> Tensor:
    """`data` with `pad_value` round it. Without `pad_after`, both sides get `pad_before`."""
    after = pad_before if pad_after is None else pad_after
    if not len(pad_before) == len(after) == data.ndim:
        raise ArgumentError(f"`{data.name}` needs padding for each of its {data.ndim} axes")
    axes = list(zip(pad_before, data.shape, after, strict=True))

    def element(*index: Expr) -> Expr:
        inside = []
        for i, (before, extent, behind) in zip(index, axes, strict=True):
            if before != 0 or behind != 0:
                inside += [te.const(before, i.dtype) <= i, i < before + extent]
        value = data[[i - before for i, before in zip(index, pad_before, strict=True)]]
        return te.if_then_else(te.all(*inside), value, te.const(pad_value, data.dtype))

    return te.compute([extent + a + b for a, extent, b in axes], element, name, attrs=attrs)


def dilate(
    data: Tensor, strides: Sequence[int], dilation_value: Any = 0, name: str = "DilatedInput"
) -> Tensor:
    """`data` with `stride - 1` copies of `dilation_value` between neighbours."""

    def element(*index: Expr) -> Expr:
        pairs = list(zip(index, strides, strict=True))
        hit = te.all(*(i % stride == 0 for i, stride in pairs))
        value = data[[i // stride for i, stride in pairs]]
        return te.if_then_else(hit, value, te.const(dilation_value, data.dtype))

    shape = [(extent - 1) * stride + 1 for extent, stride in zip(data.shape, strides, strict=True)]
    return te.compute(shape, element, name)


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    order = checked_axes(axes or range(a.ndim)[::-1], a.ndim)
    check_same("the numbers of axes", len(order), a.ndim)
    inverse = [order.index(axis) for axis in range(a.ndim)]
    shape = [a.shape[axis] for axis in order]
    return tensor_of(shape, lambda *i: a[[i[axis] for axis in inverse]], "T_transpose")


def reshape(a: Tensor, newshape: Sequence[Any]) -> Tensor:
    check_same("the numbers of elements", math.prod(a.shape), math.prod(newshape))

    def element(*index: Expr) -> Expr:
        flat = sum(i * math.prod(newshape[axis + 1 :]) for axis, i in enumerate(index))
        return a[[flat // math.prod(a.shape[k + 1 :]) % n for k, n in enumerate(a.shape)]]

    return tensor_of(newshape, element, "T_reshape")


def broadcast_to(data: Tensor, shape: Sequence[Any]) -> Tensor:
    full = [te.const(extent) for extent in shape]
    if broadcast_shape(full, data.shape) != full:
        raise ArgumentError(f"the shape {data.shape} does not broadcast to {full}")
    return tensor_of(full, lambda *i: data[stretched(data.shape, full, i)], "T_broadcast_to")


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    first = a_tuple[0]
    [axis] = checked_axes(axis, first.ndim)
    starts: list[Any] = [0]
    for part in a_tuple:
        for other, (a, b) in enumerate(zip(first.shape, part.shape, strict=True)):
            if other != axis:
                check_same(f"the extents of axis {other}", a, b)
        starts.append(starts[-1] + part.shape[axis])

    def element(*i: Expr) -> Any:
        value = None
        for part, start in zip(a_tuple, starts, strict=False):
            own = part[(*i[:axis], i[axis] - start, *i[axis + 1 :])]
            value = own if value is None else te.if_then_else(i[axis] >= start, own, value)
        return value

    return tensor_of(
        [*first.shape[:axis], starts[-1], *first.shape[axis + 1 :]], element, "T_concat"
    )
