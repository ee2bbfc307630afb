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


def capture(*words):
    done = subprocess.run(
        words, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("gpu-report.txt"))
    parser.add_argument("--sanitizer", choices=TOOLS, help="run under compute-sanitizer")
    options, rest = parser.parse_known_args()
    if not tw.cuda.device_count():
        tw.cuda.device()  # It says what is missing.

    start = time.monotonic()
    workers = min(len(os.sched_getaffinity(0)), 16)
    paths = (
        [] if any(Path(word.partition("::")[0]).exists() for word in rest) else ["tests/python/gpu"]
    )
    tests = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-rfEs",
        "--tb=short",
        f"-n{workers}",
        *paths,
        *rest,
    ]
    sections = {"Machine": capture(Path(tw.__file__).with_name("tilewright"), "doctor")[1]}
    with tempfile.TemporaryDirectory() as logs:
        if options.sanitizer:
            # Errors that the driver returns are the tests' affair: some are asked for.
            tool = [f"--tool={options.sanitizer}", "--report-api-errors=no"]
            tests = ["compute-sanitizer", *tool, f"--log-file={logs}/%p", *tests]
        status, sections["Tests"] = capture(*tests)
        if options.sanitizer:
            text = "".join(log.read_text() for log in sorted(Path(logs).iterdir()))
            sections[f"compute-sanitizer's {options.sanitizer}"] = text
            summaries = [line for line in text.splitlines() if "SUMMARY" in line]
            status = status or not summaries or not all("SUMMARY: 0 " in s for s in summaries)
    verdict = f"{'Failed' if status else 'Passed'} in {time.monotonic() - start:.0f} s"
    report = "".join(f"## {title}\n\n{text}\n" for title, text in sections.items()) + verdict
    options.output.write_text(report + "\n")
    print(report)
    return int(bool(status))


if __name__ == "__main__":
    sys.exit(main())
