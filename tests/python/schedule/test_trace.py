import json
import math

import pytest
from checks import check
from programs import CHAIN, CONV, MATMUL, SWAP, chain

import tilewright as tw
from tilewright.schedule import DepKind, Instruction, InstructionKind, LoopRV, SBlockRV, Trace


def start(source=MATMUL, seed=1):
    func = tw.script.from_source(source)
    return func, tw.Schedule(func, seed=seed, debug_mask="all")


def sampled(seed=1):
    func, schedule = start(seed=seed)
    block = schedule.get_sblock("C")
    _, j, k = schedule.get_loops(block)
    schedule.split(j, schedule.sample_perfect_tile(j, 2, decision=[3, 4]))
    factor = schedule.sample_categorical([2, 5], [0.5, 0.5], decision=1)
    schedule.split(k, [None, factor])
    schedule.annotate(block, "note", "text")
    schedule.get_producers(block)
    schedule.enter_postproc()
    schedule.decompose_reduction(block, schedule.get_loops(block)[0])
    return func, schedule


def extents(schedule, block="C"):
    return [int(schedule.get(loop).extent) for loop in schedule.get_loops(block)]


def test_python_text():
    assert sampled()[1].trace.as_python(remove_postproc=True) == [
        'b0 = sch.get_sblock(name="C", func_name="main")',
        "l1, l2, l3 = sch.get_loops(block=b0)",
        "v4, v5 = sch.sample_perfect_tile(loop=l2, n=2, max_innermost_factor=16, decision=[3, 4])",
        "l6, l7 = sch.split(loop=l2, factors=[v4, v5], preserve_unit_iters=True, "
        "disable_predication=False)",
        "v8 = sch.sample_categorical(candidates=[2, 5], probs=[0.5, 0.5], decision=1)",
        "l9, l10 = sch.split(loop=l3, factors=[None, v8], preserve_unit_iters=True, "
        "disable_predication=False)",
        'sch.annotate(block_or_loop=b0, ann_key="note", ann_val="text")',
        "sch.get_producers(block=b0)",
    ]


def test_json_form():
    func, schedule = sampled()
    check(schedule, func)
    steps, decisions = schedule.trace.as_json()
    assert steps[5] == ["Split", ["l3", "None", "v8"], [True, False], ["l9", "l10"]]
    assert steps[6] == ["Annotate", ["b0", '"text"'], ["note"], []]
    assert decisions == [[2, [3, 4]], [4, 1]]


def test_json_of_an_earlier_generation():
    _, schedule = start()
    steps = [
        ["GetBlock", [], ["C", "main"], ["b0"]],
        ["GetLoops", ["b0"], [], ["l1", "l2", "l3"]],
        ["Split", ["l1", 2, "None"], [], ["l4", "l5"]],
        ["Fuse", ["l5", "l2"], [1], ["l6"]],
    ]
    Trace.apply_json_to_schedule([steps, []], schedule)
    assert extents(schedule) == [2, 48, 16]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "parse error"),
        ("{}", "expected .instructions, decisions."),
        ('[[["Spilt", [], [], []]], []]', 'step 0 of the trace: there is no primitive "Spilt"'),
        ('[[["GetLoops", ["b7"], [], []]], []]', "no earlier step makes `b7`"),
        ('[[["GetLoops", [], [], []]], []]', "GetLoops lacks `block`"),
        ('[[["EnterPostproc", [], [], []]], [[0, 1]]]', "step 0 is not a sampler"),
        ("[[], [[1e308, 1]]]", "is not an integer"),
        ('[[["Split", [{"$expr": ["int", "int32x4", 1]}], [], []]], []]', "not a scalar type"),
        ("[" * 5000, "nests over"),
    ],
)
def test_bad_json_is_explained(text, message):
    with pytest.raises(tw.ArgumentError, match=message):
        Trace.from_json(text)


def test_replay_with_other_decisions():
    func, schedule = sampled()
    trace = schedule.trace
    replayed = tw.Schedule(func)
    trace.with_decision(trace.insts[2], [6, 2], remove_postproc=True).apply_to_schedule(replayed)
    assert extents(replayed) == [8, 6, 2, 4, 5]

    def choose(instruction, inputs, attrs, decision):
        return 0 if instruction.kind.name == "SampleCategorical" else decision

    replayed = tw.Schedule(func)
    trace.apply_to_schedule(replayed, True, choose)
    assert extents(replayed) == [8, 3, 4, 8, 2]
    check(replayed, func)


def test_a_failed_replay_changes_nothing():
    _, schedule = start()
    schedule.annotate(schedule.get_loops("C")[2], "pinned", 1)
    module, length = schedule.mod, len(schedule.trace.insts)
    with pytest.raises(tw.ScheduleError, match="split: loop `k` has an annotation"):
        sampled()[1].trace.apply_to_schedule(schedule)
    assert schedule.mod.same_as(module)
    assert len(schedule.trace.insts) == length


def test_simplified_drops_unused_queries():
    kinds = [step.kind.name for step in sampled()[1].trace.simplified(True).insts]
    assert kinds[-2:] == ["Split", "Annotate"]
    assert len(kinds) == 7


def test_a_trace_built_by_hand():
    block, loops = SBlockRV(), [LoopRV(), LoopRV(), LoopRV()]
    find = Instruction(InstructionKind.get("GetSBlock"), [], ["C", "main"], [block])
    trace = Trace([find, Instruction(InstructionKind.get("GetLoops"), [block], [], loops)], {})
    trace.append(Instruction(InstructionKind.get("Reorder"), loops[::-1], [], []))
    _, schedule = start()
    trace.apply_to_schedule(schedule)
    assert extents(schedule) == [16, 12, 8]
    assert trace.pop().inputs == loops[::-1]


def test_text_in_a_trace_stays_text():
    func, schedule = start()
    schedule.annotate("C", 'a"\n', {"$expr": ['"); exit() #', "None", "b0", math.inf]})
    check(schedule, func)
    assert json.dumps(schedule.trace.as_json(), allow_nan=False)


def test_a_copy_is_independent_and_shares_handles():
    _, schedule = start()
    i, j, _ = schedule.get_loops("C")
    copy = schedule.copy()
    copy.fuse(i, j)
    schedule.split(i, [2, 4])
    assert (extents(copy), extents(schedule)) == ([96, 16], [2, 4, 12, 16])


def test_a_refusal_shows_the_source_line():
    _, schedule = start()
    with pytest.raises(tw.ScheduleError) as caught:
        schedule.parallel(schedule.get_loops("C")[2])
    first, line, _ = str(caught.value).splitlines()
    assert first.startswith("<string>:6:")
    assert first.endswith(
        "parallel: loop `k` feeds the axis `vk` of block `C`, which is not spatial"
    )
    assert line.strip() == "for i, j, k in T.grid(8, 12, 16):"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.get_sblock("Z"), r"name: Z \(`main` has: root, C\)"),
        (lambda s: s.get_loops(3), "`block` must be a block"),
        (lambda s: s.get_loops(SBlockRV()), "not a loop or block of this schedule"),
        (lambda s: s.split(s.get_loops("C")[0], 4), "`factors` must be a list"),
        (lambda s: s.split(s.get_loops("C")[0]), "split needs `factors`"),
        (lambda s: s.unroll(lop=1), "unroll has no parameter `lop`"),
        (lambda s: s.cache_read("C", "Z", "local"), "no such buffer"),
        (lambda s: s.compute_inline("root"), "has no block round it"),
        (lambda s: s.sample_categorical([1, 2], [1.0]), "2 candidates but 1"),
        (lambda s: s.sample_categorical([1], [1.0], decision=1), "not the index"),
        (lambda s: s.work_on("other"), "no function named `other`"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tw.Error, match=message):
        call(start()[1])


def test_a_module_of_several_functions():
    first, second = (tw.script.from_source(source) for source in (MATMUL, CHAIN))
    schedule = tw.Schedule(tw.IRModule({"first": first, "second": second}))
    with pytest.raises(tw.ScheduleError, match="work_on"):
        schedule.get_sblock("C")
    schedule.work_on("second")
    schedule.compute_inline("C")
    assert schedule.mod["first"].same_as(first)
    assert 'sblock("C")' not in schedule.mod["second"].script()


def test_queries():
    _, schedule = start(CHAIN)

    def names(blocks):
        return [schedule.get(block).name_hint for block in blocks]

    assert names(schedule.get_child_blocks("root")) == ["B", "C", "D"]
    assert names(schedule.get_producers("D")) == ["C"]
    assert names(schedule.get_consumers("B")) == ["C"]
    assert names(schedule.get_output_blocks("root")) == ["D"]


def test_dependences_within_a_scope():
    _, schedule = start(SWAP)
    first = schedule.get_sref(schedule.get_sblock("B"))
    scope = schedule.state.get_sblock_scope(first.parent.parent)
    found = [(each.dst.stmt.name_hint, each.kind) for each in scope.get_deps_by_src(first)]
    assert found == [("A", DepKind.WAR), ("C", DepKind.RAW)]
    assert scope.get_deps_by_dst(first) == []


def test_a_removed_handle_is_dead_in_that_schedule_alone():
    _, schedule = start()
    block = schedule.get_sblock("C")
    copy = schedule.copy()
    schedule.remove_rv(block)
    with pytest.raises(IndexError, match="remove_rv"):
        schedule.get(block)
    assert copy.get(block).name_hint == "C"


def test_every_perfect_tiling_is_drawn():
    _, schedule = start()
    loop = schedule.get_loops("C")[1]
    draws = (schedule.sample_perfect_tile(loop, 3, 4) for _ in range(400))
    seen = {tuple(schedule.get(factor) for factor in draw) for draw in draws}
    sizes = range(1, 13)
    assert seen == {(a, b, c) for a in sizes for b in sizes for c in sizes[:4] if a * b * c == 12}


def test_partitioned_tiles_keep_the_factor_inside():
    _, schedule = start()
    for _ in range(50):
        draw = schedule.sample_partitioned_tile(schedule.get_loops("C")[2], 3, 1, 8)
        a, b, c = map(schedule.get, draw)
        assert a * b * c == 16 and b * c % 8 == 0


def test_tiles_of_a_symbolic_loop():
    func, schedule = start(chain("m", "n"))
    loop = schedule.get_loops("B")[0]
    schedule.split(loop, schedule.sample_perfect_tile(loop, 2))
    check(schedule, func)


def test_categorical_follows_its_weights_and_its_seed():
    def draws(seed):
        _, s = start(seed=seed)
        return [s.get(s.sample_categorical([5, 6, 7], [0.8, 0, 0.2])) for _ in range(1000)]

    assert draws(3) == draws(3) != draws(4)
    assert 6 not in draws(3) and 750 < draws(3).count(5) < 850


def test_every_sampled_location_is_legal():
    decisions = set()
    for seed in range(40):
        func, schedule = start(CONV, seed)
        location = schedule.sample_compute_location("P")
        decisions.update(schedule.trace.decisions.values())
        schedule.compute_at("P", location)
        schedule.unroll(schedule.get_loops("C")[-1])
        check(schedule, func)
    assert decisions == {-2, -1, 0, 1, 2, 3}


def graph(*nodes):
    """`lambda i, j: (...)` in TVM's form. The inputs are nodes 3 and 5; `nodes` start at 7."""
    first = [
        ("ir.PrimType", {"span": 0, "dtype": "int32"}),
        ("ffi.String", "i"),
        ("ir.Var", {"span": 0, "ty": 1, "name": 2}),
        ("ffi.String", "j"),
        ("ir.Var", {"span": 0, "ty": 1, "name": 4}),
        ("ffi.Array", [3, 5]),
    ]
    ends = {"initial_indices": 6, "final_indices": 6 + len(nodes), "inverse_index_map": 0}
    listed = [{"type": kind, "data": it} for kind, it in [*first, *nodes, ("tirx.IndexMap", ends)]]
    return json.dumps({"root_index": len(listed), "nodes": [{"type": "None"}, *listed]})


def layout_trace(index_map, pad_value=None):
    steps = [
        ["GetSBlock", [], ["B", "main"], ["b0"]],
        ["SampleCategorical", [], [[1, 2], [0.5, 0.5]], ["v1"]],
        ["TransformLayout", ["b0", index_map], [0, 1, pad_value, 0], []],
    ]
    return Trace.from_json([steps, [[1, 1]]])


def test_an_index_map_is_read_in_tvms_form():
    shifted = graph(
        ("ffi.String", "v1"),
        ("ir.Var", {"ty": 1, "name": 7}),
        ("prim.Mul", {"ty": 1, "a": 3, "b": 8}),
        ("ffi.Array", [5, 9]),
    )
    lowest = graph(
        ("ir.PrimType", {"dtype": "float32"}),
        ("ir.FloatImm", {"ty": 7, "value": -math.inf}),
        ("ffi.Array", [8]),
    )
    func, schedule = start(CHAIN)
    layout_trace(shifted, lowest).apply_to_schedule(schedule)
    assert "lambda i, j: (j, i * v1,)" in str(schedule.trace) and "-inf" in schedule.mod.script()
    check(schedule, func)


@pytest.mark.parametrize(
    "pad_value",
    [0, 0.1, -math.inf, tw.script.tir.float32(2), lambda a, b, c: tw.script.tir.max(a, c)],
)
def test_an_index_map_is_written_in_tvms_form(pad_value):
    func, schedule = start(CHAIN)
    schedule.transform_layout("B", ("write", 0), lambda i, j: (j // 7, i, j % 7), pad_value)
    _, (_, index_map), (_, _, padding, _), _ = schedule.trace.as_json()[0][-1]
    for stored in map(json.loads, (index_map, padding)):
        assert stored["nodes"][stored["root_index"]]["type"] == "tirx.IndexMap"
    check(schedule, func)
    assert str(Trace.from_json(schedule.trace.as_json())) == str(schedule.trace)


@pytest.mark.parametrize(
    "nodes, message",
    [
        ([("prim.Add", {"ty": 1, "a": 7, "b": 7})], "nests over"),
        ([("prim.Add", {"ty": 1, "a": a, "b": a}) for a in (3, *range(7, 60))], "shares too many"),
        ([("prim.Add", {"ty": 1, "a": 3, "b": 99})], "out of range"),
        ([("prim.Ramp", {"ty": 1})], "cannot hold a `prim.Ramp`"),
    ],
)
def test_a_bad_index_map_is_refused(nodes, message):
    with pytest.raises(tw.ArgumentError, match=f"step 2.*{message}"):
        layout_trace(graph(*nodes, ("ffi.Array", [6 + len(nodes)])))
