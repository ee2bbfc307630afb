"""3×3 convolutions with `algebraic=True`, against the libraries' direct ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cases


def convolution(layout: Callable[..., cases.Case], size: int, channels: int) -> cases.Case:
    case = layout(1, size, channels, channels, 3, 1, 1)
    return replace(case, algebraic=True, tolerance=5e-5)


ALGEBRAIC: cases.Suite = {
    f"{name} {size}², {channels}→{channels}": partial(convolution, layout, size, channels)
    for name, layout in {"NHWC": cases.conv, "NCHW": cases.channels_first}.items()
    for size in (28, 56)
    for channels in (64, 128, 256)
}
