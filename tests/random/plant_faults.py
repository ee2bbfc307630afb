"""Removes one legality check at a time, and counts the random schedules that it takes to notice.

It edits the sources in place, rebuilds ./build, and puts them back.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 20_000

# What goes wrong, the file under src, the text there, and its replacement.
FAULTS = [
    (
        "`reorder` ignores dependences",
        "schedule/reorder.cc",
        "require_permutable(band, order);",
        "(void)require_permutable;",
    ),
    (
        "`reverse_compute_at` may lose or add instances",
        "schedule/compute_at.cc",
        "if (!runs_every_instance(moved, block_) ||",
        "if (false &&",
    ),
    (
        "`compute_inline` reads an input that is overwritten later",
        "schedule/inline.cc",
        "require_settled_inputs(flow, stage);",
        "",
    ),
    (
        "`cache_write` copies back what was never written",
        "schedule/cache.cc",
        "if (!flow.is_temporary(buffer) &&\n      !is_self_contained",
        "if (false &&\n      !is_self_contained",
    ),
    (
        "Any two iterations count as independent",
        "arith/dependence.cc",
        "have_one_owner(analyzer, distinct, loop)",
        "true",
    ),
    (
        "Lowering moves a temporary into a loop that carries it",
        "lower/homes.cc",
        "while (depth > home.depth && !reads_are_covered(",
        "while (false && !reads_are_covered(",
    ),
]


def build() -> None:
    command = ["cmake", "--build", ROOT / "build", "--target", "random_schedules"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def schedules_until_found(path: Path, old: str, new: str) -> int | None:
    original = path.read_text()
    if old not in original:
        sys.exit(f"{path} no longer holds `{old}`")
    try:
        path.write_text(original.replace(old, new, 1))
        build()
    finally:
        path.write_text(original)
    command = [ROOT / "build/tests/random/random_schedules", f"--count={LIMIT}", "--no-rules"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    found = re.search(r"FAILED --seed (\d+)", output)
    return int(found[1]) + 1 if found else None


def main() -> None:
    """The arguments choose faults by position. With none, all are planted."""
    counts = []
    for name, file, old, new in [FAULTS[int(i)] for i in sys.argv[1:]] or FAULTS:
        counts.append(schedules_until_found(ROOT / "src" / file, old, new))
        print(f"| {name} | {counts[-1] or f'not found in {LIMIT}'} |", flush=True)
    build()
    sys.exit(None in counts)


if __name__ == "__main__":
    main()
