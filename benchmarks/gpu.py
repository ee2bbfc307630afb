"""Races GPU kernels against PyTorch (cuBLAS and cuDNN) and `torch.compile` (Triton), as tables.

Every contender runs inside a CUDA graph, on sets of arrays that together exceed the cache.
With `--assemble` nothing runs and no device is needed: the model's picks are only compiled.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from gpu_cases import SUITES, Case

import tilewright as tw

# The error allowed, as the norm of the difference from float64 over the norm of the result.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
MOST_SETS = 24
ROUNDS = 5
ROUND_SECONDS = 0.01


def array_for(tensor: Any, scale: float) -> Any:
    values = torch.randn([int(n) for n in tensor.shape], device="cuda") * scale
    return values.to(getattr(torch, str(tensor.dtype)))


def argument_sets(case: Case) -> list[list[Any]]:
    first = [array_for(tensor, case.scale) for tensor in case.tensors]
    cache = torch.cuda.get_device_properties(0).L2_cache_size
    count = min(math.ceil(3 * cache / sum(array.nbytes for array in first)), MOST_SETS)
    return [first, *([array.clone() for array in first] for _ in range(count - 1))]


def check(name: str, result: Any, expected: Any) -> None:
    if result.is_floating_point():
        error = ((result.double() - expected).norm() / expected.norm()).item()
        is_right = error <= TOLERANCE[result.dtype]
    else:  # Rounding may settle a near tie either way.
        error = (result != expected).double().mean().item()
        is_right = error <= 1e-4
    if not is_right:
        raise ValueError(f"{name} is wrong by {error:.3g}")


def graph_of(run: Callable[..., Any], sets: list[list[Any]]) -> Callable[[int], float]:
    """Returns a function that replays the calls some times, and gives the seconds for one call."""
    run(*sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Keeping a peer's results gives each call an output of its own, as ours have.
        results = [run(*arguments) for arguments in sets]

    def replay(times: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        for _ in range(times):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e-3 / times / len(results)

    return replay


def race(contenders: dict[str, tuple[Callable[..., Any], list[Any]]]) -> dict[str, float]:
    """Each contender is a function, and the sets of arguments that it goes through."""
    graphs = {name: graph_of(run, sets) for name, (run, sets) in contenders.items()}
    times = {
        name: math.ceil(ROUND_SECONDS / len(sets) / graphs[name](1))
        for name, (_, sets) in contenders.items()
    }
    rounds = [{name: run(times[name]) for name, run in graphs.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in graphs}


def copy_bandwidth() -> float:
    """The faster of the copy engine and a kernel, in bytes read and written."""
    sets = [[torch.randn(1 << 27, device="cuda"), torch.empty(1 << 27, device="cuda")]]
    times = race(
        {
            "engine": (lambda x, y: y.copy_(x), sets),
            "kernel": (lambda x, y: torch.neg(x, out=y), sets),
        }
    )
    return 2 * sets[0][0].nbytes / min(times.values())


def run_case(name: str, case: Case, args: argparse.Namespace, bandwidth: float) -> dict[str, float]:
    """Prints the case's row, and returns our ratios to each peer."""
    func = tw.te.create_prim_func(list(case.tensors))
    start = time.perf_counter()
    kernels = {"untuned": tw.compile(func, "cuda", database=False)}
    compile_seconds = time.perf_counter() - start
    kernels["tuned"] = kernels["untuned"]
    if args.seconds > 0:
        kernels["tuned"] = tw.tune(
            func, "cuda", seconds=args.seconds, database=False, progress=False
        )

    sets = argument_sets(case)
    *inputs, output = sets[0]
    expected = case.peer(*case.pack(*(array.double() for array in inputs)))
    for key, kernel in kernels.items():
        output.fill_(math.nan if output.is_floating_point() else -1)
        kernel(*sets[0])
        check(f"{name}, {key},", output, expected)
    del expected

    peers = {"PyTorch": case.library or case.peer}
    if case.compiles and not args.eager_only:
        peers["torch.compile"] = torch.compile(case.peer, dynamic=False)
    packed = [case.pack(*arrays[:-1]) for arrays in sets]
    times = race(
        {key: (kernel, sets) for key, kernel in kernels.items()}
        | {key: (peer, packed) for key, peer in peers.items()}
    )
    ratios = {key: times[key] / times["tuned"] for key in peers}
    ratios["copy"] = sum(array.nbytes for array in sets[0]) / bandwidth / times["tuned"]
    columns = [f"{times['tuned'] * 1e6:,.1f}"]
    columns += [
        f"{ratios[key]:.2f}" if key in ratios else ""
        for key in ("PyTorch", "torch.compile", "copy")
    ]
    columns += [f"{times['untuned'] * 1e6:,.1f}", f"{compile_seconds:.2f}"]
    print(f"| {name} | {' | '.join(columns)} |", flush=True)
    if args.verbose:
        print(
            kernels["tuned"].summary, kernels["tuned"].resources(), kernels["tuned"].trace, sep="\n"
        )
    return ratios


def assemble(args: argparse.Namespace) -> None:
    """Fails if the assembler spills registers or serialises wgmma for any of the model's picks."""
    print("| Case | Kernels | Most registers | Spills, bytes | Serialised | Compile, s |")
    print("|---|--:|--:|--:|---|--:|")
    failures = []
    for suite in args.suites or SUITES:
        for name, make in SUITES[suite].items():
            if args.only not in name:
                continue
            func = tw.te.create_prim_func(list(make().tensors))
            start = time.perf_counter()
            kernel = tw.compile(func, f"cuda -arch={args.assemble}", database=False)
            seconds = time.perf_counter() - start
            used = kernel.resources()
            spills = sum(each.spill_stores for each in used)
            is_serialised = any(each.is_serialised for each in used)
            print(
                f"| {name} | {len(used)} | {max(each.registers for each in used)} | {spills} "
                f"| {'yes' if is_serialised else 'no'} | {seconds:.2f} |",
                flush=True,
            )
            if spills or is_serialised:
                failures.append(name)
            if args.sources:
                args.sources.mkdir(parents=True, exist_ok=True)
                (args.sources / f"{name.replace('/', ' by ')}.cu").write_text(kernel.source())
    if failures:
        raise SystemExit(f"Spilled or serialised: {'; '.join(failures)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default all")
    parser.add_argument("--seconds", type=float, default=3, help="tuning for each case")
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--eager-only", action="store_true", help="leave out torch.compile")
    parser.add_argument("--verbose", action="store_true", help="show the summaries and traces")
    parser.add_argument(
        "--assemble", nargs="?", const="sm_90a", metavar="ARCH", help="only report spills"
    )
    parser.add_argument("--sources", type=Path, help="with --assemble, save the CUDA source here")
    args = parser.parse_args()
    if args.assemble:
        return assemble(args)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    bandwidth = copy_bandwidth()
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    print(f"{machine}: a copy moves {bandwidth * 1e-12:.2f} TB/s")

    failures = []
    for suite in args.suites or SUITES:
        headings = "Tuned, µs | × PyTorch | × torch.compile | × copy | Untuned, µs | Compile, s"
        print(f"\n| {suite} | {headings} |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        rows = []
        for name, make in SUITES[suite].items():
            try:
                rows += [run_case(name, make(), args, bandwidth)] if args.only in name else []
            except (ValueError, tw.Error) as error:
                print(f"| {name} | {error} |", flush=True)
                failures.append(name)
        for key in rows[0] if rows else ():
            ratios = [row[key] for row in rows]
            mean = statistics.geometric_mean(ratios)
            print(f"Against {key}: geometric mean {mean:.2f}, least {min(ratios):.2f}.")
    if failures:
        raise SystemExit(f"Failed: {', '.join(failures)}")


if __name__ == "__main__":
    os.environ["TILEWRIGHT_CACHE"] = "off"
    main()
