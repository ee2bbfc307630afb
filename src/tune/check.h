// Test data for a program, and the judgement of what a kernel makes of it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/ir/interpret.h"
#include "tilewright/ir/visit.h"
#include "tilewright/runtime/array.h"

namespace tilewright {

/// An unscheduled program, and the data that it is tuned on.
struct Workload {
  Module module;
  std::string entry;
  runtime::NamedArrays constants;
  /// Real data for some parameters, where an array of rank 0 stands for a scalar. Their shapes bind
  /// the symbols. The other parameters get signed random values.
  runtime::NamedArrays inputs;
  uint64_t seed = 0;
  Poll poll;  // Called while the reference is evaluated, and while a candidate is waited for.
  bool is_for_device = false;  // A hint, with which the worker makes its context early.
  bool is_only_timed = false;  // Then there is no reference, and nothing may be judged.
};

/// The value of a symbol that no constant or input binds, and of which the function has no hint.
inline constexpr int64_t kDefaultSymbolValue = 128;
/// The symbols that some of a function's arguments determine, with their values.
VarMap sizes_fixed_by(const runtime::NamedArrays& arrays, const PrimFunc& func);

/// The program that candidates are checked against. Large plain loops may be too slow to evaluate
/// whole, and as blocks they can be evaluated an element at a time.
Module reference_for(const Module& module, const std::string& entry);

/// The size of all its parameters.
int64_t operand_bytes(const Workload& workload);

/// Knows what a workload's outputs must be: the values of a float64 evaluation, within the rounding
/// error that the program's own operations can gather in any order. A small program's outputs are
/// all evaluated. Of a large one's, a few hundred are, and any that look unwritten. A
/// function that allows algebra gets a wider tolerance.
class Checker {
 public:
  explicit Checker(const Workload& workload);
  ~Checker();

  const runtime::Signature& signature() const;
  /// These are by parameter, constants included. The arrays are flat, and hold what a call starts
  /// from: poison, for an output whose old values do not matter.
  const std::vector<runtime::Layout>& layouts() const;
  const std::vector<runtime::Array>& initial() const;

  /// What is wrong with the parameters' memory after a call, or with its result, if anything.
  std::optional<std::string> judge(std::span<const std::byte* const> after,
                                   runtime::Slot result = {});
  /// The largest difference from float64 that the last judgement saw in the samples of a float
  /// output, as a share of the largest of them.
  double error() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
