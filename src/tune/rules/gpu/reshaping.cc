#include "tilewright/tune/rules/gpu/reshaping.h"

#include <algorithm>
#include <numeric>

#include "tilewright/ir/build.h"
#include "tilewright/tune/rules/gpu/steps.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright::rules::gpu {
namespace {

/// A phase with fewer outputs than this leaves most of a tile empty, so nothing would be saved.
constexpr double kFewestRows = 32;

/// For each axis, how many phases the sum's tests of divisibility give it.
std::vector<int64_t> phases_of(const Block& block) {
  std::vector<int64_t> phases(block.iters.size(), 1);
  for_each<Binary>(block.body, [&](const Binary& test) {
    const Binary* rest =
        test.op == BinaryOp::kEq ? as_binary(test.a, BinaryOp::kFloorMod) : nullptr;
    for (size_t i = 0; rest && as_int(rest->b) > 1 && i < phases.size(); ++i) {
      if (block.iters[i].kind == IterKind::kSpatial && uses(rest->a, block.iters[i].var))
        phases[i] = *as_int(rest->b);
    }
  });
  return phases;
}

/// The most outputs that share one element of an input.
double sharing(const Nest& nest, const std::vector<int64_t>& phases) {
  double most = 1;
  const auto phased = std::ranges::max_element(phases) - phases.begin();
  for (const Operand& input : nest.inputs) {
    double count = 1;
    for (size_t axis = 0; axis < nest.axes.size(); ++axis)
      count *= input.axes[axis] ? 1 : real(nest.axes[axis].extent) / real(phases[axis]);
    if (!input.axes[phased]) most = std::max(most, count);
  }
  return most;
}

}  // namespace

void separate_phases(Schedule& sch, const Blocks& blocks) {
  for (const BlockRV& block : blocks) {
    const std::vector<int64_t> phases = phases_of(sch.get(block));
    if (!sch.get(block).init || std::ranges::count(phases, 1) == std::ssize(phases)) continue;
    (void)sch.attempt([&] {
      const std::optional<Member> member = as_member(sch, block);
      if (!member || member->nest.axes.size() != phases.size() ||
          sharing(member->nest, phases) < kFewestRows)
        decline("the phases are too small");
      const auto apart = [&](const std::vector<Expr>& axes) {
        std::vector<Expr> outputs;
        for (size_t i = 0; i < axes.size(); ++i) {
          outputs.push_back(floordiv(axes[i], phases[i]));
          if (phases[i] > 1) outputs.push_back(floormod(axes[i], phases[i]));
        }
        return outputs;
      };
      *sch.run("transform_block_layout", block,
               IndexMap::from(phases.size(), apart, sch.get(block).iters[0].var.dtype()));
      *sch.run("skip_zeros", block);
    });
  }
}

void align_groups(Schedule& sch, const Blocks& blocks) {
  std::vector<Buffer> reduced;
  for (const BlockRV& block : blocks) {
    const std::vector<BufferRegion> reads = sch.get(block).reads;
    if (sch.get(block).init) {
      for (const BufferRegion& written : sch.get(block).writes) reduced.push_back(written.buffer);
      continue;
    }
    const auto is_reduced = [&](const auto& read) {
      return std::ranges::count(reduced, read.buffer) > 0;
    };
    const std::optional<Member> member =
        std::ranges::any_of(reads, is_reduced) ? as_member(sch, block) : std::nullopt;
    if (!member) continue;
    // A block that updates the result in place does not have it among its inputs.
    const auto found = std::ranges::find_if(member->nest.inputs, is_reduced);
    if (found == member->nest.inputs.end()) continue;
    const Operand& row = *found;
    const Binary* group =
        row.indices.empty() ? nullptr : as_binary(row.indices.back(), BinaryOp::kFloorDiv);
    for (const Axis& axis : member->nest.axes) {
      if (group && group->a.is(axis.loop.var) && as_int(group->b) > 1 && !axis.is_symbolic &&
          axis.extent % *as_int(group->b) == 0)
        (void)sch.split(axis.loop, {std::nullopt, *as_int(group->b)});
    }
  }
}

}  // namespace tilewright::rules::gpu
