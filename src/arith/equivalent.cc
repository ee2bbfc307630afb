#include "tilewright/arith/equivalent.h"

#include <algorithm>
#include <map>
#include <utility>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/ir/widen.h"
#include "tilewright/support/integer.h"

namespace tilewright::arith {
namespace {

Attributes canonical(const Attributes& attributes);

/// Integers and bools count by value, whatever their type.
Attribute canonical(const Attribute& attribute) {
  return std::visit(
      Overloaded{[](const Expr& expr) {
                   const bool is_number = expr.as<IntImm>() || expr.as<FloatImm>();
                   return Attribute{!is_number ? expr
                                               : cast(as_int(expr) ? kInt64 : kFloat32, expr)};
                 },
                 [](std::vector<Attribute> items) {
                   for (Attribute& item : items) item = canonical(item);
                   return Attribute{std::move(items)};
                 },
                 [](const Attributes& entries) { return Attribute{canonical(entries)}; }},
      attribute.value);
}

Attributes canonical(const Attributes& attributes) {
  Attributes result;
  for (const auto& [key, value] : attributes) {
    if (key == "s_tir") continue;
    result[key.starts_with("tir.") ? "tirx" + key.substr(key.find('.')) : key] = canonical(value);
  }
  return result;
}

class Canonicalizer : public Mutator {
 public:
  Canonicalizer() = default;
  explicit Canonicalizer(const PrimFunc& func) : analyzer_(func) {
    for (const Var& symbol : symbols_of(func)) number(symbol);
    for (const Param& param : func->params) number(param.var);
  }

  Expr mutate(const Expr& expr) override {
    if (const auto* element = expr.as<Load>()) {
      return {expr.dtype(), Load{mutate(element->buffer), indices(element->indices),
                                 optional(element->predicate)}};
    }
    if (const Call* pointer = as_call(expr, Op::kAccessPtr)) {
      const std::vector<Expr>& args = pointer->args;
      return {
          expr.dtype(),
          Call{Op::kAccessPtr, {args[0], args[1], index(args[2]), index(args[3]), index(args[4])}}};
    }
    if (const auto* node = expr.as<Binary>();
        node && (node->op == BinaryOp::kGt || node->op == BinaryOp::kGe))
      return mutate(node->op == BinaryOp::kGt ? lt(node->b, node->a) : le(node->b, node->a));
    if (const auto* node = expr.as<Cast>(); node && node->value.as<FloatImm>())
      return cast(expr.dtype(), node->value);
    // Each tree of integer operators is simplified once, from its top.
    const bool is_integer =
        !expr.dtype().is_vector() && (expr.dtype().is_index() || expr.dtype().is_bool());
    const bool is_top = !std::exchange(in_integer_, is_integer);
    const Expr inner = descend(expr);
    in_integer_ = !is_top;
    return is_integer && is_top ? ordered(simplified(inner, Position::kValue)) : inner;
  }

  Stmt mutate(const Stmt& stmt) override {
    return stmt.match(
        [&](const Store& node) -> Stmt {
          return Store{mutate(node.buffer), indices(node.indices), mutate(node.value),
                       optional(node.predicate)};
        },
        [&](For loop) -> Stmt {
          const Analyzer::Scope scope(analyzer_);
          const Range bounds{loop.min, loop.extent};
          // A symbolic loop is the same whichever type it counts in.
          if (loop.var.dtype() == kInt64 && !as_int(loop.extent)) {
            const Var counter(loop.var.name());
            loop.body = substitute(loop.body, {{std::exchange(loop.var, counter), counter}});
          }
          loop.min = index(loop.min);
          loop.extent = index(loop.extent);
          loop.step = index(loop.step ? loop.step : integer(1));
          loop.annotations = canonical(loop.annotations);
          analyzer_.bind(loop.var, bounds);
          number(loop.var);
          loop.body = mutate(loop.body);
          return loop;
        },
        [&](const Block& node) { return block(node); },
        [&](const Allocate& node) -> Stmt {
          return Allocate{mutate(node.buffer), mutate(node.body), canonical(node.annotations)};
        },
        [&](const auto&) { return descend(stmt); });
  }

  Buffer mutate(const Buffer& buffer) override {
    if (const auto found = buffers_.find(buffer); found != buffers_.end()) return found->second;
    BufferFields fields = *buffer;
    fields.shape = indices(fields.shape);
    fields.strides = indices(fields.strides);
    fields.elem_offset = index(fields.elem_offset ? fields.elem_offset : integer(0));
    fields.alignment = fields.offset_factor = 1;
    return buffers_[buffer] = Buffer(std::move(fields));
  }

  /// An expression outside any statement counts as an index, if it can be one.
  Expr alone(const Expr& expr) {
    return expr.dtype().is_index() || expr.dtype().is_bool() ? index(expr) : mutate(expr);
  }

 private:
  Expr optional(const Expr& expr) { return expr ? mutate(expr) : expr; }

  Expr index(const Expr& expr) {
    if (const auto* lanes = expr.as<Ramp>()) {
      return ramp(index(lanes->base), index(lanes->stride), expr.dtype().lanes);
    }
    const bool was_in_integer = std::exchange(in_integer_, true);
    const Expr wide = widen_index(mutate(without_narrowing(expr)));
    in_integer_ = was_in_integer;
    if (wide.dtype().is_vector()) return wide;
    const Expr simple =
        simplified(wide.dtype().is_bool() ? wide : cast(kInt64, wide), Position::kIndex);
    const Expr lifted =
        rewrite(simple, [&](const Expr& node) { return with_constant_outside(node); });
    return ordered(lifted.is(simple) ? simple : analyzer_.simplify(lifted));
  }

  /// An index that is computed in int64 and then given to an int32 axis counts by its value.
  static Expr without_narrowing(const Expr& index) {
    const auto* node = index.as<Cast>();
    const bool narrows = node && index.dtype() == kInt32 && node->value.dtype() == kInt64;
    return narrows && !index.reads_memory() ? node->value : index;
  }

  /// Also writes `4 <= x` as `x == 4`, where that is as large as `x` gets.
  Expr simplified(const Expr& expr, Position position) {
    const Expr simple = analyzer_.simplify(expr, position);
    if (!simple.dtype().is_bool()) return simple;
    const Expr tight = rewrite(simple, [&](const Expr& part) {
      const Binary* node = as_binary(part, BinaryOp::kLe);
      const bool is_tight = node && node->a.dtype().is_index() && !part.dtype().is_vector() &&
                            analyzer_.proves(le(node->b, node->a), position);
      return is_tight ? eq(node->b, node->a) : part;
    });
    return tight.is(simple) ? simple : analyzer_.simplify(tight, position);
  }

  /// `max(x + 1, 4)` becomes `max(x, 3) + 1`.
  Expr with_constant_outside(const Expr& expr) {
    const auto* node = expr.as<Binary>();
    if (!node || expr.dtype() != kInt64 ||
        (node->op != BinaryOp::kMin && node->op != BinaryOp::kMax))
      return expr;
    const int64_t shift =
        std::min(analyzer_.sum(node->a).constant, analyzer_.sum(node->b).constant);
    return shift == 0 ? expr : binary(node->op, node->a - shift, node->b - shift) + shift;
  }

  /// Variables are numbered as they are defined, which is the same on both sides.
  size_t number(const Var& var) { return numbers_.emplace(var, numbers_.size()).first->second; }

  /// Sorts the operands of an `and`, unless one may guard a read in another.
  Expr ordered(const Expr& condition) {
    if (!as_binary(condition, BinaryOp::kAnd) || condition.reads_memory()) return condition;
    std::multimap<uint64_t, Expr> terms;
    for (const Expr& term : conjuncts(condition)) {
      uint64_t key = structural_hash(term);
      for (const Var& var : vars_in(term)) key = hash_combine(key, number(var));
      terms.emplace(key, term);
    }
    Expr all = boolean(true);
    for (const auto& [key, term] : terms) all = logical_and(all, term);
    return all;
  }

  std::vector<Expr> indices(std::vector<Expr> exprs) {
    for (Expr& expr : exprs) expr = index(expr);
    return exprs;
  }

  void canonicalize(Range& range) { range = {index(range.min), index(range.extent)}; }
  void canonicalize(BufferRegion& region) {
    region.buffer = mutate(region.buffer);
    for (Range& range : region.ranges) canonicalize(range);
  }

  Stmt block(Block node) {
    const Analyzer::Scope scope(analyzer_);
    const Expr predicate = node.predicate;
    if (node.predicate) node.predicate = conjunction(conjuncts(index(node.predicate)));
    {
      // A binding matters only where the block runs.
      const Analyzer::Scope where_it_runs(analyzer_);
      analyzer_.assume(predicate);
      for (IterVar& iter : node.iters) iter.binding = index(iter.binding);
    }
    for (IterVar& iter : node.iters) {
      const Range domain = iter.domain;
      canonicalize(iter.domain);
      analyzer_.bind(iter.var, domain);
      number(iter.var);
    }
    for (Buffer& buffer : node.allocations) buffer = mutate(buffer);
    for (MatchBuffer& match : node.matches) {
      match.buffer = mutate(match.buffer);
      canonicalize(match.source);
    }
    for (BufferRegion& region : node.reads) canonicalize(region);
    for (BufferRegion& region : node.writes) canonicalize(region);
    node.annotations = canonical(node.annotations);
    if (node.init) node.init = mutate(node.init);
    node.body = mutate(node.body);
    return node;
  }

  Analyzer analyzer_;
  BufferMap buffers_;
  std::unordered_map<Var, size_t> numbers_;
  bool in_integer_ = false;
};

PrimFunc canonical(const PrimFunc& func) {
  Canonicalizer canonicalizer(func);
  FunctionFields fields = *func;
  for (Param& param : fields.params) {
    if (param.buffer) param.buffer = canonicalizer.mutate(param.buffer);
  }
  fields.attributes = canonical(fields.attributes);
  fields.body = canonicalizer.mutate(fields.body);
  return PrimFunc(std::move(fields));
}

Module canonical(Module module) {
  for (auto& [name, func] : module.functions) func = canonical(func);
  module.attributes = canonical(module.attributes);
  return module;
}

}  // namespace

std::optional<std::string> first_inequivalence(const Expr& a, const Expr& b, bool pair_free_vars) {
  if (Canonicalizer shared; !pair_free_vars) {
    if (identical(shared.alone(a), shared.alone(b))) return std::nullopt;
    return first_inequivalence(a, b).value_or("<root>: its variables");
  }
  return first_difference(Canonicalizer().alone(a), Canonicalizer().alone(b));
}
std::optional<std::string> first_inequivalence(const Stmt& a, const Stmt& b) {
  return first_difference(Canonicalizer().mutate(a), Canonicalizer().mutate(b));
}
std::optional<std::string> first_inequivalence(const PrimFunc& a, const PrimFunc& b) {
  return first_difference(canonical(a), canonical(b));
}
std::optional<std::string> first_inequivalence(const Module& a, const Module& b) {
  return first_difference(canonical(a), canonical(b));
}

}  // namespace tilewright::arith
