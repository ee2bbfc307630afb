"""The integer dot products of other processors, under TVM's names.

Each has TVM's description and a portable implementation, so a schedule that uses one runs here.
"""

from tilewright._core import PrimFunc
from tilewright.schedule import TensorIntrin
from tilewright.script import tirx as T


def _lanes(lanes: int, depth: int, left: str, right: str, total: str) -> tuple[PrimFunc, PrimFunc]:
    """Adds to each lane of C the dot product of A and a row of B."""
    vector = T.Buffer((depth,), left, offset_factor=1)
    matrix = T.Buffer((lanes, depth), right, offset_factor=1)
    sums = T.Buffer((lanes,), total, offset_factor=1)

    @T.prim_func
    def description(A: vector, B: matrix, C: sums) -> None:
        with T.sblock("root"):
            T.reads(C[:], A[:], B[:, :])
            T.writes(C[:])
            for i, k in T.grid(lanes, depth):
                with T.sblock("update"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    C[vi] += T.Cast(total, A[vk]) * T.Cast(total, B[vi, vk])

    @T.prim_func
    def implementation(A: vector, B: matrix, C: sums) -> None:
        with T.sblock("root"):
            T.reads(C[:], A[:], B[:, :])
            T.writes(C[:])
            for k in T.unroll(depth):
                for i in T.vectorized(lanes):
                    C[i] += T.Cast(total, A[k]) * T.Cast(total, B[i, k])

    return description, implementation


def _single(left: str, right: str, total: str) -> tuple[PrimFunc, PrimFunc]:
    """Adds to C the dot product of four bytes of A and of B."""
    first = T.Buffer((4,), left, scope="shared", align=4, offset_factor=1)
    second = T.Buffer((4,), right, scope="shared", align=4, offset_factor=1)
    result = T.Buffer((1,), total, scope="local", align=4, offset_factor=1)

    @T.prim_func
    def description(A: first, B: second, C: result) -> None:
        with T.sblock("root"):
            T.reads(C[0], A[:], B[:])
            T.writes(C[0])
            for i in range(4):
                with T.sblock("update"):
                    vi = T.axis.reduce(4, i)
                    C[0] += T.Cast(total, A[vi]) * T.Cast(total, B[vi])

    @T.prim_func
    def implementation(A: first, B: second, C: result) -> None:
        with T.sblock("root"):
            T.reads(C[0], A[:], B[:])
            T.writes(C[0])
            C[0] += T.Cast(total, T.dp4a(A[:], B[:]))

    return description, implementation


def register(name: str, functions: tuple[PrimFunc, PrimFunc]) -> str:
    TensorIntrin.register(name, *functions)
    return name


DP4A = {
    "DP4A_S8S8S32_INTRIN": register("dp4a_s8s8s32", _single("int8", "int8", "int32")),
    "DP4A_S8U8S32_INTRIN": register("dp4a_s8u8s32", _single("int8", "uint8", "int32")),
    "DP4A_U8S8S32_INTRIN": register("dp4a_u8s8s32", _single("uint8", "int8", "int32")),
    "DP4A_U8U8U32_INTRIN": register("dp4a_u8u8u32", _single("uint8", "uint8", "uint32")),
}
DP4A["DP4A_INTRIN"] = DP4A["DP4A_S8S8S32_INTRIN"]

ARM_CPU = DP4A | {
    "ARM_DOT_4x4_i8_NEON_INTRIN": register(
        "dot_4x4_i8i8s32_neon", _lanes(4, 4, "int8", "int8", "int32")
    ),
    "ARM_DOT_4x4_i8_SDOT_INTRIN": register(
        "dot_4x4_i8i8s32_sdot", _lanes(4, 4, "int8", "int8", "int32")
    ),
    "ARM_DOT_4x4_u8_UDOT_INTRIN": register(
        "dot_4x4_u8u8u32_udot", _lanes(4, 4, "uint8", "uint8", "uint32")
    ),
    "ARM_DOT_4x4_u8_HDOT_INTRIN": register(
        "dot_4x4_u8u8i32_hdot", _lanes(4, 4, "uint8", "uint8", "int32")
    ),
}

HEXAGON = {
    "VRMPY_u8u8i32_INTRIN": register(
        "dot_32x4_u8u8i32_vrmpy", _lanes(32, 4, "uint8", "uint8", "int32")
    ),
    "VRMPY_u8i8i32_INTRIN": register(
        "dot_32x4_u8i8i32_vrmpy", _lanes(32, 4, "uint8", "int8", "int32")
    ),
    "VDMPY_i16i16i32_INTRIN": register(
        "dot_product_32x2_i16i16i32_vdmpy", _lanes(32, 2, "int16", "int16", "int32")
    ),
}

ROCM = {"AMDGPU_SDOT4_INTRIN": register("sdot4", _single("int8", "int8", "int32"))}
