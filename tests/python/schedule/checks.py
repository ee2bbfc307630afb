"""What every scheduled program must satisfy."""

import numpy as np

import tilewright as tw
from tilewright import _core
from tilewright.schedule.testing import verify_trace_roundtrip

SYMBOLS = {"m": 7, "n": 9}


def run(func, compiled=False):
    """The parameters after a run on distinct signed values. Outputs start with such values too."""
    rng = np.random.default_rng(0)
    arrays = []
    for buffer in func.buffer_map.values():
        shape = [SYMBOLS.get(str(extent)) or int(extent) for extent in buffer.shape]
        scale = 1 if buffer.dtype.startswith("float") else 50
        arrays.append((rng.standard_normal(shape) * scale).astype(np.float64).astype(buffer.dtype))
    if compiled:
        tw.compile(func, schedule="none")(*arrays)
    else:
        tw.interpret(func, *arrays)
    return arrays


def check(schedule, original):
    """It computes the same values, parses back from its text, and replays from its trace."""
    func = schedule.mod["main"]
    assert _core.first_difference(func, original) is not None, "the steps changed nothing"
    for compiled in {False, "T.thread_binding" not in func.script()}:
        for actual, expected in zip(run(func, compiled), run(original), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=False)
    assert _core.first_difference(tw.script.from_source(func.script()), func) is None
    verify_trace_roundtrip(schedule, original, text_format=["json", "python"])
