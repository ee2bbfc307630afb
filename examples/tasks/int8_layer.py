"""A quantised dense layer with its weights inside, exported and called from int8_layer.c."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright.script import tirx as T

BATCH, INPUTS, OUTPUTS = 64, 512, 512


@T.prim_func(s_tir=True)
def layer(
    X: T.Buffer((BATCH, INPUTS), "uint8"),
    W: T.Buffer((OUTPUTS, INPUTS), "int8"),
    Bias: T.Buffer((OUTPUTS,), "int32"),
    Y: T.Buffer((BATCH, OUTPUTS), "uint8"),
):
    for i, j in T.grid(BATCH, OUTPUTS):
        total = T.int32(0)
        for k in range(INPUTS):
            total += T.Cast("int32", X[i, k]) * T.Cast("int32", W[j, k])
        Y[i, j] = T.min(T.max((total + Bias[j]) >> 11, 0), 255)


rng = np.random.default_rng(0)
x = rng.integers(0, 256, (BATCH, INPUTS), "uint8")
w = rng.integers(-128, 128, (OUTPUTS, INPUTS), "int8")
bias = rng.integers(-9999, 9999, OUTPUTS, "int32")
w_as_floats = w.T.astype("float32")


def with_numpy(x):
    """In float32, which is exact here and far quicker than NumPy's product of integers."""
    total = (x.astype("float32") @ w_as_floats).astype("int32")
    return np.clip((total + bias) >> 11, 0, 255).astype("uint8")


kernel = tw.compile(layer, constants={"W": w, "Bias": bias})

with tempfile.TemporaryDirectory() as folder:
    header, static_library, _ = kernel.export(f"{folder}/layer")
    source, program = Path(__file__).with_suffix(".c"), f"{folder}/program"
    subprocess.run(
        ["cc", f"-I{folder}", source, static_library, "-lm", "-pthread", "-o", program], check=True
    )
    y = np.frombuffer(subprocess.check_output(program, input=x.tobytes()), "uint8")
np.testing.assert_array_equal(y.reshape(BATCH, OUTPUTS), with_numpy(x))
print(kernel, "is right, from C")
