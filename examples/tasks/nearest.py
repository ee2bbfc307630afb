"""The nearest of 256 centres to each of 4,096 points: pairwise distances, and their argmin."""

import numpy as np

import tilewright as tw
from tilewright.script import tirx as T

POINTS, CENTRES, WIDTH = 4096, 256, 64


@T.prim_func(s_tir=True)
def nearest(
    X: T.Buffer((POINTS, WIDTH), "float32"),
    C: T.Buffer((CENTRES, WIDTH), "float32"),
    Nearest: T.Buffer((POINTS,), "int32"),
    Distance: T.Buffer((POINTS,), "float32"),
):
    for i in range(POINTS):
        Nearest[i] = 0
        Distance[i] = T.infinity("float32")
        for j in range(CENTRES):
            square = T.float32(0)
            for k in range(WIDTH):
                square += (X[i, k] - C[j, k]) * (X[i, k] - C[j, k])
            if square < Distance[i]:
                Nearest[i] = j
                Distance[i] = square


def with_numpy(x, c):
    """The quick way, which leaves the work to a matrix product."""
    partial = x @ (-2 * c.T)
    partial += (c * c).sum(1)
    index = partial.argmin(1)
    return index, partial[np.arange(len(x)), index] + np.einsum("ik,ik->i", x, x)


rng = np.random.default_rng(0)
x, c = (rng.standard_normal((n, WIDTH), "float32") for n in (POINTS, CENTRES))
kernel = tw.compile(nearest)

index, distance = kernel(x, c)
np.testing.assert_allclose(distance, with_numpy(x, c)[1], rtol=1e-4)
np.testing.assert_allclose(distance, ((x - c[index]) ** 2).sum(1), rtol=1e-4)
print(kernel, "is right")
