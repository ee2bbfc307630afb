"""TVM's `support.nvcc`, and the registry through which a program replaces the CUDA compiler."""

import json
import re
from collections.abc import Callable
from typing import Any

from tilewright import _core, cuda
from tilewright._core import ArgumentError, Kernel
from tilewright.meta_schedule.schedule_rule import register_custom_rule

_COMPILE = "tvm_callback_cuda_compile"


def compile_cuda(
    code: str,
    target_format: str | None = None,
    arch: str | None = None,
    options: Any = None,
    path_target: str | None = None,
    compiler: str = "nvrtc",
) -> bytearray:
    """PTX if that is asked for or the simulator is in use, and otherwise a cubin."""
    if target_format not in (None, "ptx", "cubin", "fatbin"):
        raise ArgumentError(f"`target_format` must be ptx, cubin or fatbin, not {target_format}")
    if options:
        raise ArgumentError("the CUDA compiler's options are fixed, since they decide the rounding")
    from tilewright.tvm._runtime import Target

    if arch is None and (current := Target.current()):
        arch = current.attrs.get("arch")
    target = {"kind": "cuda", "compiler": compiler} | ({"arch": arch} if arch else {})
    as_ptx = target_format == "ptx" or cuda.is_simulated()
    compiled = _core.compile_cuda(code, json.dumps(target), as_ptx)
    if path_target:
        with open(path_target, "wb") as file:
            file.write(compiled)
    return bytearray(compiled)


def tvm_callback_cuda_compile(code: str, target: Any = None) -> bytearray:
    return compile_cuda(code)


_registry: dict[str, Callable[..., Any]] = {_COMPILE: tvm_callback_cuda_compile}


def register_global_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    """Also a decorator. Of those that TVM calls back, its CUDA compiler and rules are called."""
    if callable(func_name):
        func_name, f = func_name.__name__, func_name

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if func_name in _registry and not override:
            raise ArgumentError(f"`{func_name}` is already registered; pass override=True")
        _registry[func_name] = function
        if rule := re.fullmatch(r"(?:s_tir\.)?meta_schedule\.(?:x86\.)?(.+)", func_name):
            register_custom_rule(rule[1], function)
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if name not in _registry and not allow_missing:
        raise ArgumentError(f"no function is registered as `{name}`")
    return _registry.get(name)


def is_compiler_replaced() -> bool:
    return _registry[_COMPILE] is not tvm_callback_cuda_compile


def through_callback(kernel: Kernel) -> Kernel:
    compiled = _registry[_COMPILE](kernel.source())
    return kernel.with_device_binary(
        compiled.encode() if isinstance(compiled, str) else bytes(compiled)
    )


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, _, minor = compute_version.rstrip("af").partition(".")
    return int(major), int(minor.partition(".")[0] or 0)


def get_target_compute_version(target: Any = None) -> str:
    from tilewright.tvm._runtime import Target

    gpu = _core.gpu_of(str(Target(target or Target.current() or "cuda")))
    if gpu is None:
        raise ArgumentError(f"`{target}` is not a CUDA target")
    return f"{gpu.capability // 10}.{gpu.capability % 10}"


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)


def have_tensorcore(compute_version: str | None = None, target: Any = None) -> bool:
    return parse_compute_version(compute_version or get_target_compute_version(target)) >= (7, 0)
