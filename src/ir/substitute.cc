// Replacing variables and buffers, and copying trees.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"

namespace tilewright {
namespace {

class Substituter : public Mutator {
 public:
  explicit Substituter(const VarMap& values) : values_(values) {}
  using Mutator::mutate;

  Expr mutate(const Expr& expr) override {
    if (!expr.as<Variable>()) return expr.as<IntImm>() ? expr : descend(expr);
    constexpr size_t kFew = 8;
    const auto found =
        values_.size() <= kFew
            ? std::ranges::find_if(values_, [&](const auto& entry) { return expr.is(entry.first); })
            : values_.find(Var::from(expr));
    return found == values_.end() ? expr : cast(expr.dtype(), found->second);
  }

 private:
  const VarMap& values_;
};

/// Replaces variables and buffers. Views follow the storage that they look at.
class Replacer : public Substituter {
 public:
  Replacer(VarMap& values, BufferMap buffers)
      : Substituter(values), values_(values), buffers_(std::move(buffers)) {}
  using Substituter::mutate;

  Buffer mutate(const Buffer& buffer) override {
    if (const auto found = buffers_.find(buffer); found != buffers_.end()) return found->second;
    Buffer result = Mutator::mutate(buffer);
    if (const Var data = Var::from(mutate(Expr(buffer->data))); data && data != buffer->data) {
      BufferFields fields = *result;
      fields.data = data;
      result = Buffer(std::move(fields));
    }
    return buffers_[buffer] = result;
  }

 protected:
  VarMap& values_;
  BufferMap buffers_;
};

class Cloner : public Replacer {
 public:
  explicit Cloner(VarMap& values) : Replacer(values, {}) {}
  using Replacer::mutate;

  Var define(const Var& var) override {
    Var fresh(var.name(), var.dtype());
    values_[var] = fresh;
    return fresh;
  }

  Stmt mutate(const Stmt& stmt) override {
    if (const auto* allocate = stmt.as<Allocate>()) define(allocate->buffer->data);
    if (const auto* declare = stmt.as<Declare>()) {
      buffers_[declare->buffer] = Buffer(*mutate(declare->buffer));
    }
    const auto* block = stmt.as<Block>();
    if (!block) return descend(stmt);
    for (const Buffer& buffer : block->allocations) define(buffer->data);
    std::vector<Var> offsets;
    for (const MatchBuffer& match : block->matches) {
      define(match.buffer->data);
      const Var offset = Var::from(match.buffer->elem_offset);
      if (!offset || values_.contains(offset) || is_needed_to_enter(*block, offset)) continue;
      define(offsets.emplace_back(offset));
    }
    Block copy = *descend(stmt).as<Block>();
    for (const Var& offset : offsets) values_.erase(offset);
    copy.id = fresh_id();
    return copy;
  }

 private:
  /// Whether `var` is used before the block's views exist, so that none of them defines it.
  static bool is_needed_to_enter(Block block, const Var& var) {
    for (MatchBuffer& match : block.matches) match.buffer = match.source.buffer;
    block.init = {};
    block.body = no_op();
    return uses(Stmt(std::move(block)), var);
  }
};

}  // namespace

Expr substitute(const Expr& expr, const VarMap& values) {
  return expr && !values.empty() ? Substituter(values).mutate(expr) : expr;
}

Stmt substitute(const Stmt& stmt, const VarMap& values) {
  return stmt && !values.empty() ? Substituter(values).mutate(stmt) : stmt;
}

Stmt replace_buffers(const Stmt& stmt, const BufferMap& buffers) {
  VarMap data;
  for (const auto& [from, to] : buffers) data[from->data] = to->data;
  return stmt ? Replacer(data, buffers).mutate(stmt) : stmt;
}

Stmt clone(const Stmt& stmt, const VarMap& values) {
  VarMap all = values;
  return stmt ? Cloner(all).mutate(stmt) : stmt;
}

}  // namespace tilewright
