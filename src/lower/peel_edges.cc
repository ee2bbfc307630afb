#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

using arith::Sum;

/// How often one top-level loop nest may be copied. Past that, guards stay as masks and branches.
constexpr int kMaxCopies = 24;
/// A tile of more vectors than this has a mask on each at a symbolic edge.
constexpr int64_t kMaxEdgeVectors = 8;

bool is_tile_loop(const For& loop) {
  return (loop.kind == LoopKind::kUnrolled || loop.kind == LoopKind::kVectorized) &&
         as_int(loop.min) && as_int(loop.extent);
}

/// Looks under a statement for a guard that depends on its tile loops and on nothing else in it.
class EdgeFinder : public Visitor {
 public:
  explicit EdgeFinder(Analyzer& analyzer) : outside_(analyzer), inside_(analyzer) {}

  /// An undecided condition: that the guard holds in all of a tile, or else in any of it, or else
  /// in any of its last vector. So a tile that is repeated has only one mask, even at a symbolic
  /// edge.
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
      if (loop->kind == LoopKind::kVectorized) lanes_.insert(loop->var);
      if (is_tile_loop(*loop))
        tile_[loop->var] = {*as_int(loop->min), *as_int(loop->min) + *as_int(loop->extent) - 1};
    } else if (const auto* let = stmt.as<Let>()) {
      inner_.insert(let->var);
    } else if (const auto* branch = stmt.as<If>()) {
      for (const Expr& part : conjuncts(branch->condition)) consider(part);
    }
    const int repeats = stmt.as<For>() && !is_tile_loop(*stmt.as<For>()) ? 1 : 0;
    repeats_ += repeats;
    descend(stmt);
    repeats_ -= repeats;
  }

 private:
  void consider(const Expr& guard) {
    const std::optional<Sum> slack = edge_ ? std::nullopt : slack_of(inside_, guard);
    if (!slack) return;
    Sum outer{{}, slack->constant};
    arith::Interval spread{0, 0};
    int64_t vector = 0;  // The fall of the slack along one.
    for (const arith::Term& term : slack->terms) {
      if (const Var var = term.variable(); var && tile_.contains(var)) {
        if (lanes_.contains(var)) vector = -term.scale * (tile_[var].hi - tile_[var].lo + 1);
        spread = spread + tile_[var] * arith::Interval{term.scale, term.scale};
      } else if (uses_any(term.base, inner_)) {
        return;
      } else {
        outer.terms.push_back(term);
      }
    }
    if (spread.is_point() || outer.is_constant()) return;
    std::vector offsets{spread.lo, spread.hi};
    const int64_t vectors = vector > 1 && repeats_ > 0 ? (spread.hi - spread.lo) / vector : 0;
    for (int64_t i = vectors; i > 0 && vectors < kMaxEdgeVectors; --i)
      offsets.push_back(spread.hi - i * vector);
    for (const int64_t offset : offsets) {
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
  VarSet lanes_;
  int repeats_ = 0;  // How many loops run the tile again.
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

  /// Replaces a branch on an upper bound of its variable by two loops, so that the main one has no
  /// test in it.
  Stmt partition(const For& loop, const Stmt& body) {
    const auto* branch = body.as<If>();
    const std::optional<Sum> slack =
        branch && branch->else_case ? slack_of(analyzer_, branch->condition) : std::nullopt;
    const int64_t scale = slack ? slack->scale_of(loop.var) : 0;
    if (scale >= 0 || loop.kind != LoopKind::kSerial || contains<Jump>(body))
      return with_body(loop, body);
    const Expr room = analyzer_.expr(Sum(*slack).add(arith::Term{loop.var}, -scale), kInt64);
    if (uses(room, loop.var)) return with_body(loop, body);
    const Expr end = loop.min + loop.extent;
    const Expr middle = maximum(loop.min, minimum(floordiv(room, -scale) + 1, end));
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
