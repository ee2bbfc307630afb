"""A kernel that is called without its outputs makes them."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.script import from_source

PROGRAM = """
@T.prim_func
def main(first: T.handle, x: T.handle, by: T.int32, total: T.handle, pairs: T.handle):
    n = T.int32()
    Even = T.match_buffer(first, (n,), "float32")
    X = T.match_buffer(x, (n,), "float32")
    Total = T.match_buffer(total, (), "float64")
    Pairs = T.match_buffer(pairs, (n - 1,), "int8x2")
    for i in range((n + 1) // 2):
        Even[2 * i] = X[2 * i]
    for i in range(n):
        Total[()] += X[i]
    for i in range(n - 1):
        Pairs[i] = T.Broadcast(T.Cast("int8", i * by), 2)
"""


def test_what_is_not_overwritten_starts_from_zero():
    kernel, x = tw.compile(from_source(PROGRAM)), np.arange(1, 6, dtype="float32")
    for _ in range(2):
        even, total, pairs = outputs = kernel(x, 3)
        assert even.tolist() == [1, 0, 3, 0, 5] and total == 15 and total.dtype == "float64"
        assert pairs.tolist() == [[0, 0], [3, 3], [6, 6], [9, 9]]
        for array in outputs:
            array[...] = 9  # The next call may get the same memory.
        del even, total, pairs, outputs, array
    assert kernel.output_shapes((8,), 1) == [[8], [], [7, 2]]


def test_errors_name_the_parameter():
    kernel = tw.compile(from_source(PROGRAM))
    with pytest.raises(tw.ArgumentError, match="`X` must be a number, or an array"):
        kernel("text", 3)
    with pytest.raises(tw.ArgumentError, match="`Pairs` would have the extent n - 1 = -1"):
        kernel(np.ones(0, "float32"), 3)
    free = PROGRAM.replace("n = T.int32()", "n, m = T.int32(), T.int32()").replace("n - 1", "m")
    with pytest.raises(tw.ArgumentError, match="`Pairs` must be given.* what `m` is"):
        tw.compile(from_source(free))(np.ones(2, "float32"), 3)
