"""Makes sketches, and compares them with what is expected."""

import re
from collections.abc import Sequence
from typing import Any

from tilewright import _core
from tilewright._core import ArgumentError, IRModule, PrimFunc, Schedule, ScheduleError, Trace
from tilewright.meta_schedule._part import as_module
from tilewright.meta_schedule.schedule_rule import ScheduleRule
from tilewright.meta_schedule.space_generator import PostOrderApply
from tilewright.meta_schedule.tune_context import TuneContext
from tilewright.schedule.testing import verify_trace_roundtrip

Program = PrimFunc | IRModule
Decisions = Sequence[tuple[str, Any]]


def get_rules(kind: str, types: type | tuple[type, ...]) -> list[ScheduleRule]:
    """The default rules of a kind of space that are instances of `types`."""
    return [rule for rule in ScheduleRule.create(kind) if isinstance(rule, types)]


def generate_design_space(
    kind: str,
    mod: Program,
    target: Any,
    types: type | tuple[type, ...] | None,
    sch_rules: Sequence[ScheduleRule] | None = None,
) -> list[Schedule]:
    """The sketches from `get_rules(kind, types)`, or else from `sch_rules`."""
    if (types is None) == (sch_rules is None):
        raise ArgumentError("give either `types` or `sch_rules`")
    rules = get_rules(kind, types) if types is not None else sch_rules
    generator = PostOrderApply(sch_rules=rules, postprocs=[], mutator_probs={})
    return TuneContext(mod, target=target, space_generator=generator).generate_design_space()


def with_decisions(
    mod: Program, sketch: Schedule, decisions: Decisions, debug_mask: str = "all"
) -> Schedule | None:
    """Replays a sketch with the listed decisions. None unless each of its samplers takes one."""
    trace = sketch.trace
    samplers = [inst for inst in trace.insts if inst.kind.name.startswith("Sample")]
    if [inst.kind.name for inst in samplers] != [kind for kind, _ in decisions]:
        return None
    chosen = {inst: value for inst, (_, value) in zip(samplers, decisions, strict=True)}
    sch = Schedule(as_module(mod), debug_mask=debug_mask)
    Trace(trace.insts, chosen).apply_to_schedule(sch, remove_postproc=True)
    return sch


def _difference(first: Program, second: Program) -> str | None:
    a, b = (
        IRModule({name: f.without_attr("global_symbol") for name, f in mod.functions.items()})
        for mod in map(as_module, (first, second))
    )
    return _core.first_inequivalence(a, b)


def structural_equal_no_gs(mod1: Program, mod2: Program) -> bool:
    return _difference(mod1, mod2) is None


def check_sketches(
    mod: Program,
    sketches: Sequence[Schedule],
    expected_mods: Sequence[Program],
    expected_decisions: Sequence[Decisions],
    *,
    debug_mask: str = "all",
) -> None:
    """Asserts that each expected program is what a sketch of its own gives with its decisions."""
    assert len(sketches) == len(expected_mods), f"there are {len(sketches)} sketches"
    left = list(sketches)
    for number, pair in enumerate(zip(expected_mods, expected_decisions, strict=True)):
        expected, decisions = pair
        complaints = []
        for sketch in left:
            try:
                sch = with_decisions(mod, sketch, decisions, debug_mask)
            except ScheduleError as error:
                complaints.append(str(error))
                continue
            if sch is not None and (difference := _difference(sch.mod, expected)) is None:
                verify_trace_roundtrip(sch, as_module(mod), debug_mask=debug_mask)
                left.remove(sketch)
                break
            complaints.append(f"it differs at {difference}" if sch else "it has other samplers")
        else:
            raise AssertionError(f"no sketch gives program {number}: " + "; ".join(complaints))


def _in_todays_spelling(lines: Sequence[str]) -> tuple[str, ...]:
    """Leaves out the arguments that older releases did not print."""
    newer = (
        r", (preserve_unit_iters=True|disable_predication=False|index=-1|consumer_blocks=\[.*?\])"
    )
    text = re.sub(newer, "", "\n".join(lines)).replace("sch.get_block(", "sch.get_sblock(")
    return tuple(text.replace("preserve_unit_loops=1", "preserve_unit_loops=True").splitlines())


def check_trace(spaces: Sequence[Schedule], expected: Sequence[Sequence[str]]) -> None:
    """Asserts that the sketches' traces are these, apart from decisions and unused steps."""
    traces = [Trace(sch.trace.insts, {}).simplified(remove_postproc=True) for sch in spaces]
    actual = {_in_todays_spelling(trace.as_python()) for trace in traces}
    assert actual == set(map(_in_todays_spelling, expected)), "\n\n".join(map(str, traces))


def print_sketches(sketches: Sequence[Schedule]) -> None:
    for number, sch in enumerate(sketches):
        print(f"###### {number}")
        sch.show()
