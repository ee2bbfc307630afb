"""The suites: each case is a program, its data, its float64 result and its peers."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import peers
import torch
from peers import Peers, aligned, same, tensor
from torch.nn import functional

import tilewright as tw
from tilewright import ops, te, workloads


@dataclass
class Case:
    func: tw.PrimFunc
    inputs: dict[str, Any]
    expected: Any
    peers: Peers
    constants: list[str] = field(default_factory=list)
    dtype: str = "float32"
    # Relative to the largest output. float32 sums of up to 20,000 signed terms stay well within it.
    tolerance: float = 2e-5
    algebraic: bool = False

    def check(self, name: str, result: Any) -> None:
        error = np.abs(np.asarray(result).reshape(self.expected.shape) - self.expected).max()
        if not error <= self.tolerance * np.abs(self.expected).max():
            raise SystemExit(f"{name} is wrong by {error}")

    def ours(self, name: str, kernel: tw.Kernel) -> Callable[[], None]:
        """A checked call of `kernel`, on arrays that are allocated as the peers' are."""
        given = [aligned(x) for key, x in self.inputs.items() if key not in self.constants]
        poison = np.nan if "float" in self.dtype else -1
        out = aligned(np.full(self.expected.shape, poison, self.dtype))
        kernel(*given, out)
        self.check(name, out)
        return partial(kernel, *given, out)


def data_for(tensors: Any) -> tuple[tw.PrimFunc, dict[str, Any]]:
    """The function, and signed random values for all but its last tensor."""
    rng = np.random.default_rng(0)
    shapes = {t.name: [int(n) for n in t.shape] for t in tensors[:-1]}
    arrays = {name: rng.uniform(-1, 1, shape).astype("float32") for name, shape in shapes.items()}
    return te.create_prim_func(list(tensors)), arrays


def wide(array: Any) -> Any:
    return tensor(array).double()


def last(y: Any) -> Any:
    return np.moveaxis(np.asarray(y), 1, -1)


def matmul(
    m: int, n: int, k: int, *, batch: int = 1, flip: bool = False, packed: bool = False
) -> Case:
    lead = (batch,) if batch > 1 else ()
    a = te.placeholder((*lead, m, k), name="A")
    b = te.placeholder((*lead, n, k) if flip else (*lead, k, n), name="B")
    func, inputs = data_for((a, b, ops.matmul(a, b, transpose_b=flip)))
    x, y = inputs["A"], inputs["B"].swapaxes(-1, -2) if flip else inputs["B"]
    expected = x.astype("float64") @ y.astype("float64")
    return Case(func, inputs, expected, peers.matmul(x, y, is_packed=packed), ["B"] * packed)


def convolved(x: Any, w: Any, **geometry: int) -> Any:
    convolve = (functional.conv1d, functional.conv2d, functional.conv3d)[x.ndim - 3]
    return convolve(wide(x), wide(w), **geometry).numpy()


def channels_last(build: Callable[..., Any], *args: int, **geometry: int) -> Case:
    func, inputs = data_for(build(*args, **geometry))
    data, weight = inputs.values()
    x, w = np.moveaxis(data, -1, 1), np.moveaxis(weight, (-1, -2), (0, 1))
    rivals = peers.convolution(x, w, last, **geometry)
    return Case(func, inputs, last(convolved(x, w, **geometry)), rivals, list(inputs)[1:])


def channels_first(n: int, size: int, ci: int, co: int, k: int, stride: int, padding: int) -> Case:
    func, inputs = data_for(workloads.conv2d_nchw(n, size, size, ci, co, k, k, stride, padding))
    x, w = inputs.values()
    rivals = peers.convolution(x, w, same, stride=stride, padding=padding)
    return Case(func, inputs, convolved(x, w, stride=stride, padding=padding), rivals, ["W"])


def conv(
    n: int, size: int, ci: int, co: int, k: int, stride: int, padding: int, **more: int
) -> Case:
    shape = (n, size, size, ci, co, k)
    return channels_last(workloads.conv2d_nhwc, *shape, stride=stride, padding=padding, **more)


def depthwise(n: int, size: int, c: int, k: int, stride: int, padding: int) -> Case:
    func, inputs = data_for(workloads.depthwise_conv2d_nhwc(n, size, size, c, k, stride, padding))
    data, weight = inputs.values()
    x, w = np.moveaxis(data, -1, 1), np.moveaxis(weight, -1, 0)
    geometry = {"stride": stride, "padding": padding, "groups": c}
    rivals = peers.convolution(x, w, last, **geometry)
    return Case(func, inputs, last(convolved(x, w, **geometry)), rivals, list(inputs)[1:])


def conv_bn_relu() -> Case:
    func, inputs = data_for(workloads.conv2d_nhwc_bn_relu(1, 224, 224, 3, 64, 7, 2, 3))
    data, kernel, bias, offset, scale = inputs.values()
    x, w = np.moveaxis(data, -1, 1), np.moveaxis(kernel, (-1, -2), (0, 1))
    expected = np.maximum((last(convolved(x, w, stride=2, padding=3)) + bias) * scale + offset, 0)
    folded = w * scale[:, None, None, None]
    rivals = peers.convolution(
        x, folded, last, stride=2, padding=3, bias=bias * scale + offset, relu=True
    )
    return Case(func, inputs, expected, rivals, list(inputs)[1:])


def capsule() -> Case:
    """A convolution, once one capsule axis is a batch and the other joins the channels."""
    func, inputs = data_for(workloads.conv2d_capsule_nhwijc(1, 16, 16, 32, 32, 3, 2, 1))
    data, weight = inputs.values()
    x = data[0].transpose(2, 3, 4, 0, 1).reshape(4, 128, 16, 16)
    w = weight.transpose(3, 5, 2, 4, 0, 1).reshape(128, 128, 3, 3)

    def restore(y: Any) -> Any:
        return np.asarray(y).transpose(2, 3, 0, 1).reshape(1, 8, 8, 4, 4, 32)

    rivals = peers.convolution(x, w, restore, stride=2, padding=1)
    return Case(func, inputs, restore(convolved(x, w, stride=2, padding=1)), rivals, ["weight"])


def transposed_conv() -> Case:
    func, inputs = data_for(workloads.conv2d_transpose_nhwc(1, 4, 4, 512, 256, 4, 2, 1))
    x, w = np.moveaxis(inputs["inputs"], -1, 1), inputs["weight"].transpose(2, 3, 0, 1)
    expected = last(functional.conv_transpose2d(wide(x), wide(w), stride=2, padding=1))
    tx = tensor(x).contiguous(memory_format=torch.channels_last)
    geometry = ([1, 1], [0, 0], [2, 2], [1, 1], 1)
    mkldnn = torch.ops.mkldnn
    packed = mkldnn._reorder_convolution_transpose_weight(tensor(w), *geometry, list(tx.shape))
    run = partial(
        mkldnn._convolution_transpose_pointwise.default, tx, packed, None, *geometry, "none", [], ""
    )
    return Case(func, inputs, expected, {"oneDNN": (run, last)}, ["weight"])


def norm() -> Case:
    func, inputs = data_for(workloads.norm_bmn(1, 256, 256))
    x = tensor(inputs["A"])
    flat = x.numpy().ravel()
    rivals: Peers = {
        "PyTorch": (lambda: torch.linalg.vector_norm(x, dim=(1, 2)), same),
        "NumPy": (lambda: np.sqrt(flat.dot(flat)), same),
    }
    return Case(func, inputs, np.linalg.norm(flat.astype("float64"))[None], rivals)


def softmax(rows: int, columns: int) -> Case:
    func, inputs = data_for(workloads.softmax_mn(rows, columns))
    x = tensor(inputs["A"])
    node = peers.onnx.helper.make_node("Softmax", ["x"], ["y"])
    rivals: Peers = {
        "PyTorch": (lambda: torch.softmax(x, -1), same),
        "ONNX Runtime": (peers.onnx_runtime([node], inputs["A"]), same),
    }
    return Case(func, inputs, torch.softmax(x.double(), -1).numpy(), rivals)


def attention_scores() -> Case:
    func, inputs = data_for(workloads.transpose_batch_matmul(1, 128, 12, 64))
    q = tensor(inputs["query"])[0].permute(1, 0, 2)
    v = tensor(inputs["value"])[0].permute(1, 2, 0)
    out = torch.bmm(q, v)
    rivals: Peers = {"PyTorch": (lambda: torch.bmm(q, v, out=out), same)}
    return Case(func, inputs, (q.double() @ v.double()).numpy()[None], rivals)


Suite = dict[str, Callable[[], Case]]

OPERATORS: Suite = {
    "C1D": partial(channels_last, workloads.conv1d_nlc, 1, 256, 64, 128, 3, stride=2, padding=1),
    "C2D": partial(conv, 1, 224, 3, 64, 7, 2, 3),
    "C3D": partial(
        channels_last, workloads.conv3d_ndhwc, 1, 16, 224, 224, 3, 64, 7, stride=2, padding=3
    ),
    "CAP": capsule,
    "CBR": conv_bn_relu,
    "DEP": partial(depthwise, 1, 112, 32, 3, 1, 1),
    "DIL": partial(conv, 1, 224, 3, 64, 7, 2, 3, dilation=2),
    "GMM": partial(matmul, 128, 128, 128),
    "GRP": partial(conv, 1, 56, 64, 128, 3, 2, 1, groups=4),
    "NRM": norm,
    "SFM": partial(softmax, 256, 256),
    "T2D": transposed_conv,
    "TBG": attention_scores,
    "GMM-1024": partial(matmul, 1024, 1024, 1024),
    "GMM-prime": partial(matmul, 509, 1021, 257),
    "GMM, packed": partial(matmul, 128, 128, 128, packed=True),
    "GMM-1024, packed": partial(matmul, 1024, 1024, 1024, packed=True),
    "GMM-prime, packed": partial(matmul, 509, 1021, 257, packed=True),
}


def random_shapes(seed: int, count: int) -> Suite:
    """Matmuls and convolutions with odd extents, small batches and both layouts."""
    rng = random.Random(seed)

    def extent(least: int, most: int) -> int:
        return round(least * (most / least) ** rng.random())

    suite: Suite = {}
    while len(suite) < count:
        kind = rng.choice(
            ["matmul", "matmul", "skinny", "deep", "NHWC", "NHWC", "NCHW", "NCHW", "depthwise"]
        )
        if kind in ("matmul", "skinny", "deep"):
            m = extent(1, 16) if kind == "skinny" else extent(24, 128 if kind == "deep" else 1500)
            n = extent(24, 128) if kind == "deep" else extent(48, 2000)
            k = extent(2000, 20000) if kind == "deep" else extent(32, 1500)
            flip, packed = rng.random() < 0.4, rng.random() < 0.5
            batch = 1 if packed or m * n * k > 1e8 else rng.randint(1, 8)
            name = f"matmul {batch}×{m}×{n}×{k}" + ", Bᵀ" * flip + ", packed" * packed
            suite[name] = partial(matmul, m, n, k, batch=batch, flip=flip, packed=packed)
            continue
        n, size, ci, co = (
            rng.choice([1, 1, 2, 3, 8]),
            extent(7, 112),
            extent(3, 384),
            extent(16, 384),
        )
        k, stride = rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 2])
        if n * (size / stride * k) ** 2 * ci * co > 3e9:
            continue
        if kind == "depthwise":
            k = max(k, 3)
            make = partial(depthwise, n, size, co, k, stride, k // 2)
        else:
            make = partial(
                conv if kind == "NHWC" else channels_first, n, size, ci, co, k, stride, k // 2
            )
        channels = f"{co}" if kind == "depthwise" else f"{ci}→{co}"
        suite[f"{kind} {n}×{size}², {channels}, {k}×{k}/{stride}"] = make
    return suite
