"""Views, vectors and device operations."""

from tilewright.script import tirx as T


@T.prim_func
def fragments(a: T.handle, c: T.handle):
    s0, s1 = T.int32(), T.int32()
    A = T.match_buffer(a, (32, 16), "float16", strides=[s0, s1], scope="shared", offset_factor=16)
    C = T.match_buffer(c, (32, 16), "float16", scope="wmma.matrix_a", align=128)
    for i in T.unroll(2, annotations={"software_pipeline_stage": [0, 1]}):
        with T.sblock("load"):
            v = T.axis.opaque((0, 2), i)
            pitch = T.int32()
            X = T.match_buffer(
                A[v * 16 : v * 16 + 16, :], (16, 16), strides=(pitch, 1), offset_factor=16
            )
            Y = T.match_buffer(C[v * 16 : v * 16 + 16, 0:16], (16, 16), offset_factor=16)
            tx = T.env_thread("threadIdx.x")
            T.launch_thread(tx, 32)
            T.tvm_load_matrix_sync(
                Y.data, 16, 16, 16, Y.elem_offset // 256, X.access_ptr("r"), pitch, "row_major"
            )
            T.evaluate(T.ptx_ldmatrix(False, 4, ".b16", Y.data, tx, X.data, 0, dtype="float16"))
            T.tvm_storage_sync("shared")


@T.prim_func
def vectors(A: T.Buffer((16,), "int8"), B: T.Buffer((4,), "int32x4"), n: T.int64):
    for b in T.thread_binding(4, "blockIdx.x"):
        with T.attr(0, "pragma_note", "text"):
            L = T.alloc_buffer((16,), "uint8", scope="local")
            W = T.decl_buffer((4,), "uint32", data=L.data, scope="local")
            if T.tvm_thread_invariant(n > T.int64(1) << 40):
                T.thread_return()
            L[0:16:2] = T.reinterpret("uint8x8", A[8:16])
            mask: T.let = T.Ramp(b, 1, 4) < 5
            A.vstore([b * 4], A.vload([0], "int8x4", predicate=mask), predicate=mask)
            W[0] = T.call_extern("uint32", "f", T.address_of(L[3]), T.uint64(0xFFFFFFFFFFFFFFFF))
        B[b] = T.Shuffle([B[0], T.Broadcast(T.dp4a(A[0:4], A[4:8]), 4)], [7, 0, 1, 2])
        B[0] = T.call_llvm_pure_intrin("int32x4", "llvm.abs", B[1], T.bool(False))
