"""MetaSchedule's design spaces, and tuning through its calls."""

import itertools

import numpy as np
import pytest
from spaces import SMALL, arrays_for, check_candidates, small

import tilewright as tw
from tilewright import meta_schedule as ms
from tilewright import te, tvm, workloads
from tilewright.meta_schedule import schedule_rule as rules
from tilewright.meta_schedule.testing import space_generation as testing
from tilewright.schedule.testing import verify_trace_roundtrip
from tilewright.script import tir as T
from tilewright.tvm.s_tir.tensor_intrin import cuda

TURING, AMPERE = "nvidia/geforce-rtx-2080", "nvidia/nvidia-a100"
MATMUL = te.create_prim_func(workloads.matmul(24, 32, 16))
TILE, CHOICE = "SamplePerfectTile", "SampleCategorical"


def run(sch, *arrays):
    tw.compile(sch)(*arrays)


def kinds(sch):
    return [inst.kind.name for inst in sch.trace.simplified(True).insts]


def context(func=MATMUL, target="llvm -num-cores=4", **parts):
    generator = ms.space_generator.PostOrderApply(**parts)
    return ms.TuneContext(func, target=target, space_generator=generator, rand_state=3)


def extents(sch, block):
    return [int(sch.get(loop).extent) for loop in sch.get_loops(block)]


@pytest.mark.parametrize("name", SMALL)
def test_candidates_are_right(name, pytestconfig):
    count = 3 * pytestconfig.option.candidates
    checked = check_candidates(small(name), "cpu", run, count=count)
    verify_trace_roundtrip(checked[0], context(small(name)).mod)


def test_an_epilogue_joins_either_level_of_tiles_or_none():
    func = te.create_prim_func(workloads.matmul_relu(48, 32, 16))
    sketches = testing.generate_design_space("llvm", func, "llvm", rules.MultiLevelTiling)
    sketches.sort(key=lambda sketch: -len(kinds(sketch)))
    tiling = ["GetSBlock", "Annotate", "GetLoops", *[TILE, "Split"] * 3, "Reorder"]
    joined = [*tiling, "GetConsumers", "ReverseComputeAt"]
    assert list(map(kinds, sketches)) == [joined, joined, tiling]
    decisions = [(TILE, [2, 3, 2, 4]), (TILE, [1, 2, 2, 8]), (TILE, [4, 4])]
    epilogues = [extents(testing.with_decisions(func, s, decisions), "compute") for s in sketches]
    assert sorted(epilogues) == [[2, 1, 3, 2, 8, 16], [2, 1, 24, 32], [48, 32]]


@pytest.mark.parametrize(("target", "count"), [(TURING, 1), (AMPERE, 3)])
def test_cuda_tiling_has_pipelines_where_copies_are_asynchronous(target, count):
    sketches = testing.generate_design_space("cuda", MATMUL, target, rules.MultiLevelTiling)
    assert (
        sorted("software_pipeline" in str(s.mod) for s in sketches) == [False, True, True][:count]
    )
    assert kinds(sketches[0]).count("Bind") == 3
    assert kinds(sketches[0]).count("CacheRead") == 2


def test_a_sum_that_reuses_nothing_is_not_tiled():
    a, k = te.placeholder((1, 48, 96), name="A"), te.reduce_axis((0, 96), "k")
    func = te.create_prim_func([a, te.compute((1, 48, 1), lambda b, i, u: te.sum(a[b, i, k], k))])
    testing.check_trace(
        testing.generate_design_space("cuda", func, "cuda", rules.MultiLevelTiling), [[]]
    )


def test_thread_limits_are_noted_only_if_the_target_states_them():
    def noted(target):
        sketch = testing.generate_design_space("cuda", MATMUL, target, rules.MultiLevelTiling)[0]
        return "thread_extent" in str(sketch.mod)

    assert noted(TURING) and noted("cuda -arch=sm_75 -max_threads_per_block=512")
    assert not noted("cuda -arch=sm_75")


def test_a_batch_is_bound_alike_in_every_stage():
    func = te.create_prim_func(workloads.batch_matmul_nkkm(6, 64, 64, 32, "float16", "float32"))
    tuning = context(func, AMPERE)
    for sketch in tuning.generate_design_space():
        for sch in itertools.islice(tuning.candidates(sketch), 5):
            loops = [
                sch.get(loop) for b in sch.get_child_blocks("root") for loop in sch.get_loops(b)
            ]
            tags = {
                (str(l.thread_binding.thread_tag), int(l.extent)) for l in loops if l.thread_binding
            }
            assert len(tags) == len(dict(tags)) == 4
            assert dict(tags)["blockIdx.y"] % 6 == 0


def test_check_sketches_pairs_programs_with_sketches():
    sketches = context().generate_design_space()
    decisions = [(TILE, [2, 3, 2, 2]), (TILE, [1, 2, 2, 8]), (TILE, [4, 4]), (CHOICE, 1)]
    mods = [testing.with_decisions(MATMUL, sketch, decisions).mod for sketch in sketches]
    testing.check_sketches(MATMUL, sketches, mods[::-1], [decisions] * 3)
    with pytest.raises(AssertionError, match="no sketch gives program 1"):
        testing.check_sketches(MATMUL, sketches, [mods[0], *mods[:2]], [decisions] * 3)


def test_tiling_with_a_dot_product():
    x, w = te.placeholder((8, 16), "uint8", "X"), te.placeholder((2, 4, 16, 4), "int8", "W")
    k = te.reduce_axis((0, 16), "k")

    def element(i, j):
        return te.sum(
            x[i, k].astype("int32") * w[j // 16, k // 4, j % 16, k % 4].astype("int32"), k
        )

    func = te.create_prim_func([x, w, te.compute((8, 32), element, "C")])
    space = ms.space_generator.PostOrderApply(None, "avx512", "avx512", "avx512")
    has_it = "avx512bw" in open("/proc/cpuinfo").read()
    runner = run if has_it else lambda sch, *arrays: tw.interpret(func, *arrays)
    checked = check_candidates(func, "cpu", runner, count=2, generator=space)
    assert len(checked) == 6 and all("pmaddw" in str(sch.mod) for sch in checked)


def test_a_free_layout_is_packed_in_the_order_of_the_tiles():
    func = MATMUL.with_attr("layout_free_buffers", [1])
    checked = check_candidates(func, "cpu", run, count=2)
    assert all("layout_rewrite_preproc" in str(sch.mod) for sch in checked)


@pytest.mark.parametrize(
    ("mutator", "name", "target", "changed"),
    [
        (ms.mutator.MutateTileSize(), "GMM", "llvm", TILE),
        (ms.mutator.MutateUnroll(), "GMM", "llvm", CHOICE),
        (ms.mutator.MutateComputeLocation(), "C2D", "llvm", "SampleComputeLocation"),
        (ms.mutator.MutateParallel(16), "C2D", "llvm -num-cores=4", "Annotate"),
        (ms.mutator.MutateThreadBinding(), "SFM", TURING, CHOICE),
    ],
)
def test_a_mutator_changes_one_step(mutator, name, target, changed):
    tuning = context(workloads.create_te_workload(name), target, mutator_probs={mutator: 1.0})
    trace = tuning.generate_design_space()[0].trace
    mutants = [each for each in (mutator.apply(trace) for _ in range(10)) if each]
    assert mutants
    for mutant in mutants:
        pairs = zip(trace.insts, trace.as_python(), mutant.as_python(), strict=True)
        assert [inst.kind.name for inst, old, new in pairs if old != new] == [changed]


class UnrollOrNot(ms.ScheduleRule):
    def apply(self, sch, block):
        if not sch.get_loops(block):
            return [sch]
        other = sch.copy()
        other.unroll(other.get_loops(block)[-1])
        return [sch, other]


class OnlyUnrolled(ms.Postproc):
    def apply(self, sch):
        return "T.unroll" in str(sch.mod)


def test_parts_written_in_python(tmp_path):
    space = ms.space_generator.PostOrderApply(sch_rules=[UnrollOrNot()], postprocs=[OnlyUnrolled()])
    database = ms.tune_tir(MATMUL, "llvm", tmp_path, 10, space=space)
    assert len(database) == 1
    assert kinds(ms.compile_tir(database, MATMUL, "llvm")) == ["GetSBlock", "GetLoops", "Unroll"]


def test_an_error_in_a_users_part_reaches_the_caller():
    class Broken(ms.Postproc):
        def apply(self, sch):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        tw.tune(MATMUL, trials=3, rules=ms.space_generator.PostOrderApply(postprocs=[Broken()]))


def test_a_block_may_ask_for_its_own_rule():
    sch = tw.Schedule(MATMUL)
    sch.annotate("C", "schedule_rule", "by_hand")
    rules.register_custom_rule("by_hand", UnrollOrNot().apply)
    sketches = context(sch.mod).generate_design_space()
    assert sorted(("Unroll" in kinds(s), TILE in kinds(s)) for s in sketches) == [(0, 0), (1, 0)]


@pytest.mark.parametrize("package", [tvm.meta_schedule, tvm.s_tir.meta_schedule])
def test_under_tvms_names(package, tmp_path):
    sch = tw.Schedule(MATMUL)
    sch.annotate("C", "schedule_rule", "global")
    tvm.register_global_func("s_tir.meta_schedule.cpu.global", UnrollOrNot().apply, override=True)
    database = package.tune_tir(
        sch.mod,
        tvm.target.Target("llvm -num-cores=2"),
        str(tmp_path),
        max_trials_global=3,
        space=package.space_generator.PostOrderApply(),
        runner=package.runner.LocalRunner(timeout_sec=5),
        strategy=package.search_strategy.ReplayTrace(),
    )
    records = database.get_all_tuning_records()
    assert len(records) == 3 and not any(TILE in str(r.trace.as_json()) for r in records)


def test_a_candidate_with_too_much_shared_memory_is_dropped():
    def is_kept(rows):
        sch = tw.Schedule(te.create_prim_func(workloads.matmul(8, 128, rows)))
        i, j, _ = sch.get_loops("C")
        sch.bind(i, "blockIdx.x")
        sch.compute_at(sch.cache_read("C", 1, "shared"), i)
        sch.bind(j, "threadIdx.x")
        return (
            context(target=TURING, postprocs=[ms.postproc.VerifyGPUCode()]).postprocs[0].apply(sch)
        )

    assert is_kept(64) and not is_kept(1024)


@T.prim_func
def largest(A: T.Buffer((40,), "float32"), B: T.Buffer((), "float32")):
    for k in range(40):
        with T.block("B"):
            vk = T.axis.reduce(40, k)
            with T.init():
                B[()] = T.min_value("float32")
            B[()] = T.max(B[()], A[vk])


@T.prim_func
def doubled(A: T.Buffer((6, 8), "float32")):
    for i, j in T.grid(6, 8):
        with T.block("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi, vj] = A[vi, vj] * 2


@pytest.mark.parametrize("func", [largest, doubled])
def test_a_rule_that_does_not_apply_is_skipped(func):
    assert check_candidates(func, "cpu", run, count=2)


def test_tvms_rules_may_find_nothing_for_a_symbolic_length():
    a = te.placeholder((te.var("n"),), name="a")
    kernel = tw.tune(te.create_prim_func([a, te.compute(a.shape, lambda i: a[i])]), rules="tvm")
    assert set(kernel.summary.rejected) == {"refused"} and kernel.summary.ending == "space"
    assert "DisallowDynamicLoop" in kernel.summary.history[-1].detail


def test_tune_tir_and_compile_tir(tmp_path):
    database = ms.tune_tir(MATMUL, "llvm", str(tmp_path), 6, num_trials_per_iter=2)
    best = database.get_top_k(database.commit_workload(MATMUL), 10)
    assert len(best) == len(database) == 6
    assert [r.run_secs for r in best] == sorted(r.run_secs for r in best)
    reopened = ms.database.JSONDatabase(work_dir=str(tmp_path))
    arrays = arrays_for(MATMUL)
    run(ms.compile_tir(reopened, MATMUL, "llvm"), *arrays)
    np.testing.assert_array_equal(arrays[2], arrays[0] @ arrays[1])
    assert ms.compile_tir(reopened, MATMUL, "llvm -mcpu=x86-64") is None
    assert ms.compile_tir(reopened, largest, "llvm") is None


def test_the_spelling_of_2022(tmp_path):
    config = ms.TuneConfig(max_trials_global=3, strategy="replay_trace")
    sch = ms.tune_tir(MATMUL, "llvm", config, str(tmp_path), sch_rules=lambda: [UnrollOrNot()])
    assert isinstance(sch, tw.Schedule) and TILE not in kinds(sch)


def test_the_methods_of_a_database():
    first, second = ms.database.MemoryDatabase(), ms.database.MemoryDatabase()
    assert not first.has_workload(MATMUL)
    traces = [sketch.trace for sketch in context().generate_design_space()]
    for database, trace, times in zip(
        (first, first, second), traces, ([3, 5], None, [2]), strict=True
    ):
        workload = database.commit_workload(MATMUL)
        database.commit_tuning_record(ms.database.TuningRecord(trace, workload, times, "llvm"))
    assert first.has_workload(MATMUL) and len(first) == 2
    (best,) = first.get_top_k(workload, 5)
    assert (best.run_secs, str(best.trace)) == ([3, 5], str(traces[0]))
    for kind, times in (("union", [2]), ("ordered_union", [3, 5])):
        both = ms.Database.create(kind, first, second)
        assert both.query(MATMUL, "llvm", kind="record").run_secs == times


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rules.MultiLevelTiling("SXR"), "made of S and R"),
        (
            lambda: rules.MultiLevelTiling("SR", reuse_read=rules.ReuseType("must", [3], "x")),
            "level 3",
        ),
        (lambda: rules.MultiLevelTilingWithIntrin("nothing", "SR"), "no intrinsic"),
        (
            lambda: rules.MultiLevelTilingTensorCore(
                [{"init": cuda.WMMA_FILL_16x16x16_F32_INTRIN}], "S"
            ),
            "load_a",
        ),
        (lambda: rules.CrossThreadReduction([]), "positive numbers"),
        (lambda: ms.ScheduleRule.create("hexagon"), "no design space"),
        (lambda: tw.tune(MATMUL, rules="ansor"), "`rules` must be"),
    ],
)
def test_a_wrong_parameter_is_named(make, message):
    with pytest.raises(tw.ArgumentError, match=message):
        make()
