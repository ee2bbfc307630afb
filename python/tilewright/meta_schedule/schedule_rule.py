"""The rules that make sketches. docs/tuning.md says what each does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tilewright import _core
from tilewright._core import SBlockRV, Schedule
from tilewright.meta_schedule._part import Part, wrap


class ScheduleRule(Part):
    """To write a rule, subclass this and define `apply`."""

    def apply(self, sch: Schedule, block: SBlockRV) -> list[Schedule]:
        """The ways to go on from `sch`, which it may edit. `[sch]` leaves the block alone.

        A built-in rule raises ScheduleError, with the reason, where a design space would skip it.
        """
        return self._own_native().apply(sch, block, self._target)

    @staticmethod
    def create(kind: str) -> list["ScheduleRule"]:
        """The defaults for "llvm", "vnni", "avx512", "cuda" or "cuda-tensorcore"."""
        return [wrap(rule, globals()) for rule in _core.default_space(kind).rules]


PyScheduleRule = ScheduleRule


def register_custom_rule(name: str, apply: Callable[[Schedule, SBlockRV], list[Schedule]]) -> None:
    """Gives `apply` the blocks whose "schedule_rule" annotation is `name`."""
    _core.register_custom_rule(name, _core.Rule(name, apply))


class ApplyCustomRule(ScheduleRule):
    def __init__(self) -> None:
        self._native = _core.apply_custom_rule()


class AutoInline(ScheduleRule):
    def __init__(
        self,
        into_producer: bool,
        into_consumer: bool,
        inline_const_tensor: bool,
        disallow_if_then_else: bool,
        require_injective: bool,
        require_ordered: bool,
        disallow_op: Sequence[str] | None = None,
    ) -> None:
        options = _core.InlineOptions(
            into_producer,
            into_consumer,
            inline_const_tensor,
            disallow_if_then_else,
            require_injective,
            require_ordered,
            disallow_op or [],
        )
        self._native = _core.auto_inline(options)


class InlineConstantScalars(ScheduleRule):
    def __init__(self) -> None:
        self._native = _core.inline_constant_scalars()


class AddRFactor(ScheduleRule):
    def __init__(self, max_jobs_per_core: int = 16, max_innermost_factor: int | None = None):
        self._native = _core.add_rfactor(max_jobs_per_core, max_innermost_factor or -1)


class CrossThreadReduction(ScheduleRule):
    def __init__(self, thread_extents: Sequence[int]) -> None:
        self._native = _core.cross_thread_reduction(thread_extents)


class ParallelizeVectorizeUnroll(ScheduleRule):
    def __init__(
        self,
        max_jobs_per_core: int = 16,
        max_vectorize_extent: int = 16,
        unroll_max_steps: Sequence[int] | None = None,
        unroll_explicit: bool = True,
    ) -> None:
        self._native = _core.parallelize_vectorize_unroll(
            max_jobs_per_core, max_vectorize_extent, unroll_max_steps or [], unroll_explicit
        )


class RandomComputeLocation(ScheduleRule):
    def __init__(self) -> None:
        self._native = _core.random_compute_location()


class AutoBind(ScheduleRule):
    def __init__(
        self,
        max_threadblocks: int = 256,
        thread_extents: Sequence[int] | None = None,
        max_threads_per_block: int = -1,
    ) -> None:
        extents = thread_extents or [32, 64, 128, 256, 512, 1024]
        self._native = _core.auto_bind(max_threadblocks, extents, max_threads_per_block)


@dataclass
class ReuseType:
    """`req` is "no", "may" or "must". `levels` count the levels of tiles from 1."""

    req: str
    levels: Sequence[int]
    scope: str

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def _tiling(
    structure: str,
    tile_binds: Sequence[str] | None = None,
    max_innermost_factor: int | None = None,
    vector_load_lens: Sequence[int] | None = None,
    reuse_read: ReuseType | None = None,
    reuse_write: ReuseType | None = None,
    filter_fn: Callable[[Schedule, SBlockRV], bool] | None = None,
) -> _core.TilingOptions:
    read, write = (
        _core.Reuse(reuse.req, reuse.levels, reuse.scope) if reuse else _core.Reuse("no", [], "")
        for reuse in (reuse_read, reuse_write)
    )
    options = _core.TilingOptions(
        structure, tile_binds or [], max_innermost_factor or -1, vector_load_lens or [], read, write
    )
    if filter_fn:
        options.set_filter(filter_fn)
    return options


class MultiLevelTiling(ScheduleRule):
    """Takes structure, tile_binds, max_innermost_factor, vector_load_lens, reuse_read, reuse_write
    and filter_fn."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._native = _core.multi_level_tiling(_tiling(*args, **kwargs))


class MultiLevelTilingWithIntrin(ScheduleRule):
    """The further arguments are `MultiLevelTiling`'s."""

    def __init__(self, intrin_name: str, *args: Any, **kwargs: Any) -> None:
        self._native = _core.multi_level_tiling_with_intrin(intrin_name, _tiling(*args, **kwargs))


class MultiLevelTilingTensorCore(ScheduleRule):
    def __init__(
        self,
        intrin_groups: Sequence[Mapping[str, str]],
        structure: str,
        tile_binds: Sequence[str] | None = None,
        max_innermost_factor: int | None = None,
        vector_load_lens: Sequence[int] | None = None,
        reuse_read: ReuseType | None = None,
        reuse_write: ReuseType | None = None,
        use_software_pipeline: bool = False,
    ) -> None:
        options = _tiling(
            structure, tile_binds, max_innermost_factor, vector_load_lens, reuse_read, reuse_write
        )
        self._native = _core.multi_level_tiling_tensor_core(
            intrin_groups, options, use_software_pipeline
        )


class MultiLevelTilingWideVector(ScheduleRule):
    def __init__(
        self,
        structure: str,
        vector_length_in_bits: int,
        max_innermost_factor: int | None = None,
        reuse_read: ReuseType | None = None,
        reuse_write: ReuseType | None = None,
    ) -> None:
        options = _tiling(structure, None, max_innermost_factor, None, reuse_read, reuse_write)
        self._native = _core.multi_level_tiling_wide_vector(vector_length_in_bits, options)
