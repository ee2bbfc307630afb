"""The Python front door to tuning: its options, progress and interruption."""

import ctypes
import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, workloads
from tilewright.script import tir as T

MATMUL = te.create_prim_func(workloads.matmul(24, 40, 32))


def workers():
    children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
    return [pid for pid in children if "tilewright" in open(f"/proc/{pid}/comm").read()]


def test_progress_and_summary():
    states = []
    b = np.random.default_rng(0).uniform(-1, 1, (32, 40)).astype("float32")
    kernel = tw.tune(MATMUL, trials=4, constants={"B": b}, progress=states.append)
    assert 1 <= states[-1].trials <= kernel.summary.trials <= 4
    assert kernel.summary.flops == 2 * 24 * 40 * 32
    assert not workers()

    a, c = np.eye(24, 32, dtype="float32"), np.empty((24, 40), "float32")
    kernel(a, c)
    np.testing.assert_array_equal(c, b[:24])


def test_ctrl_c_ends_the_search_and_its_worker():
    def interrupt(state):
        if workers():
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tw.tune(MATMUL, seconds=60, progress=interrupt)
    assert not workers()


def test_the_worker_dies_with_its_parent():
    code = """
import os, signal
import tilewright as tw
from tilewright import te, workloads

def die(state):
    if state.best_time:
        os.kill(os.getpid(), signal.SIGKILL)

tw.tune(te.create_prim_func(workloads.matmul(24, 40, 32)), progress=die)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        assert parent.wait() == -signal.SIGKILL
        # The worker inherited the pipe, which ends only once it has gone too.
        assert select.select([parent.stdout], [], [], 20)[0]
        assert parent.stdout.read() == b""


def test_the_worker_finds_a_library_that_the_user_loaded():
    library = ctypes.CDLL("libzstd.so.1", ctypes.RTLD_GLOBAL)

    @T.prim_func
    def version() -> T.int32:
        return T.call_extern("int32", "ZSTD_versionNumber")

    assert tw.tune(version, trials=1)() == library.ZSTD_versionNumber()


def test_no_bar_is_drawn_without_a_terminal(capsys):
    assert tw.tune(MATMUL, trials=2).summary.trials >= 1
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tw.compile("matmul"), "must be a PrimFunc or an IRModule, not str"),
        (lambda: tw.compile(MATMUL, schedule="best"), '`schedule` must be "auto" or "none"'),
        (lambda: tw.compile(MATMUL, constants=[1]), "`constants` must map the names"),
        (lambda: tw.tune(MATMUL, inputs={"Q": 1}), "`Q` is not a parameter"),
        (lambda: tw.tune(MATMUL, inputs={"A": np.zeros(3)}), "`A` must have dtype float32"),
    ],
)
def test_a_wrong_option_is_named(call, message):
    with pytest.raises(tw.ArgumentError, match=message):
        call()
