"""Tuning on many machines, through Ray."""

import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import _core
from tilewright._core import ArgumentError, RunError

_POLL_SECONDS = 0.05


class _Worker:
    """An actor that has one GPU, or all of one node's processors, to itself."""

    def start(self, job: bytes, threads: int) -> str:
        """Returns why this machine cannot take the job, if it cannot."""
        if threads:
            os.environ["TILEWRIGHT_NUM_THREADS"] = str(threads)
        try:
            self._measurer = _core.RemoteMeasurer(job)
        except _core.Error as error:
            return str(error)
        return ""

    def answer(self, request: bytes) -> bytes:
        return self._measurer.answer(request)


class _Fleet:
    """The workers of one search."""

    def __init__(self, ray: Any, workers: dict[Any, str], shares_processors: bool) -> None:
        self._ray = ray
        self._workers = workers  # With the names of their nodes.
        self.width = len(workers)
        self.shares_processors = shares_processors

    def ask(self, requests: Sequence[bytes], poll: Callable[[], None]) -> list[bytes]:
        """A request whose worker is lost goes to another."""
        waiting, idle = deque(range(len(requests))), list(self._workers)
        running: dict[Any, tuple[int, Any]] = {}
        answers = [b""] * len(requests)
        while waiting or running:
            while waiting and idle:
                position, worker = waiting.popleft(), idle.pop()
                running[worker.answer.remote(requests[position])] = position, worker
            poll()
            for done in self._ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
                position, worker = running.pop(done)
                try:
                    answers[position] = self._ray.get(done)
                    idle.append(worker)
                except self._ray.exceptions.RayError as error:
                    self._drop(worker, error)
                    waiting.append(position)
        return answers

    def _drop(self, worker: Any, error: Exception) -> None:
        self._ray.kill(worker)
        loss = f"the worker on {self._workers.pop(worker)} was lost ({_cause(error)})"
        if not self._workers:
            raise RunError(f"{loss}, and it was the last")
        warnings.warn(f"{loss}; the search goes on without it", RuntimeWarning, stacklevel=2)

    def close(self) -> None:
        for worker in self._workers:
            self._ray.kill(worker)


def _cause(error: Exception) -> str:
    return str(getattr(error, "cause", None) or error).strip().splitlines()[0]


class RayRunner:
    """Measures candidates on a Ray cluster: `tw.tune(func, runner=tw.RayRunner())`.

    `address` is as for `ray.init`, which is called unless it has been. Each node with the target's
    hardware and this build of Tilewright times one candidate at a time, or one on each GPU. A node
    that is not free within `timeout` seconds is left out. `max_workers` leaves the rest to others.
    """

    def __init__(
        self, address: str | None = None, timeout: float = 60, max_workers: int | None = None
    ) -> None:
        if not timeout > 0 or (max_workers is not None and max_workers < 1):
            raise ArgumentError("`timeout` and `max_workers` must be positive")
        self.address, self.timeout, self.max_workers = address, timeout, max_workers

    def _connect(self) -> Any:
        import socket

        try:
            import ray
        except ImportError:
            raise RunError('RayRunner needs Ray: run `pip install "tilewright[ray]"`') from None
        try:
            host, _, port = (self.address or "").rpartition("/")[2].rpartition(":")
            if port.isdigit() and not ray.is_initialized():
                # Ray itself would go on trying for many minutes.
                socket.create_connection((host.strip("[]"), int(port)), self.timeout).close()
            if not ray.is_initialized():
                ray.init(self.address)
        except (OSError, ValueError, OverflowError) as error:
            raise RunError(f"cannot reach the Ray cluster at {self.address}: {error}") from None
        return ray

    def _start(self, job: bytes, hardware: str, threads: int) -> _Fleet:
        """`threads` is 0 for a GPU."""
        ray = self._connect()
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        stored_job, actor = ray.put(job), ray.remote(_Worker)
        problems, starting = [], {}
        for node in (node for node in ray.nodes() if node["Alive"]):
            name = f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"
            cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
            count = int(cpus >= threads) if threads else gpus
            if count == 0:
                problems.append(f"{name}: it has {cpus} processors and {gpus} GPUs")
            for _ in range(count):
                worker = actor.options(
                    num_cpus=cpus if threads else 0,
                    num_gpus=0 if threads else 1,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                ).remote()
                is_here = node["NodeManagerHostname"] == os.uname().nodename
                starting[worker.start.remote(stored_job, threads)] = worker, name, is_here

        workers: dict[Any, str] = {}
        shares_processors = False
        began = time.monotonic()
        deadline = began + self.timeout
        while starting and len(workers) != self.max_workers:
            ready = ray.wait(list(starting), timeout=max(deadline - time.monotonic(), 0))[0]
            if not ready:
                break
            worker, name, is_here = starting.pop(ready[0])
            try:
                problem = ray.get(ready[0])
            except ray.exceptions.RayError as error:
                problem = _cause(error)
            if problem:
                problems.append(f"{name}: {problem}")
                ray.kill(worker)
                continue
            workers[worker] = name
            shares_processors |= is_here and threads > 0
            # Once one is ready, the others get as long again, and are then taken to be busy.
            deadline = min(deadline, 2 * time.monotonic() - began + 2)
        for worker, name, _ in starting.values():
            problems.append(f"{name}: it was not free within {self.timeout:g} s")
            ray.kill(worker)
        if not workers:
            raise RunError("\n  ".join([f"no node can measure for {hardware}:", *problems]))
        return _Fleet(ray, workers, shares_processors)
