"""The operators on which MetaSchedule is tested and measured, with TVM's names and shapes.

Each function returns its tensors, inputs first, for `te.create_prim_func`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright import ops, te
from tilewright._core import ArgumentError, Expr, PrimFunc
from tilewright.ops.elementwise import broadcasting
from tilewright.ops.windows import Layout, padded, positions, windows_over
from tilewright.te import Tensor

Tensors = tuple[Tensor, ...]


def _dot(a: Expr, b: Expr, axes: Any, dtype: str) -> Any:
    return te.sum(a.astype(dtype) * b.astype(dtype), axes)


def _channels_last(letters: str) -> Callable[..., Tensors]:
    """The convolution with those spatial axes. Its arguments start with the data's shape."""
    rank = len(letters)

    def build(
        shape: Sequence[Any],
        CO: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        in_dtype: str = "float32",
        out_dtype: str = "float32",
    ) -> Tensors:
        batch, *extents, channels = shape
        sizes, depth = [kernel_size] * rank, channels // groups
        data = te.placeholder(shape, in_dtype, "inputs")
        weight = te.placeholder([*sizes, depth, CO], in_dtype, "weight")
        windows = windows_over(extents, sizes, stride, padding, dilation)
        source = padded(data, Layout(data, f"N{letters}C"), windows, "PadInput")
        offsets = [te.reduce_axis((0, kernel_size), f"r{letter}") for letter in letters]
        rc = te.reduce_axis((0, depth), "rc")

        def element(*index: Expr) -> Any:
            n, *steps, co = index
            x = source(n, *positions(windows, steps, offsets), co // (CO // groups) * depth + rc)
            return _dot(x, weight(*offsets, rc, co), [*offsets, rc], out_dtype)

        result = [batch, *(window.steps for window in windows), CO]
        name, axes = f"conv{rank}d_n{letters}c", ["n", *letters, "co"]
        return data, weight, te.compute(result, element, name, varargs_names=axes)

    return build


def conv1d_nlc(N: int, L: int, CI: int, *args: Any, **kwargs: Any) -> Tensors:
    """Takes the further arguments of `conv2d_nhwc`."""
    return _channels_last("l")((N, L, CI), *args, **kwargs)


def conv2d_nhwc(N: int, H: int, W: int, CI: int, *args: Any, **kwargs: Any) -> Tensors:
    """Then come CO, kernel_size, stride, padding, dilation, groups, in_dtype and out_dtype."""
    return _channels_last("hw")((N, H, W, CI), *args, **kwargs)


def conv3d_ndhwc(N: int, D: int, H: int, W: int, CI: int, *args: Any, **kwargs: Any) -> Tensors:
    """Takes the further arguments of `conv2d_nhwc`."""
    return _channels_last("dhw")((N, D, H, W, CI), *args, **kwargs)


def batch_matmul_nkkm(
    B: int, N: int, M: int, K: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Tensors:
    x = te.placeholder((B, N, K), in_dtype, "X")
    y = te.placeholder((B, K, M), in_dtype, "Y")
    k = te.reduce_axis((0, K), "k")
    return (
        x,
        y,
        te.compute((B, N, M), lambda b, i, j: _dot(x[b, i, k], y[b, k, j], k, out_dtype), "Z"),
    )


def depthwise_conv2d_nhwc(
    N: int,
    H: int,
    W: int,
    C: int,
    kernel_size: int,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    factor: int = 1,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    data = te.placeholder((N, H, W, C), in_dtype, "inputs")
    weight = te.placeholder((factor, kernel_size, kernel_size, C), in_dtype, "weight")
    rows, columns = windows_over((H, W), [kernel_size] * 2, stride, padding, dilation)
    source = padded(data, Layout(data, "NHWC"), (rows, columns), "PadInput")
    rh, rw = (te.reduce_axis((0, kernel_size), name) for name in ("rh", "rw"))

    def element(n: Expr, h: Expr, w: Expr, c: Expr) -> Any:
        x = source[n, rows.at(h, rh), columns.at(w, rw), c // factor]
        return _dot(x, weight[c % factor, rh, rw, c // factor], [rh, rw], out_dtype)

    shape = (N, rows.steps, columns.steps, C * factor)
    return data, weight, te.compute(shape, element, "depth_conv2d_nhwc")


def conv2d_transpose_nhwc(
    N: int,
    H: int,
    W: int,
    CI: int,
    CO: int,
    kernel_size: int,
    stride: int = 1,
    padding: int = 0,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    data = te.placeholder((N, H, W, CI), in_dtype, "inputs")
    weight = te.placeholder((kernel_size, kernel_size, CI, CO), in_dtype, "weight")
    result = ops.conv_transpose(
        data, weight, stride, padding, data_layout="NHWC", kernel_layout="HWIO", out_dtype=out_dtype
    )
    return data, weight, result


def conv2d_capsule_nhwijc(
    N: int,
    H: int,
    W: int,
    CI: int,
    CO: int,
    kernel_size: int,
    stride: int = 1,
    padding: int = 0,
    capsule_size: int = 4,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    capsule = (capsule_size, capsule_size)
    data = te.placeholder((N, H, W, *capsule, CI), in_dtype, "inputs")
    weight = te.placeholder((kernel_size, kernel_size, *capsule, CI, CO), in_dtype, "weight")
    rows, columns = windows_over((H, W), [kernel_size] * 2, stride, padding, 1)
    source = ops.pad(data, (0, padding, padding, 0, 0, 0))
    extents = {"rh": kernel_size, "rw": kernel_size, "cap_k": capsule_size, "rc": CI}
    rh, rw, cap_k, rc = axes = [te.reduce_axis((0, n), name) for name, n in extents.items()]

    def element(n: Expr, h: Expr, w: Expr, cap_i: Expr, cap_j: Expr, co: Expr) -> Any:
        x = source[n, rows.at(h, rh), columns.at(w, rw), cap_i, cap_k, rc]
        return _dot(x, weight[rh, rw, cap_k, cap_j, rc, co], axes, out_dtype)

    shape = (N, rows.steps, columns.steps, *capsule, CO)
    return data, weight, te.compute(shape, element, "conv2d_capsule_nhwijc")


def norm_bmn(B: int, M: int, N: int) -> Tensors:
    a = te.placeholder((B, M, N), name="A")
    i, j = te.reduce_axis((0, M), "i"), te.reduce_axis((0, N), "j")
    squares = te.compute((B,), lambda b: te.sum(a[b, i, j] * a[b, i, j], [i, j]), "C")
    return a, te.compute((B,), lambda b: te.sqrt(squares[b]), "D")


def softmax_mn(m: int, n: int) -> Tensors:
    a = te.placeholder((m, n), name="A")
    return a, ops.softmax(a)


def _bias_bn_relu(x: Tensor, bias: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    for name, combine, operand in (
        ("bias_add", Expr.__add__, bias),
        ("bn_mul", Expr.__mul__, scale),
        ("bn_add", Expr.__add__, offset),
    ):
        x = broadcasting(combine, name)(x, operand)
    return ops.relu(x)


def conv2d_nhwc_bn_relu(
    N: int,
    H: int,
    W: int,
    CI: int,
    CO: int,
    kernel_size: int,
    strides: int,
    padding: int,
    dilation: int = 1,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    data = te.placeholder((N, H, W, CI), in_dtype, "data")
    kernel = te.placeholder((kernel_size, kernel_size, CI, CO), in_dtype, "kernel")
    bias, offset, scale = (
        te.placeholder((CO,), name=name) for name in ("bias", "bn_offset", "bn_scale")
    )
    rows, columns = windows_over((H, W), [kernel_size] * 2, strides, padding, dilation)
    source = padded(data, Layout(data, "NHWC"), (rows, columns), "PaddedInput")
    extents = {"ry": kernel_size, "rx": kernel_size, "rc": CI}
    ry, rx, rc = axes = [te.reduce_axis((0, n), name) for name, n in extents.items()]

    def element(nn: Expr, yy: Expr, xx: Expr, ff: Expr) -> Any:
        x = source[nn, rows.at(yy, ry), columns.at(xx, rx), rc]
        return _dot(x, kernel[ry, rx, rc, ff], axes, out_dtype)

    conv = te.compute((N, rows.steps, columns.steps, CO), element, "Conv2dOutput")
    return data, kernel, bias, offset, scale, _bias_bn_relu(conv, bias, scale, offset)


def transpose_batch_matmul(
    batch: int,
    seq_len: int,
    n_head: int,
    n_dim: int,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    query = te.placeholder((batch, seq_len, n_head, n_dim), in_dtype, "query")
    value = te.placeholder((batch, seq_len, n_head, n_dim), in_dtype, "value")
    left = te.compute(
        (batch, n_head, seq_len, n_dim), lambda b, h, s, d: query[b, s, h, d], "query_T"
    )
    right = te.compute(
        (batch, n_head, n_dim, seq_len), lambda b, h, d, s: value[b, s, h, d], "value_T"
    )
    k = te.reduce_axis((0, n_dim), "k")

    def element(b: Expr, h: Expr, i: Expr, j: Expr) -> Any:
        return _dot(left[b, h, i, k], right[b, h, k, j], k, out_dtype)

    return query, value, te.compute((batch, n_head, seq_len, seq_len), element, "C")


def matmul(
    n: int, m: int, k: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Tensors:
    a = te.placeholder((n, k), in_dtype, "A")
    b = te.placeholder((k, m), in_dtype, "B")
    r = te.reduce_axis((0, k), "k")
    return a, b, te.compute((n, m), lambda i, j: _dot(a[i, r], b[r, j], r, out_dtype), "C")


def matmul_relu(
    n: int, m: int, k: int, in_dtype: str = "float32", out_dtype: str = "float32"
) -> Tensors:
    a, b, c = matmul(n, m, k, in_dtype, out_dtype)
    return a, b, ops.relu(c)


def conv2d_nchw(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kh: int,
    kw: int,
    stride: int,
    padding: int,
    dilation: int = 1,
    in_dtype: str = "float32",
    out_dtype: str = "float32",
) -> Tensors:
    data = te.placeholder((n, ci, h, w), in_dtype, "X")
    kernel = te.placeholder((co, ci, kh, kw), in_dtype, "W")
    return data, kernel, ops.conv(data, kernel, stride, padding, dilation, out_dtype=out_dtype)


def conv2d_nchw_bias_bn_relu(*args: Any, **kwargs: Any) -> Tensors:
    """Takes the arguments of `conv2d_nchw`."""
    data, kernel, conv = conv2d_nchw(*args, **kwargs)
    shape = (kernel.shape[0], 1, 1)
    vectors = [te.placeholder(shape, conv.dtype, name) for name in ("B", "bn_scale", "bn_offset")]
    return data, kernel, *vectors, _bias_bn_relu(conv, *vectors)


def max_pool2d_nchw(n: int, h: int, w: int, ci: int, padding: int) -> Tensors:
    data = te.placeholder((n, ci, h, w), name="X")
    return data, ops.pool(data, 2, 1, padding=padding)


# fmt: off
CONFIGS: dict[str, tuple[Callable[..., Tensors], list[tuple[int, ...]]]] = {
    "C1D": (conv1d_nlc, [(1, 256, 64, 128, 3, 2, 1), (1, 128, 128, 256, 1, 2, 0),
                         (1, 64, 256, 256, 5, 1, 2), (1, 32, 512, 512, 3, 1, 1)]),
    "C2D": (conv2d_nhwc, [(1, 224, 224, 3, 64, 7, 2, 3), (1, 56, 56, 64, 64, 1, 1, 0),
                          (1, 14, 14, 256, 256, 3, 1, 1), (1, 7, 7, 512, 512, 3, 1, 1)]),
    "C3D": (conv3d_ndhwc, [(1, 16, 224, 224, 3, 64, 7, 2, 3), (1, 16, 56, 56, 64, 64, 1, 1, 0),
                           (1, 16, 14, 14, 256, 256, 3, 1, 1), (1, 16, 7, 7, 512, 512, 3, 1, 1)]),
    "GMM": (batch_matmul_nkkm, [(1, 128, 128, 128), (1, 512, 32, 512),
                                (1, 512, 512, 512), (1, 1024, 1024, 1024)]),
    "GRP": (conv2d_nhwc, [(1, 56, 56, 64, 128, 3, 2, 1, 1, 4), (1, 56, 56, 64, 64, 1, 1, 0, 1, 4),
                          (1, 14, 14, 256, 256, 3, 1, 1, 1, 4),
                          (1, 7, 7, 512, 512, 3, 1, 1, 1, 4)]),
    "DIL": (conv2d_nhwc, [(1, 224, 224, 3, 64, 7, 2, 3, 2), (1, 56, 56, 64, 64, 1, 1, 0, 2),
                          (1, 14, 14, 256, 256, 3, 1, 1, 2), (1, 7, 7, 512, 512, 3, 1, 1, 2)]),
    "DEP": (depthwise_conv2d_nhwc, [(1, 112, 112, 32, 3, 1, 1), (1, 112, 112, 64, 3, 2, 1),
                                    (1, 14, 14, 512, 3, 2, 1), (1, 7, 7, 1024, 3, 1, 1)]),
    "T2D": (conv2d_transpose_nhwc, [(1, 4, 4, 512, 256, 4, 2, 1), (1, 8, 8, 256, 128, 4, 2, 1),
                                    (1, 16, 16, 128, 64, 4, 2, 1), (1, 32, 32, 64, 3, 4, 2, 1)]),
    "CAP": (conv2d_capsule_nhwijc, [(1, 16, 16, 32, 32, 3, 2, 1), (1, 8, 8, 32, 32, 3, 1, 1),
                                    (1, 16, 16, 8, 16, 3, 2, 1), (1, 8, 8, 16, 16, 3, 1, 1)]),
    "NRM": (norm_bmn, [(1, 256, 256), (1, 512, 512), (1, 1024, 1024), (1, 4096, 1024)]),
    "SFM": (softmax_mn, [(256, 256), (512, 512), (1024, 1024), (2048, 2048)]),
    "CBR": (conv2d_nhwc_bn_relu, [(1, 224, 224, 3, 64, 7, 2, 3), (1, 56, 56, 64, 128, 3, 2, 1),
                                  (1, 28, 28, 128, 256, 1, 2, 0), (1, 7, 7, 512, 512, 3, 1, 1)]),
    "TBG": (transpose_batch_matmul, [(1, 128, 12, 64), (1, 128, 16, 64),
                                     (1, 64, 12, 128), (1, 128, 12, 128)]),
}
# fmt: on


def create_te_workload(name: str, idx: int = 0) -> PrimFunc:
    """The workload `name` of `CONFIGS`, in one of its four shapes."""
    key = "CBR" if name == "C2d-BN-RELU" else name
    if key not in CONFIGS:
        raise ArgumentError(f"there is no workload {name!r}, only {', '.join(CONFIGS)}")
    build, shapes = CONFIGS[key]
    if not 0 <= idx < len(shapes):
        raise ArgumentError(f"{name} has shapes 0 to {len(shapes) - 1}, not {idx}")
    return te.create_prim_func(build(*shapes[idx]))
