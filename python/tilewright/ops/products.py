"""Matrix products."""

from typing import Any

from tilewright import te
from tilewright._core import ArgumentError, Expr
from tilewright.ops.elementwise import add, broadcast_shape, stretched
from tilewright.ops.shapes import check_same
from tilewright.te import Tensor


def _product(
    a: Tensor, b: Tensor, out_dtype: str | None, transposed: tuple[bool, bool], name: str
) -> Tensor:
    if a.ndim < 2 or b.ndim < 2:
        raise ArgumentError(f"`{a.name}` and `{b.name}` must each have two or more axes")
    flip_a, flip_b = (-1 if flag else 1 for flag in transposed)
    rows, depth = a.shape[-2:][::flip_a]
    other_depth, columns = b.shape[-2:][::flip_b]
    check_same(f"the inner extents of `{a.name}` and `{b.name}`", depth, other_depth)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    k = te.reduce_axis((0, depth), "k")
    dtype = out_dtype or a.dtype

    def element(*index: Expr) -> Any:
        *outer, i, j = index
        x = a[stretched(a.shape[:-2], batch, outer) + [i, k][::flip_a]]
        y = b[stretched(b.shape[:-2], batch, outer) + [k, j][::flip_b]]
        return te.sum(x.astype(dtype) * y.astype(dtype), k)

    suffix = "".join("NT"[flag] for flag in transposed)
    attrs = {"layout_free_placeholders": [b]}
    return te.compute([*batch, rows, columns], element, f"{name}_{suffix}", attrs=attrs)


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """`a @ b + bias`, summed in `out_dtype`. Leading axes broadcast."""
    product = _product(tensor_a, tensor_b, out_dtype, (transpose_a, transpose_b), "T_matmul")
    return product if bias is None else add(product, bias)


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: str | None = None
) -> Tensor:
    """`data @ weight.T + bias`."""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    *,
    out_dtype: str | None = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Tensor:
    """As in TVM, `tensor_b` is transposed unless that is turned off."""
    return _product(tensor_a, tensor_b, out_dtype, (transpose_a, transpose_b), "T_batch_matmul")
