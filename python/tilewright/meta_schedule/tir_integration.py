"""Tuning through TVM's calls."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright import tuning
from tilewright._core import ArgumentError, IRModule, PrimFunc, Schedule
from tilewright.meta_schedule._part import as_module
from tilewright.meta_schedule.database import (
    Database,
    JSONDatabase,
    MemoryDatabase,
    SQLiteDatabase,
)
from tilewright.meta_schedule.space_generator import PostOrderApply

# These choose among TVM's machinery, of which Tilewright has one of each.
_IGNORED = {
    *("num_trials_per_iter", "builder", "runner", "cost_model", "measure_callbacks", "strategy"),
    *("task_scheduler", "num_tuning_cores", "num_threads", "module_equality", "post_optimization"),
    "task_name",
}


@dataclass
class TuneConfig:
    """The budget, in TVM's spelling of 2022."""

    max_trials_global: int
    num_trials_per_iter: int = 64
    max_trials_per_task: int | None = None
    task_scheduler: str = "gradient"
    strategy: str = "evolutionary"
    task_scheduler_config: object = None
    search_strategy_config: object = None
    logger_config: object = None


def _tune_as_in_2022(mod: Any, target: Any, config: TuneConfig, work_dir: Any, **more: Any) -> Any:
    """There, the space and its parts are given as functions that make them."""
    makers = {name: more.pop(name, None) for name in ("sch_rules", "postprocs", "mutator_probs")}
    if more.get("space") or any(makers.values()):
        more["space"] = (more.get("space") or PostOrderApply)()
        vars(more["space"]).update({name: make() for name, make in makers.items() if make})
    more = {name: value for name, value in more.items() if value is not None}
    more["max_trials_per_task"] = config.max_trials_per_task
    return compile_tir(
        tune_tir(mod, target, work_dir, config.max_trials_global, **more), mod, target
    )


def tune_tir(
    mod: PrimFunc | IRModule,
    target: Any,
    work_dir: Any = None,
    max_trials_global: Any = None,
    *,
    max_trials_per_task: int | None = None,
    database: str | Database = "json",
    space: Any = "post-order-apply",
    seed: int | None = None,
    special_space: Mapping[str, Any] | None = None,
    config: TuneConfig | None = None,
    **more: Any,
) -> Any:
    """Tunes each function, and returns the database, which is in `work_dir` unless one is given.

    By default it searches as `tw.tune` does. A `space` of the user's is searched alone, and
    `special_space` gives some functions another, or None to leave them out. With a `TuneConfig` in
    third place, as in 2022, it returns the best schedule.
    """
    if isinstance(work_dir, TuneConfig):
        config, work_dir = work_dir, max_trials_global
    if config:
        given = None if space == "post-order-apply" else space
        return _tune_as_in_2022(
            mod, target, config, work_dir, database=database, space=given, **more
        )
    if unknown := more.keys() - _IGNORED:
        raise ArgumentError(f"tune_tir has no parameter `{min(unknown)}`")
    if not isinstance(max_trials_global, int):
        raise ArgumentError("tune_tir needs a number for `max_trials_global`")
    if isinstance(database, str):
        is_json = database == "json"
        database = (
            JSONDatabase(work_dir=os.fspath(work_dir)) if is_json else Database.create(database)
        )
    store = database if isinstance(database, SQLiteDatabase) else MemoryDatabase()

    names = list(mod.functions) if isinstance(mod, IRModule) else ["main"]
    module = as_module(mod)
    groups: dict[Any, list[str]] = {}
    for name, own_name in zip(names, module.functions, strict=True):
        if (own := (special_space or {}).get(name, space)) is not None:
            groups.setdefault(own, []).append(own_name)
    count = sum(map(len, groups.values()))
    for own, functions in groups.items() if max_trials_global else ():
        tuning.search(
            module,
            target,
            functions,
            trials=max(max_trials_global * len(functions) // count, 1),
            rules="auto" if own == "post-order-apply" else own,
            database=store.path,
            seed=seed or 0,
            is_confined=own != "post-order-apply",
            keeps_all=True,
            trials_per_function=max_trials_per_task,
        )
    for record in store.get_all_tuning_records() if store is not database else ():
        record.workload, record.target = database.commit_workload(record.workload.mod), target
        database.commit_tuning_record(record)
    return database


def compile_tir(database: Database, mod: PrimFunc | IRModule, target: Any) -> Schedule | None:
    """The best schedule of a program, if the database has one."""
    return database.query_schedule(as_module(mod), target, "main")
