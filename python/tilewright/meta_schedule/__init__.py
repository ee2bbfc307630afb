"""TVM's MetaSchedule: design spaces from rules, tuning over them, and its database's methods."""

from tilewright.meta_schedule import (
    arg_info,
    database,
    mutator,
    postproc,
    schedule_rule,
    space_generator,
    tir_integration,
    tune_context,
)
from tilewright.meta_schedule._part import derived_object
from tilewright.meta_schedule.database import Database
from tilewright.meta_schedule.mutator import Mutator
from tilewright.meta_schedule.postproc import Postproc
from tilewright.meta_schedule.schedule_rule import ScheduleRule
from tilewright.meta_schedule.space_generator import SpaceGenerator
from tilewright.meta_schedule.tir_integration import TuneConfig, compile_tir, tune_tir
from tilewright.meta_schedule.tune_context import TuneContext

__all__ = [
    "Database",
    "Mutator",
    "Postproc",
    "ScheduleRule",
    "SpaceGenerator",
    "TuneConfig",
    "TuneContext",
    "arg_info",
    "compile_tir",
    "database",
    "derived_object",
    "mutator",
    "postproc",
    "schedule_rule",
    "space_generator",
    "tir_integration",
    "tune_context",
    "tune_tir",
]
