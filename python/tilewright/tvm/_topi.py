"""`tilewright.ops` under the names and signatures of TVM's `topi`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright import ops
from tilewright._core import compute
from tilewright.te import Tensor


def _conv(layout: str, is_grouped: bool) -> Callable[..., Tensor]:
    def grouped(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        out_dtype: Any = None,
    ) -> Tensor:
        return ops.conv(Input, Filter, stride, padding, dilation, groups, layout, "", out_dtype)

    def plain(
        Input: Tensor,
        Filter: Tensor,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        out_dtype: Any = None,
    ) -> Tensor:
        return grouped(Input, Filter, stride, padding, dilation, 1, out_dtype)

    return grouped if is_grouped else plain


def _depthwise(layout: str) -> Callable[..., Tensor]:
    def apply(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        *,
        out_dtype: Any = None,
    ) -> Tensor:
        return ops.depthwise_conv(Input, Filter, stride, padding, dilation, layout, out_dtype)

    return apply


def _transposed(layout: str) -> Callable[..., Tensor]:
    def apply(
        Input: Tensor,
        Filter: Tensor,
        strides: Any,
        padding: Any,
        out_dtype: Any,
        output_padding: Any,
    ) -> Tensor:
        return ops.conv_transpose(
            Input, Filter, strides, padding, output_padding, data_layout=layout, out_dtype=out_dtype
        )

    return apply


def _pool(usual_layout: str) -> Callable[..., Tensor]:
    def apply(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = usual_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        return ops.pool(
            data, kernel, stride, dilation, padding, pool_type, ceil_mode, layout, count_include_pad
        )

    return apply


def _conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    return ops.conv(input, filter, strides, padding, dilation, 1, *args, **kwargs)


def _matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    operation = ops.matmul(a, b, transpose_a=transp_a, transpose_b=transp_b).op
    return compute("T_matmul", "", operation.axis, operation.body, None)[0]


_NATIVE = {name: getattr(ops, name) for name in ops.__all__}

TOPI = _NATIVE | {
    "abs": ops.absolute,
    "matmul": _matmul,
    "max": ops.reduce_max,
    "min": ops.reduce_min,
    "sum": ops.reduce_sum,
}

NN = _NATIVE | {
    "conv1d": partial(ops.conv, data_layout="NCW"),
    "conv1d_ncw": _conv("NCW", False),
    "conv1d_nwc": _conv("NWC", False),
    "conv1d_transpose_ncw": _transposed("NCW"),
    "conv2d": _conv2d,
    "conv2d_nchw": _conv("NCHW", False),
    "conv2d_nhwc": _conv("NHWC", False),
    "conv2d_transpose_nchw": _transposed("NCHW"),
    "conv3d_ncdhw": _conv("NCDHW", True),
    "conv3d_ndhwc": _conv("NDHWC", True),
    "conv3d_transpose_ncdhw": _transposed("NCDHW"),
    "depthwise_conv2d_nchw": _depthwise("NCHW"),
    "depthwise_conv2d_nhwc": _depthwise("NHWC"),
    "group_conv2d_nchw": _conv("NCHW", True),
    "group_conv2d_nhwc": _conv("NHWC", True),
    "pool1d": _pool("NCW"),
    "pool2d": _pool("NCHW"),
    "pool3d": _pool("NCDHW"),
}

UTILS = {
    "get_const_int": int,
    "get_const_tuple": lambda values: tuple(int(value) for value in values),
}
