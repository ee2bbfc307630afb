#include "tilewright/tune/rules/cpu_stages.h"

#include <algorithm>
#include <cmath>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/groups.h"
#include "tilewright/tune/rules/winograd.h"

namespace tilewright::rules {
namespace {

/// Sums in 16 bits would round after every term, and x86 multiplies only unsigned by signed bytes.
void prepare_narrow_sums(Schedule& sch, const Blocks& blocks, const Target& target,
                         const std::vector<std::string>& constants) {
  for (const BlockRV& block : blocks) {
    const std::optional<Member> member = sch.get(block).init ? as_member(sch, block) : std::nullopt;
    if (!member) continue;
    const Nest& nest = member->nest;
    if (nest.output.buffer->dtype.is_float() && nest.output.buffer->dtype.bits == 16)
      (void)sch.run<BlockRV>("widen_sum", block);
    if (nest.inputs.size() != 2 || dot_product_for(nest, target) ||
        !target.has_dot_product(kUInt8, kInt8))
      continue;
    const auto is_constant = [&](const Operand& input) {
      return std::ranges::count(constants, std::string(input.buffer->name)) > 0;
    };
    const auto is_reused = [&](const Operand& input) {
      return input.buffer->dtype == kInt8 && input.footprint(nest.whole()) * 8 <= nest.points();
    };
    if (!std::ranges::all_of(nest.inputs, is_reused)) continue;
    const Buffer& shifted = nest.inputs[is_constant(nest.inputs[0]) ? 1 : 0].buffer;
    const std::vector<BufferRegion>& reads = sch.get(block).reads;
    (void)sch.run<Blocks>("unsign_factor", block,
                          std::ranges::find(reads, shifted, &BufferRegion::buffer) - reads.begin());
  }
}

/// Fuses a short last axis of a reduction with those before it, where memory runs on through them:
/// the plane of a global pool, or the taps and three channels that a dot product is to take in
/// fours.
void join_short_sums(Schedule& sch, const Blocks& blocks, const Target& target) {
  for (const BlockRV& block : blocks) {
    for (bool is_joined = static_cast<bool>(sch.get(block).init); is_joined;) {
      const std::optional<Member> member = as_member(sch, block, Bodies::kAnyUpdate);
      if (!member || member->nest.axes.size() < 2) break;
      const Nest& nest = member->nest;
      const size_t last = nest.axes.size() - 1;
      const std::optional<int64_t> terms = dot_product_for(nest, target);
      const auto is_read_once = [&](const Operand& input) {
        return nest.stride(input, last) == 1 &&
               (terms || input.footprint(nest.whole()) >= nest.points());
      };
      const int64_t unit = terms.value_or(nest.lanes(target.vector_bits));
      const int64_t extent = nest.axes[last].extent;
      is_joined = nest.axes[last].is_reduction && nest.axes[last - 1].is_reduction &&
                  extent % unit != 0 && extent < 4 * unit &&
                  std::ranges::any_of(nest.inputs, is_read_once) && nest.runs_on(last - 1, last) &&
                  sch.fuse({nest.axes[last - 1].loop, nest.axes[last].loop});
    }
  }
}

/// Splits an axis of the output by the size of its groups, where a vector would otherwise take in
/// parts of several, as it would in a convolution with 24 channels to a group. Smaller groups
/// are left to shuffles.
void split_groups(Schedule& sch, const Blocks& blocks, const Target& target) {
  for (const BlockRV& block : blocks) {
    const std::optional<Member> member = sch.get(block).init ? as_member(sch, block) : std::nullopt;
    if (!member) continue;
    const Nest& nest = member->nest;
    const int64_t lanes = nest.lanes(target.vector_bits);
    for (const Axis& axis : nest.axes) {
      int64_t size = 0;
      for_each<Binary>(nest.value, [&](const Binary& node) {
        if (node.op == BinaryOp::kFloorDiv && node.a.is(axis.loop.var))
          size = as_int(node.b).value_or(size);
      });
      if (2 * size > lanes && size < axis.extent && axis.extent % size == 0 && size % lanes != 0 &&
          !axis.is_reduction && !axis.is_symbolic)
        (void)sch.split(axis.loop, {std::nullopt, size});
    }
  }
}

/// Gives each thread a part of a long reduction that has too few results to share out.
void share_long_sums(Schedule& sch, const Blocks& blocks, const Target& target) {
  for (const BlockRV& block : blocks) {
    const std::optional<Member> member =
        sch.get(block).init ? as_member(sch, block, Bodies::kAnyUpdate) : std::nullopt;
    if (!member) continue;
    const Nest& nest = member->nest;
    const auto lanes = static_cast<double>(nest.lanes(target.vector_bits));
    double results = 1;
    for (const Axis& axis : nest.axes)
      results *= axis.is_reduction ? 1 : static_cast<double>(axis.extent);
    const bool is_across =
        nest.dense_axis(nest.output) && std::ranges::all_of(nest.inputs, [&](const Operand& input) {
          return !nest.dense_axis(input) || !nest.axes[*nest.dense_axis(input)].is_reduction;
        });
    const double shares = is_across ? std::ceil(results / lanes / 4) : results;
    const auto longest = std::ranges::max_element(
        nest.axes, {}, [](const Axis& axis) { return axis.is_reduction ? axis.extent : 0; });
    const auto first = std::ranges::find_if(nest.axes, [&](const Axis& axis) {
      return axis.is_reduction && axis.extent >= 16 * target.threads;
    });
    const Axis& axis = first == nest.axes.end() ? *longest : *first;
    if (shares >= target.threads || axis.is_symbolic || axis.extent < target.threads ||
        nest.points() / lanes < 4 * kDispatchCycles)
      continue;
    (void)sch.attempt([&] {
      *sch.rfactor(
          (*sch.split(axis.loop, {std::nullopt, ceil_div(axis.extent, target.threads)}))[0], 0);
    });
  }
}

/// Takes out of `blocks` each longest run that can go row by row, as softmax can.
void take_row_chains(Schedule& sch, Blocks& blocks, const Target& target, const Band& band,
                     std::vector<Stage>& stages) {
  std::vector<std::optional<Member>> members;
  for (const BlockRV& block : blocks)
    members.push_back(as_member(sch, block, Bodies::kOneStore, band));
  Blocks rest;
  for (size_t first = 0; first < blocks.size();) {
    std::vector<Member> run;
    for (size_t i = first; i < blocks.size() && members[i]; ++i) run.push_back(*members[i]);
    for (; run.size() > 1; run.pop_back()) {
      Stage options = row_chain(run, target);
      Schedule trial = sch;
      if (options.empty() || !trial.attempt([&] { options[0].apply(trial); })) continue;
      const auto begin = blocks.begin() + static_cast<ptrdiff_t>(first);
      stages.push_back(ranked(std::move(options), {begin, begin + std::ssize(run)}, target));
      break;
    }
    if (run.size() <= 1) rest.push_back(blocks[first]);
    first += std::max<size_t>(run.size(), 1);
  }
  blocks = std::move(rest);
}

}  // namespace

std::vector<Stage> stages_for(Schedule& sch, const Blocks& blocks, const Target& target,
                              const std::vector<std::string>& constants, const Band& band) {
  std::vector<Stage> stages;
  Blocks rest = blocks;
  take_row_chains(sch, rest, target, band, stages);
  const Groups sorted = sort_into_groups(sch, rest, constants, Bodies::kAnyUpdate, band);
  for (const Group& group : sorted.groups) {
    Stage stage = sch.get(group.anchor.block).body.as<Store>() ? register_tiles(group, target)
                                                               : column_sums(group, target);
    std::ranges::move(lane_sums(group, target), std::back_inserter(stage));
    std::ranges::move(winograd(sch, group, target), std::back_inserter(stage));
    stages.push_back(ranked(std::move(stage), blocks_of(group), target));
  }
  for (const Member& member : sorted.pointwise)
    stages.push_back(ranked(pointwise(member, target), {member.block}, target));
  if (!sorted.irregular.empty()) stages.push_back(ranked({}, sorted.irregular, target));
  return stages;
}

std::vector<Stage> cpu_stages(Schedule& sch, const BlockRV& root, const Target& target,
                              const std::vector<std::string>& constants) {
  prepare_narrow_sums(sch, *sch.get_child_blocks(root), target, constants);
  inline_cheap_blocks(sch, *sch.get_child_blocks(root));
  split_groups(sch, *sch.get_child_blocks(root), target);
  join_short_sums(sch, *sch.get_child_blocks(root), target);
  if (target.threads > 1) share_long_sums(sch, *sch.get_child_blocks(root), target);
  const Blocks blocks = *sch.get_child_blocks(root);
  std::vector<Stage> apart = stages_for(sch, blocks, target, constants);
  if (apart.size() < 2) return apart;

  // Each stage's estimate takes its inputs to be where the last call left them.
  const double passed = temporary_bytes(sch, blocks) / target.threads;
  double cycles = 2 * passed /
                  (2 * passed > static_cast<double>(target.l2_bytes) ? kL3Bandwidth : kL2Bandwidth);
  for (const Stage& stage : apart) cycles += stage[0].cycles;
  // Whole temporaries also cost memory, and push the caller's data out of the caches.
  if (passed > static_cast<double>(target.l2_bytes)) cycles *= 1.25;
  Stage together = banded(sch, blocks, target, constants);
  if (together.empty()) return apart;
  together = ranked(std::move(together), blocks, target);
  Schedule trial = sch;
  const Result<> outcome = trial.attempt([&] { together[0].apply(trial); });
  return outcome && together[0].cycles < cycles ? std::vector<Stage>{std::move(together)} : apart;
}

}  // namespace tilewright::rules
