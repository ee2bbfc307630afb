"""Runs the Python examples of the README and the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]


def examples_of(text):
    """The page with all else blanked out, so that a traceback gives the page's line numbers."""
    code = ""
    for example in EXAMPLE.finditer(text):
        code += "\n" * (text.count("\n", 0, example.start(1)) - code.count("\n")) + example[1]
    return code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(examples_of(page.read_text()))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    paths = [str(Path(entry).absolute()) for entry in sys.path]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
