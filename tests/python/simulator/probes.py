"""Small kernels that show what instructions do. `record.py` runs them on a device.

Nothing here uses Tilewright. A probe's first argument is its output, with a row for each label.
Matrices hold small integers, so that every sum is exact however it is rounded.
"""

import hashlib
import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

PRELUDE = r"""
typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
struct __align__(64) Map { u64 words[16]; };
#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define MAP const __grid_constant__ Map
extern __shared__ __align__(1024) unsigned char dynamic[];
INLINE u32 shared(const void* p) { return (u32)__cvta_generic_to_shared(p); }
INLINE void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void init(u64* bar, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
    :: "r"(shared(bar)), "r"(count) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
INLINE void arrive(u64* bar) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(shared(bar)) : "memory");
}
INLINE void expect(u64* bar, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared(bar)), "r"(bytes) : "memory");
}
INLINE u32 test(u64* bar, u32 parity) {
  u32 done;
  asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
               "selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(shared(bar)), "r"(parity) : "memory");
  return done;
}
INLINE void wait(u64* bar, u32 parity) {
  asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
               "@!p bra again;}" :: "r"(shared(bar)), "r"(parity) : "memory");
}
INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
INLINE u32 remote(const void* p, u32 rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared(p)), "r"(rank));
  return address;
}
INLINE void fill(const u32* from, int words) {
  for (int i = threadIdx.x; i < words; i += blockDim.x) ((u32*)dynamic)[i] = from ? from[i] : ~0u;
  proxy_fence();
  __syncthreads();
}
INLINE void dump(u32* to, int words) {
  for (int i = threadIdx.x; i < words; i += blockDim.x) to[i] = ((u32*)dynamic)[i];
}
"""


@dataclass
class Map:
    """Its fields are those of `tilewright.simulator.TensorMap`."""

    array: np.ndarray
    box: list
    swizzle: int = 0
    steps: list | None = None
    fill_with_nan: bool = False


@dataclass
class Probe:
    labels: list
    body: str
    arguments: list
    grid: int = 1
    block: int = 32
    shared_bytes: int = 0

    @property
    def source(self):
        return PRELUDE + self.body

    def outputs(self):
        first = self.arguments[0]
        rows = (first.array if isinstance(first, Map) else first).reshape(len(self.labels), -1)
        return dict(zip(self.labels, rows, strict=True))


def digest(row):
    return hashlib.sha256(row.tobytes()).hexdigest()[:12]


def noise(count, seed):
    """Random words that no release of NumPy will change."""
    return np.frombuffer(hashlib.shake_128(str(seed).encode()).digest(8 * count), "uint64").copy()


def small(count, dtype, seed):
    """Random integers from -3 to 3, or any bytes."""
    words = noise(count, seed)
    return words.astype(dtype) if dtype == "uint8" else ((words % 7).astype(int) - 3).astype(dtype)


def numbered(first, count):
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def bound(constraint, array, count):
    return ", ".join(f'"{constraint}"({array}[{i}])' for i in range(count))


# A signature gives the kind of the result and of each operand, and `a|b` lists alternatives.
KINDS = {"h": "u16", "H": "u16", "B": "u16", "r": "u32", "n": "u32", "x": "u32", "l": "u64"}
KINDS |= {"f": "float", "d": "double"}
CONSTRAINTS = {"u16": "h", "u32": "r", "u64": "l", "float": "f", "double": "d"}
ROUND = "rn|rz|rm|rp"
SCALARS = f"""
    fff add|mul|div.{ROUND}.f32  add|mul.ftz|sat.f32  min|max.f32  min|max.NaN|ftz.f32  copysign.f32
    ffff fma.{ROUND}.f32  fma.rn.ftz|sat.f32
    ff sqrt|rcp.{ROUND}.f32  abs|neg.f32  abs|neg.ftz.f32  cvt.rni|rzi|rmi|rpi|sat|ftz.f32.f32
    ddd add|mul|div.{ROUND}.f64  min|max.f64
    dddd fma.{ROUND}.f64
    dd sqrt|rcp.{ROUND}.f64  cvt.rni|rzi|rmi|rpi.f64.f64
    hHH add|sub|mul|min|max.f16  add.ftz|sat.f16  min|max.NaN.f16
    hBB add|sub|mul|min|max.bf16  min|max.NaN.bf16
    hHHH fma.rn.f16  fma.rn.relu.f16
    hBBB fma.rn.bf16
    rxx add|mul|min|max.f16x2|bf16x2  max.NaN.f16x2|bf16x2
    rxxx fma.rn.f16x2|bf16x2
    hf cvt.{ROUND}.f16|bf16.f32  cvt.rn.relu|satfinite.f16.f32  cvt.rzi.s16|u16|s8|u8.f32
    hd cvt.rn|rz.f16|bf16.f64
    rff cvt.rn.f16x2|bf16x2.f32
    fH cvt.f32.f16
    fB cvt.f32.bf16
    fd cvt.{ROUND}.f32.f64
    df cvt.f64.f32
    rf cvt.rni|rzi|rmi|rpi.s32|u32.f32  cvt.rna|rn|rz.tf32.f32
    lf cvt.rzi.s64|u64.f32
    rd cvt.rni|rzi.s32|u32.f64
    ld cvt.rzi.s64|u64.f64
    rH cvt.rzi.s32|u32.f16
    fr cvt.{ROUND}.f32.s32|u32
    fl cvt.{ROUND}.f32.s64|u64
    dl cvt.{ROUND}.f64.s64|u64
    hr cvt.rn|rz.f16|bf16.s32  cvt.sat.s16|u16|s8|u8.s32
    rff set.lt|leu|ne|neu|num|nan.u32.f32
    rrr mul|mul24.lo|hi.s32|u32  div|rem|min|max.s32|u32  add|sub.sat.s32  set.lt|ge.u32.s32|u32
    lll mul.hi.s64|u64  min|max.s64|u64
    lrr mul.wide.s32|u32
    rrrr mad.lo|hi.s32|u32  sad.s32|u32  dp4a.s32|u32.s32|u32  dp2a.lo|hi.s32|u32.s32  prmt.b32
    rrn shl.b32  shr.s32|u32
    lln shl.b64  shr.s64|u64
    rrrn shf.l|r.wrap|clamp.b32
    rrnn bfe.s32|u32
    llnn bfe.s64|u64
    rrrnn bfi.b32
    rr popc|clz|brev|cnot.b32  bfind.s32|u32  bfind.shiftamt.u32  abs.s32
    rl popc|clz.b64  bfind.s64
"""
CASES = 1024


def operands(kind, position):
    """Every pair of the edge cases, and then random values."""
    words = noise(CASES, f"{kind}{position}")
    case = np.arange(CASES)
    pick = [case, case // 24, case * 7 + case // 24, case * 5][position] % 24
    floats = {"f": "float32", "d": "float64", "H": "float16", "B": ml_dtypes.bfloat16}
    if kind == "n":
        return words % np.uint64(72)
    if kind == "x":
        return operands("H", position) | operands("B", position) << np.uint64(16)
    if kind not in floats:
        edges = [
            (1 << bits) - less for bits in (0, 1, 7, 15, 16, 24, 31, 32, 63) for less in (0, 1)
        ]
        edges += [2**64 - n for n in (1, 2, 7, 129, 32769, 2**31)]
        return np.where(case < 576, np.array(edges, "uint64")[pick], words >> words % np.uint64(40))
    info = ml_dtypes.finfo(floats[kind])
    edges = [0, 0.5, 1, 2.5, 255.5, 65520, 2**31, info.max, info.tiny, info.smallest_subnormal]
    edges = [sign * float(edge) for edge in [*edges, np.inf] for sign in (1.0, -1.0)]
    plain = np.ldexp(words.view("int64").astype(float), (words % np.uint64(24)).astype(int) - 72)
    with np.errstate(all="ignore"):
        values = np.where(case < 576, np.array([*edges, np.nan, 1e19])[pick], plain)
        return values.astype(floats[kind]).view(f"uint{info.bits}").astype("uint64")


def scalar_probes():
    lines, labels, kinds = [], [], sorted(KINDS)
    for signature, *patterns in map(str.split, SCALARS.strip().splitlines()):
        types = [KINDS[kind] for kind in signature]
        codes = [CONSTRAINTS[each] for each in types]
        sources = ", ".join(
            f'"{codes[i + 1]}"(*({types[i + 1]}*)&in[{kinds.index(kind) * 4 + i} * {CASES} + t])'
            for i, kind in enumerate(signature[1:])
        )
        for pattern in patterns:
            for words in itertools.product(*(word.split("|") for word in pattern.split("."))):
                name = ".".join(words)
                # PTX leaves the payload of a NaN open.
                lines.append(
                    f'{{ {types[0]} x; asm("{name} {numbered(0, len(types))[1:-1]};" '
                    f': "={codes[0]}"(x) : {sources}); '
                    f"*({types[0]}*)&out[{len(labels)} * {CASES} + t] = x == x ? x : 12345; }}"
                )
                labels.append(name)
    body = "KERNEL k(u64* out, u64* in) { int t = blockIdx.x * 256 + threadIdx.x;\n"
    inputs = np.array([operands(kind, i) for kind in kinds for i in range(4)])
    out = np.zeros((len(labels), CASES), "uint64")
    yield Probe(labels, body + "\n".join(lines) + "}", [out, inputs], CASES // 256, 256)


def warp_probes():
    cases = {
        f"shfl{kind} by {step} in {width}": f"__shfl{kind}_sync(~0u, x, {step}, {width})"
        for kind in ("", "_up", "_down", "_xor")
        for step, width in ((1, 32), (5, 8), (19, 16))
    }
    cases |= {
        f"vote {kind}": f"__{kind}_sync(~0u, x % 9)" for kind in ("all", "any", "uni", "ballot")
    }
    cases |= {f"redux {kind}": f"__reduce_{kind}_sync(~0u, x)" for kind in ("add", "min", "xor")}
    cases |= {f"bar.red {kind}": f"__syncthreads_{kind}(x % 9)" for kind in ("count", "and", "or")}
    cases |= {"match": "__match_any_sync(~0u, x % 5)", "elect": "elect()"}
    body = """INLINE u32 elect() { u32 x;
        asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}"
          : "=r"(x)); return x; }
        KERNEL k(u32* out, u64* in) { u32 x = in[threadIdx.x];"""
    body += "".join(f"out[{i} * 64 + threadIdx.x] = {e};" for i, e in enumerate(cases.values()))
    yield Probe(list(cases), body + "}", [np.zeros(len(cases) * 64, "uint32"), noise(64, 1)], 1, 64)


def fragment_probes():
    data = noise(256, 2).view("uint32")
    for count, trans in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{trans}.shared.b16"
        start = """KERNEL k(u32* out, u32* in) { fill(in, 512); u32 t = threadIdx.x;
            u32 at = shared(dynamic) + (t * 11 % 32) * 48, r[4] = {t, t << 8, t * 77777, ~t};"""
        load = f"""asm volatile("ldmatrix.{form} {numbered(0, count)}, [%{count}];"
            : {bound("=r", "r", count)} : "r"(at) : "memory");
            for (int i = 0; i < 4; ++i) out[i * 32 + t] = r[i]; }}"""
        store = f"""asm volatile("stmatrix.{form} [%0], {numbered(1, count)};"
            :: "r"(at), {bound("r", "r", count)} : "memory"); __syncthreads(); dump(out, 512); }}"""
        for name, rest in (("ldmatrix", load), ("stmatrix", store)):
            arguments = [np.zeros(512, "uint32"), data]
            yield Probe([f"{name} x{count}{trans}"], start + rest, arguments, shared_bytes=2048)


DTYPES = {"f16": "float16", "bf16": ml_dtypes.bfloat16, "tf32": "float32", "f32": "float32"}
DTYPES |= {"s8": "uint8", "u8": "uint8", "s32": "int32"}


def mma_probes():
    for depth, sums, left, right in [
        *((k, *types) for k in (8, 16) for types in [("f16",) * 3, ("f32", "f16", "f16")]),
        *((k, "f32", "bf16", "bf16") for k in (8, 16)),
        *((k, "f32", "tf32", "tf32") for k in (4, 8)),
        *((k, "s32", "s8", right) for k in (16, 32) for right in ("s8", "u8")),
    ]:
        name = f"mma.sync.aligned.m16n8k{depth}.row.col.{sums}.{left}.{right}.{sums}"
        d, b = 2 if sums == "f16" else 4, depth * np.dtype(DTYPES[left]).itemsize // 16
        body = f"""KERNEL k(u32* out, u32* in) {{
            u32 *d = out + threadIdx.x * 4, *a = in + threadIdx.x * 8, *b = a + 4;
            asm("{name} {numbered(0, d)}, {numbered(d, 2 * b)}, {numbered(d + 2 * b, b)}, "
                "{numbered(0, d)};"
                : {bound("+r", "d", d)} : {bound("r", "a", 2 * b)}, {bound("r", "b", b)}); }}"""
        yield Probe([name], body, [small(256, DTYPES[sums], 3), small(1024, DTYPES[left], 4)])


def wmma_probes():
    forms = [("f32", "f16", 8), ("f16", "f16", 8), ("s32", "s8", 2), ("f32", "bf16", 4)]
    for (sums, kind, n), orders in itertools.product(forms, ("row.col", "col.row")):
        first, second = orders.split(".")
        d, shape = 4 if sums == "f16" else 8, "sync.aligned.{}.m16n16k16"
        types = f"{sums}.{sums}" if kind == "f16" else f"{sums}.{kind}.{kind}.{sums}"
        loads = "".join(
            f"""asm volatile("wmma.load.{m}.{shape.format(order)}.{t} {numbered(0, count)}, "
                "[%{count}], 32;" : {bound("=r", m, count)} : "l"({at}) : "memory");"""
            for m, order, t, count, at in [
                ("a", first, kind, n, "in"),
                ("b", second, kind, n, "in + 256"),
                ("c", first, sums, d, "start"),
            ]
        )
        body = f"""KERNEL k(u32* out, u32* in, u32* start) {{ u32 a[8], b[8], c[8]; {loads}
            asm volatile("wmma.mma.{shape.format(orders)}.{types} {numbered(0, d)}, "
                "{numbered(d, n)}, {numbered(d + n, n)}, {numbered(0, d)};"
                : {bound("+r", "c", d)} : {bound("r", "a", n)}, {bound("r", "b", n)});
            asm volatile("wmma.store.d.{shape.format(second)}.{sums} [%0], {numbered(1, d)}, 24;"
                :: "l"(out), {bound("r", "c", d)} : "memory");
            for (int i = 0; i < {d}; ++i) out[512 + threadIdx.x * 8 + i] = c[i]; }}"""
        arrays = [
            np.zeros(1024, "uint32"),
            small(2048, DTYPES[kind], 5),
            small(512, DTYPES[sums], 6),
        ]
        yield Probe(
            [f"wmma {orders} {kind} to {sums}{part}" for part in ("", ", in registers")],
            body,
            arrays,
        )


def wgmma_probes():
    """Each row multiplies two tiles of one random shared memory, by other descriptors."""
    layouts = {
        f"swizzle {swizzle}, start {start}, leading {leading}, stride {stride}, phase {phase}": (
            start >> 4
            | leading << 12
            | stride << 28
            | phase << 49
            | [0, 128, 64, 32].index(swizzle) << 62
        )
        for swizzle, start, leading, stride, phase in [
            (0, 0, 128, 256, 0),
            (0, 48, 2064, 144, 0),
            *((w, 0, 16 * w, 8 * w, 0) for w in (32, 64, 128)),
            *((w, 0, 1024, 2048, 0) for w in (32, 64, 128)),
            *((w, 8 * w + w - 32, 4096, 8 * w, 0) for w in (32, 64, 128)),
            (128, 384, 2048, 1024, 0),
            (128, 384, 2048, 1024, 3),
        ]
    }
    descriptors = np.array(list(layouts.values()), "uint64")
    for n, sums, kind, in_registers, flags in [
        *((128, "f32", "f16", False, f"1, 1, {a}, {b}") for a in (0, 1) for b in (0, 1)),
        (8, "f32", "bf16", False, "-1, 1, 0, 0"),
        (72, "f32", "bf16", True, "1, 1, 1"),
        (32, "f16", "f16", True, "1, -1, 0"),
        *((24, "f32", "tf32", registers, "1, 1") for registers in (False, True)),
        *((32, "s32", "s8", registers, "") for registers in (False, True)),
    ]:
        depth, d = 32 // np.dtype(DTYPES[kind]).itemsize, n // (4 if sums == "f16" else 2)
        name = f"m64n{n}k{depth}.{sums}.{kind}.{kind}"
        left = numbered(d + 3, 4) if in_registers else f"%{d}"
        body = f"""KERNEL k(u32* out, u32* in, u64* descriptors) {{
            fill(in, 12288);
            u32 d[{d}] = {{}}, a[4];
            for (int i = 0; i < 4; ++i) a[i] = in[threadIdx.x * 4 + i];
            u64 left = descriptors[blockIdx.x] + (shared(dynamic) >> 4), right = left + 512;
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            for (int adds = 0; adds < 2; ++adds, right += 64)
              asm volatile("{{.reg .pred p; setp.ne.u32 p, %{d + 2}, 0;"
                "wgmma.mma_async.sync.aligned.{name} {numbered(0, d)}, {left}, %{d + 1}, p"
                "{flags and ", " + flags};}}" : {bound("+r", "d", d)}
                : "l"(left), "l"(right), "r"(adds), {bound("r", "a", 4)} : "memory");
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                : {bound("+r", "d", d)} :: "memory");
            for (int i = 0; i < {d}; ++i)
              out[(blockIdx.x * 128 + threadIdx.x) * {d} + i] = d[i]; }}"""
        data = small(49152, DTYPES[kind], 7)
        labels = [f"wgmma {name} {'registers ' * in_registers}({flags}) {each}" for each in layouts]
        out = np.zeros(len(layouts) * 128 * d, "uint32")
        yield Probe(labels, body, [out, data, descriptors], len(layouts), 128, 49152)


def tensor_probes():
    for dtype, shape, box, start, options in [
        ("uint32", [100], [32], [80], {}),
        ("uint16", [20, 72], [16, 24], [-3, 56], {}),
        ("uint16", [20, 72], [16, 24], [9, -8], {}),
        *(("uint16", [20, 72], [16, w // 2], [7, 16], {"swizzle": w}) for w in (32, 64, 128)),
        ("uint16", [20, 72], [11, 64], [0, 0], {"swizzle": 128, "offset": 384}),
        ("uint16", [20, 72], [16, 16], [0, 0], {"swizzle": 128}),
        ("uint16", [20, 72], [16, 24], [0, 0], {"swizzle": 64}),
        ("uint8", [5, 9, 48], [2, 4, 32], [4, 3, 32], {"swizzle": 32}),
        (
            "uint16",
            [3, 9, 9, 32],
            [1, 8, 7, 32],
            [1, -1, 4, 0],
            {"steps": [1, 2, 3, 1], "swizzle": 64},
        ),
        ("uint16", [3, 9, 9, 32], [2, 4, 8, 16], [2, 1, 2, 8], {"steps": [1, 2, 2, 1]}),
        ("uint64", [2, 3, 2, 5, 4], [2, 2, 2, 3, 2], [1, 0, 1, 3, 2], {}),
        *((t, [4, 16], [4, 16], [2, 8], {"fill_with_nan": True}) for t in ("float16", "float32")),
    ]:
        name = f"{dtype} {shape} box {box} at {start} {options}"
        offset, rank = options.pop("offset", 0), len(shape)
        array = noise(int(np.prod(shape)), 8).astype(f"uint{np.dtype(dtype).itemsize * 8}")
        array = array.view(dtype).reshape(shape)
        taken = [
            -(-extent // step)
            for extent, step in zip(box, options.get("steps", [1] * rank), strict=True)
        ]
        numbers = np.array([offset, np.prod(taken) * array.itemsize, *start[::-1]], "int32")
        place = f"[%0, {numbered(3, rank)}]"
        inputs = f"""::"l"(&map), "r"(shared(dynamic) + n[0]), "r"(shared(bar)),
            {bound("r", "(n + 2)", rank)} : "memory" """
        load = f"""KERNEL k(u32* out, MAP map, int* n) {{
            u64* bar = (u64*)(dynamic + 8192);
            if (threadIdx.x == 0) init(bar, 1);
            fill(nullptr, 2048);
            if (threadIdx.x == 0) {{
              asm volatile("prefetch.tensormap [%0];" :: "l"(&map));
              expect(bar, n[1]);
              asm volatile("cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile"
                ".mbarrier::complete_tx::bytes [%1], {place}, [%2];" {inputs});
            }}
            // A count of bytes that is wrong must not hang the device.
            for (int i = 0; i < 1000000 && !test(bar, 0); ++i);
            dump(out, 2048);
            out[2048] = test(bar, 0); }}"""
        arguments = [np.zeros(2049, "uint32"), Map(array, box, **options), numbers]
        yield Probe([f"tensor load {name}"], load, arguments, shared_bytes=8200)
        store = f"""KERNEL k(MAP map, u32* in, int* n) {{
            u64* bar = (u64*)dynamic;
            fill(in, 2048);
            if (threadIdx.x > 0) return;
            asm volatile("cp.async.bulk.tensor.{rank}d.global.shared::cta.tile.bulk_group"
              "{place}, [%1]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                {inputs}); }}"""
        if min(start) >= 0:
            arguments = [Map(np.zeros_like(array), box, **options), noise(1024, 9), numbers]
            yield Probe([f"tensor store {name}"], store, arguments, shared_bytes=8192)


def copy_probes():
    for kind, size in (("ca", 4), ("ca", 8), ("cg", 16)):
        body = f"""KERNEL k(u32* out, char* in) {{
            u32 t = threadIdx.x;
            u64* bar = (u64*)(dynamic + 2048);
            if (t == 0) init(bar, 32);
            fill(nullptr, 512);
            for (u32 i = t; i < 96; i += 32) {{
              asm volatile("cp.async.{kind}.shared.global [%0], [%1], {size}, %2;"
                :: "r"(shared(dynamic) + i * 16), "l"(in + i * {size}), "r"(i % {size + 1})
                : "memory");
              asm volatile("cp.async.commit_group;");
            }}
            asm volatile("cp.async.wait_group 2;" ::: "memory");
            out[512 + t] = ((u32*)dynamic)[t * 4];
            asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];"
              :: "r"(shared(bar)) : "memory");
            wait(bar, 0);
            __syncwarp();
            dump(out, 512); }}"""
        yield Probe(
            [f"cp.async {size}"], body, [np.zeros(544, "uint32"), noise(256, 10)], shared_bytes=2056
        )

    body = """KERNEL k(u32* out, u32* in) {
        __shared__ u64 bar;
        #define SEE *out++ = test(&bar, 0) + 2 * test(&bar, 1);
        init(&bar, 2); SEE arrive(&bar); SEE arrive(&bar);
          SEE expect(&bar, 64); SEE arrive(&bar); SEE
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1], 64, [%2];"
          :: "r"(shared(dynamic)), "l"(in), "r"(shared(&bar)) : "memory");
        wait(&bar, 1); SEE dump(out, 16); }"""
    yield Probe(["mbarrier phases"], body, [np.zeros(22, "uint32"), noise(8, 11)], 1, 1, 64)

    body = """KERNEL __cluster_dims__(2, 1, 1) k(u32* out, MAP map) {
        u64* bar = (u64*)(dynamic + 2048);
        u32 rank, t = threadIdx.x, word;
        asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
        if (t == 0) { init(bar, 1); init(bar + 1, 32); ((u32*)bar)[4] = blockIdx.x; }
        cluster_sync();
        if (t == 0) {
          expect(bar, 2048);
          asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            ".multicast::cluster [%0], [%1, {0, %2}], [%3], %4;"
              :: "r"(shared(dynamic) + rank * 1024),
            "l"(&map), "r"(blockIdx.x * 8), "r"(shared(bar)), "h"((u16)3) : "memory");
        }
        wait(bar, 0);
        dump(out + blockIdx.x * 513, 512);
        asm volatile("ld.shared::cluster.u32 %0, [%1];"
          : "=r"(word) : "r"(remote(bar + 2, 1 - rank)));
        out[blockIdx.x * 513 + 512] = word * 2 + rank;
        asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];"
          :: "r"(remote(bar + 1, 1 - rank)) : "memory");
        wait(bar + 1, 0); }"""
    tiles = Map(noise(512, 12).view("uint16").reshape(32, 64), [8, 64], 128)
    yield Probe(["cluster multicast"], body, [np.zeros(4 * 513, "uint32"), tiles], 4, 32, 2080)


FAMILIES = {
    family.__name__.removesuffix("_probes"): family
    for family in (
        scalar_probes,
        warp_probes,
        fragment_probes,
        mma_probes,
        wmma_probes,
        wgmma_probes,
        tensor_probes,
        copy_probes,
    )
}
