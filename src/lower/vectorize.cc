#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// Whether everything under a loop has a vector form.
bool can_vectorize(const For& loop) {
  bool possible =
      !has_effects(loop.body) && !contains<While>(loop.body) && !contains<Allocate>(loop.body);
  VarSet varying{loop.var};
  for_each<Let>(loop.body, [&](const Let& let) { varying.insert(let.var); });
  for_each<For>(loop.body, [&](const For& inner) {
    possible = possible && inner.kind == LoopKind::kSerial && !uses_any(inner.min, varying) &&
               !uses_any(inner.extent, varying);
  });
  walk(loop.body, [&](const Expr& expr) {
    const auto* call = expr.as<Call>();
    const bool is_lanewise = !call || info(call->op).op_class <= OpClass::kBits ||
                             call->op == Op::kIfThenElse || call->op == Op::kReinterpret;
    possible = possible && is_lanewise && !expr.dtype().is_vector() && !expr.dtype().is_handle() &&
               !expr.as<Shuffle>();
    return possible;
  });
  return possible;
}

class Vectorizer : public Mutator {
 public:
  Vectorizer(Analyzer& analyzer, const For& loop, bool speculates)
      : analyzer_(analyzer),
        speculates_(speculates),
        var_(loop.var),
        lanes_(static_cast<int>(*as_int(loop.extent))) {
    values_[var_] = ramp(constant(kInt64, 0), constant(kInt64, 1), lanes_);
  }
  using Mutator::mutate;

  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Expr mutate(const Expr& expr) override {
    return expr.match(
        [&](const Variable&) {
          const auto found = values_.find(Var::from(expr));
          return found == values_.end() ? expr : found->second;
        },
        [&](const Binary& node) { return vector_binary(node); },
        [&](const Cast& node) {
          const bool narrows = expr.dtype() == kInt32 && node.value.dtype() == kInt64;
          return narrows && analyzer_.is_exact(node.value) && fits_int32(node.value)
                     ? as_int32(mutate(node.value))
                     : descend(expr);
        },
        [&](const Load& node) {
          const Expr index = mutate(node.indices[0]);
          const Expr own = node.predicate ? mutate(node.predicate) : Expr();
          // An element that is the same for all lanes is read once, if some lane surely wants it.
          if (!index.dtype().is_vector() && !(own && own.dtype().is_vector()) && some_lane_runs()) {
            return load(node.buffer, {index}, own, node.span);
          }
          return load(node.buffer, {spread(index)}, logical_and(mask_, own), node.span);
        },
        [&](const Call& node) {
          if (node.op == Op::kIfThenElse) return vector_choice(node);
          if (node.op != Op::kReinterpret) return descend(expr);
          const Expr value = mutate(node.args[0]);
          return reinterpret(expr.dtype().with_lanes(value.dtype().lanes), value, node.span);
        },
        [&](const LetExpr& node) {
          const Expr value = mutate(node.value);
          const Var var = rebind(node.var, value);
          const Expr body = mutate(node.body);
          return Expr(body.dtype(), LetExpr{var, value, body});
        },
        [&](const auto&) { return descend(expr); });
  }

  Stmt mutate(const Stmt& stmt) override {
    return stmt.match(
        [&](const Store& node) {
          return store(node.buffer, {spread(mutate(node.indices[0]))}, mutate(node.value),
                       logical_and(mask_, node.predicate ? mutate(node.predicate) : Expr()),
                       node.span);
        },
        [&](const If& node) { return vector_branch(node); },
        [&](const Let& node) -> Stmt {
          const Expr value = mutate(node.value);
          const Var var = rebind(node.var, value);
          return Let{var, value, mutate(node.body)};
        },
        [&](const auto&) { return descend(stmt); });
  }

 private:
  Var rebind(const Var& var, const Expr& value) {
    if (!value.dtype().is_vector()) return var;
    Var wide(var.name(), value.dtype());
    values_[var] = wide;
    return wide;
  }

  Expr spread(const Expr& index) const {
    return index.dtype().is_vector() ? index : ramp(index, constant(kInt64, 0), lanes_);
  }

  /// Mutates `node` in the lanes where `mask` holds. `condition` is its scalar form.
  template <class Node>
  Node masked(const Expr& condition, const Expr& mask, const Node& node) {
    const Expr outer_mask = std::exchange(mask_, logical_and(mask_, mask));
    const Expr outer_condition = std::exchange(condition_, logical_and(condition_, condition));
    Node result = mutate(node);
    mask_ = outer_mask;
    condition_ = outer_condition;
    return result;
  }

  /// Whether `arm` may as well be computed in the lanes where `condition` does not ask for it.
  bool can_speculate(const Expr& condition, const Expr& arm) {
    if (!speculates_ || !condition.reads_memory()) return false;
    const Analyzer::Scope scope(analyzer_);
    if (condition_ && !condition_.reads_memory())
      analyzer_.assume(condition_, arith::Position::kValue);
    bool is_safe = true;
    for_each<Load>(arm, [&](const Load& read) {
      const Expr& index = read.indices[0];
      is_safe = is_safe && !index.reads_memory() &&
                analyzer_.proves(logical_and(ge(index, 0), lt(index, read.buffer->shape[0])));
    });
    return is_safe;
  }

  /// A mask that holds loads is named. Copied into other loads, it would double at each nesting.
  template <class Make>
  static Expr with_named(const Expr& mask, const Make& make) {
    if (!mask.reads_memory()) return make(mask);
    const Var name("mask", mask.dtype());
    const Expr body = make(name);
    return {body.dtype(), LetExpr{name, mask, body}};
  }

  static bool is_widened(const Expr& value) {
    const auto* node = value.as<Cast>();
    return node && value.dtype().is_vector() && value.dtype().element() == kInt64 &&
           node->value.dtype().element() == kInt32;
  }

  bool fits_int32(const Expr& value) {
    const auto* node = value.as<Cast>();
    return (node && node->value.dtype() == kInt32) ||
           (!value.reads_memory() && analyzer_.bounds(value).within(INT32_MIN, INT32_MAX));
  }

  /// Casts an int64 without first filling two registers with it.
  static Expr as_int32(const Expr& value) {
    if (is_widened(value)) return value.as<Cast>()->value;
    const auto* line = value.as<Ramp>();
    return line ? ramp(cast(kInt32, line->base), cast(kInt32, line->stride), value.dtype().lanes)
                : cast(kInt32.with_lanes(value.dtype().lanes), value);
  }

  bool some_lane_runs() {
    const auto runs = [&](int lane) {
      return analyzer_.proves(substitute(condition_, {{var_, integer(lane)}}),
                              arith::Position::kValue);
    };
    return !mask_ || runs(0) || runs(lanes_ - 1);
  }

  Expr vector_binary(const Binary& node) {
    const Expr a = mutate(node.a);
    if (is_logical(node.op) && a.dtype().is_vector()) {
      if (can_speculate(node.a, node.b)) return binary(node.op, a, mutate(node.b));
      const bool is_and = node.op == BinaryOp::kAnd;
      return with_named(a, [&](const Expr& mask) {
        return binary(node.op, mask,
                      masked(is_and ? node.a : logical_not(node.a),
                             is_and ? mask : logical_not(mask), node.b));
      });
    }
    const Expr b = mutate(node.b);
    if (is_comparison(node.op) && (is_widened(a) || is_widened(b)) && fits_int32(node.a) &&
        fits_int32(node.b))
      return binary(node.op, as_int32(a), as_int32(b));
    if (is_logical(node.op) && b.dtype().is_vector() && b.reads_memory()) {
      return node.op == BinaryOp::kAnd ? if_then_else(a, b, boolean(false))
                                       : if_then_else(a, boolean(true), b);
    }
    const auto is_line = [](const Expr& expr) {
      return expr.as<Ramp>() || !expr.dtype().is_vector();
    };
    if ((!a.as<Ramp>() && !b.as<Ramp>()) || !is_line(a) || !is_line(b))
      return binary(node.op, a, b);

    const Ramp x = *spread(a).as<Ramp>();
    const Ramp y = *spread(b).as<Ramp>();
    if (node.op == BinaryOp::kAdd || node.op == BinaryOp::kSub) {
      return ramp(binary(node.op, x.base, y.base), binary(node.op, x.stride, y.stride), lanes_);
    }
    if (node.op == BinaryOp::kMul && !(a.as<Ramp>() && b.as<Ramp>())) {
      return ramp(x.base * y.base, a.as<Ramp>() ? x.stride * b : y.stride * a, lanes_);
    }
    if (is_comparison(node.op)) {
      if (Expr narrow = narrow_comparison(node, y.base - x.base, x.stride - y.stride))
        return narrow;
    }
    return binary(node.op, a, b);
  }

  /// Compares `lane * stride` with `gap` in 32 bits, which takes half the instructions.
  Expr narrow_comparison(const Binary& node, const Expr& gap, const Expr& stride) {
    constexpr int64_t kReach = int64_t{1} << 30;
    const std::optional<int64_t> step = as_int(stride);
    if (!step || std::abs(*step) >= kReach / lanes_ || !analyzer_.is_exact(node.b - node.a))
      return {};
    const Expr clamped =
        analyzer_.simplify(minimum(maximum(gap, -kReach), kReach), arith::Position::kValue);
    return binary(node.op, ramp(integer(0), integer(*step), lanes_), cast(kInt32, clamped));
  }

  Expr vector_choice(const Call& node) {
    const Expr& condition = node.args[0];
    const Expr mask = mutate(condition);
    if (!mask.dtype().is_vector())
      return if_then_else(mask, mutate(node.args[1]), mutate(node.args[2]));
    if (can_speculate(condition, node.args[1]) && can_speculate(condition, node.args[2]))
      return select(mask, mutate(node.args[1]), mutate(node.args[2]));
    return with_named(mask, [&](const Expr& named) {
      return select(named, masked(condition, named, node.args[1]),
                    masked(logical_not(condition), logical_not(named), node.args[2]));
    });
  }

  Stmt vector_branch(const If& node) {
    const Expr condition = mutate(node.condition);
    if (!condition.dtype().is_vector()) {
      return If{condition, mutate(node.then_case),
                node.else_case ? mutate(node.else_case) : Stmt()};
    }
    // The arms may change what the condition reads.
    const Var saved = condition.reads_memory() ? Var("mask", condition.dtype()) : Var();
    const Expr mask = saved ? Expr(saved) : condition;
    Stmt arms =
        seq({masked(node.condition, mask, node.then_case),
             node.else_case ? masked(logical_not(node.condition), logical_not(mask), node.else_case)
                            : Stmt()});
    return saved ? Let{saved, condition, arms} : arms;
  }

  Analyzer& analyzer_;
  bool speculates_;
  Var var_;
  int lanes_;
  VarMap values_;
  Expr mask_;
  Expr condition_;
};

class LoopVectorizer : public ScopedMutator {
 public:
  LoopVectorizer(Analyzer& analyzer, bool speculates)
      : ScopedMutator(analyzer), speculates_(speculates) {}
  using ScopedMutator::mutate;

  Stmt mutate(const Stmt& stmt) override {
    const auto* loop = stmt.as<For>();
    if (!loop || loop->kind != LoopKind::kVectorized) return ScopedMutator::mutate(stmt);
    if (!can_vectorize(*loop)) return with_kind(*loop, LoopKind::kSerial);
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(*loop);
    return Vectorizer(analyzer_, *loop, speculates_).mutate(loop->body);
  }

 private:
  bool speculates_;
};

}  // namespace

Stmt vectorize_loops(Analyzer& analyzer, const Stmt& body, bool speculates) {
  return LoopVectorizer(analyzer, speculates).mutate(body);
}

}  // namespace tilewright::passes
