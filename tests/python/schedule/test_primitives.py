"""Each case either keeps the program's values, or is refused and leaves no mark."""

import pytest
from cases import CASES, INTRINSICS
from checks import check

import tilewright as tw

for name, texts in INTRINSICS.items():
    tw.schedule.TensorIntrin.register(name, *map(tw.script.from_source, texts))


def start(case):
    func = tw.script.from_source(case.program)
    schedule = tw.Schedule(func, debug_mask="all")
    return func, schedule, case.names(schedule)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.refusal])
def test_accepted(name):
    func, schedule, names = start(CASES[name])
    exec(CASES[name].steps, names)
    check(schedule, func)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.refusal])
def test_refused(name):
    _, schedule, names = start(CASES[name])
    earlier, _, last = CASES[name].steps.rpartition("; ")
    exec(earlier, names)
    module, trace = schedule.mod, str(schedule.trace)
    with pytest.raises(tw.ScheduleError, match=CASES[name].refusal):
        exec(last, names)
    assert schedule.mod.same_as(module)
    assert str(schedule.trace) == trace
