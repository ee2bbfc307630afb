"""Tuning through Ray, on two nodes that share this machine's loopback interface."""

import os
import socket
import sys

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, workloads

# With these, Ray neither looks for the machine's outer address nor reports on its use.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
ray = pytest.importorskip("ray")
MATMUL = te.create_prim_func(workloads.matmul(97, 83, 5))
TARGET = "llvm -num-cores=1"


def test_an_unreachable_cluster():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        runner = tw.RayRunner(f"127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(tw.RunError, match="cannot reach the Ray cluster.*refused"):
            tw.tune(MATMUL, runner=runner, progress=False)


def test_two_nodes_of_which_one_dies(monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    node = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1"}
    node["object_store_memory"] = 80 << 20
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        victims = [cluster.add_node(**node)]
        runner = tw.RayRunner(cluster.address)

        def kill_one(state):
            if state.trials >= 8 and victims:
                assert ray.available_resources().get("CPU", 0) == 0
                cluster.remove_node(victims.pop(), allow_graceful=False)

        with pytest.warns(RuntimeWarning, match="was lost"):
            kernel = tw.tune(MATMUL, TARGET, trials=30, runner=runner, progress=kill_one)
        assert kernel.summary.trials == 30 and not kernel.summary.rejected
        a, b = (np.ones(it.shape, "float32") for it in kernel.parameters[:2])
        np.testing.assert_array_equal(kernel(a, b), a @ b)

        for target, cause in {
            "cuda -arch=sm_80": "1 processors and 0 GPUs",
            "llvm -num-cores=1 -mcpu=nocona": r"no node can measure for nocona[\s\S]*: it has ",
        }.items():
            with pytest.raises(tw.RunError, match=cause):
                tw.tune(MATMUL, target, runner=runner, progress=False)
    finally:
        ray.shutdown()
        cluster.shutdown()
