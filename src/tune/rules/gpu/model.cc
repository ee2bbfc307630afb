#include "tilewright/tune/rules/gpu/model.h"

#include <algorithm>
#include <cmath>

namespace tilewright::rules::gpu {
namespace {

constexpr double kSchedulers = 4;
constexpr double kMostResidentBlocks = 32;
constexpr double kMostRegisters = 232;
/// The bytes that each multiprocessor gets in a cycle when all of them ask.
constexpr double kMemoryShare = 13;
constexpr double kCacheShare = 28;
/// The same from the second-level cache when few do.
constexpr double kLoneCacheShare = 56;
/// What it takes a multiprocessor to start a block.
constexpr double kBlockCycles = 100;
/// A warp on its own issues one instruction in this many cycles.
constexpr double kLoneWarpCycles = 1.8;

double resident_blocks(const Work& work, const Gpu& gpu) {
  constexpr double kReservedShared = 1024;
  const double threads = std::ceil(work.threads / gpu.warp_size) * gpu.warp_size;
  return std::floor(
      std::min({kMostResidentBlocks, gpu.threads_per_multiprocessor / threads,
                gpu.registers_per_multiprocessor / (threads * std::ceil(work.registers / 8) * 8),
                static_cast<double>(gpu.shared_per_multiprocessor) /
                    (work.shared_bytes + kReservedShared)}));
}

/// The slowest of several things that overlap, though never perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

}  // namespace

bool fits(const Work& work, const Gpu& gpu) {
  constexpr double kMargin = 1.25;  // For what the estimate of registers misses.
  return work.threads <= gpu.threads_per_block && work.registers <= kMostRegisters &&
         work.registers * kMargin * work.threads <= gpu.registers_per_multiprocessor &&
         work.shared_bytes <= static_cast<double>(gpu.shared_per_block) &&
         work.blocks <= static_cast<double>(gpu.grid_limit[0]) && resident_blocks(work, gpu) >= 1;
}

double cycles(const Work& work, const Gpu& gpu) {
  const double turns = std::ceil(work.blocks / gpu.multiprocessors);
  const double warps = turns * std::ceil(work.threads / gpu.warp_size);
  // The blocks of a last, part-filled wave start as others end, so it costs less than a whole one.
  const double filled = turns / resident_blocks(work, gpu);
  const double waves = std::max(1.0, (filled + std::ceil(filled)) / 2);
  return kLaunchCycles +
         overlapped({std::ceil(warps / kSchedulers) * work.instructions, warps * work.cache_cycles,
                     work.block_bytes * std::max(turns / kLoneCacheShare,
                                                 work.blocks / (kCacheShare * gpu.multiprocessors)),
                     turns * kBlockCycles, work.memory_bytes / (kMemoryShare * gpu.multiprocessors),
                     waves * (work.waiting + work.instructions * kLoneWarpCycles)});
}

double streaming_cycles(double bytes, const Gpu& gpu) {
  return kLaunchCycles + kMemoryLatency + bytes / (kMemoryShare * gpu.multiprocessors);
}

double combining_cycles(double bytes, double count, const Gpu& gpu) {
  return streaming_cycles(bytes, gpu) + kMemoryLatency * std::log2(count) / 8;
}

double traffic(const Nest& nest) {
  double bytes = nest.output.footprint(nest.whole());
  for (auto input = nest.inputs.begin(); input != nest.inputs.end(); ++input) {
    if (std::ranges::find(nest.inputs, input->buffer, &Operand::buffer) == input)
      bytes += input->footprint(nest.whole());
  }
  return bytes;
}

double traffic(const Group& group) {
  double bytes = traffic(group.anchor.nest);
  // What passes between two of its blocks is neither written nor read.
  const auto join = [&](const Nest& other, const Nest& writer) {
    bytes += traffic(other) - 2 * writer.output.footprint(writer.whole());
  };
  for (const Member& producer : group.producers) join(producer.nest, producer.nest);
  if (group.epilogue) join(group.epilogue->nest, group.anchor.nest);
  return std::max(bytes, 0.0);
}

double registers_for(DType dtype) { return dtype.bytes() > 4 ? 2 : 1; }

}  // namespace tilewright::rules::gpu
