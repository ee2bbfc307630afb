"""The methods of TVM's databases, over Tilewright's."""

import json
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import _core, script
from tilewright._core import ArgumentError, IRModule, PrimFunc, Schedule, Trace
from tilewright.meta_schedule._part import as_module
from tilewright.meta_schedule.arg_info import TensorInfo

Program = PrimFunc | IRModule
FAILED = 1e10  # What TVM gives as the time of a candidate that failed.


class Workload:
    def __init__(self, mod: Program) -> None:
        self.mod = as_module(mod)

    def same_as(self, other: "Workload") -> bool:
        ours, theirs = (_core.stored_form(each.mod) for each in (self, other))
        return _core.first_inequivalence(ours, theirs) is None

    def as_json(self) -> list[str]:
        return ["script", self.mod.script()]

    @staticmethod
    def from_json(json_obj: Sequence[str]) -> "Workload":
        if json_obj[0] != "script":
            raise ArgumentError("TVM's own workloads cannot be read: give the program itself")
        return Workload(script.from_source(json_obj[1]))


@dataclass(eq=False)
class TuningRecord:
    trace: Trace
    workload: Workload
    run_secs: Sequence[float] | None = None
    target: Any = None
    args_info: Sequence[TensorInfo] | None = None

    @property
    def mean_seconds(self) -> float:
        return statistics.fmean(map(float, self.run_secs)) if self.run_secs else FAILED

    def as_json(self) -> list[Any]:
        times = None if self.run_secs is None else [float(each) for each in self.run_secs]
        arguments = None if self.args_info is None else [a.as_json() for a in self.args_info]
        return [self.trace.as_json(), times, self.target and _target_text(self.target), arguments]

    @staticmethod
    def from_json(json_obj: Sequence[Any], workload: Workload) -> "TuningRecord":
        trace, times, target, arguments = json_obj
        infos = arguments and [TensorInfo.from_json(each) for each in arguments]
        return TuningRecord(Trace.from_json(trace), workload, times, target, infos)


def _target_text(target: Any) -> str:
    return json.dumps(target) if isinstance(target, dict) else str(target)


_current: list["Database"] = []


class Database:
    """To write one, subclass this and define the five methods that it leaves open."""

    def has_workload(self, mod: Program) -> bool:
        raise NotImplementedError

    def commit_workload(self, mod: Program) -> Workload:
        raise NotImplementedError

    def commit_tuning_record(self, record: TuningRecord) -> None:
        raise NotImplementedError

    def get_top_k(self, workload: Workload, top_k: int) -> list[TuningRecord]:
        raise NotImplementedError

    def get_all_tuning_records(self) -> list[TuningRecord]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.get_all_tuning_records())

    def query_tuning_record(
        self, mod: Program, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        """The best record of a program."""
        best = self.get_top_k(self.commit_workload(mod), 1) if self.has_workload(mod) else []
        return best[0] if best else None

    def query_schedule(
        self, mod: Program, target: Any, workload_name: str = "main"
    ) -> Schedule | None:
        record = self.query_tuning_record(mod, target, workload_name)
        if record is None:
            return None
        sch = Schedule(record.workload.mod)
        record.trace.apply_to_schedule(sch, False)
        return sch

    def query_ir_module(
        self, mod: Program, target: Any, workload_name: str = "main"
    ) -> IRModule | None:
        sch = self.query_schedule(mod, target, workload_name)
        return None if sch is None else sch.mod

    def query(
        self, mod: Program, target: Any, *, workload_name: str = "main", kind: str = "schedule"
    ) -> Any:
        if kind not in ("schedule", "record", "ir_module"):
            raise ArgumentError(
                f'kind is {kind!r}, but must be "schedule", "record" or "ir_module"'
            )
        method = "query_tuning_record" if kind == "record" else f"query_{kind}"
        return getattr(self, method)(mod, target, workload_name)

    def dump_pruned(self, destination: "Database") -> None:
        """Gives `destination` the best record of each program."""
        done: list[Workload] = []
        for record in sorted(self.get_all_tuning_records(), key=lambda each: each.mean_seconds):
            if record.mean_seconds < FAILED and not any(map(record.workload.same_as, done)):
                done.append(destination.commit_workload(record.workload.mod))
                destination.commit_tuning_record(record)

    def __enter__(self) -> "Database":
        _current.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.pop()

    @staticmethod
    def current() -> "Database | None":
        return _current[-1] if _current else None

    @staticmethod
    def create(kind: Any = "json", *args: Any, **kwargs: Any) -> "Database":
        kinds: dict[str, Callable[..., Database]] = {
            "json": JSONDatabase,
            "memory": MemoryDatabase,
            "union": UnionDatabase,
            "ordered_union": OrderedUnionDatabase,
        }
        if callable(kind):
            return ScheduleFnDatabase(kind, *args, **kwargs)
        if kind not in kinds:
            raise ArgumentError(f"there is no database {kind!r}, only {', '.join(kinds)}")
        return kinds[kind](*args, **kwargs)


PyDatabase = Database
create = Database.create


class SQLiteDatabase(Database):
    """A tuning database's file. By default it is the one in which `tw.compile` looks."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._file = _core.Database(path)
        self.path = self._file.path

    def has_workload(self, mod: Program) -> bool:
        return _core.Shelf(self._file, as_module(mod), None).program != 0

    def commit_workload(self, mod: Program) -> Workload:
        _core.Shelf(self._file, as_module(mod), None).add_program()
        return Workload(mod)

    def commit_tuning_record(self, record: TuningRecord) -> None:
        _, times, target, arguments = record.as_json()
        seconds = record.mean_seconds
        failure = "" if seconds < FAILED else "it has no time"
        shelf = _core.Shelf(self._file, record.workload.mod, target)
        shelf.add(record.trace, times or [], seconds, failure, json.dumps([target, arguments]))

    def _read(self, stored: Sequence[_core.Record], workload: Workload) -> list[TuningRecord]:
        """Passes over those that cannot be read."""
        shelf, records = _core.Shelf(self._file, workload.mod, None), []
        for record in stored:
            if (trace := shelf.trace(record)) is None:
                continue
            own: Any = [None, [info.as_json() for info in TensorInfo.from_entry_func(workload.mod)]]
            target, arguments = json.loads(record.notes) if record.notes else own
            times = (
                record.timings if record.notes else [FAILED if record.failure else record.seconds]
            )
            infos = arguments and [TensorInfo.from_json(each) for each in arguments]
            records.append(TuningRecord(trace, workload, times or None, target, infos))
        return records

    def get_top_k(self, workload: Workload, top_k: int) -> list[TuningRecord]:
        """The fastest records of a program, whatever their targets."""
        if top_k < 0:
            raise ArgumentError(f"top_k is {top_k}, but must not be negative")
        program = _core.Shelf(self._file, workload.mod, None).program
        stored = [each for each in self._file.records() if each.program == program]
        passed = sorted((each for each in stored if not each.failure), key=lambda r: r.seconds)
        return self._read(passed[:top_k], workload)

    def get_all_tuning_records(self) -> list[TuningRecord]:
        by_program: dict[int, list[_core.Record]] = {}
        for record in self._file.records():
            by_program.setdefault(record.program, []).append(record)
        return [
            record
            for program, stored in by_program.items()
            for record in self._read(stored, Workload(self._file.program(program)))
        ]

    def __len__(self) -> int:
        return len(self._file.records())

    def query_tuning_record(
        self, mod: Program, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        """The best record that replays, of those for this target or for none."""
        workload = Workload(mod)
        for machine in (target, None):
            shelf = _core.Shelf(self._file, workload.mod, machine)
            for record in shelf.records():
                if not record.failure and not record.constants and shelf.replay(record):
                    return self._read([record], workload)[0]
        return None


class JSONDatabase(SQLiteDatabase):
    """Keeps its records in one SQLite file: in `work_dir`, or beside the path that is given."""

    def __init__(
        self,
        path_workload: str | None = None,
        path_tuning_record: str | None = None,
        *,
        work_dir: str | os.PathLike[str] | None = None,
        allow_missing: bool = True,
        module_equality: str = "structural",
    ) -> None:
        if path_tuning_record is not None:
            path = f"{os.fspath(path_tuning_record).removesuffix('.db')}.db"
        elif work_dir is not None:
            path = os.path.join(work_dir, "database_tuning_record.json.db")
        else:
            raise ArgumentError("JSONDatabase needs `work_dir` or `path_tuning_record`")
        if not allow_missing and not os.path.exists(path):
            raise ArgumentError(f"there is no database at {path}")
        super().__init__(path)
        self.path_workload = self.path_tuning_record = self.path


class MemoryDatabase(SQLiteDatabase):
    """Its records last as long as it does."""

    def __init__(self, module_equality: str = "structural") -> None:
        self._folder = tempfile.TemporaryDirectory()
        super().__init__(os.path.join(self._folder.name, "tuning.db"))


class UnionDatabase(Database):
    """Answers a query with the fastest of its databases' answers."""

    def __init__(self, *databases: Database) -> None:
        self.databases = databases

    def query_tuning_record(
        self, mod: Program, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        answers = (each.query_tuning_record(mod, target, workload_name) for each in self.databases)
        return min(filter(None, answers), key=self._rank, default=None)

    def _rank(self, record: TuningRecord) -> float:
        return record.mean_seconds


class OrderedUnionDatabase(UnionDatabase):
    """Answers a query as the first of its databases that has an answer does."""

    def _rank(self, record: TuningRecord) -> float:
        return 0


class ScheduleFnDatabase(Database):
    """Answers a query with `schedule_fn(sch)`, if that returns true."""

    def __init__(
        self, schedule_fn: Callable[[Schedule], bool], module_equality: str = "structural"
    ) -> None:
        self.schedule_fn = schedule_fn

    def query_tuning_record(
        self, mod: Program, target: Any, workload_name: str = "main"
    ) -> TuningRecord | None:
        workload = Workload(mod)
        sch = Schedule(workload.mod)
        return TuningRecord(sch.trace, workload, target=target) if self.schedule_fn(sch) else None
