"""CUDA devices, and arrays on them for those who use no framework."""

from collections.abc import Sequence
from typing import Any

from tilewright._core import CudaArray as Array
from tilewright._core import CudaDevice as Device
from tilewright._core import KernelResources
from tilewright._core import cuda_device as device
from tilewright._core import cuda_device_count as device_count
from tilewright._core import cuda_is_simulated as is_simulated

__all__ = [
    "Array",
    "Device",
    "KernelResources",
    "array",
    "device",
    "device_count",
    "is_simulated",
    "zeros",
]


def array(values: Any, device: int = 0) -> Array:
    """A copy on a device of any array, or of what NumPy can make one from."""
    if not hasattr(values, "__dlpack__"):
        import numpy as np

        values = np.asarray(values)
    return Array.copy_of(values, device)


def zeros(shape: int | Sequence[int], dtype: Any = "float32", device: int = 0) -> Array:
    if not isinstance(dtype, str):
        import numpy as np

        dtype = np.dtype(dtype).name
    return Array(list(shape) if isinstance(shape, Sequence) else [shape], dtype, device)
