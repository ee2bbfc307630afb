"""The search: what it does with bad candidates, and how it spends its budget."""

from collections import Counter

import numpy as np
import pytest
from faulty import PROGRAM, space_of

import tilewright as tw
from tilewright import meta_schedule as ms
from tilewright import te, workloads

GOOD = "for i in range(16):\n    B[i] = A[i] + 1"
FAULTS = {
    "crash": 'T.call_extern("void", "abort")',
    "timeout": 'T.call_extern("int32", "pause")',
    "error": "X = T.alloc_buffer((1 << 44,))\n"
    'T.call_extern("handle", "memset", X.data, 1, T.int64(1 << 46))',
    "wrong value": GOOD.replace("16", "15"),
    "not compiled": 'for i in T.thread_binding(16, "threadIdx.x"):\n    B[i] = A[i] + 1',
}


def test_each_fault_is_recorded_and_skipped():
    space = space_of(FAULTS | {"good": GOOD})
    options = {"rules": space, "trials": 20, "keeps_all": True}
    (kernel,) = tw.tuning.search(PROGRAM, "cpu", None, **options).values()
    assert kernel.summary.rejected == dict.fromkeys(FAULTS, 1)
    assert "1 crash" in str(kernel.summary) and "untuned" in str(kernel.summary)
    details = {trial.failure: trial.detail for trial in kernel.summary.history}
    assert "memory" in details["error"] and "was not written" in details["wrong value"]
    stored = {record.failure.partition(":")[0] for record in tw.Database().records()}
    assert stored == {"", *FAULTS} - {"not compiled"}

    a, b = np.arange(64, dtype="float32"), np.zeros(64, "float32")
    for each in (kernel, tw.compile(PROGRAM)):
        each(a, b)
        np.testing.assert_array_equal(b, a + 1)
    again = tw.tune(PROGRAM, trials=5, rules=space_of({"crash": FAULTS["crash"]}))
    assert again.summary.rejected == {"failed before": 1}


def test_with_no_good_candidate_the_search_says_why():
    space = space_of({"crash": FAULTS["crash"]})
    with pytest.raises(tw.RunError, match="of 1 tried; the last failure was crash: Aborted"):
        ms.tune_tir(PROGRAM, "cpu", max_trials_global=9, database="memory", space=space)


def test_a_slower_space_loses_to_the_untuned_kernel():
    slow = space_of({"slow": 'T.call_extern("int32", "usleep", 100)\n' + GOOD})
    kernel = tw.tune(PROGRAM, trials=3, rules=slow)
    assert kernel.script() == tw.compile(PROGRAM, database=False).script()
    assert [trial.origin for trial in kernel.summary.history] == ["model", "sample"]


def test_tvms_rules_sample_and_then_mutate():
    kernel = tw.tune(te.create_prim_func(workloads.matmul(16, 16, 16)), trials=30, rules="tvm")
    history = kernel.summary.history
    assert Counter(trial.origin for trial in history).keys() == {"model", "sample", "mutation"}
    assert len(history) == kernel.summary.trials == 30
    assert [trial.at for trial in history] == sorted(trial.at for trial in history)


def test_the_slow_function_gets_the_trials():
    sizes = {"large": (192, 200, 208), "small": (4, 8, 4)}
    funcs = {name: te.create_prim_func(workloads.matmul(*size)) for name, size in sizes.items()}
    module = tw.IRModule({name: f.with_attr("global_symbol", name) for name, f in funcs.items()})
    kernels = tw.tune_all(module, trials=12)
    assert {name: k.summary.trials for name, k in kernels.items()} == {"large": 11, "small": 1}
    assert tw.compile(funcs["large"]).trace == kernels["large"].trace.replace('"large"', '"main"')
