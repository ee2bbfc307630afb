"""Assertions for tests of schedules."""

import json
from collections.abc import Sequence

from tilewright import _core
from tilewright._core import IRModule, PrimFunc, Schedule, Trace


def assert_structural_equal_ignore_global_symbol(func1: PrimFunc, func2: PrimFunc) -> None:
    """Raises ValueError unless the two are the same program, however their indices are written."""
    difference = _core.first_inequivalence(
        func1.without_attr("global_symbol"), func2.without_attr("global_symbol")
    )
    if difference is not None:
        raise ValueError(f"the programs differ at {difference}:\n{func1}\n\n{func2}")


def _symbols(mod: IRModule) -> dict[str, object]:
    """The symbolic extents of the parameters, which a printed trace may name."""
    buffers = [buffer for _, func in mod.functions_items() for buffer in func.buffer_map.values()]
    extents = [extent for buffer in buffers for extent in buffer.shape]
    return {extent.name: extent for extent in extents if isinstance(extent, _core.Var)}


def verify_trace_roundtrip(
    sch: Schedule,
    mod: PrimFunc | IRModule,
    *,
    debug_mask: str | int = "all",
    text_format: str | Sequence[str] = "json",
) -> Schedule:
    """Replays the trace of `sch` on `mod` from its text, and checks that both come out the same.

    The "python" format executes the printed trace. Returns the last replay.
    """
    replayed = sch
    for form in [text_format] if isinstance(text_format, str) else text_format:
        replayed = Schedule(mod, debug_mask=debug_mask)
        if form == "json":
            Trace.apply_json_to_schedule(json.dumps(sch.trace.as_json()), replayed)
        elif form == "python":
            from tilewright.script import tirx

            names = _symbols(replayed.mod) | {
                "sch": replayed,
                "T": tirx,
                "IndexMap": _core.IndexMap,
            }
            exec("\n".join(sch.trace.as_python()), names)
        else:
            raise ValueError(f'text_format is {form!r}, but must be "json" or "python"')
        difference = _core.first_inequivalence(sch.mod, replayed.mod)
        if difference is not None:
            raise ValueError(f"the program replayed from {form} differs at {difference}")
        if replayed.trace.as_python() != sch.trace.as_python():
            raise ValueError(f"the trace replayed from {form} differs:\n{replayed.trace}")
    return replayed
