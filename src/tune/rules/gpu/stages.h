// The rules for GPUs.
#pragma once

#include <string>

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules::gpu {

/// Divides the blocks inside `root` into kernels, and ranks the options for each.
std::vector<Stage> stages(Schedule& sch, const BlockRV& root, const Target& target,
                          const std::vector<std::string>& constants);

/// Whether a rule may share one sum among blocks, which takes a second kernel.
enum class Splits : uint8_t { kNo, kYes };

/// Whether a producer does too much to be computed again wherever it is read.
bool is_costly(const Member& producer);

/// Each thread makes a few results in registers, straight from global memory: elementwise chains,
/// transposes, stencils, pooling, depthwise convolutions, and sums down columns. If the group's
/// first producer is costly, each thread computes the window of it that it needs.
Stage thread_tiles(const Group& group, const Gpu& gpu, Splits splits);

/// A team of threads for each row, for blocks that reduce rows or map them: sums, argmin, softmax
/// and the norms. A row that fits stays in registers. It has no options for any other `members`.
Stage row_teams(Schedule& sch, const std::vector<Member>& members, const Gpu& gpu, Splits splits);

/// A contraction or convolution on the plain units, through a pipeline of tiles in shared memory.
Stage shared_tiles(const Schedule& sch, const Group& group, const Gpu& gpu);

/// The same on the matrix units, for 16-bit floats and 8-bit integers.
Stage matrix_tiles(const Schedule& sch, const Group& group, const Gpu& gpu);

/// Such a product, whose rows stay in registers for the blocks that map and reduce them, and for a
/// second product that takes them as a factor, as in attention. It starts at `blocks[0]`, and
/// `taken` gets the blocks that it schedules.
Stage product_chain(Schedule& sch, const Blocks& blocks, const Gpu& gpu, Blocks& taken);

/// Makes a kernel of a block that a rule has added, with its epilogue if it has one: the total of a
/// sum that `rfactor` has shared among blocks, or a copy.
void schedule_alone(Schedule& sch, const BlockRV& block, const std::optional<BlockRV>& last,
                    const Gpu& gpu);

/// Gives a thread to each iteration of the outermost loops of each nest that can run at once.
Option fallback(const Blocks& blocks);

}  // namespace tilewright::rules::gpu
