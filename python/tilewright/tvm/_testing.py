"""The helpers that tests of TVM programs use. Those for fixtures need pytest."""

import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright._core import Analyzer, SBlock, traverse
from tilewright.schedule import SBlockRV, Schedule
from tilewright.tvm._runtime import Device, cpu, device

_rows = itertools.count()


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape)
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ValueError(f"{lhs} and {rhs} are not known to be equal")


def main() -> None:
    """Runs the calling file's tests."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    import pytest

    return pytest.fixture(func)


def parameter(
    *values: Any, ids: Sequence[str] | None = None, by_dict: dict[str, Any] | None = None
) -> Any:
    """A fixture that takes each value in turn, under the name that it is assigned to."""
    import pytest

    if by_dict:
        ids, values = list(by_dict), tuple(by_dict.values())

    # In a class, pytest passes the instance too.
    def current(*instance: object, request: Any) -> Any:
        return request.param

    return pytest.fixture(current, params=values, ids=ids)


def parameters(*value_sets: Sequence[Any], ids: Sequence[str] | None = None) -> list[Any]:
    """One fixture for each column of `value_sets`. Together they take each row in turn."""
    import pytest

    row_name = f"_row_{next(_rows)}"
    sys._getframe(1).f_globals[row_name] = parameter(*value_sets, ids=ids)

    def column(index: int) -> Any:
        def current(*instance: object, **row: Sequence[Any]) -> Any:
            return row[row_name][index]

        # pytest finds what a fixture depends on in its signature.
        vars(current)["__signature__"] = inspect.Signature(
            [
                inspect.Parameter("instance", inspect.Parameter.VAR_POSITIONAL),
                inspect.Parameter(row_name, inspect.Parameter.KEYWORD_ONLY),
            ]
        )
        return pytest.fixture(current)

    return [column(index) for index in range(len(value_sets[0]))]


def device_enabled(target: Any) -> bool:
    return device(target).exist


def enabled_targets() -> list[tuple[str, Device]]:
    return [("llvm", cpu())]


def requires(target: str) -> Callable[[Any], Any]:
    """A decorator that skips a test unless there is a device for `target`."""

    def decorate(test: Any) -> Any:
        import pytest

        return pytest.mark.skipif(not device_enabled(target), reason=f"needs {target}")(test)

    return decorate


def run_with_gpu_lock(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def has_block(sch: Schedule, block_name: str) -> bool:
    names = set()
    for func in sch.mod.functions.values():
        traverse(func.body, lambda node: names.add(node.name) if isinstance(node, SBlock) else None)
    return block_name in names


def is_output_block(sch: Schedule, block: SBlockRV) -> bool:
    """Whether the block writes a parameter."""
    parameters = {
        buffer for func in sch.mod.functions.values() for buffer in func.buffer_map.values()
    }
    return any(region.buffer in parameters for region in sch.get(block).writes)
