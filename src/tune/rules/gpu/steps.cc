#include "tilewright/tune/rules/gpu/steps.h"

#include <algorithm>
#include <numeric>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"

namespace tilewright::rules::gpu {

double tiles(int64_t extent, int64_t size) { return real(ceil_div(extent, size)); }

void decline(std::string_view reason) { throw Refusal(reason, {}); }

bool accepts(const Schedule& sch, const Stage& stage) {
  Schedule trial = sch;
  return !stage.empty() && trial.attempt([&] { stage[0].apply(trial); });
}

Loops split(Schedule& sch, const LoopRV& loop, const std::vector<int64_t>& sizes) {
  Value::List factors{std::nullopt};
  factors.insert(factors.end(), sizes.begin(), sizes.end());
  return *sch.split(loop, std::move(factors));
}

LoopRV fuse(Schedule& sch, const Loops& loops) {
  return loops.size() == 1 ? loops[0] : *sch.fuse(loops);
}

Loops joined(std::initializer_list<Loops> lists) {
  Loops all;
  for (const Loops& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

void unroll(Schedule& sch, const Loops& loops) {
  for (const LoopRV& loop : loops) {
    if (!is_int(sch.get(loop).extent, 1)) *sch.unroll(loop);
  }
}

void vectorize(Schedule& sch, const LoopRV& loop) {
  if (!is_int(sch.get(loop).extent, 1)) *sch.vectorize(loop, kExtended);
}

void bind(Schedule& sch, const LoopRV& loop, const std::string& axis) {
  *sch.bind(loop, axis, kExtended);
}

Loops fuse_runs(Schedule& sch, Loops loops) {
  Loops runs;
  while (!loops.empty()) {
    auto first = loops.end() - 1;
    while (first != loops.begin() && (runs.size() == 2 || as_int(sch.get(*first).extent))) --first;
    const auto is_unit = [&](const LoopRV& loop) { return is_int(sch.get(loop).extent, 1); };
    if (std::all_of(loops.begin(), first, is_unit)) first = loops.begin();
    runs.insert(runs.begin(), fuse(sch, {first, loops.end()}));
    loops.erase(first, loops.end());
  }
  return runs;
}

LoopRV fuse_grid(Schedule& sch, const Loops& loops) {
  const Loops runs = fuse_runs(sch, loops);
  if (runs.size() > 1) bind(sch, runs.end()[-2], "blockIdx.y");
  if (runs.size() > 2) bind(sch, runs[0], "blockIdx.z");
  return runs.back();
}

int read_index(const Schedule& sch, const BlockRV& block, const Buffer& buffer) {
  const std::vector<BufferRegion>& reads = sch.get(block).reads;
  return static_cast<int>(std::ranges::find(reads, buffer, &BufferRegion::buffer) - reads.begin());
}

BlockRV cache_read(Schedule& sch, const BlockRV& block, const Buffer& buffer,
                   const std::string& scope) {
  return *sch.cache_read(block, read_index(sch, block, buffer), scope, {block});
}

void set_scope(Schedule& sch, const BlockRV& block, const std::string& scope) {
  for (int i = 0; i < std::ssize(sch.get(block).writes); ++i) *sch.set_scope(block, i, scope);
}

int64_t vector_width(const Nest& nest, const Operand& operand, size_t axis) {
  const Axis& along = nest.axes[axis];
  if (along.is_symbolic || operand.indices.empty()) return 1;
  int64_t width = std::gcd(along.extent, kVectorBytes / operand.buffer->dtype.bytes());
  while (width > 1 && nest.stride(operand, axis, width) != 1) width /= 2;
  if (operand.indices.size() == 1) return width;
  return std::gcd(width, as_int(operand.buffer->shape.back()).value_or(1));
}

void copy_at(Schedule& sch, const BlockRV& copy, const LoopRV& loop, int64_t most) {
  *sch.compute_at(copy, loop, false, -1, kExtended);
  Loops own = loops_inside(sch, copy, loop);
  const std::optional<Nest> nest = Nest::of(sch, copy, own);
  if (!nest || std::ranges::any_of(nest->axes, &Axis::is_symbolic))
    decline("a thread's share of an operand does not have a fixed size");
  if (nest->points() > real(most)) decline("a thread's share of an operand is too large");
  if (!own.empty() && !nest->inputs.empty()) {
    const int64_t width = vector_width(*nest, nest->inputs[0], own.size() - 1);
    if (width > 1) {
      const Loops parts = split(sch, own.back(), {width});
      vectorize(sch, parts[1]);
      own.back() = parts[0];
    }
  }
  unroll(sch, own);
}

void spread(Schedule& sch, const Loops& loops, int64_t threads, int64_t width) {
  if (loops.empty()) return;
  const Loops parts = split(sch, fuse(sch, loops), {threads, width});
  unroll(sch, {parts[0]});
  bind(sch, parts[1], "threadIdx.x");
  vectorize(sch, parts[2]);
}

}  // namespace tilewright::rules::gpu
