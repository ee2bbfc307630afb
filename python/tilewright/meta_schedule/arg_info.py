"""The types and shapes of a function's arrays, as TVM's records list them."""

from collections.abc import Sequence
from typing import Any

from tilewright._core import IntImm, IRModule, PrimFunc


class TensorInfo:
    def __init__(self, dtype: str, shape: Sequence[int]) -> None:
        self.dtype, self.shape = str(dtype), tuple(shape)

    def as_json(self) -> list[Any]:
        return ["TENSOR", self.dtype, list(self.shape)]

    @staticmethod
    def from_json(json_obj: Sequence[Any]) -> "TensorInfo":
        return TensorInfo(*json_obj[1:])

    @staticmethod
    def from_prim_func(func: PrimFunc) -> list["TensorInfo"]:
        """A symbolic extent is -1."""
        return [
            TensorInfo(b.dtype, [int(n) if isinstance(n, IntImm | int) else -1 for n in b.shape])
            for b in func.buffer_map.values()
        ]

    @staticmethod
    def from_entry_func(mod: IRModule, remove_preproc: bool = True) -> list["TensorInfo"]:
        return TensorInfo.from_prim_func(mod["main"])

    def __repr__(self) -> str:
        return f'TensorInfo("{self.dtype}", {list(self.shape)})'


ArgInfo = TensorInfo
