#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

using arith::Position;

/// An `if` with no `else`, whose condition nothing under it can change.
const If* as_guard(const Stmt& stmt) {
  const auto* guard = stmt.as<If>();
  return guard && !guard->else_case && !guard->condition.reads_memory() ? guard : nullptr;
}

/// Puts round a sequence the conditions that all its statements have.
Stmt with_shared_guard(const Stmt& sequence) {
  std::vector<Stmt> steps = statements(sequence);
  if (steps.size() < 2 || !std::ranges::all_of(steps, as_guard)) return sequence;
  const auto is_among = [](const std::vector<Expr>& parts, const Expr& part) {
    return std::ranges::any_of(parts, [&](const Expr& other) { return identical(other, part); });
  };
  std::vector<Expr> shared = conjuncts(as_guard(steps[0])->condition);
  for (const Stmt& step : steps) {
    const std::vector<Expr> own = conjuncts(as_guard(step)->condition);
    std::erase_if(shared, [&](const Expr& part) { return !is_among(own, part); });
  }
  if (shared.empty()) return sequence;
  for (Stmt& step : steps) {
    std::vector<Expr> own = conjuncts(as_guard(step)->condition);
    std::erase_if(own, [&](const Expr& part) { return is_among(shared, part); });
    step = guarded(conjunction(own), as_guard(step)->then_case);
  }
  return guarded(conjunction(shared), seq(std::move(steps)));
}

class Simplifier : public ScopedMutator {
 public:
  Simplifier(Analyzer& analyzer, bool shares_guards)
      : ScopedMutator(analyzer), shares_guards_(shares_guards) {}
  using ScopedMutator::mutate;

  Expr mutate(const Expr& expr) override { return analyzer_.simplify(expr, Position::kValue); }
  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Stmt mutate(const Stmt& stmt) override {
    return stmt.match(
        [&](const Store& node) -> Stmt {
          return store(node.buffer, {analyzer_.simplify(node.indices[0])}, mutate(node.value),
                       node.predicate ? mutate(node.predicate) : Expr(), node.span);
        },
        [&](const For& node) { return simplify_loop(node); },
        [&](const If& node) { return simplify_branch(node); },
        [&](const Seq&) {
          return shares_guards_ ? with_shared_guard(descend(stmt)) : descend(stmt);
        },
        [&](const Allocate& node) -> Stmt {
          Stmt body = mutate(node.body);
          if (const If* guard = shares_guards_ ? as_guard(body) : nullptr)
            return guarded(guard->condition, Allocate{node.buffer, guard->then_case});
          return is_no_op(body) ? body : Allocate{node.buffer, body};
        },
        [&](const auto&) { return descend(stmt); });
  }

 private:
  Stmt simplify_branch(const If& node) {
    const Expr condition = mutate(node.condition);
    if (const auto taken = as_int(condition)) {
      const Stmt& arm = *taken != 0 ? node.then_case : node.else_case;
      return arm ? mutate(arm) : no_op();
    }
    if (!node.else_case && leaves_one_lane(condition))
      return merged_guard(condition, mutate(node.then_case));
    const Stmt then_case = under(condition, node.then_case);
    const Stmt else_case = under(logical_not(condition), node.else_case);
    if (!is_no_op(else_case) || condition.has_effects()) return If{condition, then_case, else_case};
    return merged_guard(condition, then_case);
  }

  /// Such a mask is not assumed, since that would turn the vectors under it into scalars.
  bool leaves_one_lane(const Expr& condition) {
    if (!lane_) return false;
    const Analyzer::Scope scope(analyzer_);
    analyzer_.assume(condition, Position::kValue);
    return analyzer_.constant(lane_).has_value();
  }

  static Stmt merged_guard(const Expr& condition, const Stmt& body) {
    const auto* inner = body.as<If>();
    if (inner && !inner->else_case && !inner->condition.has_effects()) {
      return guarded(logical_and(condition, inner->condition), inner->then_case);
    }
    return guarded(condition, body);
  }

  Stmt simplify_loop(For node) {
    node.min = analyzer_.simplify(node.min);
    node.extent = analyzer_.simplify(node.extent);
    if (analyzer_.bounds(node.extent).hi <= 0) return no_op();
    const bool may_reshape = !contains<Jump>(node.body);
    if (may_reshape && is_int(node.extent, 1))
      return mutate(substitute(node.body, {{node.var, node.min}}));
    const Var outer_lane =
        std::exchange(lane_, node.kind == LoopKind::kVectorized ? node.var : lane_);
    node.body = inside(node);
    lane_ = outer_lane;
    if (is_no_op(node.body)) return no_op();
    const auto* guard = node.body.as<If>();
    // Parallel loops stay perfectly nested, so that they can share one range of tasks.
    if (!guard || guard->else_case || guard->condition.has_effects() ||
        node.kind == LoopKind::kParallel || !may_reshape) {
      return node;
    }

    std::vector<Expr> outside;
    std::vector<Expr> within;
    Expr min = node.min;
    Expr end = node.min + node.extent;
    bool is_narrower = false;
    for (const Expr& part : conjuncts(guard->condition)) {
      if (!part.reads_memory() && !uses(part, node.var)) {
        outside.push_back(part);
      } else if (tighten(node, part, min, end)) {
        is_narrower = true;
      } else {
        within.push_back(part);
      }
    }
    node.body = guarded(conjunction(within), guard->then_case);
    node.min = min;
    node.extent = analyzer_.simplify(end - min);
    return merged_guard(conjunction(outside), is_narrower ? simplify_loop(node) : Stmt(node));
  }

  /// Takes `condition` into the loop's bounds, if it is a bound and the loop's kind allows that.
  bool tighten(const For& node, const Expr& condition, Expr& min, Expr& end) {
    if (node.kind == LoopKind::kVectorized) return false;
    const std::optional<arith::Sum> slack = [&] {
      const Analyzer::Scope scope(analyzer_);
      analyzer_.bind(node);
      return slack_of(analyzer_, condition);
    }();
    const int64_t scale = slack ? slack->scale_of(node.var) : 0;
    if (scale == 0) return false;
    const Expr rest = analyzer_.expr(arith::Sum(*slack).add(arith::Term{node.var}, -scale), kInt64);
    if (uses(rest, node.var) || (node.kind == LoopKind::kUnrolled && !as_int(rest))) return false;
    if (scale > 0) {
      min = analyzer_.simplify(maximum(min, -floordiv(rest, scale)));
    } else {
      end = analyzer_.simplify(minimum(end, floordiv(rest, -scale) + 1));
    }
    return true;
  }

  bool shares_guards_;
  Var lane_;  // Of the vectorised loop that is being simplified.
};

}  // namespace

Stmt simplify(Analyzer& analyzer, const Stmt& body) {
  return Simplifier(analyzer, false).mutate(body);
}

Stmt share_guards(Analyzer& analyzer, const Stmt& body) {
  return Simplifier(analyzer, true).mutate(body);
}

}  // namespace tilewright::passes
