// Reductions that are dense along what they sum over: dot products, norms, sums of rows.
#include <algorithm>
#include <cmath>
#include <set>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {
namespace {

struct LanePlan {
  size_t along;               // The reduction axis that the vectors run along.
  std::optional<size_t> row;  // The axis of the output that a tile spans.
  int64_t rows;
  int64_t vectors;
  int threads;
};

double estimate(const Group& group, const LanePlan& plan, const Target& target) {
  const Nest& nest = group.anchor.nest;
  const auto lanes = static_cast<double>(nest.lanes(target.vector_bits));
  const auto rows = static_cast<double>(plan.rows);
  const auto vectors = static_cast<double>(plan.vectors);
  double outputs = 1;
  for (const Axis& axis : nest.axes)
    outputs *= axis.is_reduction ? 1 : static_cast<double>(axis.extent);
  double loads = 0;
  double bytes = 0;
  for (const Operand& input : nest.inputs) {
    const int64_t stride = std::abs(nest.stride(input, plan.along).value_or(2));
    loads += (plan.row && input.axes[*plan.row] ? rows : 1) * (stride == 0 ? 1 : vectors) *
             (stride > 1 ? 2 * lanes : 1.5);
    bytes += input.footprint(nest.whole());
  }
  const auto length = static_cast<double>(nest.axes[plan.along].extent);
  const double steps = nest.points() / length * std::ceil(length / lanes / vectors) / rows;
  const double computing =
      steps * std::max({rows * vectors * std::max(nest.operations, 1.0) / 2, loads / 2, 4.0});
  // The rows of a tile have their lanes combined side by side.
  const double combining =
      outputs * (lanes + vectors) * (1 + std::max(nest.operations - 2, 0.0) / rows);
  const double tasks = std::ceil(outputs / rows);
  const double share = std::ceil(tasks / plan.threads) / tasks;
  const double moving =
      bytes / (bytes * share > static_cast<double>(target.l2_bytes) ? kL3Bandwidth : kL2Bandwidth);
  return (std::max(computing, moving) + computing / 16 + combining) * share +
         (plan.threads > 1 ? kDispatchCycles : 0);
}

/// The last reduction axis along which an input is dense, if it holds a whole vector.
std::optional<size_t> dense_reduction(const Nest& nest, const Target& target) {
  for (size_t axis = nest.axes.size(); axis-- > 0;) {
    const auto is_dense = [&](const Operand& input) { return nest.stride(input, axis) == 1; };
    if (nest.axes[axis].is_reduction && nest.axes[axis].extent >= nest.lanes(target.vector_bits) &&
        std::ranges::any_of(nest.inputs, is_dense)) {
      return axis;
    }
  }
  return std::nullopt;
}

/// Makes a new block that sums into `vectors` vectors for each result. The old one combines them.
BlockRV keep_partial_sums(Schedule& sch, const Nest& nest, int64_t vectors, const Target& target) {
  const Loops parts = *sch.split(nest.axes[*dense_reduction(nest, target)].loop,
                                 {std::nullopt, vectors * nest.lanes(target.vector_bits)});
  return *sch.run<BlockRV>("rfactor", parts[1], nest.output.indices.size(), kExtended);
}

/// Puts a reduction's own loops outside, and runs vectors along the loop in which its output is
/// dense. That keeps all of its results in registers.
void reduce_in_registers(Schedule& sch, const BlockRV& block, const Loops& loops) {
  const std::optional<Nest> nest = Nest::of(sch, block, loops, Bodies::kAnyUpdate);
  Loops order;
  Loops tile;
  std::optional<LoopRV> vector;
  for (size_t axis = 0; nest && axis < loops.size(); ++axis) {
    if (nest->axes[axis].is_reduction) {
      order.push_back(loops[axis]);
    } else if (!vector && nest->axes[axis].extent > 1 && nest->stride(nest->output, axis) == 1) {
      vector = loops[axis];
    } else {
      tile.push_back(loops[axis]);
    }
  }
  if (order.empty()) return;
  order.insert(order.end(), tile.begin(), tile.end());
  if (vector) order.push_back(*vector);
  *sch.reorder(order);
  for (const LoopRV& loop : tile) *sch.unroll(loop);
  if (vector) *sch.vectorize(*vector, kExtended);
  *sch.decompose_reduction(block, order[0]);
}

void apply(Schedule& sch, const Group& group, const LanePlan& plan, const Target& target) {
  const Nest& nest = group.anchor.nest;
  for (const Member& producer : group.producers) schedule_pointwise(sch, producer, target);
  if (group.epilogue) schedule_pointwise(sch, *group.epilogue, target);

  const BlockRV partial = keep_partial_sums(sch, nest, plan.vectors, target);
  const Loops loops = own_loops(sch, partial, group.anchor.band);
  Loops outer;
  Loops inner;
  for (size_t i = 0; i < loops.size(); ++i) {
    const size_t axis = i > plan.along ? i - 1 : i;
    if (axis == plan.row) {
      const Loops rows = *sch.split(loops[i], {std::nullopt, plan.rows});
      outer.push_back(rows[0]);
      inner.push_back(rows[1]);
    } else {
      (nest.axes[axis].is_reduction ? inner : outer).push_back(loops[i]);
    }
  }
  Loops order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  *sch.reorder(order);
  if (!outer.empty()) {
    *sch.reverse_compute_at(group.anchor.block, outer.back(), false, -1, kExtended);
    mark_parallel(sch, outer, plan.threads);
    reduce_in_registers(sch, group.anchor.block,
                        loops_inside(sch, group.anchor.block, outer.back()));
  }
  reduce_in_registers(sch, partial, inner);
}

/// Runs every member for a few rows at a time, under the first `depth` loops of the last one.
void apply_chain(Schedule& sch, const std::vector<Member>& members, size_t depth,
                 const LanePlan& plan, const Target& target) {
  Loops outer;
  for (size_t axis = 0; axis < depth; ++axis) outer.push_back(members.back().nest.axes[axis].loop);
  outer.back() = (*sch.split(outer.back(), {std::nullopt, plan.rows}))[0];
  for (size_t i = members.size() - 1; i-- > 0;) *sch.compute_at(members[i].block, outer.back());
  // Partial sums come second: those of a ragged row have a guard, with which they could not move.
  Blocks blocks;
  for (const Member& member : members) {
    if (member.nest.is_reduction()) {
      const auto moved = Nest::of(sch, member.block, loops_inside(sch, member.block, outer.back()));
      if (!moved || !dense_reduction(*moved, target)) throw Refusal("a row is not dense", {});
      blocks.push_back(keep_partial_sums(sch, *moved, plan.vectors, target));
    }
    blocks.push_back(member.block);
  }
  mark_parallel(sch, outer, plan.threads);
  for (const BlockRV& block : blocks) {
    const Loops own = loops_inside(sch, block, outer.back());
    if (sch.get(block).init) {
      reduce_in_registers(sch, block, own);
    } else {
      schedule_pointwise(sch, block, own, target, 1);
    }
  }
}

/// How many of the last member's loops, from the outermost, pick a row. 0 if there is no chain.
size_t chain_depth(const std::vector<Member>& members, const Target& target) {
  const Nest& last = members.back().nest;
  AxisSet rows;
  for (const Member& member : members) {
    if (!member.nest.is_reduction()) continue;
    const auto spans_all = [&](const Operand& input) {
      return input.footprint(member.nest.whole()) >= member.nest.points();
    };
    if (!dense_reduction(member.nest, target) ||
        std::ranges::none_of(member.nest.inputs, spans_all))
      return 0;
  }
  // The last member's rows are what it needs a value of the others for.
  for (const Operand& input : last.inputs) {
    const auto makes_it = [&](const Member& member) {
      return member.nest.output.buffer == input.buffer;
    };
    if (input.footprint(last.whole()) < last.points() && std::ranges::any_of(members, makes_it))
      rows |= input.axes;
  }
  size_t depth = 0;
  while ((rows >> depth).any()) ++depth;
  for (size_t axis = 0; axis < depth; ++axis) {
    if (!rows[axis] && last.axes[axis].extent > 1) return 0;
  }
  return last.is_reduction() || depth == last.axes.size() ? 0 : depth;
}

}  // namespace

void mark_parallel(Schedule& sch, const Loops& loops, int threads) {
  for (const LoopRV& loop : loops) {
    if (threads > 1 && !is_int(sch.get(loop).extent, 1)) *sch.parallel(loop, kExtended);
  }
}

Stage row_chain(const std::vector<Member>& members, const Target& target) {
  const size_t depth = members.empty() ? 0 : chain_depth(members, target);
  if (depth == 0) return {};
  const Nest& last = members.back().nest;
  double work = 0;
  for (const Member& member : members) work += pointwise_cycles(member.nest, target, 1);
  double count = 1;
  for (size_t axis = 0; axis < depth; ++axis) count *= static_cast<double>(last.axes[axis].extent);
  const double row_bytes = 3 * last.output.footprint(last.whole()) / count;

  Stage stage;
  const auto shared = std::make_shared<const std::vector<Member>>(members);
  for (const int64_t rows : {1, 2, 4, 8, 16}) {
    if (rows > std::min<int64_t>(last.axes[depth - 1].extent, target.vector_registers / 2)) break;
    for (const int threads : std::set{1, target.threads}) {
      constexpr int64_t kChains = 4;
      const LanePlan plan{
          .rows = rows, .vectors = std::max<int64_t>(kChains / rows, 1), .threads = threads};
      // Rows share the wait for their lanes to be combined, until they outgrow the cache.
      constexpr double kCombiningCycles = 200;
      const double tiles = std::ceil(count / static_cast<double>(rows));
      const double spill =
          row_bytes * static_cast<double>(rows) > static_cast<double>(target.l1_bytes) ? 1.2 : 1;
      const double cycles =
          (work * spill + tiles * kCombiningCycles) * std::ceil(tiles / threads) / tiles +
          (threads > 1 ? kDispatchCycles : 0);
      stage.push_back({cycles, {rows, threads}, [=](Schedule& sch) {
                         apply_chain(sch, *shared, depth, plan, target);
                       }});
    }
  }
  return stage;
}

Stage lane_sums(const Group& group, const Target& target) {
  const Nest& nest = group.anchor.nest;
  const int64_t lanes = nest.lanes(target.vector_bits);
  const std::optional<size_t> along = dense_reduction(nest, target);
  std::optional<size_t> row;
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    if (!nest.axes[axis].is_reduction && nest.axes[axis].extent > 1) row = axis;
  }
  if (!along) return {};
  Stage stage;
  const auto shared = std::make_shared<const Group>(group);
  for (const int64_t rows : {1, 2, 4, 8}) {
    for (const int64_t vectors : {1, 2, 4, 8}) {
      if (rows * vectors > target.vector_registers / 2 ||
          rows > (row ? nest.axes[*row].extent : 1) ||
          vectors > ceil_div(nest.axes[*along].extent, lanes)) {
        continue;
      }
      for (const int threads : {1, target.threads}) {
        const LanePlan plan{*along, row, rows, vectors, threads};
        stage.push_back(
            {estimate(group, plan, target),
             {rows, vectors, threads},
             [shared, plan, target](Schedule& sch) { apply(sch, *shared, plan, target); }});
        if (target.threads == 1 || !row) break;
      }
    }
  }
  return stage;
}

}  // namespace tilewright::rules
