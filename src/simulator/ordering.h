// Which accesses happen before which. An agent is a warp, an mbarrier, or a unit that works
// asynchronously, and each counts its own time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tilewright::simulator {

using Agent = uint16_t;

/// A vector clock: how far each agent is known to have got.
class Clock {
 public:
  uint32_t seen(Agent agent) const { return agent < times_.size() ? times_[agent].seen : 0; }
  /// How much of that has since passed a proxy fence, and so is visible to asynchronous units.
  uint32_t fenced(Agent agent) const { return agent < times_.size() ? times_[agent].fenced : 0; }

  void advance(Agent agent, uint32_t time) {
    if (agent >= times_.size()) times_.resize(agent + 1);
    times_[agent].seen = std::max(times_[agent].seen, time);
  }
  void join(const Clock& other) {
    if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
    for (size_t i = 0; i < other.times_.size(); ++i) {
      times_[i].seen = std::max(times_[i].seen, other.times_[i].seen);
      times_[i].fenced = std::max(times_[i].fenced, other.times_[i].fenced);
    }
  }
  void fence() {
    for (Time& time : times_) time.fenced = std::max(time.fenced, time.seen);
  }
  void fence(Agent agent, uint32_t time) {
    advance(agent, 0);
    times_[agent].fenced = std::max(times_[agent].fenced, time);
  }
  void clear() { times_.clear(); }

 private:
  struct Time {
    uint32_t seen = 0, fenced = 0;
  };
  std::vector<Time> times_;
};

enum class Use : uint8_t {
  kRead,
  kLoad,          // By `ld`, whose result is followed through the registers.
  kConstantRead,  // Through the cache that assumes no writes.
  kAsyncRead,
  kAtomicRead,
  kAtomic,
  kAtomicWrite,
  kWrite,
  kAgreedWrite,  // Several threads wrote this one value.
  kCopy,         // By `cp.async`.
  kAsyncWrite,
};

/// The time of a `cp.async` that nothing has waited for.
inline constexpr uint32_t kPending = ~uint32_t{0};

/// One access, as shadow memory remembers it.
struct Stamp {
  uint32_t cluster;  // From 1. Zero means that there was no access.
  uint32_t time;
  uint32_t line;
  Agent agent;
  uint8_t lane;
  Use use;
};

/// Two reads that are not ordered are enough: no writer is the thread of both.
struct Cell {
  Stamp write, read, other_read;
};

}  // namespace tilewright::simulator
