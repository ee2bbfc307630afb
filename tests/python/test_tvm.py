"""Programs written for each generation of TVM run unchanged."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.tvm.testing
from tilewright import tvm
from tilewright.tvm.script import tirx as T

lanes = tilewright.tvm.testing.parameter(1, 4)


@pytest.fixture
def installed():
    before = set(sys.modules)
    tvm.install()
    yield
    for name in set(sys.modules) - before:
        if name.startswith("tvm"):
            del sys.modules[name]


def matmul(in_dtype="float32", out_dtype="float32"):
    a = tvm.te.placeholder((8, 8), in_dtype, name="A")
    b = tvm.te.placeholder((32, 8), in_dtype, name="B")
    return tvm.te.create_prim_func([a, b, tvm.topi.nn.dense(a, b, out_dtype=out_dtype)])


def check_matmul(built, array, in_dtype="float32", out_dtype="float32"):
    a, b = (np.random.default_rng(0).integers(-99, 99, (n, 8)).astype(in_dtype) for n in (8, 32))
    args = [array(x, tvm.cpu()) for x in (a, b, np.full((8, 32), 7, out_dtype))]
    built(*args)
    tvm.testing.assert_allclose(args[2].numpy(), a.astype(out_dtype) @ b.T.astype(out_dtype))
    return args


@pytest.mark.parametrize(
    ("package", "lookup", "build", "tensors"),
    [
        ("tir", "get_block", "build", "nd.array"),
        ("s_tir", "get_sblock", "compile", "runtime.tensor"),
    ],
)
def test_schedule_build_and_time(installed, package, lookup, build, tensors):
    testing = importlib.import_module(f"tvm.{package}.schedule.testing")
    func = matmul()
    sch = importlib.import_module(f"tvm.{package}").Schedule(func, debug_mask="all")
    i, j, k = sch.get_loops(getattr(sch, lookup)("T_matmul_NT"))
    outer, inner = sch.split(j, factors=sch.sample_perfect_tile(j, 2, decision=[2, 16]))
    sch.reorder(k, inner)
    sch.vectorize(inner)
    testing.verify_trace_roundtrip(sch, func)
    with pytest.raises(ValueError, match="at <root>.body"):
        tvm.ir.assert_structural_equal(sch.mod["main"], func)
    with tvm.transform.PassContext(opt_level=3):
        built = getattr(tvm, build)(sch.mod, target=tvm.target.Target("llvm", host="llvm"))
    module, name = tensors.split(".")
    args = check_matmul(built, getattr(importlib.import_module(f"tvm.{module}"), name))
    timing = built.mod.time_evaluator(built.entry_name, tvm.cpu(), number=2, repeat=3)(*args)
    assert len(timing.results) == 3


def test_a_round_trip_on_another_program_fails():
    sch = tvm.s_tir.Schedule(matmul())
    with pytest.raises(ValueError, match="differs"):
        tvm.s_tir.schedule.testing.verify_trace_roundtrip(sch, matmul("float64", "float64"))


@pytest.mark.parametrize(
    ("name", "dtype", "tile"),
    [
        (tvm.tir.tensor_intrin.arm_cpu.ARM_DOT_4x4_i8_SDOT_INTRIN, "int8", (4, 4)),
        (tvm.tir.tensor_intrin.hexagon.VRMPY_u8u8i32_INTRIN, "uint8", (32, 4)),
        (tvm.tir.tensor_intrin.hexagon.VDMPY_i16i16i32_INTRIN, "int16", (32, 2)),
    ],
)
def test_other_processors_dot_products_run(name, dtype, tile):
    sch = tvm.s_tir.Schedule(matmul(dtype, "int32"))
    i, j, k = sch.get_loops("T_matmul_NT")
    j0, j1 = sch.split(j, [None, tile[0]])
    k0, k1 = sch.split(k, [None, tile[1]])
    sch.reorder(k0, j1)
    sch.decompose_reduction("T_matmul_NT", k0)
    sch.tensorize(j1, name)
    check_matmul(tvm.compile(sch.mod), tvm.runtime.tensor, dtype, "int32")


def test_each_public_function_is_built(lanes):
    dtype = f"float32x{lanes}" if lanes > 1 else "float32"
    one = tvm.tirx.const(1, dtype)

    @tvm.script.ir_module
    class Module:
        @T.prim_func(s_tir=True)
        def fill(A: T.Buffer((2,), dtype)):
            for i in range(2):
                A[i] = one

        @T.prim_func(s_tir=True)
        def double(A: T.Buffer((2,), dtype)):
            A[1] = tvm.tirx.floor(A[1] * 2.5)

    built = tvm.tirx.build(Module, {"kind": "llvm"})
    a = tvm.runtime.empty((2,), dtype)
    built["fill"](a)
    built["double"](a)
    assert a.numpy().reshape(2, lanes).tolist() == [[1] * lanes, [2] * lanes]
    with pytest.raises(AttributeError, match="only double, fill"):
        built["halve"]


def test_expressions_compare_by_meaning():
    i, j = tvm.tirx.Var("i", "int32"), tvm.tirx.Var("j", "int32")
    assert tvm.ir.structural_equal([(i + j) * 2, 3], [i * 2 + j * 2, tvm.tirx.IntImm("int32", 3)])
    assert tvm.ir.structural_equal(tvm.tirx.max(i, 3) + 1, tvm.tirx.max(4, i + 1))
    assert not tvm.ir.structural_equal(tvm.tirx.max(i, 3) + 1, tvm.tirx.max(3, i + 1))
    assert tvm.ir.structural_equal(tvm.tirx.all(i < 3, j < 2), tvm.tirx.all(j < 2, i < 3))
    assert not tvm.ir.structural_equal(tvm.tirx.all(i < 3, j < 2), tvm.tirx.all(j < 3, i < 2))
    assert not tvm.ir.structural_equal(i + 1, j + 1)
    assert tvm.ir.structural_equal(i + 1, j + 1, map_free_vars=True)
    assert not tvm.ir.structural_equal(i + 1, j + 2, map_free_vars=True)


def test_nodes_have_their_fields():
    func = matmul()
    loops, loads = [], []
    callbacks = [(tvm.tirx.For, loops.append), (tvm.tirx.BufferLoad, loads.append)]
    tvm.ffi.structural_walk(func, callbacks, order="pre")
    assert [(loop.loop_var.name, loop.extent) for loop in loops] == [
        ("i0", 8),
        ("i1", 32),
        ("k", 8),
    ]
    assert loops[0].kind == tvm.tirx.ForKind.SERIAL
    assert [load.buffer for load in loads] == [func.params[2], *func.params[:2]]
    block = loops[-1].body.block
    assert [axis.iter_type for axis in block.iter_vars] == [0, 0, tvm.tirx.IterVar.CommReduce]
    assert isinstance(block.body.value, tvm.tirx.Add)
    assert func.attrs["layout_free_buffers"] == [1]


def test_install_refuses_to_mix_with_apache_tvm(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", type(sys)("tvm"))
    with pytest.raises(tw.Error, match="already imported"):
        tvm.install()


def test_importing_tilewright_loads_nothing_heavy():
    code = "import sys, tilewright; print({'numpy', 'tqdm', 'tvm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


side, area = tilewright.tvm.testing.parameters((2, 4), (3, 9))


def test_parameters_vary_together(side, area):
    assert side * side == area


def test_a_load_and_a_region_have_a_source():
    buffer = tvm.tirx.decl_buffer((4,))
    assert buffer[0].source == tvm.tirx.BufferRegion(buffer, [tvm.ir.Range(4)]).source == buffer


def test_deep_equality_is_exact():
    x, y = tvm.te.var("x"), tvm.te.var("y")
    assert tvm.prim.expr_deep_equal(x + y, x + y)
    assert not tvm.prim.expr_deep_equal(x + 1, y + 1)
    assert not tvm.prim.expr_deep_equal(x + 1, 1 + x)


@pytest.mark.parametrize(
    ("left", "right", "is_equal"),
    [
        ("A[i] > A[0]", "A[0] < A[i]", True),
        ("A[i] > A[0]", "A[0] <= A[i]", False),
        ("4 <= i", "i == 4", True),
        ("3 <= i", "i == 3", False),
    ],
)
def test_equality_of_comparisons(left, right, is_equal):
    text = "@T.prim_func\ndef f(A: T.Buffer(5)):\n  for i in range(5):\n    A[i] = {}"
    functions = [tvm.script.from_source(text.format(test)) for test in (left, right)]
    assert tvm.ir.structural_equal(*functions) == is_equal


@pytest.mark.parametrize(("shifts_left", "expected"), [(True, 101), (False, 25)])
def test_fixed_point_product_per_axis(shifts_left, expected):
    @T.prim_func
    def scale(A: T.Buffer(1, "int32")):
        A[0] = T.q_multiply_shift_per_axis(A[0], 1 << 30, 2, 1, 31, shifts_left, True)

    values = np.array([101], "int32")
    tw.compile(scale)(values)
    assert values[0] == expected


def test_structural_map_replaces_nodes():
    x = tvm.te.var("x")
    mapped = tvm.ffi.structural_map(x * 3 + x, (tvm.ir.Var, lambda var: var + 1))
    tvm.ir.assert_structural_equal(mapped, (x + 1) * 3 + (x + 1))
    with pytest.raises(TypeError, match="only be replaced by a statement"):
        tvm.ffi.structural_map(tvm.tirx.Evaluate(x), (tvm.tirx.Evaluate, lambda node: 1))


def test_a_fused_symbolic_loop_equals_one_that_counts_in_int32():
    text = """
@T.prim_func
def f(a: T.handle, n: T.int32):
    A = T.match_buffer(a, (16, n))
    for {}:
        with T.block("A"):
            vi = T.axis.spatial(16, {})
            vj = T.axis.spatial(n, {})
            A[vi, vj] = 0
"""
    schedule = tw.Schedule(tvm.script.from_source(text.format("i, j in T.grid(16, n)", "i", "j")))
    schedule.fuse(*schedule.get_loops("A"))
    for binding, is_equal in (("x % n", True), ("x % 16", False)):
        fused = tvm.script.from_source(text.format("x in range(n * 16)", "x // n", binding))
        assert tvm.ir.structural_equal(schedule.mod["main"], fused) == is_equal
