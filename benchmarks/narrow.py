"""Matmuls and convolutions of bfloat16 and of bytes, with constant weights, beside oneDNN's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from cases import Case, Suite, convolved, last
from peers import tensor

from tilewright import ops, te

# Each weight's scale, in the quantised layers. Their results are float32.
SCALE = 2.0**-14

mkldnn, onednn = torch.ops.mkldnn, torch.ops.onednn


def operands(kind: str, data: tuple[int, ...], weight: tuple[int, ...]) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if kind == "int8":
        return {
            "X": rng.integers(0, 256, data, "uint8"),
            "W": rng.integers(-128, 128, weight, "int8"),
        }
    shapes = {"X": data, "W": weight}
    return {key: rng.uniform(-1, 1, s).astype(ml_dtypes.bfloat16) for key, s in shapes.items()}


def for_torch(array: Any) -> Any:
    return tensor(array) if array.dtype.kind in "iu" else tensor(array.astype("float32")).bfloat16()


def layer(
    kind: str,
    inputs: dict[str, Any],
    product: Callable[..., Any],
    expected: Any,
    peer: Callable[[], Any],
    restore: Callable[[Any], Any],
) -> Case:
    x, w = (te.placeholder(a.shape, str(a.dtype), name=name) for name, a in inputs.items())
    rivals = {"oneDNN": (peer, lambda y: restore(y.float()))}
    if kind == "int8":
        y = ops.multiply(ops.cast(product(x, w, out_dtype="int32"), "float32"), SCALE)
        return Case(te.create_prim_func([x, w, y]), inputs, expected * SCALE, rivals, ["W"])
    y = ops.cast(product(x, w, out_dtype="float32"), kind)
    return Case(te.create_prim_func([x, w, y]), inputs, expected, rivals, ["W"], kind, 2**-8)


def quantisation(channels: int) -> tuple[Any, ...]:
    """The weights' scales and zero points, and no bias."""
    return torch.full((channels,), SCALE), torch.zeros(channels, dtype=torch.int64), None


# The result's scale, zero point and type, and no activation.
UNQUANTISED: tuple[Any, ...] = (1.0, 0, torch.float32, "none", [], "")


def matmul(kind: str, m: int, n: int, k: int) -> Case:
    inputs = operands(kind, (m, k), (n, k))
    x, w = map(for_torch, inputs.values())
    if kind == "int8":
        operation = (x, 1.0, 0, onednn.qlinear_prepack(w, [m, k]), *quantisation(n))
        peer = partial(onednn.qlinear_pointwise.default, *operation, *UNQUANTISED)
    else:
        packed = mkldnn._reorder_linear_weight(w, m)
        peer = partial(mkldnn._linear_pointwise.default, x, packed, None, "none", [], "")
    return layer(kind, inputs, ops.dense, (x.double() @ w.double().T).numpy(), peer, np.asarray)


def conv(kind: str, batch: int, size: int, ci: int, co: int, k: int, stride: int) -> Case:
    inputs = operands(kind, (batch, size, size, ci), (k, k, ci, co))
    x = for_torch(inputs["X"]).permute(0, 3, 1, 2)
    w = for_torch(inputs["W"]).permute(3, 2, 0, 1).contiguous()
    strides, pads, rest = [stride] * 2, [k // 2] * 2, ([1, 1], 1)
    if kind == "int8":
        scales = quantisation(co)
        packed = onednn.qconv_prepack(w, scales[0], 1.0, 0, strides, pads, *rest, list(x.shape))
        operation = (x, 1.0, 0, packed, *scales, strides, pads, *rest)
        peer = partial(onednn.qconv_pointwise.default, *operation, *UNQUANTISED)
    else:
        packed = mkldnn._reorder_convolution_weight(w, pads, strides, *rest, list(x.shape))
        operation = (x, packed, None, pads, strides, *rest)
        peer = partial(mkldnn._convolution_pointwise.default, *operation, "none", [], "")
    expected = last(
        convolved(x.double().numpy(), w.double().numpy(), stride=stride, padding=k // 2)
    )
    product = partial(ops.conv, strides=stride, padding=k // 2, data_layout="NHWC")
    return layer(kind, inputs, product, expected, peer, last)


MATMULS = [(1024, 1024, 1024), (128, 3072, 768), (509, 1021, 257), (8, 4096, 1024)]
CONVOLUTIONS = [
    (1, 56, 64, 64, 3, 1),
    (4, 14, 256, 256, 3, 1),
    (1, 56, 128, 128, 3, 2),
    (4, 28, 512, 128, 1, 1),
    (1, 224, 3, 64, 7, 2),
]

NARROW: Suite = {}
for dtype in ("bfloat16", "int8"):
    for shape in MATMULS:
        NARROW["{} matmul {}×{}×{}".format(dtype, *shape)] = partial(matmul, dtype, *shape)
    for sizes in CONVOLUTIONS:
        title = "{0} NHWC {1}×{2}², {3}→{4}, {5}×{5}/{6}".format(dtype, *sizes)
        NARROW[title] = partial(conv, dtype, *sizes)
