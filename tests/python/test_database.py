"""The tuning database: what is stored, what is found, and what survives."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright import meta_schedule as ms
from tilewright import te, workloads

MATMUL = te.create_prim_func(workloads.matmul(24, 40, 32))
B = np.ones((32, 40), "float32")


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def db(*words):
    command = [Path(tw.__file__).with_name("tilewright"), "db", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


def plant(func=MATMUL, factor=5, path=None, seconds=1e-9):
    """Stores a schedule that no rule would pick, as if it were the fastest."""
    sch = tw.Schedule(func)
    cache = sch.cache_write(sch.get_child_blocks("root")[0], 0, "local")
    loop = sch.get_loops(sch.get(cache).name_hint)[0]
    sch.split(loop, [None, factor])
    database = ms.database.SQLiteDatabase(path)
    record = ms.database.TuningRecord(sch.trace, database.commit_workload(func), [seconds], "cpu")
    database.commit_tuning_record(record)
    return database


def planted(kernel):
    return "factors=[None, 5]" in kernel.trace and "vectorize" not in kernel.trace


def test_compile_finds_what_tune_chose(tuning_database):
    tw.compile(MATMUL)
    assert not tuning_database.exists()
    for seed in range(3):
        tuned = tw.tune(MATMUL, trials=8, seed=seed)
        assert tw.compile(MATMUL).trace == tuned.trace


def test_a_record_is_only_for_its_own_key():
    plant()
    assert planted(tw.compile(MATMUL))
    assert not planted(tw.compile(MATMUL, database=False))
    assert not planted(tw.compile(MATMUL, constants={"B": B}))
    assert not planted(tw.compile(MATMUL, "llvm -mcpu=x86-64"))
    assert not planted(tw.compile(MATMUL, f"llvm -num-cores={tw.thread_count() + 1}"))
    assert not planted(tw.compile(te.create_prim_func(workloads.matmul(24, 40, 33))))


def test_names_do_not_matter(tmp_path):
    plant()
    text = MATMUL.script().replace("C[", "Out[").replace("C:", "Out:").replace('"C"', '"it\'s"')
    renamed = tw.script.from_source(text).with_attr("global_symbol", "other")
    renamed = renamed.without_attr("tirx.noalias")
    kernel = tw.compile(tw.IRModule({"other": renamed}))
    assert planted(kernel) and "Out_local" in kernel.trace

    plant(renamed, 7, tmp_path / "theirs.db", 1e-10)
    assert tw.Database().merge(tw.Database(tmp_path / "theirs.db")) == 1
    assert "factors=[None, 7]" in tw.compile(MATMUL).trace


def test_tuning_overrules_a_record_that_is_slower_than_it_claims():
    plant()
    tuned = tw.tune(MATMUL, trials=2)
    assert [trial.origin for trial in tuned.summary.history] == ["model", "database", "rules"]
    assert not planted(tuned) and tw.compile(MATMUL).trace == tuned.trace


@pytest.mark.parametrize(
    "trace", ["[", '[[["Split", ["l9"], [], []]], []]', "replace(trace, 'root', 'x')"]
)
def test_a_record_that_no_longer_replays_is_passed_over(tuning_database, trace):
    plant(factor=7, seconds=1e-10)
    plant()
    value = trace if trace.startswith("replace") else f"'{trace}'"
    sql(tuning_database, f"UPDATE records SET trace = {value} WHERE id = 1")
    assert planted(tw.compile(MATMUL))
    tw.tune(MATMUL, trials=2)
    assert tw.Database().records()[0].id == 1


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: overwrite(path, 0, b"not a database"), "is damaged"),
        (lambda path: overwrite(path, 4096, b"\xff" * 20000), "is damaged"),
        (lambda path: sql(path, "PRAGMA user_version = 2"), "from a newer Tilewright"),
        (lambda path: sql(path, "PRAGMA application_id = 7"), "not one of Tilewright's"),
    ],
)
def test_a_bad_file_is_reported_and_left_alone(tuning_database, harm, message):
    plant()
    harm(tuning_database)
    before = tuning_database.read_bytes()
    with pytest.warns(RuntimeWarning, match=message):
        assert not planted(tw.compile(MATMUL))
    with pytest.raises(tw.RunError, match=message):
        tw.tune(MATMUL, trials=2)
    done = db("prune")
    assert done.returncode == 1 and message in done.stderr and tuning_database.name in done.stderr
    assert tuning_database.read_bytes() == before


def test_a_search_outlives_its_database(tuning_database):
    def spoil(state):
        if state.trials == 1:
            overwrite(tuning_database, 0, b"x" * 100)

    with pytest.warns(RuntimeWarning, match="The search goes on"):
        assert tw.tune(MATMUL, trials=4, progress=spoil).summary.trials == 4


def test_ctrl_c_keeps_what_was_measured():
    seen = []

    def interrupt(state):
        seen.append(state.best_time)
        if state.trials >= 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tw.tune(MATMUL, seconds=60, progress=interrupt)
    assert tw.Database().records()[0].seconds == seen[-1]


KILLER = """
import os, random, signal, time
import tilewright as tw
from tilewright import te, workloads

def tuner(seed):
    said = {0}
    def report(state):
        if state.best_time not in said:
            said.add(state.best_time)
            os.write(1, f"{state.best_time!r}\\n".encode())
    func = te.create_prim_func(workloads.matmul(8 + seed % 40, 16, 8))
    tw.tune(func, seconds=30, seed=seed, progress=report)

def start(seed):
    if pid := os.fork():
        return pid
    tuner(seed)
    time.sleep(30)

random.seed(0)
tuners = [start(seed) for seed in range(4)]
for kill in range(100):
    time.sleep(random.uniform(0, 0.07))
    victim = tuners.pop(0)
    os.kill(victim, signal.SIGKILL)
    assert os.waitpid(victim, 0)[1] == signal.SIGKILL
    if kill < 96:
        tuners.append(start(4 + kill))
"""


def test_no_reported_record_is_lost_to_a_hundred_kills(tuning_database):
    done = subprocess.run([sys.executable, "-c", KILLER], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    reported = set(map(float, done.stdout.split()))
    stored = {seconds for record in tw.Database().records() for seconds in record.timings}
    assert reported and reported <= stored
    assert sql(tuning_database, "PRAGMA integrity_check") == [("ok",)]


def test_the_command(tuning_database, tmp_path):
    assert (db("list").returncode, db("list").stdout) == (0, "")
    assert "no tuning database" in db("prune").stderr and not tuning_database.exists()
    plant()
    plant(factor=7, seconds=2e-6)
    assert len(db("list").stdout.splitlines()) == 2
    assert "2 us" in db("list", "--all").stdout.splitlines()[2]
    shown = db("show", 2).stdout
    assert "def main(" in shown and "factors=[None, 7]" in shown
    assert "no record 9" in db("show", 9).stderr
    (line,) = db("export").stdout.splitlines()
    assert tw.script.from_source(json.loads(line)["program"]) and json.loads(line)["timings"] == [
        1e-9
    ]

    other = tmp_path / "it's; here.db"
    assert db("--db", other, "merge", tuning_database).stdout.startswith("2 records")
    assert db("merge", other).stdout.startswith("0 records")
    assert db("prune").stdout.startswith("1 record")
    assert planted(tw.compile(MATMUL)) and planted(tw.compile(MATMUL, database=other))


def test_importing_tvms_records(tmp_path):
    def line(block, seconds, shape=(24, 32)):
        steps = [
            ["GetBlock", [], [block, "main"], ["b0"]],
            ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
            ["Split", ["l1", "None", 5], [1], ["l4", "l5"]],
        ]
        arguments = [["TENSOR", "float32", list(each)] for each in (shape, (32, 40), (24, 40))]
        return json.dumps([0, [[steps, []], [seconds], {"kind": "llvm", "tag": ""}, arguments]])

    records, program = tmp_path / "database_tuning_record.json", tmp_path / "matmul.py"
    program.write_text(MATMUL.script())
    lines = [line("C", 1e-3), line("C", 1e10), line("D", 1e-4), line("C", 1e-5, (2, 2))]
    records.write_bytes(b"\xef\xbb\xbf" + "\r\n".join([*lines, "{"]).encode())
    assert "database_tuning_record.json:5: expected" in db("import", records, program).stderr
    assert not tw.Database().records()
    records.write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    assert db("import", records, program).stdout == "1 records imported, 3 skipped\n"
    assert planted(tw.compile(MATMUL))
    assert tw.Database().import_tvm(records, MATMUL) == 0
