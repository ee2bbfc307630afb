// The names that a trace's text gives to handles and samples: b0, l1, v2.
#pragma once

#include <string>
#include <unordered_map>

#include "tilewright/ir/visit.h"
#include "tilewright/schedule/value.h"

namespace tilewright::schedule {

/// What tells one handle or sampled variable from another. Zero for any other value.
inline Id identity_of(const Value& value) {
  if (const auto* loop = value.as<LoopRV>()) return loop->name;
  if (const auto* block = value.as<BlockRV>()) return block->name;
  const auto* expr = value.as<Expr>();
  return expr && expr->as<Variable>() ? expr->as<Variable>()->id : Id{};
}

class Naming {
 public:
  /// An anonymous naming calls everything `_`.
  explicit Naming(bool is_anonymous = false) : is_anonymous_(is_anonymous) {}

  std::string define(const Value& output) {
    if (is_anonymous_ || output.is_none()) return "_";
    const char* letter = output.as<LoopRV>() ? "l" : output.as<BlockRV>() ? "b" : "v";
    std::string name = letter + std::to_string(count_++);
    return names_[identity_of(output)] = name;
  }

  const std::string* find(const Value& value) const {
    const auto found = names_.find(identity_of(value));
    return found == names_.end() ? nullptr : &found->second;
  }

  std::string of(const Value& handle) const {
    if (const std::string* name = find(handle)) return *name;
    if (is_anonymous_) return "_";
    fail(ErrorKind::kArgument, "the trace uses a handle that none of its steps makes");
  }

  /// `expr`, with its sampled variables under their names.
  Expr rename(const Expr& expr) const {
    VarMap named;
    for (const Var& var : vars_in(expr)) {
      if (const std::string* name = find(Expr(var))) named.emplace(var, Var(*name, var.dtype()));
    }
    return substitute(expr, named);
  }

 private:
  bool is_anonymous_;
  size_t count_ = 0;
  std::unordered_map<Id, std::string> names_;
};

}  // namespace tilewright::schedule
