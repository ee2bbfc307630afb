"""What each of TVM's modules holds, in every generation."""

from functools import cache, partial
from types import ModuleType
from typing import Any

from tilewright import _core, meta_schedule, schedule, script, te, workloads
from tilewright.meta_schedule.testing import space_generation
from tilewright.schedule import testing
from tilewright.tvm import (
    _devices,
    _intrinsics,
    _nvcc,
    _runtime,
    _structure,
    _testing,
    _topi,
    _wmma,
)

Names = dict[str, Any]


def _take(source: object, names: str) -> Names:
    return {name: getattr(source, name) for name in names.split()}


def _language(is_tirx: bool) -> Names:
    """Whatever else `T` provides, such as the maths functions."""
    builtin = _core.Builtin(is_tirx)
    return {"__getattr__": cache(lambda name: getattr(builtin, name))}


_NODES = {
    name: value
    for name, value in vars(_core).items()
    if isinstance(value, type) and issubclass(value, _core.Expr | _core.Stmt)
} | _take(_core, "Buffer BufferRegion CommReducer ForKind IterVar MatchBufferRegion PrimFunc")
_NODES |= {
    "Allocate": _core.AllocBuffer,
    "Bind": _core.LetStmt,
    "Block": _core.SBlock,
    "BlockRealize": _core.SBlock,
    "Let": _core.LetExpr,
    "PrimExpr": _core.Expr,
    "ProducerLoad": _core.BufferLoad,
    "SBlockRealize": _core.SBlock,
    "SizeVar": _core.Var,
}

_EQUALITY = _take(_structure, "assert_structural_equal structural_equal structural_hash")
_IR = _EQUALITY | _take(_core, "Call Expr GlobalVar IRModule Range StringImm Var")
_IR |= {"Array": list, "Map": dict, "BaseFunc": _core.PrimFunc, "PrimExpr": _core.Expr}
_IR |= {"TensorLoad": _core.BufferLoad, "TensorRegion": _core.BufferRegion}

_SCHEDULE = _take(schedule, " ".join(schedule.__all__)) | _take(_core, "CachedFlags")
_SCHEDULE |= {"SBlockDependenceInfo": schedule.Schedule}
_TIR = _NODES | _SCHEDULE | _take(te, "comm_reducer max min sum")
_TIR |= _take(_structure, "convert decl_buffer expr_deep_equal renew_defs")
_FUNCTOR = _take(_structure, "post_order_visit pre_order_visit renew_defs") | _take(
    _core, "substitute"
)

_VNNI = schedule.TensorIntrin.get(schedule.VNNI_DOT_16x4_INTRIN)

_REGISTRY = _take(_nvcc, "get_global_func register_global_func")
_REGISTRY |= {"register_func": _nvcc.register_global_func}
_DEVICES = _take(_devices, "cpu cuda") | {"device": _runtime.device, "gpu": _devices.cuda}
_TENSORS = _DEVICES | _take(_devices, "Device Tensor tensor")
_TENSORS |= {"NDArray": _devices.Tensor, "array": _devices.tensor, "empty": _devices.Tensor}
_TARGETS = ("cuda", "gpu", "hexagon", "llvm", "metal", "opencl", "rocm", "vulkan")
_PASSES = {"PassContext": _runtime.PassContext}


def _tir(is_tirx: bool) -> dict[str, Names | ModuleType]:
    """One package serves as `tir`, `tirx` and `s_tir`."""
    everything = _TIR | _language(is_tirx)
    return {
        "": everything | {"build": _runtime.build},
        **dict.fromkeys((".buffer", ".expr", ".function", ".op", ".stmt"), everything),
        ".analysis": _take(_structure, "expr_deep_equal verify_well_formed"),
        **dict.fromkeys((".block_scope", ".sblock_dependence_info", ".sblock_scope"), _SCHEDULE),
        ".stmt_functor": _FUNCTOR,
        **{
            f".schedule{part}": _SCHEDULE
            for part in ("", ".instruction", ".schedule", ".state", ".trace")
        },
        ".schedule.analysis": _take(_testing, "has_block is_output_block")
        | _take(_core, "AutoTensorizeMappingInfo TensorizeInfo suggest_index_map")
        | _take(_core, "get_auto_tensorize_mapping_info get_tensorize_loop_mapping"),
        ".schedule.transform": _take(_core, "tile_with_tensor_intrin"),
        ".schedule.testing": testing,
        ".tensor_intrin": {},
        ".tensor_intrin.arm_cpu": _intrinsics.ARM_CPU,
        ".tensor_intrin.cuda": _wmma.NAMES,
        ".tensor_intrin.dot_product_common": _intrinsics.DP4A,
        ".tensor_intrin.hexagon": _intrinsics.HEXAGON,
        ".tensor_intrin.rocm": _intrinsics.ROCM,
        ".tensor_intrin.x86": _take(schedule, "AVX512_DOT_16x4_INTRIN VNNI_DOT_16x4_INTRIN")
        | {"dot_product_16x4_u8i8i32_desc": _VNNI and _VNNI.desc},
    }


# By the path that follows "tvm".
MODULES: dict[str, Names | ModuleType] = {
    "": _DEVICES
    | _REGISTRY
    | {
        "IRModule": _core.IRModule,
        "TVMError": _core.Error,
        "build": _runtime.build_with_args,
        "compile": _runtime.build,
        "device_from_target": _runtime.device,
    },
    ".base": {"TVMError": _core.Error},
    ".arith": _take(_core, "Analyzer"),
    **dict.fromkeys((".contrib", ".support"), {}),
    **dict.fromkeys((".contrib.nvcc", ".support.nvcc"), _nvcc),
    ".error": {
        "DiagnosticError": _core.ProgramError,
        "InternalError": _core.Error,
        "TVMError": _core.Error,
    },
    ".ffi": _EQUALITY
    | _REGISTRY
    | _take(_structure, "WalkOrder WalkResult structural_map structural_walk"),
    **dict.fromkeys((".ir", ".ir.base", ".ir.expr", ".ir.function", ".ir.module"), _IR),
    ".ir.transform": _PASSES,
    ".nd": _TENSORS,
    **dict.fromkeys((".prim", ".prim.expr", ".prim.op", ".ir.prim"), _TIR | _language(True)),
    ".runtime": _TENSORS
    | _take(_runtime, "Module load_module")
    | _take(_structure, "convert")
    | {"Executable": _runtime.Module, "const": te.const},
    ".runtime.ndarray": _TENSORS,
    ".script": _take(script, "from_source ir_module"),
    ".script.ir": script.ir,
    ".script.tir": script.tir,
    ".script.tirx": script.tirx,
    ".sym": _take(_core, "Analyzer"),
    ".target": _take(_runtime, "Target"),
    ".te": te,
    ".testing": _take(
        _testing, "assert_allclose assert_prim_expr_equal device_enabled enabled_targets"
    )
    | _take(_testing, "fixture main parameter parameters run_with_gpu_lock")
    | _take(_testing, "parametrize_targets requires_cuda_compute_version")
    | {f"requires_{name}": _testing.requires(name) for name in _TARGETS},
    ".testing.env": {f"has_{name}": partial(_testing.device_enabled, name) for name in _TARGETS}
    | _take(_testing, "has_cuda_compute"),
    ".topi": _topi.TOPI,
    ".topi.nn": _topi.NN,
    ".topi.utils": _topi.UTILS,
    ".transform": _PASSES,
    **{
        f".{package}{path}": names
        for package in ("tir", "tirx", "s_tir")
        for path, names in _tir(package != "tir").items()
    },
}

_PARTS = [
    name for name in meta_schedule.__all__ if isinstance(getattr(meta_schedule, name), ModuleType)
]
_META: dict[str, Names | ModuleType] = {
    "": _take(meta_schedule, " ".join(meta_schedule.__all__)),
    **{f".{name}": getattr(meta_schedule, name) for name in _PARTS},
    ".testing": {},
    ".testing.space_generation": space_generation,
    ".testing.te_workload": workloads,
    ".tune": _take(meta_schedule, "TuneConfig tune_tir"),
    ".utils": _take(meta_schedule, "derived_object"),
}
# These choose among TVM's machinery, of which Tilewright has one of each.
_SETTINGS = {
    ".builder": "LocalBuilder",
    ".cost_model": "RandomModel XGBModel",
    ".runner": "EvaluatorConfig LocalRunner",
    ".search_strategy": "EvolutionarySearch ReplayFunc ReplayTrace",
    ".task_scheduler": "GradientBased RoundRobin",
}
_META |= {path: dict.fromkeys(names.split(), _runtime.Setting) for path, names in _SETTINGS.items()}
MODULES |= {
    tuner + path: names
    for tuner in (".meta_schedule", ".s_tir.meta_schedule")
    for path, names in _META.items()
}
MODULES[".ir.utils"] = _take(meta_schedule, "derived_object")
