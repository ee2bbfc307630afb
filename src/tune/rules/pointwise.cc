// Blocks with no reduction, and programs that no other rule understands.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {
namespace {

/// Each thread gets at least this many tasks where the loops allow, so that the shares are even.
constexpr int64_t kTasksPerThread = 16;

/// The axis along which the largest input is dense, if it runs across `axis` instead of along it.
std::optional<size_t> crossing_axis(const Nest& nest, size_t axis) {
  const auto largest = std::ranges::max_element(
      nest.inputs, {}, [&](const Operand& input) { return input.footprint(nest.whole()); });
  if (largest == nest.inputs.end() || std::abs(nest.stride(*largest, axis).value_or(0)) <= 1)
    return std::nullopt;
  return nest.dense_axis(*largest);
}

/// Marks loops parallel from the outermost in, until there are tasks enough.
void share_out(Schedule& sch, const Loops& loops, int threads) {
  int64_t tasks = 1;
  for (size_t i = 0; i < loops.size() && threads > 1 && tasks < kTasksPerThread * threads; ++i) {
    const int64_t extent = typical_extent(sch.func(), sch.get(loops[i]).extent);
    if (extent > 1 && !sch.parallel(loops[i], kExtended)) return;
    tasks *= extent;
  }
}

}  // namespace

void schedule_pointwise(Schedule& sch, const BlockRV& block, const Loops& loops,
                        const Target& target, int threads) {
  const std::optional<Nest> nest = Nest::of(sch, block, loops);
  const std::optional<size_t> along = nest ? nest->dense_axis(nest->output) : std::nullopt;
  if (!along) return share_out(sch, loops, threads);
  const std::optional<size_t> across = crossing_axis(*nest, *along);
  const int64_t lanes = nest->lanes(target.vector_bits);

  std::vector<size_t> others;
  for (size_t axis = 0; axis < loops.size(); ++axis) {
    if (axis != along && axis != across) others.push_back(axis);
  }
  Loops outer;
  if (across) {
    const Loops rows = *sch.split(loops[*along], {std::nullopt, lanes});
    const Loops columns = *sch.split(loops[*across], {std::nullopt, lanes});
    for (const size_t axis : others) outer.push_back(loops[axis]);
    outer.insert(outer.end(), {columns[0], rows[0]});
    Loops order = outer;
    order.insert(order.end(), {rows[1], columns[1]});
    *sch.reorder(order);
    *sch.unroll(rows[1]);
    *sch.vectorize(columns[1], kExtended);
    return share_out(sch, outer, threads);
  }

  // Rows that are not whole vectors are joined end to end.
  Loops joined{loops[*along]};
  int64_t length = nest->axes[*along].extent;
  for (size_t inner = *along;
       length % lanes != 0 && !others.empty() && nest->runs_on(others.back(), inner);
       others.pop_back()) {
    inner = others.back();
    joined.insert(joined.begin(), loops[inner]);
    length *= nest->axes[inner].extent;
  }
  for (const size_t axis : others) outer.push_back(loops[axis]);
  if (*along + 1 != loops.size()) {
    Loops order = outer;
    order.insert(order.end(), joined.begin(), joined.end());
    *sch.reorder(order);
  }
  LoopRV vector = joined.size() > 1 ? *sch.fuse(joined) : joined[0];
  constexpr int64_t kVectorsPerTask = 64;
  if (threads > 1 && nest->points() < static_cast<double>(length * kTasksPerThread * threads)) {
    const Loops parts = *sch.split(vector, {std::nullopt, lanes * kVectorsPerTask});
    outer.push_back(parts[0]);
    vector = parts[1];
  }
  *sch.vectorize(vector, kExtended);
  share_out(sch, outer, threads);
}

double pointwise_cycles(const Nest& nest, const Target& target, int threads) {
  double bytes = nest.output.footprint(nest.whole());
  for (const Operand& input : nest.inputs) bytes += input.footprint(nest.whole());
  bytes /= threads;
  const double vectors =
      nest.points() / static_cast<double>(nest.lanes(target.vector_bits)) / threads;
  const double moving =
      bytes / (bytes > static_cast<double>(target.l2_bytes) ? kL3Bandwidth : kL2Bandwidth);
  return std::max(vectors * (1 + nest.operations / 2), moving) +
         (threads > 1 ? kDispatchCycles : 0);
}

int threads_for(double cycles, const Target& target) {
  return cycles > 2 * kDispatchCycles ? target.threads : 1;
}

void schedule_pointwise(Schedule& sch, const Member& member, const Target& target) {
  schedule_pointwise(sch, member.block, own_loops(sch, member.block, member.band), target,
                     threads_for(pointwise_cycles(member.nest, target, 1), target));
}

Stage pointwise(const Member& member, const Target& target) {
  Stage stage;
  for (const int threads : {1, target.threads}) {
    stage.push_back({pointwise_cycles(member.nest, target, threads), {threads}, [=](Schedule& sch) {
                       schedule_pointwise(sch, member.block,
                                          own_loops(sch, member.block, member.band), target,
                                          threads);
                     }});
    if (target.threads == 1) break;
  }
  return stage;
}

Option fallback(const Blocks& blocks, const Target& target) {
  const auto apply = [=](Schedule& sch) {
    for (const BlockRV& block : blocks) {
      const Loops loops = *sch.get_loops(block);
      double points = 1;
      for (const LoopRV& loop : loops)
        points *= static_cast<double>(typical_extent(sch.func(), sch.get(loop).extent));
      const auto is_free = [&](const LoopRV& loop) {
        return sch.get(loop).kind == LoopKind::kSerial && !is_int(sch.get(loop).extent, 1);
      };
      if (loops.size() > 1 && is_free(loops.back())) (void)sch.vectorize(loops.back(), kExtended);
      for (size_t i = 0; i < loops.size() && threads_for(points / 2, target) > 1; ++i) {
        if (sch.get(loops[i]).kind == LoopKind::kParallel ||
            (is_free(loops[i]) && sch.parallel(loops[i], kExtended)))
          break;
      }
    }
  };
  return {.apply = apply};
}

}  // namespace tilewright::rules
