"""Small programs of every family, and a check of the candidates that a design space gives them."""

import itertools

import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
import numpy as np

import tilewright as tw
from tilewright import meta_schedule as ms
from tilewright import te, workloads
from tilewright.script import tir as T

SMALL = {
    "C1D": (1, 18, 4, 8, 3, 2, 1),
    "C2D": (1, 12, 10, 3, 8, 3, 2, 1),
    "C3D": (1, 4, 6, 6, 2, 8, 3, 2, 1),
    "GMM": (2, 12, 16, 20),
    "GRP": (1, 6, 6, 4, 8, 3, 2, 1, 1, 2),
    "DIL": (1, 9, 9, 2, 8, 3, 2, 1, 2),
    "DEP": (1, 6, 8, 4, 3, 1, 1),
    "T2D": (1, 3, 4, 4, 4, 4, 2, 1),
    "CAP": (1, 4, 4, 2, 4, 3, 2, 1, 2),
    "NRM": (2, 10, 12),
    "SFM": (6, 40),
    "CBR": (1, 8, 8, 3, 8, 3, 2, 1),
    "TBG": (1, 12, 2, 8),
}


@T.prim_func
def running(A: T.Buffer((300, 90), "int32"), B: T.Buffer((300, 90), "int32")):
    for i in range(300):
        with T.sblock("first"):
            vi = T.axis.spatial(300, i)
            B[vi, 0] = A[vi, 0]
        for j in range(1, 90):
            with T.sblock("rest"):
                vi, vj = T.axis.spatial(300, i), T.axis.spatial(90, j)
                B[vi, vj] = B[vi, vj - 1] + A[vi, vj]


def small(name):
    return te.create_prim_func(workloads.CONFIGS[name][0](*SMALL[name]))


def arrays_for(func):
    """Small integers, whose sums are exact in any order and any type. The output is poisoned."""
    rng = np.random.default_rng(0)
    buffers = list(func.buffer_map.values())
    arrays = [rng.integers(-2, 3, [int(n) for n in b.shape]).astype(b.dtype) for b in buffers]
    arrays[-1][...] = 77
    return arrays


def check_candidates(func, target, run, *, count, generator="post-order-apply", seed=1):
    """Runs `count` candidates of each sketch through `run(sch, *arrays)`, and returns them."""
    expected = arrays_for(func)
    tw.interpret(func, *expected)
    context = ms.TuneContext(func, target=target, space_generator=generator, rand_state=seed)
    checked = []
    for sketch in context.generate_design_space():
        for sch in itertools.islice(context.candidates(sketch), count):
            arrays = arrays_for(func)
            try:
                run(sch, *arrays)
                got, want = (each[-1].astype("float64") for each in (arrays, expected))
                np.testing.assert_allclose(got, want, rtol=1e-5)
            except Exception as error:
                raise AssertionError(f"{error}\n{sch.trace}\n{sch.mod}") from error
            checked.append(sch)
    return checked
