from tvm.script import tir as T


@T.prim_func
def main(a: T.handle, B: T.Buffer[(8, 8), "float32"]) -> None:  # noqa: F821
    T.func_attr({"global_symbol": "main", "tir.noalias": True})
    n = T.var("int32")
    A = T.match_buffer(a, [n, 8], align=128)
    S = T.alloc_buffer([8], dtype="float32")
    for j, k in T.grid(8, n):
        with T.block("sum"):
            vj = T.axis.S(8, j)
            vk = T.axis.R(n, k)
            T.block_attr({"note": True})
            T.reads([A[vk, vj]])
            with T.init():
                S[vj] = 0.0
            S[vj] = S[vj] + T.exp(A[vk, vj], dtype="float32")
    for i in T.serial(0, 8):
        for j0, j1 in T.grid(3, 3):
            with T.block("spread"):
                vi = T.axis.S(8, i)
                vj = T.axis.S(8, ((j0 * 3) + j1) + 0)
                T.where(j0 * 3 + j1 < 8)
                x: T.float32 = S[vj]
                B[vi, vj] = T.if_then_else(vi < vj, x, T.cast(vi, "float32"), dtype="float32")
