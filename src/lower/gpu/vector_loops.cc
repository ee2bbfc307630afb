#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"

namespace tilewright::gpu {
namespace {

/// Past this, a loop's values would not fit in registers.
constexpr int64_t kMaxLanes = 32;

class Fitter : public passes::ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Stmt mutate(const Stmt& stmt) override {
    const auto* node = stmt.as<For>();
    if (!node || node->kind != LoopKind::kVectorized) return ScopedMutator::mutate(stmt);
    const std::optional<int64_t> lanes = as_int(node->extent);
    if (!lanes || *lanes > kMaxLanes || !is_int(node->min, 0))
      return mutate(passes::with_kind(*node, LoopKind::kSerial));
    if (passes::contains<For>(node->body,
                              [](const For& inner) { return inner.kind == LoopKind::kVectorized; }))
      return mutate(passes::with_kind(*node, LoopKind::kUnrolled));

    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(*node);
    const Stmt body =
        rewrite(node->body, [&](const Expr& expr) { return for_all_lanes(expr, node->var); });
    const auto* guard = body.as<If>();
    const Expr all_run =
        guard && !guard->else_case
            ? holds_throughout(analyzer_, guard->condition, {node->var, {node->min, node->extent}})
            : Expr();
    if (!all_run) return passes::with_body(*node, body);
    const Stmt whole = passes::with_body(*node, guard->then_case);
    if (!uses(guard->condition, node->var)) return If{guard->condition, whole};
    return If{all_run, whole, clone(loop(node->var, node->extent, body, LoopKind::kUnrolled))};
  }

 private:
  /// A comparison without `lane`, if whole vectors lie on either side of its edge.
  Expr for_all_lanes(const Expr& condition, const Var& lane) {
    if (!condition.dtype().is_bool() || !uses(condition, lane)) return condition;
    std::optional<arith::Sum> slack = passes::slack_of(analyzer_, condition);
    if (!slack) return condition;
    const Expr whole = analyzer_.expr(*slack, kInt64);
    const int64_t step = slack->add(arith::Term{lane}, -slack->scale_of(lane)).stride();
    if (step <= 1) return condition;
    const Expr coarse = analyzer_.simplify(ge(analyzer_.simplify(floordiv(whole, step)), 0));
    return uses(coarse, lane) ? condition : coarse;
  }
};

}  // namespace

Expr holds_throughout(Analyzer& analyzer, const Expr& guard, const arith::Iterator& loop) {
  Expr all = boolean(true);
  for (const Expr& part : conjuncts(guard)) {
    if (part.reads_memory()) return {};
    Expr worst = part;
    if (uses(part, loop.var)) {
      std::optional<arith::Sum> slack = passes::slack_of(analyzer, part);
      const int64_t scale = slack ? slack->scale_of(loop.var) : 0;
      if (!slack ||
          uses(analyzer.expr(slack->add(arith::Term{loop.var}, -scale), kInt64), loop.var))
        return {};
      worst = substitute(part, {{loop.var, scale > 0 ? loop.range.min : loop.range.extent - 1}});
    }
    all = logical_and(all, worst);
  }
  return all;
}

Stmt fit_vector_loops(Analyzer& analyzer, const Stmt& body) {
  return Fitter(analyzer).mutate(body);
}

}  // namespace tilewright::gpu
