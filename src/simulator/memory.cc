// Bounds, alignment and races.
#include <mutex>
#include <new>

#include "tilewright/simulator/machine.h"

namespace tilewright::simulator {
namespace {

constexpr std::align_val_t kAlignment{256};
/// Nothing lies this close behind an allocation, so running past its end is seen.
constexpr size_t kGuardBytes = 4096;

struct Heap {
  std::mutex mutex;
  std::map<uint64_t, std::span<std::byte>> allocations;
};

/// It is never destroyed, since arrays may be released while the process exits.
Heap& heap() {
  static Heap& instance = *new Heap;
  return instance;
}

bool is_write(Use use) { return use >= Use::kAtomic; }
bool is_atomic(Use use) { return use >= Use::kAtomicRead && use <= Use::kAtomicWrite; }
std::string_view verb(Use use) { return is_write(use) ? "write" : "read"; }

std::string name_of(const Place& place) {
  const Region& region = *place.region;
  const uint64_t offset = place.address - region.begin;
  if (region.block != nullptr) return fmt::format("byte {} of `{}`", offset, region.name);
  return fmt::format("byte {} of an allocation of {} bytes", offset, region.end - region.begin);
}

}  // namespace

std::byte* allocate(int64_t bytes) {
  auto* memory = static_cast<std::byte*>(
      bytes < 0 ? nullptr : ::operator new(bytes + kGuardBytes, kAlignment, std::nothrow));
  if (memory == nullptr) fail(ErrorKind::kRuntime, "the simulator cannot allocate {} bytes", bytes);
  const std::lock_guard lock(heap().mutex);
  heap().allocations[reinterpret_cast<uint64_t>(memory)] = {memory, static_cast<size_t>(bytes)};
  return memory;
}

void release(std::byte* memory) {
  const std::lock_guard lock(heap().mutex);
  if (heap().allocations.erase(reinterpret_cast<uint64_t>(memory)) != 0) {
    ::operator delete(memory, kAlignment);
  }
}

std::span<std::byte> allocation_near(uint64_t address) {
  const std::lock_guard lock(heap().mutex);
  const auto after = heap().allocations.upper_bound(address);
  return after == heap().allocations.begin() ? std::span<std::byte>() : std::prev(after)->second;
}

void Warp::release(Clock& clock) {
  clock.join(known);
  clock.join(partly_known);
  clock.advance(agent, now++);
}

void Warp::acquire(const Clock& clock, Lanes lanes) {
  if ((live & ~lanes) == 0) return known.join(clock);
  partly_known.join(clock);
  informed |= lanes;
}

void Warp::synchronize(Lanes lanes) {
  if ((live & ~lanes) == 0) {
    known.join(partly_known);
    known.advance(agent, now);
    partly_known.clear();
    informed = 0;
  } else {
    if ((informed & lanes) != 0) informed |= lanes;
    for_lanes(lanes,
              [&](int lane) { for_lanes(lanes, [&](int to) { threads[lane].met[to] = now; }); });
  }
  ++now;
}

Region* Machine::find_region(const Access& access, Space space, uint64_t& address, int bytes) {
  const auto refuse = [&](std::string_view where) {
    fault(access.warp, access.instruction, access.lane, "out-of-bounds {} of {} bytes at {}",
          verb(access.use), bytes, where);
  };
  if (space == Space::kShared) {
    Block* block = access.warp.block;
    if (const uint64_t rank = address >> kRankShift; rank != 0 && rank <= blocks.size()) {
      address %= 1 << kRankShift;
      block = &blocks[rank - 1];
      if (block->live_warps == 0) refuse("the shared memory of a block that has ended");
      if (access.agent == 0) block->visits.advance(access.warp.agent, access.warp.now);
    }
    Region* nearest = block->regions.data();
    for (Region& region : block->regions) {
      if (region.holds(address, bytes)) return &region;
      if (region.begin <= address && region.end > region.begin) nearest = &region;
    }
    refuse(fmt::format("byte {} of `{}`, which has {} bytes of shared memory",
                       static_cast<int32_t>(address - nearest->begin), nearest->name,
                       nearest->end - nearest->begin));
  }
  for (Region& region : allocations_) {
    if (region.holds(address, bytes)) return last_global_ = &region;
  }
  const std::span<std::byte> memory = allocation_near(address);
  Region region{.begin = reinterpret_cast<uint64_t>(memory.data()), .data = memory.data()};
  region.end = region.begin + memory.size();
  if (!region.holds(address, bytes)) {
    refuse(!memory.empty() && address < region.end + kGuardBytes
               ? name_of({nullptr, &region, address})
               : fmt::format("{:#x}, which is not in device memory", address));
  }
  region.shadow_by(kernel.global_grain);
  return last_global_ = &allocations_.emplace_back(std::move(region));
}

Place Machine::locate(const Access& access, Space space, uint64_t address, int bytes,
                      int alignment) {
  if (space == Space::kGeneric) {
    space = Space::kGlobal;
    for (const Space other : {Space::kShared, Space::kLocal, Space::kParameter}) {
      if (address >> 56 == window_of(other) >> 56) space = other;
    }
  }
  if (space != Space::kGlobal) address = static_cast<uint32_t>(address);
  if ((address & (alignment - 1)) != 0) {
    fault(access.warp, access.instruction, access.lane,
          "misaligned {}: the address {:#x} is not a multiple of {}", verb(access.use), address,
          alignment);
  }
  if (space == Space::kLocal || space == Space::kParameter) {
    const bool local = space == Space::kLocal;
    const uint64_t size = local ? kernel.local_bytes : kernel.parameter_bytes;
    if (address + bytes > size) {
      fault(access.warp, access.instruction, access.lane,
            "out-of-bounds {} of {} bytes at byte {} of {} bytes of {}", verb(access.use), bytes,
            static_cast<int32_t>(address), size, local ? "local memory" : "parameters");
    }
    return {(local ? &access.warp.local[access.lane * size] : parameters_.data()) + address,
            nullptr, address};
  }
  Region* region = last_global_;
  if (space == Space::kShared || region == nullptr || !region->holds(address, bytes)) {
    region = find_region(access, space, address, bytes);
  }
  return {region->data + (address - region->begin), region, address};
}

inline bool Machine::is_ordered(const Access& access, const Stamp& earlier,
                                const Region& region) const {
  if (earlier.cluster != cluster) {
    return earlier.cluster == 0 || region.block != nullptr ||
           (has_acquired && has_fenced[earlier.cluster]);
  }
  const Warp& warp = access.warp;
  if (earlier.time <= warp.known.seen(earlier.agent)) return true;
  if (earlier.agent == warp.agent) {
    if (earlier.lane == access.lane) return earlier.time != kPending;
    if (earlier.time <= warp.threads[access.lane].met[earlier.lane]) return true;
  }
  return (warp.informed >> access.lane & 1) != 0 &&
         earlier.time <= warp.partly_known.seen(earlier.agent);
}

void Machine::report_race(const Access& access, const Place& place, const Stamp& other) const {
  const bool unfinished = other.time == kPending || other.agent > warps.size();
  fault(access.warp, access.instruction, access.lane,
        "race in {} memory: this {} of {} is not ordered after the {}{} at PTX line {} by {}",
        place.region->block != nullptr ? "shared" : "global", verb(access.use), name_of(place),
        unfinished ? "end of the asynchronous " : "", verb(other.use), other.line,
        describe(other.agent, other.lane, other.cluster));
}

Unwritten Machine::track(const Access& access, const Place& place, int bytes, const void* value) {
  if (place.region == nullptr) return Unwritten::kNone;
  Region& region = *place.region;
  Warp& warp = access.warp;
  const Use use = access.use;
  const bool shared = region.block != nullptr;
  const uint64_t first = (place.address - region.begin) >> region.grain_bits;
  const uint64_t last = (place.address - region.begin + bytes - 1) >> region.grain_bits;
  if (use == Use::kConstantRead && !region.pages[first / Region::kPage]) return Unwritten::kNone;
  if (shared && is_write(use) && access.agent == 0) warp.unfenced |= Lanes{1} << access.lane;
  const Stamp stamp{cluster,
                    access.agent != 0 ? access.time : warp.now,
                    access.instruction.line,
                    access.agent != 0 ? access.agent : warp.agent,
                    static_cast<uint8_t>(access.lane),
                    use};
  const auto conflicts = [&](const Stamp& earlier) {
    return !is_ordered(access, earlier, region) && !(is_atomic(use) && is_atomic(earlier.use));
  };
  uint64_t unwritten = 0;
  for (uint64_t index = first; index <= last; ++index) {
    Cell& cell = region.cell(index);
    const Stamp& write = cell.write;
    const bool written = shared ? write.cluster == cluster : write.cluster != 0;
    if (shared && !written && use <= Use::kAtomic) {
      warp.undefined_source = fmt::format("read of unwritten shared memory at {}", name_of(place));
      if (use != Use::kLoad)
        fault(warp, access.instruction, access.lane, "{}", warp.undefined_source);
      warp.undefined_source += fmt::format(", at PTX line {}", stamp.line);
      ++unwritten;
    }
    if (!is_write(use)) {
      const bool agreed =
          write.use == Use::kAgreedWrite && write.agent == warp.agent && write.cluster == cluster;
      if (conflicts(write) && !agreed) report_race(access, place, write);
      if (use == Use::kAsyncRead && shared && write.use != Use::kAsyncWrite &&
          write.time >
              std::max(warp.known.fenced(write.agent), warp.partly_known.fenced(write.agent))) {
        fault(warp, access.instruction, access.lane,
              "missing fence.proxy.async between the write at PTX line {} by {} and this "
              "asynchronous read of {}",
              write.line, describe(write.agent, write.lane, cluster), name_of(place));
      }
      // Of the reads that this one does not follow, one from afar is the likeliest to race.
      const bool near = cell.read.agent == stamp.agent && cell.read.cluster == cluster;
      if (!(near && access.agent != 0) && !is_ordered(access, cell.read, region) &&
          (!near || cell.other_read.agent == stamp.agent ||
           is_ordered(access, cell.other_read, region))) {
        cell.other_read = cell.read;
      }
      cell.read = stamp;
      continue;
    }
    const Stamp* other = conflicts(write)             ? &write
                         : conflicts(cell.read)       ? &cell.read
                         : conflicts(cell.other_read) ? &cell.other_read
                                                      : nullptr;
    if (other == nullptr) {
      cell.write = stamp;
      continue;
    }
    // Writing again what another thread wrote changes nothing, whichever comes first.
    const bool repeats = written && value != nullptr &&
                         std::memcmp(place.data, value, bytes) == 0 &&
                         (use == Use::kCopy ? write.use == Use::kCopy : write.time != kPending) &&
                         other->agent <= warps.size();
    if (!repeats) report_race(access, place, *other);
    cell.write = stamp;
    if (use == Use::kWrite) cell.write.use = Use::kAgreedWrite;
  }
  return unwritten == 0             ? Unwritten::kNone
         : unwritten > last - first ? Unwritten::kAll
                                    : Unwritten::kSome;
}

}  // namespace tilewright::simulator
