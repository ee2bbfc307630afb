"""What the native module needs to know about other packages' arrays. It imports none of them."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any


def _package_of(kind: type) -> str:
    """That of the most basic class, so that a subclass counts as its framework's."""
    for base in kind.__mro__:
        if (package := base.__module__.partition(".")[0]) in ("cupy", "torch"):
            return package
    return ""


def stream_finder(kind: type) -> Callable[[Any], int | None] | None:
    """A function from an array to the stream that its framework is queueing work on."""
    return _stream_finder_in(_package_of(kind))


@cache
def _stream_finder_in(package: str) -> Callable[[Any], int | None] | None:
    if package == "torch":
        current = sys.modules["torch"].cuda.current_stream
        return lambda array: current(array.device).cuda_stream if array.is_cuda else None
    if package == "cupy":
        current = sys.modules["cupy"].cuda.get_current_stream
        return lambda array: current(array.data.device_id).ptr
    return None


def numpy_dtype(name: str) -> Any:
    import numpy as np

    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(name)
