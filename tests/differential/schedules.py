"""Applies the schedule tests' cases here and in TVM, and reports where the outcomes differ.

    python tests/differential/schedules.py PYTHON_WITH_TVM [CASE ...]

TVM runs in its own interpreter, and its printed programs are read by our parser. Naming cases
prints both programs. It fails if a difference is not one that the case explains.
"""

import difflib
import json
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python" / "schedule"))
from cases import CASES  # noqa: E402


def summary(message):
    lines = message.strip().splitlines() or [""]
    return lines[0] if "^" in lines[-1] else lines[-1]


def outcome(case, parse, schedule_type):
    """The scheduled program's text, or else the error."""
    try:
        schedule = schedule_type(parse(case.program))
        exec(case.steps, case.names(schedule))
        return {"script": schedule.mod["main"].script()}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {summary(str(error))}"}


def serve(names):
    import tvm
    from tvm.script import tirx

    def parse(text):
        return tvm.script.from_source(text, extra_vars={"T": tirx})

    print(json.dumps({name: outcome(CASES[name], parse, tvm.s_tir.Schedule) for name in names}))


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
    served = subprocess.check_output([python, "-E", __file__, "--serve", *names], text=True)
    unexplained = 0
    for name, theirs in json.loads(served).items():
        ours = outcome(CASES[name], tw.script.from_source, tw.Schedule)
        try:
            found = difference(ours, theirs)
        except tw.Error as error:
            found = f"TVM's program is malformed: {error}"
        if bool(found) != bool(CASES[name].differs):
            unexplained += 1
            print(f"{name}: {found or 'no difference, though the case expects one'}")
        if chosen:
            texts = [side.get("script", "").splitlines() for side in (ours, theirs)]
            print("\n".join(difflib.unified_diff(*texts, "ours", "TVM", n=1, lineterm="")))
    known = sum(bool(CASES[name].differs) for name in names)
    print(f"{len(names)} cases, {known} known differences, {unexplained} unexplained")
    return bool(unexplained)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(
        serve(sys.argv[2:]) if sys.argv[1] == "--serve" else compare(sys.argv[1], sys.argv[2:])
    )
