"""CUDA's warp-wide matrix intrinsics, as `tensor_intrin.cuda` presents them."""

import re
from typing import Any

from tilewright import _core
from tilewright._core import PrimFunc

Pair = tuple[PrimFunc, PrimFunc]


def _pair(intrinsic: _core.TensorIntrin) -> Pair:
    return intrinsic.desc, intrinsic.impl


def get_wmma_load_intrin(
    m_dim: int,
    n_dim: int,
    k_dim: int,
    dtype: str,
    shared_scope: str,
    is_b: bool,
    is_col_major: bool,
) -> Pair:
    return _pair(_core.wmma_load((m_dim, n_dim, k_dim), dtype, shared_scope, is_b, is_col_major))


def get_wmma_store_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str, scope: str) -> Pair:
    return _pair(_core.wmma_store((m_dim, n_dim, k_dim), dtype, scope))


def get_wmma_fill_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str) -> Pair:
    return _pair(_core.wmma_fill((m_dim, n_dim, k_dim), dtype))


def get_wmma_sync_intrin(
    m_dim: int, n_dim: int, k_dim: int, in_dtype: str, out_dtype: str, b_transposed: bool
) -> Pair:
    return _pair(_core.wmma_sync((m_dim, n_dim, k_dim), in_dtype, out_dtype, b_transposed))


def get_wmma_intrin_group(
    load_scope: str, store_scope: str, in_dtype: str, out_dtype: str, trans_b: bool
) -> dict[str, str]:
    """The names of the five intrinsics that make up one matrix product."""
    return _core.wmma_group(load_scope, store_scope, in_dtype, out_dtype, trans_b)


def get_mma_intrin_group(
    load_scope: str,
    store_scope: str,
    in_dtype: str,
    out_dtype: str,
    trans_a: bool,
    trans_b: bool,
    not_use_mma_store_intrinic: bool = True,
) -> dict[str, str]:
    """The same for buffers in the "warp" scope, which the layouts below give an axis of lanes."""
    group = _core.mma_group(load_scope, store_scope, in_dtype, out_dtype, trans_a, trans_b)
    return group | {"store": group["store"] + ("simple_" if not_use_mma_store_intrinic else "")}


def shared_16x16_to_ldmatrix_32x8_layout(i: Any, j: Any) -> tuple[Any, Any]:
    return 4 * (i % 8) + j % 8 // 2, 4 * (j // 8) + i // 8 * 2 + j % 2


def shared_16x32_to_ldmatrix_32x16_layout(i: Any, j: Any) -> tuple[Any, Any]:
    return 4 * (i % 8) + j % 16 // 4, 8 * (j // 16) + i // 8 * 4 + j % 4


def ldmatrix_32x8_to_shared_16x16_layout(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    row = 8 * (local_id % 4 // 2) + thread_id // 4
    return row, 8 * (local_id // 4) + thread_id % 4 * 2 + local_id % 2


def _constant(name: str) -> str:
    """TVM's constant for an intrinsic. Each family puts different parts in capitals."""
    if name.startswith("wmma"):
        upper = (name.replace("_shared", "") if "_load_" in name else name).upper()
        shown = re.sub(r"16X16X16(_\w+?\d\d?[A-Z]\d+[A-Z]\d+)?", lambda m: m[0].lower(), upper)
    elif name.startswith("mma_ldmatrix"):
        dtype, _, rest = name.removeprefix("mma_ldmatrix_").partition("_")
        shown = f"LDMATRIX_{dtype}_{rest.upper()}"
    else:
        shown = re.sub("^mma|_trans_[ab]", lambda m: m[0].upper(), name.rstrip("_"))
    return f"{shown}_INTRIN"


NAMES: dict[str, Any] = {_constant(name): name for name in _core.cuda_intrinsics()}
NAMES |= {name: f for name, f in vars().items() if name.startswith("get_") or "ldmatrix" in name}
NAMES["shared_16x16_to_mma_32x8_layout"] = shared_16x16_to_ldmatrix_32x8_layout
