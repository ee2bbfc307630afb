// How long a kernel takes, from its occupancy, its waves and its traffic.
#pragma once

#include <cstdint>

#include "tilewright/support/gpu.h"
#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules::gpu {

/// Times are in a multiprocessor's cycles.
inline constexpr double kLaunchCycles = 1700;
inline constexpr double kMemoryLatency = 900;
inline constexpr double kBarrierCycles = 40;
/// What a thread needs for addresses and loop counters.
inline constexpr double kBaseRegisters = 24;

struct Work {
  double blocks = 1;
  double threads = 1;  // In a block.
  double registers = kBaseRegisters;
  double shared_bytes = 0;
  // For one thread:
  double instructions = 0;
  double waiting = 0;  // The cycles that it waits for memory and at barriers.
  /// The cycles for which one warp keeps the first-level cache and shared memory busy.
  double cache_cycles = 0;
  double block_bytes = 0;   // What one block moves to and from the second-level cache.
  double memory_bytes = 0;  // What the kernel moves to and from memory.
};

/// Whether a block fits on a multiprocessor with no register spilled.
bool fits(const Work& work, const Gpu& gpu);
double cycles(const Work& work, const Gpu& gpu);
/// A kernel that only moves these bytes.
double streaming_cycles(double bytes, const Gpu& gpu);
/// The second kernel of a split sum, which reads `bytes` of partial sums, `count` for each result.
double combining_cycles(double bytes, double count, const Gpu& gpu);

/// The bytes of all that a nest reads and writes.
double traffic(const Nest& nest);
/// The same for a kernel that also has the group's producers and epilogue.
double traffic(const Group& group);
/// The registers that hold one element.
double registers_for(DType dtype);

}  // namespace tilewright::rules::gpu
