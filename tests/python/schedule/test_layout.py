"""Index maps, and the layouts of parameters, which change a function's signature."""

import itertools

import numpy as np
import pytest
from checks import check
from programs import chain, matmul

import tilewright as tw
from tilewright.schedule import IndexMap

MAPS = [
    (lambda i: (i // 4, i % 4), [14], [4, 4]),
    (lambda i: (i // 4, i % 4), [3], [1, 4]),
    (lambda i: (i % 4, i // 4), [16], [4, 4]),
    (lambda i: ((i + 5) // 4, (i + 5) % 4), [10], [4, 4]),
    (lambda i: (i // 8, i // 4 % 2, i % 4), [14], [2, 2, 4]),
    (lambda i: (2 * i,), [5], [9]),
    (lambda i, j: (j, 5 - i), [6, 3], [3, 6]),
    (lambda i, j: (i * 3 + j,), [5, 3], [15]),
    (lambda i, j: (i * 4 + j,), [5, 3], [19]),
    (lambda i, j: (j // 2, i, j % 2), [1, 5], [3, 1, 2]),
]


@pytest.mark.parametrize(("function", "shape", "mapped"), MAPS)
def test_inverse_and_padding_against_enumeration(function, shape, mapped):
    forward = IndexMap.from_func(function)
    assert [int(extent) for extent in forward.map_shape(shape)] == mapped
    inverse, is_padding = forward.non_surjective_inverse(shape)
    padding = IndexMap(inverse.initial_indices, [is_padding.astype("int32")])
    sources = {function(*point): point for point in itertools.product(*map(range, shape))}
    for element in itertools.product(*map(range, mapped)):
        assert int(padding.map_indices(element)[0]) == (element not in sources)
        if element in sources:
            assert tuple(map(int, inverse.map_indices(element))) == sources[element]


def test_only_a_bijection_has_an_inverse():
    split = IndexMap.from_func(lambda i: (i // 4, i % 4))
    assert split.inverse([16]).is_equivalent_to(IndexMap.from_func(lambda a, b: (4 * a + b,)))
    with pytest.raises(ValueError, match="nothing maps to"):
        split.inverse([14])
    with pytest.raises(ValueError, match="one to one"):
        IndexMap.from_func(lambda i: (i // 2,)).inverse([4])


def test_a_given_inverse_serves_a_swizzle():
    func = tw.script.from_source(chain(4, 8))
    schedule = tw.Schedule(func, debug_mask="all")
    swizzle = IndexMap.from_func(lambda i, j: (i, j ^ i), inverse_index_map=lambda i, j: (i, j ^ i))
    schedule.transform_layout("B", "B", swizzle)
    check(schedule, func)


def test_padded_parameters():
    schedule = tw.Schedule(tw.script.from_source(matmul(2, 7, 3)), debug_mask="all")
    with pytest.raises(tw.ScheduleError, match="needs a pad_value"):
        schedule.transform_layout("C", "B", lambda k, j: (k, j // 4, j % 4))
    schedule.transform_layout("C", "B", lambda k, j: (k, j // 4, j % 4), pad_value=0.0)
    schedule.transform_layout("C", "C", lambda i, j: (i, j // 4, j % 4), pad_value=-1.0)

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 3), np.float32), rng.standard_normal((3, 7), np.float32)
    c = np.full((2, 2, 4), np.nan, np.float32)
    tw.interpret(schedule.mod, a, np.pad(b, ((0, 0), (0, 1))).reshape(3, 2, 4), c)
    expected = np.pad(a @ b, ((0, 0), (0, 1)), constant_values=-1)
    np.testing.assert_allclose(c.reshape(2, 8), expected, rtol=1e-5)


def test_a_fused_loop_past_32_bits_counts_in_64():
    schedule = tw.Schedule(tw.script.from_source(chain(65536, 65536)), debug_mask="all")
    fused = schedule.fuse(*schedule.get_loops("B"))
    assert (schedule.get(fused).loop_var.dtype, int(schedule.get(fused).extent)) == ("int64", 2**32)
    schedule.parallel(schedule.split(fused, [None, 1024])[0])
