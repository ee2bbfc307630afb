"""A program, and a design space for it in which tensor intrinsics go wrong in chosen ways."""

import tilewright as tw
from tilewright import meta_schedule as ms
from tilewright.schedule import TensorIntrin

HEAD = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    A = T.match_buffer(a, ({0},), "float32", offset_factor=1)
    B = T.match_buffer(b, ({0},), "float32", offset_factor=1)
    with T.block("root"):
        T.reads(A[:])
        T.writes(B[:])
        {1}
"""
LOOP = """for i in range({}):
            with T.block("B"):
                vi = T.axis.remap("S", [i])
                B[vi] = A[vi] + 1"""
PROGRAM = tw.script.from_source(HEAD.format(64, LOOP.format(64)).replace(", offset_factor=1", ""))


def space_of(bodies, thread_axis=None):
    """Each sketch runs one of `bodies` in place of 16 additions."""
    description = tw.script.from_source(HEAD.format(16, LOOP.format(16)))
    for name, body in bodies.items():
        code = tw.script.from_source(HEAD.format(16, body.replace("\n", "\n        ")))
        TensorIntrin.register(f"faulty_{name}", description, code, override=True)

    def sketches(start):
        for name in bodies:
            sch = start.copy()
            outer, inner = sch.split(sch.get_loops("B")[0], [None, 16])
            if thread_axis:
                sch.bind(outer, thread_axis)
            sch.tensorize(inner, f"faulty_{name}")
            yield sch

    return ms.space_generator.ScheduleFn(sketches, postprocs=[], mutator_probs={})
