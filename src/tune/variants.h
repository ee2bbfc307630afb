// One kernel for ranges of sizes: a few variants, each scheduled for a part of them, and a choice
// among these on each call.
#pragma once

#include <string>
#include <vector>

#include "tilewright/tune/compile.h"

namespace tilewright {

/// Throws unless each range is sound, and names a symbol in the shapes of one of `entries`.
void check_ranges(const Module& module, const std::vector<std::string>& entries,
                  const SizeRanges& ranges);

class Variants {
 public:
  /// Divides `options.shapes` for the function `options.entry`, leaving out the names that it
  /// lacks. `inputs` may fix its other symbols.
  Variants(const Module& program, CompileOptions options, const runtime::NamedArrays& inputs = {});

  /// From the smallest sizes up.
  size_t size() const { return regions_.size(); }
  /// The program, with a hint of that variant's sizes. It is still right for any.
  Module program(size_t variant) const;
  /// With no `shapes`, for compiling those programs.
  const CompileOptions& options() const { return options_; }

  /// Takes a kernel of each program.
  Kernel join(const std::vector<Kernel>& kernels, std::optional<TuningSummary> summary = {}) const;

  struct Region {
    Expr condition;               // Null in the last.
    std::string text;             // The same, for people.
    std::vector<size_t> factors;  // The symbols whose product it bounds.
    std::vector<int64_t> sizes;   // Of each symbol.
  };

 private:
  CompileOptions options_;
  Module module_;
  std::vector<Region> regions_;
};

/// `tune`, where there are `shapes`.
std::map<std::string, Kernel> tune_variants(const Module& module,
                                            const std::vector<std::string>& entries,
                                            const TuneOptions& options);

}  // namespace tilewright
