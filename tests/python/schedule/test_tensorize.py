import numpy as np
import pytest
from checks import check
from programs import matmul, program, stage

import tilewright as tw
from tilewright.schedule import AVX512_DOT_16x4_INTRIN, TensorIntrin, VNNI_DOT_16x4_INTRIN
from tilewright.schedule.testing import verify_trace_roundtrip

TILE = """
@T.prim_func
def tile(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, (4, 4), offset_factor=1)
    B = T.match_buffer(b, (4, 4), offset_factor=1)
    C = T.match_buffer(c, (4, 4), offset_factor=1)
    with T.sblock("root"):
        T.reads(C[0:4, 0:4], A[0:4, 0:4], B[0:4, 0:4])
        T.writes(C[0:4, 0:4])
"""
LOOPS = """
        for i, j, k in T.grid(4, 4, 4):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                {}
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
"""
ROWS = """
        for i, k in T.grid(4, 4):
            C[i, 0:4] = C[i, 0:4] + T.Broadcast(A[i, k], 4) * B[k, 0:4]
"""


def register(name, annotation=""):
    desc, impl = (tw.script.from_source(TILE + body) for body in (LOOPS.format(annotation), ROWS))
    TensorIntrin.register(name, desc, impl, override=True)


register("rows")
register("marked_rows", 'T.sblock_attr({"mark": True})')


def tiled(source, sizes=(4, 4, 4), decompose=True):
    func = tw.script.from_source(source)
    schedule = tw.Schedule(func, debug_mask="all")
    loops = schedule.get_loops("C")
    pairs = [schedule.split(loop, [None, size]) for loop, size in zip(loops, sizes, strict=True)]
    outer, inner = zip(*pairs, strict=True)
    schedule.reorder(*outer, *inner)
    if decompose:
        schedule.decompose_reduction("C", outer[-1])
    return func, schedule, inner


@pytest.mark.parametrize("decompose", [False, True])
def test_a_tile_is_replaced(decompose):
    func, schedule, inner = tiled(matmul(), decompose=decompose)
    schedule.tensorize(inner[0], "rows")
    assert "T.Broadcast" in schedule.mod.script()
    check(schedule, func)


def test_one_intrinsic_serves_two_blocks():
    second = stage(
        "D",
        {"i": 4, "j": 4, "k": 4},
        "D[vi, vj] = D[vi, vj] + A[vi, vk] * C[vk, vj]",
        "D[vi, vj] = 0.0",
    )
    source = matmul(4, 4, 4).replace("pC: T.handle", "pC: T.handle, D: T.Buffer((4, 4))")
    func, schedule, inner = tiled(source + "".join(f"    {x}\n" for x in second.splitlines()))
    schedule.tensorize(inner[0], "rows")
    schedule.tensorize(schedule.blockize(schedule.get_loops("D")[0]), "rows")
    check(schedule, func)


@pytest.mark.parametrize("mark", [True, False, None])
def test_annotations_are_compared_by_value(mark):
    func, schedule, inner = tiled(matmul())
    if mark is not None:
        schedule.annotate("C_update", "mark", mark)
    if mark:
        schedule.tensorize(inner[0], "marked_rows")
        check(schedule, func)
    else:
        with pytest.raises(tw.ScheduleError, match="the annotations differ"):
            schedule.tensorize(inner[0], "marked_rows")


@pytest.mark.parametrize(
    ("source", "sizes", "message"),
    [
        (matmul(), (4, 4, 8), "it has `8` where that has `4`"),
        (matmul(8, 8, 8).replace("B[vk, vj]", "B[vj, vk]"), (4, 4, 4), "it has"),
        (matmul().replace("] * B", "] - B"), (4, 4, 4), "it has"),
        (matmul().replace("float32", "float64"), (4, 4, 4), "lacks the type"),
        (matmul(7, 12, 16), (4, 4, 4), "predicate"),
    ],
)
def test_a_mismatch_is_refused(source, sizes, message):
    _, schedule, inner = tiled(source, sizes)
    before = schedule.mod
    with pytest.raises(tw.ScheduleError, match=message):
        schedule.tensorize(inner[0], "rows")
    assert schedule.mod.same_as(before)


def test_the_registry_checks_its_entries():
    desc = TensorIntrin.get("rows").desc
    assert TensorIntrin.get("absent", allow_missing=True) is None
    with pytest.raises(ValueError, match="already registered"):
        TensorIntrin.register("rows", desc, desc)
    with pytest.raises(ValueError, match="one type and rank"):
        TensorIntrin.register("odd", desc, TensorIntrin.get(VNNI_DOT_16x4_INTRIN).impl)


BYTES = program(
    "A[3,16]:uint8 B[32,16]:int8 C[3,32]:int32",
    "",
    stage(
        "C",
        {"i": 3, "j": 32, "k": 16},
        'C[vi, vj] = C[vi, vj] + T.Cast("int32", A[vi, vk]) * T.Cast("int32", B[vj, vk])',
        "C[vi, vj] = 0",
    ),
)


def test_dot_products_need_packed_rows():
    _, schedule, inner = tiled(BYTES, (1, 16, 4))
    with pytest.raises(tw.ScheduleError, match="needs a stride of `4`"):
        schedule.tensorize(inner[1], VNNI_DOT_16x4_INTRIN)


@pytest.mark.parametrize(
    ("name", "flag"), [(VNNI_DOT_16x4_INTRIN, "avx512_vnni"), (AVX512_DOT_16x4_INTRIN, "avx512bw")]
)
def test_x86_dot_products_are_exact(name, flag):
    func, schedule, inner = tiled(BYTES, (1, 16, 4))
    schedule.cache_read("C_update", "B", "global")
    schedule.transform_layout("C_update", "B_global", lambda j, k: (j // 16, k // 4, j % 16, k % 4))
    schedule.tensorize(inner[1], name)
    verify_trace_roundtrip(schedule, func)
    with open("/proc/cpuinfo") as info:
        if flag not in info.read().split():
            pytest.skip(f"the processor lacks {flag}")
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, (3, 16), dtype=np.uint8)
    b = rng.integers(-128, 128, (32, 16), dtype=np.int8)
    a[0], b[0] = 255, -128  # Pairs of these products overflow 16 bits.
    c = np.full((3, 32), -1, dtype=np.int32)
    tw.compile(schedule)(a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.int32) @ b.astype(np.int32).T)
