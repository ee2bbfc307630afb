"""The libraries' forms of each kind of operator. Everything that can be is done ahead of time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

import tilewright as tw

# A peer, and how to bring its result into our layout.
Peer = tuple[Callable[[], Any], Callable[[Any], Any]]
Peers = dict[str, Peer]


def same(result: Any) -> Any:
    return result


def tensor(array: Any) -> Any:
    """A copy that PyTorch has allocated and aligned itself."""
    return torch.from_numpy(np.ascontiguousarray(array)).clone()


def aligned(array: Any) -> Any:
    """The same as a NumPy array, of any type."""
    copy = torch.empty(array.nbytes, dtype=torch.uint8).numpy().view(array.dtype)
    copy[...] = array.ravel()
    return copy.reshape(array.shape)


def onnx_runtime(nodes: Sequence[Any], x: Any, **weights: Any) -> Callable[[], Any]:
    """A graph from `x` to `y`, with its output bound so that no call allocates or copies it."""
    helper = onnx.helper
    graph = helper.make_graph(
        nodes,
        "peer",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tw.thread_count()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    held = tensor(x).numpy()
    y = tensor(session.run(None, {"x": held})[0]).numpy()
    binding = session.io_binding()
    binding.bind_cpu_input("x", held)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)

    def run(_keep: Any = held) -> Any:
        session.run_with_iobinding(binding)
        return y

    return run


def matmul(a: Any, b: Any, *, is_packed: bool) -> Peers:
    ta = tensor(a)
    tb = tensor(b) if b.flags.c_contiguous else tensor(b.swapaxes(-1, -2)).transpose(-1, -2)
    out = ta @ tb
    na, nb, nout = ta.numpy(), tb.numpy(), out.numpy()
    peers: Peers = {
        "PyTorch": (lambda: torch.matmul(ta, tb, out=out), same),
        "NumPy": (lambda: np.matmul(na, nb, out=nout), same),
    }
    if b.size != b.shape[-2] * b.shape[-1]:
        return peers
    b = b.reshape(b.shape[-2:])
    weight = tb.reshape(b.shape).T
    if is_packed:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), a.shape[-2])
        node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
        peers["ONNX Runtime"] = (onnx_runtime([node], a, w=np.ascontiguousarray(b)), same)
    linear = torch.ops.mkldnn._linear_pointwise.default
    peers["oneDNN"] = (lambda: linear(ta, weight, None, "none", [], ""), same)
    return peers


def convolution(
    x: Any,
    w: Any,
    restore: Callable[[Any], Any],
    *,
    stride: int,
    padding: int,
    dilation: int = 1,
    groups: int = 1,
    bias: Any = None,
    relu: bool = False,
) -> Peers:
    """`x` and `w` are channels-first, and `restore` takes a channels-first result."""
    rank = x.ndim - 2
    strides, pads, dilations = [stride] * rank, [padding] * rank, [dilation] * rank
    inputs = {"w": np.ascontiguousarray(w)} | ({} if bias is None else {"b": bias})
    settings = {"strides": strides, "pads": pads * 2, "dilations": dilations, "group": groups}
    nodes = [onnx.helper.make_node("Conv", ["x", *inputs], ["c" if relu else "y"], **settings)]
    nodes += [onnx.helper.make_node("Relu", ["c"], ["y"])] if relu else []
    peers: Peers = {"ONNX Runtime": (onnx_runtime(nodes, x, **inputs), restore)}

    if rank == 1:
        x, w = x[:, :, None], w[:, :, None]
        strides, pads, dilations = [1, stride], [0, padding], [1, dilation]
    layout = torch.channels_last_3d if rank == 3 else torch.channels_last
    tx = tensor(x).contiguous(memory_format=layout)
    tb = None if bias is None else tensor(bias)
    geometry = (pads, strides, dilations, groups)
    mkldnn = torch.ops.mkldnn
    packed = mkldnn._reorder_convolution_weight(tensor(w), *geometry, list(tx.shape))
    fused, activation = mkldnn._convolution_pointwise.default, "relu" if relu else "none"
    peers["oneDNN"] = (
        lambda: fused(tx, packed, tb, *geometry, activation, [], ""),
        lambda y: restore(y[:, :, 0] if rank == 1 else y),
    )
    return peers
