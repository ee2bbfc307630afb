#include "tilewright/simulator/machine.h"

#include "tilewright/support/gpu.h"
#include "tilewright/support/integer.h"

namespace tilewright::simulator {
namespace {

/// The instructions that a warp runs before the next one has a turn.
constexpr int64_t kTurn = 1 << 16;

using Index = std::array<uint32_t, 3>;

uint64_t volume(const Index& shape) { return uint64_t{shape[0]} * shape[1] * shape[2]; }

Index unflatten(uint64_t flat, const Index& shape) {
  return {static_cast<uint32_t>(flat % shape[0]), static_cast<uint32_t>(flat / shape[0] % shape[1]),
          static_cast<uint32_t>(flat / shape[0] / shape[1])};
}

Index shape_from(const std::vector<uint32_t>& numbers) {
  Index shape{1, 1, 1};
  std::copy_n(numbers.begin(), std::min(numbers.size(), shape.size()), shape.begin());
  return shape;
}

std::string text_of(const Index& index) {
  return fmt::format("({}, {}, {})", index[0], index[1], index[2]);
}

void check_launch(const Kernel& kernel, const Launch& launch) {
  const Function& function = *kernel.function;
  const auto require = [&](bool holds, std::string_view why) {
    if (holds) return;
    fail(ErrorKind::kRuntime,
         "kernel `{}` cannot be launched with {} blocks of {} threads and {} bytes of dynamic "
         "shared memory: {}",
         function.name, text_of(launch.grid), text_of(launch.block), launch.dynamic_shared_bytes,
         why);
  };
  const Gpu gpu;
  const Index cluster = shape_from(function.cluster);
  for (int axis = 0; axis < 3; ++axis) {
    require(launch.grid[axis] > 0 && launch.block[axis] > 0, "an extent is zero");
    require(
        launch.grid[axis] <= gpu.grid_limit[axis] && launch.block[axis] <= gpu.block_limit[axis],
        "an extent is beyond the device's limit");
    require(cluster[axis] > 0 && launch.grid[axis] % cluster[axis] == 0,
            "the grid is not made of whole clusters");
  }
  require(volume(cluster) <= 8, "a cluster has at most 8 blocks");
  require(volume(launch.grid) < UINT32_MAX, "the simulator runs fewer than 2^32 blocks");
  require(volume(launch.block) <= static_cast<uint64_t>(gpu.threads_per_block),
          "a block has too many threads");
  require(function.most_threads.empty() ||
              volume(launch.block) <= volume(shape_from(function.most_threads)),
          "that is beyond its launch bounds");
  require(
      function.required_threads.empty() || launch.block == shape_from(function.required_threads),
      "it requires another size of block");
  int64_t shared = launch.dynamic_shared_bytes;
  for (const Placed& variable : kernel.shared) shared += variable.bytes;
  require(launch.dynamic_shared_bytes >= 0 && shared <= gpu.shared_per_block,
          "a block has less shared memory");
}

Lanes lanes_needed(Warp& warp, const Instruction& instruction, Lanes active) {
  if (instruction.gather == Gather::kWarp) return warp.live;
  const Register& masks = warp.registers[instruction.slots.back()];
  Lanes needed = 0;
  for_lanes(active, [&](int lane) {
    if ((masks[lane] >> lane & 1) == 0) {
      fault(warp, instruction, lane, "the thread is not in its own mask, {:#010x}",
            static_cast<Lanes>(masks[lane]));
    }
    needed |= static_cast<Lanes>(masks[lane]);
  });
  return needed & warp.live;
}

Lanes lanes_active(const Warp& warp, const Instruction& instruction, Lanes lanes) {
  if (instruction.guard == kNoSlot) return lanes;
  const Lanes set = lanes_where(warp.registers[instruction.guard]);
  return lanes & (instruction.guard_negated ? ~set : set);
}

/// Sorts the paths by position, and joins those that have met.
void reconverge(std::vector<Warp::Path>& paths) {
  std::erase_if(paths, [](const Warp::Path& path) { return path.lanes == 0; });
  if (paths.size() < 2) return;
  std::ranges::sort(paths, {}, &Warp::Path::pc);
  size_t kept = 0;
  for (size_t i = 1; i < paths.size(); ++i) {
    if (paths[i].pc == paths[kept].pc) {
      paths[kept].lanes |= paths[i].lanes;
    } else {
      paths[++kept] = paths[i];
    }
  }
  paths.resize(kept + 1);
}

}  // namespace

Machine::Machine(const Kernel& kernel, const Launch& launch) : kernel(kernel), launch_(launch) {
  check_launch(kernel, launch);
  cluster_shape_ = shape_from(kernel.function->cluster);
  for (int axis = 0; axis < 3; ++axis) clusters_[axis] = launch.grid[axis] / cluster_shape_[axis];
  parameters_.resize(kernel.parameter_bytes);
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Placed& parameter = kernel.parameters[i];
    std::memcpy(&parameters_[parameter.offset], launch.parameters[i], parameter.bytes);
  }

  threads_ = static_cast<int>(volume(launch.block));
  const size_t warps_per_block = ceil_div(threads_, kWarpSize);
  blocks.resize(volume(cluster_shape_));
  warps.resize(blocks.size() * warps_per_block);
  std::vector<Placed> variables = kernel.shared;
  variables.push_back(
      {"dynamic shared memory", kernel.dynamic_offset, launch.dynamic_shared_bytes});
  for (size_t rank = 0; rank < blocks.size(); ++rank) {
    Block& block = blocks[rank];
    block.rank = static_cast<int>(rank);
    block.warps = std::span(warps).subspan(rank * warps_per_block, warps_per_block);
    block.shared.resize(kernel.dynamic_offset + launch.dynamic_shared_bytes);
    for (const Placed& variable : variables) {
      Region& region = block.regions.emplace_back();
      region.begin = variable.offset;
      region.end = variable.offset + variable.bytes;
      region.data = block.shared.data() + variable.offset;
      region.block = &block;
      region.name = variable.name;
      region.shadow_by(kernel.shared_grain);
    }
  }
  for (size_t i = 0; i < warps.size(); ++i) {
    Warp& warp = warps[i];
    warp.registers.resize(kernel.registers);
    for (const auto& [slot, bits] : kernel.constants) warp.registers[slot].fill(bits);
    warp.local.resize(kernel.local_bytes * kWarpSize);
  }
}

Machine::Index Machine::block_index(uint32_t in_cluster, int rank) const {
  Index index = unflatten(in_cluster - 1, clusters_);
  const Index within = unflatten(rank, cluster_shape_);
  for (int axis = 0; axis < 3; ++axis)
    index[axis] = index[axis] * cluster_shape_[axis] + within[axis];
  return index;
}

uint64_t Machine::special_value(const Special& special, const Warp& warp, int lane) const {
  const int axis = special.axis;
  switch (special.kind) {
    case Special::kThread: return unflatten(warp.index * kWarpSize + lane, launch_.block)[axis];
    case Special::kThreads: return launch_.block[axis];
    case Special::kBlock: return warp.block->index[axis];
    case Special::kBlocks: return launch_.grid[axis];
    case Special::kCluster: return warp.block->index[axis] / cluster_shape_[axis];
    case Special::kClusters: return clusters_[axis];
    case Special::kBlockInCluster: return warp.block->index[axis] % cluster_shape_[axis];
    case Special::kBlocksInCluster: return cluster_shape_[axis];
    case Special::kRank: return warp.block->rank;
    case Special::kRanks: return blocks.size();
    case Special::kLane: return lane;
    case Special::kWarp: return warp.index;
    case Special::kLanesBelow: return (uint64_t{1} << lane) - 1;
    case Special::kLanesThrough: return (uint64_t{2} << lane) - 1;
    case Special::kDynamicBytes: return launch_.dynamic_shared_bytes;
  }
  return 0;
}

void Machine::start_cluster() {
  has_fenced.push_back(false);
  has_acquired = false;
  cluster_barrier = {};
  agents_.assign(warps.size() + 1, {});
  for (Block& block : blocks) {
    block.index = block_index(cluster, block.rank);
    block.live_warps = static_cast<int>(block.warps.size());
    block.barriers = {};
    block.mbarriers.clear();
    block.visits.clear();
    for (Warp& warp : block.warps) {
      const int index = static_cast<int>(&warp - block.warps.data());
      warp = {.machine = this,
              .block = &block,
              .index = index,
              .agent = static_cast<Agent>(&warp - warps.data() + 1),
              .registers = std::move(warp.registers),
              .local = std::move(warp.local),
              .live = kAllLanes >> std::max(0, (index + 1) * kWarpSize - threads_)};
      warp.paths.push_back({0, warp.live});
      std::ranges::fill(warp.local, std::byte{0xff});
      for (const Special& special : kernel.specials) {
        for (int lane = 0; lane < kWarpSize; ++lane) {
          warp.registers[special.slot][lane] = special_value(special, warp, lane);
        }
      }
    }
  }
}

void Machine::run() {
  int64_t since_poll = 0;
  for (cluster = 1; cluster <= volume(clusters_); ++cluster) {
    start_cluster();
    int64_t total = 0;
    while (std::ranges::any_of(blocks, &Block::live_warps)) {
      const int64_t before = total;
      for (Warp& warp : warps) {
        const int64_t ran = run_warp(warp);
        total += ran;
        since_poll += ran;
        if (since_poll > kTurn && launch_.poll != nullptr) launch_.poll();
        if (since_poll > kTurn) since_poll = 0;
        if (ran > 0 && warp.live != 0 && total > launch_.instruction_limit * std::ssize(blocks)) {
          fault(warp, kernel.code[warp.paths[0].pc], std::countr_zero(warp.paths[0].lanes),
                "the block has not ended after {} instructions", launch_.instruction_limit);
        }
      }
      if (total == before) report_deadlock();
    }
  }
}

// The path that is furthest behind runs first, so that lanes meet again where their branches join.
// Only speed depends on that: an instruction that needs other lanes waits for them.
int64_t Machine::run_warp(Warp& warp) {
  int64_t ran = 0;
  for (size_t which = 0; which < warp.paths.size();) {
    const uint32_t meeting = which + 1 < warp.paths.size() ? warp.paths[which + 1].pc : UINT32_MAX;
    const int64_t steps = run_path(warp, which, meeting, kTurn);
    ran += steps;
    reconverge(warp.paths);
    // Once its turn is over, a path that spins makes way for those that it may be waiting for.
    which = steps == 0 || ran >= kTurn ? which + 1 : 0;
  }
  return ran;
}

int64_t Machine::run_path(Warp& warp, size_t which, uint32_t meeting, int64_t budget) {
  auto [pc, lanes] = warp.paths[which];
  int64_t steps = 0;
  while (pc < meeting && steps < budget) {
    const Instruction& instruction = kernel.code[pc];
    const Lanes active = lanes_active(warp, instruction, lanes);
    if (!warp.undefined.empty()) check_defined(warp, instruction, lanes);
    if (active == 0) {
      ++pc;
    } else if (instruction.flow == Flow::kNext) {
      if (instruction.gather != Gather::kNone &&
          (lanes_needed(warp, instruction, active) & ~active) != 0) {
        if (active == lanes) break;
        // Those that the guard lets pass may yet exit.
        warp.paths.push_back({pc + 1, lanes & ~active});
        lanes = active;
        ++steps;
        break;
      }
      if (warp.products_done < warp.products_started) check_awaited(warp, instruction, active);
      instruction.run(warp, instruction, active);
      if (std::exchange(warp.stalled, false)) break;
      ++pc;
    } else if (instruction.flow == Flow::kBranch && active == lanes) {
      pc = instruction.target;
    } else {
      if (instruction.flow == Flow::kBranch) {
        warp.paths.push_back({instruction.target, active});
      } else if ((warp.live &= ~active) == 0) {
        retire(warp, instruction);
      }
      lanes &= ~active;
      ++pc;
      ++steps;
      break;
    }
    ++steps;
  }
  warp.paths[which] = {pc, lanes};
  return steps;
}

// The compiler copies sums between registers freely, and ptxas removes those copies.
void Machine::check_awaited(Warp& warp, const Instruction& instruction, Lanes lanes) const {
  if (instruction.is_product) return;
  uint32_t group = 0;
  for (size_t i = instruction.results; i < instruction.slots.size(); ++i) {
    group = std::max(group, warp.awaited[instruction.slots[i]]);
  }
  if (group > warp.products_done && !instruction.is_move) {
    fault(warp, instruction, std::countr_zero(lanes),
          "the result of a wgmma is read before wgmma.wait_group has waited for it");
  }
  for (size_t i = 0; i < instruction.results; ++i) warp.awaited[instruction.slots[i]] = group;
}

void Machine::check_defined(Warp& warp, const Instruction& instruction, Lanes lanes) const {
  const Lanes active = lanes_active(warp, instruction, lanes);
  const Slots& slots = instruction.slots;
  Lanes undefined = 0;
  for (size_t i = instruction.results; i < slots.size(); ++i) undefined |= warp.undefined[slots[i]];
  if (instruction.is_select) {
    const Lanes first = lanes_where(warp.reg(instruction, 3));
    undefined = warp.undefined[slots[3]] | (warp.undefined[slots[1]] & first) |
                (warp.undefined[slots[2]] & ~first);
  }
  const Lanes misused =
      (instruction.is_pure ? 0 : undefined & active) |
      (instruction.guard == kNoSlot ? 0 : warp.undefined[instruction.guard] & lanes);
  if (misused != 0)
    fault(warp, instruction, std::countr_zero(misused), "this uses a {}", warp.undefined_source);
  for (size_t i = 0; i < instruction.results; ++i)
    warp.undefined[slots[i]] = (warp.undefined[slots[i]] & ~active) | (undefined & active);
}

void Machine::retire(Warp& warp, const Instruction& instruction) {
  Block& block = *warp.block;
  if (--block.live_warps > 0) return;
  Clock known;
  for (Warp& each : block.warps) each.release(known);
  for (const Warp& visitor : warps) {
    if (block.visits.seen(visitor.agent) <= known.seen(visitor.agent)) continue;
    fault(warp, instruction, 0, "the block may end before block {} has accessed its shared memory",
          text_of(visitor.block->index));
  }
  for (const Warp& each : block.warps) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const Thread& thread = each.threads[lane];
      if (known.seen(thread.bulk_reads) >= thread.last_bulk_group) continue;
      fault(each, instruction, lane,
            "the block ends before cp.async.bulk.wait_group has waited for a store that reads its "
            "shared memory");
    }
  }
}

void Machine::report_deadlock() const {
  for (const Warp& warp : warps) {
    for (const Warp::Path& path : warp.paths) {
      const Instruction& instruction = kernel.code[path.pc];
      if (warp.paths.size() == 1 || instruction.gather == Gather::kNone) continue;
      const Warp::Path& other = warp.paths[&path == warp.paths.data() ? 1 : 0];
      // Lanes that wait for an mbarrier are the cause, and not those that wait for them.
      if (kernel.code[other.pc].gather == Gather::kNone) continue;
      fault(warp, instruction, std::countr_zero(path.lanes),
            "divergent barrier: it waits here for {}, which waits at PTX line {}",
            describe(warp.agent, std::countr_zero(other.lanes), cluster),
            kernel.code[other.pc].line);
    }
  }
  std::string waits;
  std::vector<uint32_t> lines;
  for (const Warp& warp : warps) {
    for (const Warp::Path& path : warp.paths) {
      const uint32_t line = kernel.code[path.pc].line;
      if (std::ranges::find(lines, line) != lines.end()) continue;
      lines.push_back(line);
      waits += fmt::format("\n  {} waits at PTX line {}",
                           describe(warp.agent, std::countr_zero(path.lanes), cluster), line);
    }
  }
  for (const Block& block : blocks) {
    for (const auto& [address, barrier] : block.mbarriers) {
      waits += fmt::format(
          "\n  the mbarrier at {:#x} of block {} is in phase {}, and lacks {} of {} arrivals and "
          "{} "
          "bytes",
          address, text_of(block.index), barrier.phase, barrier.pending, barrier.expected,
          barrier.bytes);
    }
  }
  fail(ErrorKind::kRuntime, "kernel `{}`: deadlock{}", kernel.function->name, waits);
}

Agent Machine::new_agent(std::string_view description) {
  if (agents_.size() > UINT16_MAX) {
    fail(ErrorKind::kRuntime, "kernel `{}`: a block initialises too many mbarriers to simulate",
         kernel.function->name);
  }
  agents_.push_back(description);
  return agents_.size() - 1;
}

std::string Machine::describe(Agent warp, int lane, uint32_t in_cluster) const {
  if (warp > warps.size()) {
    return in_cluster == cluster ? std::string(agents_[warp]) : "a copy of another block";
  }
  const Warp& which = warps[warp - 1];
  return fmt::format("block {}, thread {}", text_of(block_index(in_cluster, which.block->rank)),
                     text_of(unflatten(which.index * kWarpSize + lane, launch_.block)));
}

void Machine::report(const Warp& warp, int lane, uint32_t line, std::string_view what) const {
  fail(ErrorKind::kRuntime, "kernel `{}`, {}, PTX line {}: {}", kernel.function->name,
       describe(warp.agent, lane, cluster), line, what);
}

bool Machine::reaches(const Instruction* from, const Instruction* to) const {
  std::vector<bool> seen(kernel.code.size());
  std::vector<size_t> work{static_cast<size_t>(from - kernel.code.data())};
  while (!work.empty()) {
    const size_t pc = work.back();
    work.pop_back();
    const Instruction& instruction = kernel.code[pc];
    if (&instruction == to) return true;
    if (seen[pc]) continue;
    seen[pc] = true;
    if (instruction.flow == Flow::kBranch) work.push_back(instruction.target);
    if (instruction.flow == Flow::kNext || instruction.guard != kNoSlot) work.push_back(pc + 1);
  }
  return false;
}

}  // namespace tilewright::simulator
