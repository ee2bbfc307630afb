"""What a launch from Python costs the host, beside Triton's, and what a call costs in a graph.

It needs a GPU, PyTorch, Triton and CuPy.
"""

import statistics
import time
from collections.abc import Callable

import cupy
import torch
import triton
import triton.language as tl

import tilewright as tw
from tilewright.script import tir as T

N = 4096
CALLS = 200  # Too few to fill the driver's queue.


@T.prim_func
def add(A: T.Buffer((N,), "float32"), B: T.Buffer((N,), "float32"), C: T.Buffer((N,), "float32")):
    for b in T.thread_binding(N // 256, "blockIdx.x"):
        for t in T.thread_binding(256, "threadIdx.x"):
            C[b * 256 + t] = A[b * 256 + t] + B[b * 256 + t]


@T.prim_func
def add_in_two_steps(
    A: T.Buffer((N,), "float32"), B: T.Buffer((N,), "float32"), C: T.Buffer((N,), "float32")
):
    Reversed = T.alloc_buffer((N,), "float32")
    for b in T.thread_binding(N // 256, "blockIdx.x"):
        for t in T.thread_binding(256, "threadIdx.x"):
            Reversed[N - 1 - b * 256 - t] = A[b * 256 + t]
    for b in T.thread_binding(N // 256, "blockIdx.x"):
        for t in T.thread_binding(256, "threadIdx.x"):
            C[b * 256 + t] = Reversed[N - 1 - b * 256 - t] + B[b * 256 + t]


@triton.jit
def triton_add(a, b, c):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(c + at, tl.load(a + at) + tl.load(b + at))


def host_seconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def graph_seconds(call: Callable[[], object], out: torch.Tensor, right: torch.Tensor) -> float:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            call()
    times = []
    for _ in range(9):
        out.zero_()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        assert torch.equal(out, right)
        times.append(start.elapsed_time(end) * 1e-3 / CALLS)
    return statistics.median(times)


def main() -> None:
    kernel, two_steps = tw.compile(add, "cuda"), tw.compile(add_in_two_steps, "cuda")
    a, b, c = (torch.randn(N, device="cuda") for _ in range(3))
    in_cupy = [cupy.from_dlpack(tensor) for tensor in (a, b, c)]
    ours = [tw.cuda.array(tensor) for tensor in (a, b, c)]
    on_torch = {
        "Tilewright, PyTorch tensors": lambda: kernel(a, b, c),
        "Tilewright, two kernels and a temporary": lambda: two_steps(a, b, c),
        "Triton": lambda: triton_add[(N // 256,)](a, b, c),
        "torch.add": lambda: torch.add(a, b, out=c),
    }
    contenders = on_torch | {
        "Tilewright, CuPy arrays": lambda: kernel(*in_cupy),
        "Tilewright, its own arrays": lambda: kernel(*ours),
    }
    rounds = [{name: host_seconds(call) for name, call in contenders.items()} for _ in range(21)]
    print(f"{tw.cuda.device().name:42}{'host, us':>10}{'in a graph, us':>16}")
    for name, call in contenders.items():
        host = statistics.median(times[name] for times in rounds)
        graph = f"{graph_seconds(call, c, a + b) * 1e6:16.2f}" if name in on_torch else ""
        print(f"{name:42}{host * 1e6:10.2f}{graph}")
    print(f"{'Kernel.time, from memory':52}{kernel.time(a, b, c) * 1e6:16.2f}")


if __name__ == "__main__":
    main()
