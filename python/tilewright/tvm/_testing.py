"""The helpers that tests of TVM programs use. Those for fixtures need pytest."""

import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright._core import Analyzer, SBlock, traverse
from tilewright.schedule import SBlockRV, Schedule
from tilewright.tvm._devices import Device, cuda
from tilewright.tvm._nvcc import get_target_compute_version, parse_compute_version
from tilewright.tvm._runtime import device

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
    return device("cuda" if target == "gpu" else target).exist


def enabled_targets() -> list[tuple[str, Device]]:
    return [(name, device(name)) for name in ("llvm", "cuda") if device_enabled(name)]


def has_cuda_compute(major: int, minor: int = 0, exact: bool = False) -> bool:
    if not cuda().exist:
        return False
    version = parse_compute_version(get_target_compute_version("cuda"))
    return version == (major, minor) if exact else version >= (major, minor)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0) -> Any:
    import pytest

    is_there = has_cuda_compute(major_version, minor_version)
    return pytest.mark.skipif(not is_there, reason=f"needs sm_{major_version}{minor_version}")


def parametrize_targets(*targets: Any) -> Any:
    """Gives a test each target that has a device as `target`, and that device as `dev`."""
    import pytest

    def decorate(test: Any, names: Sequence[Any] = targets) -> Any:
        rows = [(name, device(name)) for name in names if device_enabled(name)]
        if "dev" in inspect.signature(test).parameters:
            return pytest.mark.parametrize("target, dev", rows)(test)
        return pytest.mark.parametrize("target", [name for name, _ in rows])(test)

    is_bare = len(targets) == 1 and callable(targets[0])
    return decorate(targets[0], ("llvm", "cuda")) if is_bare else decorate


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
