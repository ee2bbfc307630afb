from tvm.script import tir as T


@T.prim_func
def main(a: T.handle, B: T.Buffer((8, 8), "float32")):
    T.func_attr({"tir.noalias": T.bool(True)})
    n = T.int32()
    A = T.match_buffer(a, (n, 8))
    S = T.alloc_buffer((8,))
    for j, k in T.grid(8, n):
        with T.block("sum"):
            vj, vk = T.axis.remap("SR", [j, k])
            T.block_attr({"note": T.bool(True)})
            with T.init():
                S[vj] = T.float32(0)
            S[vj] += T.exp(A[vk, vj])
    for i, j0, j1 in T.grid(8, 3, 3):
        with T.block("spread"):
            vi = T.axis.spatial(8, i)
            vj = T.axis.spatial(8, j1 + j0 * 3)
            T.where(j0 * 3 + j1 < 8)
            with T.LetStmt(S[vj]) as x:
                B[vi, vj] = T.if_then_else(vi < vj, x, T.Cast("float32", vi))
