"""Tuning, with its progress bar."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from tilewright import _core
from tilewright._core import IRModule, Kernel, PrimFunc, TuneProgress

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
) -> Kernel:
    """Measures candidate schedules, and returns the fastest that computes the right values.

    The budget is `seconds` of wall time or `trials` candidates, whichever ends first, and 5 seconds
    with neither. `constants` is as for `compile`. `inputs` gives real data by name, for programs
    that index by their inputs or have symbolic shapes. `progress` shows a bar on a terminal or in
    a notebook. It may also be a function, which is called often and ends the search if it raises.
    """
    with _progress_bar() if progress is True else nullcontext(progress or None) as report:
        return _core.tune(program, target, seconds, trials, constants, inputs, seed, report)
