"""What the native module needs to know about other packages' arrays. It imports none of them."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Hooks(NamedTuple):
    # From an array to the stream that its framework is queueing work on.
    find_stream: Callable[[Any], int | None] | None = None
    # From an array, a shape, a dtype's name and whether to clear it, to a new array on its device.
    allocate: Callable[[Any, Shape, str, bool], Any] | None = None
    permute: Callable[[Any, list[int]], Any] | None = None
    # Whether autograd is recording.
    is_recording: Callable[[], bool] | None = None
    # The library whose OpenMP threads the framework computes on.
    library: str | None = None


@cache
def numpy_dtype(name: str) -> Any:
    import numpy as np

    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(name)


def _for_numpy(np: Any) -> Hooks:
    def allocate(like: Any, shape: Shape, dtype: str, clear: bool) -> Any:
        return (np.zeros if clear else np.empty)(shape, numpy_dtype(dtype))

    return Hooks(None, allocate, np.ndarray.transpose)


def _for_torch(torch: Any) -> Hooks:
    def find_stream(array: Any) -> int | None:
        return torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else None

    def allocate(like: Any, shape: Shape, dtype: str, clear: bool) -> Any:
        return (like.new_zeros if clear else like.new_empty)(shape, dtype=getattr(torch, dtype))

    return Hooks(find_stream, allocate, torch.permute, torch.is_grad_enabled, torch._C.__file__)


def _for_cupy(cupy: Any) -> Hooks:
    def allocate(like: Any, shape: Shape, dtype: str, clear: bool) -> Any:
        with like.device:
            return (cupy.zeros if clear else cupy.empty)(shape, numpy_dtype(dtype))

    def find_stream(array: Any) -> int:
        return cupy.cuda.get_current_stream(array.data.device_id).ptr

    return Hooks(find_stream, allocate, cupy.transpose)


_MAKERS = {"cupy": _for_cupy, "numpy": _for_numpy, "torch": _for_torch}


@cache
def _hooks_in(package: str) -> Hooks:
    return _MAKERS[package](sys.modules[package])


def hooks_for(kind: type) -> Hooks:
    """A subclass counts as its framework's."""
    for base in kind.__mro__:
        if (package := base.__module__.partition(".")[0]) in _MAKERS:
            return _hooks_in(package)
    return Hooks()
