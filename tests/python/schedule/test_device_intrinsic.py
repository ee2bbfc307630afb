"""An annotated matmul becomes calls of a matrix instruction, in old and new spellings."""

import re

import pytest

import tilewright as tw
from tilewright import tvm
from tilewright.schedule import TensorIntrin
from tilewright.schedule.testing import verify_trace_roundtrip

TILES = """
@T.prim_func
def main(x: T.handle, w: T.handle, y: T.handle) -> None:
    X = T.match_buffer(x, (16, 16), align=128, offset_factor=1)
    W = T.match_buffer(w, (16, 16), align=128, offset_factor=1)
    Y = T.match_buffer(y, (16, 16), align=128, offset_factor=1)
    with T.block("root"):
        T.reads(Y[0:16, 0:16], X[0:16, 0:16], W[0:16, 0:16])
        T.writes(Y[0:16, 0:16])
"""
MEANING = """
        for r, c, d in T.grid(16, 16, 16):
            with T.block("sum"):
                T.block_attr({"marked": True})
                vr, vc, vd = T.axis.remap("SSR", [r, c, d])
                Y[vr, vc] = Y[vr, vc] + X[vr, vd] * W[vc, vd]
"""
FRAGMENTS = ", ".join(f"{t}.data, {t}.elem_offset // 256" for t in "YXWY")
INSTRUCTION = f'T.evaluate(T.tvm_mma_sync({FRAGMENTS}, dtype="handle"))'

HEAD = """
@T.prim_func
def main(
    P: T.Buffer[(32, 64), "float32"], Q: T.Buffer[(48, 64), "float32"],
    R: T.Buffer[(32, 48), "float32"],
) -> None:
"""
PLAIN = """
    for r, c, d in T.grid(32, 48, 64):
        with T.block("sum"):
            vr, vc, vd = T.axis.remap("SSR", [r, c, d])
            T.block_attr({"marked": True})
            with T.init():
                R[vr, vc] = T.float32(0)
            R[vr, vc] = R[vr, vc] + P[vr, vd] * Q[vc, vd]
"""
LEFT, RIGHT, RESULT = (
    f"{name}[{a} * 16 : {a} * 16 + 16, {b} * 16 : {b} * 16 + 16]"
    for name, a, b in (("P", "vr", "vd"), ("Q", "vc", "vd"), ("R", "vr", "vc"))
)
TENSORIZED = f"""
    for r0, c0 in T.grid(2, 3):
        for r1, c1 in T.grid(16, 16):
            with T.block("clear"):
                row = T.axis.S(32, r0 * 16 + r1)
                column = T.axis.S(48, c0 * 16 + c1)
                T.block_attr({{"marked": True}})
                R[row, column] = T.float32(0)
        for d0 in T.grid(4):
            with T.block("sum"):
                vr, vc, vd = T.axis.remap("SSR", [r0, c0, d0])
                T.reads([{RESULT}, {LEFT}, {RIGHT}])
                T.writes({RESULT})
                at_x = T.var("int32")
                at_w = T.var("int32")
                at_y = T.var("int32")
                X = T.match_buffer({LEFT}, [16, 16], elem_offset=at_x)
                W = T.match_buffer({RIGHT}, [16, 16], elem_offset=at_w)
                Y = T.match_buffer({RESULT}, [16, 16], elem_offset=at_y)
                {INSTRUCTION}
"""


def modernised(text):
    text = re.sub(r'T\.Buffer\[(.*?"float32")\]', r"T.Buffer(\1)", text)
    text = text.replace("@T.prim_func", "@T.prim_func(s_tir=True)").replace("T.block", "T.sblock")
    return text.replace('T.var("int32")', "T.int32()")


@pytest.mark.parametrize("spelled", [str, modernised])
def test_tensorizing_an_annotated_matmul(spelled):
    def parse(text):
        return tw.script.from_source(spelled(text))

    implementation = parse(f"{TILES}        {INSTRUCTION}\n")
    TensorIntrin.register("marked_mma", parse(TILES + MEANING), implementation, override=True)
    func = parse(HEAD + PLAIN)
    sch = tw.Schedule(func, debug_mask="all")
    block = sch.get_block("sum")
    outer, inner = zip(*(sch.split(loop, [None, 16]) for loop in sch.get_loops(block)), strict=True)
    sch.reorder(*outer, *inner)
    sch.decompose_reduction(block, outer[2])
    sch.tensorize(inner[0], "marked_mma")
    tvm.ir.assert_structural_equal(parse(HEAD + TENSORIZED), sch.mod["main"])
    verify_trace_roundtrip(sch=sch, mod=func)
