"""`tw.einsum` against the better of NumPy's and PyTorch's, and what its calls and loads cost."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import numpy as np
import torch
from race import race

import tilewright as tw

# Each has subscripts, and the extents of their letters.
CASES = {
    "matmul": ("ik,kj->ij", "i512 j512 k512"),
    "odd matmul, transposed": ("ki,jk->ij", "i301 j203 k419"),
    "batched matmul": ("bij,bjk->bik", "b32 i64 j64 k64"),
    "many small products": ("bij,bjk->bik", "b2048 i8 j8 k8"),
    "attention scores": ("bqhd,bkhd->bhqk", "b2 q128 k128 h12 d64"),
    "attention values": ("bhqk,bkhd->bqhd", "b2 q128 k128 h12 d64"),
    "matrix by vector": ("ij,j->i", "i1000 j1000"),
    "row-wise dot": ("ij,ij->i", "i4096 j200"),
    "batched outer product": ("bi,bj->bij", "b64 i96 j96"),
    "trace of a product": ("ij,ji->", "i700 j700"),
    "sum over two axes": ("ijk->j", "i64 j100 k128"),
    "scaled and transposed": ("ijk,j->kji", "i64 j48 k96"),
    "tensor by matrix": ("ijk,lj->ilk", "i48 j64 k80 l56"),
    "Khatri-Rao (MTTKRP)": ("ijk,jr,kr->ir", "i96 j80 k64 r32"),
    "bilinear form": ("bi,oij,bj->bo", "b128 o32 i64 j48"),
    "matrix chain": ("ij,jk,kl,lm->im", "i200 j30 k400 l20 m300"),
    "Tucker product": ("abc,ia,jb,kc->ijk", "a16 b16 c16 i64 j64 k64"),
    "coupled cluster": ("aibj,cjdi->abcd", "a20 b20 c20 d20 i14 j14"),
    "matrix product state": ("ab,asc,bsd->cd", "a96 b96 c96 d96 s4"),
    "pointwise convolution": ("nchw,oc->nohw", "n4 c64 h28 w28 o96"),
}

LOAD = """
import time, tilewright as tw
from tilewright import workloads
func = workloads.create_te_workload("CBR", 0)
start = time.perf_counter()
tw.compile(func)
print(time.perf_counter() - start)
"""


def report_overheads() -> None:
    for name, kind in {"NumPy": np.asarray, "PyTorch": torch.from_numpy}.items():
        a = kind(np.ones((2, 2), "float32"))
        call = min(timeit.repeat(partial(tw.einsum, "ij,jk", a, a), number=5000)) / 5000
        print(f"A repeated call on 2 x 2 arrays of {name}: {call * 1e6:.2f} us")
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"TILEWRIGHT_CACHE": cache}
        first, *later = (
            float(subprocess.check_output([sys.executable, "-c", LOAD], env=settings))
            for _ in range(6)
        )
    print(f"A convolution in a new process: {first * 1e3:.1f} ms to compile, ", end="")
    print(f"{statistics.median(later) * 1e3:.1f} ms from the cache")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases with these in their names")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each first extent")
    options = parser.parse_args()
    rng, ratios = np.random.default_rng(0), []
    print(f"{'us':26}{'Ours':>9}{'NumPy':>9}{'PyTorch':>9}{'Ratio':>7}")
    for name, (subscripts, sizes) in CASES.items():
        if options.words and not any(word in name for word in options.words):
            continue
        extents = {word[0]: int(word[1:]) for word in sizes.split()}
        extents[sizes[0]] *= options.scale
        terms = subscripts.partition("->")[0].split(",")
        arrays = [rng.uniform(-1, 1, [extents[i] for i in term]).astype("f4") for term in terms]
        tensors = list(map(torch.from_numpy, arrays))
        exact = np.einsum(subscripts, *(it.astype("f8") for it in arrays), optimize=True)
        assert np.abs(tw.einsum(subscripts, *arrays) - exact).max() < 1e-4 * np.abs(exact).max()
        contenders = {
            "ours": partial(tw.einsum, subscripts, *arrays),
            "numpy": partial(np.einsum, subscripts, *arrays, optimize=True),
            "torch": partial(torch.einsum, subscripts, *tensors),
        }
        ours, *peers = times = list(race(contenders, rounds=3, seconds=0.015).values())
        ratios.append(min(peers) / ours)
        print(f"{name:26}{''.join(f'{t * 1e6:9.0f}' for t in times)}{ratios[-1]:7.2f}", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
    if not options.words:
        report_overheads()


if __name__ == "__main__":
    main()
