"""Tuning, with its progress bar."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from tilewright import _core
from tilewright._core import IRModule, Kernel, PrimFunc, TuneProgress
from tilewright.cluster import RayRunner

Reporter = Callable[[TuneProgress], object]


@contextmanager
def _progress_bar() -> Iterator[Reporter]:
    from tqdm.auto import tqdm  # It takes longer to import than the rest of the package does.

    layout = "tuning {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(total=1.0, bar_format=layout, leave=False, disable=None, miniters=0) as bar:

        def report(state: TuneProgress) -> None:
            best = f", best {state.best_time * 1e6:,.1f} us" if 0 < state.best_time < 1e9 else ""
            bar.set_postfix_str(f"{state.trials} trials{best}", refresh=False)
            bar.update(max(min(state.fraction, 1.0) - bar.n, 0.0))

        yield report


def search(
    program: PrimFunc | IRModule,
    target: object,
    functions: Sequence[str] | None,
    *,
    progress: bool | Reporter = True,
    rules: object = "auto",
    **options: Any,
) -> dict[str, Kernel]:
    """What every way of tuning calls. With no list of functions, it tunes the module's entry."""
    if not isinstance(rules, str):
        from tilewright.meta_schedule import TuneContext

        rules = TuneContext(program, target=target, space_generator=rules).space_generator._space()
    with _progress_bar() if progress is True else nullcontext(progress or None) as report:
        return _core.tune(program, target, functions, progress=report, rules=rules, **options)


def tune(
    program: PrimFunc | IRModule,
    target: object = "cpu",
    *,
    seconds: float | None = None,
    trials: int | None = None,
    constants: Mapping[str, object] | None = None,
    inputs: Mapping[str, object] | None = None,
    seed: int = 0,
    progress: bool | Reporter = True,
    rules: object = "auto",
    database: bool | str | os.PathLike[str] = True,
    runner: RayRunner | None = None,
    algebraic: bool = False,
    shapes: Mapping[str, int | tuple[int, int]] | None = None,
) -> Kernel:
    """Measures candidate schedules, and returns the fastest that computes the right values.

    The budget is `seconds` of wall time or `trials` candidates, whichever ends first, and 5 seconds
    with neither. `constants`, `algebraic` and `shapes` are as for `compile`. `inputs` gives real
    data by name, for programs that index by their inputs. `progress` shows a bar on a terminal or
    in a notebook. It may also be a function, which is called often and may raise to end the search.

    `rules` says who proposes candidates: "tilewright", "tvm", a `meta_schedule` space generator, or
    "auto" for ours, joined by TVM's if the budget is ample. The leaders are stored in the tuning
    database, where `compile` finds them. `database` may name another file, or be False.
    With a `RayRunner` as `runner`, candidates are measured on a cluster.
    """
    options: dict[str, Any] = {"seconds": seconds, "trials": trials, "seed": seed}
    options |= {"constants": constants, "inputs": inputs, "database": database, "runner": runner}
    options |= {"algebraic": algebraic, "shapes": shapes}
    (kernel,) = search(program, target, None, progress=progress, rules=rules, **options).values()
    return kernel


def tune_all(module: IRModule, target: object = "cpu", **options: Any) -> dict[str, Kernel]:
    """Tunes each public function of a module, with `tune`'s options.

    They share the budget by where time can still be won.
    """
    return search(module, target, [], **options)
