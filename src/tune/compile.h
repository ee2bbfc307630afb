// From a program to a kernel, with or without measuring.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tilewright/codegen/target.h"
#include "tilewright/schedule/schedule.h"
#include "tilewright/tune/kernel.h"

namespace tilewright {

class Runner;
struct Workload;
namespace meta {
struct DesignSpace;
}

/// The sizes that a symbol will have, both ends included.
struct SizeRange {
  int64_t least = 1;
  int64_t most = 1;
};
using SizeRanges = std::map<std::string, SizeRange>;

struct CompileOptions {
  Target target = Target::host();
  /// The function to compile. By default, the module's only public one, or else "main".
  std::string entry;
  /// Arrays that are bound once, so that they can be packed ahead of time. Calls leave them out.
  runtime::NamedArrays constants;
  /// Whether to schedule a program that has no marked or bound loop.
  bool schedule = true;
  /// The tuning database's file. By default it is `Database::default_path()`. Empty means none.
  std::optional<std::string> database;
  /// Allows rewrites that change the rounding by more than the language does, such as Winograd's
  /// convolution. `Kernel::error` says how close the result is.
  bool algebraic = false;
  /// The ranges of some symbols, by name. The kernel gets a few variants that are fast within them,
  /// and stays right outside them.
  SizeRanges shapes;
  /// Hears of a problem that does not stop the work. By default it is printed.
  std::function<void(const std::string&)> warn;
};
void warn(const CompileOptions& options, const std::string& message);

/// Whose rules propose candidates. With kAuto, TVM's join ours if the budget is ample.
enum class Rules : uint8_t { kAuto, kTilewright, kTvm };
/// "auto", "tilewright" or "tvm".
Rules rules_named(const std::string& name);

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

  Rules rules = Rules::kAuto;
  /// A design space to search, in place of `rules`.
  std::shared_ptr<const meta::DesignSpace> space;
  /// Whether the result must be from TVM's or the given space, even if `compile` has a faster one.
  bool is_confined = false;
  /// Whether every candidate is checked and stored, and not only those that take the lead.
  bool keeps_all = false;
  std::optional<int64_t> trials_per_function;
  /// Makes what measures a function's candidates. By default it is `local_runner`.
  std::function<std::unique_ptr<Runner>(const Workload&, const Target&)> runner;
};

/// The limit on a search's time, if it has one. It throws if the budget makes no sense.
std::optional<double> seconds_for(const TuneOptions& options);

/// Compiles the best stored schedule, or else the model's pick, without measuring.
Kernel compile(const Module& program, const CompileOptions& options = {});
Kernel compile(const PrimFunc& func, const CompileOptions& options = {});
/// Compiles a schedule as it is written.
Kernel compile(const Schedule& schedule, const CompileOptions& options = {});

/// Measures candidates, and returns the fastest that computes the right values.
Kernel tune(const Module& module, const TuneOptions& options = {});
Kernel tune(const PrimFunc& func, const TuneOptions& options = {});
/// Tunes several functions, by default all the public ones. They share the budget by where time can
/// still be won.
std::map<std::string, Kernel> tune_all(const Module& module, std::vector<std::string> entries = {},
                                       const TuneOptions& options = {});

/// The loops that a kernel's code was generated from, as TVMScript.
std::string lowered_script(const Kernel& kernel);

}  // namespace tilewright
