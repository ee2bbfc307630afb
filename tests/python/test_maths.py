"""The error of each maths function in float32, against float64. `-s` prints the worst of each."""

import math

import emulator
import numpy as np
import pytest
from targets import ALL_TARGETS

import tilewright as tw

# The reference, and the bound in ULPs that docs/running.md states.
FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.5),
    "tanh": (np.tanh, 2),
    "erf": (np.vectorize(math.erf), 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "sqrt": (np.sqrt, 0.5),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5),
    "exp10": (lambda x: 10**x, 3),
    "pow": (np.power, 3),
    "atan2": (np.arctan2, 3),
    "hypot": (np.hypot, 3),
    **{name: (getattr(np, name), 3) for name in ("exp2", "log2", "log10", "log1p")},
    **{name: (getattr(np, name), 3) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{
        name: (getattr(np, "arc" + name[1:]), 3)
        for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")
    },
}
BINARY = {"pow", "atan2", "hypot"}


def compiled(name, target):
    arguments = "A[i], B[i]" if name in BINARY else "A[i]"
    return tw.compile(
        tw.script.from_source(f"""
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    n = T.int64()
    A, B, C = T.match_buffer(a, (n,)), T.match_buffer(b, (n,)), T.match_buffer(c, (n,))
    for i in T.vectorized(n):
        C[i] = T.{name}({arguments})
"""),
        target,
    )


def worst_error(name, target, step):
    """Over every `step`-th float32, and the special ones. Returns the error and its argument."""
    special = np.array([0, -0.0, 1, -1, 0.47, np.inf, -np.inf, np.nan], "float32")
    a = np.append(np.arange(0, 2**32, step).astype("uint32").view("float32"), special)
    a[np.isnan(a)] = np.nan  # A signalling NaN has rules of its own.
    b = np.random.default_rng(0).integers(-8, 9, len(a)).astype("float32") / 4
    c = np.empty_like(a)
    emulator.call(compiled(name, target), a, b, c, symbols=[len(a)])
    with np.errstate(all="ignore"):
        arguments = (a, b) if name in BINARY else (a,)
        exact = FUNCTIONS[name][0](*(x.astype("float64") for x in arguments))
        rounded = exact.astype("float32")
        np.testing.assert_array_equal(np.isnan(c), np.isnan(exact))
        is_zero = exact == 0
        np.testing.assert_array_equal(np.signbit(c[is_zero]), np.signbit(exact[is_zero]))
        ulp = 2.0 ** np.clip(np.frexp(exact)[1] - 24, -149, 104)
        ulp[is_zero] = 2.0**-149
        error = np.where(np.isnan(exact) | (np.isinf(c) & (c == rounded)), 0, abs(c - exact) / ulp)
    return error.max(), a[error.argmax()]


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_bound(name, target, pytestconfig):
    step = pytestconfig.getoption("float_step")
    error, argument = worst_error(name, target, step)
    print(f"{name} on {target}: {error:.2f} ULP at {argument}")
    assert error <= FUNCTIONS[name][1]
