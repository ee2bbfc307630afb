"""Runs the GPU tests on the installed package, on all cores, and writes a report.

pip install "dist/tilewright-*.whl[cuda]" pytest pytest-xdist hypothesis ml_dtypes
python tests/gpu_report.py [--sanitizer memcheck] [--output FILE] [pytest's options]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tilewright as tw

ROOT = Path(__file__).parents[1]
TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--sanitizer", choices=TOOLS, help="then run under compute-sanitizer")
    options, rest = parser.parse_known_args()
    tw.cuda.device()  # If there is none, this says what is missing.

    has_paths = any(Path(word.partition("::")[0]).exists() for word in rest)
    tests = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short"]
    tests += [*([] if has_paths else [ROOT / "tests/python/gpu"]), *rest]
    steps = {
        "Machine": [Path(tw.__file__).with_name("tilewright"), "doctor"],
        "Tests": [*tests, "-p", "xdist.plugin", f"-n{min(len(os.sched_getaffinity(0)), 16)}"],
    }
    if options.sanitizer:
        # It watches one process, which finds its kernels in the cache that the first run filled.
        # Errors that the driver returns are the tests' affair: some are asked for.
        tool = ["compute-sanitizer", "--tool", options.sanitizer, "--error-exitcode", "1"]
        tool += ["--report-api-errors", "no", "--target-processes", "application-only"]
        steps[f"Tests under {options.sanitizer}"] = [*tool, *tests]

    has_failed = False
    with tempfile.TemporaryDirectory() as cache, options.output.open("w") as report:

        def say(text):
            for stream in (report, sys.stdout):
                print(text, end="", file=stream, flush=True)

        settings = {"TILEWRIGHT_CACHE": cache, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        settings |= {"PYTHONUNBUFFERED": "1", **os.environ}
        for title, words in steps.items():
            say(f"## {title}\n\n")
            start = time.monotonic()
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(words, env=settings, **pipes) as step:
                while piece := step.stdout.read1():
                    say(piece.decode(errors="replace"))
            has_failed |= step.returncode != 0
            verdict = "Failed" if step.returncode else "Passed"
            say(f"\n{verdict} in {time.monotonic() - start:.0f} s\n\n")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
