"""Heat spreading through a plate, by a five-point stencil. One kernel serves every size."""

import numpy as np

import tilewright as tw
from tilewright.script import tir as T


@T.prim_func
def diffuse(rate: T.float32, old: T.handle, new: T.handle):
    m, n = T.int32(), T.int32()
    Old = T.match_buffer(old, (m, n), "float32")
    New = T.match_buffer(new, (m, n), "float32")
    for i in range(1, m - 1):
        for j in range(1, n - 1):
            around = Old[i - 1, j] + Old[i + 1, j] + Old[i, j - 1] + Old[i, j + 1]
            New[i, j] = Old[i, j] + rate * (around - 4 * Old[i, j])


def with_numpy(rate, old, new):
    around = old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]
    new[1:-1, 1:-1] = old[1:-1, 1:-1] + rate * (around - 4 * old[1:-1, 1:-1])


def simulate(step, plate, steps=10):
    old, new = plate.copy(), plate.copy()
    for _ in range(steps):
        step(0.2, old, new)
        old, new = new, old
    return old


plate = np.random.default_rng(0).random((1000, 1000), "float32")
kernel = tw.compile(diffuse)

np.testing.assert_allclose(simulate(kernel, plate), simulate(with_numpy, plate), atol=1e-5)
print(kernel, "is right")
