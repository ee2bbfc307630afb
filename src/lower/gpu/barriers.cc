#include <algorithm>
#include <map>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/gpu/ptx.h"
#include "tilewright/script/print.h"

namespace tilewright::gpu {
namespace {

using arith::Access;

/// Accesses, by their positions in the planner's list.
using Events = std::vector<size_t>;

/// A statement with its barriers.
struct Plan {
  Stmt stmt;
  Events head;  // What may happen before its first barrier.
  Events tail;  // What may happen after its last.
  bool may_wait = false;
  bool must_wait = false;
};

void append(Events& to, const Events& more) { to.insert(to.end(), more.begin(), more.end()); }

class Planner {
 public:
  Planner(Analyzer& analyzer, const Kernel& kernel, const SharedLayout& layout)
      : analyzer_(analyzer), kernel_(kernel), layout_(layout) {
    for (size_t i = 3; i-- > 0;) {
      const ThreadAxis& axis = kernel.block[i];
      if (!axis.var || is_int(axis.extent, 1)) continue;
      threads_.push_back(axis.var);
      varying_.insert(axis.var);
      place_.loops.push_back({axis.var, range(axis.extent)});
    }
  }

  bool has_one_thread() const { return threads_.empty(); }

  Plan plan(const Stmt& stmt) {
    if (!stmt) return {};
    return stmt.match(
        [&](const Seq& node) {
          Plan all;
          for (const Stmt& step : node.stmts) all = then(std::move(all), plan(step));
          return all;
        },
        [&](const For& node) { return plan_loop(node); },
        [&](const If& node) { return plan_branch(node); },
        [&](const While& node) {
          const Plan test = leaf(Evaluate{node.condition}, {});
          Plan body = plan(node.body);
          body = then(then(test, std::move(body)), test);
          repeat(body);
          if (body.may_wait) require_invariant(node.condition, node.body);
          body.stmt = While{node.condition, body.stmt};
          return optional(std::move(body));
        },
        [&](const Let& node) {
          if (varies(node.value)) varying_.insert(node.var);
          const Plan value = leaf(Evaluate{node.value}, {});
          Plan all = then(value, plan(node.body));
          all.stmt = Let{node.var, node.value, all.stmt};
          return all;
        },
        [&](const Allocate& node) {
          Plan body = plan(node.body);
          body.stmt = Allocate{node.buffer, body.stmt, node.annotations};
          return body;
        },
        [&](const auto&) {
          return is_barrier(stmt) ? Plan{stmt, {}, {}, true, true} : leaf(stmt, stmt);
        });
  }

 private:
  bool is_barrier(const Stmt& stmt) const {
    const auto* step = stmt.as<Evaluate>();
    if (!step) return false;
    const Call* call = as_intrinsic(step->value, "tvm_storage_sync");
    const auto* scope = call && !call->args.empty() ? call->args[0].as<StringImm>() : nullptr;
    return (scope && is_shared(scope->value)) ||
           identical(step->value, kernel_.barrier.as<Evaluate>()->value);
  }

  /// `result`, with the accesses of `source`.
  Plan leaf(const Stmt& source, Stmt result) {
    Plan plan{std::move(result)};
    for (Access& access : arith::collect_accesses(analyzer_, source)) {
      const Var& data = access.buffer->data;
      if (!layout_.contains(data) && !kernel_.exchanged.contains(data)) continue;
      access.loops.insert(access.loops.begin(), place_.loops.begin(), place_.loops.end());
      access.guards.insert(access.guards.begin(), place_.guards.begin(), place_.guards.end());
      // A value that was bound inside the kernel may differ from thread to thread.
      for (const Expr& index : access.indices) access.is_opaque |= uses_bound_value(index);
      plan.head.push_back(accesses_.size());
      accesses_.push_back(std::move(access));
      statements_.push_back(leaves_);
    }
    ++leaves_;
    plan.tail = plan.head;
    return plan;
  }

  bool uses_bound_value(const Expr& index) const {
    return std::ranges::any_of(vars_in(index), [&](const Var& var) {
      return varying_.contains(var) &&
             std::ranges::count(place_.loops, var, &arith::Iterator::var) == 0;
    });
  }

  bool races(size_t earlier, size_t later) {
    const Access& a = accesses_[earlier];
    const Access& b = accesses_[later];
    if (!a.is_write && !b.is_write) return false;
    const Var& data = a.buffer->data;
    if (data != b.buffer->data) {
      const auto x = layout_.find(data);
      const auto y = layout_.find(b.buffer->data);
      return x != layout_.end() && y != layout_.end() && x->second.begin < y->second.end &&
             y->second.begin < x->second.end;
    }
    if (kernel_.synchronized.contains(data)) return false;
    if (statements_[earlier] == statements_[later] && a.is_write && b.is_write && is_filling(a))
      return false;
    if (a.is_opaque || b.is_opaque || a.buffer->dtype != b.buffer->dtype) return true;
    const auto [known, is_new] = answers_.try_emplace(std::minmax(earlier, later));
    if (is_new) {
      const std::vector<Access> pair{a, b};
      known->second = !std::ranges::all_of(threads_, [&](const Var& thread) {
        return iterations_are_disjoint(analyzer_, pair, thread);
      });
    }
    return known->second;
  }

  /// Whether the store moves on with the loop that is being planned, as a cooperative copy does.
  bool is_filling(const Access& write) const {
    return write.is_opaque || !current_loop_ || uses(write.indices[0], current_loop_);
  }

  bool races(const Events& earlier, const Events& later) {
    return std::ranges::any_of(earlier, [&](size_t a) {
      return std::ranges::any_of(later, [&](size_t b) { return races(a, b); });
    });
  }

  Plan then(Plan first, Plan second) {
    if (races(first.tail, second.head))
      second = {seq({kernel_.barrier, second.stmt}), {}, std::move(second.tail), true, true};
    if (!first.must_wait) append(first.head, second.head);
    if (!second.must_wait) append(second.tail, first.tail);
    return {seq({first.stmt, second.stmt}), std::move(first.head), std::move(second.tail),
            first.may_wait || second.may_wait, first.must_wait || second.must_wait};
  }

  /// Makes it safe for the body to follow itself.
  void repeat(Plan& body) {
    if (races(body.tail, body.head))
      body = {seq({kernel_.barrier, body.stmt}), {}, std::move(body.tail), true, true};
  }

  static Plan optional(Plan plan) {
    plan.must_wait = false;
    return plan;
  }

  Plan plan_loop(const For& node) {
    if (varies(node.min)) varying_.insert(node.var);
    const bool runs = analyzer_.proves(gt(node.extent, 0));
    Plan body;
    {
      const Analyzer::Scope scope(analyzer_);
      analyzer_.bind(node);
      place_.loops.push_back({node.var, {node.min, node.extent}});
      body = plan(node.body);
      place_.loops.pop_back();
    }
    current_loop_ = node.var;
    repeat(body);
    current_loop_ = {};
    if (body.may_wait && varies(node.extent)) return plan(in_step(node));
    if (body.may_wait) require_no_divergent_jump(node.body);
    body.stmt = passes::with_body(node, body.stmt);
    return runs ? body : optional(std::move(body));
  }

  /// The loop with the same number of iterations in all threads, under a guard.
  Stmt in_step(const For& node) {
    const Var step(node.var.name(), kInt64);
    std::vector<arith::Iterator> threads;
    for (const arith::Iterator& outer : place_.loops) {
      if (varying_.contains(outer.var)) threads.push_back(outer);
    }
    const std::optional<Range> counts = relax(analyzer_, {node.extent, integer(1)}, threads);
    const Expr most =
        counts ? analyzer_.simplify(cast(kInt64, counts->min + counts->extent - 1)) : node.extent;
    require_invariant(most, node.body);
    return loop(
        step, most,
        guarded(lt(step, node.extent), substitute(node.body, {{node.var, node.min + step}})),
        node.kind);
  }

  Plan plan_under(const Expr& condition, const Stmt& stmt) {
    const size_t guards = place_.guards.size();
    if (!condition.reads_memory() && !uses_bound_value(condition) && analyzer_.is_exact(condition))
      place_.guards.push_back(condition);
    Plan result = plan(stmt);
    place_.guards.resize(guards);
    return result;
  }

  Plan plan_branch(const If& node) {
    const Plan test = leaf(Evaluate{node.condition}, {});
    Plan taken = then(test, plan_under(node.condition, node.then_case));
    const Plan other =
        node.else_case ? then(test, plan_under(logical_not(node.condition), node.else_case)) : test;
    if ((taken.may_wait || other.may_wait) && varies(node.condition)) {
      if (node.condition.reads_memory()) require_invariant(node.condition, node.then_case);
      return plan(
          seq({sunk(node.condition, node.then_case),
               node.else_case ? sunk(logical_not(node.condition), node.else_case) : Stmt()}));
    }
    append(taken.head, other.head);
    append(taken.tail, other.tail);
    return {If{node.condition, taken.stmt, other.stmt}, std::move(taken.head),
            std::move(taken.tail), taken.may_wait || other.may_wait,
            taken.must_wait && other.must_wait};
  }

  /// `stmt` under `condition`, with the test moved one level in, so that all threads get further.
  Stmt sunk(const Expr& condition, const Stmt& stmt) {
    const auto refuse = [&] {
      require_invariant(condition, stmt);
      return stmt;
    };
    return stmt.match(
        [&](const Seq& node) {
          std::vector<Stmt> steps;
          for (const Stmt& step : node.stmts) steps.push_back(guarded(condition, step));
          return seq(std::move(steps));
        },
        [&](const For& node) { return passes::with_body(node, guarded(condition, node.body)); },
        [&](const Allocate& node) -> Stmt {
          return Allocate{node.buffer, guarded(condition, node.body), node.annotations};
        },
        [&](const Let& node) -> Stmt {
          const bool is_safe = !node.value.reads_memory() || node.var.dtype().is_handle();
          const Expr value =
              is_safe ? node.value
                      : if_then_else(condition, node.value, constant(node.var.dtype(), 0));
          return Let{node.var, value, guarded(condition, node.body)};
        },
        [&](const If& node) {
          if (node.condition.reads_memory()) return refuse();
          return seq({guarded(logical_and(condition, node.condition), node.then_case),
                      node.else_case ? guarded(logical_and(condition, logical_not(node.condition)),
                                               node.else_case)
                                     : Stmt()});
        },
        [&](const auto&) { return is_barrier(stmt) ? stmt : refuse(); });
  }

  bool varies(const Expr& root) const {
    bool found = false;
    walk(root, [&](const Expr& expr) {
      if (as_intrinsic(expr, "tvm_thread_invariant")) return false;
      found = found || expr.as<Load>() || (expr.as<Call>() && expr.has_effects()) ||
              varying_.contains(Var::from(expr));
      return !found;
    });
    return found;
  }

  void require_invariant(const Expr& condition, const Stmt& body) const {
    if (!varies(condition)) return;
    Span span;
    for_each<Store>(body, [&](const Store& store) { span = span ? span : store.span; });
    fail_at(span, ErrorKind::kProgram,
            "this needs a barrier, but `{}` decides whether a thread gets here, and may differ "
            "between threads; if it does not, wrap it in `T.tvm_thread_invariant`",
            to_script(condition));
  }

  void require_no_divergent_jump(const Stmt& body) const {
    walk(body, [&](const Stmt& stmt) {
      const auto leaves = [](const Jump& jump) { return jump.kind != JumpKind::kThreadReturn; };
      if (stmt.as<If>() && passes::contains<Jump>(stmt, leaves))
        require_invariant(stmt.as<If>()->condition, body);
      return !stmt.as<For>() && !stmt.as<While>();
    });
  }

  Analyzer& analyzer_;
  const Kernel& kernel_;
  const SharedLayout& layout_;
  std::vector<Var> threads_;
  VarSet varying_;
  Access place_;  // The loops and guards round the statement that is being planned.
  Var current_loop_;
  std::vector<Access> accesses_;
  std::vector<size_t> statements_;  // The leaf that each access belongs to.
  size_t leaves_ = 0;
  std::map<std::pair<size_t, size_t>, bool> answers_;
};

}  // namespace

Stmt plan_barriers(Analyzer& analyzer, const Kernel& kernel, const SharedLayout& layout) {
  Planner planner(analyzer, kernel, layout);
  if (planner.has_one_thread() || (layout.empty() && kernel.exchanged.empty())) return kernel.body;
  return seq({planner.plan(kernel.body).stmt});
}

}  // namespace tilewright::gpu
