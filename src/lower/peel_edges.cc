#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

using arith::Sum;

/// How often one top-level loop nest may be copied. Past that, guards stay as masks and branches.
constexpr int kMaxCopies = 24;

bool is_tile_loop(const For& loop) {
  return (loop.kind == LoopKind::kUnrolled || loop.kind == LoopKind::kVectorized) &&
         as_int(loop.min) && as_int(loop.extent);
}

/// Looks under a statement for a guard that depends on its tile loops and on nothing else in it.
class EdgeFinder : public Visitor {
 public:
  explicit EdgeFinder(Analyzer& analyzer) : outside_(analyzer), inside_(analyzer) {}

  /// An undecided condition: that the guard holds in all of a tile, or else in any of it.
  Expr find(const Stmt& stmt) {
    visit(stmt);
    return edge_;
  }

  using Visitor::visit;
  void visit(const Expr& /*expr*/) override {}
  void visit(const Stmt& stmt) override {
    if (edge_) return;
    if (const auto* loop = stmt.as<For>()) {
      inner_.insert(loop->var);
      inside_.bind(*loop);
      if (is_tile_loop(*loop))
        tile_[loop->var] = {*as_int(loop->min), *as_int(loop->min) + *as_int(loop->extent) - 1};
    } else if (const auto* let = stmt.as<Let>()) {
      inner_.insert(let->var);
    } else if (const auto* branch = stmt.as<If>()) {
      for (const Expr& part : conjuncts(branch->condition)) consider(part);
    }
    descend(stmt);
  }

 private:
  void consider(const Expr& guard) {
    const std::optional<Sum> slack = edge_ ? std::nullopt : slack_of(inside_, guard);
    if (!slack) return;
    Sum outer{{}, slack->constant};
    arith::Interval spread{0, 0};
    for (const arith::Term& term : slack->terms) {
      if (const Var var = term.variable(); var && tile_.contains(var)) {
        spread = spread + tile_[var] * arith::Interval{term.scale, term.scale};
      } else if (uses_any(term.base, inner_)) {
        return;
      } else {
        outer.terms.push_back(term);
      }
    }
    if (spread.is_point() || outer.is_constant()) return;
    for (const int64_t offset : {spread.lo, spread.hi}) {
      const Expr condition = outside_.simplify(ge(outside_.expr(outer, kInt64) + offset, 0));
      if (!as_int(condition) && outside_.is_exact(condition)) {
        edge_ = condition;
        return;
      }
    }
  }

  Analyzer& outside_;
  Analyzer inside_;  // It also knows the loops under the statement.
  VarSet inner_;
  std::unordered_map<Var, arith::Interval> tile_;
  Expr edge_;
};

class Peeler : public ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Stmt mutate(const Stmt& stmt) override {
    const auto* loop = stmt.as<For>();
    if (!loop) return ScopedMutator::mutate(stmt);
    if (depth_ == 0) copies_ = 0;
    ++depth_;
    Stmt result = peel_loop(*loop);
    --depth_;
    return result;
  }

 private:
  Stmt peel_loop(const For& loop) {
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(loop);
    const auto* inner = loop.body.as<For>();
    const bool joins_inner =
        loop.kind == LoopKind::kParallel && inner && inner->kind == LoopKind::kParallel;
    if (joins_inner || is_tile_loop(loop)) return with_body(loop, mutate(loop.body));
    return partition(loop, versions(loop.body));
  }

  /// A tree of branches, with a copy of `body` that has been simplified at each leaf.
  Stmt versions(const Stmt& body) {
    const Expr edge = copies_ < kMaxCopies ? EdgeFinder(analyzer_).find(body) : Expr();
    if (!edge) return mutate(body);
    ++copies_;
    const auto version = [&](const Expr& condition, const Stmt& copy) {
      const Analyzer::Scope scope(analyzer_);
      analyzer_.assume(condition);
      return versions(simplify(analyzer_, copy));
    };
    const Stmt whole = version(edge, body);
    return If{edge, whole, version(logical_not(edge), clone(body))};
  }

  /// Replaces a branch on `var < bound` by two loops, so that the main one has no test in it.
  static Stmt partition(const For& loop, const Stmt& body) {
    const auto* branch = body.as<If>();
    const Binary* test =
        branch && branch->else_case ? as_binary(branch->condition, BinaryOp::kLt) : nullptr;
    if (!test || loop.kind != LoopKind::kSerial || !test->a.is(loop.var) ||
        uses(test->b, loop.var) || test->b.reads_memory() || contains<Jump>(body)) {
      return with_body(loop, body);
    }
    const Expr end = loop.min + loop.extent;
    const Expr middle = maximum(loop.min, minimum(test->b, end));
    const Var rest(loop.var.name(), kInt64);
    return seq(
        {For{loop.var, loop.min, middle - loop.min, branch->then_case},
         For{rest, middle, end - middle, substitute(branch->else_case, {{loop.var, rest}})}});
  }

  int depth_ = 0;
  int copies_ = 0;
};

}  // namespace

Stmt peel_edges(Analyzer& analyzer, const Stmt& body) { return Peeler(analyzer).mutate(body); }

}  // namespace tilewright::passes
