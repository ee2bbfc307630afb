"""Steps to apply to programs, in the calls that TVM also has.

A case is a program, some statements over the schedule `s`, and what should come of the last one.
Each block is in scope under its name, with `Ci`, `Cj`, ... for the loops round block `C`.
"""

from dataclasses import dataclass

from programs import (
    ARGMAX,
    CHAIN,
    CONV,
    CORNER,
    CROP,
    DENSE,
    FLATTEN,
    FORK,
    IN_PLACE,
    MATMUL,
    NORMALISE,
    POOL,
    PREFIX_SUM,
    ROW_SUM,
    SCALAR_SUM,
    STENCIL,
    SWAP,
    TRANSPOSE,
    UNFLATTEN,
    WAVE,
    chain,
    dense,
    matmul,
    pair,
    program,
    row_sum,
    stage,
)


@dataclass
class Case:
    program: str
    steps: str
    refusal: str | None = None  # A pattern for the message, if the last statement is to be refused.
    differs: str | None = None  # Why TVM's outcome is another.

    def names(self, schedule):
        """The variables in which the steps run."""
        names = {"s": schedule}
        for part in self.program.split('T.sblock("')[1:]:
            name = part.split('"')[0]
            names[name] = schedule.get_sblock(name)
            for loop in schedule.get_loops(names[name]):
                names[name + schedule.get(loop).loop_var.name] = loop
        return names


def tile(body):
    """A function of three 2x2 views."""
    views = "".join(
        f'    {it} = T.match_buffer(p{it}, (2, 2), "float32", offset_factor=1)\n' for it in "ABC"
    )
    return f"""
@T.prim_func(s_tir=True)
def tile(pA: T.handle, pB: T.handle, pC: T.handle):
{views}    with T.sblock("root"):
        T.reads(C[0:2, 0:2], A[0:2, 0:2], B[0:2, 0:2])
        T.writes(C[0:2, 0:2]){body}
"""


# The description and the implementation of each.
INTRINSICS = {
    "cases.product": (
        tile("""
        for i, j, k in T.grid(2, 2, 2):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]"""),
        tile("""
        for i, j in T.grid(2, 2):
            with T.sblock("pair"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = C[vi, vj] + (A[vi, 0] * B[0, vj] + A[vi, 1] * B[1, vj])"""),
    )
}
IN_TILES = (
    "a, i = s.split(Ci, [None, 2]); b, j = s.split(Cj, [None, 2]); c, k = s.split(Ck, [None, 2]); "
    "s.reorder(a, b, c, i, j, k); s.decompose_reduction(C, c); "
)

UNSOUND = "TVM accepts it, and changes the result"
STRONGER = "TVM has no `extended`"

TILE = "i0, i1 = s.split(Ci, [None, {0}]); j0, j1 = s.split(Cj, [None, {1}]); "
TILE += "s.reorder(i0, j0, i1, j1); "
TILE_4 = TILE.format(4, 4)
TILE_5 = TILE.format(5, 5)

GUARDED = program(
    "A[12,24] B[12,24]",
    "",
    stage("B", {"i": 12, "j": 24}, "B[vi, vj] = A[vi, vj]", where="i < 10 and j < 20"),
)
TRIANGLE = program(
    "A[6,6] B[6,6]", "", stage("B", {"i": 6, "j": 6}, "B[vi, vj] = A[vi, vj]", where="j <= i")
)
GUARDED_PAIR = program(
    "A[8] C[8]",
    "B[8]",
    stage("B", {"i": 8}, "B[vi] = A[vi] * 2.0"),
    stage("C", {"i": 8}, "C[vi] = B[vi]", where="i < 5"),
)
RAGGED = program(
    "A[6,6] B[6,6]",
    "",
    """
    for i in range(6):
        for j in range(i + 1):
            with T.sblock("B"):
                vi = T.axis.spatial(6, i)
                vj = T.axis.spatial(6, j)
                B[vi, vj] = A[vi, vj]
    """,
)
BARE = program(
    "A[10] B[10]",
    "",
    """
    for i in range(10):
        B[i] = A[i]
        with T.sblock("B"):
            B[i] = B[i] + 1.0
    """,
)
HORNER = program(
    "A[3,4] B[1]",
    "",
    stage("B", {"r": 3, "k": 4}, "B[0] = B[0] * 0.5 + A[vr, vk]", "B[0] = 0.0"),
)
LAST_WINS = program(
    "A[4,4] B[4]", "", stage("B", {"i": 4, "j": 4}, "B[vi] = A[vi, vj]", kinds="SS")
)
OUTPUT_BETWEEN = program(
    "A[8] B[8] C[8]",
    "",
    stage("B", {"i": 8}, "B[vi] = A[vi] * 2.0"),
    stage("C", {"i": 8}, "C[vi] = B[vi] + 1.0"),
)
WRAPPED_INDEX = program(
    "A[8] C[8]",
    "B[8]:int32",
    stage("B", {"i": 8}, "B[vi] = vi * 1000000007"),
    stage("C", {"i": 8}, "C[vi] = A[B[vi] % 7]"),
)
TWO_DEPTHS = program(
    "A[4,3,5] B[4]",
    "",
    """
    for i, r in T.grid(4, 3):
        with T.sblock("outer"):
            vi, vr = T.axis.remap("SR", [i, r])
            for k in range(5):
                with T.sblock("B"):
                    wi = T.axis.spatial(4, vi)
                    wr = T.axis.reduce(3, vr)
                    wk = T.axis.reduce(5, k)
                    with T.init():
                        B[wi] = 0.0
                    B[wi] = B[wi] + A[wi, wr, wk]
    """,
)
RESIZE = program(
    "A[8,8] B[12,12]",
    "",
    stage("B", {"i": 12, "j": 12}, "B[vi, vj] = A[vi // 4 + vj // 4, vj // 2]"),
)

LOOPS = {
    "split": Case(CHAIN, "s.split(Bi, [2, None, 3])"),
    "split_tail": Case(CHAIN, "s.split(Bi, [None, 5]); s.split(Bj, [2, 2, 3])"),
    "split_tail_of_tail": Case(CHAIN, "a, b = s.split(Bi, [None, 5]); s.split(b, [None, 2])"),
    "split_units": Case(CHAIN, "s.split(Bi, [1, None, 1], preserve_unit_iters=False)"),
    "split_symbolic": Case(chain("m", "n"), "s.split(Bi, [None, 4]); s.split(Bj, [3, None])"),
    "split_symbolic_inner": Case(
        matmul("m", "n"),
        "a, b = s.split(Cj, [3, None]); s.reorder(a, Ci, Ck, b); "
        "s.parallel(a); s.vectorize(b); s.decompose_reduction(C, Ck)",
    ),
    "split_by_a_symbol": Case(
        chain("m", "n"),
        "s.split(Bj, [None, s.get(Bi).extent + 1], extended=True)",
        differs=STRONGER,
    ),
    "split_bare_statement": Case(BARE, "s.split(Bi, [None, 4])", differs=UNSOUND),
    "split_unit_spatial_loop": Case(
        SCALAR_SUM, "a, b = s.split(Bi, [None, 20]); s.decompose_reduction(B, a)"
    ),
    "split_two_unknowns": Case(CHAIN, "s.split(Bi, [None, None])", "at most one factor"),
    "split_too_short": Case(CHAIN, "s.split(Bi, [2, 5])", "does not cover"),
    "split_by_zero": Case(CHAIN, "s.split(Bi, [None, 0])", "not a positive"),
    "split_annotated": Case(CHAIN, "s.annotate(Bi, 'a', 1); s.split(Bi, [2, 6])", "annotation"),
    "split_dead_loop": Case(
        CHAIN,
        "s.split(Bi, [2, 6]); s.split(Bi, [3, 4])",
        "loop `i` no longer exists: step 6, `split`",
    ),
    "fuse": Case(MATMUL, "s.fuse(Ci, Cj, Ck)"),
    "fuse_split_parallel": Case(CHAIN, "a, b = s.split(s.fuse(Bi, Bj), [None, 7]); s.parallel(a)"),
    "fuse_tails": Case(CHAIN, TILE_5 + "s.parallel(s.fuse(i0, j0)); s.vectorize(s.fuse(i1, j1))"),
    "fuse_symbolic": Case(chain("m", "n"), "s.parallel(s.fuse(Bi, Bj))"),
    "fuse_symbolic_split": Case(
        matmul("m", "n"),
        "a, b = s.split(s.fuse(Ci, Cj), [None, 4]); s.parallel(a); s.reorder(Ck, b)",
        differs="the product needs 64 bits",
    ),
    "fuse_out_of_order": Case(CHAIN, "s.fuse(Bj, Bi)", "not the whole body"),
    "fuse_ragged": Case(RAGGED, "s.fuse(Bi, Bj)", "depends on an outer loop"),
    "reorder": Case(MATMUL, "s.reorder(Ck, Ci)"),
    "reorder_reduction_loops": Case(CONV, "s.reorder(Ck, Cj, Cr, Ci)"),
    "reorder_in_place": Case(IN_PLACE, "s.reorder(Aj, Ai)"),
    "reorder_fused": Case(MATMUL, "a, b = s.split(s.fuse(Ci, Cj), [None, 5]); s.reorder(Ck, b, a)"),
    "reorder_round_private_stage": Case(CONV, "s.compute_at(P, Cj); s.reorder(Cj, Ci)"),
    "reorder_dependence": Case(WAVE, "s.reorder(Aj, Ai)", "order of the accesses to `A`", UNSOUND),
    "reorder_horner": Case(HORNER, "s.reorder(Bk, Br)", "order of the accesses", UNSOUND),
    "reorder_past_init": Case(
        row_sum(6, 7),
        "a, b = s.split(s.fuse(Bi, Bk), [None, 5]); s.reorder(b, a)",
        "order of the accesses",
        UNSOUND,
    ),
    "reorder_ragged": Case(RAGGED, "s.reorder(Bj, Bi)", "depends on a loop"),
    "reorder_twice": Case(CHAIN, "s.reorder(Bj, Bi, Bj)", "given twice"),
    "reorder_two_nests": Case(CHAIN, "s.reorder(Bj, Ci)", "not in one nest"),
    "reorder_imperfect": Case(CHAIN, "s.compute_at(B, Ci); s.reorder(Cj, Ci)", "holds more than"),
    "add_unit_loop": Case(CHAIN, "s.add_unit_loop(B); s.add_unit_loop(Cj)"),
    "reorder_block_iter_var": Case(MATMUL, "s.reorder_block_iter_var(C, [2, 0, 1])"),
    "reorder_block_iter_var_repeat": Case(
        MATMUL, "s.reorder_block_iter_var(C, [0, 0, 1])", "not a permutation"
    ),
    "merge": Case(FORK, "s.merge(Ci, Di)"),
    "merge_inner": Case(FORK, "s.merge(Cj, Dj)"),
    "merge_with_producer": Case(CHAIN, "s.merge(Bi, Ci)"),
    "merge_across_rows": Case(
        pair("B[vi] = A[vi]", "C[vi] = B[7 - vi]", [8], [8], [8]),
        "s.merge(Bi, Ci)",
        "order of their accesses",
        UNSOUND,
    ),
    "merge_past_consumer": Case(CHAIN, "s.merge(Bi, Di)", "cannot move past", UNSOUND),
    "merge_other_extents": Case(CROP, "s.merge(Bi, Ci)", "different extents"),
    "recompute": Case(FORK, "s.recompute(B, [D])", differs="TVM lacks it"),
    "recompute_reduction": Case(DENSE, "s.recompute(C, [D])", differs="TVM lacks it"),
    "recompute_for_a_stranger": Case(CHAIN, "s.recompute(B, [D])", "not a consumer"),
    "recompute_in_shared_loop": Case(
        CHAIN, "s.compute_at(B, Ci); s.recompute(B, [C])", "shares its loops"
    ),
    "merge_online_without_maximum": Case(CHAIN, "s.merge_online(Bi, Ci)", "no sum of exp"),
    "loop_partition": Case(CHAIN, "s.loop_partition(Bi, [3, None, 4])"),
    "loop_partition_rest": Case(CHAIN, "s.loop_partition(Bj, [2, 3])"),
    "loop_partition_nested": Case(
        CHAIN, "s.loop_partition(Bi, [4]); s.loop_partition(s.get_loops('B_i0')[1], [3])"
    ),
    "loop_partition_reduction": Case(MATMUL, "s.loop_partition(Ck, [None, 4])", differs=UNSOUND),
    "loop_partition_too_long": Case(CHAIN, "s.loop_partition(Bi, [8, 8])", "add up to less"),
}

MARKS = {
    "marks": Case(MATMUL, "s.parallel(Ci); s.vectorize(Cj); s.unroll(Ck)"),
    "parallel_in_place": Case(IN_PLACE, "s.parallel(Ai, extended=True)", differs=STRONGER),
    "parallel_with_halo": Case(CONV, TILE_5 + "s.compute_at(P, j0); s.parallel(i0)"),
    "parallel_after_decompose": Case(
        MATMUL, "s.decompose_reduction(C, Cj); s.parallel(Ci, extended=True)", differs=STRONGER
    ),
    "bind_in_place": Case(IN_PLACE, "s.bind(Ai, 'blockIdx.x', extended=True)", differs=STRONGER),
    "parallel_reduction": Case(MATMUL, "s.parallel(Ck)", "not spatial"),
    "vectorize_reduction": Case(MATMUL, "s.vectorize(Ck)", "not spatial"),
    "parallel_dependence": Case(WAVE, "s.parallel(Ai)", "different elements of `A`"),
    "parallel_overwrite": Case(LAST_WINS, "s.parallel(Bj)", "different elements", UNSOUND),
    "bind": Case(MATMUL, "s.bind(Ci, 'blockIdx.x'); s.bind(Cj, 'threadIdx.x')"),
    "bind_reduction_to_threads": Case(ROW_SUM, "s.bind(Bk, 'threadIdx.x')"),
    "bind_reduction_to_blocks": Case(ROW_SUM, "s.bind(Bk, 'blockIdx.x')", "not spatial"),
    "annotate": Case(
        CHAIN,
        "s.annotate(B, 'a', 'x'); s.annotate(B, 'a', 2); s.annotate(Bi, 'b', [1, 'y']); "
        "s.annotate(C, 'c', True); s.annotate(C, 'd', {'e': 3}); s.unannotate(C, 'c')",
    ),
    "unannotate_absent": Case(CHAIN, "s.unannotate(B, 'a')", "has no annotation `a`"),
}

MOVES = {
    "compute_at": Case(CHAIN, "s.compute_at(C, Di); s.compute_at(B, Di)"),
    "compute_at_unit_loops": Case(CHAIN, "s.compute_at(B, Cj, preserve_unit_loops=True)"),
    "compute_at_tile": Case(CHAIN, TILE_5 + "s.compute_at(B, j0)"),
    "compute_at_halo": Case(CONV, TILE_5 + "s.parallel(i0); s.compute_at(P, j0)"),
    "compute_at_reduction_loop": Case(CONV, "s.compute_at(P, Cr)"),
    "compute_at_stencil": Case(STENCIL, "s.compute_at(B, Ci)"),
    "compute_at_flatten": Case(FLATTEN, "a, b = s.split(Ci, [None, 8]); s.compute_at(B, a)"),
    "compute_at_unflatten": Case(UNFLATTEN, "s.compute_at(B, Ci)"),
    "compute_at_transpose": Case(TRANSPOSE, "s.compute_at(B, Ci)"),
    "compute_at_fused": Case(
        CHAIN, "a, b = s.split(s.fuse(Ci, Cj), [None, 5]); s.compute_at(B, a)"
    ),
    "compute_at_corner": Case(CORNER, "s.compute_at(B, Cj)"),
    "compute_at_symbolic": Case(chain("m", "n"), TILE_4 + "s.compute_at(B, j0)"),
    "compute_at_reduction": Case(DENSE, "s.split(Ck, [None, 5]); s.compute_at(C, Dj)"),
    "compute_at_again": Case(CHAIN, "s.compute_at(B, Ci); s.compute_at(B, Cj)"),
    "compute_at_blockized": Case(
        CHAIN,
        "a, b = s.split(Bi, [None, 4]); o = s.blockize(b); s.compute_at(o, Ci, extended=True)",
        differs=STRONGER,
    ),
    "compute_at_index": Case(
        MATMUL,
        "a = s.cache_read(C, 0, 'local'); b = s.cache_read(C, 1, 'local'); s.compute_at(a, Ci); "
        "s.compute_at(b, Ci, index=0)",
    ),
    "compute_at_shared": Case(
        MATMUL,
        "s.bind(Ci, 'blockIdx.x'); s.bind(Cj, 'threadIdx.x'); a, b = s.split(Ck, [None, 4]); "
        "s.compute_at(s.cache_read(C, 1, 'shared'), a)",
    ),
    "compute_at_promised": Case(
        CROP,
        "s.annotate_buffer_access(C, 0, 'read', lambda i, j: ((i, i + 2), j)); s.compute_at(B, Ci)",
    ),
    "compute_at_other_consumer": Case(FORK, "s.compute_at(B, Ci)", "block `D` also reads"),
    "compute_at_output": Case(OUTPUT_BETWEEN, "s.compute_at(B, Ci)", "writes an output"),
    "compute_at_own_loop": Case(CHAIN, "s.compute_at(B, Bi)", "already under"),
    "compute_at_past_overwrite": Case(SWAP, "s.compute_at(B, Ci)", "overwrites later"),
    "compute_at_running_sum": Case(PREFIX_SUM, "s.compute_at(C, Di)", "still changing", UNSOUND),
    "compute_at_sum_in_use": Case(
        PREFIX_SUM, "u = s.add_unit_loop(C); s.compute_at(S, u)", "may keep what", UNSOUND
    ),
    "compute_at_bad_index": Case(CHAIN, "s.compute_at(B, Ci, index=1)", "from 0 to 0"),
    "reverse_compute_at": Case(CHAIN, "s.reverse_compute_at(C, Bi); s.reverse_compute_at(D, Bi)"),
    "reverse_compute_at_tile": Case(DENSE, TILE_5 + "s.parallel(i0); s.reverse_compute_at(D, j0)"),
    "reverse_compute_at_partial_sums": Case(
        DENSE, "s.reorder(Ck, Cj); s.reverse_compute_at(D, Ck)"
    ),
    "reverse_compute_at_flatten": Case(FLATTEN, "s.reverse_compute_at(C, Bi)"),
    "reverse_compute_at_unflatten": Case(
        UNFLATTEN, "a, b = s.split(Bi, [None, 8]); s.reverse_compute_at(C, a)"
    ),
    "reverse_compute_at_crop": Case(CROP, "s.reverse_compute_at(C, Bi)"),
    "reverse_compute_at_pool": Case(
        POOL, "a, b = s.split(Bi, [None, 4]); s.reverse_compute_at(C, a)"
    ),
    "reverse_compute_at_two_inputs": Case(
        NORMALISE, "s.reverse_compute_at(S, Bi); s.reverse_compute_at(D, Bi)"
    ),
    "reverse_compute_at_reduction_axis": Case(NORMALISE, "s.reverse_compute_at(S, Bj)"),
    "reverse_compute_at_symbolic": Case(
        chain("m", "n"), "a, b = s.split(Ci, [None, 4]); s.reverse_compute_at(D, a)"
    ),
    "reverse_compute_inline_predicate": Case(
        CHAIN, "s.split(Cj, [None, 7]); s.reverse_compute_inline(C)", "has a predicate"
    ),
    "reverse_compute_at_stencil": Case(
        STENCIL, "s.reverse_compute_at(C, Bi, extended=True)", differs=STRONGER
    ),
    "reverse_compute_at_stencil_parallel": Case(
        STENCIL, "s.parallel(Bi); s.reverse_compute_at(C, Bi)", "different elements"
    ),
    "reverse_compute_at_corner": Case(
        CORNER, "s.reverse_compute_at(C, Bi)", "same instances", UNSOUND
    ),
    "reverse_compute_at_unfinished": Case(
        NORMALISE,
        "s.reverse_compute_at(S, Bj); s.reverse_compute_at(D, Bj)",
        "finishes the part of `S`",
        UNSOUND,
    ),
    "reverse_compute_at_no_producer": Case(
        DENSE, "s.reverse_compute_at(C, Ei)", "no block under", UNSOUND
    ),
    "reverse_compute_at_guarded": Case(
        GUARDED_PAIR, "s.reverse_compute_at(C, Bi)", "same instances", UNSOUND
    ),
    "reverse_compute_at_inside_block": Case(
        CHAIN, "s.compute_at(B, Ci); s.blockize([B, C]); s.reverse_compute_at(C, s.get_loops(B)[0])"
    ),
    "reverse_compute_at_other_producer": Case(
        NORMALISE, "s.reverse_compute_at(D, Si)", "also writes its input"
    ),
    "compute_inline": Case(CHAIN, "s.compute_inline(B); s.compute_inline('C')"),
    "compute_inline_twice": Case(FORK, "s.compute_inline(B)"),
    "compute_inline_padding": Case(CONV, "s.compute_inline(P)"),
    "compute_inline_tiled": Case(
        CHAIN, "s.transform_layout(B, 'B', lambda i, j: (i // 4, j, i % 4)); s.compute_inline(B)"
    ),
    "compute_inline_into_inner_block": Case(CHAIN, "s.blockize(Cj); s.compute_inline(B)"),
    "compute_inline_wrapped_index": Case(WRAPPED_INDEX, "s.compute_inline(B)", differs="a cast"),
    "compute_inline_beyond_domain": Case(
        CHAIN,
        "r = s.reindex_cache_read(B, 0, 'local', lambda i, j: (i, j // 3, j % 3)); "
        "s.cache_write(r, 0, 'local'); s.compute_inline(r)",
        "every element",
    ),
    "compute_inline_output": Case(CHAIN, "s.compute_inline(D)", "writes an output"),
    "compute_inline_reduction": Case(DENSE, "s.compute_inline(C)", "has an init"),
    "compute_inline_past_overwrite": Case(SWAP, "s.compute_inline(B)", "overwrites later"),
    "reverse_compute_inline": Case(DENSE, "s.reverse_compute_inline(E)"),
    "reverse_compute_inline_crop": Case(CROP, "s.reverse_compute_inline(C)"),
    "reverse_compute_inline_transpose": Case(TRANSPOSE, "s.reverse_compute_inline(C)"),
    "reverse_compute_inline_flatten": Case(FLATTEN, "s.reverse_compute_inline(C)"),
    "reverse_compute_inline_unflatten": Case(UNFLATTEN, "s.reverse_compute_inline(C)"),
    "reverse_compute_inline_into_cache": Case(
        DENSE,
        "w = s.cache_write(C, 0, 'local'); " + TILE_5 + "s.reverse_compute_at(w, j0); "
        "s.reverse_compute_inline(D); s.reverse_compute_inline(E)",
    ),
    "reverse_compute_inline_output": Case(
        OUTPUT_BETWEEN, "s.reverse_compute_inline(C)", "writes an output"
    ),
    "reverse_compute_inline_guarded": Case(
        GUARDED_PAIR,
        "s.cache_write(C, 0, 'local'); s.reverse_compute_inline(C)",
        "has a predicate",
    ),
    "reverse_compute_inline_fork": Case(
        FORK, "s.reverse_compute_inline(C)", "also reads `B`", UNSOUND
    ),
    "reverse_compute_inline_stencil": Case(STENCIL, "s.reverse_compute_inline(C)", "more than one"),
    "reverse_compute_inline_corner": Case(CORNER, "s.reverse_compute_inline(C)", "each instance"),
    "reverse_compute_inline_reduction": Case(DENSE, "s.reverse_compute_inline(D)", "has an init"),
}

CACHES = {
    "cache_read": Case(MATMUL, "s.cache_read(C, 0, 'shared.dyn'); s.cache_read(C, 'B', 'local')"),
    "cache_read_temporary": Case(FORK, "s.cache_read(C, 0, 'local')"),
    "cache_read_for_one": Case(FORK, "s.cache_read(D, 0, 'local', [D])"),
    "cache_read_in_loop": Case(CHAIN, "s.compute_at(B, Ci); s.cache_read(C, 0, 'local')"),
    "cache_read_in_block": Case(
        CHAIN, "a, b = s.split(Bi, [None, 4]); s.blockize(b); s.cache_read(B, 0, 'local')"
    ),
    "cache_read_symbolic": Case(chain("m", "n"), "s.cache_read(C, 0, 'local')"),
    "cache_read_before_overwrite": Case(SWAP, "s.cache_read(B, 0, 'local')", differs=UNSOUND),
    "cache_read_bad_index": Case(MATMUL, "s.cache_read(C, 2, 'local')", "2 is not the index"),
    "cache_read_bad_scope": Case(MATMUL, "s.cache_read(C, 0, 'cloud')", "not a storage scope"),
    "cache_write": Case(MATMUL, "s.cache_write(C, 0, 'local')"),
    "cache_write_tiled": Case(MATMUL, TILE_5 + "s.cache_write(C, 0, 'local')"),
    "cache_write_symbolic": Case(matmul("m", "n"), TILE_5 + "s.cache_write(C, 0, 'local')"),
    "cache_write_temporary": Case(FORK, "s.cache_write(B, 0, 'local', [C])"),
    "cache_write_in_loop": Case(CHAIN, "s.compute_at(B, Ci); s.cache_write(B, 0, 'local')"),
    "cache_write_in_block": Case(
        CHAIN, "a, b = s.split(Bi, [None, 4]); s.blockize(b); s.cache_write(B, 0, 'local')"
    ),
    "cache_write_guarded": Case(GUARDED, "s.cache_write(B, 0, 'local')"),
    "cache_write_triangle": Case(TRIANGLE, "s.cache_write(B, 0, 'local')", "whole box", UNSOUND),
    "cache_write_in_place": Case(IN_PLACE, "s.cache_write(A, 0, 'local')", "whole box", UNSOUND),
    "cache_write_read_past_the_write": Case(
        program(
            "A[9] B[9] C[9]",
            "",
            stage("B", {"i": 9}, "B[vi] = A[vi]", where="2 <= i"),
            stage("C", {"i": 9}, "C[vi] = B[vi]"),
        ),
        "s.cache_write(B, 0, 'local', [C])",
        "whole box",
        UNSOUND,
    ),
    "cache_write_two_writers": Case(
        MATMUL, "s.decompose_reduction(C, Ci); s.cache_write(C, 0, 'local')", "more than one writer"
    ),
    "tensorize_loop": Case(matmul(4, 6, 8), IN_TILES + "s.tensorize(i, 'cases.product')"),
    "tensorize_block": Case(
        matmul(4, 6, 8), IN_TILES + "s.tensorize(s.blockize(i), 'cases.product')"
    ),
    "tensorize_other_loops": Case(
        matmul(4, 6, 8), IN_TILES + "s.tensorize(j, 'cases.product')", "cases.product"
    ),
    "cache_inplace": Case(IN_PLACE, "s.cache_inplace(A, 0, 'local')", differs=UNSOUND),
    "cache_inplace_input": Case(CHAIN, "s.cache_inplace(B, 0, 'local')", "does not write"),
    "cache_index": Case(RESIZE, "s.cache_index(B, 'global')", differs="TVM's tables have strides"),
    "reindex_read": Case(MATMUL, "s.reindex(C, ('read', 1))"),
    "reindex_window": Case(CONV, "s.reindex(C, 'P')"),
    "reindex_padding": Case(CONV, "s.reindex(P, 'A')", differs="TVM reads out of bounds"),
    "reindex_write": Case(DENSE, "s.reindex(C, ('write', 0))"),
    "reindex_stencil": Case(STENCIL, "s.reindex(C, ('read', 0))", "more than one place"),
    "reindex_inside_producer": Case(
        CHAIN, "s.compute_at(B, Ci); s.reindex(C, ('read', 0))", "between"
    ),
    "reindex_cache_read": Case(
        CHAIN, "s.reindex_cache_read(C, 0, 'local', lambda i, j: (j, i // 2, i % 2))"
    ),
    "reindex_cache_read_operand": Case(
        MATMUL, "s.reindex_cache_read(C, 1, 'local', lambda i, j, k: (j, k))"
    ),
    "reindex_cache_read_ragged": Case(
        pair("B[vi] = A[vi]", "C[vi] = B[vi] - B[0]", [6], [6], [6]),
        "s.compute_at(B, Ci); s.reindex_cache_read(B, 0, 'local', lambda i: (i,))",
        differs="TVM's copy uses a loop variable outside its loop",
    ),
    "reindex_cache_read_collides": Case(
        CHAIN, "s.reindex_cache_read(C, 0, 'local', lambda i, j: (i + j,))", "one to one", UNSOUND
    ),
    "reindex_cache_write_swapped": Case(
        MATMUL, "s.reindex_cache_write(C, 0, 'local', lambda i, j, k: (j, i))"
    ),
    "read_at": Case(
        MATMUL, TILE_4 + "s.read_at(j0, C, 0, 'shared'); s.read_at(j0, C, 1, 'shared')"
    ),
    "write_at": Case(MATMUL, TILE_4 + "s.write_at(j0, C, 0, 'shared')"),
    "write_at_tail": Case(MATMUL, TILE_5 + "s.write_at(j0, C, 0, 'local')", differs=UNSOUND),
    "rolling_buffer": Case(CONV, TILE_4 + "s.compute_at(P, j0); s.rolling_buffer(P, 0)"),
    "rolling_buffer_tail": Case(CONV, TILE_5 + "s.compute_at(P, j0); s.rolling_buffer(P, 0)"),
    "rolling_buffer_rows": Case(CONV, "s.compute_at(P, Ci); s.rolling_buffer(P, 0)"),
    "rolling_buffer_columns_first": Case(
        CONV, TILE_4 + "s.reorder(j0, i0); s.compute_at(P, i0); s.rolling_buffer(P, 0)"
    ),
    "rolling_buffer_with_holes": Case(
        pair("B[vi, vj] = A[vi, vj]", "C[vi, vj] = B[vj, vi]", [4, 3], [4, 3], [3, 4]),
        "s.transform_layout(B, 'B', lambda i, j: (i * 3 + j,)); s.compute_at(B, Ci); "
        "s.rolling_buffer(B, 0)",
        "all that it shares with the next",
        UNSOUND,
    ),
    "rolling_buffer_ahead_of_its_input": Case(
        CHAIN,
        "s.compute_at(B, Ci); s.reverse_compute_at(D, Cj, preserve_unit_loops=True); "
        "a, b = s.split(s.get_loops(D)[2], [None, 16]); s.compute_at(C, a); s.rolling_buffer(C, 0)",
        "makes all of `B` that it reads",
        "TVM accepts it, without that proof",
    ),
    "rolling_buffer_at_root": Case(CONV, "s.rolling_buffer(P, 0)", "share no loop"),
    "rolling_buffer_parallel": Case(
        CONV, "s.compute_at(P, Ci); s.parallel(Ci); s.rolling_buffer(P, 0)", "not serial", UNSOUND
    ),
}

REDUCTIONS = {
    "decompose": Case(MATMUL, "s.decompose_reduction(C, Cj)"),
    "decompose_innermost": Case(MATMUL, "s.decompose_reduction(C, Ck)"),
    "decompose_tails": Case(
        MATMUL,
        TILE_5 + "a, b = s.split(Ck, [None, 7]); s.reorder(a, i1); s.decompose_reduction(C, a)",
    ),
    "decompose_keeps_binding": Case(
        MATMUL, "s.bind(Ci, 'threadIdx.x'); s.decompose_reduction(C, Ci)"
    ),
    "decompose_blockized": Case(
        MATMUL,
        "a, b = s.split(Ck, [None, 4]); s.reorder(a, Cj); s.decompose_reduction(s.blockize(Cj), a)",
    ),
    "decompose_too_low": Case(CONV, "s.decompose_reduction(C, Ck)", "inside the reduction"),
    "decompose_elementwise": Case(CHAIN, "s.decompose_reduction(B, Bi)", "no init"),
    "decompose_two_depths": Case(TWO_DEPTHS, "s.decompose_reduction(B, Bk)", "minimum", UNSOUND),
    "decompose_recomputed": Case(
        DENSE.replace("C[vi, vj] + bias", "C[vi // 2, vj] + bias"),
        "s.compute_at(C, Di); s.decompose_reduction(C, Di)",
        "only once",
        UNSOUND,
    ),
    "rfactor_outer": Case(MATMUL, "a, b = s.split(Ck, [None, 4]); s.rfactor(a, 0)"),
    "rfactor_inner": Case(MATMUL, "a, b = s.split(Ck, [None, 4]); s.rfactor(b, -1)"),
    "rfactor_13_by_10": Case(row_sum(3, 128), "a, b = s.split(Bk, [13, 10]); s.rfactor(a, 1)"),
    "rfactor_empty_parts": Case(
        row_sum(3, 5), "a, b = s.split(Bk, [1, 8]); s.rfactor(b, 1)", differs=UNSOUND
    ),
    "rfactor_one_axis_of_two": Case(CONV, "s.rfactor(Cr, 2)"),
    "rfactor_fused": Case(CONV, "a, b = s.split(s.fuse(Cr, Ck), [None, 3]); s.rfactor(b, 0)"),
    "rfactor_whole_then_inline": Case(ROW_SUM, "s.compute_inline(s.rfactor(Bk, 0))"),
    "rfactor_then_move": Case(
        ROW_SUM,
        "a, b = s.split(Bk, [None, 4]); f = s.rfactor(a, 0); "
        "s.reverse_compute_at(B, s.get_loops(f)[1])",
    ),
    "rfactor_maximum": Case(
        row_sum(init='T.min_value("float32")', update="T.max(B[vi], A[vi, vk])"),
        "a, b = s.split(Bk, [None, 4]); s.rfactor(b, 0)",
    ),
    "rfactor_argmax": Case(ARGMAX, "a, b = s.split(argmaxk, [None, 4]); s.rfactor(a, 1)"),
    "rfactor_stores_in_another_order": Case(
        ARGMAX.replace("I[vi] = index", "#").replace(
            "M[vi] = value", "M[vi] = value; I[vi] = index"
        ),
        "a, b = s.split(argmaxk, [None, 4]); s.rfactor(b, 1)",
    ),
    "rfactor_spatial": Case(MATMUL, "s.rfactor(Cj, 0)", "feeds a spatial axis"),
    "rfactor_bad_axis": Case(MATMUL, "s.rfactor(Ck, 3)", "from -3 to 2"),
    "rfactor_from_one": Case(row_sum(init="1.0"), "s.rfactor(Bk, 0)", "not the identity"),
    "rfactor_horner": Case(HORNER, "s.rfactor(Bk, 0)", "commutative"),
    "fuse_epilogue": Case(DENSE, "s.fuse_reduction_epilogue(C, D)"),
    "fuse_epilogue_relu": Case(
        dense(epilogue="T.max(C[vi, vj] + bias[vj], 0.0)"),
        "s.fuse_reduction_epilogue(C, D)",
        "does more than add",
        UNSOUND,
    ),
}

LAYOUTS = {
    "transform_layout": Case(CHAIN, "s.transform_layout(C, 'B', lambda i, j: (i // 4, j, i % 4))"),
    "transform_layout_flat": Case(CHAIN, "s.transform_layout(B, 'B', lambda i, j: (j * 12 + i,))"),
    "transform_layout_star": Case(CHAIN, "s.transform_layout(B, ('write', 0), lambda *x: x[::-1])"),
    "transform_layout_symbolic": Case(
        chain("m", "n"), "s.transform_layout(B, 'B', lambda i, j: (j, i))"
    ),
    "transform_layout_symbolic_tiles": Case(
        chain("m", "n"),
        "s.transform_layout(B, 'B', lambda i, j: (i // 4, j, i % 4), "
        "assume_injective_transform=True)",
        differs="TVM rounds up with a negative modulus",
    ),
    "transform_layout_symbolic_flat": Case(
        chain("m", "n"),
        "n = s.get(Bj).extent; s.transform_layout(B, 'B', lambda i, j: (i * n + j,)); "
        "s.parallel(Bi)",
    ),
    "transform_layout_inner_block": Case(
        CHAIN, "s.blockize(Cj); s.transform_layout(B, 'B', lambda i, j: (j // 2, i, j % 2))"
    ),
    "transform_layout_padded": Case(
        CHAIN, "s.transform_layout(B, 'B', lambda i, j: (j // 4, i, j % 4), pad_value=0.0)"
    ),
    "transform_layout_padded_sum": Case(
        DENSE, "s.transform_layout(C, 'C', lambda i, j: (i, j // 5, j % 5), pad_value=0.0)"
    ),
    "transform_layout_padded_in_front": Case(
        STENCIL,
        "s.transform_layout(B, 'B', lambda i: ((i + 2) // 8, (i + 2) % 8), pad_value=1.0)",
        differs="a region is written another way",
    ),
    "transform_layout_filled_after": Case(
        CHAIN,
        "s.split(Bi, [None, 4]); "
        "s.transform_layout(B, 'B', lambda i, j: (i, j // 4, j % 4), pad_value=0.0)",
    ),
    "transform_layout_unset_padding": Case(
        CHAIN,
        "s.transform_layout(B, 'B', lambda i, j: (j // 4, i, j % 4),"
        " assume_injective_transform=True)",
    ),
    "transform_layout_padded_temporary": Case(
        CHAIN, "s.transform_layout(B, 'B', lambda i, j: (j // 4, i, j % 4))", "needs a pad_value"
    ),
    "transform_layout_pad_type": Case(
        WRAPPED_INDEX,
        "s.transform_layout(B, 'B', lambda i: (i // 3, i % 3), pad_value=0.5)",
        "does not have the type",
    ),
    "transform_layout_collides": Case(
        CHAIN, "s.transform_layout(B, 'B', lambda i, j: (i + j,))", "one to one"
    ),
    "transform_block_layout": Case(
        MATMUL, "s.transform_block_layout(C, lambda i, j, k: (i * 12 + j, k // 4, k % 4))"
    ),
    "transform_block_layout_mixed": Case(
        MATMUL, "s.transform_block_layout(C, lambda i, j, k: (i, j * 16 + k))", "mixes"
    ),
    "transform_block_layout_dependence": Case(
        WAVE, "s.transform_block_layout(A, lambda i, j: (j, i))", "different elements", UNSOUND
    ),
    "transform_block_layout_horner": Case(
        HORNER, "s.transform_block_layout(B, lambda r, k: (k, r))", "another order", UNSOUND
    ),
    "pad_einsum": Case(MATMUL, "s.pad_einsum(C, [5, 1, 3])"),
    "pad_einsum_symbolic": Case(matmul("m", "n"), "s.pad_einsum(C, [4, 4, 4])"),
    "pad_einsum_not_a_product": Case(
        row_sum(update="B[vi] + (A[vi, vk] + 1.0)"), "s.pad_einsum(B, [1, 8])", "zeros", UNSOUND
    ),
    **{
        f"pad_einsum_times_{name}": Case(
            row_sum(update=f"B[vi] + {factor} * A[vi, vk]"),
            "s.pad_einsum(B, [1, 8])",
            "zeros",
            UNSOUND,
        )
        for name, factor in {
            "reciprocal": "1.0 / A[vi, vk]",
            "logarithm": "T.log(T.abs(A[vi, vk]))",
            "shifted_power": "T.exp(A[vi, vk] + T.Cast('float32', vi))",
        }.items()
    },
    "pad_einsum_times_finite": Case(
        row_sum(update="B[vi] + (T.exp(A[vi, vk]) + T.max(A[vi, vk] - 1.0, 0.5)) * A[vi, vk]"),
        "s.pad_einsum(B, [1, 8])",
    ),
    "decompose_padding": Case(CONV, "s.decompose_padding(P, Pi)"),
    "decompose_padding_inner": Case(CONV, "s.decompose_padding(P, Pj)"),
    "decompose_padding_tile": Case(
        CONV, TILE_4 + "s.compute_at(P, j0); s.decompose_padding(P, s.get_loops(P)[2])"
    ),
    "decompose_padding_plain": Case(CHAIN, "s.decompose_padding(B, Bi)", "does not store"),
    "set_scope": Case(CHAIN, "s.set_scope(B, 0, 'shared')"),
    "set_scope_parameter": Case(CHAIN, "s.set_scope(D, 0, 'shared')", "no block allocates"),
    "storage_align": Case(
        CHAIN,
        "s.storage_align(B, 0, 0, 8, 1); s.storage_align(B, 0, -1, 4, 5); "
        "s.storage_align(B, 0, 0, 16, 2)",
    ),
    "storage_align_bad_axis": Case(CHAIN, "s.storage_align(B, 0, 2, 8, 1)", "2 is not one"),
    "unsafe_set_dtype": Case(CHAIN, "s.unsafe_set_dtype(B, 0, 'float64')"),
    "unsafe_hide_buffer_access": Case(MATMUL, "s.unsafe_hide_buffer_access(C, 'read', [0])"),
    "hidden_access_still_counts": Case(
        FORK,
        "s.unsafe_hide_buffer_access(D, 'read', [0]); s.compute_at(B, Ci)",
        "also reads",
    ),
    "blockize": Case(CHAIN, TILE.format(4, 5) + "s.blockize(i1)"),
    "blockize_whole": Case(MATMUL, "s.blockize(Ci)"),
    "blockize_without_units": Case(CHAIN, "s.blockize(Bj, preserve_unit_iters=False)"),
    "blockize_reduction": Case(
        MATMUL, TILE_4 + "a, b = s.split(Ck, [None, 4]); s.reorder(a, i1, j1); s.blockize(i1)"
    ),
    "blockize_symbolic": Case(chain("m", "n"), "s.blockize(Bj)"),
    "blockize_symbolic_tiles": Case(
        matmul("m", "n"), "s.pad_einsum(C, [4, 4, 4]); " + TILE_4 + "s.blockize(i1)"
    ),
    "blockize_moved": Case(
        CHAIN, TILE.format(4, 5) + "s.compute_at(B, j0); s.blockize(s.get_loops(B)[2])"
    ),
    "blockize_inner_tail": Case(CHAIN, "a, b = s.split(Bj, [None, 4]); s.blockize(a)"),
    "blockize_list": Case(FORK, "s.blockize([C, D])"),
    "blockize_list_in_loop": Case(CHAIN, "s.compute_at(B, Ci); s.blockize([B, C])"),
    "blockize_list_inside_reduction": Case(TWO_DEPTHS, "s.blockize([B])", "reduces along"),
    "blockize_strided": Case(
        CHAIN, "a, b = s.split(Bi, [None, 4]); s.reorder(b, a); s.blockize(a)", "does not divide"
    ),
    "blockize_part_of_a_fused_sum": Case(
        MATMUL,
        "s.reorder(Ck, Cj); a, b = s.loop_partition(s.fuse(Ck, Cj), [2, None]); s.blockize(b)",
        "whole of its axes",
        UNSOUND,
    ),
    "blockize_tail": Case(CHAIN, TILE_5 + "s.blockize(i1)", "mixes loops"),
}

CASES = LOOPS | MARKS | MOVES | CACHES | REDUCTIONS | LAYOUTS
CASES |= {
    f"{name}_as_in_tvm": Case(case.program, case.steps.replace(", extended=True", ""), "extended")
    for name, case in CASES.items()
    if case.differs == STRONGER
}
