"""Reductions over axes, and the normalisations that are built on them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright._core import ArgumentError, Expr
from tilewright.ops.elementwise import tensor_of
from tilewright.ops.shapes import checked_axes, reshape
from tilewright.te import Tensor

Axes = int | Sequence[int] | None
Index = Sequence[Any]


def _without(items: Index, axes: Sequence[int]) -> list[Any]:
    return [item for axis, item in enumerate(items) if axis not in axes]


def _reduced(
    shape: Index,
    axes: Sequence[int],
    reducer: Callable[..., Any],
    term: Callable[[Index], Any],
    name: str,
    keepdims: bool = False,
) -> Any:
    """Reduces `term(index)` over some axes of `shape`."""
    names = {axis: "k" if len(axes) == 1 else f"k{axis}" for axis in sorted(axes)}
    over = {axis: te.reduce_axis((0, shape[axis]), k) for axis, k in names.items()}

    def element(*outer: Expr) -> Any:
        kept = iter(_without(outer, axes) if keepdims else outer)
        index = [over[axis].var if axis in over else next(kept) for axis in range(len(shape))]
        return reducer(term(index), list(over.values()))

    ones = [1 if axis in over else extent for axis, extent in enumerate(shape)]
    return te.compute(ones if keepdims else _without(shape, axes), element, name)


def _reduction(reducer: Callable[..., Any]) -> Callable[..., Tensor]:
    def apply(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        axes = checked_axes(axis, data.ndim)
        return _reduced(data.shape, axes, reducer, data.__getitem__, f"{data.name}_red", keepdims)

    return apply


def _position(
    beats: Callable[[Expr, Expr], Expr], worst: Callable[[str], Expr]
) -> Callable[..., Tensor]:
    """The flat position of the best element. NaN is the best of all, as in NumPy."""

    def apply(
        data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
    ) -> Tensor:
        axes = sorted(checked_axes(axis, data.ndim))

        def combine(x: Index, y: Index) -> tuple[Expr, Expr]:
            earlier = x[0] > y[0] if select_last_index else x[0] < y[0]
            x_nan, y_nan = x[1] != x[1], y[1] != y[1]
            ties = te.any(x[1] == y[1], te.all(x_nan, y_nan))
            wins = te.any(beats(x[1], y[1]), te.all(x_nan, ~y_nan), te.all(ties, earlier))
            keeps = te.any(y[0] < 0, te.all(x[0] >= 0, wins))
            return te.Select(keeps, x[0], y[0]), te.Select(keeps, x[1], y[1])

        def term(index: Index) -> tuple[Expr, Expr]:
            flat = te.const(0)
            for each in axes:
                flat = flat * data.shape[each] + index[each]
            return flat.astype("int32"), data[index]

        reducer = te.comm_reducer(combine, lambda _, dtype: (-1, worst(dtype)))
        best, _ = _reduced(data.shape, axes, reducer, term, f"{data.name}_red_temp", keepdims)
        return tensor_of(best.shape, lambda *i: best[i], f"{data.name}_red")

    return apply


reduce_sum = _reduction(te.sum)
reduce_max = _reduction(te.max)
reduce_min = _reduction(te.min)
prod = _reduction(te.comm_reducer(lambda x, y: x * y, lambda _: 1, "prod"))
argmax = _position(lambda x, y: x > y, te.min_value)
argmin = _position(lambda x, y: x < y, te.max_value)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    axes = checked_axes(axis, x.ndim)
    peak = _reduced(x.shape, axes, te.max, x.__getitem__, "T_softmax_maxelem")
    exp = te.compute(x.shape, lambda *i: te.exp(x[i] - peak[_without(i, axes)]), "T_softmax_exp")
    total = _reduced(x.shape, axes, te.sum, exp.__getitem__, "T_softmax_expsum")
    return te.compute(
        x.shape,
        lambda *i: exp[i] / total[_without(i, axes)],
        "T_softmax_norm",
        attrs={"axis": axes[0]},
    )


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    axes = checked_axes(axis, x.ndim)
    peak = _reduced(x.shape, axes, te.max, x.__getitem__, "T_softmax_maxelem")

    def shifted(i: Index) -> Expr:
        return x[i] - peak[_without(i, axes)]

    total = _reduced(x.shape, axes, te.sum, lambda i: te.exp(shifted(i)), "compute")
    return te.compute(
        x.shape, lambda *i: shifted(i) - te.log(total[_without(i, axes)]), attrs={"axis": axes[0]}
    )


def _normalised(
    data: Tensor, axes: Sequence[int], epsilon: float, centre: bool, name: str
) -> Callable[[Index], Expr]:
    """Each element over the root mean square along `axes`, after the mean is taken off if `centre`.

    The sums are in float32 or wider. The variance has a pass of its own, so a large mean costs no
    accuracy.
    """
    wide = "float64" if data.dtype == "float64" else "float32"
    count = te.const(math.prod(data.shape[axis] for axis in axes), wide)
    total = _reduced(data.shape, axes, te.sum, lambda i: data[i].astype(wide), f"{name}_sum")

    def centred(i: Index) -> Expr:
        value = data[i].astype(wide)
        return value - total[_without(i, axes)] / count if centre else value

    squares = _reduced(
        data.shape, axes, te.sum, lambda i: centred(i) * centred(i), f"{name}_squares"
    )
    scale = te.compute(
        squares.shape, lambda *i: te.rsqrt(squares[i] / count + epsilon), f"{name}_scale"
    )
    return lambda i: (centred(i) * scale[_without(i, axes)]).astype(data.dtype)


def _affine(value: Expr, gamma: Tensor | None, beta: Tensor | None, index: Index) -> Expr:
    scaled = value if gamma is None else value * gamma[index]
    return scaled if beta is None else scaled + beta[index]


def _over_own_axes(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Axes, epsilon: float, name: str
) -> Tensor:
    axes = sorted(checked_axes(axis, data.ndim))
    value = _normalised(data, axes, epsilon, name == "T_layer_norm", name)
    return tensor_of(
        data.shape, lambda *i: _affine(value(i), gamma, beta, [i[a] for a in axes]), name
    )


def layer_norm(
    data: Tensor, gamma: Tensor | None, beta: Tensor | None, axis: Axes = -1, epsilon: float = 1e-5
) -> Tensor:
    """`gamma` and `beta` have the shape of the normalised axes."""
    return _over_own_axes(data, gamma, beta, axis, epsilon, "T_layer_norm")


def rms_norm(data: Tensor, weight: Tensor | None, axis: Axes = -1, epsilon: float = 1e-5) -> Tensor:
    return _over_own_axes(data, weight, None, axis, epsilon, "T_rms_norm")


def instance_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    channel_axis: int,
    axis: Axes,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalises over `axis`. `gamma` and `beta` have one value for each channel."""
    name = "T_instance_norm"
    value = _normalised(data, checked_axes(axis, data.ndim), epsilon, True, name)
    return tensor_of(data.shape, lambda *i: _affine(value(i), gamma, beta, [i[channel_axis]]), name)


def group_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    num_groups: int,
    channel_axis: int,
    axes: Axes,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalises over `axes` and each group of channels."""
    [c] = checked_axes(channel_axis, data.ndim)
    if data.shape[c] % num_groups != 0:
        raise ArgumentError(f"{data.shape[c]} channels do not make {num_groups} groups")
    size = data.shape[c] // num_groups
    grouped = reshape(data, [*data.shape[:c], num_groups, size, *data.shape[c + 1 :]])
    over = [c + 1, *(axis + (axis > c) for axis in checked_axes(axes, data.ndim))]
    value = _normalised(grouped, over, epsilon, True, "T_group_norm")

    def element(*i: Expr) -> Expr:
        return _affine(value([*i[:c], i[c] // size, i[c] % size, *i[c + 1 :]]), gamma, beta, [i[c]])

    return tensor_of(data.shape, element, "T_group_norm")


def batch_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """As at inference: each channel is normalised by the statistics that are given."""
    scale = te.compute(
        moving_var.shape, lambda c: te.rsqrt(moving_var[c] + epsilon), "T_batch_norm_scale"
    )

    def element(*i: Expr) -> Expr:
        return _affine((data[i] - moving_mean[i[axis]]) * scale[i[axis]], gamma, beta, [i[axis]])

    return tensor_of(data.shape, element, "T_batch_norm")
