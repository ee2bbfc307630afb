"""Times a compiler's own steps through TVM's names, and prints the seconds as JSON.

The same code runs on TVM and, with --tilewright, on `tilewright.tvm`.
"""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

if "--tilewright" in sys.argv:
    importlib.import_module("tilewright.tvm").install()
tvm: Any = importlib.import_module("tvm")
T: Any = importlib.import_module("tvm.script.tirx")
s_tir: Any = importlib.import_module("tvm.s_tir")


def define_convolution() -> Any:
    @T.prim_func(s_tir=True)
    def conv(
        X: T.Buffer((1, 56, 56, 64), "float32"),
        W: T.Buffer((3, 3, 64, 64), "float32"),
        Y: T.Buffer((1, 56, 56, 64), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        P = T.sblock_alloc_buffer((1, 58, 58, 64))
        for n, h, w, c in T.grid(1, 58, 58, 64):
            with T.sblock("pad"):
                vn, vh, vw, vc = T.axis.remap("SSSS", [n, h, w, c])
                P[vn, vh, vw, vc] = T.if_then_else(
                    vh >= 1 and vh < 57 and vw >= 1 and vw < 57,
                    X[vn, vh - 1, vw - 1, vc],
                    T.float32(0),
                )
        for n, h, w, f, r, s, c in T.grid(1, 56, 56, 64, 3, 3, 64):
            with T.sblock("conv"):
                vn, vh, vw, vf, vr, vs, vc = T.axis.remap("SSSSRRR", [n, h, w, f, r, s, c])
                with T.init():
                    Y[vn, vh, vw, vf] = T.float32(0)
                Y[vn, vh, vw, vf] += P[vn, vh + vr, vw + vs, vc] * W[vr, vs, vc, vf]

    return conv


def tile(func: Any) -> Any:
    sch = s_tir.Schedule(func)
    conv = sch.get_sblock("conv")
    n, h, w, f, r, s, c = sch.get_loops(conv)
    h0, h1 = sch.split(h, [None, 4])
    w0, w1 = sch.split(w, [None, 4])
    f0, f1, f2 = sch.split(f, [None, 4, 16])
    c0, c1 = sch.split(c, [None, 16])
    sch.reorder(n, h0, f0, h1, w0, c0, r, s, c1, w1, f1, f2)
    result = sch.cache_write(conv, 0, "local")
    sch.reverse_compute_at(result, w0)
    pad = sch.get_sblock("pad")
    sch.compute_at(pad, f0)
    for block in (pad, result):
        sch.vectorize(sch.split(sch.get_loops(block)[-1], [None, 16])[1])
    sch.parallel(sch.fuse(n, h0, f0))
    sch.unroll(w1)
    sch.unroll(f1)
    sch.vectorize(f2)
    sch.decompose_reduction(conv, c0)
    return sch


def tile_in_levels(func: Any) -> Any:
    """As MetaSchedule does: four levels for each axis of the output, and two for the others."""
    sch = s_tir.Schedule(func)
    conv = sch.get_sblock("conv")
    sizes = [[1] * 4, [7, 2, 2, 2], [2, 7, 1, 4], [2, 1, 2, 16], [1, 3], [3, 1], [16, 4]]
    tiles = [
        sch.split(loop, sch.sample_perfect_tile(loop, len(size), 64, decision=size))
        for loop, size in zip(sch.get_loops(conv), sizes, strict=True)
    ]
    s0, s1, s2, s3 = zip(*tiles[:4], strict=True)
    r0, r1 = zip(*tiles[4:], strict=True)
    sch.reorder(*s0, *s1, *r0, *s2, *r1, *s3)
    sch.reverse_compute_at(sch.cache_write(conv, 0, "global"), s1[-1], preserve_unit_loops=True)
    sch.compute_at(sch.get_sblock("pad"), s0[-1], preserve_unit_loops=True)
    sch.parallel(sch.fuse(*s0))
    sch.vectorize(s3[-1])
    sch.decompose_reduction(conv, r0[0])
    return sch


def median_seconds(step: Callable[[], object], count: int) -> float:
    samples = []
    for _ in range(count + 1):
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[1:])


def main() -> None:
    os.environ["TILEWRIGHT_CACHE"] = "off"
    func = define_convolution()
    target = tvm.target.Target({"kind": "llvm", "mcpu": os.environ["MCPU"]})

    def replay(trace: Any) -> None:
        trace.apply_to_schedule(s_tir.Schedule(func, seed=1), False)

    steps: dict[str, Callable[[], object]] = {"Parse it through the decorator": define_convolution}
    for how, sch in (("by hand", tile(func)), ("in levels", tile_in_levels(func))):
        steps[f"Tiled {how}: parse its text"] = partial(
            tvm.script.from_source, sch.mod["main"].script()
        )
        steps[f"Tiled {how}: replay its trace"] = partial(replay, sch.trace)
        steps[f"Tiled {how}: build it"] = partial(tvm.compile, sch.mod, target)
    print(json.dumps({name: median_seconds(step, 9) for name, step in steps.items()}))


if __name__ == "__main__":
    main()
