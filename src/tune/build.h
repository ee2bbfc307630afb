// What compiling and tuning share.
#pragma once

#include "tilewright/lower/lower.h"
#include "tilewright/tune/compile.h"

namespace tilewright {

LowerOptions lowering_for(const Target& target, std::vector<std::string> constants);

/// The name of the function to compile, which the module has.
std::string entry_in(const Module& module, const std::string& entry);
/// `module`, with what `options` tell the rules noted on that function.
Module with_hints(Module module, const std::string& entry, const CompileOptions& options);

/// A function that has been checked, and the options for it.
class Builder {
 public:
  Builder(const Module& module, const CompileOptions& options);

  const std::string& entry() const { return entry_; }
  const std::vector<std::string>& constant_names() const { return constant_names_; }

  /// `scheduled` is the module after any schedule. Any number of threads may call this at once.
  runtime::Image image(const Module& scheduled) const;
  Kernel kernel(const Schedule& schedule, runtime::Image image,
                std::optional<TuningSummary> summary = {}) const;
  /// The same for a module that was scheduled by `trace`.
  Kernel kernel(const Module& scheduled, std::string trace, runtime::Image image,
                std::optional<TuningSummary> summary = {}) const;

 private:
  const CompileOptions& options_;
  std::string entry_;
  std::vector<std::string> constant_names_;
  std::optional<Module> reference_;  // The program as it was given, if it allows algebra.
  double flops_ = 0;
  std::vector<bool> is_overwritten_;  // By parameter. The proof is easiest before scheduling.
};

}  // namespace tilewright
