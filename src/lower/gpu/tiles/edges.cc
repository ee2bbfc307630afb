// Keeps the tests for a row's end and for a mask out of the steps of a loop that need none.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/pipeline.h"
#include "tilewright/lower/gpu/tiles/lowering.h"

namespace tilewright::gpu {
namespace {

Stmt under_loops(const TileNest& nest, Stmt body) {
  for (size_t i = nest.loops.size(); i-- > 0;)
    body = loop(nest.loops[i].var, nest.loops[i].range.extent, body);
  return body;
}

}  // namespace

std::vector<Stmt> TileLowering::pared(std::vector<Stmt> steps, const VarSet& fresh,
                                      bool is_in_loop) {
  std::unordered_map<Var, int> writers;
  for (const Stmt& step : steps)
    for_each<Store>(step, [&](const Store& write) { ++writers[write.buffer->data]; });
  std::optional<TileNest> before;
  for (size_t i = 0; i < steps.size(); ++i) {
    const std::optional<TileNest> last = std::exchange(before, as_nest(steps[i]));
    if (!before || !before->body.as<Store>()) continue;
    const TileNest& nest = *before;
    Store write = nest.store;
    const Var& data = write.buffer->data;
    if (write.buffer->scope != kFragmentScope || !fresh.contains(data)) continue;
    if (is_in_loop && uses_warpgroups() && nest.loops.size() == 3 && writers[data] == 2 && last &&
        last->body.as<Store>() && last->store.buffer == write.buffer &&
        is_cleared(last->store.value)) {
      overwritten_.insert(data);
      steps[i - 1] = no_op();
    }
    // An element that is passed over would keep its register busy, though nothing may read it.
    if (!nest.guard || writers[data] > 1 || mentions(Evaluate{write.value}, data)) continue;
    bool is_harmless = !write.value.has_effects();
    for_each<Load>(write.value,
                   [&](const Load& read) { is_harmless &= read.buffer->scope == kFragmentScope; });
    if (!is_harmless)
      write.value = if_then_else(nest.guard, write.value, constant(write.value.dtype(), 0));
    steps[i] = under_loops(nest, write);
  }
  std::erase_if(steps, is_no_op);
  return steps;
}

Stmt TileLowering::without_tests(const TileNest& nest, std::vector<Expr>& needs) {
  const Analyzer::Scope scope(analyzer_);
  for (const arith::Iterator& each : nest.loops) analyzer_.bind(each.var, each.range);
  const auto can_assume = [&](const Expr& condition) {
    Expr corner = logical_and(conjunction(conjuncts(condition)), boolean(true));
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
  return under_loops(nest,
                     nest.guard && !can_assume(nest.guard) ? guarded(nest.guard, body) : body);
}

Stmt TileLowering::separate_edges(const Stmt& stmt, const Var& step, VarSet fresh) {
  if (const auto* allocate = stmt.as<Allocate>()) {
    fresh.insert(allocate->buffer->data);
    return Allocate{allocate->buffer, separate_edges(allocate->body, step, std::move(fresh)),
                    allocate->annotations};
  }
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
    if (pays) branched_.merge(written_by(seq(run)));
    run = inner = {};
    needs.clear();
  };
  for (const Stmt& each : pared(statements(stmt), fresh, bool(step))) {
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
