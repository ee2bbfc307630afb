"""Small changes to a trace's decisions. docs/tuning.md says what each does."""

from tilewright import _core
from tilewright._core import ArgumentError, Trace
from tilewright.meta_schedule._part import Part, wrap


class Mutator(Part):
    """To write one, subclass this and define `apply`."""

    def apply(self, trace: Trace) -> Trace | None:
        """A neighbour of `trace`, if it has one."""
        native = self._own_native()
        if not self._context:
            raise ArgumentError(f"{type(self).__name__} must first be part of a TuneContext")
        return native.apply(trace, self._context.start(), self._target)

    @staticmethod
    def create(kind: str) -> dict["Mutator", float]:
        """The defaults for "llvm", "vnni", "avx512", "cuda" or "cuda-tensorcore", with weights."""
        return {
            wrap(each, globals()): weight for each, weight in _core.default_space(kind).mutators
        }


PyMutator = Mutator


class MutateTileSize(Mutator):
    def __init__(self) -> None:
        self._native = _core.mutate_tile_size()


class MutateComputeLocation(Mutator):
    def __init__(self) -> None:
        self._native = _core.mutate_compute_location()


class MutateUnroll(Mutator):
    def __init__(self) -> None:
        self._native = _core.mutate_unroll()


class MutateParallel(Mutator):
    def __init__(self, max_jobs_per_core: int) -> None:
        self._native = _core.mutate_parallel(max_jobs_per_core)


class MutateThreadBinding(Mutator):
    def __init__(self) -> None:
        self._native = _core.mutate_thread_binding()
