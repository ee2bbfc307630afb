"""Products on the matrix units: what the rules pick, and each decision that they could make."""

import ml_dtypes
import numpy as np
import on_gpu
import pytest

import tilewright as tw
from tilewright import ops, te

HOPPER, AMPERE = "cuda -arch=sm_90a", "cuda -arch=sm_80"
INSTRUCTION = {HOPPER: "wgmma.mma_async", AMPERE: "mma.sync"}
TYPES = {"bfloat16": ml_dtypes.bfloat16}


def data_for(tensors, sizes=None):
    """Small integers, whose sums are exact in any order."""
    rng = np.random.default_rng(len(tensors))
    shapes = [[(sizes or {}).get(str(n)) or int(n) for n in tensor.shape] for tensor in tensors]
    return [
        rng.integers(-3 * (t.dtype != "uint8"), 4, shape).astype(TYPES.get(t.dtype, t.dtype))
        for t, shape in zip(tensors, shapes, strict=True)
    ]


def product(m, n, k, dtype="float16", sums="float32", flips=(False, False), batch=()):
    a = te.placeholder((*batch, *(m, k)[:: -1 if flips[0] else 1]), dtype, "A")
    b = te.placeholder((*batch, *(k, n)[:: -1 if flips[1] else 1]), dtype, "B")
    return a, b, ops.matmul(a, b, transpose_a=flips[0], transpose_b=flips[1], out_dtype=sums)


def multiplied(a, b, flips=(False, False)):
    a, b = (
        x.astype("float64").swapaxes(-1, -2) if flip else x.astype("float64")
        for x, flip in zip((a, b), flips, strict=True)
    )
    return a @ b


def tiled(tensors, tile, warps, stages=2, **annotations):
    sch = tw.Schedule(te.create_prim_func(list(tensors)))
    block = sch.get_sblock(tensors[2].name)
    copies = [sch.reindex(block, ("read", i)) for i in range(2)]
    result = sch.reindex(block, ("write", 0))
    sch.pad_einsum(block, list(tile))
    for i, copy in enumerate(copies):
        [padded] = sch.get_consumers(copy)
        if sch.get(padded).name_hint != sch.get(block).name_hint:
            sch.compute_inline(copy)
            copies[i] = padded
    if sch.get((after := sch.get_consumers(block))[0]).name_hint != sch.get(result).name_hint:
        sch.compute_inline(after[0])
    i, j, k = (
        sch.split(loop, [None, size]) for loop, size in zip(sch.get_loops(block), tile, strict=True)
    )
    sch.reorder(j[0], i[0], k[0], i[1], j[1], k[1])
    grid = sch.fuse(j[0], i[0])
    for copy in copies:
        sch.compute_at(copy, k[0])
        sch.set_scope(copy, 0, "shared")
    sch.reverse_compute_at(result, grid)
    sch.set_scope(block, 0, "local.fragment")
    sch.bind(grid, "blockIdx.x")
    for key, value in {"warps": list(warps), **annotations}.items():
        sch.annotate(grid, key, value)
    sch.annotate(k[0], "pipeline_stages", stages)
    sch.decompose_reduction(block, k[0])
    return sch


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize("flips", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize("tile", [(64, 128, 64), (128, 96, 32), (64, 16, 16)])
def test_every_order_of_operands_and_width_of_panel(target, flips, tile):
    tensors = product(136, 152, 104, flips=flips)
    a, b, c = data_for(tensors)
    kernel = on_gpu.run(tiled(tensors, tile, (4, 1)), a, b, c, target=target)
    np.testing.assert_array_equal(c, multiplied(a, b, flips))
    assert INSTRUCTION[target] in kernel.source()
    assert ("cp.async.bulk.tensor" in kernel.source()) == (target == HOPPER)


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize(
    "warps, stages, annotations",
    [
        ((8, 1), 1, {}),
        ((4, 2), 3, {"output_buffers": 1}),
        ((2, 2), 4, {"output_buffers": 2}),
        ((8, 1), 3, {"output_buffers": 4, "cluster": 2}),
        ((4, 1), 2, {"output_buffers": 2, "resident_blocks": 2}),
    ],
)
@pytest.mark.parametrize("m, n, k", [(256, 128, 256), (200, 136, 200), (131, 77, 139)])
def test_warps_stages_and_buffers(target, warps, stages, annotations, m, n, k):
    tensors = product(m, n, k, "bfloat16")
    a, b, c = data_for(tensors)
    on_gpu.run(tiled(tensors, (128, 64, 64), warps, stages, **annotations), a, b, c, target=target)
    np.testing.assert_array_equal(c, multiplied(a, b))


@pytest.mark.parametrize("k", [16, 48])
@pytest.mark.parametrize("cluster", [1, 2])
def test_a_resident_block_goes_through_many_tiles(k, cluster):
    tensors = product(64 * 20, 16 * 15, k, flips=(False, True))
    a, b, c = data_for(tensors)
    sch = tiled(
        tensors, (64, 16, 16), (4, 1), 2, resident_blocks=1, output_buffers=1, cluster=cluster
    )
    on_gpu.run(sch, a, b, c, target=HOPPER)
    np.testing.assert_array_equal(c, multiplied(a, b, (False, True)))


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize(
    "shape, dtype, sums, flips, batch",
    [
        ((256, 256, 256), "float16", "float16", (False, False), ()),
        ((100, 136, 200), "bfloat16", "float32", (True, True), (3,)),
        ((130, 97, 251), "float16", "float32", (False, True), ()),
        ((192, 160, 224), "int8", "int32", (False, True), ()),
        ((140, 200, 136), "uint8", "int32", (False, False), ()),
        ((16, 64, 16384), "float16", "float32", (False, False), ()),
    ],
)
def test_the_rules_pick(target, shape, dtype, sums, flips, batch):
    tensors = product(*shape, dtype, sums, flips, batch)
    a, b, c = data_for(tensors)
    on_gpu.run(te.create_prim_func(list(tensors)), a, b, c, target=target)
    np.testing.assert_array_equal(c, multiplied(a, b, flips))


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
def test_an_epilogue_and_a_symbolic_length(target):
    a, b, sums = product(te.var("m"), 256, 512)
    bias, residual = te.placeholder((256,), "float16"), te.placeholder(sums.shape, "float16")
    y = te.compute(
        sums.shape,
        lambda i, j: (te.max(sums[i, j] + bias[j], 0) + residual[i, j]).astype("float16"),
    )
    kernel = tw.compile(te.create_prim_func([a, b, bias, residual, y]), target)
    assert INSTRUCTION[target] in kernel.source()
    assert kernel.source().count("__global__") == 1
    for m in (1, 150):
        x, w, shift, skip, out = data_for([a, b, bias, residual, y], {"m": m})
        on_gpu.call(kernel, x, w, shift, skip, out)
        np.testing.assert_array_equal(out, np.maximum(multiplied(x, w) + shift, 0) + skip)


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize(
    "layout, shape, filters, stride",
    [
        ("NHWC", (2, 14, 14, 64), (3, 3, 64, 64), 1),
        ("NHWC", (3, 15, 13, 40), (3, 3, 40, 72), 2),
        ("NHWC", (4, 16, 16, 128), (1, 1, 128, 128), 2),
        ("NHWC", (2, 32, 32, 3), (7, 7, 3, 64), 2),
        ("NCHW", (2, 32, 16, 16), (96, 32, 3, 3), 1),
    ],
)
def test_a_convolution_is_an_implicit_product(target, layout, shape, filters, stride):
    x, w = te.placeholder(shape, "float16"), te.placeholder(filters, "float16")
    size = filters[0 if layout == "NHWC" else 2]
    tensors = [x, w, ops.conv(x, w, stride, size // 2, data_layout=layout, out_dtype="float32")]
    func = te.create_prim_func(tensors)
    x, w, y = data_for(tensors)
    expected = np.empty_like(y)
    tw.compile(func)(x, w, expected)
    on_gpu.run(func, x, w, y, target=target)
    np.testing.assert_array_equal(y, expected)


def agrees_with_the_cpu(tensors, target):
    func = te.create_prim_func(list(tensors))
    *inputs, y = data_for(tensors)
    tw.compile(func)(*inputs, expected := np.empty_like(y))
    kernel = on_gpu.run(func, *inputs, y, target=f"{target} -multiprocessors=1")
    np.testing.assert_array_equal(y, expected)
    return kernel


@pytest.mark.parametrize(
    "target, channels, size", [(HOPPER, 3, 7), (AMPERE, 3, 7), (HOPPER, 12, 3)]
)
def test_windows_over_a_few_channels_are_copied_in_pieces(target, channels, size):
    x, w = (
        te.placeholder(s, "float16") for s in ((2, 32, 32, channels), (64, size, size, channels))
    )
    y = ops.conv(x, w, 2, size // 2, data_layout="NHWC", kernel_layout="OHWI", out_dtype="float32")
    source = agrees_with_the_cpu((x, w, y), target).source()
    assert INSTRUCTION[target] in source and "cp.async.ca.shared.global [%0], [%1], 8" in source


@pytest.mark.parametrize("dtype, size", [("float16", 3), ("float16", 4), ("float32", 3)])
def test_a_transposed_convolution_skips_its_zeros(dtype, size):
    x, w = (te.placeholder(s, dtype) for s in ((2, 6, 6, 32), (size, size, 32, 32)))
    y = ops.conv_transpose(x, w, 2, 1, size % 2, data_layout="NHWC", out_dtype="float32")
    kernel = agrees_with_the_cpu((x, w, ops.relu(y)), HOPPER)
    assert "skip_zeros" in kernel.trace and kernel.source().count("__global__") == 1
    assert ("wgmma" in kernel.source()) == (dtype == "float16")


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize(
    "batch, m, n", [(("b",), 128, 128), ((2,), "m", 128), (("b", 2), "m", "n")]
)
def test_any_extent_but_the_sum_may_be_symbolic(target, batch, m, n):
    *batch, m, n = (te.var(x) if isinstance(x, str) else x for x in (*batch, m, n))
    tensors = product(m, n, 128, flips=(False, True), batch=batch)
    kernel = tw.compile(te.create_prim_func(list(tensors)), f"{target} -multiprocessors=2")
    assert INSTRUCTION[target] in kernel.source()
    assert ("cp.async.bulk.tensor" in kernel.source()) == (target == HOPPER)
    for sizes in [(1, 1, 1), (3, 150, 137)]:
        a, b, c = data_for(tensors, dict(zip("bmn", sizes, strict=True)))
        on_gpu.call(kernel, a, b, c)
        np.testing.assert_array_equal(c, multiplied(a, b, (False, True)))


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize("flip", [False, True])
def test_tf32_is_used_only_where_the_program_truncates(target, flip):
    a, b, exact = product(256, 256, 520, "float32", flips=(False, flip))
    assert "mma" not in tw.compile(te.create_prim_func([a, b, exact]), target).source()
    tensors = [a, b, ops.matmul(ops.tf32(a), ops.tf32(b), transpose_b=flip)]
    a, b, c = (x * np.float32(1.0003) for x in data_for(tensors))
    kernel = on_gpu.run(te.create_prim_func(tensors), a, b, c, target=target)
    assert ".tf32" in kernel.source()
    a, b = ((x.view("uint32") & 0xFFFFE000).view("float32") for x in (a, b))
    np.testing.assert_array_equal(c, multiplied(a, b, (False, flip)))


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize("m, n, k", [(256, 256, 64), (150, 100, 328), (100, 900, 64)])
def test_the_rows_of_a_product_are_reduced_in_its_kernel(target, m, n, k):
    a, b, dots = product(m, n, k, flips=(False, True))
    gaps = te.compute((m, n), lambda i, j: j.astype("float32") / 512 - dots[i, j], "gaps")
    tensors = [a, b, gaps, ops.argmin(gaps, 1), ops.reduce_max(gaps, 1)]
    a, b, gaps, nearest, furthest = data_for(tensors)
    target += " -multiprocessors=2"
    kernel = on_gpu.run(te.create_prim_func(tensors), a, b, gaps, nearest, furthest, target=target)
    assert kernel.source().count("__global__") == 1
    np.testing.assert_array_equal(gaps, np.arange(n) / 512 - multiplied(a, b, (False, True)))
    np.testing.assert_array_equal(nearest, gaps.argmin(1))
    np.testing.assert_array_equal(furthest, gaps.max(1))


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize("dtype, sums", [("float16", "float32"), ("int8", "int32")])
def test_factors_that_come_in_small_pieces_are_gathered_first(target, dtype, sums):
    tensors = product(257, 321, 1001, dtype, sums)
    a, b, c = data_for(tensors)
    kernel = tw.compile(te.create_prim_func(list(tensors)), target, constants={"B": b})
    assert INSTRUCTION[target] in kernel.source()
    on_gpu.call(kernel, a, c)
    np.testing.assert_array_equal(c, multiplied(a, b))


@pytest.mark.parametrize("target", [HOPPER, AMPERE])
@pytest.mark.parametrize(
    "shape", [(2048, 2048, 2048), (4096, 1000, 777), (16, 4096, 4096), (8192, 256, 64)]
)
@pytest.mark.parametrize(
    "dtype, sums", [("bfloat16", "float32"), ("int8", "int32"), ("float32", "float32")]
)
def test_the_assembler_neither_spills_nor_serialises(target, shape, dtype, sums):
    a, b, c = product(*shape, dtype, sums, (False, True))
    if dtype == "float32":
        c = ops.dense(ops.tf32(a), ops.tf32(b))
    kernel = tw.compile(te.create_prim_func([a, b, c]), target)
    assert [each.spill_stores for each in kernel.resources() if each.spill_stores] == []
    assert not any(each.is_serialised for each in kernel.resources())


@pytest.mark.parametrize(
    "change, reason",
    [
        ({"warps": (3, 1)}, "a multiple of 48 rows"),
        ({"warps": (4,)}, "must be two numbers"),
        ({"tile": (64, 64, 8)}, "a multiple of 16 terms"),
        ({"dtype": "float32"}, "products of 16-bit floats"),
        ({"stages": 30}, "bytes of shared memory"),
    ],
)
def test_a_tile_that_the_units_cannot_do_is_refused(change, reason):
    plan = {"tile": (64, 64, 64), "warps": (4, 1), **change}
    sch = tiled(product(128, 128, 128, plan.pop("dtype", "float16")), **plan)
    with pytest.raises(tw.ProgramError, match=reason):
        tw.compile(sch, HOPPER)
