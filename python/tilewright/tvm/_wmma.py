"""CUDA's warp-level matrix operations on 16 x 16 tiles, under TVM's names.

A program can be tensorized with these and printed. No back end here compiles them.
"""

from itertools import product
from typing import Any

from tilewright._core import PrimFunc
from tilewright.script import tirx as T
from tilewright.tvm._intrinsics import register

Pair = tuple[PrimFunc, PrimFunc]

_SHORT = {"float16": "f16", "float32": "f32", "int8": "s8", "int32": "s32"}
_SUMS = "wmma.accumulator"
_SHARED = ("shared", "shared.dyn")


def _tile(shape: tuple[int, int], dtype: str, scope: str) -> Any:
    return T.Buffer(shape, dtype, scope=scope, offset_factor=shape[1])


def _window(shape: tuple[int, int], dtype: str, scope: str) -> Any:
    """A tile of a larger buffer."""
    strides = (T.int32(), T.int32())
    return T.Buffer(shape, dtype, strides=strides, scope=scope, offset_factor=shape[1])


def _fragment(window: Any) -> Any:
    """The number of a tile, counting along the rows of its buffer."""
    (rows, columns), pitch, offset = window.shape, window.strides[0], window.elem_offset
    return offset // pitch // rows * (pitch // columns) + offset % pitch // columns


def _copy(source: Any, target: Any, rows: int, columns: int) -> PrimFunc:
    @T.prim_func(s_tir=True)
    def description(A: source, C: target) -> None:
        with T.sblock("root"):
            T.reads(A[:, :])
            T.writes(C[:, :])
            for i, j in T.grid(rows, columns):
                with T.sblock("copy"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] = A[vi, vj]

    return description


def get_wmma_load_intrin(
    m_dim: int,
    n_dim: int,
    k_dim: int,
    dtype: str,
    shared_scope: str,
    is_b: bool,
    is_col_major: bool,
) -> Pair:
    rows, columns = (k_dim, n_dim) if is_b else (m_dim, k_dim)
    shape = (columns, rows) if is_col_major else (rows, columns)
    scopes = (shared_scope, "wmma.matrix_b" if is_b else "wmma.matrix_a")
    source, target = (_window(shape, dtype, scope) for scope in scopes)
    order = "col_major" if is_col_major else "row_major"

    @T.prim_func(s_tir=True)
    def implementation(A: source, C: target) -> None:
        with T.sblock("root"):
            T.reads(A[:, :])
            T.writes(C[:, :])
            T.tvm_load_matrix_sync(
                C.data, m_dim, n_dim, k_dim, _fragment(C), A.access_ptr("r"), A.strides[0], order
            )

    dense_source, dense_target = (_tile(shape, dtype, scope) for scope in scopes)
    return _copy(dense_source, dense_target, *shape), implementation


def get_wmma_store_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str, scope: str) -> Pair:
    shape = (m_dim, n_dim)
    source, target = _window(shape, dtype, _SUMS), _window(shape, dtype, scope)
    order = "row_major"

    @T.prim_func(s_tir=True)
    def implementation(A: source, C: target) -> None:
        with T.sblock("root"):
            T.reads(A[:, :])
            T.writes(C[:, :])
            T.tvm_store_matrix_sync(
                A.data, m_dim, n_dim, k_dim, _fragment(A), C.access_ptr("w"), C.strides[0], order
            )

    return _copy(_tile(shape, dtype, _SUMS), _tile(shape, dtype, scope), *shape), implementation


def get_wmma_fill_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str) -> Pair:
    tile, window = _tile((m_dim, n_dim), dtype, _SUMS), _window((m_dim, n_dim), dtype, _SUMS)

    @T.prim_func(s_tir=True)
    def description(C: tile) -> None:
        with T.sblock("root"):
            T.reads()
            T.writes(C[:, :])
            for i, j in T.grid(m_dim, n_dim):
                with T.sblock("clear"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] = 0

    @T.prim_func(s_tir=True)
    def implementation(C: window) -> None:
        with T.sblock("root"):
            T.reads()
            T.writes(C[:, :])
            T.tvm_fill_fragment(C.data, m_dim, n_dim, k_dim, _fragment(C), T.float32(0))

    return description, implementation


def get_wmma_sync_intrin(
    m_dim: int, n_dim: int, k_dim: int, in_dtype: str, out_dtype: str, b_transposed: bool
) -> Pair:
    operands = [
        ((m_dim, k_dim), in_dtype, "wmma.matrix_a"),
        ((n_dim, k_dim) if b_transposed else (k_dim, n_dim), in_dtype, "wmma.matrix_b"),
        ((m_dim, n_dim), out_dtype, _SUMS),
    ]
    a_tile, b_tile, c_tile = (_tile(*operand) for operand in operands)
    a_window, b_window, c_window = (_window(*operand) for operand in operands)

    def element(B: Any, k: Any, j: Any) -> Any:
        return B[j, k] if b_transposed else B[k, j]

    @T.prim_func(s_tir=True)
    def description(A: a_tile, B: b_tile, C: c_tile) -> None:
        with T.sblock("root"):
            T.reads(C[:, :], A[:, :], B[:, :])
            T.writes(C[:, :])
            for i, j, k in T.grid(m_dim, n_dim, k_dim):
                with T.sblock("update"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    C[vi, vj] += A[vi, vk].astype(out_dtype) * element(B, vk, vj).astype(out_dtype)

    @T.prim_func(s_tir=True)
    def implementation(A: a_window, B: b_window, C: c_window) -> None:
        with T.sblock("root"):
            T.reads(C[:, :], A[:, :], B[:, :])
            T.writes(C[:, :])
            T.tvm_mma_sync(
                C.data,
                _fragment(C),
                A.data,
                _fragment(A),
                B.data,
                _fragment(B),
                C.data,
                _fragment(C),
            )

    return description, implementation


def _name(operation: str, *parts: str | bool) -> str:
    return "_".join(["wmma", operation, "16x16x16", *map(str, filter(None, parts))]).replace(
        ".", "_"
    )


def get_wmma_intrin_group(
    load_scope: str, store_scope: str, in_dtype: str, out_dtype: str, trans_b: bool
) -> dict[str, str]:
    """The names of the five intrinsics that make up one matrix product."""
    operand, total, trans = _SHORT[in_dtype], _SHORT[out_dtype], trans_b and "trans"
    return {
        "init": _name("fill", total),
        "load_a": _name("load", operand, "a", load_scope),
        "load_b": _name("load", operand, "b", trans, load_scope),
        "compute": _name("sync", operand + operand + total, trans),
        "store": _name("store", total, store_scope),
    }


def _register_all() -> dict[str, str]:
    """Returns each intrinsic's name, by the constant that holds it."""
    made = {}
    for dtype, side, trans, scope in product(("float16", "int8"), "ab", (False, True), _SHARED):
        name = _name("load", _SHORT[dtype], side, trans and "trans", scope)
        register(name, get_wmma_load_intrin(16, 16, 16, dtype, scope, side == "b", trans))
        made[name.replace("_shared", "").upper()] = name
    for operand, total in (("float16", "float16"), ("float16", "float32"), ("int8", "int32")):
        name = _name("fill", _SHORT[total])
        made[name.upper()] = register(name, get_wmma_fill_intrin(16, 16, 16, total))
        for scope in ("global", *_SHARED):
            name = _name("store", _SHORT[total], scope)
            made[name.upper()] = register(name, get_wmma_store_intrin(16, 16, 16, total, scope))
        for trans in (False, True):
            types = 2 * _SHORT[operand] + _SHORT[total]
            name = _name("sync", types, trans and "trans")
            register(name, get_wmma_sync_intrin(16, 16, 16, operand, total, trans))
            made[name.upper().replace(types.upper(), types)] = name
    return {f"{key.replace('16X16X16', '16x16x16')}_INTRIN": name for key, name in made.items()}


CONSTANTS = _register_all()
