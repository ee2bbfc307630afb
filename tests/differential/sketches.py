"""Compares the sketches of MetaSchedule's rules here and in TVM, under the same decisions.

    python tests/differential/sketches.py PYTHON_WITH_TVM [CASE ...]

TVM draws the decisions, in its own interpreter, and its printed programs are read by our parser.
Candidates are also compared after the postprocessors, which is reported but does not fail. Naming
cases, such as C2D-llvm, prints the differences.
"""

import difflib
import json
import subprocess
import sys

OPERATORS = "C1D C2D C3D GMM GRP DIL DEP T2D CAP NRM SFM CBR TBG".split()
SPACES = {
    "llvm": ("llvm", "aws/cpu/c5.9xlarge"),
    "cuda": ("cuda", "nvidia/geforce-rtx-2080"),
    "async": ("cuda", "nvidia/nvidia-a100"),
    "tensorcore": ("cuda-tensorcore", "nvidia/nvidia-a100"),
}
HALF = {"in_dtype": "float16", "out_dtype": "float32"}
OTHERS = {
    "matmul_relu": ("matmul_relu", (128, 128, 128), HALF),
    "ragged_matmul": ("matmul", (100, 72, 40), HALF),
    "int8_matmul": ("matmul", (128, 64, 256), {"in_dtype": "int8", "out_dtype": "int32"}),
    "batched_matmul": ("batch_matmul_nkkm", (3, 64, 128, 32), HALF),
    "conv": ("conv2d_nhwc", (1, 16, 16, 32, 32, 3, 1, 1), HALF),
    "ragged_conv": ("conv2d_nhwc", (1, 10, 10, 24, 24, 3, 1, 1), HALF),
    "pointwise_conv": ("conv2d_nhwc", (1, 16, 16, 64, 64, 1, 1, 0), HALF),
    "deep_matmul": ("matmul", (4, 4, 512), {}),
    "nchw": ("conv2d_nchw_bias_bn_relu", (1, 14, 14, 8, 16, 3, 3, 1, 1), {}),
}
CASES = [f"{name}-{space}" for name in OPERATORS for space in ("llvm", "cuda", "async")]
CASES += [f"{name}-{space}" for name in OTHERS for space in ("llvm", "tensorcore")]
DRAWS = 3


def context_for(case, ms, te, workloads, target_type):
    name, space = case.split("-")
    kind, target = SPACES[space]
    if name in OTHERS:
        builder, args, kwargs = OTHERS[name]
        func = te.create_prim_func(getattr(workloads, builder)(*args, **kwargs))
    else:
        func = workloads.create_te_workload(name, 0)
    generator = ms.space_generator.PostOrderApply(sch_rules=kind, postprocs=kind, mutator_probs={})
    return ms.TuneContext(func, target=target_type(target), space_generator=generator, rand_state=1)


def finished(case, context, sch):
    """The program after the postprocessors that only edit loops."""
    if case.endswith("tensorcore"):
        return None
    for postproc in context.space_generator.postprocs:
        if type(postproc).__name__.startswith("Rewrite") and not postproc.apply(sch):
            return None
    return sch.mod["main"].script()


def plain(decision):
    return [int(each) for each in decision] if hasattr(decision, "__len__") else int(decision)


def serve(cases):
    import tvm
    from tvm.s_tir import meta_schedule as ms
    from tvm.s_tir.meta_schedule.testing import te_workload
    from tvm.s_tir.tensor_intrin import cuda  # noqa: F401 (it registers them)

    for case in cases:
        context = context_for(case, ms, tvm.te, te_workload, tvm.target.Target)
        sketches = []
        for sketch in context.generate_design_space():
            sketches.append(draws := [])
            for seed in range(1, DRAWS + 1):
                sch = tvm.s_tir.Schedule(context.mod, seed=seed)
                try:
                    tvm.s_tir.Trace(sketch.trace.insts, {}).apply_to_schedule(sch, True)
                except tvm.s_tir.ScheduleError:
                    continue  # TVM refuses some of its own samples.
                drawn = [
                    (str(inst.kind.name), plain(sch.trace.decisions[inst]))
                    for inst in sch.trace.insts
                    if inst in sch.trace.decisions
                ]
                draws.append((drawn, sch.mod["main"].script(), finished(case, context, sch)))
        print(json.dumps([case, sketches]), flush=True)


def compare(case, theirs, is_verbose):
    """Returns how many draws differ before the postprocessors, and how many after them."""
    import tilewright as tw
    from tilewright import meta_schedule as ms
    from tilewright.meta_schedule.testing import space_generation, te_workload

    def differs(ours, text):
        expected = tw.script.from_source(text)
        if space_generation.structural_equal_no_gs(tw.script.from_source(ours), expected):
            return False
        if is_verbose:
            print(tw._core.first_inequivalence(tw.script.from_source(ours), expected))
            lines = (ours.splitlines(), expected.script().splitlines())
            print("\n".join(difflib.unified_diff(*lines, "ours", "TVM", n=0, lineterm="")))
        return True

    context = context_for(case, ms, tw.te, te_workload, str)
    sketches = context.generate_design_space()
    if len(sketches) != len(theirs):
        print(f"{case}: {len(sketches)} sketches, where TVM has {len(theirs)}")
        return 1, 0
    before = after = 0
    for sketch, draws in zip(sketches, theirs, strict=True):
        for decisions, text, finished_text in draws:
            try:
                sch = space_generation.with_decisions(context.mod, sketch, decisions)
            except tw.ScheduleError as error:
                print(f"{case}: {error}")
                before += 1
                continue
            if sch is None or differs(sch.mod["main"].script(), text):
                before += 1
            elif finished_text:
                ours = finished(case, context, sch)
                after += ours is None or differs(ours, finished_text)
    if before or after:
        print(f"{case}: {before} differ as sketches, and {after} once postprocessed")
    return before, after


def main(python, chosen):
    command = [python, "-E", __file__, "--serve", *(chosen or CASES)]
    served = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    results = [compare(case, sketches, bool(chosen)) for case, sketches in served]
    before, after = map(sum, zip(*results, strict=True))
    sketches = [draws for _, each in served for draws in each]
    print(
        f"{len(served)} cases, {len(sketches)} sketches, {sum(map(len, sketches))} draws: "
        f"{before} differ as sketches, and {after} once postprocessed"
    )
    return before > 0 or not all(sketches)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(serve(sys.argv[2:]) if sys.argv[1] == "--serve" else main(sys.argv[1], sys.argv[2:]))
