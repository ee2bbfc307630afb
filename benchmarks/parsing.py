"""Times the TVMScript parser, from text and through the decorator.

python benchmarks/parsing.py           # Tilewright
python benchmarks/parsing.py --tvm     # Apache TVM, in an environment that has it
"""

import sys
import timeit

if "--tvm" not in sys.argv:
    import tilewright.tvm

    tilewright.tvm.install()

import tvm
from tvm.s_tir.meta_schedule.testing.te_workload import create_te_workload
from tvm.script import tirx as T


def decorated(n=128):
    @T.prim_func(s_tir=True)
    def matmul(A: T.Buffer((n, n)), B: T.Buffer((n, n)), C: T.Buffer((n, n))):
        for i, j, k in T.grid(n, n, n):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    return matmul


def report(name, parse):
    timer = timeit.Timer(parse)
    number = max(1, int(0.05 / min(timer.repeat(3, 1))))
    print(f"{name:32}{min(timer.repeat(5, number)) / number * 1e6:10.0f} us")


report("matmul, decorator", decorated)
for name, func in {"matmul": decorated(), "CBR": create_te_workload("CBR", 0)}.items():
    report(f"{name}, from text", lambda text=func.script(): tvm.script.from_source(text))  # noqa: B008
