"""A separable 5 x 5 blur of a full-HD image."""

import numpy as np

import tilewright as tw
from tilewright.script import tir as T

H, W = 1080, 1920


@T.prim_func
def blur(
    Image: T.Buffer((H, W), "float32"),
    Taps: T.Buffer((5,), "float32"),
    Blurred: T.Buffer((H - 4, W - 4), "float32"),
):
    Across = T.alloc_buffer((H, W - 4), "float32")
    for y, x in T.grid(H, W - 4):
        Across[y, x] = 0
        for k in range(5):
            Across[y, x] += Image[y, x + k] * Taps[k]
    for y, x in T.grid(H - 4, W - 4):
        Blurred[y, x] = 0
        for k in range(5):
            Blurred[y, x] += Across[y + k, x] * Taps[k]


def with_numpy(image, taps):
    across = sum(tap * image[:, k : W - 4 + k] for k, tap in enumerate(taps))
    return sum(tap * across[k : H - 4 + k] for k, tap in enumerate(taps))


image = np.random.default_rng(0).random((H, W), "float32")
taps = np.array([1, 4, 6, 4, 1], "float32") / 16
kernel = tw.compile(blur, constants={"Taps": taps})

np.testing.assert_allclose(kernel(image), with_numpy(image, taps), atol=1e-6)
print(kernel, "is right")
