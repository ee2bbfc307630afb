"""Applies the schedule tests' cases here and in TVM, and reports where the outcomes differ.

    python tests/differential/schedules.py PYTHON_WITH_TVM [CASE ...]

TVM runs in its own interpreter, and its printed programs are read by our parser. Where the programs
agree, each side must also get the same from the other's trace, as JSON. Naming cases prints both
programs. It fails if a difference is not one that the case explains.
"""

import contextlib
import difflib
import functools
import json
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python" / "schedule"))
from cases import CASES, INTRINSICS  # noqa: E402


def summary(message):
    lines = message.strip().splitlines() or [""]
    return lines[0] if "^" in lines[-1] else lines[-1]


def plain(number):
    """TVM's traces hold its own kinds of number."""
    return bool(number.value) if "bool" in repr(number) else number.value


def outcome(case, parse, api, trace=None):
    """The program and the trace after the case's steps, or after `trace`. Or else the error."""
    try:
        schedule = api.Schedule(parse(case.program))
        if trace:
            api.Trace.apply_json_to_schedule(json.loads(trace), schedule)
        else:
            exec(case.steps, case.names(schedule))
        result = {"script": schedule.mod["main"].script()}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {summary(str(error))}"}
    with contextlib.suppress(Exception):  # TVM cannot write every trace.
        result["trace"] = json.dumps(schedule.trace.as_json(), default=plain)
    return result


def serve():
    import tvm
    from tvm.script import tirx

    def parse(text):
        return tvm.script.from_source(text, extra_vars={"T": tirx})

    for name, (description, implementation) in INTRINSICS.items():
        tvm.s_tir.TensorIntrin.register(name, parse(description), parse(implementation))
    results = {}
    for name, our_trace in json.load(sys.stdin).items():
        run = functools.partial(outcome, CASES[name], parse, tvm.s_tir)
        own = run()
        results[name] = own, run(own.get("trace")), run(our_trace)
    print(json.dumps(results))


def difference(ours, theirs):
    from tilewright import _core, script

    if "error" in ours and "error" in theirs:
        return None
    if "error" in ours or "error" in theirs:
        return (
            f"only {'we refuse' if 'error' in ours else 'TVM refuses'}: {(ours | theirs)['error']}"
        )
    a, b = (script.from_source(side["script"]) for side in (ours, theirs))
    blocks = [[part.split('"')[0] for part in str(f).split('sblock("')[1:]] for f in (a, b)]
    if blocks[0] != blocks[1]:
        return f"the blocks are {blocks[0]}, not {blocks[1]}"
    return _core.first_inequivalence(a, b)


def compare(python, chosen):
    import tilewright as tw

    names = chosen or list(CASES)
    for name, texts in INTRINSICS.items():
        tw.schedule.TensorIntrin.register(name, *map(tw.script.from_source, texts))

    def run(name, trace=None):
        return outcome(CASES[name], tw.script.from_source, tw.schedule, trace)

    all_ours = {name: run(name) for name in names}
    traces = json.dumps({name: it.get("trace") for name, it in all_ours.items()})
    served = subprocess.check_output([python, "-E", __file__, "--serve"], input=traces, text=True)
    unexplained = exchanged = 0
    for name, (theirs, their_replay, ours_in_tvm) in json.loads(served).items():
        ours = all_ours[name]
        try:
            found = difference(ours, theirs)
        except tw.Error as error:
            found = f"TVM's program is malformed: {error}"
        if not found and "trace" in theirs and "error" not in their_replay:
            exchanged += 1
            for whose, replayed in {
                "our": ours_in_tvm,
                "TVM's": run(name, theirs["trace"]),
            }.items():
                if problem := replayed.get("error") or difference(ours, replayed):
                    found = f"{whose} trace does not carry over: {problem}"
        if bool(found) != bool(CASES[name].differs):
            unexplained += 1
            print(f"{name}: {found or 'no difference, though the case expects one'}")
        if chosen:
            texts = [side.get("script", "").splitlines() for side in (ours, theirs)]
            print("\n".join(difflib.unified_diff(*texts, "ours", "TVM", n=1, lineterm="")))
    known = sum(bool(CASES[name].differs) for name in names)
    print(f"{len(names)} cases, {known} known differences, {unexplained} unexplained")
    print(f"{exchanged} traces were exchanged")
    return bool(unexplained)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(serve() if sys.argv[1] == "--serve" else compare(sys.argv[1], sys.argv[2:]))
