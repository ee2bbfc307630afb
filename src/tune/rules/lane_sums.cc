// Reductions that are dense along what they sum over: dot products, norms, sums of rows.
#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {
namespace {

/// How many parts of a vector are combined at a time.
constexpr int64_t kFold = 4;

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
  // The rows of a tile overlap their waits while their lanes are combined.
  const double combining =
      outputs * (2 * kFold + vectors) * std::max(nest.operations, 1.0) * (0.5 + 1 / rows);
  const double tasks = std::ceil(outputs / rows);
  const double share = std::ceil(tasks / plan.threads) / tasks;
  const double moving =
      bytes / (bytes * share > static_cast<double>(target.l2_bytes) ? kL3Bandwidth : kL2Bandwidth);
  return (std::max(computing, moving) + computing / 16 + combining) * share +
         (plan.threads > 1 ? kDispatchCycles : 0);
}

/// A block that is moved under a last, short tile would run on into the next band.
bool overruns_band(const Member& member, size_t axis, int64_t rows) {
  return member.band && member.nest.axes[axis].extent % rows != 0;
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

/// Splits `loop` of a reduction, and makes a new block that keeps `width` sums for each result.
BlockRV factor_out(Schedule& sch, const LoopRV& loop, int64_t width, size_t rank) {
  return *sch.run<BlockRV>("rfactor", (*sch.split(loop, {std::nullopt, width}))[1], rank,
                           kExtended);
}

/// Makes a new block that sums into `vectors` vectors for each result, and more that fold those
/// into ever narrower vectors. The member's own block, which comes last, adds the few lanes that
/// are left.
Blocks keep_partial_sums(Schedule& sch, const Member& member, int64_t vectors,
                         const Target& target) {
  const Nest& nest = member.nest;
  const int64_t lanes = nest.lanes(target.vector_bits);
  const size_t rank = nest.output.indices.size();
  const size_t along = *dense_reduction(nest, target);
  vectors = std::min(vectors, nest.axes[along].extent / lanes);
  Blocks blocks{factor_out(sch, nest.axes[along].loop, vectors * lanes, rank)};
  // The loop over the partial sums is the only one of the reduction that the old block keeps.
  const auto depth =
      std::ranges::count(std::span(nest.axes).first(along), false, &Axis::is_reduction);
  for (int64_t width = vectors > 1 ? lanes : lanes / kFold; width > 1; width /= kFold)
    blocks.push_back(
        factor_out(sch, own_loops(sch, member.block, member.band)[depth], width, rank));
  blocks.push_back(member.block);
  return blocks;
}

/// Whether each step along `axis` combines a few lanes of another register.
bool ends_fold(const Nest& nest, size_t axis) {
  const auto is_long = [](const Axis& each) { return each.is_reduction && each.extent > kFold; };
  return std::ranges::none_of(nest.axes, is_long) && !nest.inputs.empty() &&
         std::ranges::all_of(nest.inputs,
                             [&](const Operand& input) { return nest.stride(input, axis) > 1; });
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
    } else if (!vector && nest->axes[axis].extent > 1 && nest->stride(nest->output, axis) == 1 &&
               !ends_fold(*nest, axis)) {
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
  if (order.size() == tile.size() + (vector ? 2 : 1) &&
      as_int(sch.get(order[0]).extent).value_or(kNominalExtent) <= kFold)
    *sch.unroll(order[0]);
  if (vector) *sch.vectorize(*vector, kExtended);
  *sch.decompose_reduction(block, order[0]);
}

void apply(Schedule& sch, const Group& group, const LanePlan& plan, const Target& target) {
  const Nest& nest = group.anchor.nest;
  for (const Member& producer : group.producers) schedule_pointwise(sch, producer, target);
  if (group.epilogue) schedule_pointwise(sch, *group.epilogue, target);

  const Blocks blocks = keep_partial_sums(sch, group.anchor, plan.vectors, target);
  const BlockRV& partial = blocks[0];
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
  const Band home = outer.empty() ? group.anchor.band : outer.back();
  for (size_t i = 1; i < blocks.size() && !outer.empty(); ++i)
    *sch.reverse_compute_at(blocks[i], *home, false, -1, kExtended);
  mark_parallel(sch, outer, plan.threads);
  for (size_t i = 1; i < blocks.size(); ++i)
    reduce_in_registers(sch, blocks[i], own_loops(sch, blocks[i], home));
  reduce_in_registers(sch, partial, inner);
}

void apply_columns(Schedule& sch, const Group& group, size_t column, int64_t width, int threads,
                   const Target& target) {
  const Nest& nest = group.anchor.nest;
  for (const Member& producer : group.producers) schedule_pointwise(sch, producer, target);
  if (group.epilogue) schedule_pointwise(sch, *group.epilogue, target);
  const Loops columns = *sch.split(nest.axes[column].loop, {std::nullopt, width});
  Loops outer;
  Loops inner{columns[1]};
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    (nest.axes[axis].is_reduction ? inner : outer)
        .push_back(axis == column ? columns[0] : nest.axes[axis].loop);
  }
  Loops order = outer;
  order.insert(order.end(), inner.begin(), inner.end());
  *sch.reorder(order);
  mark_parallel(sch, outer, threads);
  reduce_in_registers(sch, group.anchor.block, inner);
}

/// Runs every member for a few rows at a time, under the first `depth` loops of the last one.
void apply_chain(Schedule& sch, const std::vector<Member>& members, size_t depth,
                 const LanePlan& plan, const Target& target) {
  Loops outer;
  for (size_t axis = 0; axis < depth; ++axis) outer.push_back(members.back().nest.axes[axis].loop);
  outer.back() = (*sch.split(outer.back(), {std::nullopt, plan.rows}))[0];
  for (size_t i = members.size() - 1; i-- > 0;) *sch.compute_at(members[i].block, outer.back());
  // Partial sums come second, since a block could not be moved with the guard of a ragged row.
  Blocks blocks;
  for (const Member& member : members) {
    const Loops own = loops_inside(sch, member.block, outer.back());
    const std::optional<Nest> nest = Nest::of(sch, member.block, own);
    const bool has_lanes = nest && dense_reduction(*nest, target);
    std::ranges::copy(has_lanes ? keep_partial_sums(sch, {member.block, *nest, outer.back()},
                                                    plan.vectors, target)
                                : Blocks{member.block},
                      std::back_inserter(blocks));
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
    if (overruns_band(members.back(), depth - 1, rows)) continue;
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

Stage column_sums(const Group& group, const Target& target) {
  const Nest& nest = group.anchor.nest;
  const std::optional<size_t> column = nest.dense_axis(nest.output);
  if (!column) return {};
  const int64_t lanes = nest.lanes(target.vector_bits);
  double loads = 0;
  for (const Operand& input : nest.inputs) loads += nest.load_cycles(input, *column, lanes);
  if (loads > static_cast<double>(lanes) && dense_reduction(nest, target)) return {};
  Stage stage;
  const auto shared = std::make_shared<const Group>(group);
  for (const int64_t vectors : {1, 2, 4}) {
    if (vectors > ceil_div(nest.axes[*column].extent, lanes)) break;
    const auto width = static_cast<double>(vectors * lanes);
    const auto length = static_cast<double>(nest.axes[*column].extent);
    const double cycles =
        nest.points() / length * std::ceil(length / width) *
        std::max(static_cast<double>(vectors) * (nest.operations + loads) / 2, 2 * nest.operations);
    for (const int threads : std::set{1, target.threads}) {
      stage.push_back({cycles / threads + (threads > 1 ? kDispatchCycles : 0),
                       {0, vectors, threads},
                       [=](Schedule& sch) {
                         apply_columns(sch, *shared, *column, vectors * lanes, threads, target);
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
          (row && overruns_band(group.anchor, *row, rows)) ||
          vectors * lanes > nest.axes[*along].extent) {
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
