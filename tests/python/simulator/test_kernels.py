"""Ordinary CUDA C++ gives the values that NumPy does."""

import math

import numpy as np
import pytest

from tilewright import simulator


def test_a_tiled_matmul():
    program = simulator.Program("""
        extern "C" __global__ void k(float* c, const float* a, const float* b, int n) {
          __shared__ float left[16][16], right[16][17];
          const int x = threadIdx.x, y = threadIdx.y;
          const int row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
          float sum = 0;
          for (int k = 0; k < n; k += 16) {
            left[y][x] = row < n && k + x < n ? a[row * n + k + x] : 0;
            right[y][x] = k + y < n && column < n ? b[(k + y) * n + column] : 0;
            __syncthreads();
            for (int i = 0; i < 16; ++i) sum += left[y][i] * right[i][x];
            __syncthreads();
          }
          if (row < n && column < n) c[row * n + column] = sum;
        }""")
    a, b, c = np.random.default_rng(0).standard_normal((3, 45, 45), "float32")
    program.launch("k", c, a, b, np.int32(45), grid=(3, 3), block=(16, 16))
    np.testing.assert_allclose(c, a @ b, atol=1e-4)


def test_calls_tables_and_branches_that_diverge():
    program = simulator.Program("""
        __constant__ short weights[4] = {3, -5, 7, -11};
        struct Pair { int steps; long long peak; };
        __device__ __noinline__ Pair collatz(long long n, int* calls) {
          Pair pair{0, n};
          for (; n != 1; ++pair.steps) pair.peak = max(pair.peak, n = n % 2 ? 3 * n + 1 : n / 2);
          ++*calls;
          return pair;
        }
        extern "C" __global__ void k(long long* out, unsigned* total) {
          const int t = threadIdx.x;
          int calls = 0;
          switch (t % 3) {
            case 0: out[t] = collatz(t + 1, &calls).steps * weights[t % 4]; break;
            case 1: out[t] = collatz(t + 1, &calls).peak; break;
            default: out[t] = __mul64hi(t * 5, 0x7fffffffffffffffLL);
          }
          atomicAdd(total, calls);
        }""")

    def expected(t):
        path = [t + 1]
        while path[-1] != 1:
            path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
        return [(len(path) - 1) * [3, -5, 7, -11][t % 4], max(path), t * (2**63 - 1) * 5 >> 64][
            t % 3
        ]

    out, total = np.zeros(75, "int64"), np.zeros(1, "uint32")
    program.launch("k", out, total, block=75)
    assert out.tolist() == [expected(t) for t in range(75)]
    assert total == 50


SAME_NAME = (
    "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc rint"
)
MATHS = {f"{name}(x)": getattr(np, name) for name in SAME_NAME.split()}
MATHS |= {f"a{name}(x)": getattr(np, f"arc{name}") for name in SAME_NAME.split()[:6]}
MATHS |= {
    "erf(x)": np.vectorize(math.erf),
    "erfc(x)": np.vectorize(math.erfc),
    "exp10(x)": lambda x: 10**x,
    "rsqrt(x)": lambda x: 1 / np.sqrt(x),
    "pow(x, y)": lambda x: x**2.5,
    "fmod(x, y)": lambda x: np.fmod(x, 2.5),
    "hypot(x, y)": lambda x: np.hypot(x, 2.5),
    "atan2(x, y)": lambda x: np.arctan2(x, 2.5),
    "ldexp(x, 3)": lambda x: x * 8,
    "y / x": lambda x: 2.5 / x,
}
# These have to run, and to agree between the two types.
OTHERS = "lgamma tgamma erfinv erfcx normcdf sinpi cospi j0 y1 round logb rcbrt".split()


def evaluate(expressions, x):
    kind = "float" if x.dtype == "float32" else "double"
    lines = "".join(f"out[{i} * {len(x)} + t] = {each};" for i, each in enumerate(expressions))
    program = simulator.Program(f"""
        extern "C" __global__ void k({kind}* out, {kind}* in, {kind} y) {{
        const int t = threadIdx.x; const {kind} x = in[t]; {lines} }}""")
    out = np.zeros((len(expressions), len(x)), x.dtype)
    program.launch("k", out, x, x.dtype.type(2.5), block=len(x))
    return out


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_maths_library(dtype):
    random = np.random.default_rng(1)
    x = random.standard_normal(250) * 10.0 ** random.choice([-39, -5, 0, 0, 1, 6, 30], 250)
    x = np.append(x, [0, 1, -1, np.inf, np.nan]).astype(dtype)
    info = np.finfo(dtype)
    for (name, function), got in zip(MATHS.items(), evaluate(MATHS, x), strict=True):
        with np.errstate(all="ignore"):
            wanted = function(x.astype("float64")).astype(dtype)
        np.testing.assert_allclose(
            got, wanted, 6 * info.eps, 4 * info.smallest_subnormal, err_msg=name
        )


def test_special_functions_agree_between_types():
    x, calls = np.linspace(0.01, 9, 64, dtype="float32"), [f"{name}(x)" for name in OTHERS]
    np.testing.assert_allclose(evaluate(calls, x), evaluate(calls, x.astype("float64")), 1e-5, 1e-6)
