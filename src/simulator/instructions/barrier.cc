// Barriers of blocks and clusters, and fences.
#include "tilewright/simulator/instructions/lanewise.h"

namespace tilewright::simulator {
namespace {

Barrier& named_barrier(Warp& warp, I instruction, size_t operand, Lanes lanes) {
  const int lane = std::countr_zero(lanes);
  const auto number = static_cast<uint32_t>(warp.reg(instruction, operand)[lane]);
  if (number >= warp.block->barriers.size())
    fault(warp, instruction, lane, "there is no barrier {}", number);
  return warp.block->barriers[number];
}

/// A thread may return before a barrier. One that went round it, and on to what follows, may not.
void check_exited(Warp& warp, const Barrier& barrier) {
  const Machine& machine = *warp.machine;
  const Instruction* cleared = nullptr;
  for_lanes(~warp.live, [&](int lane) {
    const Instruction* store = std::exchange(warp.threads[lane].last_store, nullptr);
    if (store == nullptr || store == cleared) return;
    if (machine.reaches(barrier.first, store) && !machine.reaches(store, barrier.first)) {
      fault(*barrier.first_warp, *barrier.first, std::countr_zero(barrier.first_warp->live),
            "divergent barrier: {} went round it, to PTX line {}",
            machine.describe(warp.agent, lane, machine.cluster), store->line);
    }
    cleared = store;
  });
}

void open_if_complete(Barrier& barrier, std::span<Warp> warps, int live_warps) {
  if (barrier.arrived == 0 ||
      barrier.arrived < (barrier.expected != 0 ? barrier.expected : live_warps)) {
    return;
  }
  if (barrier.expected == 0) {
    for (Warp& warp : warps) {
      if (warp.live == 0) warp.release(barrier.gathering);
      if (barrier.first != nullptr) check_exited(warp, barrier);
    }
  }
  Clock released = std::move(barrier.gathering);
  barrier = {.generation = barrier.generation + 1,
             .last_votes = barrier.votes,
             .last_voters = barrier.voters,
             .released = std::move(released)};
}

/// It reads the barrier's number, the count of threads or zero, and a predicate to count.
/// `mode` is 1 if every warp has to come to this same instruction.
void run_arrive(Warp& warp, I instruction, Lanes lanes) {
  Barrier& barrier = named_barrier(warp, instruction, 0, lanes);
  const int lane = std::countr_zero(lanes);
  const int threads = static_cast<int>(warp.reg(instruction, 1)[lane]);
  if (threads % kWarpSize != 0) {
    fault(warp, instruction, lane, "a barrier of {} threads is not one of whole warps", threads);
  }
  if (barrier.arrived++ == 0) {
    barrier.expected = threads / kWarpSize;
    barrier.first = &instruction;
    barrier.first_warp = &warp;
  } else if (barrier.expected != threads / kWarpSize ||
             (instruction.mode == 1 && barrier.first != &instruction)) {
    fault(warp, instruction, lane, "divergent barrier: {} waits at the one at PTX line {}",
          warp.machine->describe(barrier.first_warp->agent,
                                 std::countr_zero(barrier.first_warp->live), warp.machine->cluster),
          barrier.first->line);
  }
  barrier.votes += std::popcount(lanes_where(warp.reg(instruction, 2)) & lanes);
  barrier.voters += std::popcount(lanes);
  warp.release(barrier.gathering);
  warp.barrier_ticket = barrier.generation;
  open_if_complete(barrier, warp.block->warps, warp.block->live_warps);
}

enum Reduction { kCount, kAll, kAny };

void run_wait(Warp& warp, I instruction, Lanes lanes) {
  Barrier& barrier = named_barrier(warp, instruction, 1, lanes);
  open_if_complete(barrier, warp.block->warps, warp.block->live_warps);
  warp.stalled = barrier.generation == warp.barrier_ticket;
  if (warp.stalled) return;
  warp.acquire(barrier.released, lanes);
  const int votes = barrier.last_votes, mode = instruction.mode;
  const V result = mode == kCount ? votes : mode == kAll ? votes == barrier.last_voters : votes > 0;
  for_lanes(lanes, [&](int lane) {
    warp.reg(instruction, 0)[lane] = result;
    warp.threads[lane].last_store = nullptr;
  });
}

void open_cluster_barrier(Machine& machine) {
  int live_warps = 0;
  for (const Block& block : machine.blocks) live_warps += block.live_warps;
  open_if_complete(machine.cluster_barrier, machine.warps, live_warps);
}

void run_cluster_arrive(Warp& warp, I /*unused*/, Lanes /*unused*/) {
  Barrier& barrier = warp.machine->cluster_barrier;
  ++barrier.arrived;
  warp.release(barrier.gathering);
  warp.cluster_ticket = barrier.generation;
  open_cluster_barrier(*warp.machine);
}

void run_cluster_wait(Warp& warp, I /*unused*/, Lanes lanes) {
  open_cluster_barrier(*warp.machine);
  const Barrier& barrier = warp.machine->cluster_barrier;
  warp.stalled = barrier.generation == warp.cluster_ticket;
  if (!warp.stalled) warp.acquire(barrier.released, lanes);
}

void run_proxy_fence(Warp& warp, I /*unused*/, Lanes lanes) {
  warp.known.fence();
  warp.partly_known.fence();
  // A lane's fence covers its own writes, and those of the others only once it has seen them.
  warp.unfenced &= ~lanes;
  if (warp.unfenced == 0) warp.known.fence(warp.agent, warp.now);
  ++warp.now;
}

void decode_named(Decoder& decoder) {
  Instruction& next = decoder.next;
  const bool aligned = decoder.take("aligned") || decoder.name() == "bar";
  const int kind = decoder.take_one({"sync", "arrive", "red"});
  decoder.require(kind >= 0);
  const bool reduces = kind == 2;
  Slots sources = decoder.values_from(reduces ? 1 : 0);
  const size_t without_count = reduces ? 2 : 1;
  decoder.require(sources.size() == without_count || sources.size() == without_count + 1);
  next.mode = aligned && sources.size() == without_count;
  if (sources.size() == without_count) sources.insert(sources.begin() + 1, decoder.constant(0));
  sources.resize(3, decoder.constant(0));
  decoder.emit(run_arrive, {}, sources);
  if (kind == 1) return;
  if (reduces) {
    next.mode = decoder.take_one({"popc", "and", "or"});
    decoder.take_type();
  }
  decoder.emit(run_wait, {reduces ? decoder.value(0) : decoder.temporary()}, {sources[0]});
}

}  // namespace

void run_device_fence(Warp& warp, I /*unused*/, Lanes /*unused*/) {
  warp.machine->has_fenced.back() = true;
}

bool decode_barrier(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "bar" || name == "barrier") {
    decoder.next.gather = Gather::kWarp;
    decoder.take("cta");
    if (decoder.take("cluster")) {
      const int kind = decoder.take_one({"arrive", "wait"});
      decoder.ignore({"aligned", "release", "acquire", "relaxed"});
      decoder.emit(kind == 0 ? run_cluster_arrive : run_cluster_wait, {}, {});
    } else {
      decode_named(decoder);
    }
  } else if (name == "fence" || name == "membar") {
    if (decoder.take("proxy") && decoder.take("async")) {
      if (!decoder.take("global")) decoder.emit(run_proxy_fence, {}, {});
    } else if (decoder.take_one({"gl", "gpu", "sys"}) >= 0) {
      decoder.emit(run_device_fence, {}, {});
    }
    decoder.ignore({""});
  } else {
    return false;
  }
  return true;
}

}  // namespace tilewright::simulator
