"""Questions about intrinsics, layouts and blocks."""

import numpy as np
import pytest
from checks import check

import tilewright as tw
from tilewright import te, tvm
from tilewright.schedule import IndexMap, TensorIntrin
from tilewright.tvm.s_tir.schedule import analysis, transform
from tilewright.tvm.s_tir.schedule.state import CachedFlags
from tilewright.tvm.s_tir.tensor_intrin import arm_cpu, cuda

DOT = arm_cpu.ARM_DOT_4x4_i8_SDOT_INTRIN
WMMA = cuda.WMMA_SYNC_16x16x16_f16f16f32_TRANS_INTRIN


def dense(rows, columns, depth, dtype="int8", total="int32"):
    x, w = te.placeholder((rows, depth), dtype), te.placeholder((columns, depth), dtype)
    k = te.reduce_axis((0, depth), "k")

    def formula(i, j):
        return te.sum(x[i, k].astype(total) * w[j, k].astype(total), axis=k)

    return te.create_prim_func([x, w, te.compute((rows, columns), formula, name="C")])


def start(func):
    schedule = tw.Schedule(func, debug_mask="all")
    return schedule, schedule.get_sblock("C")


def test_loops_pair_off_with_the_description():
    schedule, block = start(dense(3, 8, 12))
    info = analysis.get_tensorize_loop_mapping(schedule, block, TensorIntrin.get(DOT).desc)
    _, j, k = (schedule.get_sref(loop) for loop in schedule.get_loops(block))
    assert [info.desc_loop_indexer[info.loop_map[loop]] for loop in (j, k)] == [0, 1]
    assert info.block_iter_paddings is None


@pytest.mark.parametrize(("columns", "depth"), [(8, 12), (7, 12), (5, 3)])
def test_a_tiled_block_tensorizes(columns, depth):
    func = dense(3, columns, depth)
    schedule, block = start(func)
    loop = transform.tile_with_tensor_intrin(schedule, block, DOT, allow_padding=True)
    schedule.decompose_reduction(block, schedule.get_loops(block)[0])
    schedule.tensorize(loop, DOT)
    check(schedule, func)


def test_a_block_that_does_not_fit_is_left_alone():
    func = dense(3, 7, 12)
    schedule, block = start(func)
    assert transform.tile_with_tensor_intrin(schedule, block, DOT) is None
    assert schedule.mod["main"].same_as(func)
    with pytest.raises(ValueError, match="no intrinsic"):
        transform.tile_with_tensor_intrin(schedule, block, "unknown")


def test_a_convolution_fuses_into_a_matmul():
    x, w = te.placeholder((2, 6, 8), "float16"), te.placeholder((3, 8, 16), "float16")
    r, c = te.reduce_axis((0, 3)), te.reduce_axis((0, 8))

    def formula(n, i, o):
        return te.sum(x[n, i + r, c].astype("float32") * w[r, c, o].astype("float32"), [r, c])

    schedule, block = start(te.create_prim_func([x, w, te.compute((2, 4, 16), formula, name="C")]))
    info = analysis.get_auto_tensorize_mapping_info(schedule, block, TensorIntrin.get(WMMA).desc)
    (found,) = info.mappings
    assert found.is_equivalent_to(
        IndexMap.from_func(lambda n, i, o, r, c: (n * 4 + i, o, r * 8 + c))
    )
    other = TensorIntrin.get(DOT).desc
    assert analysis.get_auto_tensorize_mapping_info(schedule, block, other) is None


def test_a_wmma_group_tensorizes_a_matmul():
    group = cuda.get_wmma_intrin_group("shared", "global", "float16", "float32", trans_b=True)
    schedule, block = start(dense(32, 32, 32, "float16", "float32"))
    stages = {"store": schedule.cache_write(block, 0, "wmma.accumulator")}
    for index, side in enumerate("ab"):
        schedule.cache_read(block, index, "shared")
        stages[f"load_{side}"] = schedule.cache_read(block, index, f"wmma.matrix_{side}")
    stages["init"] = schedule.decompose_reduction(block, schedule.get_loops(block)[0])
    for role, stage in (stages | {"compute": block}).items():
        loop = transform.tile_with_tensor_intrin(schedule, stage, group[role])
        schedule.tensorize(loop, group[role])
    text = schedule.mod.script()
    calls = ("fill_fragment", "load_matrix_sync", "mma_sync", "store_matrix_sync")
    assert [text.count(f"T.tvm_{call}(") for call in calls] == [1, 2, 1, 1]


def suggest(shape, extents, index):
    counters = [te.var(f"x{i}") for i in range(len(extents))]
    body = tvm.tirx.Evaluate(0)
    loops = [
        tvm.tirx.For(counter, 0, extent, tvm.tirx.ForKind.SERIAL, body)
        for counter, extent in zip(counters, extents, strict=True)
    ]
    return analysis.suggest_index_map(tvm.tirx.decl_buffer(shape), index(*counters), loops, True)


@pytest.mark.parametrize(
    ("shape", "extents", "index"),
    [
        ((6, 20), (4, 6, 5), lambda i, j, k: [j, i * 5 + k]),
        ((6, 8), (8, 6), lambda i, j: [i // 4 * 3 + j // 2, i % 4 * 2 + j % 2]),
        ((3, 4, 5), (5, 12), lambda i, j: [j // 4, j % 4, i]),
    ],
)
def test_a_suggested_layout_is_walked_in_order(shape, extents, index):
    layout = suggest(shape, extents, index)
    elements = [index(*map(int, point)) for point in np.ndindex(extents)]
    places = [tuple(map(int, layout.map_indices(element))) for element in elements]
    assert places == list(np.ndindex(*map(int, layout.map_shape(shape))))
    inverse = layout.inverse_index_map
    assert [list(map(int, inverse.map_indices(place))) for place in places] == elements


def test_no_layout_suits_overlapping_windows():
    assert suggest((12,), (10, 3), lambda i, k: [i + k]) is None


def flags(schedule, name):
    return schedule.state._get_cached_flags(schedule.get_sref(schedule.get_sblock(name)))


def test_block_facts():
    text = """
@T.prim_func
def main(A: T.Buffer((8,)), C: T.Buffer((8,))):
    B = T.alloc_buffer((10,))
    for i in range(8):
        for j in range({}):
            with T.block("B"):
                v = T.axis.spatial(10, i + j)
                B[v] = 1
        with T.block("C"):
            v = T.axis.spatial(8, i)
            C[v] = B[v] + B[v + 1]
"""
    wide, narrow = (tw.Schedule(tw.script.from_source(text.format(n))) for n in (2, 1))
    assert flags(wide, "B") == CachedFlags(False, True, True)
    assert flags(wide, "C") == flags(wide, "root") == CachedFlags(True, True, True)
    assert flags(narrow, "B") == CachedFlags(True, True, True)
    assert flags(narrow, "C") == CachedFlags(True, False, True)
    assert flags(narrow, "root") == CachedFlags(True, True, False)


def test_dependences_without_a_schedule():
    func = dense(4, 4, 4)
    root = tvm.s_tir.SBlockDependenceInfo(func).get_sref(func.body)
    assert root.stmt.same_as(func.body) and root.parent is None


def test_an_argument_that_names_nothing_is_a_lookup_error():
    schedule, block = start(dense(4, 4, 4))
    for step in (
        lambda: schedule.unannotate(block, "absent"),
        lambda: schedule.get_sblock("C", "absent"),
        lambda: schedule.sample_categorical([1, 2], [0.5, 0.5], decision=2),
    ):
        with pytest.raises(tw.schedule.ScheduleLookupError):
            step()


def test_a_constant_factor_takes_its_loops_type():
    schedule, block = start(dense(4, 4, 4))
    outer, _ = schedule.split(schedule.get_loops(block)[0], [te.const(2, "int64"), None])
    assert schedule.get(outer).loop_var.dtype == "int32"
