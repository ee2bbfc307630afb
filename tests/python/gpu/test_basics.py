"""The CUDA back end's basic features, on hand-bound programs."""

import re
import shutil

import numpy as np
import on_gpu
import pytest
from basics import CASES

import tilewright as tw
from tilewright.script import tirx as T


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    case = CASES[name]()
    kernel = tw.compile(case.program, "cuda")
    for inputs, expected in case.calls:
        outputs = [np.full(array.shape, 77).astype(array.dtype) for array in expected]
        outputs = [~e if e.dtype == bool else o for o, e in zip(outputs, expected, strict=True)]
        on_gpu.call(kernel, *inputs, *outputs)
        for position, (got, right) in enumerate(zip(outputs, expected, strict=True)):
            got, right = got.astype("float64"), right.astype("float64")
            np.testing.assert_allclose(
                got, right, case.tolerance, case.tolerance, err_msg=f"output {position}"
            )
            assert case.tolerance or (np.signbit(got) == np.signbit(right))[right == 0].all()


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_all_compile_to_machine_code(compiler, arch):
    if compiler == "nvcc" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    target = f"cuda -arch={arch} -compiler="
    sources = [tw.compile(make().program, target + "none").source() for make in CASES.values()]
    # As one file, they cost one start of the compiler.
    together = "".join(
        f"namespace case{i} {{\n{source}\n}}\n".replace('extern "C" ', "")
        for i, source in enumerate(sources)
    )
    binary = tw._core.compile_cuda(together, target + compiler, as_ptx=False)
    assert binary.startswith(b"\x7fELF")
    assert len(set(re.findall(rb"\.text\._ZN\d+case(\d+?)\d\d[a-z]", binary))) == len(CASES)


def test_wide_loads_only_where_alignment_is_proved():
    def widest(shift):
        ptx = tw.compile(CASES[f"shifted_copy-{shift}"]().program, "cuda").ptx()
        loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", ptx)
        return max(int(lanes or 1) * int(bits) // 8 for lanes, bits in loads)

    assert (widest(1), widest(4)) == (2, 8)


def test_a_tensor_map_is_a_grid_constant():
    assert "__grid_constant__" in tw.compile(CASES["tensor_map"]().program, "cuda").source()


def test_a_barrier_under_a_condition_on_data_is_refused():
    @T.prim_func(s_tir=True)
    def main(X: T.Buffer((40,), "int32"), Out: T.Buffer((40,), "int32")):
        Stage = T.sblock_alloc_buffer((40,), "int32", scope="shared")
        for b in T.thread_binding(1, "blockIdx.x"):
            for t in T.thread_binding(40, "threadIdx.x"):
                if X[t] > 0:
                    Stage[t] = X[t]
                    Out[t] = Stage[39 - t]

    with pytest.raises(tw.ProgramError, match="barrier"):
        tw.compile(main, "cuda")


def test_a_reinterpret_that_changes_size_is_refused():
    @T.prim_func
    def main(X: T.Buffer((8,), "float32"), Out: T.Buffer((8,), "int16")):
        for t in T.thread_binding(8, "threadIdx.x"):
            Out[t] = T.reinterpret("int16", X[t])

    with pytest.raises(tw.ProgramError, match="reinterpret"):
        tw.compile(main, "cuda")
