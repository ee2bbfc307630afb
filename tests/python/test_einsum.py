"""`tw.einsum` against NumPy's."""

import random

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

SIZES = dict(zip("abcijklB", (2, 3, 4, 5, 17, 9, 6, 2), strict=True))


def operands_for(subscripts, dtype="float32", ellipsis=(2, 3)):
    rng = np.random.default_rng(0)
    shapes = [
        [n for letter in term for n in (ellipsis if letter == "." else [SIZES[letter]])]
        for term in subscripts.replace(" ", "").replace("...", ".").split("->")[0].split(",")
    ]
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def check(subscripts, *operands):
    result, expected = tw.einsum(subscripts, *operands), np.einsum(subscripts, *operands)
    assert not any(np.shares_memory(result, operand) for operand in operands)
    np.testing.assert_array_equal(result, np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    "subscripts",
    ["ij,jk->ik", "bij, bjk -> bik", "ji", "ii", "ii->i", "iji->ij", "ij->", "i,j", "i,i", ",ij"]
    + ["aB,Bc", "Ba", "...ij,...jk", "i...,i...->...", "a...b->b...a", "ij,kl->i", "ijk,jkl->il"]
    + ["ij,jk,kl->li", "ai,bj,ck,abc->ijk", "i,i,i->i", "ab,bc,ca", "ij,ij,j,k->k", "ijk,j->kij"],
)
def test_subscripts(subscripts):
    check(subscripts, *operands_for(subscripts))


def test_broadcasting_and_empty_axes():
    check("...i,...i->...", *operands_for("ab...i", ellipsis=[1]), *operands_for("ci"))
    check("ij,ij->j", *operands_for("...j", ellipsis=[1]), *operands_for("ij"))
    check("ij,jk", np.ones((3, 0)), np.ones((0, 4)))
    check("ij,jk", np.ones((0, 3)), np.ones((3, 4)))


@pytest.mark.parametrize(
    "types",
    ["float16 float16", "int8 int8", "bool bool", "int32 float32", "uint8 int8", "uint64 int8"]
    + ["int8 float16", "int16 float16", "bool uint16", "float64 float32", "uint8 int32"],
)
def test_types(types):
    a, b = (abs(x).astype(t) for x, t in zip(operands_for("ij,jk"), types.split(), strict=True))
    check("ij,jk", a, b)


def test_half_floats_are_summed_in_float32():
    ones = np.ones(4096, ml_dtypes.bfloat16)
    assert tw.einsum("i,i", ones, ones) == 4096


def test_random_contractions_with_any_strides():
    def scrambled(array, rng):
        order = rng.sample(range(array.ndim), array.ndim)
        steps = [rng.choice([1, 1, 2, -1]) for _ in order]
        room = np.zeros([array.shape[axis] * 2 for axis in order], array.dtype)
        view = room[(..., *(slice(None, None, step) for step in steps))]
        view = view[(..., *(slice(array.shape[axis]) for axis in order))]
        view = view.transpose(np.argsort(order))
        view[...] = array
        if array.ndim and rng.random() < 0.2:
            return np.broadcast_to(view[:1], array.shape)
        return rng.choice([view, view, array])

    for rng in map(random.Random, range(60)):
        terms = [
            "".join(rng.choices("abijk", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 4))
        ]
        letters = sorted(set("".join(terms)))
        subscripts = ",".join(terms) + "->" + "".join(rng.sample(letters, len(letters) // 2))
        check(subscripts, *(scrambled(it, rng) for it in operands_for(subscripts, "float64")))


def test_out_and_tune():
    a, b = operands_for("ij,jk")
    out = np.empty((5, 9), "float32")
    assert tw.einsum("ij,jk", a, b, out=out, tune=0.1) is out
    np.testing.assert_array_equal(out, a @ b)
    with pytest.raises(tw.ArgumentError, match="`out` must be contiguous"):
        tw.einsum("ij,jk", a, b, out=np.empty((9, 5), "float32").T)
    with pytest.raises(tw.ArgumentError, match="overlap"):
        tw.einsum("ij->ij", out, out=out)


@pytest.mark.parametrize(
    ("subscripts", "cause"),
    [
        ("ij", "for 1 operands, and there are 2"),
        ("ij,j", "operand 1 has 2 axes, which `j` does not match"),
        ("ij,ik", "axis 0 of operand 1 has extent 17, but `i` has 5"),
        ("ii,jk", "axis 0 of operand 0 has extent 5, but `i` has 17"),
        ("ij,jk->ix", "output's `x` is in no operand"),
        ("ij,jk->ii", "has `i` twice"),
        ("i1,jk", "`i1` may hold only letters"),
        ("i..j,jk", "only letters and one `...`"),
        ("ij,jk->i->k", "only letters"),
        ("...j,jk->k", "the output has no `...`"),
    ],
)
def test_wrong_subscripts(subscripts, cause):
    with pytest.raises(tw.ArgumentError, match=cause):
        tw.einsum(subscripts, *operands_for("ij,jk"))


def test_wrong_operands():
    with pytest.raises(tw.ArgumentError, match="operand 0 must hold real numbers"):
        tw.einsum("i", np.ones(3, "complex64"))
    with pytest.raises(tw.ArgumentError, match="there are 0"):
        tw.einsum("")
