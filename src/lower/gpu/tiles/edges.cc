// Keeps the tests for a row's end and for a mask out of the steps of a loop that need none.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/tiles/lowering.h"

namespace tilewright::gpu {

Stmt TileLowering::without_tests(const TileNest& nest, std::vector<Expr>& needs) {
  const Analyzer::Scope scope(analyzer_);
  for (const arith::Iterator& each : nest.loops) analyzer_.bind(each.var, each.range);
  const auto can_assume = [&](const Expr& condition) {
    Expr corner = condition;
    for (const arith::Iterator& each : nest.loops) {
      if (corner) corner = holds_throughout(analyzer_, analyzer_.simplify(corner), each);
    }
    if (!corner || analyzer_.check(corner) == arith::Truth::kDisproved) return false;
    for (const Expr& part : conjuncts(analyzer_.simplify(corner))) {
      if (std::ranges::none_of(needs, [&](const Expr& need) { return identical(need, part); }))
        needs.push_back(part);
    }
    return true;
  };
  // Of a choice, the arm that reads something is the usual one.
  Stmt body = rewrite(nest.body, [&](const Expr& expr) {
    const Call* lazy = as_call(expr, Op::kIfThenElse);
    const auto* eager = expr.as<Select>();
    if (!lazy && !eager) return expr;
    const auto [test, yes, no] =
        lazy ? Select{lazy->args[0], lazy->args[1], lazy->args[2]} : *eager;
    if (test.reads_memory() || !analyzer_.is_exact(test)) return expr;
    if (yes.reads_memory()) return can_assume(test) ? yes : expr;
    return can_assume(logical_not(test)) ? no : expr;
  });
  if (nest.guard && !can_assume(nest.guard)) body = guarded(nest.guard, body);
  for (size_t i = nest.loops.size(); i-- > 0;)
    body = loop(nest.loops[i].var, nest.loops[i].range.extent, body);
  return body;
}

Stmt TileLowering::separate_edges(const Stmt& stmt, const Var& step) {
  if (const auto* allocate = stmt.as<Allocate>())
    return Allocate{allocate->buffer, separate_edges(allocate->body, step), allocate->annotations};
  if (const auto* node = stmt.as<For>(); node && !as_nest(stmt)) {
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(*node);
    return passes::with_body(*node, separate_edges(node->body, node->var));
  }
  if (!stmt.as<Seq>()) return stmt;

  // Neighbouring nests share one branch, so that values stay in the same registers between them.
  std::vector<Stmt> result, run, inner;
  std::vector<Expr> needs;
  const auto end_run = [&] {
    const Expr is_inner = conjunction(needs);
    const bool pays = step && is_inner && uses(is_inner, step);
    result.push_back(pays ? If{is_inner, clone(seq(inner)), seq(run)} : seq(run));
    run = inner = {};
    needs.clear();
  };
  for (const Stmt& each : statements(stmt)) {
    const std::optional<TileNest> nest = step ? as_nest(each) : std::nullopt;
    if (nest && nest->store.buffer->scope == kFragmentScope && nest->loops.size() <= 2) {
      run.push_back(each);
      inner.push_back(without_tests(*nest, needs));
    } else {
      end_run();
      result.push_back(separate_edges(each, step));
    }
  }
  end_run();
  return seq(std::move(result));
}

}  // namespace tilewright::gpu
