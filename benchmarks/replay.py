"""Times the replay of a tiled convolution's trace.

python benchmarks/replay.py           # Tilewright
python benchmarks/replay.py --tvm     # Apache TVM, in an environment that has it
"""

import sys
import timeit

if "--tvm" not in sys.argv:
    import tilewright.tvm

    tilewright.tvm.install()

from tvm.s_tir import Schedule
from tvm.s_tir.meta_schedule.testing.te_workload import create_te_workload

func = create_te_workload("C2D", 0)
sch = Schedule(func)
pad, conv = sch.get_child_blocks(sch.get_sblock("root"))
factors = [[1, 1, 1, 1], [7, 2, 4, 2], [2, 2, 4, 7], [1, 2, 2, 16], [1, 7], [7, 1], [1, 3]]
tiles = [
    sch.split(loop, sch.sample_perfect_tile(loop, len(sizes), 64, sizes))
    for loop, sizes in zip(sch.get_loops(conv), factors, strict=True)
]
spatial, reducing = list(zip(*tiles[:4], strict=True)), list(zip(*tiles[4:], strict=True))
sch.reorder(*spatial[0], *spatial[1], *reducing[0], *spatial[2], *reducing[1], *spatial[3])
sch.reverse_compute_at(sch.cache_write(conv, 0, "global"), spatial[1][-1], True)
sch.compute_at(pad, spatial[0][-1], True)
sch.parallel(sch.fuse(*spatial[0]))
sch.vectorize(spatial[3][-1])
sch.decompose_reduction(conv, reducing[0][0])
trace = sch.trace

timer = timeit.Timer(lambda: trace.apply_to_schedule(Schedule(func), remove_postproc=False))
print(f"{len(trace.insts)} steps{min(timer.repeat(10, 10)) / 10 * 1e6:10.0f} us")
