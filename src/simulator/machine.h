// The state of a launch. Clusters run one after another, and the warps of each take turns.
#pragma once

#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "tilewright/simulator/code.h"
#include "tilewright/simulator/ordering.h"
#include "tilewright/simulator/simulator.h"
#include "tilewright/support/error.h"

namespace tilewright::simulator {

class Machine;
struct Block;

/// An allocation, or a shared variable.
struct Region {
  uint64_t begin = 0, end = 0;
  std::byte* data = nullptr;
  /// The block whose shared memory it is, if any.
  Block* block = nullptr;
  std::string_view name;
  int grain_bits = 0;
  /// Shadow memory, made a page at a time.
  static constexpr size_t kPage = 256;
  std::vector<std::unique_ptr<Cell[]>> pages;

  bool holds(uint64_t address, uint64_t bytes) const {
    return address >= begin && address < end && bytes <= end - address;
  }
  void shadow_by(unsigned grain) {
    grain_bits = std::countr_zero(grain | (begin % 16));
    pages.resize(((end - begin) >> grain_bits) / kPage + 1);
  }
  Cell& cell(uint64_t index) {
    std::unique_ptr<Cell[]>& page = pages[index / kPage];
    if (!page) page = std::make_unique<Cell[]>(kPage);
    return page[index % kPage];
  }
};

/// Where warps meet: a named barrier, or the cluster's.
struct Barrier {
  uint32_t generation = 0;
  int arrived = 0;   // Warps.
  int expected = 0;  // Zero for all that have not exited.
  const Instruction* first = nullptr;
  const Warp* first_warp = nullptr;
  int votes = 0, voters = 0, last_votes = 0, last_voters = 0;
  Clock gathering, released;
};

struct MBarrier {
  Agent agent = 0;
  uint32_t phase = 0;
  int64_t expected = 0, pending = 0, bytes = 0;
  Clock gathering, released;
};

/// A `cp.async` that has not been waited for.
struct PendingCopy {
  Region* region;
  uint64_t address;
  int bytes;
  uint32_t group;
};

struct Thread {
  std::vector<PendingCopy> copies;
  uint32_t copy_groups = 0;
  /// Bulk stores finish reading before they finish writing. The time of each agent is the group.
  Agent bulk_reads = 0, bulk_writes = 0;
  uint32_t bulk_groups = 0, last_bulk_group = 0;
  /// For each other lane, the time of the last `__syncwarp` with part of the warp.
  std::array<uint32_t, kWarpSize> met{};
  /// The last store since a barrier of the whole block.
  const Instruction* last_store = nullptr;
};

struct Warp {
  /// Lanes that are at the same instruction.
  struct Path {
    uint32_t pc;
    Lanes lanes;
  };

  Register& reg(const Instruction& instruction, size_t operand) {
    return registers[instruction.slots[operand]];
  }
  uint64_t address(const Instruction& instruction, size_t operand, int lane, int position = 0) {
    return reg(instruction, operand)[lane] + instruction.offsets[position];
  }

  /// Adds all that the warp has done and seen to `clock`.
  void release(Clock& clock);
  void acquire(const Clock& clock, Lanes lanes);
  /// Orders the accesses of these lanes among themselves.
  void synchronize(Lanes lanes);

  Machine* machine = nullptr;
  Block* block = nullptr;
  int index = 0;  // In the block.
  Agent agent = 0;
  std::vector<Register> registers;
  std::vector<std::byte> local;
  std::vector<Path> paths;
  Lanes live = 0;
  /// Set by a handler that has to be run again later.
  bool stalled = false;

  uint32_t now = 1;
  /// What every lane knows, and what only those in `informed` do.
  Clock known, partly_known;
  Lanes informed = 0;
  /// The lanes that have written shared memory since their last proxy fence.
  Lanes unfenced = 0;
  std::array<Thread, kWarpSize> threads;
  /// For each register, the lanes whose value comes from unwritten shared memory. The compiler
  /// loads ahead of the tests that guard a load, so only using such a value is a fault.
  std::vector<Lanes> undefined;
  std::string undefined_source;
  /// The generations at which it arrived.
  uint32_t barrier_ticket = 0, cluster_ticket = 0;

  /// The warpgroup's `wgmma`s, which are timed by their groups.
  Agent tensor_cores = 0;
  uint32_t product_groups = 0;
  const Instruction* product = nullptr;
  enum : uint8_t { kElsewhere, kWaiting, kDone } at_product = kElsewhere;
  bool products_fenced = false;
  /// While `wgmma`s are in flight, the group that each register waits for.
  std::vector<uint32_t> awaited;
  uint32_t products_done = 0, products_started = 0;
};

struct Block {
  int rank = 0;  // In the cluster.
  std::array<uint32_t, 3> index{};
  std::span<Warp> warps;
  int live_warps = 0;
  std::vector<std::byte> shared;
  std::vector<Region> regions;
  std::array<Barrier, 16> barriers;
  std::map<uint64_t, MBarrier> mbarriers;
  /// The latest accesses by other blocks' warps, which must come before this one ends.
  Clock visits;
};

/// Who accesses memory, and how.
struct Access {
  Warp& warp;
  const Instruction& instruction;
  int lane;
  Use use;
  /// The agent that the access is stamped with, and its time, if that is not the warp.
  Agent agent = 0;
  uint32_t time = 0;
};

/// A checked address.
struct Place {
  std::byte* data;
  Region* region;  // Null in a thread's own memory, and among the parameters.
  uint64_t address;
};

enum class Unwritten : uint8_t { kNone, kSome, kAll };

class Machine {
 public:
  Machine(const Kernel& kernel, const Launch& launch);
  void run();

  /// Checks bounds and alignment.
  Place locate(const Access& access, Space space, uint64_t address, int bytes, int alignment);
  /// Checks for races, and records the access. `value` is what a write is about to store. It
  /// returns how much of the shared memory that a `kLoad` reads is unwritten.
  Unwritten track(const Access& access, const Place& place, int bytes, const void* value = nullptr);
  const std::byte* read(const Access& access, Space space, uint64_t address, int bytes) {
    const Place place = locate(access, space, address, bytes, bytes);
    track(access, place, bytes);
    return place.data;
  }
  Place write(const Access& access, Space space, uint64_t address, int bytes, const void* value) {
    const Place place = locate(access, space, address, bytes, bytes);
    track(access, place, bytes, value);
    std::memcpy(place.data, value, bytes);
    return place;
  }

  Agent new_agent(std::string_view description);
  /// "block (1, 0, 0), thread (33, 0, 0)".
  std::string describe(Agent warp, int lane, uint32_t in_cluster) const;
  [[noreturn]] void report(const Warp& warp, int lane, uint32_t line, std::string_view what) const;
  /// Whether a thread that is at `from` can get to `to`.
  bool reaches(const Instruction* from, const Instruction* to) const;

  const Kernel& kernel;
  std::vector<Warp> warps;
  std::vector<Block> blocks;
  Barrier cluster_barrier;
  uint32_t cluster = 0;  // From 1.
  /// Blocks can pass data on through a fence in the writer and an atomic in the reader.
  std::vector<bool> has_fenced{false};
  bool has_acquired = false;

 private:
  using Index = std::array<uint32_t, 3>;

  void start_cluster();
  uint64_t special_value(const Special& special, const Warp& warp, int lane) const;
  Index block_index(uint32_t in_cluster, int rank) const;
  /// Both return how many instructions ran.
  int64_t run_warp(Warp& warp);
  int64_t run_path(Warp& warp, size_t which, uint32_t meeting, int64_t budget);
  void check_awaited(Warp& warp, const Instruction& instruction, Lanes lanes) const;
  void check_defined(Warp& warp, const Instruction& instruction, Lanes lanes) const;
  void retire(Warp& warp, const Instruction& instruction);
  [[noreturn]] void report_deadlock() const;

  Region* find_region(const Access& access, Space space, uint64_t& address, int bytes);
  bool is_ordered(const Access& access, const Stamp& earlier, const Region& region) const;
  [[noreturn]] void report_race(const Access& access, const Place& place, const Stamp& other) const;

  const Launch& launch_;
  Index cluster_shape_{1, 1, 1}, clusters_{};
  int threads_ = 0;
  std::vector<std::byte> parameters_;
  std::vector<std::string_view> agents_;
  std::deque<Region> allocations_;
  Region* last_global_ = nullptr;
};

template <class... Args>
[[noreturn]] void fault(const Warp& warp, const Instruction& instruction, int lane,
                        fmt::format_string<Args...> format, Args&&... args) {
  warp.machine->report(warp, lane, instruction.line,
                       fmt::vformat(format, fmt::make_format_args(args...)));
}

/// The lanes in which a predicate holds.
inline Lanes lanes_where(const Register& predicate) {
  Lanes lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    lanes |= static_cast<Lanes>(predicate[lane] & 1) << lane;
  return lanes;
}

/// A shared address holds one more than a block's rank from this bit up, or zero for its own.
inline constexpr int kRankShift = 24;

/// The allocation that starts at or before `address`. It is empty if there is none.
std::span<std::byte> allocation_near(uint64_t address);

}  // namespace tilewright::simulator
