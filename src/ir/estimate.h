// Evaluates a program in float64, with a bound on how far a right kernel may be from the result.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "tilewright/ir/interpret.h"
#include "tilewright/ir/scalar.h"

namespace tilewright {

struct Estimate {
  Scalar computed{};  // What the interpreter gives.
  double exact = 0;   // For a float, what float64 gives.
  /// How far from `exact` rounding may take a float, in any legal order. For other types it is 0,
  /// unless they hang on a comparison or a cast of floats that is too close to call.
  double tolerance = 0;
  bool is_written = true;

  bool admits(Scalar value, DType dtype) const;
};

/// Evaluates outputs one at a time, from only what each depends on. That needs a program made of
/// stages whose loops index what they write, as `te` makes them. Any other is run whole.
class Estimator {
 public:
  /// Outputs are written in place, so the arguments must outlive the estimator.
  Estimator(const Module& module, const std::string& entry,
            std::span<const runtime::Argument> arguments, const Poll& poll = {});
  ~Estimator();

  /// The final value of the scalar that is `position` scalars into an array parameter.
  Estimate element(size_t parameter, int64_t position);
  /// What the function returns.
  Estimate result();

  /// Whether what was evaluated so far may depend on what the parameter held at the start.
  bool reads_initial_value(size_t parameter) const;
  /// How many loop iterations have run.
  int64_t steps() const;
  /// How many branches and indices were too close to call. Each may change some element.
  int64_t close_calls() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
