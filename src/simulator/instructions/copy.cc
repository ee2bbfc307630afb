// Asynchronous copies, and the mbarriers that they signal.
//
// A copy moves its data as it is issued, which is the earliest that it could. Its accesses count as
// unfinished until something has waited for it, which is the latest. So a kernel that passes does
// not depend on when in between the copy happens.
#include "tilewright/simulator/instructions/lanewise.h"
#include "tilewright/simulator/tensor_map.h"
#include "tilewright/support/function_ref.h"
#include "tilewright/support/integer.h"

namespace tilewright::simulator {
namespace {

/// The most arrivals or bytes that an mbarrier can count.
constexpr int64_t kMostPending = (1 << 20) - 1;

MBarrier& find_mbarrier(const Access& access, Space space, V address) {
  Machine& machine = *access.warp.machine;
  const Place place = machine.locate(access, space, address, 8, 8);
  if (place.region == nullptr || place.region->block == nullptr ||
      !place.region->block->mbarriers.contains(place.address)) {
    fault(access.warp, access.instruction, access.lane, "no mbarrier has been initialised at {:#x}",
          place.address);
  }
  machine.track(access, place, 8);
  return place.region->block->mbarriers[place.address];
}

MBarrier& find_mbarrier(Warp& warp, I instruction, size_t operand, int lane) {
  return find_mbarrier({warp, instruction, lane, Use::kAtomicRead}, instruction.space,
                       warp.address(instruction, operand, lane));
}

void count(MBarrier& barrier, const Access& access, int64_t arrivals, int64_t bytes) {
  barrier.pending -= arrivals;
  barrier.bytes += bytes;
  if (barrier.pending < 0 || std::abs(barrier.bytes) > kMostPending) {
    fault(access.warp, access.instruction, access.lane,
          "an mbarrier gets more arrivals or bytes than it can count in one phase");
  }
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.expected;
  barrier.gathering.advance(barrier.agent, ++barrier.phase);
  barrier.released = barrier.gathering;
}

void run_init(Warp& warp, I instruction, Lanes lanes) {
  Machine& machine = *warp.machine;
  for_lanes(lanes, [&](int lane) {
    const Access access{warp, instruction, lane, Use::kWrite};
    const Place place =
        machine.locate(access, instruction.space, warp.address(instruction, 0, lane), 8, 8);
    const int64_t arrivals = static_cast<uint32_t>(warp.reg(instruction, 1)[lane]);
    if (place.region == nullptr || place.region->block != warp.block || arrivals < 1 ||
        arrivals > kMostPending) {
      fault(warp, instruction, lane,
            "an mbarrier must be in the block's shared memory, and count from 1 to {} arrivals",
            kMostPending);
    }
    machine.track(access, place, 8);
    warp.block->mbarriers[place.address] = {
        .agent = machine.new_agent("a copy that signals an mbarrier"),
        .expected = arrivals,
        .pending = arrivals};
  });
}

void run_invalidate(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) {
    const Agent agent = find_mbarrier(warp, instruction, 0, lane).agent;
    std::erase_if(warp.block->mbarriers,
                  [&](const auto& entry) { return entry.second.agent == agent; });
  });
}

/// It writes the phase, and reads the address, the arrivals and the bytes to expect.
/// `mode` is 1 if those arrivals will not come in later phases.
void run_arrive(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) {
    MBarrier& barrier = find_mbarrier(warp, instruction, 1, lane);
    const int64_t arrivals = static_cast<uint32_t>(warp.reg(instruction, 2)[lane]);
    const int64_t bytes = static_cast<uint32_t>(warp.reg(instruction, 3)[lane]);
    if (arrivals > 0) warp.release(barrier.gathering);
    barrier.expected -= instruction.mode * arrivals;
    warp.reg(instruction, 0)[lane] = barrier.phase;
    count(barrier, {warp, instruction, lane}, arrivals, bytes);
  });
}

/// `mode` is 1 for `try_wait`, which here waits as long as it takes, so that deadlocks show.
void run_wait(Warp& warp, I instruction, Lanes lanes) {
  while (lanes != 0) {
    const int first = std::countr_zero(lanes);
    const Register &addresses = warp.reg(instruction, 1), &phases = warp.reg(instruction, 2);
    Lanes alike = 0;
    for_lanes(lanes, [&](int lane) {
      if (addresses[lane] == addresses[first] && phases[lane] == phases[first])
        alike |= Lanes{1} << lane;
    });
    const MBarrier& barrier = find_mbarrier(warp, instruction, 1, first);
    const bool passed = ((barrier.phase ^ phases[first]) & 1) != 0;
    if (passed) warp.acquire(barrier.released, alike);
    warp.stalled |= !passed && instruction.mode == 1;
    for_lanes(alike, [&](int lane) { warp.reg(instruction, 0)[lane] = passed; });
    lanes &= ~alike;
  }
}

/// Ends a thread's copies in the groups up to `last`, as of an agent's time.
void finish_copies(Warp& warp, int lane, int64_t last, Agent agent, uint32_t time) {
  std::erase_if(warp.threads[lane].copies, [&](const PendingCopy& copy) {
    if (copy.group > last) return false;
    Region& region = *copy.region;
    for (int byte = 0; byte < copy.bytes; byte += 1 << region.grain_bits) {
      Stamp& stamp = region.cell((copy.address + byte - region.begin) >> region.grain_bits).write;
      if (stamp.time != kPending || stamp.agent != warp.agent || stamp.lane != lane) continue;
      stamp.agent = agent;
      stamp.time = time;
    }
    return true;
  });
}

/// It copies `count` bytes, of which the last operand says how many are read.
void run_copy(Warp& warp, I instruction, Lanes lanes) {
  Machine& machine = *warp.machine;
  const int bytes = instruction.count;
  for_lanes(lanes, [&](int lane) {
    const auto read = static_cast<uint32_t>(warp.reg(instruction, 2)[lane]);
    if (read > static_cast<uint32_t>(bytes)) {
      fault(warp, instruction, lane, "a cp.async of {} bytes is told to read {}", bytes, read);
    }
    std::array<std::byte, 16> data{};
    if (read > 0) {
      const Access access{warp, instruction, lane, Use::kConstantRead};
      const Place from =
          machine.locate(access, Space::kGlobal, warp.address(instruction, 1, lane, 1),
                         static_cast<int>(read), bytes);
      machine.track(access, from, static_cast<int>(read));
      std::memcpy(data.data(), from.data, read);
    }
    const Access access{warp, instruction, lane, Use::kCopy, warp.agent, kPending};
    const Place to = machine.write(access, Space::kShared, warp.address(instruction, 0, lane),
                                   bytes, data.data());
    Thread& thread = warp.threads[lane];
    thread.copies.push_back({to.region, to.address, bytes, thread.copy_groups + 1});
  });
}

void run_commit(Warp& warp, I /*unused*/, Lanes lanes) {
  for_lanes(lanes, [&](int lane) { ++warp.threads[lane].copy_groups; });
}

/// `count` groups may stay in flight.
void run_wait_group(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) {
    const size_t before = warp.threads[lane].copies.size();
    finish_copies(warp, lane, int64_t{warp.threads[lane].copy_groups} - instruction.count,
                  warp.agent, warp.now);
    if (warp.threads[lane].copies.size() < before) warp.unfenced |= Lanes{1} << lane;
  });
}

/// `count` is the arrivals that it makes.
void run_arrive_after_copies(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) {
    MBarrier& barrier = find_mbarrier(warp, instruction, 0, lane);
    finish_copies(warp, lane, INT64_MAX, barrier.agent, barrier.phase + 1);
    count(barrier, {warp, instruction, lane}, instruction.count, 0);
  });
}

/// One thread's bulk copy. Its operands are the shared address, the global address or tensor map,
/// the mbarrier, the blocks to copy to, and then the size or the `count` coordinates.
class BulkCopy {
 public:
  BulkCopy(Warp& warp, I instruction, int lane)
      : warp_(warp), machine_(*warp.machine), instruction_(instruction), lane_(lane) {}

  void load() {
    const V shared = warp_.address(instruction_, 0, lane_, 0);
    const V signal = warp_.address(instruction_, 2, lane_, 2);
    const auto blocks = static_cast<uint16_t>(warp_.reg(instruction_, 3)[lane_]);
    if (instruction_.mode == 0) return load(shared, signal);
    for_lanes(blocks, [&](int rank) {
      const auto in_block = [&](V address) {
        return address % (1 << kRankShift) | V(rank + 1) << kRankShift;
      };
      load(in_block(shared), in_block(signal));
    });
  }

  void store() {
    Thread& thread = warp_.threads[lane_];
    if (thread.bulk_reads == 0) {
      thread.bulk_reads = machine_.new_agent("a bulk store");
      thread.bulk_writes = machine_.new_agent("a bulk store");
    }
    const uint32_t group = thread.last_bulk_group = thread.bulk_groups + 1;
    const Access reads = access(Use::kAsyncRead, thread.bulk_reads, group);
    const Access writes = access(Use::kAsyncWrite, thread.bulk_writes, group);
    for_pieces(warp_.address(instruction_, 0, lane_), true, [&](V shared, V global, int inside) {
      if (inside == 0) return;
      const Place from = machine_.locate(reads, Space::kShared, shared, inside, kPiece);
      const Place to = machine_.locate(writes, Space::kGlobal, global, inside, kPiece);
      machine_.track(reads, from, inside);
      machine_.track(writes, to, inside);
      std::memcpy(to.data, from.data, inside);
    });
  }

 private:
  static constexpr int kPiece = 16;
  /// It gets a piece's two addresses, and how many of its bytes are inside the tensor.
  using Visit = FunctionRef<void(V shared, V global, int inside)>;

  Access access(Use use, Agent agent, uint32_t time) const {
    return {warp_, instruction_, lane_, use, agent, time};
  }
  void require(bool holds, std::string_view rule) const {
    if (!holds) fault(warp_, instruction_, lane_, "{}", rule);
  }

  void load(V destination, V signal) {
    const Access signals = access(Use::kAtomicRead, warp_.agent, warp_.now);
    MBarrier& barrier = find_mbarrier(signals, Space::kShared, signal);
    const Access reads = access(Use::kConstantRead, barrier.agent, barrier.phase + 1);
    const Access writes = access(Use::kAsyncWrite, barrier.agent, barrier.phase + 1);
    int64_t bytes = 0;
    for_pieces(destination, false, [&](V shared, V global, int inside) {
      std::array<uint16_t, kPiece / 2> piece;
      piece.fill(fill_);
      if (inside > 0) {
        const Place from = machine_.locate(reads, Space::kGlobal, global, inside, kPiece);
        machine_.track(reads, from, inside);
        std::memcpy(piece.data(), from.data, inside);
      }
      machine_.write(writes, Space::kShared, shared, kPiece, piece.data());
      bytes += kPiece;
    });
    count(barrier, signals, 0, -bytes);
  }

  void for_pieces(V shared, bool stores, Visit visit) {
    const V global = warp_.address(instruction_, 1, lane_, 1);
    if (instruction_.count > 0) return for_pieces_of_box(shared, global, stores, visit);
    const auto bytes = static_cast<uint32_t>(warp_.reg(instruction_, 4)[lane_]);
    require(bytes % kPiece == 0, "the size of a bulk copy must be a multiple of 16 bytes");
    for (V byte = 0; byte < bytes; byte += kPiece) visit(shared + byte, global + byte, kPiece);
  }

  void for_pieces_of_box(V shared, V map_address, bool stores, Visit visit) {
    TensorMap map;
    std::memcpy(
        &map,
        machine_.locate(access(Use::kConstantRead, 0, 0), Space::kGeneric, map_address, 128, 64)
            .data,
        sizeof map);
    require(map.magic == TensorMap::kMagic, "the operand is not a tensor map");
    require(map.rank == instruction_.count, "the tensor map has another rank than the copy");
    require(shared % 128 == 0,
            "misaligned tensor copy: its shared address must be a multiple of 128");
    fill_ = map.fills_with_nan ? 0x7ff7 : 0;
    std::array<int64_t, TensorMap::kMostAxes> start{};
    int64_t rows = 1;
    for (int axis = 0; axis < map.rank; ++axis) {
      start[axis] = static_cast<int32_t>(warp_.reg(instruction_, 4 + axis)[lane_]);
      require(!stores || start[axis] >= 0, "a tensor store cannot start at a negative coordinate");
      if (axis > 0) rows *= ceil_div(map.box[axis], map.steps[axis]);
    }
    const int64_t width = map.type.bytes(), row_bytes = map.box[0] * width;
    require(start[0] * width % kPiece == 0,
            "misaligned tensor copy: its innermost coordinate must be at a multiple of 16 bytes");
    const int64_t pitch = std::max<int64_t>(row_bytes, map.swizzle_bytes);
    for (int64_t row = 0; row < rows; ++row) {
      V global = map.base;
      auto valid_bytes = static_cast<int64_t>(map.extents[0]) * width;
      int64_t rest = row;
      for (int axis = 1; axis < map.rank; ++axis) {
        const int64_t taken = ceil_div(map.box[axis], map.steps[axis]);
        const V at = start[axis] + rest % taken * map.steps[axis];
        rest /= taken;
        if (at >= map.extents[axis]) valid_bytes = 0;
        global += at * map.strides[axis];
      }
      for (int64_t byte = 0; byte < row_bytes; byte += kPiece) {
        const int64_t at = start[0] * width + byte;
        visit(swizzled(shared + row * pitch + byte, map.swizzle_bytes), global + at,
              at < 0 ? 0 : static_cast<int>(std::clamp<int64_t>(valid_bytes - at, 0, kPiece)));
      }
    }
  }

  Warp& warp_;
  Machine& machine_;
  I instruction_;
  int lane_;
  uint16_t fill_ = 0;
};

/// `mode` is 1 for a multicast.
void run_bulk_load(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) { BulkCopy(warp, instruction, lane).load(); });
}

void run_bulk_store(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) { BulkCopy(warp, instruction, lane).store(); });
}

void run_bulk_commit(Warp& warp, I /*unused*/, Lanes lanes) {
  for_lanes(lanes, [&](int lane) { ++warp.threads[lane].bulk_groups; });
}

/// `count` groups may stay in flight. `mode` is 1 to wait only until the sources have been read.
void run_bulk_wait(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) {
    const Thread& thread = warp.threads[lane];
    const int64_t done = int64_t{thread.bulk_groups} - instruction.count;
    if (thread.bulk_reads == 0 || done <= 0) return;
    Clock finished;
    finished.advance(thread.bulk_reads, done);
    if (instruction.mode == 0) finished.advance(thread.bulk_writes, done);
    warp.acquire(finished, Lanes{1} << lane);
  });
}

void decode_mbarrier(Decoder& decoder) {
  Instruction& next = decoder.next;
  next.space = decoder.take_space();
  decoder.ignore({"b64", "release", "acquire", "relaxed", "cta", "cluster", "noComplete"});
  const Slot zero = decoder.constant(0), one = decoder.constant(1);
  if (decoder.take("init")) {
    decoder.stores(Space::kShared, 8);
    decoder.emit(run_init, {}, {decoder.address(0), decoder.value(1)});
  } else if (decoder.take("inval")) {
    decoder.emit(run_invalidate, {}, {decoder.address(0)});
  } else if ((next.mode = decoder.take_one({"arrive", "arrive_drop"})) >= 0) {
    const bool expects = decoder.take("expect_tx");
    const Slot amount = decoder.operands() > 2 ? decoder.value(2) : one;
    decoder.emit(run_arrive, {decoder.value(0)},
                 {decoder.address(1), expects ? one : amount, expects ? amount : zero});
  } else if (decoder.take("expect_tx")) {
    decoder.emit(run_arrive, {decoder.temporary()}, {decoder.address(0), zero, decoder.value(1)});
  } else {
    next.mode = decoder.take_one({"test_wait", "try_wait"});
    decoder.require(next.mode >= 0);
    decoder.take("parity");
    decoder.emit(run_wait, {decoder.value(0)}, {decoder.address(1), decoder.value(2)});
  }
}

void decode_bulk(Decoder& decoder) {
  Instruction& next = decoder.next;
  if (decoder.take("prefetch")) return decoder.ignore({""});
  if (decoder.take("commit_group")) return decoder.emit(run_bulk_commit, {}, {});
  if (decoder.take("wait_group")) {
    next.mode = decoder.take("read");
    next.count = decoder.immediate(0);
    return decoder.emit(run_bulk_wait, {}, {});
  }
  const bool tensor = decoder.take("tensor"), stores = decoder.take("bulk_group");
  next.count = tensor ? decoder.take_one({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  next.mode = decoder.take("multicast::cluster");
  decoder.require(decoder.take("global") && decoder.take_space() == Space::kShared &&
                  (stores || decoder.take("mbarrier::complete_tx::bytes")));
  decoder.take("tile");
  const size_t global = stores ? 0 : 1, signal = tensor ? 2 : 3;
  const Slot none = decoder.constant(0);
  Slots sources{decoder.address(1 - global, 0), decoder.address(global, 1),
                stores ? none : decoder.address(signal, 2),
                next.mode == 1 ? decoder.value(signal + 1) : none};
  const Slots rest =
      tensor ? decoder.values(decoder.operand(global).parts.back()) : decoder.values(2);
  decoder.require(std::ssize(rest) == (tensor ? next.count : 1));
  sources.insert(sources.end(), rest.begin(), rest.end());
  if (stores) decoder.stores(Space::kGlobal, tensor ? 1 : 16);
  decoder.emit(stores ? run_bulk_store : run_bulk_load, {}, sources);
}

void decode_cp_async(Decoder& decoder) {
  Instruction& next = decoder.next;
  const bool has_hint = decoder.take("L2::cache_hint");
  decoder.ignore({"L2::"});
  if (decoder.take("bulk")) return decode_bulk(decoder);
  if (decoder.take("commit_group")) return decoder.emit(run_commit, {}, {});
  if (const int wait = decoder.take_one({"wait_group", "wait_all"}); wait >= 0) {
    next.count = wait == 0 ? decoder.immediate(0) : -1;
    return decoder.emit(run_wait_group, {}, {});
  }
  if (decoder.take("mbarrier") && decoder.take("arrive")) {
    next.count = decoder.take("noinc");
    next.space = decoder.take_space();
    decoder.take_type();
    return decoder.emit(run_arrive_after_copies, {}, {decoder.address(0)});
  }
  next.count = decoder.immediate(2);
  decoder.require(decoder.take_one({"ca", "cg"}) >= 0 && decoder.take("global") &&
                  decoder.take_space() == Space::kShared &&
                  (next.count == 4 || next.count == 8 || next.count == 16));
  decoder.stores(Space::kShared, next.count);
  Slot read = decoder.operands() > 3U + has_hint ? decoder.value(3) : decoder.constant(next.count);
  if (decoder.operands() > 3U + has_hint && decoder.is_predicate(3)) {
    const Slot skipped = std::exchange(read, decoder.temporary());
    decoder.emit(lanewise([](I i, V skip) -> V { return (skip & 1) != 0 ? 0 : i.count; }), {read},
                 {skipped});
  }
  decoder.emit(run_copy, {}, {decoder.address(0, 0), decoder.address(1, 1), read});
}

}  // namespace

bool decode_copy(Decoder& decoder) {
  if (decoder.name() == "mbarrier") {
    decode_mbarrier(decoder);
  } else if (decoder.name() == "cp" && decoder.take("async")) {
    decode_cp_async(decoder);
  } else {
    return false;
  }
  return true;
}

}  // namespace tilewright::simulator
