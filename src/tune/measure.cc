#include "tilewright/tune/measure.h"

#include <algorithm>
#include <cstring>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/loader.h"
#include "tilewright/runtime/memory.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/worker_process.h"

namespace tilewright {
namespace {

constexpr int64_t kGuardBytes = 4096;
/// As a float it is a NaN, so a stray read spoils the result.
constexpr std::byte kGuardByte{0xff};
/// Where NumPy's arrays start in a cache line.
constexpr int64_t kMisalignment = 16;

/// A first call also pays for cold caches, page faults and sleeping threads.
double far_slower_than(double bound) { return 2 * bound + 1e-3; }

std::vector<runtime::Operand> place_operands(const Checker& checker) {
  std::vector<runtime::Operand> operands;
  int64_t end = 0;
  for (size_t i = 0; i < checker.layouts().size(); ++i) {
    const runtime::Parameter& parameter = checker.signature().parameters[i];
    const int64_t offset = round_up(end + kGuardBytes, runtime::kCacheLine) + kMisalignment;
    operands.push_back({parameter.name, checker.layouts()[i], offset, parameter.is_constant,
                        !parameter.is_array && !parameter.dtype.is_handle()});
    end = offset + checker.layouts()[i].bytes();
  }
  return operands;
}

int64_t end_of(const runtime::Operand& operand) { return operand.offset + operand.layout.bytes(); }

}  // namespace

std::string_view spelling(Failure::Reason reason) {
  switch (reason) {
    case Failure::Reason::kCrash: return "crash";
    case Failure::Reason::kTimeout: return "timeout";
    case Failure::Reason::kError: return "error";
    case Failure::Reason::kOutOfBounds: return "out of bounds";
    case Failure::Reason::kWrongValue: break;
  }
  return "wrong value";
}

struct Measurer::State {
  explicit State(const Workload& workload)
      : worker(workload.is_for_device),
        checker(workload),
        poll(workload.poll),
        operands(place_operands(checker)),
        bytes((operands.empty() ? 0 : end_of(operands.back())) + kGuardBytes) {
    worker.share(bytes);
    restore();
  }

  /// The guard zone before operand `i`, or after the last.
  std::span<std::byte> guard(size_t i) const {
    return {worker.memory() + (i == 0 ? 0 : end_of(operands[i - 1])),
            worker.memory() + (i == operands.size() ? bytes : operands[i].offset)};
  }

  /// After a call that passed its check, only the outputs have changed.
  void restore(bool outputs_only = false) const {
    for (size_t i = 0; i <= operands.size(); ++i) std::ranges::fill(guard(i), kGuardByte);
    for (size_t i = 0; i < operands.size(); ++i) {
      const runtime::Parameter& parameter = checker.signature().parameters[i];
      if (outputs_only && !parameter.is_written && !parameter.dtype.is_handle()) continue;
      const runtime::Array& initial = checker.initial()[i];
      std::memcpy(worker.memory() + operands[i].offset, initial.data(), initial.bytes());
    }
  }

  runtime::WorkerRequest request_for(std::span<const runtime::Image> images) {
    runtime::WorkerRequest request{.operands = operands};
    for (const runtime::Image& image : images) {
      if (image.is_for_device()) worker.use_device();
      request.images.push_back(image.serialize());
      for (std::string& library : runtime::libraries_for(image.object)) {
        request.libraries.push_back(std::move(library));
      }
    }
    return request;
  }

  /// On failure, every measurement holds it.
  std::vector<Measurement> time(std::span<const runtime::Image> images,
                                const MeasureOptions& options) {
    if (images.front().is_for_device()) runtime::cuda::require_timings();
    runtime::WorkerRequest request = request_for(images);
    request.is_timed = true;
    request.seconds = options.seconds;
    request.give_up = far_slower_than(options.bound);
    const double timeout = (options.timeout + options.seconds) * static_cast<double>(images.size());
    const auto answer = worker.ask(request, timeout, poll);
    std::vector<Measurement> measurements(images.size());
    for (size_t i = 0; i < images.size(); ++i) {
      if (const auto* failure = std::get_if<Failure>(&answer)) {
        measurements[i].failure = *failure;
      } else {
        measurements[i].seconds = std::get<runtime::WorkerReply>(answer).seconds.at(i);
      }
    }
    return measurements;
  }

  std::optional<Failure> judge(runtime::Slot result) {
    for (size_t i = 0; i <= operands.size(); ++i) {
      const std::span<std::byte> zone = guard(i);
      const auto hit =
          std::ranges::find_if(zone, [](std::byte byte) { return byte != kGuardByte; });
      if (hit == zone.end() || operands.empty()) continue;
      const bool is_before =
          i == 0 || (i < operands.size() && zone.end() - hit < hit - zone.begin());
      return Failure{Failure::Reason::kOutOfBounds,
                     fmt::format("it wrote {} `{}`", is_before ? "before" : "past the end of",
                                 operands[is_before ? i : i - 1].name)};
    }
    std::vector<const std::byte*> after;
    after.reserve(operands.size());
    for (const runtime::Operand& operand : operands)
      after.push_back(worker.memory() + operand.offset);
    const std::optional<std::string> fault = checker.judge(after, result);
    return fault ? std::optional(Failure{Failure::Reason::kWrongValue, *fault}) : std::nullopt;
  }

  WorkerProcess worker;  // Between requests, its memory holds the initial values.
  Checker checker;
  Poll poll;
  std::vector<runtime::Operand> operands;
  int64_t bytes;
};

Measurer::Measurer(const Workload& workload) : state_(std::make_unique<State>(workload)) {}
Measurer::~Measurer() = default;

Measurement Measurer::measure(const runtime::Image& image, const MeasureOptions& options) {
  return state_->time({&image, 1}, options).front();
}

std::vector<Measurement> Measurer::race(std::span<const runtime::Image> images,
                                        const MeasureOptions& options) {
  std::vector<Measurement> measurements = state_->time(images, options);
  if (images.size() > 1 && measurements.front().failure) {
    for (size_t i = 0; i < images.size(); ++i) measurements[i] = measure(images[i], options);
  }
  return measurements;
}

std::optional<Failure> Measurer::check(const runtime::Image& image, double timeout) {
  struct Restorer {
    ~Restorer() { state.restore(has_passed); }
    const State& state;
    bool has_passed = false;
  } restorer{*state_};
  const auto answer = state_->worker.ask(state_->request_for({&image, 1}), timeout, state_->poll);
  if (const auto* failure = std::get_if<Failure>(&answer)) return *failure;
  std::optional<Failure> failure = state_->judge(std::get<runtime::WorkerReply>(answer).result);
  restorer.has_passed = !failure;
  return failure;
}

double Measurer::error() const { return state_->checker.error(); }

}  // namespace tilewright
