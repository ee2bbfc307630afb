"""TVM's devices, and its tensors on them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright import _core
from tilewright._core import ArgumentError, CudaArray, CudaDevice
from tilewright._frameworks import numpy_dtype


def _query(read: Callable[[CudaDevice], Any]) -> Any:
    """A property that is None unless the device is a CUDA device that exists."""
    return property(
        lambda self: (
            read(_core.cuda_device(self.number)) if self.type == "cuda" and self.exist else None
        )
    )


def _driver_version(_: CudaDevice) -> int:
    major, _dot, minor = (_core.cuda_driver_version() or "0.0").partition(".")
    return int(major) * 1000 + int(minor) * 10


class Device(NamedTuple):
    type: str
    number: int = 0

    @property
    def exist(self) -> bool:
        if self.type == "cuda":
            return 0 <= self.number < _core.cuda_device_count()
        return self.type == "cpu"

    def sync(self) -> None:
        """A call on the CPU has ended when it returns."""
        if self.type == "cuda":
            _core.cuda_device(self.number).synchronize()

    def dlpack_device_type(self) -> int:
        return {"cpu": 1, "cuda": 2}.get(self.type, 0)


_QUERIES: dict[str, Callable[[CudaDevice], Any]] = {
    "api_version": _driver_version,
    "compute_version": lambda it: f"{it.gpu.capability // 10}.{it.gpu.capability % 10}",
    "device_name": lambda it: it.name,
    "driver_version": _driver_version,
    "l2_cache_size_bytes": lambda it: it.gpu.l2_bytes,
    "max_clock_rate": lambda it: it.clock_khz,
    "max_registers_per_block": lambda it: it.gpu.registers_per_multiprocessor,
    "max_shared_memory_per_block": lambda it: it.gpu.shared_per_block,
    "max_thread_dimensions": lambda it: it.gpu.block_limit,
    "max_threads_per_block": lambda it: it.gpu.threads_per_block,
    "multi_processor_count": lambda it: it.gpu.multiprocessors,
    "total_global_memory": lambda it: it.memory_bytes,
    "warp_size": lambda it: it.gpu.warp_size,
}
for _name, _read in _QUERIES.items():
    setattr(Device, _name, _query(_read))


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
        self.shape = tuple(int(n) for n in shape) if isinstance(shape, Sequence) else (int(shape),)
        self.dtype: str = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        element, _, lanes = self.dtype.partition("x")
        self._element: str = element
        extents = self.shape + ((int(lanes),) if lanes else ())
        self._array: Any
        if self.device.type == "cuda":
            self._array = CudaArray(extents, self._element, self.device.number)
        elif self.device.type == "cpu":
            self._array = np.empty(extents, numpy_dtype(self._element))
        else:
            raise ArgumentError(f"there is no {self.device.type} device")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> np.ndarray:
        """A copy."""
        return self._array.numpy() if self.device.type == "cuda" else self._array.copy()

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "Tensor":
        """Converts a NumPy array's values. Of a tensor, it copies the bytes."""
        is_tensor = isinstance(source, Tensor)
        values = source.numpy() if is_tensor else np.asarray(source)
        if values.shape != self._array.shape:
            raise ArgumentError(
                f"cannot copy an array of shape {values.shape} into {self._array.shape}"
            )
        element = numpy_dtype(self._element)
        is_bits = is_tensor or (self._element == "bfloat16" and values.dtype == np.uint16)
        if is_bits and values.itemsize != element.itemsize:
            raise ArgumentError(f"cannot copy a tensor of {values.dtype} into one of {element}")
        values = values.view(element) if is_bits else values.astype(element, copy=False)
        if self.device.type == "cuda":
            self._array.copy_from(values)
        else:
            self._array[...] = values
        return self

    def copyto(self, target: "Tensor | Device") -> "Tensor":
        copy = target if isinstance(target, Tensor) else Tensor(self.shape, self.dtype, target)
        return copy.copyfrom(self)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<Tensor shape={self.shape}, {self.device.type}>\n{self.numpy()!r}"


def unwrapped(value: Any) -> Any:
    return value._array if isinstance(value, Tensor) else value


def tensor(arr: Any, device: Device | None = None) -> Tensor:
    """A copy of `arr`."""
    values = arr if isinstance(arr, Tensor) else np.asarray(arr)
    return Tensor(values.shape, values.dtype, device).copyfrom(values)
