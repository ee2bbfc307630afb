// A compiled function, with how it came about.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "tilewright/codegen/target.h"
#include "tilewright/ir/ir.h"
#include "tilewright/runtime/cuda/compiler.h"
#include "tilewright/runtime/executable.h"
#include "tilewright/runtime/timing.h"

namespace tilewright {

struct Lowered;

/// Such as "17.25 us".
std::string duration_text(double seconds);

/// Says what a `Kernel::error` means.
std::string error_text(double error);

/// One candidate of a search.
struct Trial {
  double at = 0;        // The seconds since the search began.
  double seconds = 0;   // Of one call. Infinite if it failed.
  std::string origin;   // "model", "database", "rules", "sample" or "mutation".
  std::string failure;  // The reason that `TuningSummary::rejected` counts it under, or empty.
  std::string detail;
};

/// What a search did. Times are in seconds.
struct TuningSummary {
  double seconds = 0;  // Of the whole search.
  int64_t trials = 0;
  double initial_time = 0;  // Of one call of the kernel that `compile` picks.
  double best_time = 0;
  double flops = 0;                         // Floating-point operations in one call.
  std::map<std::string, int64_t> rejected;  // Candidates, by reason.
  std::vector<Trial> history;
  /// What ended it: "budget", "ceiling" or, having no more candidates, "space".
  std::string ending;
  /// The winner's `Kernel::error`, on the data of the search.
  std::optional<double> error;

  std::string text() const;
};

/// One of the schedules among which a kernel for ranges of sizes chooses.
struct Variant {
  /// A call runs the first whose condition holds. The last has none.
  std::string condition;
  std::map<std::string, int64_t> sizes;  // Those that it was scheduled for.
  std::string trace;
  std::optional<TuningSummary> summary;

  /// Such as "if m <= 12: scheduled for m = 4".
  std::string text() const;
};

class Kernel {
 public:
  /// `module` is the scheduled program. `reference` is the unscheduled one, if algebra was allowed.
  Kernel(Module module, std::string entry, std::string trace, runtime::Executable executable,
         Target target, std::optional<TuningSummary> summary = {},
         std::optional<Module> reference = {});

  /// Takes `runtime::Array`s, `DLTensor`s and numbers. The slot holds the result, if there is one.
  template <class... Args>
  runtime::Slot operator()(const Args&... args) const {
    return executable_.call(std::array<runtime::Argument, sizeof...(Args)>{args...});
  }

  /// Calls the kernel over and over for about `seconds`.
  runtime::Timing time(std::span<const runtime::Argument> arguments, double seconds = 0.1) const;

  const Module& module() const { return module_; }
  const std::string& entry() const { return entry_; }
  const Target& target() const { return target_; }
  const runtime::Executable& executable() const { return executable_; }
  const runtime::Signature& signature() const { return executable_.signature(); }
  /// The scheduled program, as TVMScript.
  std::string script() const;
  /// The flat loops that its code was made from.
  Lowered lowered() const;
  /// What a user should know of how it was scheduled: the loops that had to stay as written.
  std::vector<std::string> notes() const;
  /// The assembly, or for a GPU the CUDA source.
  std::string source() const;
  /// These are for a GPU's kernel alone. They compile its source if they have to.
  std::string ptx() const;
  std::vector<runtime::cuda::Resources> resources() const;
  /// The same program, with what another compiler made of its source: a cubin, a fatbin or PTX.
  Kernel with_device_binary(const std::string& binary) const;
  Kernel with_variants(std::vector<Variant> variants) const;
  /// There are none unless it was compiled with `shapes`.
  const std::vector<Variant>& variants() const { return variants_; }
  /// The schedule, as Python. With variants, it is each one's in turn.
  const std::string& trace() const { return trace_; }
  /// Present if the kernel was tuned.
  const std::optional<TuningSummary>& summary() const { return summary_; }
  const std::optional<Module>& reference() const { return reference_; }
  /// If algebra was allowed: the largest difference from a float64 evaluation of the unscheduled
  /// program, as a share of the largest output, over the outputs that the tuner's check samples.
  /// It is the search's, or else is measured now on data as `tune` makes it from `inputs`.
  std::optional<double> error(const runtime::NamedArrays& inputs = {}) const;

 private:
  const runtime::DeviceCode& device_code() const;

  Module module_;
  std::string entry_;
  std::string trace_;
  runtime::Executable executable_;
  Target target_;
  std::optional<TuningSummary> summary_;
  std::optional<Module> reference_;
  std::vector<Variant> variants_;
};

}  // namespace tilewright
