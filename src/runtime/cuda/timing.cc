#include "tilewright/runtime/cuda/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/support/integer.h"

namespace tilewright::runtime::cuda {
namespace {

/// A graph is long enough for its own start not to matter, unless it would take too many calls.
constexpr double kGraphSeconds = 500e-6;
constexpr int64_t kMostCalls = 32;
constexpr double kTurnSeconds = 2e-3;
/// What a first call may spend on growing the pool of temporaries.
constexpr double kColdSeconds = 0.05;
constexpr int64_t kAlignment = 256;

double seconds_for(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The arguments, and copies of them that are made when they are first asked for.
class Rotation {
 public:
  Rotation(Device& device, std::span<const Argument> arguments)
      : device_(device), sets_{{arguments.begin(), arguments.end()}} {
    for (const Argument& argument : arguments) bytes_ += room_for(argument);
    enough_ = ceil_div(2 * device.gpu.l2_bytes, std::max<int64_t>(bytes_, 1));
  }

  /// So many sets together push each other out of the cache.
  int64_t enough() const { return enough_; }

  std::span<const Argument> set(size_t index) {
    while (sets_.size() <= index) add_set();
    return sets_[index];
  }

 private:
  static int64_t room_for(const Argument& argument) {
    if (argument.kind != Argument::Kind::kArray || is_on(argument.tensor, kHost)) return 0;
    const auto [begin, end] = footprint(argument.tensor);
    return round_up(static_cast<int64_t>(end - begin + begin % kAlignment), kAlignment);
  }

  void add_set() {
    if (!memory_) memory_ = device_.allocate((std::min(enough_, kMostCalls) - 1) * bytes_);
    std::byte* next = memory_.get() + (sets_.size() - 1) * bytes_;
    std::vector<Argument> copies = sets_.front();
    for (Argument& argument : copies) {
      const int64_t room = room_for(argument);
      if (room == 0) continue;
      const auto [begin, end] = footprint(argument.tensor);
      const auto* lowest = reinterpret_cast<const std::byte*>(begin);
      std::byte* copy = next + begin % kAlignment;
      device_.copy(copy, lowest, static_cast<int64_t>(end - begin));
      argument.tensor.data = copy + (first_element(argument.tensor) - lowest);
      argument.tensor.byte_offset = 0;
      next += room;
    }
    sets_.push_back(std::move(copies));
  }

  Device& device_;
  std::vector<std::vector<Argument>> sets_;
  int64_t bytes_ = 0;
  int64_t enough_ = 1;
  std::shared_ptr<std::byte> memory_;
};

class Contender {
 public:
  Contender(Device& device, const Executable& executable, Rotation& rotation, double give_up) {
    const auto call = [&](Stream stream) { executable.call(rotation.set(0), stream); };
    std::vector<Slot> slots(executable.slot_count());
    if (!executable.bind(rotation.set(0), slots.data())) device.run(call);  // Loads the code.
    double once = seconds_for([&] { device.run(call); });
    if (once < give_up + kColdSeconds) once = seconds_for([&] { device.run(call); });
    if (once > give_up) {
      samples_ = {once};
      return;
    }
    const int64_t wanted =
        std::min(static_cast<int64_t>(std::ceil(kGraphSeconds / once)), kMostCalls);
    const int64_t sets = std::min(wanted, rotation.enough());
    calls_ = round_up(wanted, sets);
    must_flush_ = sets < rotation.enough();
    graph_seconds_ = once * static_cast<double>(calls_);
    rotation.set(sets - 1);
    graph_ = device.record([&](Stream stream) {
      for (int64_t i = 0; i < calls_; ++i) executable.call(rotation.set(i % sets), stream);
    });
    // A graph's first run also uploads it, which a long one need not be spared.
    if (once < kTurnSeconds) graph_->time(1, false);
  }

  /// Whether it wants another.
  bool take_turn(double seconds) {
    if (!graph_ || (spent_ >= seconds && !samples_.empty())) return false;
    const int count = std::clamp(static_cast<int>(kTurnSeconds / graph_seconds_), 1, 8);
    spent_ += seconds_for([&] {
      for (const double elapsed : graph_->time(count, must_flush_))
        samples_.push_back(elapsed / static_cast<double>(calls_));
    });
    return true;
  }

  Timing timing() {
    std::ranges::sort(samples_);
    return {samples_[(samples_.size() - 1) / 2], samples_.front(), calls_ * std::ssize(samples_)};
  }

 private:
  std::unique_ptr<Recording> graph_;
  int64_t calls_ = 1;  // In the graph.
  bool must_flush_ = false;
  double graph_seconds_ = 0;
  double spent_ = 0;
  std::vector<double> samples_;
};

}  // namespace

std::vector<Timing> time_on_device(std::span<const Executable> executables,
                                   std::span<const Argument> arguments, double seconds,
                                   double give_up) {
  require_timings();
  Device& chosen = device(cuda_device_of(arguments).device_id);
  chosen.synchronize();
  Rotation rotation(chosen, arguments);
  std::vector<Contender> contenders;
  contenders.reserve(executables.size());
  for (const Executable& executable : executables)
    contenders.emplace_back(chosen, executable, rotation, give_up);
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    for (Contender& contender : contenders) goes_on |= contender.take_turn(seconds);
  }
  std::vector<Timing> timings(contenders.size());
  std::ranges::transform(contenders, timings.begin(), &Contender::timing);
  return timings;
}

}  // namespace tilewright::runtime::cuda
