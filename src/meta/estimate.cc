// Ranks candidates by what their innermost statements do and how well their loops fill the machine.
#include <cmath>

#include "tilewright/meta/facts.h"

namespace tilewright::meta {
namespace {

/// The independent multiply-adds that keep a core's pipes full.
constexpr double kChains = 8;
/// What a GPU thread can keep in registers, and the threads that keep a multiprocessor busy.
constexpr double kThreadRegisters = 128;
constexpr double kBusyThreads = 256;

double extent_of(const For& loop) {
  constexpr int64_t kUnknownExtent = 128;
  return static_cast<double>(std::max<int64_t>(as_int(loop.extent).value_or(kUnknownExtent), 1));
}

class Estimator {
 public:
  explicit Estimator(const Target& target) : target_(target) {}

  double cycles(const Stmt& stmt) {
    const auto* block = stmt.as<Block>();
    if (block && (!block->body.as<For>() || !block->matches.empty()) && !block->iters.empty())
      return block_cycles(*block);
    if (stmt.as<Store>()) return instances() / workers();
    if (stmt.as<For>()) loops_.push_back(stmt.as<For>());
    double total = 0;
    schedule::for_each_child(stmt, [&](const Stmt& child) { total += cycles(child); });
    if (stmt.as<For>()) loops_.pop_back();
    return total;
  }

 private:
  double product(FunctionRef<bool(const For&)> counts, size_t from = 0) const {
    double total = 1;
    for (size_t i = from; i < loops_.size(); ++i)
      total *= counts(*loops_[i]) ? extent_of(*loops_[i]) : 1;
    return total;
  }

  /// A cooperative fetch binds an axis again, and runs once for all the threads of the outer loop.
  double instances() const {
    double total = 1;
    std::map<std::string, double> bound;
    for (const For* loop : loops_) {
      (loop->thread.empty() ? total : bound[loop->thread] = 1) *= extent_of(*loop);
    }
    const bool is_fetch = std::ranges::count(loops_, "threadIdx.x", &For::thread) > 1;
    for (const auto& [axis, extent] : bound)
      total *= is_fetch && axis.starts_with("vthread") ? 1 : extent;
    return total;
  }

  /// How many instances run at once, apart from vector lanes.
  double workers() const {
    if (!target_.gpu) {
      const double jobs = product([](const For& l) { return l.kind == LoopKind::kParallel; });
      return jobs / std::ceil(jobs / target_.threads);
    }
    const double blocks = product([](const For& l) { return l.thread.starts_with("blockIdx"); });
    const double threads = product([](const For& l) { return l.thread.starts_with("threadIdx"); });
    const double warp = target_.gpu->warp_size;
    const double waves = std::ceil(blocks / target_.gpu->multiprocessors);
    const double fill = threads / (std::ceil(threads / warp) * warp);
    return blocks / waves * std::min(threads * waves, kBusyThreads) * fill;
  }

  /// What reaching one element or vector of a buffer costs.
  double access_cycles(const Buffer& buffer) const {
    if (!target_.gpu) return 1;
    return buffer->scope == "global" ? 32 : buffer->scope.starts_with("shared") ? 4 : 0;
  }

  double block_cycles(const Block& block) const {
    const auto is_vector = [](const For& loop) { return loop.kind == LoopKind::kVectorized; };
    const double width = target_.gpu ? 4 : target_.vector_bits / 32.0;
    const double span = product(is_vector);
    const double lanes = span / std::ceil(span / width);

    // The tile is the loops inside the innermost one that reduces, with any virtual threads.
    size_t tile = loops_.size();
    while (tile > 0 && (extent_of(*loops_[tile - 1]) == 1 ||
                        !schedule::feeds(loops_[tile - 1]->var, block, IterKind::kReduce))) {
      --tile;
    }
    const bool reduces = tile > 0;
    const auto in_tile = [&](const For& loop) {
      const auto position = static_cast<size_t>(std::ranges::find(loops_, &loop) - loops_.begin());
      return reduces &&
             (loop.thread.empty() ? position >= tile : loop.thread.starts_with("vthread"));
    };
    const double sums = std::max(product(in_tile) / lanes, 1.0);
    const double registers = target_.gpu ? kThreadRegisters : target_.vector_registers - 4;
    const bool is_resident = reduces && sums <= registers;

    const VarMap bindings = schedule::binding_map(block);
    double memory = 0;
    for (const auto* regions : {&block.reads, &block.writes}) {
      for (const BufferRegion& region : *regions) {
        if (reduces && region.buffer == block.writes.at(0).buffer) {
          memory += is_resident ? 0 : std::max(access_cycles(region.buffer), 2.0);
          continue;
        }
        const double reuse = product([&](const For& loop) {
          return is_resident && in_tile(loop) && !is_vector(loop) &&
                 std::ranges::none_of(region.ranges, [&](const Range& range) {
                   return uses(substitute(range.min, bindings), loop.var);
                 });
        });
        memory += access_cycles(region.buffer) / reuse;
      }
    }
    const double latency = reduces && !target_.gpu ? kChains / sums : 1;
    return instances() / workers() / lanes * std::max(1 + memory, latency);
  }

  const Target& target_;
  std::vector<const For*> loops_;
};

}  // namespace

double estimate_cycles(const PrimFunc& func, const Target& target) {
  return Estimator(target).cycles(func->body);
}

}  // namespace tilewright::meta
