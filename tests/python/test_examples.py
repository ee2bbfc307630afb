"""Each example checks its own results."""

import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("tasks/*.py")), ids=lambda path: path.stem)
def test_task(path, capsys):
    if "torch" in path.stem:
        pytest.importorskip("torch")
    runpy.run_path(str(path))
    assert "is right" in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_cmake_project_outside_the_tree(tmp_path):
    prefix = Path(tw.__file__).parents[1]
    if (prefix.parent / "CMakeCache.txt").exists():
        subprocess.run(["cmake", "--install", prefix.parent, "--prefix", tmp_path], check=True)
        prefix = tmp_path
    source, build = shutil.copytree(EXAMPLES / "cpp", tmp_path / "project"), tmp_path / "build"
    subprocess.run(
        ["cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)
    assert "trial" in subprocess.check_output(build / "matvec", text=True)
