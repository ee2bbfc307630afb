// What a primitive acts on: the program, the sampled values and the random stream.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/schedule/value.h"

namespace tilewright::schedule {

class State {
 public:
  State(Module module, uint64_t first_seed);

  const Module& module() const { return *history_->module; }
  /// Replaces the function that `old` is. A primitive does this last, once nothing can refuse.
  void commit(const PrimFunc& old, PrimFunc edited);

  /// Makes the variable that stands for a sampled value.
  Expr sampled(int64_t value);
  /// Puts the sampled values into `expr`.
  Expr evaluate(const Expr& expr) const;
  uint64_t random();
  void forget(const Value& handle);

  /// One version of the program. The earlier ones are kept to tell which step removed a node.
  struct Version {
    Shared<Module> module;
    std::shared_ptr<const Version> previous;
    size_t step = 0;
    std::string_view primitive;
    ~Version();
  };
  const Version& history() const { return *history_; }

  std::string working_on;  // Empty if no function is chosen.
  uint64_t seed;
  /// The step being applied, and what it decided if it is a sampler.
  size_t step = 0;
  std::string_view primitive;
  Value decision;
  std::vector<Id> forgotten;  // The names of handles that may no longer be used.

 private:
  std::shared_ptr<const Version> history_;
  std::vector<std::pair<Var, int64_t>> samples_;
};

}  // namespace tilewright::schedule
