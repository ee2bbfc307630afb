#include "tilewright/runtime/timing.h"

#include <algorithm>
#include <chrono>

#include "tilewright/runtime/cuda/timing.h"

namespace tilewright::runtime {
namespace {

/// A sample is a batch of calls that is long enough for the clock not to matter.
constexpr double kSampleSeconds = 20e-6;
/// A turn is long enough for the caches to fill with its own data.
constexpr double kTurnSeconds = 2e-3;

struct Contender {
  const Executable* executable;
  std::vector<Slot> slots;
  int64_t batch = 1;
  double spent = 0;
  std::vector<double> samples;
  int64_t calls = 0;
  bool is_done = false;

  double run_batch() {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < batch; ++i) executable->run(slots.data());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void record(double elapsed) {
    samples.push_back(elapsed / static_cast<double>(batch));
    calls += batch;
  }

  void take_turn(double seconds) {
    const double until = std::min(spent + kTurnSeconds, seconds);
    do {
      const double elapsed = run_batch();
      spent += elapsed;
      record(elapsed);
      if (elapsed < kSampleSeconds) batch *= 2;
    } while (spent < until);
    is_done = spent >= seconds;
  }
};

}  // namespace

std::vector<Timing> time_in_turn(std::span<const Executable> executables,
                                 std::span<const Argument> arguments, double seconds,
                                 double give_up) {
  if (!executables.empty() && executables.front().image().is_for_device())
    return cuda::time_on_device(executables, arguments, seconds, give_up);
  std::vector<Contender> contenders;
  for (const Executable& executable : executables) {
    Contender& contender =
        contenders.emplace_back(Contender{&executable, std::vector<Slot>(executable.slot_count())});
    executable.bind(arguments, contender.slots.data());
    const double first = contender.run_batch();
    contender.is_done = first > give_up;
    if (contender.is_done) contender.record(first);
  }
  while (!std::ranges::all_of(contenders, &Contender::is_done)) {
    for (Contender& contender : contenders) {
      if (!contender.is_done) contender.take_turn(seconds);
    }
  }

  std::vector<Timing> timings;
  for (Contender& contender : contenders) {
    std::vector<double>& samples = contender.samples;
    std::ranges::sort(samples);
    timings.push_back({samples[(samples.size() - 1) / 2], samples.front(), contender.calls});
  }
  return timings;
}

}  // namespace tilewright::runtime
