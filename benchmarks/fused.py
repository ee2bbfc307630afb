"""The fused suite. Each peer is the same formula in PyTorch."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime
import peers
import torch
from cases import Case, Suite, data_for
from peers import same, tensor
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn import functional

import tilewright as tw
from tilewright import ops, te

placeholder = te.placeholder


class Formula(torch.nn.Module):
    def __init__(self, formula: Callable[..., Any], weights: list[Any]) -> None:
        super().__init__()
        self.formula = formula
        self.weights = torch.nn.ParameterList(weights).requires_grad_(False)

    def forward(self, *inputs: Any) -> Any:
        return self.formula(*inputs, *self.weights)


def exported(module: Formula, inputs: list[Any]) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tw.thread_count()
    options.log_severity_level = 3
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        torch.onnx.export(module, tuple(inputs), file.name, dynamo=False, opset_version=20)
        session = onnxruntime.InferenceSession(file.name, options)
    binding = session.io_binding()
    for slot, value in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_cpu_input(slot.name, value.numpy())
    y = module(*inputs).contiguous().numpy()
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def run() -> Any:
        session.run_with_iobinding(binding)
        return y

    return run


def fused(tensors: Any, weights: int, formula: Callable[..., Any], plain: Any = None) -> Case:
    """The last `weights` inputs are constants. `plain` is the formula in ONNX's operators."""
    if not pick_vec_isa():
        raise SystemExit(
            "torch.compile would emit scalar code. With conda-forge's PyTorch, set "
            "LD_PRELOAD=$CONDA_PREFIX/lib/libsleef.so"
        )
    func, arrays = data_for(tensors)
    values = [tensor(array) for array in arrays.values()]
    count = len(values) - weights
    module, inputs = Formula(formula, values[count:]).eval(), values[:count]
    rivals: peers.Peers = {
        "PyTorch": (partial(module, *inputs), same),
        "torch.compile": (
            partial(torch.compile(module, options={"freezing": True}), *inputs),
            same,
        ),
        "ONNX Runtime": (exported(Formula(plain or formula, values[count:]), inputs), same),
    }
    expected = formula(*(value.double() for value in values)).numpy()
    return Case(func, arrays, expected, rivals, list(arrays)[count:], str(tensors[-1].dtype))


def dense_gelu() -> Case:
    x, w, b = (
        placeholder((128, 768), name="X"),
        placeholder((3072, 768), name="W"),
        placeholder((3072,), name="B"),
    )
    return fused(
        (x, w, b, ops.gelu(ops.dense(x, w, b))),
        2,
        lambda x, w, b: functional.gelu(functional.linear(x, w, b)),
    )


def add_layer_norm() -> Case:
    x, r = (placeholder((512, 768), name=name) for name in "XR")
    g, b = (placeholder((768,), name=name) for name in "GB")
    return fused(
        (x, r, g, b, ops.layer_norm(ops.add(x, r), g, b)),
        2,
        lambda x, r, g, b: functional.layer_norm(x + r, (768,), g, b),
    )


def gated_rms_norm() -> Case:
    x, z = (placeholder((512, 4096), name=name) for name in "XZ")
    w = placeholder((4096,), name="W")
    return fused(
        (x, z, w, ops.multiply(ops.rms_norm(x, w), ops.silu(z))),
        1,
        lambda x, z, w: functional.rms_norm(x, (4096,), w, 1e-5) * functional.silu(z),
        lambda x, z, w: (
            x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5) * w * functional.silu(z)
        ),
    )


def masked_softmax() -> Case:
    x, mask = placeholder((12, 384, 384), name="X"), placeholder((384, 384), name="M")
    y = ops.softmax(ops.add(ops.multiply(x, 0.125), mask))
    return fused((x, mask, y), 0, lambda x, mask: torch.softmax(x * 0.125 + mask, -1))


def attention() -> Case:
    q, k, v = (placeholder((1, 12, 384, 64), name=name) for name in "QKV")
    weights = ops.softmax(ops.multiply(ops.matmul(q, k, transpose_b=True), 0.125))
    return fused((q, k, v, ops.matmul(weights, v)), 0, functional.scaled_dot_product_attention)


def inverted_residual() -> Case:
    x = placeholder((1, 56, 56, 24), name="X")
    up, each, down = (
        placeholder((1, 1, 24, 144), name="U"),
        placeholder((3, 3, 144, 1), name="D"),
        placeholder((1, 1, 144, 24), name="P"),
    )
    y = ops.clip(ops.conv(x, up, data_layout="NHWC"), 0, 6)
    y = ops.clip(ops.depthwise_conv(y, each, 1, 1, data_layout="NHWC"), 0, 6)

    def formula(x: Any, up: Any, each: Any, down: Any) -> Any:
        y = functional.relu6(x @ up[0, 0]).permute(0, 3, 1, 2)
        y = functional.relu6(functional.conv2d(y, each.permute(2, 3, 0, 1), padding=1, groups=144))
        return y.permute(0, 2, 3, 1) @ down[0, 0] + x

    return fused((x, up, each, down, ops.add(ops.conv(y, down, data_layout="NHWC"), x)), 3, formula)


def nearest_centre() -> Case:
    x, c = placeholder((4096, 64), name="X"), placeholder((256, 64), name="C")
    own = ops.reduce_sum(ops.multiply(c, c), 1)
    y = ops.argmin(ops.subtract(own, ops.multiply(ops.dense(x, c), 2.0)), 1)
    return fused((x, c, y), 0, lambda x, c: torch.addmm((c * c).sum(1), x, c.T, alpha=-2).argmin(1))


def blur() -> Case:
    x, w = placeholder((1084, 1924), name="X"), placeholder((5,), name="W")
    r, s = te.reduce_axis((0, 5), "r"), te.reduce_axis((0, 5), "s")
    across = te.compute((1084, 1920), lambda i, j: te.sum(x[i, j + s] * w[s], s), "across")
    y = te.compute((1080, 1920), lambda i, j: te.sum(across[i + r, j] * w[r], r), "down")

    def formula(x: Any, w: Any) -> Any:
        rows = sum(x[:, s : s + 1920] * w[s] for s in range(5))
        return sum(rows[r : r + 1080] * w[r] for r in range(5))

    return fused((x, w, y), 1, formula)


FUSED: Suite = {
    "dense and GELU": dense_gelu,
    "add and layer norm": add_layer_norm,
    "gated RMS norm": gated_rms_norm,
    "masked softmax": masked_softmax,
    "attention": attention,
    "inverted residual": inverted_residual,
    "nearest centre": nearest_centre,
    "separable blur": blur,
}
