"""Candidates of TVM's CUDA spaces, and its matrix intrinsics, give the right values."""

import faulty
import numpy as np
import on_gpu
import pytest
from spaces import SMALL, arrays_for, check_candidates, small

import tilewright as tw
from tilewright import meta_schedule as ms
from tilewright import te, workloads
from tilewright.tvm.s_tir.tensor_intrin import cuda

HALF = {"in_dtype": "float16", "out_dtype": "float32"}
PRODUCTS = {
    "relu": lambda: workloads.matmul_relu(32, 64, 64, **HALF),
    "ragged": lambda: workloads.matmul(20, 24, 40, **HALF),
    "half": lambda: workloads.matmul(32, 32, 32, "float16", "float16"),
    "bytes": lambda: workloads.matmul(32, 32, 32, "int8", "int32"),
    "batched": lambda: workloads.batch_matmul_nkkm(3, 32, 16, 32, **HALF),
    "conv": lambda: workloads.conv2d_nhwc(1, 5, 6, 8, 16, 3, 1, 1, **HALF),
    "pointwise": lambda: workloads.conv2d_nhwc(1, 4, 8, 16, 32, 1, 1, 0, **HALF),
}


@pytest.mark.parametrize("name", SMALL)
def test_every_sketch(name, pytestconfig):
    check_candidates(small(name), "cuda", on_gpu.run, count=pytestconfig.option.candidates)


@pytest.mark.parametrize("name", PRODUCTS)
def test_wmma(name, pytestconfig):
    func = te.create_prim_func(PRODUCTS[name]())
    checked = check_candidates(func, "cuda", on_gpu.run, count=pytestconfig.option.candidates)
    assert all("tvm_mma_sync" in sch.mod.script() for sch in checked)


def tensor_core_space(group, reuse_write):
    rules = ms.schedule_rule
    tiling = rules.MultiLevelTilingTensorCore(
        [group],
        "SSSRRSRS",
        ["blockIdx.y", "blockIdx.x", "threadIdx.y"],
        4,
        [1, 2, 4, 8],
        rules.ReuseType("must", [4], "shared.dyn"),
        rules.ReuseType(reuse_write, [2], "shared.dyn"),
        use_software_pipeline=True,
    )
    others = ms.ScheduleRule.create("cuda")
    return ms.space_generator.PostOrderApply(sch_rules=[tiling, *others])


def test_wmma_with_a_pipeline(pytestconfig):
    group = cuda.get_wmma_intrin_group("shared.dyn", "shared.dyn", "bfloat16", "float32", False)
    func = te.create_prim_func(workloads.matmul(32, 32, 128, "bfloat16", "float32"))
    space, count = tensor_core_space(group, "must"), 2 * pytestconfig.option.candidates
    checked = check_candidates(func, "cuda", on_gpu.run, count=count, generator=space)
    assert all("software_pipeline_stage" in sch.mod.script() for sch in checked)


@pytest.mark.parametrize(("total", "short"), [("float32", "f32"), ("float16", "f16")])
def test_mma_with_ldmatrix(total, short, pytestconfig):
    group = {
        "init": f"mma_init_m16n8k8_{short}",
        "load_a": "mma_load_m16n8k8_f16_A_shared_dyn",
        "load_b": "mma_load_m16n8k8_f16_B_shared_dyn",
        "compute": f"mma_sync_m16n8k8_f16f16{short}",
        "store": f"mma_store_m16n8k8_{short}_global",
    }
    func = te.create_prim_func(workloads.matmul(64, 64, 64, "float16", total))
    space, count = tensor_core_space(group, "no"), 2 * pytestconfig.option.candidates
    checked = check_candidates(func, "cuda", on_gpu.run, count=count, generator=space)
    assert "ldmatrix" in tw.compile(checked[0], "cuda").source()


@pytest.mark.parametrize(
    ("operand", "total", "trans_a", "trans_b"),
    [
        ("float16", "float32", False, False),
        ("float16", "float16", False, True),
        ("float16", "float32", True, False),
        ("int8", "int32", False, True),
    ],
)
def test_the_warp_scope(operand, total, trans_a, trans_b):
    depth = 32 if operand == "int8" else 16
    a = te.placeholder((64, 32) if trans_a else (32, 64), operand, "A")
    b = te.placeholder((48, 64) if trans_b else (64, 48), operand, "B")
    r = te.reduce_axis((0, 64), "k")

    def element(i, j):
        x, y = a[r, i] if trans_a else a[i, r], b[j, r] if trans_b else b[r, j]
        return te.sum(x.astype(total) * y.astype(total), r)

    func = te.create_prim_func([a, b, te.compute((32, 48), element, "C")])
    group = cuda.get_mma_intrin_group("shared", "global", operand, total, trans_a, trans_b)

    def by_lanes(width):
        layout = getattr(cuda, f"shared_16x{width}_to_ldmatrix_32x{width // 2}_layout")
        return lambda i, j: (i // 16, j // width, *layout(i % 16, j % width))

    sch = tw.Schedule(func)
    block = sch.get_sblock("C")
    i, j, k = sch.get_loops(block)
    (i0, i1), (j0, j1) = sch.split(i, [None, 16]), sch.split(j, [None, 16])
    k0, k1 = sch.split(k, [None, depth])
    sch.reorder(i0, j0, k0, i1, j1, k1)
    sch.bind(i0, "blockIdx.x")
    sch.bind(j0, "threadIdx.y")
    for index, role in enumerate(("load_a", "load_b")):
        shared = sch.cache_read(block, index, "shared")
        fragment = sch.cache_read(block, index, "warp")
        sch.compute_at(fragment, k0)
        sch.compute_at(shared, k0)
        _, warp, lane = sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, 3, 32])
        sch.bind(warp, "threadIdx.y")
        sch.bind(lane, "threadIdx.x")
        sch.transform_layout(fragment, ("write", 0), by_lanes(depth))
        sch.tensorize(sch.get_loops(fragment)[-2], group[role])
    sums = sch.cache_write(block, 0, "warp")
    sch.reverse_compute_at(sums, j0)
    init = sch.decompose_reduction(block, k0)
    sch.transform_layout(sums, ("read", 0), by_lanes(16))
    sch.tensorize(i1, group["compute"])
    sch.tensorize(sch.get_loops(init)[-2], group["init"])
    sch.tensorize(sch.get_loops(sums)[-2], group["store"])

    arrays, expected = arrays_for(func), arrays_for(func)
    on_gpu.run(sch, *arrays)
    tw.interpret(func, *expected)
    np.testing.assert_array_equal(arrays[-1], expected[-1])


def test_a_fragment_that_is_not_tensorized_is_refused():
    sch = tw.Schedule(te.create_prim_func(workloads.matmul(16, 16, 16, **HALF)))
    block = sch.get_sblock("C")
    sch.bind(sch.add_unit_loop(sch.get_loops(block)[0]), "blockIdx.x")
    sch.cache_write(block, 0, "wmma.accumulator")
    with pytest.raises(tw.ProgramError, match="no matrix operation fills it"):
        tw.compile(sch, "cuda")


@pytest.mark.device
def test_the_search_outlives_a_poisoned_context():
    bodies = {"trap": 'T.call_extern("void", "__trap")'}
    bodies |= {
        f"good{n}": f"for i in range(16):\n    B[(i + {n}) % 16] = A[(i + {n}) % 16] + 1"
        for n in range(4)
    }
    kernel = tw.tune(faulty.PROGRAM, "cuda", trials=20, rules=faulty.space_of(bodies, "blockIdx.x"))
    assert kernel.summary.trials == 6 and sum(kernel.summary.rejected.values()) == 1
    a, b = np.arange(64, dtype="float32"), np.zeros(64, "float32")
    on_gpu.call(kernel, a, b)
    np.testing.assert_array_equal(b, a + 1)
