"""Control flow, macros and calls within a module."""

from tilewright.script import ir as I
from tilewright.script import tirx as T

SIZE = 2**3
KIND = "int" + "32"


@T.macro
def swap(A, i, j):
    A[i], A[j] = A[j], A[i]


@I.ir_module
class Sorter:
    I.module_attrs({"origin": ["test", 1, 2.5, {"deep": False}]})

    @T.prim_func
    def main(A: T.Buffer((SIZE,), KIND), limit: T.int32) -> T.int32:
        assert 0 <= limit <= 100, 'the limit is a "percentage"\n'
        swaps = 0
        for i in range(1, SIZE):
            j = i
            while j > 0:
                if Sorter.in_order(A[j - 1], A[j]):
                    break
                elif swaps == limit:
                    return -1
                swap(A, j - 1, j)
                swaps += 1
                j -= 1
        for i in T.serial(1, SIZE, step=3):
            if not i % 2:
                continue
            A[i] = A[i] ^ 0
        return swaps

    @T.prim_func(private=True)
    def in_order(a: T.int32, b: T.int32) -> T.bool:
        return a <= b


if __name__ == "__main__":
    raise SystemExit([word for word in "never run"])
