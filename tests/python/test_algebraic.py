"""`algebraic=True`: what it allows, what it reports, and whom its results are served to."""

import json
import pickle
import subprocess
from pathlib import Path

import faulty
import numpy as np
import pytest

import tilewright as tw
from tilewright import te, workloads

COMMAND = Path(tw.__file__).with_name("tilewright")
MATMUL = te.create_prim_func(workloads.matmul(24, 40, 32))


def test_only_a_kernel_that_may_use_algebra_has_an_error():
    assert tw.compile(MATMUL).error is None
    assert tw.tune(MATMUL, trials=2).error is None
    for kernel in (tw.compile(MATMUL, algebraic=True), tw.tune(MATMUL, trials=2, algebraic=True)):
        assert 1e-8 < kernel.error < 1e-6
        assert pickle.loads(pickle.dumps(kernel)).error == kernel.error


def test_the_error_is_in_the_summary_and_the_report(tmp_path):
    kernel = tw.tune(MATMUL, trials=2, algebraic=True)
    assert f"{kernel.error:.1e} of the largest output" in repr(kernel.summary)
    kernel.report(tmp_path / "report.html")
    assert f"<b>{kernel.error:.1e}</b>error against" in (tmp_path / "report.html").read_text()


def test_the_command_reports_the_error(tmp_path):
    (tmp_path / "p.py").write_text(MATMUL.script())

    def run(*words):
        return subprocess.run([COMMAND, *words], cwd=tmp_path, capture_output=True, text=True)

    tuned = run("tune", "p.py", "--trials", "2", "--algebraic", "--json")
    assert 0 < json.loads(tuned.stdout)["error"] < 1e-6
    assert "error against float64" in run("show", "p.py", "--algebraic").stderr
    assert "error" not in run("show", "p.py").stderr
    assert ", algebraic" in run("db", "list").stdout


def off_by(share):
    return f"for i in range(16):\n    B[i] = (A[i] + 1) * T.float32({1 + share})"


def tune_among(bodies, **options):
    space = faulty.space_of(bodies)
    (kernel,) = tw.tuning.search(
        faulty.PROGRAM, "cpu", None, rules=space, is_confined=True, trials=4, **options
    ).values()
    return kernel


def test_a_looser_result_is_kept_for_those_who_asked():
    with pytest.raises(tw.RunError, match="wrong value"):
        tune_among({"loose": off_by(1e-4)})
    assert tune_among({"loose": off_by(1e-4)}, algebraic=True).error == pytest.approx(
        1e-4, rel=0.01
    )
    assert "faulty_loose" in tw.compile(faulty.PROGRAM, algebraic=True).trace

    a = np.linspace(1, 2, 64, dtype="float32")
    np.testing.assert_array_equal(tw.compile(faulty.PROGRAM)(a), a + 1)


@pytest.mark.parametrize("body", [off_by(1e-3), "for i in range(15):\n    B[i] = A[i] + 1"])
def test_algebra_excuses_no_fault(body):
    with pytest.raises(tw.RunError, match="wrong value"):
        tune_among({"bad": body}, algebraic=True)
