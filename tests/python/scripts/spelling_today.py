from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def main(A: T.Buffer(("n", 8), "float32"), B: T.Buffer((8, 8), "float32")):
    n = T.int32()
    T.func_attr({"tirx.noalias": True})
    S = T.sblock_alloc_buffer((8,))
    for j, k in T.grid(8, n):
        with T.sblock("sum"):
            vj, vk = T.axis.remap("SR", [j, k])
            T.sblock_attr({"note": True})
            with T.init():
                S[vj] = T.float32(0.0)
            S[vj] = S[vj] + T.exp(A[vk, vj])
    for i, j0, j1 in T.grid(8, 3, 3):
        with T.sblock("spread"):
            vi = T.axis.spatial(8, i)
            vj = T.axis.spatial(8, j0 * 3 + j1)
            T.where(j0 * 3 + j1 < 8)
            x: T.let[T.float32] = S[vj]
            B[vi, vj] = T.if_then_else(vi < vj, x, T.Cast("float32", vi))
