"""Times contenders in turn, so that drift in the machine's speed favours none."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial


@dataclass
class Elsewhere:
    """A contender in another process, where `timed` is run for so many seconds."""

    timed: Callable[[float], float]


Contender = Callable[[], object] | Elsewhere

IDLE_WINDOW = 0.01
WARM_UP = 0.01


def wait_until_idle() -> None:
    """Lets the last contender's threads stop spinning."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(IDLE_WINDOW)
        if time.process_time() - before < IDLE_WINDOW / 10:
            return


def _samples(run: Callable[[], object], seconds: float) -> list[float]:
    samples = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        run()
        samples.append(time.perf_counter() - start)
    return samples


def timed(run: Callable[[], object], seconds: float) -> float:
    """The median seconds for one call. The process is idle before and after."""
    wait_until_idle()
    _samples(run, WARM_UP)
    median = statistics.median(_samples(run, seconds))
    wait_until_idle()
    return median


def race(
    contenders: Mapping[str, Contender], rounds: int = 5, seconds: float = 0.03
) -> dict[str, float]:
    """Each contender's seconds for one call: the median of its rounds' medians."""
    medians: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            timer = run.timed if isinstance(run, Elsewhere) else partial(timed, run)
            medians[name].append(timer(seconds))
    return {name: statistics.median(times) for name, times in medians.items()}
