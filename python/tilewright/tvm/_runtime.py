"""TVM's targets and built modules."""

import contextvars
import io
import json
import os
import statistics
import time
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import tilewright
from tilewright._core import (
    ArgumentError,
    GlobalVar,
    IRModule,
    Kernel,
    PrimFunc,
    gpu_of,
    write_file,
)
from tilewright.tvm import _nvcc
from tilewright.tvm._devices import Device, unwrapped

_targets: contextvars.ContextVar[tuple["Target", ...]] = contextvars.ContextVar(
    "targets", default=()
)
_GPU_ATTRIBUTES = {
    "arch": "arch",
    "l2_cache_size_bytes": "l2_bytes",
    "max_num_threads": "threads_per_block",
    "max_shared_memory_per_block": "shared_per_block",
    "max_threads_per_block": "threads_per_block",
    "thread_warp_size": "warp_size",
}


class Target:
    """A string, a dictionary or a tag. It is checked when something is compiled for it."""

    def __init__(self, target: Any, host: Any = None) -> None:
        self._text = json.dumps(target) if isinstance(target, dict) else str(target)
        self.host = None if host is None else Target(host)
        if self._text.lstrip().startswith("{"):
            self.attrs = json.loads(self._text)
        else:
            kind, *flags = self._text.split() or [""]
            if "/" in kind:
                kind = "cuda" if kind.startswith("nvidia/") else "llvm"
            self.attrs = dict(flag.lstrip("-").partition("=")[::2] for flag in flags) | {
                "kind": kind
            }
        self.kind = GlobalVar(self.attrs.pop("kind", "llvm"))

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def __enter__(self) -> "Target":
        _targets.set((*_targets.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _targets.set(_targets.get()[:-1])

    def __getattr__(self, name: str) -> Any:
        """An attribute that was given, or one of a GPU that follows from them."""
        if name in vars(self).get("attrs", {}):
            return self.attrs[name]
        if name not in _GPU_ATTRIBUTES or not (gpu := gpu_of(self._text)):
            raise AttributeError(f"the target has no attribute `{name}`")
        return getattr(gpu, _GPU_ATTRIBUTES[name])

    def with_host(self, host: Any = None) -> "Target":
        return Target(self, host)

    @property
    def __tilewright_value__(self) -> str:
        return self._text

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        """That of the innermost `with` statement."""
        if not _targets.get() and not allow_none:
            raise ArgumentError("this is not inside `with Target(...)`")
        return next(reversed(_targets.get()), None)


class Setting:
    """Accepts TVM's options for something that has none here."""

    def __init__(self, *args: object, **options: object) -> None:
        pass


class PassContext(Setting):
    """Lowering has no options to set."""

    def __enter__(self) -> "PassContext":
        return self

    def __exit__(self, *error: object) -> None:
        pass


def device(device_type: Any, index: int | None = None) -> Device:
    kind = Target(device_type).kind
    return Device("cpu" if kind in ("llvm", "c") else str(kind), index or 0)


class BenchmarkResult:
    """The seconds for one call, in each repeat."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean = statistics.fmean(results)
        self.median = statistics.median(results)
        self.std = statistics.pstdev(results)
        self.min = min(results)
        self.max = max(results)

    def __repr__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in names)


class Module:
    """The kernels of a module's public functions. It is both TVM's module and its executable."""

    def __init__(self, kernels: dict[str, Kernel]) -> None:
        self._kernels = kernels
        self.entry_name = "main" if "main" in kernels else next(iter(kernels))

    def _kernel(self, name: str) -> Kernel:
        if name not in self._kernels and name != "main":
            raise AttributeError(
                f"the module has no function `{name}`, only {', '.join(self._kernels)}"
            )
        return self._kernels.get(name) or self._kernels[self.entry_name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        kernel = self._kernel(name)
        return lambda *args: kernel(*map(unwrapped, args))

    get_function = __getitem__

    def __call__(self, *args: Any) -> Any:
        return self._kernels[self.entry_name](*map(unwrapped, args))

    def jit(self) -> "Module":
        return self

    mod = property(jit)

    def inspect_source(self, fmt: str = "") -> str:
        """The assembly, or the CUDA source, or for "ptx" the PTX."""
        read = Kernel.ptx if fmt == "ptx" else Kernel.source
        return "\n".join(map(read, self._kernels.values()))

    get_source = inspect_source

    @property
    def imports(self) -> list["Module"]:
        """The module of device code, which is this one."""
        return [self] if any(kernel.device == "cuda" for kernel in self._kernels.values()) else []

    imported_modules = imports

    def export_library(self, file_name: Any, **options: object) -> None:
        """Writes a file for `load_module`. Whatever its name, it is no shared library."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as entries:
            for name, kernel in self._kernels.items():
                entries.writestr(name, kernel.to_bytes())
        write_file(file_name, archive.getvalue())

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., BenchmarkResult]:
        """Times `repeat` runs of `number` calls, or of as many more as fill `min_repeat_ms`."""
        kernel = self._kernel(func_name)

        def evaluate(*args: Any) -> BenchmarkResult:
            arrays = [unwrapped(arg) for arg in args]
            kernel(*arrays)
            calls, results = number, list[float]()
            while len(results) < repeat:
                dev.sync()
                start = time.perf_counter()
                for _ in range(calls):
                    kernel(*arrays)
                dev.sync()
                elapsed = time.perf_counter() - start
                if elapsed * 1e3 < min_repeat_ms:
                    calls *= 2
                else:
                    results.append(elapsed / calls)
            return BenchmarkResult(results)

        return evaluate


def load_module(path: Any) -> Module:
    try:
        with zipfile.ZipFile(path) as entries:
            return Module(
                {name: Kernel.from_bytes(entries.read(name)) for name in entries.namelist()}
            )
    except zipfile.BadZipFile:
        raise ArgumentError(f"{path} was not written by `export_library`") from None


def _compile(module: IRModule, target: Any) -> Kernel:
    keeps_source = os.environ.get("TVM_COMPILE_FORCE_FALLBACK", "0") not in ("", "0")
    target = Target(target)
    if target.kind != "cuda" or not (keeps_source or _nvcc.is_compiler_replaced()):
        return tilewright.compile(module, target, schedule="none")
    text = str(target)
    is_json = text.lstrip().startswith("{")
    deferred = json.loads(text) | {"compiler": "none"} if is_json else f"{text} -compiler=none"
    kernel = tilewright.compile(module, deferred, schedule="none")
    with Target({"kind": "cuda", "arch": target.arch}):
        return kernel if keeps_source else _nvcc.through_callback(kernel)


def build(mod: PrimFunc | IRModule, target: Any = None) -> Module:
    """Compiles each public function as it is written."""
    if not isinstance(mod, PrimFunc | IRModule):
        raise ArgumentError(f"expected a PrimFunc or an IRModule, not {type(mod).__name__}")
    module = IRModule.from_expr(mod) if isinstance(mod, PrimFunc) else mod
    chosen = Target.current() or "cpu" if target is None else target
    private = {name: func.without_attr("global_symbol") for name, func in module.functions.items()}
    kernels = {}
    for name, func in module.functions.items():
        if symbol := func.attrs.get("global_symbol"):
            kernels[symbol] = _compile(IRModule(private | {name: func}), chosen)
    return Module(kernels or {"main": _compile(module, chosen)})


def build_with_args(
    inputs: Any, args: Any = None, target: Any = None, name: str | None = None
) -> Module:
    """The older `tvm.build`, whose second parameter was for `te` schedules."""
    if name and isinstance(inputs, PrimFunc):
        inputs = inputs.with_attr("global_symbol", name)
    is_target = isinstance(args, str | dict | Target)
    return build(inputs, args if is_target else target)
