"""Faults that tensor compilers are known to have had, each as a program that is compiled and run.

Those that are about one primitive are in `cases.py`.
"""

import ml_dtypes
import numpy as np
import pytest
from checks import check
from programs import pair, program, row_sum, stage
from targets import TARGETS

import tilewright as tw
from tilewright.schedule.testing import verify_trace_roundtrip
from tilewright.script import from_source

everywhere = pytest.mark.parametrize("target", TARGETS)


def values(*shape, dtype="float32"):
    """Distinct integers of both signs."""
    size = int(np.prod(shape))
    return (np.random.default_rng(size).permutation(size) - size // 2).reshape(shape).astype(dtype)


def result(kernel, *inputs, shape, dtype="float32"):
    """The last argument after a call. It starts poisoned, between guard zones."""
    size = int(np.prod(shape))
    zone = np.full(size + 128, 123, dtype)
    kernel(*inputs, zone[64:-64].reshape(shape))
    assert (zone[:64] == 123).all() and (zone[-64:] == 123).all()
    return zone[64:-64].reshape(shape)


def as_written(text, target="cpu"):
    return tw.compile(from_source(text), target, schedule="none")


def start(text, block):
    sch = tw.Schedule(from_source(text))
    return sch, sch.get_loops(block)


equal = np.testing.assert_array_equal

# ------------------------------------------------------------------------- Regions and lifetimes


def test_a_loop_that_repeats_a_sum_stays_outside_it():
    sch, (i, again, k) = start(
        """
@T.prim_func
def main(A: T.Buffer((4, 6), "float32"), B: T.Buffer((4,), "float32")):
    for i, again, k in T.grid(4, 3, 6):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] += A[vi, vk]
""",
        "B",
    )
    with pytest.raises(tw.ScheduleError, match="keeps the order"):
        sch.reorder(k, again)
    sch.reorder(again, i)
    equal(result(tw.compile(sch), values(4, 6), shape=4), values(4, 6).sum(1))


def test_an_axis_that_indexes_nothing_is_not_padded():
    sch, _ = start(row_sum(), "B")
    sch.transform_block_layout("B", lambda i, k: (k, i % 6, i // 6))
    with pytest.raises(tw.ScheduleError, match="would repeat"):
        sch.pad_einsum("B", [1, 1, 4])


def test_an_empty_nest_is_not_factored():
    sch, (i, k) = start(
        """
@T.prim_func
def main(A: T.Buffer((0, 6), "float32"), B: T.Buffer((0,), "float32")):
    for i, k in T.grid(0, 6):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] += A[vi, vk]
""",
        "B",
    )
    outer, inner = sch.split(k, [2, 3])
    sch.fuse(i, outer)
    with pytest.raises(tw.ScheduleError, match="never runs"):
        sch.rfactor(inner, 0)


def test_an_unfinished_table_is_not_used_for_addresses():
    sch, (i,) = start(
        """
@T.prim_func
def main(A: T.Buffer((8,), "float32"), B: T.Buffer((3, 8), "float32")):
    Order = T.alloc_buffer((8,), "int32")
    for i in range(8):
        with T.block("Order"):
            vi = T.axis.spatial(8, i)
            Order[vi] = 7 - vi
    for r in range(3):
        with T.block("B"):
            vr = T.axis.spatial(3, r)
            for j in range(8):
                B[vr, j] = A[Order[j]]
""",
        "Order",
    )
    with pytest.raises(tw.ScheduleError, match="finishes the part"):
        sch.reverse_compute_at("B", i)


@pytest.mark.parametrize("n", [0, 1, 7, 8, 9, 31])
def test_a_symbolic_chain_writes_every_element(n):
    steps = zip("BCD", "ABC", strict=True)
    stages = [stage(to, {"i": "n"}, f"{to}[vi] = {of}[vi] * 2.0") for to, of in steps]
    sch, (i,) = start(program("A[n] D[n]", "B[n] C[n]", *stages), "C")
    outer, inner = sch.split(i, [None, 8])
    sch.reverse_compute_at("D", outer)
    sch.compute_at("B", outer)
    sch.vectorize(inner)
    equal(result(tw.compile(sch), values(n), shape=n), values(n) * 8)


@everywhere
@pytest.mark.parametrize("level", [0, 1])
def test_a_temporary_under_a_padded_pool_is_clipped(level, target):
    inside = "1 <= vi + vr and vi + vr < 8 and 1 <= vj + vk and vj + vk < 10"
    term = f"T.if_then_else({inside}, B[vi + vr - 1, vj + vk - 1], T.float32(-999))"
    text = program(
        "A[7,9] C[7,9]",
        "B[7,9]",
        stage("B", {"i": 7, "j": 9}, "B[vi, vj] = A[vi, vj] - 100.0"),
        stage(
            "C",
            {"i": 7, "j": 9, "r": 3, "k": 3},
            f"C[vi, vj] = T.max(C[vi, vj], {term})",
            "C[vi, vj] = -999.0",
        ),
    )
    sch, loops = start(text, "C")
    sch.compute_at("B", loops[level])
    padded = np.pad(values(7, 9) - 100, 1, constant_values=-999)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).max((2, 3))
    equal(result(tw.compile(sch, target), values(7, 9), shape=(7, 9)), expected)


def test_a_temporary_outlives_the_loop_that_carries_it():
    nest = """
    for i, j in T.grid(5, 9):
        B[i, j] = A[i, j] * 2.0
        C[i, j] = B[i, j] - T.if_then_else(j > 0, B[i, j - 1], 0.0)
    """
    kernel = as_written(program("A[5,9] C[5,9]", "B[5,9]", nest))
    equal(result(kernel, values(5, 9), shape=(5, 9)), np.diff(values(5, 9) * 2, prepend=0))


@everywhere
def test_an_accumulator_outlives_a_reduction_loop_between_spatial_ones(target):
    update = "C[vi, vj] = C[vi, vj] + A[vi, vk, vj]"
    total = stage("C", {"i": 3, "k": 5, "j": 19}, update, "C[vi, vj] = 0.0")
    sch, (_, _, j) = start(program("A[3,5,19] C[3,19]", "", total), "C")
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j)
    a = values(3, 5, 19)
    equal(result(tw.compile(sch, target), a, shape=(3, 19)), a.sum(1))


@everywhere
@pytest.mark.parametrize("n", [37, 70001])
def test_vectors_in_temporaries_of_several_types(n, target):
    nest = "for i in T.vectorized({}):\n    {}"
    text = program(
        f"A[{n}] E[{n}]",
        f"B[{n}]:int8 C[{n}]:float64 D[{n}]:float16",
        nest.format(n, "B[i] = A[i] % 100.0"),
        nest.format(n, "C[i] = A[i]"),
        nest.format(n, f"D[i] = B[{n - 1} - i]"),
        nest.format(n, "E[i] = C[i] + D[i] + B[i]"),
    )
    a = values(n)
    equal(result(as_written(text, target), a, shape=n), a + a[::-1] % 100 + a % 100)


# ------------------------------------------------------------------------------------ Reductions


@everywhere
def test_rfactor_of_an_uneven_split(target):
    sch, (_, k) = start(row_sum(128, 128), "B")
    sch.rfactor(sch.split(k, [13, 10])[0], 0)
    a = values(128, 128)
    equal(result(tw.compile(sch, target), a, shape=128), a.sum(1))


@pytest.mark.parametrize("mark", ["T.parallel", "T.vectorized"])
def test_a_marked_loop_that_carries_a_dependence_runs_in_order(mark):
    nest = f"for i in {mark}(1, 100):\n    A[i] = A[i] + A[i - 1]"
    a = values(100)
    as_written(program("A[100]", "", nest))(a)
    equal(a, values(100).cumsum())


@pytest.mark.parametrize("step", ["blockize", "decompose_reduction"])
@pytest.mark.parametrize("shape", [(0, 6), (6, 0)])
def test_an_init_that_never_ran_is_not_hoisted(shape, step):
    sch, (i, _) = start(row_sum(*shape), "B")
    try:
        sch.blockize(i) if step == "blockize" else sch.decompose_reduction("B", i)
    except tw.ScheduleError as error:
        assert "never runs" in str(error)
    equal(result(tw.compile(sch), values(*shape), shape=shape[0]), 123)


def test_a_promised_region_replays_with_its_symbols():
    text = pair("B[vi] = A[vi]", "C[vi] = B[vi]", ["n"], ["n"], ["n"])
    sch, _ = start(text, "C")
    original = sch.mod["main"]
    n = sch.get(sch.get_sblock("C")).reads[0].buffer.shape[0]
    sch.annotate_buffer_access(sch.get_sblock("C"), 0, "read", lambda i: ((0, n),))
    verify_trace_roundtrip(sch, original, text_format="json")


def test_copies_of_a_view_have_offsets_of_their_own():
    nest = """
    for i in range(4):
        with T.sblock("B"):
            vi = T.axis.spatial(4, i)
            V = T.match_buffer(B[vi, 0:3], (3,), offset_factor=1)
            V[1] = V.elem_offset
    """
    sch, (i,) = start(program("B[4,3]", "", nest), "B")
    original = sch.mod["main"]
    sch.loop_partition(i, [2, None])
    check(sch, original)


# ---------------------------------------------------------------------------- Algebra and widths


@everywhere
def test_guards_on_remainders_and_low_digits_stay(target):
    nest = """
    for x in range(8):
        for y in T.vectorized(-1, 2):
            B[x, y + 1] = T.if_then_else((320 * x + 255) % 256 < 128, 1, 0)
            if 2 * x + y < 8:
                B[x, y + 1] = B[x, y + 1] + 2
    """
    x, y = np.ogrid[:8, -1:2]
    expected = ((320 * x + 255) % 256 < 128) + 2 * (2 * x + y < 8)
    equal(result(as_written(program("B[8,3]", "", nest), target), shape=(8, 3)), expected)


@everywhere
@pytest.mark.parametrize("dtype", ["int8", "int16", "uint8"])
def test_narrow_division_is_exact_over_the_whole_type(dtype, target):
    a = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    text = program(
        f"A[n]:{dtype} B[n]:{dtype}", "", "for i in T.vectorized(n):\n    B[i] = (A[i] + 4) // 5"
    )
    equal(result(as_written(text, target), a, shape=len(a), dtype=dtype), (a + 4) // 5)


def test_offsets_past_32_bits():
    """Only a few pages of these are ever touched."""
    nests = """
    for i in range(4):
        for j in T.vectorized(16):
            S[i * 5461, j * 1092] = A[i * 21845, 32768 + j]
    for i, j in T.grid(4, 16):
        A[65535 - i, 39999 - j] = S[i * 5461, j * 1092]
    """
    a = np.zeros((65536, 40000), "int8")
    a[::21845, 32768:32784] = values(4, 16)
    as_written(program("A[65536,40000]:int8", "S[16384,16384]:float64", nests))(a)
    equal(a[:-5:-1, :-17:-1], values(4, 16))


@everywhere
def test_mixed_index_types_fuse_and_split(target):
    copy = stage("B", {"i": "T.int64(7)", "j": 9}, "B[vi, vj] = A[vj, vi]")
    sch, loops = start(program("A[9,T.int64(7)] B[7,T.int64(9)]", "", copy), "B")
    outer, inner = sch.split(sch.fuse(*loops), [None, 8])
    sch.parallel(outer)
    sch.vectorize(inner)
    equal(result(tw.compile(sch, target), values(9, 7), shape=(7, 9)), values(9, 7).T)


# --------------------------------------------------------------------------------------- Vectors


@everywhere
@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("stride", [1, 2, 5])
def test_an_arm_that_is_not_taken_loads_nothing(stride, dtype, target, fenced):
    nest = f"""
    for i in T.vectorized(n + 5):
        x = T.if_then_else(2 <= i and i < n + 2, A[(i - 2) * {stride}], T.{dtype}(0))
        B[i] = x + x
    """
    text = program(f"N[n] A[m]:{dtype} B[n+5]:{dtype}", "", nest)
    kernel = as_written(text, target)
    for at_end in (False, True):
        a = fenced(values(10 * stride + 1, dtype=dtype), at_end)
        expected = np.pad(a[::stride] * 2, (2, 3))
        equal(result(kernel, values(11), a, shape=16, dtype=dtype), expected)


@everywhere
def test_a_misaligned_pair_of_halves(target):
    nest = "for i in T.vectorized(1, 3):\n    B[i] = A[i]"
    kernel = as_written(program("A[4]:float16 B[4]:float16", "", nest), target)
    a = values(4, dtype="float16")
    equal(result(kernel, a, shape=4, dtype="float16"), [123, a[1], a[2], 123])


# -------------------------------------------------------------------------------------- Numerics


@everywhere
@pytest.mark.parametrize("op", ["max", "min"])
@pytest.mark.parametrize("n", [2, 67])
def test_a_reduction_keeps_a_nan_from_any_place(n, op, target):
    init = f'T.{"min" if op == "max" else "max"}_value("float32")'
    func = from_source(row_sum(n + 1, n, init, f"T.{op}(B[vi], A[vi, vk])"))
    a = values(n + 1, n) - n * n
    np.fill_diagonal(a, np.nan)
    for kernel in (tw.compile(func, target), tw.compile(func, target, schedule="none")):
        equal(result(kernel, a, shape=n + 1), getattr(a, op)(1))


@everywhere
@pytest.mark.parametrize(
    ("formula", "argument", "expected"),
    [
        ("T.round({})", 2.5, 2),
        ("T.round({})", -3.5, -4),
        ('T.Cast("bool", {})', "nan", 1),
        ('T.Cast("int32", {})', "nan", 0),
        ('T.Cast("int8", T.Cast("float16", {}))', 300, 127),
        ("T.max({}, 1.0)", "nan", np.nan),
        ("T.max(1.0, {})", "nan", np.nan),
        ('T.Cast("float16", {}) + T.float16("inf")', 1, np.inf),
        ("T.asin({})", 0.47, np.arcsin(np.float32(0.47), dtype="float64")),
    ],
)
def test_folding_and_running_agree(formula, argument, expected, target):
    constant = formula.format(f"T.float32({argument!r})")
    nest = f"""
    for i in T.vectorized(4):
        B[0, i] = {formula.format("A[i]")}
        B[1, i] = {constant}
    """
    kernel = as_written(program("A[4] B[2,4]", "", nest), target)
    a = np.full(4, float(argument), "float32")
    np.testing.assert_allclose(result(kernel, a, shape=(2, 4)), expected, rtol=1.2e-7)


@everywhere
def test_bfloat16_through_a_temporary_into_exp(target):
    stages = [stage("B", {"i": 41}, "B[vi] = A[vi]"), stage("C", {"i": 41}, "C[vi] = T.exp(B[vi])")]
    kernel = tw.compile(from_source(program("A[41] C[41]", "B[41]:bfloat16", *stages)), target)
    a = values(41) / 7

    def rounded(x):
        return x.astype(ml_dtypes.bfloat16).astype("float32")

    equal(result(kernel, a, shape=41), rounded(np.exp(rounded(a))))


# ----------------------------------------------------------------------------------------- Tuner


def tuned(text):
    kernel = tw.tune(from_source(text), trials=4, progress=False)
    assert not kernel.summary.rejected.keys() - {"refused", "duplicate"}
    return kernel


def test_tuning_an_in_place_kernel():
    a = values(33, 17)
    tuned(program("A[33,17]", "", stage("A", {"i": 33, "j": 17}, "A[vi, vj] = A[vi, vj] * 2.0")))(a)
    equal(a, values(33, 17) * 2)


def test_tuning_a_max_to_a_scalar():
    total = stage("B", {"k": 99}, "B[()] = T.max(B[()], A[vk])", 'B[()] = T.min_value("float32")')
    assert result(tuned(program("A[99] B[]", "", total)), values(99) - 100, shape=()) == -51


def test_tuning_a_block_with_no_loops():
    block = 'with T.sblock("B"):\n    B[()] = T.max(A[0], A[1])'
    assert result(tuned(program("A[2] B[]", "", block)), values(2), shape=()) == 0


def test_tuning_a_copy_of_symbolic_length():
    kernel = tuned(program("A[n] B[n]", "", stage("B", {"i": "n"}, "B[vi] = A[vi]")))
    for n in (0, 1, 129):
        equal(result(kernel, values(n), shape=n), values(n))


def test_tuning_a_running_sum():
    update = "A[vi, vj + 1] = A[vi, vj + 1] + A[vi, vj]"
    a = values(9, 20)
    tuned(program("A[9,20]", "", stage("A", {"i": 9, "j": 19}, update)))(a)
    equal(a, values(9, 20).cumsum(1))


def test_a_search_in_which_every_candidate_fails_says_why():
    body = 'assert A[0] > 5.0, "too small"\nB[0] = A[0]'
    with pytest.raises(tw.Error, match="too small"):
        tuned(program("A[1] B[1]", "", body))
