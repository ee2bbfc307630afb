// The questions that primitives share. Each `require_` refuses unless its condition is proved.
#pragma once

#include <vector>

#include "tilewright/arith/accesses.h"
#include "tilewright/schedule/dataflow.h"

namespace tilewright::schedule {

using arith::Access;
using arith::Iterator;
using Accesses = std::vector<Access>;

Accesses accesses_to(const Buffer& buffer, const Accesses& accesses);
/// The accesses of a block's init and body, in terms of its axes, which `analyzer` must know.
Accesses accesses_inside(Analyzer& analyzer, const Block& block);
std::vector<Iterator> iterators_of(const std::vector<LoopAt>& loops);
std::vector<Iterator> iterators_of(const Block& block);
std::vector<Var> vars_of(const std::vector<Iterator>& iterators);

// Loops

/// Whether a loop's iterations may run at the same time.
bool is_concurrent(const For& loop);
/// Whether all the iterations of a thread-bound loop see one copy of `buffer`.
bool share_storage(const For& loop, const Buffer& buffer);
/// The loops at or round `place` whose threads work together on one of `buffers`.
VarSet threads_sharing(const Place& place, const std::vector<Buffer>& buffers);
/// Whether `buffer` is a temporary that no iteration of `loop` shares with anything else.
/// `accesses` are all of those to it under the loop.
bool is_private(Analyzer& analyzer, const LoopAt& loop, std::span<const Access> accesses);
/// No iteration of `loop` depends on another. Threads of a block may share a reduction.
void require_independent_iterations(const LoopAt& loop);
/// The same, for each concurrent loop round a block that an edit has put in `func`.
void require_marks_hold(const PrimFunc& func, Id block, const VarSet& exempt = {});
/// The bindings of the blocks under `place` never multiply two of `loops`, nor read memory.
void require_affine_bindings(const Place& place, const VarSet& loops);
/// No `break`, `continue` or `return` is under `place`.
void require_no_jumps(const Place& place);

// Blocks

/// Only loops and sequences lie between `place` and its scope.
void require_unconditional(const Place& place);
/// The block sees the loops round it only through its axes.
void require_no_loop_variables(const BlockAt& block);
/// It alone writes its outputs, and nothing earlier in the scope reads them.
void require_sole_writer(const Dataflow& flow, const Stage& stage);
/// It has only spatial axes, and is the sole writer of outputs that it does not read.
void require_complete(const Dataflow& flow, const Stage& stage);
/// It has an init, and is the sole writer of outputs that its reduction axes do not index.
void require_reduction(const Dataflow& flow, const Stage& stage);
/// One or the other: the block's outputs are a function of its inputs.
void require_functional(const Dataflow& flow, const Stage& stage);
/// Instances that differ on a spatial axis touch different elements of what the block writes.
void require_independent_instances(const BlockAt& block);
/// What the block reads has its final value by then, so it could as well run later: anywhere, or
/// where it is needed under `destination`.
void require_settled_inputs(const Dataflow& flow, const Stage& stage,
                            const Place* destination = nullptr);
/// The terms of the block's reduction may come in any order. With one reduction axis, that is asked
/// only if `is_shuffled`.
void require_commutative(const BlockAt& block, bool is_shuffled);
/// Nothing depends on the values that a reduction has before its last term.
void require_partial_results_unused(const Dataflow& flow, const Stage& stage);
/// No point of the block's axes' domains takes it out of a buffer, though its loops and predicate
/// may now skip some.
void require_safe_on_domain(const BlockAt& block);
/// The loops round the block run it at every point of its axes' domains, or of its reduction axes'.
void require_whole_domain(const BlockAt& block, bool reduction_axes_only = false);
/// Whether `block` runs every instance that `other` does, which is the same block placed otherwise.
bool runs_every_instance(const BlockAt& block, const BlockAt& other);
/// `loops`, the innermost ones round the block, never run one instance twice.
void require_single_visit(const BlockAt& block, const std::vector<LoopAt>& loops);
/// The block's init runs in the first iteration of the loops that feed only its reduction axes.
/// Returns the first value of each such loop.
VarMap require_init_comes_first(const BlockAt& block);
/// Every element of `buffer` that is read under `place` was written there earlier.
bool is_self_contained(const Place& place, const Buffer& buffer);

}  // namespace tilewright::schedule
