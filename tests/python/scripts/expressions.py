"""One of each kind of expression."""

from tilewright.script import tirx as T


@T.prim_func
def main(
    F: T.Buffer((8,), "float32"),
    H: T.Buffer((8, "n"), "float16"),
    N: T.Buffer((T.int64(8),), "int64"),
    U: T.Buffer((8,), "uint8"),
    P: T.Buffer((), "bool"),
    k: T.int32,
    d: T.float64,
):
    n = T.int32()
    v = T.int32()
    for i in T.serial(k, n, step=2):
        with T.sblock("all"):
            vi = T.axis.scan((1, 7), i // 2 % 4)
            T.where(T.likely(i < 9) and not k == 0)
            F[vi] = T.pow(F[k], 2) + T.fma(d, 0.1, H[0, vi]) / T.sqrt(k) - T.infinity("bfloat16")
            F[1] = T.ldexp(d, k) * T.logaddexp(F[0], 1e-40) + T.abs(k) + T.floor(2.5)
            N[U[0]] = T.truncmod(N[1], -3) + T.ceildiv(k, 9223372036854775807) << T.clz(U[1])
            U[0:4] = T.Select(U[4:8] < 3, T.popcount(U[0]), T.uint8(255)) ^ ~U[2]
            P[()] = T.isnan(d) or T.all(P[()], T.bool(True), k) != T.Not(False)
            N[2] = T.Let(v * v, where={v: T.undef()}) if P[()] else T.min_value("int64")
            N[3] = T.Add(0, 1) + T.Cast("int32", k * k) + T.q_multiply_shift(k, 5, 31, -1)
            F[0:4] = T.vectorcombine("float32x4", F[0:2], T.vectorlow("float32x2", F[4:8]))
            F[2] = T.call_intrin("float32", "tirx.fabs", T.float32(-0.0)) + max(d, 1, True)
            for j in T.vectorized(T.int64(1), 5):
                if 2 <= j < k:
                    H[j, vi + 1] = T.reinterpret("float16", T.int16(N[j]))
            T.assume(T.get_active_lane_mask("bool", k, n))
