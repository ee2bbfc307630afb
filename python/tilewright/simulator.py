"""Runs CUDA source of your own on the simulator, which checks every access."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright import _core

# In the order of CUtensorMapDataType.
_MAP_TYPES = ["uint8", "uint16", "uint32", "int32", "uint64", "int64"]
_MAP_TYPES += ["float16", "float32", "float64", "bfloat16"]


@dataclass
class TensorMap:
    """A tiled tensor map of an array. `box` and `steps` list the outermost axis first."""

    array: NDArray[Any]
    box: Sequence[int]
    swizzle: int = 0  # In bytes: 0, 32, 64 or 128.
    steps: Sequence[int] | None = None
    fill_with_nan: bool = False


Argument = NDArray[Any] | np.generic | TensorMap
Shape = int | Sequence[int]


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    if not (array.flags.c_contiguous and array.flags.writeable):
        raise _core.ArgumentError("the simulator takes arrays that are contiguous and writable")
    return array.reshape(-1).view(np.uint8)


def _parameter(argument: Argument) -> Any:
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, np.ndarray):
        return _bytes_of(argument)
    if not isinstance(argument, TensorMap):
        raise _core.ArgumentError(
            f"a kernel takes NumPy arrays, NumPy scalars and tensor maps, not {argument!r}"
        )
    array = argument.array
    return _core.SimulatedTensorMap(
        _bytes_of(array),
        _position(_MAP_TYPES, array.dtype.name),
        array.shape[::-1],
        array.strides[-2::-1],
        argument.box[::-1],
        (argument.steps or [1] * array.ndim)[::-1],
        _position([0, 32, 64, 128], argument.swizzle),
        argument.fill_with_nan,
    )


def _position(choices: list[Any], choice: Any) -> int:
    return choices.index(choice) if choice in choices else -1


def _three(shape: Shape) -> list[int]:
    extents = list(shape) if isinstance(shape, Sequence) else [shape]
    return extents + [1] * (3 - len(extents))


class Program:
    """CUDA C++ or PTX, ready to run as sm_90a. Declare its kernels `extern "C"`."""

    def __init__(self, source: str = "", *, ptx: str | None = None) -> None:
        self.ptx = _core.ptx_of(source) if ptx is None else ptx
        self._program = _core.SimulatedProgram(self.ptx)

    def launch(
        self,
        kernel: str,
        *arguments: Argument,
        grid: Shape = 1,
        block: Shape = 1,
        shared_bytes: int = 0,
        instruction_limit: int = 2**30,
    ) -> None:
        """Runs a kernel and updates its arrays. A fault is a `RunError`, and changes nothing."""
        parameters = [_parameter(argument) for argument in arguments]
        self._program.launch(
            kernel, parameters, _three(grid), _three(block), shared_bytes, instruction_limit
        )
