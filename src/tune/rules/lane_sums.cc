// Reductions that are dense along what they sum over: dot products, norms, sums of rows.
#include <algorithm>
#include <cmath>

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
  const double combining = outputs * (lanes + vectors);
  const double tasks = std::ceil(outputs / rows);
  const double share = std::ceil(tasks / plan.threads) / tasks;
  const double moving =
      bytes / (bytes * share > static_cast<double>(target.l2_bytes) ? kL3Bandwidth : kL2Bandwidth);
  return (std::max(computing, moving) + computing / 16 + combining) * share +
         (plan.threads > 1 ? kDispatchCycles : 0);
}

/// Splits a block's last reduction loop by `factor`, and sums over the outer part in a new block.
BlockRV keep_partial_sums(Schedule& sch, const LoopRV& loop, int64_t factor, size_t rank) {
  return *sch.rfactor((*sch.split(loop, {std::nullopt, factor}))[1], static_cast<int>(rank));
}

void apply(Schedule& sch, const Group& group, const LanePlan& plan, const Target& target) {
  const Nest& nest = group.anchor.nest;
  const int64_t lanes = nest.lanes(target.vector_bits);
  const size_t rank = nest.output.indices.size();
  for (const Member& producer : group.producers) schedule_pointwise(sch, producer, target);
  if (group.epilogue) schedule_pointwise(sch, *group.epilogue, target);

  const BlockRV partial =
      keep_partial_sums(sch, nest.axes[plan.along].loop, lanes * plan.vectors, rank);
  Loops loops = *sch.get_loops(partial);
  const Loops width = *sch.split(loops[plan.along + 1], {std::nullopt, lanes});
  loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(plan.along) + 1);
  Loops outer;
  Loops reduction;
  Loops tile{width[0], width[1]};
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    if (axis != plan.row && axis != plan.along)
      (nest.axes[axis].is_reduction ? reduction : outer).push_back(loops[axis]);
  }
  reduction.push_back(loops[plan.along]);
  if (plan.row) {
    const Loops rows = *sch.split(loops[*plan.row], {std::nullopt, plan.rows});
    outer.push_back(rows[0]);
    tile.insert(tile.begin(), rows[1]);
  }
  Loops order = outer;
  order.insert(order.end(), reduction.begin(), reduction.end());
  order.insert(order.end(), tile.begin(), tile.end());
  *sch.reorder(order);
  if (!outer.empty()) *sch.reverse_compute_at(group.anchor.block, outer.back());
  for (size_t i = 0; i + 1 < tile.size(); ++i) *sch.unroll(tile[i]);
  *sch.vectorize(tile.back());
  for (const LoopRV& loop : outer) {
    if (plan.threads > 1 && !is_int(sch.get(loop).extent, 1)) *sch.parallel(loop);
  }
  *sch.decompose_reduction(partial, reduction.front());
}

}  // namespace

Stage lane_sums(const Group& group, const Target& target) {
  const Nest& nest = group.anchor.nest;
  const int64_t lanes = nest.lanes(target.vector_bits);
  std::optional<size_t> along;
  std::optional<size_t> row;
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    const auto is_dense = [&](const Operand& input) { return nest.stride(input, axis) == 1; };
    if (!nest.axes[axis].is_reduction) {
      if (nest.axes[axis].extent > 1) row = axis;
    } else if (nest.axes[axis].extent >= lanes && std::ranges::any_of(nest.inputs, is_dense)) {
      along = axis;
    }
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
