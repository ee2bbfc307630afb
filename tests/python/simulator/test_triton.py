"""Triton's kernels are known to be right on devices, so they must be right here too.

They show a misreading of descriptors, swizzles or fragments that our own code might share.
"""

import numpy as np
import pytest

from tilewright import simulator

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

TYPES = {"fp16": "float16", "fp32": "float32", "i8": "int8", "i32": "int32"}


@triton.jit
def tile(pointer, rows, columns, R: tl.constexpr, C: tl.constexpr, FLIP: tl.constexpr):
    if FLIP:
        return pointer + rows[:, None] + columns[None, :] * R
    else:
        return pointer + rows[:, None] * C + columns[None, :]


@triton.jit
def product(c, a, b, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, FLIPS: tl.constexpr):
    i, j, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    sums = tl.zeros((M, N), c.dtype.element_ty)
    for step in range(5):
        left = tl.load(tile(a, i, k + step * K, M, 5 * K, FLIPS % 2))
        right = tl.load(tile(b, k + step * K, j, 5 * K, N, FLIPS // 2))
        sums = tl.dot(left, right, sums, out_dtype=c.dtype.element_ty)
    tl.store(tile(c, i, j, M, N, False), sums)


@triton.jit
def chain(c, a, b, N: tl.constexpr):
    i = tl.arange(0, N)
    right = tl.load(tile(b, i, i, N, N, False))
    first = tl.dot(tl.load(tile(a, i, i, N, N, False)), right)
    tl.store(tile(c, i, i, N, N, False), tl.dot(first.to(tl.float16), right).to(tl.float16))


@triton.jit
def mapped(c, a, b, K: tl.constexpr, FLIP: tl.constexpr):
    sums = tl.zeros(c.block_shape, tl.float32)
    for k in range(0, 5 * K, K):
        right = b.load([0, k]).T if FLIP else b.load([k, 0])
        sums = tl.dot(a.load([0, k]), right, sums)
    c.store([0, 0], sums.to(tl.float16))


def run(function, types, constants, arguments, capability=90, warps=4):
    signature = dict(
        zip(function.arg_names, [*types, *["constexpr"] * len(constants)], strict=True)
    )
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind[0] == "*"}
    kernel = triton.compile(
        triton.compiler.ASTSource(function, signature, constants, aligned),
        triton.backends.compiler.GPUTarget("cuda", capability, 32),
        {"num_warps": warps, "num_stages": 3},
    )
    if callable(arguments):
        arguments = arguments(kernel.metadata.tensordesc_meta)
    scratch = [np.uint64(0)] * 2
    simulator.Program(ptx=kernel.asm["ptx"]).launch(
        kernel.name, *arguments, *scratch, block=32 * warps, shared_bytes=kernel.metadata.shared
    )
    return kernel.asm["ptx"]


def integers(shape, dtype, seed, bound=3):
    return np.random.default_rng(seed).integers(-bound, bound + 1, shape).astype(dtype)


@pytest.mark.parametrize("flips", range(4))
@pytest.mark.parametrize(
    "kind, total, m, n, k, capability",
    [
        ("fp16", "fp32", 64, 16, 16, 90),
        ("fp16", "fp32", 64, 32, 32, 90),
        ("fp16", "fp32", 128, 256, 64, 90),
        ("fp16", "fp16", 64, 128, 128, 90),
        ("fp32", "fp32", 64, 64, 32, 90),
        ("i8", "i32", 64, 64, 64, 90),
        ("fp16", "fp32", 64, 64, 32, 80),
        ("fp16", "fp16", 32, 32, 16, 80),
        ("fp32", "fp32", 32, 64, 16, 80),
        ("i8", "i32", 64, 32, 64, 80),
    ],
)
def test_products(kind, total, m, n, k, capability, flips):
    a, b = integers((m, 5 * k), TYPES[kind], 1), integers((5 * k, n), TYPES[kind], 2)
    c = np.zeros((m, n), TYPES[total])
    arguments = [c, a.T.copy() if flips % 2 else a, b.T.copy() if flips // 2 else b]
    constants = {"M": m, "N": n, "K": k, "FLIPS": flips}
    types = [f"*{total}", f"*{kind}", f"*{kind}"]
    ptx = run(product, types, constants, arguments, capability, warps=max(m // 16, 4))
    assert ("wgmma.mma_async" if capability == 90 else "mma.sync") in ptx
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32"))


@pytest.mark.parametrize("capability", [80, 90])
def test_a_product_of_a_product_in_registers(capability):
    a, b, c = (integers((64, 64), "float16", seed, 1) for seed in range(3))
    run(chain, ["*fp16"] * 3, {"N": 64}, [c, a, b], capability)
    np.testing.assert_array_equal(c, a @ b @ b)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("n, k", [(16, 16), (32, 32), (128, 64), (64, 128)])
def test_ragged_products_through_tensor_maps(n, k, flip):
    a, b = integers((50, 5 * k - 8), "float16", 1, 2), integers((5 * k - 8, n - 8), "float16", 2, 2)
    c = np.zeros((50, n - 8), "float16")
    arrays = [c, a, b.T.copy() if flip else b]

    def arguments(layouts):
        values = []
        for array, layout in zip(arrays, layouts, strict=True):
            swizzle = [0, 32, 64, 128][layout["swizzle"]]
            values.append(simulator.TensorMap(array, list(layout["block_size"]), swizzle))
            values += [*map(np.int32, array.shape), np.int64(array.shape[1]), np.int64(1)]
        return values

    boxes = [(64, n), (64, k), (n, k) if flip else (k, n)]
    types = [f"tensordesc<fp16[{rows}, {columns}]>" for rows, columns in boxes]
    assert "cp.async.bulk.tensor" in run(mapped, types, {"K": k, "FLIP": flip}, arguments)
    np.testing.assert_array_equal(c, a @ b)
