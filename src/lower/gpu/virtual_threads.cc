#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"

namespace tilewright::gpu {
namespace {

/// Moves one loop of virtual threads in, to the statements that depend on it.
class Interleaver {
 public:
  explicit Interleaver(const For& loop) : loop_(loop), varying_{loop.var} {
    VarSet own;
    for_each<Allocate>(loop.body, [&](const Allocate& node) {
      if (is_private(node.buffer->scope)) own.insert(node.buffer->data);
    });
    for (size_t known = 0; known != varying_.size();) {
      known = varying_.size();
      taint(loop.body, false, own);
    }
  }

  /// Whether the virtual threads keep their results apart in what they share.
  bool is_possible(Analyzer& analyzer, const Stmt& whole) const {
    if (!as_int(loop_.extent) || passes::contains<Jump>(loop_.body)) return false;
    for (auto& [buffer, accesses] : passes::accesses_by_buffer(analyzer, whole)) {
      if (varying_.contains(buffer->data) || !written_.contains(buffer->data)) continue;
      if (is_shared(buffer->scope))
        std::erase_if(accesses, [](auto& access) { return !access.is_write; });
      const auto is_apart = [&](const arith::Access& access) {
        return !access.is_write || uses(access.indices[0], loop_.var);
      };
      if (is_global(buffer->scope) ? !std::ranges::all_of(accesses, is_apart)
                                   : !iterations_are_disjoint(analyzer, accesses, loop_.var))
        return false;
    }
    return true;
  }

  Stmt spread(const Stmt& stmt) {
    if (!stmt || !varies(stmt)) return stmt;
    return stmt.match(
        [&](const Seq& node) {
          std::vector<Stmt> steps;
          for (const Stmt& step : node.stmts) steps.push_back(spread(step));
          return seq(std::move(steps));
        },
        [&](const For& node) {
          const bool stays =
              node.kind == LoopKind::kVectorized || varies(node.min) || varies(node.extent);
          return stays ? repeated(stmt) : passes::with_body(node, spread(node.body));
        },
        [&](const If& node) -> Stmt {
          if (varies(node.condition) || node.condition.reads_memory()) return repeated(stmt);
          return If{node.condition, spread(node.then_case), spread(node.else_case)};
        },
        [&](const Allocate& node) -> Stmt {
          if (!varying_.contains(node.buffer->data))
            return Allocate{node.buffer, spread(node.body)};
          BufferFields all = *node.buffer;
          all.shape[0] = all.shape[0] * loop_.extent;
          const Buffer copies =
              copies_.emplace(node.buffer->data, Copies{Buffer(std::move(all)), node.buffer})
                  .first->second.all;
          return Allocate{copies, spread(node.body)};
        },
        [&](const auto&) { return repeated(stmt); });
  }

 private:
  struct Copies {
    Buffer all;
    Buffer one;
  };

  bool varies(const Stmt& stmt) const {
    return std::ranges::any_of(varying_, [&](const Var& var) { return mentions(stmt, var); });
  }
  bool varies(const Expr& expr) const { return varies(Stmt(Evaluate{expr})); }

  void taint(const Stmt& root, bool is_varying, const VarSet& own) {
    walk(root, [&](const Stmt& stmt) {
      const auto under = [&](bool decides, const Stmt& body) {
        if (body) taint(body, is_varying || decides, own);
        return false;
      };
      const auto writes = [&](const Var& data) {
        (own.contains(data) ? varying_ : written_).insert(data);
      };
      return stmt.match(
          [&](const For& node) {
            return under(varies(node.min) || varies(node.extent), node.body);
          },
          [&](const While& node) { return under(varies(node.condition), node.body); },
          [&](const Let& node) { return under(varies(node.value), node.body); },
          [&](const If& node) {
            under(varies(node.condition), node.then_case);
            return under(varies(node.condition), node.else_case);
          },
          [&](const Store& node) {
            if (is_varying || varies(stmt)) writes(node.buffer->data);
            return false;
          },
          [&](const Evaluate&) {
            if (!is_varying && !varies(stmt)) return false;
            for (const Var& var : free_variables(stmt)) {
              if (own.contains(var)) writes(var);
            }
            return false;
          },
          [](const auto&) { return true; });
    });
  }

  /// `stmt` once for each virtual thread, each on its own copy of the private buffers.
  Stmt repeated(const Stmt& stmt) const {
    const Var thread(loop_.var.name(), kInt64);
    const auto moved = [&](const Expr& index, const Copies& copies) {
      return passes::shifted(index, thread * copies.one->shape[0]);
    };
    Stmt body = rewrite(substitute(stmt, {{loop_.var, thread}}), [&](const Expr& expr) -> Expr {
      if (const Call* call = as_call(expr, Op::kAccessPtr)) {
        const auto found = copies_.find(Var::from(call->args[1]));
        if (found == copies_.end()) return expr;
        Call shifted = *call;
        shifted.args[2] = moved(cast(kInt64, call->args[2]), found->second);
        return {kHandle, std::move(shifted)};
      }
      const auto* read = expr.as<Load>();
      const auto found = read ? copies_.find(read->buffer->data) : copies_.end();
      if (found == copies_.end()) return expr;
      return load(found->second.all, {moved(read->indices[0], found->second)}, read->predicate,
                  read->span);
    });
    body = rewrite(body, [&](const Stmt& step) -> Stmt {
      const auto* write = step.as<Store>();
      const auto found = write ? copies_.find(write->buffer->data) : copies_.end();
      if (found == copies_.end()) return step;
      return Store{found->second.all,
                   {moved(write->indices[0], found->second)},
                   write->value,
                   write->predicate,
                   write->span};
    });
    return loop(thread, loop_.extent, body, LoopKind::kUnrolled);
  }

  const For& loop_;
  VarSet varying_;  // The loop's variable, and the private buffers that depend on it.
  VarSet written_;  // The other buffers that do.
  std::unordered_map<Var, Copies> copies_;
};

class Finder : public passes::ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Stmt mutate(const Stmt& stmt) override {
    Stmt result = ScopedMutator::mutate(stmt);
    const auto* loop = result.as<For>();
    if (!loop || !is_virtual(*loop)) return result;
    if (is_int(loop->extent, 1)) return substitute(loop->body, {{loop->var, loop->min}});
    Interleaver interleaver(*loop);
    if (interleaver.is_possible(analyzer_, result)) return interleaver.spread(loop->body);
    return passes::with_kind(*loop, LoopKind::kSerial);
  }
};

}  // namespace

Stmt interleave_virtual_threads(Analyzer& analyzer, const Stmt& body) {
  return passes::contains<For>(body, is_virtual) ? Finder(analyzer).mutate(body) : body;
}

}  // namespace tilewright::gpu
