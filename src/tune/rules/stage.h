// A part of a program, and the ways in which a rule can schedule it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tilewright/codegen/target.h"
#include "tilewright/tune/rules/nest.h"

namespace tilewright::rules {

/// What the model charges for waking the other threads and waiting for them.
inline constexpr double kDispatchCycles = 4000;
/// The bytes that one core gets in a cycle from its second-level cache, and from beyond it.
inline constexpr double kL2Bandwidth = 40;
inline constexpr double kL3Bandwidth = 16;

struct Option {
  double cycles = 0;  // The model's estimate.
  /// The decisions. Options that differ in few of them are neighbours in the search.
  std::vector<int64_t> knobs;
  /// Throws a `Refusal` if a step is refused.
  std::function<void(Schedule&)> apply;
};

/// Options, the most promising first.
using Stage = std::vector<Option>;

/// An option's position in each stage. All zeros is the model's pick.
using Choice = std::vector<size_t>;
/// For each stage, the best option that the primitives accept. There always is one.
Choice best_guess(Schedule sch, const std::vector<Stage>& stages);

/// A loop that several blocks share. Their rules leave it and those outside it alone.
using Band = std::optional<LoopRV>;

/// A block that is alone under its loops.
struct Member {
  BlockRV block;
  Nest nest;
  Band band;
};

/// The loops of a block that are its own: those inside the band, if it is in one.
Loops own_loops(Schedule& sch, const BlockRV& block, const Band& band);
/// How many neighbouring terms of the sum one of the target's instructions adds, if not just one.
std::optional<int64_t> dot_product_for(const Nest& nest, const Target& target);
void mark_parallel(Schedule& sch, const Loops& loops, int threads);

/// A block, with the neighbours that its rule may move under its loops.
struct Group {
  Member anchor;
  /// An elementwise block that is the only reader of the anchor's result.
  std::optional<Member> epilogue;
  /// Blocks with no reduction whose results only the anchor reads.
  std::vector<Member> producers;
  /// The buffers whose values are known ahead of the calls.
  std::vector<Buffer> constants;
};

/// Inlines the blocks that are cheaper to compute where they are read than to store.
void inline_cheap_blocks(Schedule& sch, const Blocks& blocks);

/// A reduction as tiles of accumulators in registers, with vectors along an axis of the output.
Stage register_tiles(const Group& group, const Target& target);

/// A reduction with vectors along what it sums over, and the lanes combined at the end.
Stage lane_sums(const Group& group, const Target& target);

/// A reduction into several buffers, such as argmax, with vectors along an axis of the output.
Stage column_sums(const Group& group, const Target& target);

/// A whole program of such reductions and of pointwise blocks, as softmax is, a few rows at a time.
/// It has no options if the program is of another kind.
Stage row_chain(const std::vector<Member>& members, const Target& target);

/// Vectorises a block with no reduction over `loops`, its innermost ones, transposing tiles where
/// its input and output run along different loops. The outer ones are shared among `threads`.
void schedule_pointwise(Schedule& sch, const BlockRV& block, const Loops& loops,
                        const Target& target, int threads);
/// The same over all of a block's loops, with threads if they pay.
void schedule_pointwise(Schedule& sch, const Member& member, const Target& target);
double pointwise_cycles(const Nest& nest, const Target& target, int threads);
/// The threads that `cycles` of work on one thread are worth.
int threads_for(double cycles, const Target& target);
Stage pointwise(const Member& member, const Target& target);

/// Makes each block's outermost loop parallel and its innermost vectorised, wherever that is legal.
Option fallback(const Blocks& blocks, const Target& target);

}  // namespace tilewright::rules
