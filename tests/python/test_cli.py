"""The `tilewright` command."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

COMMAND = Path(tw.__file__).with_name("tilewright")
PROGRAM = """
@T.prim_func
def axpy(by: T.float32, x: T.handle, y: T.handle):
    n = T.int32()
    X = T.match_buffer(x, (n, 3), "float32")
    Y = T.match_buffer(y, (n, 3), "float32")
    for i, j in T.grid(n, 3):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] += by * X[vi, vj]
"""
X = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("axpy.py").write_text(PROGRAM)
    np.save("x.npy", X)
    return lambda line: subprocess.run([COMMAND, *line.split()], capture_output=True, text=True)


@pytest.mark.parametrize("how", ["-i", "--interpret -i", "--tune 0.2 -i", "--constant"])
def test_run(run, how):
    done = run(f"run axpy.py {how} X=x.npy -i by=2.5 -o Y=y.npy")
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load("y.npy"), 2.5 * X)


def test_run_updates_an_input_in_fortran_order(run):
    np.save("y.npy", np.asfortranarray(X))
    run("run axpy.py -i X=x.npy -i by=-3 -i Y=y.npy -o Y=y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -2 * X)


def test_tune(run):
    done = run("tune axpy.py --trials 2 -i X=x.npy")
    assert "def apply_trace" in done.stdout
    assert "untuned" in done.stderr


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("", "@T.prim_func"),
        ("--trace", "apply_trace"),
        ("--lowered", "for "),
        ("--assembly", "ret"),
    ],
)
def test_show(run, option, text):
    assert text in run(f"show axpy.py {option}").stdout


def test_doctor(run):
    done = run("doctor")
    assert done.returncode == 0, done.stdout
    assert f"threads     {tw.thread_count()}" in done.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show nowhere.py", "nowhere.py"),
        ("show broken.py", "broken.py:3:"),
        ("show axpy.py --function gemm", "no function `gemm`"),
        ("run axpy.py -i by=1 -o Y=y.npy", "needs -i X="),
        ("run axpy.py -i by=1 -i X=x.npy", "needs -o Y="),
        ("run axpy.py -i by=1 -i X=x.npy -o Y=y.npy -o X=z.npy", "`X` is not an output"),
        ("run axpy.py -i by=1 -i Z=x.npy -o Y=y.npy", "`Z` is not a parameter"),
        ("run axpy.py -i by -o Y=y.npy", "NAME=VALUE"),
        ("run axpy.py -i by=1 -i X=axpy.py -o Y=y.npy", "axpy.py: it is not a .npy file"),
        ("run axpy.py -i by=1 -i X=short.npy -o Y=y.npy", "short.npy: it is cut short"),
        ("run axpy.py -i by=1 -i X=wide.npy -o Y=y.npy", "`X` must have dtype float32"),
        ("run axpy.py -i by=1 -i X=x.npy -o Y=missing/y.npy", "cannot write missing/y.npy"),
    ],
)
def test_an_error_names_its_cause(run, line, message):
    Path("broken.py").write_text("@T.prim_func\ndef f(A: T.Buffer((1,))):\n    A[0] = unknown\n")
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("wide.npy", X.astype("float64"))
    done = run(line)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert not Path("y.npy").exists()


def test_a_wrong_command_line(run):
    assert run("tune").returncode == 2
    assert run("show axpy.py --trace --assembly").returncode == 2


def test_every_command_can_answer_in_json(run):
    def answer(line):
        done = run(f"{line} --json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    tuned = answer("tune axpy.py --trials 2 --report page.html")
    assert tuned["trials"] >= 1 and tuned["best_time"] > 0 and "apply_trace" in tuned["trace"]
    assert "<svg" in Path("page.html").read_text()
    timed = answer("bench axpy.py --seconds 0.01 -i X=x.npy")
    assert timed["bytes"] == 2 * X.nbytes + 4 and timed["share_of_ceiling"] > 0
    assert answer("export axpy.py -o lib/axpy --no-shared") == {
        "files": ["lib/axpy.h", "lib/libaxpy.a"]
    }
    assert answer("run axpy.py -i by=1 -i X=x.npy -o Y=y.npy") == {"files": ["y.npy"]}
    assert "def axpy" in answer("show axpy.py")["script"]
    assert answer("doctor")["cpu"] == "works"
