// A kernel, decoded for running: calls are inlined, and every operand is a register.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tilewright/simulator/syntax.h"

namespace tilewright::simulator {

inline constexpr int kWarpSize = 32;

/// A set of a warp's threads.
using Lanes = uint32_t;
inline constexpr Lanes kAllLanes = ~Lanes{0};

template <class Visit>
void for_lanes(Lanes lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// One value for each lane. The bits above the width of its type mean nothing.
using Register = std::array<uint64_t, kWarpSize>;
using Slot = uint32_t;
using Slots = std::vector<Slot>;
inline constexpr Slot kNoSlot = ~Slot{0};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Lanes);

enum class Flow : uint8_t { kNext, kBranch, kExit };

/// The lanes that must reach an instruction together.
enum class Gather : uint8_t { kNone, kWarp, kMaskInLastSlot };

struct Instruction {
  Handler run = nullptr;
  /// The first `results` are written, and the rest read.
  Slots slots;
  uint32_t results = 0;
  Slot guard = kNoSlot;
  bool guard_negated = false;
  Flow flow = Flow::kNext;
  Gather gather = Gather::kNone;
  /// Whether it only computes each lane's results from that lane's operands.
  bool is_pure = false;
  bool is_select = false;
  /// These two may touch the registers of a `wgmma` that is in flight.
  bool is_move = false, is_product = false;
  uint32_t target = 0;
  uint32_t line = 0;

  Type type, source, right;
  Space space = Space::kGeneric;
  Rounding rounding = Rounding::kNearest;
  bool flush = false;
  bool saturate = false;
  /// Each handler says what these mean to it.
  int mode = 0;
  int count = 0;
  /// The results that nothing reads, as bits.
  uint32_t unused = 0;
  /// The constant that each address adds to its register.
  std::array<int64_t, 3> offsets{};
  /// For a handler that wraps another.
  Handler inner = nullptr;
};

/// The top byte of a generic address is its `Space`, or zero in global memory.
constexpr uint64_t window_of(Space space) {
  return space == Space::kGlobal ? 0 : static_cast<uint64_t>(space) << 56;
}

/// A register that holds where a thread is, such as `%tid.x`.
struct Special {
  enum Kind : uint8_t {
    kThread,
    kThreads,
    kBlock,
    kBlocks,
    kCluster,
    kClusters,
    kBlockInCluster,
    kBlocksInCluster,
    kRank,
    kRanks,
    kLane,
    kWarp,
    kLanesBelow,
    kLanesThrough,
    kDynamicBytes,
  };
  Kind kind;
  int axis;
  Slot slot;
};

struct Placed {
  std::string_view name;
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// The driver keeps the start of a block's shared memory for itself.
inline constexpr int64_t kSharedBase = 1024;

struct Kernel {
  const Function* function = nullptr;
  std::vector<Instruction> code;
  Slot registers = 0;
  std::vector<std::pair<Slot, uint64_t>> constants;
  std::vector<Special> specials;
  std::vector<Placed> parameters, shared;
  int64_t parameter_bytes = 0;
  int64_t local_bytes = 0;
  int64_t dynamic_offset = kSharedBase;
  /// The narrowest store to each space, which is as finely as races need to be tracked.
  int global_grain = 16;
  int shared_grain = 16;
};

/// The addresses of a module's global and constant variables.
using Addresses = std::unordered_map<std::string_view, uint64_t>;

Kernel decode_kernel(const Syntax& syntax, const Function& function, const Addresses& globals);

}  // namespace tilewright::simulator
