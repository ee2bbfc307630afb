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


def compiled(name, target, dtype="float32"):
    arguments = "A[i], B[i]" if name in BINARY else "A[i]"
    return tw.compile(
        tw.script.from_source(f"""
@T.prim_func
def main(a: T.handle, b: T.handle, c: T.handle):
    n = T.int64()
    A = T.match_buffer(a, (n,), "{dtype}")
    B = T.match_buffer(b, (n,), "{dtype}")
    C = T.match_buffer(c, (n,), "{dtype}")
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


def ulps(result, exact):
    with np.errstate(all="ignore"):
        rounded = exact.astype(result.dtype)
        np.testing.assert_array_equal(np.isnan(result), np.isnan(rounded))
        known = ~np.isnan(rounded)
        np.testing.assert_array_equal(np.signbit(result[known]), np.signbit(rounded[known]))
        error = abs(result - exact) / np.spacing(abs(rounded))
    return np.where((result == rounded) | ~known, 0, np.nan_to_num(error, nan=np.inf)).max()


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", sorted(BINARY))
def test_pairs_of_arguments(name, target):
    edges = np.array([0, 1e-45, 1e-38, 0.5, 1, 1 + 2**-23, 2, 3, 2**24 - 1, 2**24, 3e38, np.inf])
    edges = np.concatenate([edges, -edges, [np.nan]])
    rng = np.random.default_rng(0)
    bases = np.exp(rng.normal(size=20_000) * 10.0 ** rng.uniform(-5, 1, 20_000))
    powers = rng.uniform(-100, 88, 20_000) / np.log(bases)
    pairs = [np.reshape(np.meshgrid(edges, edges), (2, -1)), [bases, powers]]
    a, b = np.hstack([*pairs, rng.normal(size=(2, 20_000))]).astype("float32")
    c = np.empty_like(a)
    emulator.call(compiled(name, target), a, b, c, symbols=[len(a)])
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name][0](a.astype("float64"), b.astype("float64"))
    assert ulps(c, exact) <= FUNCTIONS[name][1]


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_float64(name, target):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**64, 20_000, "uint64").view("float64")
    special = [0, -0.0, 1, -1, 5e-324, np.inf, -np.inf, np.nan]
    a = np.concatenate([anything, rng.uniform(-750, 715, 20_000), rng.normal(size=20_000), special])
    c = np.empty_like(a)
    emulator.call(compiled(name, target, "float64"), a, a.copy(), c, symbols=[len(a)])
    with np.errstate(all="ignore"):
        assert ulps(c, FUNCTIONS[name][0](a.astype(np.longdouble))) <= 2


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_results_that_can_be_exact_are(target):
    def of(name, *arguments):
        a, b = (np.array(x, "float32") for x in (arguments[0], arguments[-1]))
        c = np.empty_like(a)
        emulator.call(compiled(name, target), a, b, c, symbols=[len(a)])
        return c.tolist()

    powers = range(-149, 128)
    assert of("exp2", powers) == [2.0**n for n in powers]
    assert of("log2", [2.0**n for n in powers]) == list(powers)
    assert of("pow", [10, -3, 49, 2, 7], [7, 5, 0.5, -20, 1]) == [1e7, -243, 7, 2**-20, 7]
    assert of("erf", [0, 4, np.inf, -9]) == [0, 1, 1, -1]
