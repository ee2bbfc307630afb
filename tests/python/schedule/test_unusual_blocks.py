"""Blocks with no axes, or with views of their own."""

import pytest
from checks import check

import tilewright as tw

BARE = """
@T.prim_func
def main(A: T.Buffer((6,)), C: T.Buffer((6,))):
    for i in range(6):
        with T.block("C"):
            C[i] = A[i]
"""

VIEWING = """
@T.prim_func
def main(A: T.Buffer((6,)), C: T.Buffer((6,))):
    B = T.alloc_buffer((6,))
    for i in range(6):
        with T.block("B"):
            v = T.axis.spatial(6, i)
            element = T.match_buffer(A[v], (), offset_factor=1)
            B[v] = element[()]
    for i in range(6):
        with T.block("C"):
            v = T.axis.spatial(6, i)
            C[v] = B[v]
"""


def test_blockize_refuses_a_block_that_uses_its_loop():
    schedule = tw.Schedule(tw.script.from_source(BARE))
    with pytest.raises(tw.ScheduleError, match="other than through its axes"):
        schedule.blockize(schedule.get_loops("C")[0])


def test_padding_after_a_block_with_a_view():
    func = tw.script.from_source(VIEWING)
    schedule = tw.Schedule(func, debug_mask="all")
    schedule.transform_layout("B", "B", lambda i: (i // 4, i % 4), pad_value=0.0)
    check(schedule, func)


def summing():
    x, r = tw.te.placeholder((3, 5), name="X"), tw.te.reduce_axis((0, 5))
    y = tw.te.compute((3,), lambda i: tw.te.sum(x[i, r], r), "Y")
    return tw.Schedule(tw.te.create_prim_func([x, y]))


def test_blockize_refuses_the_tail_of_a_reduction():
    schedule = summing()
    _, tail = schedule.loop_partition(schedule.get_loops("Y")[1], [4, None], False)
    with pytest.raises(tw.ScheduleError, match="starts outside the new block"):
        schedule.blockize(schedule.get_child_blocks(tail))


def test_padding_refuses_regions_that_were_set_by_hand():
    schedule = summing()
    schedule.annotate_buffer_access(
        schedule.get_sblock("Y"), 0, "read", lambda i, r: ((0, 3), (0, 5))
    )
    with pytest.raises(tw.ScheduleError, match="set by hand"):
        schedule.pad_einsum("Y", [4, 4])
