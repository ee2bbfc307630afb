"""TVM's targets, devices, tensors and built modules."""

import contextvars
import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tilewright
from tilewright._core import ArgumentError, GlobalVar, IRModule, Kernel, PrimFunc

_targets: contextvars.ContextVar[tuple["Target", ...]] = contextvars.ContextVar(
    "targets", default=()
)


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


class PassContext:
    """Accepts TVM's options. Lowering has none to set."""

    def __init__(self, *args: object, **options: object) -> None:
        pass

    def __enter__(self) -> "PassContext":
        return self

    def __exit__(self, *error: object) -> None:
        pass


class Device(NamedTuple):
    type: str
    number: int = 0

    @property
    def exist(self) -> bool:
        return self.type == "cpu"

    def sync(self) -> None:
        """A call on the CPU has ended when it returns."""


def device(device_type: Any, index: int | None = None) -> Device:
    kind = Target(device_type).kind
    return Device("cpu" if kind in ("llvm", "c") else str(kind), index or 0)


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return Device("cuda", dev_id)


class Tensor:
    """An array on a device. In NumPy, the lanes of a vector type are one more axis."""

    def __init__(
        self, shape: Sequence[int], dtype: Any = "float32", device: Device | None = None
    ) -> None:
        self.device = device or cpu()
        if not self.device.exist:
            raise ArgumentError(f"there is no {self.device.type} device")
        self.shape = tuple(int(n) for n in shape) if isinstance(shape, Sequence) else (int(shape),)
        self.dtype = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        element, _, lanes = self.dtype.partition("x")
        if element == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
        self._array = np.empty(self.shape + ((int(lanes),) if lanes else ()), element)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> np.ndarray:
        """A copy."""
        return self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "Tensor":
        values = np.asarray(_unwrapped(source))
        if values.shape != self._array.shape:
            raise ArgumentError(
                f"cannot copy an array of shape {values.shape} into {self._array.shape}"
            )
        is_bits = self.dtype.startswith("bfloat16") and values.dtype == np.uint16
        self._array[...] = values.view(self._array.dtype) if is_bits else values
        return self

    def copyto(self, target: "Tensor | Device") -> "Tensor":
        copy = target if isinstance(target, Tensor) else Tensor(self.shape, self.dtype, target)
        return copy.copyfrom(self)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<Tensor shape={self.shape}, {self.device.type}>\n{self._array!r}"


def _unwrapped(value: Any) -> Any:
    return value._array if isinstance(value, Tensor) else value


def tensor(arr: Any, device: Device | None = None) -> Tensor:
    """A copy of `arr`."""
    values = arr if isinstance(arr, Tensor) else np.asarray(arr)
    return Tensor(values.shape, values.dtype, device).copyfrom(values)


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
        return lambda *args: kernel(*map(_unwrapped, args))

    get_function = __getitem__

    def __call__(self, *args: Any) -> Any:
        return self._kernels[self.entry_name](*map(_unwrapped, args))

    def jit(self) -> "Module":
        return self

    mod = property(jit)

    def inspect_source(self, fmt: str = "") -> str:
        """The assembly."""
        return "\n".join(kernel.source() for kernel in self._kernels.values())

    get_source = inspect_source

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
            arrays = [_unwrapped(arg) for arg in args]
            kernel(*arrays)
            calls, results = number, list[float]()
            while len(results) < repeat:
                start = time.perf_counter()
                for _ in range(calls):
                    kernel(*arrays)
                elapsed = time.perf_counter() - start
                if elapsed * 1e3 < min_repeat_ms:
                    calls *= 2
                else:
                    results.append(elapsed / calls)
            return BenchmarkResult(results)

        return evaluate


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
            kernels[symbol] = tilewright.compile(
                IRModule(private | {name: func}), chosen, schedule="none"
            )
    return Module(kernels or {"main": tilewright.compile(module, chosen, schedule="none")})


def build_with_args(
    inputs: Any, args: Any = None, target: Any = None, name: str | None = None
) -> Module:
    """The older `tvm.build`, whose second parameter was for `te` schedules."""
    if name and isinstance(inputs, PrimFunc):
        inputs = inputs.with_attr("global_symbol", name)
    is_target = isinstance(args, str | dict | Target)
    return build(inputs, args if is_target else target)
