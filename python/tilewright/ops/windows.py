"""Convolutions and pooling, over any number of spatial axes.

A layout names the axes of the data, as in "NCHW" or "NDHWC". Padding is a number, one number for
each axis, all the paddings before and then all those after, "VALID" or "SAME".
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilewright import te
from tilewright._core import ArgumentError, Expr, IntImm
from tilewright.ops.elementwise import tensor_of
from tilewright.ops.shapes import check_same, pad
from tilewright.te import Tensor

Sizes = int | Sequence[int]
Padding = Sizes | str


class Layout:
    """Where a tensor has its two named axes. The others are spatial, and go in `order`."""

    def __init__(self, tensor: Tensor, letters: str, named: str = "NC", order: str = "") -> None:
        if len(letters) != tensor.ndim or any(letters.count(letter) != 1 for letter in named):
            raise ArgumentError(
                f'"{letters}" is not a layout for the {tensor.ndim} axes of `{tensor.name}`'
            )
        self._places = [letters.index(letter) for letter in named]
        spatial = [axis for axis, letter in enumerate(letters) if letter not in named]
        self._places += sorted(spatial, key=lambda axis: order.find(letters[axis]))

    def split(self, items: Sequence[Any]) -> tuple[Any, Any, list[Any]]:
        first, second, *spatial = (items[place] for place in self._places)
        return first, second, spatial

    def join(self, first: Any, second: Any, spatial: Sequence[Any]) -> list[Any]:
        placed = dict(zip(self._places, [first, second, *spatial], strict=True))
        return [placed[axis] for axis in range(len(placed))]


def _each(value: Sizes, rank: int, what: str) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    if len(values) != rank or any(isinstance(each, int) and each < 1 for each in values):
        raise ArgumentError(f"{what} must be a positive number or {rank} of them, not {value}")
    return values


class Window(NamedTuple):
    """How a window moves along one axis."""

    extent: Any
    size: Any
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def reach(self) -> Any:
        return (self.size - 1) * self.dilation + 1

    @property
    def steps(self) -> Any:
        return (self.extent + self.before + self.after - self.reach) // self.stride + 1

    def at(self, step: Any, offset: Any) -> Any:
        return step * self.stride + offset * self.dilation


def windows_over(
    extents: Sequence[Any], sizes: Sequence[Any], stride: Sizes, padding: Padding, dilation: Sizes
) -> list[Window]:
    rank = len(extents)
    moves = zip(
        extents,
        sizes,
        _each(stride, rank, "the stride"),
        _each(dilation, rank, "the dilation"),
        strict=True,
    )
    windows = [Window(*move, 0, 0) for move in moves]
    if padding == "SAME":
        return [w._replace(before=w.reach // 2, after=(w.reach - 1) // 2) for w in windows]
    amounts = (
        [0] if padding == "VALID" else padding if isinstance(padding, list | tuple) else [padding]
    )
    if isinstance(amounts[0], str) or len(amounts) not in (1, rank, 2 * rank):
        raise ArgumentError(f"{padding!r} is not a padding for {rank} axes")
    sides = list(amounts) * (2 * rank // len(amounts))
    return [w._replace(before=sides[i], after=sides[rank + i]) for i, w in enumerate(windows)]


def padded(
    data: Tensor, layout: Layout, windows: Sequence[Window], name: str, value: Any = 0
) -> Tensor:
    for window in windows:
        if isinstance(window.steps, IntImm) and window.steps < 1:
            raise ArgumentError(f"a window of {window.reach} does not fit in `{data.name}`")
    before = layout.join(0, 0, [window.before for window in windows])
    return pad(data, before, layout.join(0, 0, [window.after for window in windows]), value, name)


def positions(windows: Sequence[Window], steps: Sequence[Any], offsets: Sequence[Any]) -> list[Any]:
    return [w.at(step, offset) for w, step, offset in zip(windows, steps, offsets, strict=True)]


def _kernel_layout(kernel: Tensor, data_layout: str, letters: str, named: str = "OI") -> Layout:
    """By default the channels come first in the kernel if they do in the data, and else last."""
    spatial = data_layout.replace("N", "").replace("C", "")
    usual = named + spatial if data_layout.startswith("NC") else spatial + named[::-1]
    return Layout(kernel, letters or usual, "OI", spatial)


def _check_groups(channels: Any, kernel_channels: Any, filters: Any, groups: int) -> None:
    check_same(
        "the channels of the data and of the kernel's groups", channels, kernel_channels * groups
    )
    check_same("the numbers of filters in the groups", filters, filters // groups * groups)


def conv(
    data: Tensor,
    kernel: Tensor,
    strides: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """A convolution. The kernel is by default OIHW for NCHW data, and HWIO for NHWC."""
    layout, weights = Layout(data, data_layout), _kernel_layout(kernel, data_layout, kernel_layout)
    batch, channels, extents = layout.split(data.shape)
    filters, depth, sizes = weights.split(kernel.shape)
    _check_groups(channels, depth, filters, groups)
    windows = windows_over(extents, sizes, strides, padding, dilation)
    source = padded(data, layout, windows, "pad_temp")
    rc = te.reduce_axis((0, depth), "rc")
    offsets = [te.reduce_axis((0, size), f"r{'yxz'[i % 3]}") for i, size in enumerate(sizes)]
    dtype = out_dtype or data.dtype

    def element(*index: Expr) -> Any:
        n, f, steps = layout.split(index)
        c = rc if groups == 1 else f // (filters // groups) * depth + rc
        x = source[layout.join(n, c, positions(windows, steps, offsets))]
        y = kernel[weights.join(f, rc, offsets)]
        over = [axis for axis in layout.join(None, rc, offsets) if axis is not None]
        return te.sum(x.astype(dtype) * y.astype(dtype), over)

    return te.compute(
        layout.join(batch, filters, [window.steps for window in windows]),
        element,
        f"{'group_' * (groups > 1)}conv{len(windows)}d_{data_layout.lower()}",
        attrs={"layout_free_placeholders": [kernel]} if data_layout == "NHWC" else None,
        varargs_names=layout.join("nn", "ff", ["yxz"[i % 3] * 2 for i in range(len(windows))]),
    )


def depthwise_conv(
    data: Tensor,
    kernel: Tensor,
    strides: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    data_layout: str = "NCHW",
    out_dtype: str | None = None,
) -> Tensor:
    """Convolves each channel with M filters of its own. The kernel is CMHW, or HWCM for NHWC."""
    layout = Layout(data, data_layout)
    spatial = "S" * (data.ndim - 2)
    weights = Layout(
        kernel, "CM" + spatial if data_layout.startswith("NC") else spatial + "CM", "CM"
    )
    batch, channels, extents = layout.split(data.shape)
    kernel_channels, each, sizes = weights.split(kernel.shape)
    check_same("the channels of the data and of the kernel", channels, kernel_channels)
    windows = windows_over(extents, sizes, strides, padding, dilation)
    source = padded(data, layout, windows, "PaddedInput")
    offsets = [te.reduce_axis((0, size), f"d{'ijk'[i % 3]}") for i, size in enumerate(sizes)]
    dtype = out_dtype or data.dtype

    def element(*index: Expr) -> Any:
        n, c, steps = layout.split(index)
        x = source[layout.join(n, c // each, positions(windows, steps, offsets))]
        y = kernel[weights.join(c // each, c % each, offsets)]
        return te.sum(x.astype(dtype) * y.astype(dtype), offsets)

    shape = layout.join(batch, channels * each, [window.steps for window in windows])
    return te.compute(shape, element, f"DepthwiseConv{len(windows)}d")


def conv_transpose(
    data: Tensor,
    kernel: Tensor,
    strides: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: str | None = None,
) -> Tensor:
    """The gradient of `conv` by its data. The kernel is by default IOHW, or HWOI for NHWC."""
    layout = Layout(data, data_layout)
    weights = _kernel_layout(kernel, data_layout, kernel_layout, "IO")
    batch, channels, extents = layout.split(data.shape)
    filters, kernel_channels, sizes = weights.split(kernel.shape)
    check_same("the channels of the data and of the kernel", channels, kernel_channels)
    depth = channels // groups
    _check_groups(channels, depth, filters * groups, groups)
    forward = windows_over(extents, sizes, strides, padding, dilation)
    extra = (
        output_padding if isinstance(output_padding, Sequence) else [output_padding] * len(sizes)
    )
    outputs = [
        w.at(w.extent - 1, w.size - 1) + 1 - w.before - w.after + more
        for w, more in zip(forward, extra, strict=True)
    ]
    # With the data spread out by the stride, this is a convolution with the mirrored kernel. The
    # spreading is left to the indices, so the padding is counted in elements of the data.
    leads = [w.reach - 1 - w.before for w in forward]
    before = [te.max(te.ceildiv(lead, w.stride), 0) for w, lead in zip(forward, leads, strict=True)]
    after = [
        te.max((n - 1 + w.before) // w.stride + 1 - w.extent, 0)
        for w, n in zip(forward, outputs, strict=True)
    ]
    source = pad(data, layout.join(0, 0, before), layout.join(0, 0, after))
    rc = te.reduce_axis((0, depth), "rc")
    offsets = [te.reduce_axis((0, size), f"r{'yxz'[i % 3]}") for i, size in enumerate(sizes)]
    dtype = out_dtype or data.dtype

    def element(*index: Expr) -> Any:
        n, f, steps = layout.split(index)
        c = rc if groups == 1 else f // filters * depth + rc
        parts = zip(forward, steps, offsets, before, leads, strict=True)
        spread = [
            (i + r * w.dilation + (b * w.stride - lead), w.stride) for w, i, r, b, lead in parts
        ]
        hit = te.all(*(at % stride == 0 for at, stride in spread))
        x = te.if_then_else(
            hit, source[layout.join(n, c, [at // stride for at, stride in spread])], 0
        )
        mirrored = [size - 1 - r for size, r in zip(sizes, offsets, strict=True)]
        y = kernel[weights.join(f if groups == 1 else f % filters, c, mirrored)]
        over = [axis for axis in layout.join(None, rc, offsets) if axis is not None]
        return te.sum(x.astype(dtype) * y.astype(dtype), over)

    name = f"conv{len(sizes)}d_transpose_{data_layout.lower()}"
    return te.compute(layout.join(batch, filters * groups, outputs), element, name)


def _reducer(pool_type: str) -> Callable[..., Any]:
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f'the kind of pooling must be "max" or "avg", not {pool_type!r}')
    return te.max if pool_type == "max" else te.sum


def _rounded_up(window: Window) -> Window:
    """Adds the padding for a last, partial window, unless that would start past the data."""
    steps = window._replace(after=window.after + window.stride - 1).steps
    steps = te.min(steps, te.ceildiv(window.extent + window.before, window.stride))
    needed = window.at(steps - 1, window.size - 1) + 1 - window.extent - window.before
    return window._replace(after=te.max(needed, window.after))


def pool(
    data: Tensor,
    kernel: Sizes,
    stride: Sizes,
    dilation: Sizes = 1,
    padding: Padding = 0,
    pool_type: str = "max",
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    """The "max" or "avg" of each window."""
    reducer, axes = _reducer(pool_type), Layout(data, layout)
    batch, channels, extents = axes.split(data.shape)
    given = windows_over(
        extents, _each(kernel, len(extents), "the window"), stride, padding, dilation
    )
    windows = [_rounded_up(window) for window in given] if ceil_mode else given
    source = padded(
        data, axes, windows, "pad_temp", te.min_value(data.dtype) if pool_type == "max" else 0
    )
    if source.shape == data.shape:
        source = data
    offsets = [te.reduce_axis((0, window.size), f"rv{i}") for i, window in enumerate(windows)]

    def element(*index: Expr) -> Any:
        n, c, steps = axes.split(index)
        return reducer(source[axes.join(n, c, positions(windows, steps, offsets))], offsets)

    def count(w: Window, step: Expr) -> Any:
        if (count_include_pad or (w.before == 0 and w.after == 0)) and not ceil_mode:
            return w.size
        low, high = w.before, w.before + w.extent
        if count_include_pad:
            low, high = 0, high + w.after
        first = te.max(te.ceildiv(low - step * w.stride, w.dilation), 0)
        return te.min(te.ceildiv(high - step * w.stride, w.dilation), w.size) - first

    def average(*index: Expr) -> Any:
        counts = (count(w, step) for w, step in zip(given, axes.split(index)[2], strict=True))
        return te.div(total[index], te.const(te.max(math.prod(counts), 1), data.dtype))

    shape = axes.join(batch, channels, [window.steps for window in windows])
    if pool_type == "max":
        return tensor_of(shape, element, "pool_max")
    total = tensor_of(shape, element, "pool_sum")
    return tensor_of(shape, average, "pool_avg")


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    """Pools each channel to a single element."""
    return pool(
        data, Layout(data, layout).split(data.shape)[2], 1, pool_type=pool_type, layout=layout
    )
