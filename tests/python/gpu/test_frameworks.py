"""PyTorch's and CuPy's arrays, streams and graphs, which need a real device."""

import numpy as np
import pytest
from test_runtime import SIZED

import tilewright as tw
from tilewright.script import from_source

pytestmark = pytest.mark.device
X = np.arange(64 * 96, dtype="int32").reshape(64, 96)


@pytest.fixture
def flip():
    """Two kernels and a temporary. It has not been called yet."""
    return tw.compile(from_source(SIZED), "cuda")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return module


def test_torch_on_its_current_stream_with_no_waiting(torch, flip):
    x, y = torch.tensor(X, device="cuda"), torch.zeros(X.shape, dtype=torch.int32, device="cuda")
    flip(x, y)
    x.neg_().neg_()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(1_000_000_000)
        x.neg_()
        flip(x, y)
        assert not stream.query()
        np.testing.assert_array_equal(y.cpu(), -2 * X[::-1])


@pytest.mark.parametrize("is_warm", [False, True])
def test_capture_in_a_torch_graph(torch, flip, is_warm):
    x, y = torch.tensor(X, device="cuda"), torch.zeros(X.shape, dtype=torch.int32, device="cuda")
    if is_warm:
        flip(y, torch.empty_like(y))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        flip(x, y)
    assert not y.any()
    for step in (1, 2):
        x += 1
        graph.replay()
        np.testing.assert_array_equal(y.cpu(), 2 * (X[::-1] + step))


def test_constants_reach_the_device_during_a_capture(torch):
    kernel = tw.compile(from_source(SIZED), "cuda", constants={"X": torch.tensor(X).cuda()})
    y = torch.zeros(X.size + 1, dtype=torch.int32, device="cuda")[1:].view(X.shape)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(y)
    graph.replay()
    np.testing.assert_array_equal(y.cpu(), 2 * X[::-1])


def test_cupy_on_its_current_stream_and_in_a_graph(flip):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, y = cupy.array(X), cupy.zeros(X.shape, "int32")
        stream.begin_capture()
        flip(x, y)
        graph = stream.end_capture()
        assert not y.any()
        graph.launch(stream)
        np.testing.assert_array_equal(y.get(), 2 * X[::-1])


def test_frameworks_mix_and_a_stream_can_be_named(torch, flip):
    cupy = pytest.importorskip("cupy")
    y, z = tw.cuda.zeros(X.shape, "int32"), cupy.zeros(X.shape, "int32")
    flip(torch.tensor(X, device="cuda"), z)
    cupy.cuda.Device().synchronize()
    stream = torch.cuda.Stream()
    flip(z, y, stream=stream.cuda_stream)
    np.testing.assert_array_equal(torch.from_dlpack(y).cpu(), 4 * X)
    np.testing.assert_array_equal(cupy.from_dlpack(y).get(), 4 * X)
