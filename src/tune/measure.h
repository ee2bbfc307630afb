// Times and checks candidates in a worker process, where they can do no harm.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/runtime/executable.h"
#include "tilewright/tune/check.h"

namespace tilewright {

/// Why a candidate is of no use.
struct Failure {
  enum class Reason : uint8_t { kCrash, kTimeout, kError, kOutOfBounds, kWrongValue };
  Reason reason;
  std::string detail;
};
/// "crash", "timeout", "error", "out of bounds" or "wrong value".
std::string_view spelling(Failure::Reason reason);

struct Measurement {
  double seconds = std::numeric_limits<double>::infinity();  // The median for one call.
  std::optional<Failure> failure;
  double error = 0;  // What a check found. See `Checker::error`.
};

struct MeasureOptions {
  /// How long to keep calling a candidate.
  double seconds = 0.004;
  /// The time to beat. A candidate whose first call is far slower gets no second one.
  double bound = std::numeric_limits<double>::infinity();
  /// How long to wait for the worker, beyond `seconds`. After that it is killed.
  double timeout = 10;
};

/// The images are compiled from the workload's program, with its constants bound. After a crash or
/// a timeout the next request starts a new worker.
class Measurer {
 public:
  /// Makes the data and evaluates the reference.
  explicit Measurer(const Workload& workload);
  ~Measurer();

  /// Times a candidate, and does not look at its outputs.
  Measurement measure(const runtime::Image& image, const MeasureOptions& options = {});
  /// Times several candidates in turn, for `options.seconds` each, so that drift in the machine's
  /// speed favours none.
  std::vector<Measurement> race(std::span<const runtime::Image> images,
                                const MeasureOptions& options = {.seconds = 0.02});
  /// Runs a candidate once, on restored inputs and poisoned outputs between guard zones.
  std::optional<Failure> check(const runtime::Image& image, double timeout = 10);
  /// `Checker::error`, for the last check that came as far as the values.
  double error() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
