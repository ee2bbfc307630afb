"""A program, a target and a design space, together."""

import random
from collections.abc import Iterator
from typing import Any

from tilewright._core import ArgumentError, IRModule, PrimFunc, Schedule, ScheduleError
from tilewright.meta_schedule._part import as_module
from tilewright.meta_schedule.space_generator import SpaceGenerator

# A space is taken to have no candidates once this many samples in a row have been dropped.
_PATIENCE = 2000


class TuneContext:
    """`sch_rules`, `postprocs` and `mutator_probs` are for TVM's older spelling, in which they are
    given here and not to the space generator. The search strategy is always Tilewright's own."""

    def __init__(
        self,
        mod: PrimFunc | IRModule | None = None,
        *,
        target: Any = None,
        space_generator: Any = None,
        search_strategy: object = None,
        task_name: str = "main",
        rand_state: int = -1,
        num_threads: int | str = "physical",
        logger: object = None,
        sch_rules: Any = None,
        postprocs: Any = None,
        mutator_probs: Any = None,
    ) -> None:
        self.mod = None if mod is None else as_module(mod)
        self.target = target
        self.search_strategy = search_strategy
        self.task_name = task_name
        self.num_threads = num_threads
        self.rand_state = random.SystemRandom().getrandbits(31) if rand_state == -1 else rand_state
        self._random = random.Random(self.rand_state)
        older = {"sch_rules": sch_rules, "postprocs": postprocs, "mutator_probs": mutator_probs}
        older = {name: parts for name, parts in older.items() if parts is not None}
        self.space_generator: Any = None
        if space_generator is not None or older:
            self.space_generator = SpaceGenerator.create(space_generator or "post-order-apply")
            vars(self.space_generator).update(older)
            self.space_generator._join(self)

    @property
    def sch_rules(self) -> Any:
        return self.space_generator.sch_rules

    @property
    def postprocs(self) -> Any:
        return self.space_generator.postprocs

    @property
    def mutator_probs(self) -> Any:
        return self.space_generator.mutator_probs

    def initialize(self) -> None:
        """Older releases of TVM need this call. Here the constructor has done it all."""

    def start(self, mod: PrimFunc | IRModule | None = None) -> Schedule:
        """An empty schedule of the program, with a seed of its own."""
        program = self.mod if mod is None else mod
        if program is None:
            raise ArgumentError("the TuneContext has no program")
        return Schedule(program, seed=self._random.getrandbits(62))

    def generate_design_space(self) -> list[Schedule]:
        """The program's sketches."""
        if self.mod is None or self.space_generator is None:
            raise ArgumentError("the TuneContext needs both `mod` and `space_generator`")
        return self.space_generator.generate_design_space(self.mod)

    def candidates(self, sketch: Schedule) -> Iterator[Schedule]:
        """Random candidates of a sketch, without end. They are postprocessed, and so compile."""
        space, trace, dropped = self.space_generator._space(), sketch.trace, 0
        while True:
            try:
                yield space.sample(self.start(), trace, self.target or "cpu")
                dropped = 0
            except ScheduleError:
                dropped += 1
                if dropped == _PATIENCE:
                    raise

    def clone(self) -> "TuneContext":
        return TuneContext(
            self.mod,
            target=self.target,
            space_generator=self.space_generator and self.space_generator.clone(),
            search_strategy=self.search_strategy,
            task_name=self.task_name,
            rand_state=self._random.getrandbits(31),
            num_threads=self.num_threads,
        )
