"""Ways to make sketches, each with the postprocessors and mutators that go with them."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _core
from tilewright._core import ArgumentError, IRModule, Schedule
from tilewright.meta_schedule._part import Part, as_module
from tilewright.meta_schedule.mutator import Mutator
from tilewright.meta_schedule.postproc import Postproc
from tilewright.meta_schedule.schedule_rule import ScheduleRule

_PARTS: dict[str, Any] = {
    "sch_rules": ScheduleRule,
    "postprocs": Postproc,
    "mutator_probs": Mutator,
}
_BY_TARGET = ("from-target", "default")


class SpaceGenerator(Part):
    """To write one, subclass this and define `generate_design_space`.

    `sch_rules`, `postprocs` and `mutator_probs` are each given, or named as a kind of space such as
    "llvm", or "from-target".
    """

    sch_rules: Any = ()
    postprocs: Any = ()
    mutator_probs: Any = ()

    def __init__(
        self,
        sch_rules: Any = "from-target",
        postprocs: Any = "from-target",
        mutator_probs: Any = "from-target",
    ) -> None:
        for (name, kind), given in zip(
            _PARTS.items(), (sch_rules, postprocs, mutator_probs), strict=True
        ):
            is_named = isinstance(given, str) and given not in _BY_TARGET
            setattr(self, name, kind.create(given) if is_named else given or ())

    def generate_design_space(self, mod: IRModule) -> list[Schedule]:
        """The sketches of `mod`."""
        start = self._context.start(mod) if self._context else Schedule(as_module(mod))
        return self._sketches(start)

    def _sketches(self, start: Schedule) -> list[Schedule]:
        if type(self).generate_design_space is SpaceGenerator.generate_design_space:
            raise NotImplementedError(f"{type(self).__name__} must define `generate_design_space`")
        return self.generate_design_space(start.mod)

    def _join(self, context: Any) -> None:
        """Fills in what the target decides, and tells every part of the context."""
        for name, kind in _PARTS.items():
            if isinstance(getattr(self, name), str):
                setattr(self, name, kind.create(_core.space_kind(context.target or "cpu")))
        for part in (self, *self.sch_rules, *self.postprocs, *self.mutator_probs):
            part._context = context
            part._initialize_with_tune_context(context)

    def _space(self) -> _core.DesignSpace:
        space = _core.DesignSpace()
        space.postprocs = [postproc._as(_core.Postproc) for postproc in self.postprocs]
        space.mutators = [(m._as(_core.Mutator), p) for m, p in dict(self.mutator_probs).items()]
        self._add_source(space)
        return space

    def _add_source(self, space: _core.DesignSpace) -> None:
        space.set_generator(self._sketches)

    def clone(self) -> Any:
        other = copy.copy(self)
        for name in _PARTS:
            parts = getattr(self, name)
            if isinstance(parts, dict):
                setattr(other, name, {part.clone(): weight for part, weight in parts.items()})
            elif not isinstance(parts, str):
                setattr(other, name, [part.clone() for part in parts])
        return other

    @staticmethod
    def create(kind: Any = "post-order-apply", *args: Any, **kwargs: Any) -> "SpaceGenerator":
        """`kind` is "post-order-apply", "union", or a function that schedules."""
        if isinstance(kind, SpaceGenerator):
            return kind
        if callable(kind):
            return ScheduleFn(kind, *args, **kwargs)
        if kind not in ("post-order-apply", "union"):
            raise ArgumentError(f'the space is {kind!r}, but must be "post-order-apply" or "union"')
        return (SpaceGeneratorUnion if kind == "union" else PostOrderApply)(*args, **kwargs)


PySpaceGenerator = SpaceGenerator
create = SpaceGenerator.create


class PostOrderApply(SpaceGenerator):
    """Applies each rule in turn to every block that `f_block_filter` accepts, consumers first."""

    def __init__(
        self, f_block_filter: Callable[[Any], bool] | None = None, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._filter = f_block_filter

    def _add_source(self, space: _core.DesignSpace) -> None:
        space.rules = [rule._as(_core.Rule) for rule in self.sch_rules]
        if self._filter:
            space.set_filter(self._filter)

    def _sketches(self, start: Schedule) -> list[Schedule]:
        if not self._context:
            raise ArgumentError("PostOrderApply must first be part of a TuneContext")
        return self._space().sketches(start, self._target)


class ScheduleFn(SpaceGenerator):
    """`sch_fn(sch)` edits the schedule, or returns one or a list of them."""

    def __init__(self, sch_fn: Callable[[Schedule], Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._function = sch_fn

    def _sketches(self, start: Schedule) -> list[Schedule]:
        result = self._function(start)
        if result is None:
            return [start]
        return [result] if isinstance(result, Schedule) else list(result)


class SpaceGeneratorUnion(SpaceGenerator):
    """The sketches of several generators."""

    def __init__(self, space_generators: Sequence[SpaceGenerator], *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.space_generators = list(space_generators)

    def _join(self, context: Any) -> None:
        super()._join(context)
        for generator in self.space_generators:
            generator._join(context)

    def _sketches(self, start: Schedule) -> list[Schedule]:
        return [sketch for each in self.space_generators for sketch in each._sketches(start.copy())]
