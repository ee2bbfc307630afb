"""The GPU suites: each case is a program, and the same computation in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from tilewright import ops, te, workloads


@dataclass
class Case:
    """The last tensor is the result. `peer` takes the others, in any floating-point type."""

    tensors: Any
    peer: Callable[..., Any]
    scale: float = 1  # Of the random inputs.
    compiles: bool = False  # Whether `torch.compile` races too.
    # Brings the inputs into the form that `peer` takes, ahead of the race.
    pack: Callable[..., Any] = lambda *inputs: inputs
    library: Callable[..., Any] | None = None  # PyTorch's own fused operator.


Suite = dict[str, Callable[[], Case]]
placeholder = te.placeholder


def matmul(m: int, n: int, k: int, dtype: str, flip: bool = False) -> Case:
    a, b = placeholder((m, k), dtype, "A"), placeholder((n, k) if flip else (k, n), dtype, "B")
    c = ops.cast(ops.matmul(a, b, transpose_b=flip, out_dtype="float32"), dtype)
    return Case((a, b, c), lambda x, y: x @ (y.T if flip else y))


def first(x: Any) -> Any:
    return x.movedim(-1, 1)


def last(x: Any) -> Any:
    return x.movedim(1, -1)


def resnet(size: int, ci: int, co: int, k: int, stride: int) -> Case:
    """Channels last, in the data and the weights, which is cuDNN's fastest form."""
    x, w = (
        placeholder((32, size, size, ci), "float16", "X"),
        placeholder((co, k, k, ci), "float16", "W"),
    )
    y = ops.conv(
        x, w, stride, k // 2, data_layout="NHWC", kernel_layout="OHWI", out_dtype="float32"
    )
    return Case(
        (x, w, ops.cast(y, "float16")),
        lambda x, w: last(functional.conv2d(first(x), first(w), stride=stride, padding=k // 2)),
    )


def wide(x: Any) -> Any:
    return ops.cast(x, "float32")


def half(shape: Any, name: str) -> Any:
    return placeholder(shape, "float16", name)


def fused(tensors: Any, peer: Callable[..., Any], **more: Any) -> Case:
    *inputs, result = tensors
    result = ops.cast(result, "float16") if result.dtype == "float32" else result
    return Case((*inputs, result), peer, compiles=True, **more)


def dense_gelu() -> Case:
    x, w, b = half((16384, 768), "X"), half((3072, 768), "W"), half((3072,), "B")
    y = ops.gelu(ops.add(ops.dense(x, w, out_dtype="float32"), wide(b)))
    return fused(
        (x, w, b, y), lambda x, w, b: functional.gelu(functional.linear(x, w, b)), scale=0.2
    )


def add_layer_norm() -> Case:
    x, r, g, b = (
        half((65536, 768), "X"),
        half((65536, 768), "R"),
        half((768,), "G"),
        half((768,), "B"),
    )
    y = ops.layer_norm(ops.add(wide(x), wide(r)), wide(g), wide(b))
    return fused((x, r, g, b, y), lambda x, r, g, b: functional.layer_norm(x + r, (768,), g, b))


def gated_rms_norm() -> Case:
    x, z, w = half((16384, 4096), "X"), half((16384, 4096), "Z"), half((4096,), "W")
    y = ops.multiply(ops.rms_norm(wide(x), wide(w)), ops.silu(wide(z)))
    return fused(
        (x, z, w, y), lambda x, z, w: functional.rms_norm(x, (4096,), w, 1e-5) * functional.silu(z)
    )


def masked_softmax() -> Case:
    x, mask = half((384, 384, 384), "X"), half((384, 384), "M")
    y = ops.softmax(
        te.compute(
            x.shape,
            lambda h, i, j: x[h, i, j].astype("float32") * 0.125 + mask[i, j].astype("float32"),
        )
    )
    return fused((x, mask, y), lambda x, mask: torch.softmax(x * 0.125 + mask, -1))


def attention() -> Case:
    q, k, v = (half((64, 12, 384, 64), name) for name in "QKV")
    scores = ops.matmul(q, k, transpose_b=True, out_dtype="float32")
    weights = ops.softmax(te.compute(scores.shape, lambda *i: scores[i] * 0.125, "scaled"))
    y = ops.matmul(ops.cast(weights, "float16"), v, out_dtype="float32")
    return Case(
        (q, k, v, ops.cast(y, "float16")),
        lambda q, k, v: torch.softmax(q @ k.mT * 0.125, -1) @ v,
        library=functional.scaled_dot_product_attention,
    )


def inverted_residual() -> Case:
    x = half((128, 56, 56, 24), "X")
    up, each, down = half((144, 24), "U"), half((3, 3, 144, 1), "D"), half((24, 144), "P")

    def pointwise(data: Any, weight: Any) -> Any:
        c = te.reduce_axis((0, weight.shape[1]), "c")
        return te.compute(
            (*data.shape[:3], weight.shape[0]),
            lambda n, h, w, f: te.sum(
                data[n, h, w, c].astype("float32") * weight[f, c].astype("float32"), c
            ),
            f"by_{weight.name}",
        )

    def relu6(data: Any) -> Any:
        return ops.cast(ops.clip(data, 0, 6), "float16")

    mixed = ops.depthwise_conv(
        relu6(pointwise(x, up)), each, 1, 1, data_layout="NHWC", out_dtype="float32"
    )

    def peer(x: Any, up: Any, each: Any, down: Any) -> Any:
        y = functional.relu6(functional.conv2d(first(x), up[..., None, None]))
        y = functional.relu6(functional.conv2d(y, each, padding=1, groups=144))
        return last(functional.conv2d(y, down[..., None, None])) + x

    return fused(
        (x, up, each, down, ops.add(pointwise(relu6(mixed), down), wide(x))),
        peer,
        scale=0.5,
        pack=lambda x, up, each, down: (x, up, filters(each.permute(2, 3, 0, 1)), down),
    )


def nearest_centre() -> Case:
    x, c = half((1 << 20, 64), "X"), half((256, 64), "C")
    j = te.reduce_axis((0, 64), "j")
    dots = ops.matmul(x, c, transpose_b=True, out_dtype="float32")
    own = te.compute(
        (256,), lambda i: te.sum(c[i, j].astype("float32") * c[i, j].astype("float32"), j), "own"
    )
    y = ops.argmin(te.compute(dots.shape, lambda p, i: own[i] - 2 * dots[p, i], "distance"), 1)
    return fused((x, c, y), lambda x, c: ((c * c).sum(1) - 2 * (x @ c.T)).argmin(1))


def blur() -> Case:
    x, w = half((32, 1084, 1924), "X"), half((5,), "W")
    r, s = te.reduce_axis((0, 5), "r"), te.reduce_axis((0, 5), "s")
    across = te.compute(
        (32, 1084, 1920),
        lambda n, i, j: te.sum(x[n, i, j + s].astype("float32") * w[s].astype("float32"), s),
        "across",
    )
    y = te.compute(
        (32, 1080, 1920),
        lambda n, i, j: te.sum(across[n, i + r, j] * w[r].astype("float32"), r),
        "down",
    )

    def peer(x: Any, w: Any) -> Any:
        rows = functional.conv2d(x[:, None], w.view(1, 1, 1, 5))
        return functional.conv2d(rows, w.view(1, 1, 5, 1))[:, 0]

    return fused((x, w, y), peer)


def streaming(shapes: Any, dtype: str, build: Callable[..., Any], peer: Callable[..., Any]) -> Case:
    inputs = [placeholder(shape, dtype, f"X{i}") for i, shape in enumerate(shapes)]
    return Case((*inputs, ops.cast(build(*map(wide, inputs)), dtype)), peer)


def filters(w: Any) -> Any:
    """Weights as cuDNN likes them: with axes O, I and then the window, and I last in memory."""
    return first(last(w).contiguous())


def operator(build: Callable[..., Any], *args: int, **geometry: int) -> Case:
    tensors = build(*args, **geometry)
    convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[len(tensors[0].shape) - 3]
    arrange = torch.Tensor.contiguous if convolve is functional.conv1d else lambda x: x
    return Case(
        tensors,
        lambda x, w: last(convolve(x, w, **geometry)),
        pack=lambda x, w: (arrange(first(x)), arrange(filters(w.movedim((-1, -2), (0, 1))))),
    )


def depthwise(tensors: Any, order: tuple[int, ...]) -> Case:
    return Case(
        tensors,
        lambda x, w: last(functional.conv2d(first(x), w, padding=1, groups=len(w))),
        pack=lambda x, w: (x, filters(w.permute(order))),
    )


def wide_depthwise() -> Case:
    x, w = half((64, 112, 112, 128), "X"), half((3, 3, 128, 1), "W")
    y = ops.depthwise_conv(x, w, 1, 1, data_layout="NHWC", out_dtype="float32")
    return depthwise((x, w, ops.cast(y, "float16")), (2, 3, 0, 1))


def conv_bn_relu() -> Case:
    return Case(
        workloads.conv2d_nhwc_bn_relu(1, 224, 224, 3, 64, 7, 2, 3),
        lambda x, w, bias: last(functional.conv2d(first(x), w, bias, stride=2, padding=3).relu_()),
        pack=lambda x, w, bias, offset, scale: (
            x,
            filters((w * scale).permute(3, 2, 0, 1)),
            bias * scale + offset,
        ),
    )


def capsule() -> Case:
    """A convolution, once one capsule axis is a batch and the other joins the channels."""

    def peer(x: Any, w: Any) -> Any:
        y = functional.conv2d(x, w, stride=2, padding=1)
        return y.permute(2, 3, 0, 1).unflatten(3, (4, 32))[None]

    return Case(
        workloads.conv2d_capsule_nhwijc(1, 16, 16, 32, 32, 3, 2, 1),
        peer,
        pack=lambda x, w: (
            filters(x[0].permute(2, 3, 4, 0, 1).reshape(4, 128, 16, 16)),
            filters(w.permute(3, 5, 2, 4, 0, 1).reshape(128, 128, 3, 3)),
        ),
    )


def transposed_conv() -> Case:
    return Case(
        workloads.conv2d_transpose_nhwc(1, 4, 4, 512, 256, 4, 2, 1),
        lambda x, w: last(functional.conv_transpose2d(first(x), w, stride=2, padding=1)),
        pack=lambda x, w: (x, filters(w.permute(2, 3, 0, 1))),
    )


SIZES = [
    (2048,) * 3,
    (4096,) * 3,
    (8192,) * 3,
    (4096, 11008, 4096),
    (16, 4096, 4096),
    (1000, 1528, 776),
]
RESNET = [
    (224, 3, 64, 7, 2), (56, 64, 64, 1, 1), (56, 64, 64, 3, 1), (56, 64, 256, 1, 1),
    (56, 256, 64, 1, 1), (56, 256, 128, 1, 1), (56, 128, 128, 3, 2), (28, 128, 512, 1, 1),
    (56, 256, 512, 1, 2), (28, 512, 128, 1, 1), (28, 128, 128, 3, 1), (28, 512, 256, 1, 1),
    (28, 256, 256, 3, 2), (14, 256, 1024, 1, 1), (28, 512, 1024, 1, 2), (14, 1024, 256, 1, 1),
    (14, 256, 256, 3, 1), (14, 1024, 512, 1, 1), (14, 512, 512, 3, 2), (7, 512, 2048, 1, 1),
    (14, 1024, 2048, 1, 2), (7, 2048, 512, 1, 1), (7, 512, 512, 3, 1),
]  # fmt: skip
LARGE = (16384, 8192)

SUITES: dict[str, Suite] = {
    "matmul": {
        f"{m}×{n}×{k}, {dtype}{', Bᵀ' * flip}": partial(matmul, m, n, k, dtype, flip)
        for dtype, flip in (("float16", False), ("bfloat16", True))
        for m, n, k in SIZES
    },
    "resnet": {
        f"{size}², {ci}→{co}, {k}×{k}/{stride}": partial(resnet, size, ci, co, k, stride)
        for size, ci, co, k, stride in RESNET
    },
    "memory": {
        "add and ReLU": partial(
            streaming,
            [LARGE] * 2,
            "float16",
            lambda a, b: ops.relu(ops.add(a, b)),
            lambda a, b: (a + b).relu_(),
        ),
        "row sums": partial(
            streaming, [LARGE], "float32", lambda a: ops.reduce_sum(a, 1), lambda a: a.sum(1)
        ),
        "column sums": partial(
            streaming, [LARGE], "float32", lambda a: ops.reduce_sum(a, 0), lambda a: a.sum(0)
        ),
        "softmax": partial(
            streaming, [(32768, 4096)], "float16", ops.softmax, lambda a: a.softmax(1)
        ),
        "layer norm": partial(
            streaming,
            [(131072, 1024), (1024,), (1024,)],
            "float16",
            ops.layer_norm,
            lambda a, g, b: functional.layer_norm(a, (1024,), g, b),
        ),
        "RMS norm": partial(
            streaming,
            [(32768, 4096), (4096,)],
            "bfloat16",
            ops.rms_norm,
            lambda a, g: functional.rms_norm(a, (4096,), g, 1e-5),
        ),
        "transpose": partial(
            streaming, [LARGE], "float16", ops.transpose, lambda a: a.T.contiguous()
        ),
        "depthwise 3×3": wide_depthwise,
    },
    "fused": {
        "dense and GELU": dense_gelu,
        "add and layer norm": add_layer_norm,
        "gated RMS norm": gated_rms_norm,
        "masked softmax": masked_softmax,
        "inverted residual": inverted_residual,
        "nearest centre": nearest_centre,
        "separable blur": blur,
    },
    "attention": {"64×12 heads, 384 tokens": attention},
    "operators": {
        "C1D": partial(operator, workloads.conv1d_nlc, 1, 256, 64, 128, 3, stride=2, padding=1),
        "C2D": partial(operator, workloads.conv2d_nhwc, 1, 224, 224, 3, 64, 7, stride=2, padding=3),
        "C3D": partial(
            operator, workloads.conv3d_ndhwc, 1, 16, 224, 224, 3, 64, 7, stride=2, padding=3
        ),
        "CAP": capsule,
        "CBR": conv_bn_relu,
        "DEP": lambda: depthwise(
            workloads.depthwise_conv2d_nhwc(1, 112, 112, 32, 3, 1, 1), (3, 0, 1, 2)
        ),
        "DIL": partial(
            operator, workloads.conv2d_nhwc, 1, 224, 224, 3, 64, 7, stride=2, padding=3, dilation=2
        ),
        "GMM": partial(matmul, 128, 128, 128, "float32"),
        "GRP": partial(
            operator, workloads.conv2d_nhwc, 1, 56, 56, 64, 128, 3, stride=2, padding=1, groups=4
        ),
        "NRM": lambda: Case(
            workloads.norm_bmn(1, 256, 256), lambda x: torch.linalg.vector_norm(x, dim=(1, 2))
        ),
        "SFM": lambda: Case(workloads.softmax_mn(256, 256), lambda x: x.softmax(1)),
        "T2D": transposed_conv,
        "TBG": lambda: Case(
            workloads.transpose_batch_matmul(1, 128, 12, 64),
            lambda q, v: (q[0].permute(1, 0, 2) @ v[0].permute(1, 2, 0))[None],
        ),
        "GMM-1024": partial(matmul, 1024, 1024, 1024, "float32"),
        "GMM-prime": partial(matmul, 509, 1021, 257, "float32"),
    },
}
