// From a program to a kernel, with or without measuring.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tilewright/codegen/target.h"
#include "tilewright/schedule/schedule.h"
#include "tilewright/tune/kernel.h"

namespace tilewright {

struct CompileOptions {
  Target target = Target::host();
  /// The function to compile. By default, the module's only public one, or else "main".
  std::string entry;
  /// Arrays that are bound once, so that they can be packed ahead of time. Calls leave them out.
  runtime::NamedArrays constants;
  /// Whether to schedule a program that has no marked or bound loop.
  bool schedule = true;
};

struct TuneProgress {
  double fraction = 0;  // Of the budget.
  int64_t trials = 0;
  double best_time = 0;  // In seconds.
  double flops = 0;      // In one call.
};

struct TuneOptions {
  CompileOptions compile;
  /// The budget: wall time with everything included, or candidates, or whichever ends first. With
  /// neither, 5 seconds. The search ends sooner if it runs out of candidates.
  std::optional<double> seconds;
  std::optional<int64_t> trials;
  /// Real data, for programs that index by their inputs or have symbolic shapes.
  runtime::NamedArrays inputs;
  uint64_t seed = 0;
  /// Called many times a second, on the caller's thread. It may throw to abandon the search.
  std::function<void(const TuneProgress&)> progress;
};

/// Compiles the model's pick, without measuring.
Kernel compile(const Module& module, const CompileOptions& options = {});
Kernel compile(const PrimFunc& func, const CompileOptions& options = {});
/// Compiles a schedule as it is written.
Kernel compile(const Schedule& schedule, const CompileOptions& options = {});

/// Measures candidates, and returns the fastest that computes the right values.
Kernel tune(const Module& module, const TuneOptions& options = {});
Kernel tune(const PrimFunc& func, const TuneOptions& options = {});

/// The loops that a kernel's code was generated from, as TVMScript.
std::string lowered_script(const Kernel& kernel, const Target& target = Target::host());

}  // namespace tilewright
