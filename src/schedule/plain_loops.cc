#include "tilewright/schedule/plain_loops.h"

#include <algorithm>

#include "tilewright/arith/accesses.h"
#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

/// A temporary gets no more elements than this from the loops round it.
constexpr int64_t kMaxExpandedSize = int64_t{1} << 27;
/// Bindings that use each other twice would otherwise double at each step.
constexpr int64_t kMaxSubstitutedNodes = 400;

template <class T>
bool contains(const Stmt& stmt) {
  bool found = false;
  for_each<T>(stmt, [&](const T&) { found = true; });
  return found;
}

VarSet storage_in(const Stmt& stmt) {
  VarSet found;
  for_each<Store>(stmt, [&](const Store& write) { found.insert(write.buffer->data); });
  for_each<Load>(stmt, [&](const Load& read) { found.insert(read.buffer->data); });
  for_each<Block>(stmt, [&](const Block& block) {
    for (const MatchBuffer& match : block.matches) found.insert(match.source.buffer->data);
  });
  return found;
}

/// Cuts a loop's body wherever no carried buffer is used on both sides.
std::vector<Stmt> runs_of(const Stmt& body, const std::vector<Buffer>& carried) {
  const std::vector<Stmt> parts = statements(body);
  std::unordered_map<Var, size_t> last_use;
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const Var& data : storage_in(parts[i])) last_use[data] = i;
  }
  std::vector<Stmt> runs;
  for (size_t i = 0, first = 0, last = 0; i < parts.size(); ++i) {
    const VarSet used = storage_in(parts[i]);
    for (const Buffer& buffer : carried) {
      if (used.contains(buffer->data)) last = std::max(last, last_use[buffer->data]);
    }
    if (last > i) continue;
    runs.push_back(seq({parts.data() + first, parts.data() + i + 1}));
    first = i + 1;
  }
  return runs;
}

class Distributor {
 public:
  Distributor(arith::Analyzer& analyzer, std::vector<Buffer>& temporaries)
      : analyzer_(analyzer), temporaries_(temporaries) {}

  Stmt split(const Stmt& stmt) {
    if (const auto* steps = stmt.as<Seq>()) return split_each(steps->stmts);
    if (has_block(stmt)) return stmt;
    if (const auto* loop = stmt.as<For>())
      return is_regular(*loop, loops_) ? split_loop(*loop) : stmt;
    if (const auto* let = stmt.as<Let>()) return split_binding(stmt, *let);
    if (const auto* branch = stmt.as<If>()) return split_branch(stmt, *branch);
    const auto* allocation = stmt.as<Allocate>();
    if (!allocation || !contains<For>(allocation->body) || !is_hoistable(allocation->buffer))
      return stmt;
    temporaries_.push_back(allocation->buffer);
    return split(allocation->body);
  }

 private:
  bool is_hoistable(const Buffer& buffer) const {
    const auto varies = [&](const Expr& extent) {
      return extent.reads_memory() ||
             std::ranges::any_of(loops_, [&](const For& loop) { return uses(extent, loop.var); });
    };
    return buffer->strides.empty() && std::ranges::none_of(buffer->shape, varies);
  }

  Stmt split_each(std::vector<Stmt> stmts) {
    std::vector<VarSet> used(stmts.size());
    std::ranges::transform(stmts, used.begin(), storage_in);
    const auto count = [&](const VarSet& storage, int change) {
      for (const Var& data : storage) users_outside_[data] += change;
    };
    for (const VarSet& storage : used) count(storage, 1);
    for (size_t i = 0; i < stmts.size(); ++i) {
      count(used[i], -1);
      stmts[i] = split(stmts[i]);
      count(used[i], 1);
    }
    for (const VarSet& storage : used) count(storage, -1);
    return seq(std::move(stmts));
  }

  Stmt split_binding(const Stmt& stmt, const Let& let) {
    const DType dtype = let.var.dtype();
    if (let.value.reads_memory() && contains<For>(let.body)) {
      const Buffer& kept =
          temporaries_.emplace_back(make_buffer(let.var.name(), dtype, {integer(1)}));
      return split(seq({store(kept, {integer(0)}, let.value),
                        substitute(let.body, {{let.var, load(kept, {integer(0)})}})}));
    }
    // An int32 wraps in a binding, and would not in a subscript.
    bool is_safe = dtype != kInt32 || let.value.as<Load>() || analyzer_.is_exact(let.value);
    int64_t nodes = 0;
    walk(let.value, [&](const Expr& expr) {
      if (const auto* read = expr.as<Load>()) {
        for_each<Store>(let.body, [&](const Store& write) {
          is_safe &= write.buffer != read->buffer || let.body.as<Store>();
        });
      }
      return ++nodes < kMaxSubstitutedNodes;
    });
    is_safe &= nodes < kMaxSubstitutedNodes;
    return is_safe ? split(substitute(let.body, {{let.var, let.value}})) : stmt;
  }

  /// Moves a condition inwards, and at last into the value that is stored.
  Stmt split_branch(const Stmt& stmt, const If& branch) {
    const auto& [condition, then_case, else_case] = branch;
    if (else_case) {
      const Stmt first = then_case.as<If>() ? split(then_case) : then_case;
      const Stmt second = else_case.as<If>() ? split(else_case) : else_case;
      const auto* a = first.as<Store>();
      const auto* b = second.as<Store>();
      const bool are_alike = a && b && a->buffer == b->buffer && !a->predicate && !b->predicate &&
                             identical(a->indices, b->indices);
      return are_alike ? store(a->buffer, a->indices, if_then_else(condition, a->value, b->value),
                               {}, a->span)
                       : stmt;
    }
    if (const auto* write = then_case.as<Store>()) {
      const std::optional<arith::Update> update = arith::match_update(then_case);
      if (!update || arith::accumulation(*write) != BinaryOp::kAdd || !is_in_bounds(*write))
        return stmt;
      const Expr term = if_then_else(condition, update->terms[0], update->identity[0]);
      return update->rebuild({write->buffer}, write->indices, {term});
    }
    if (condition.reads_memory()) return stmt;
    if (const auto* inner = then_case.as<If>();
        inner && !inner->else_case && !inner->condition.reads_memory())
      return split(If{logical_and(condition, inner->condition), inner->then_case});
    if (const auto* loop = then_case.as<For>(); loop && is_regular(*loop, loops_)) {
      For guarded_inside = *loop;
      guarded_inside.body = If{condition, loop->body};
      return split(guarded_inside);
    }
    if (!then_case.as<Seq>()) return stmt;
    std::vector<Stmt> parts = statements(then_case);
    for (Stmt& part : parts) part = If{condition, part};
    return split_each(std::move(parts));
  }

  bool is_in_bounds(const Store& write) {
    for (size_t axis = 0; axis < write.indices.size(); ++axis) {
      const Expr& index = write.indices[axis];
      if (index.dtype().is_vector() ||
          !analyzer_.proves(logical_and(ge(index, 0), lt(index, write.buffer->shape[axis]))))
        return false;
    }
    return !write.predicate;
  }

  Stmt split_loop(For loop) {
    if (!is_int(loop.min, 0)) {
      loop.body = substitute(loop.body, {{loop.var, loop.var + loop.min}});
      loop.min = constant(loop.var.dtype(), 0);
    }
    {
      const arith::Analyzer::Scope scope(analyzer_);
      analyzer_.bind(loop);
      loops_.push_back(loop);
      loop.body = split(loop.body);
      loops_.pop_back();
    }
    const std::vector<Buffer> carried = carried_buffers(analyzer_, loop);
    std::vector<Buffer> own;
    std::vector<Buffer> shared;
    for (const Buffer& buffer : carried)
      (is_private(buffer, loop) ? own : shared).push_back(buffer);
    // More storage is worth it if it frees the whole loop, or a nest inside it.
    const bool frees =
        shared.empty() || (contains<For>(loop.body) &&
                           runs_of(loop.body, shared).size() > runs_of(loop.body, carried).size());
    for (size_t i = 0; frees && i < own.size(); ++i) expand(own[i], loop);

    std::vector<Stmt> nests = runs_of(loop.body, frees ? shared : carried);
    for (Stmt& nest : nests) {
      loop.body = nest;
      nest = as_reductions(loop, temporaries_);
    }
    return seq(std::move(nests));
  }

  /// Whether each iteration has the temporary to itself, and could have its own.
  bool is_private(const Buffer& buffer, const For& loop) {
    const int64_t size = constant_size(buffer).value_or(1);
    if (std::ranges::count(temporaries_, buffer) == 0 || users_outside_[buffer->data] > 0 ||
        !buffer->strides.empty() ||
        as_int(loop.extent).value_or(1) > kMaxExpandedSize / std::max<int64_t>(size, 1))
      return false;
    return arith::reads_are_covered(
        analyzer_, arith::collect_accesses(analyzer_, loop, {&buffer, 1}), loop.var);
  }

  void expand(const Buffer& buffer, For& loop) {
    BufferFields fields = *buffer;
    const bool is_scalar = constant_size(buffer) == 1;
    if (is_scalar) fields.shape.clear();
    const bool has_size = analyzer_.proves(ge(loop.extent, 0));
    fields.shape.insert(fields.shape.begin(), has_size ? loop.extent : maximum(loop.extent, 0));
    fields.scope = "global";
    const Buffer expanded(std::move(fields));
    loop.body = redirect(loop.body, buffer, expanded, [&](std::vector<Expr> indices) {
      if (is_scalar) indices.clear();
      indices.insert(indices.begin(), loop.var);
      return indices;
    });
    std::ranges::replace(temporaries_, buffer, expanded);
  }

  arith::Analyzer& analyzer_;
  std::vector<Buffer>& temporaries_;
  std::vector<For> loops_;
  /// How many statements beside the one that is being split use each buffer's storage.
  std::unordered_map<Var, int> users_outside_;
};

}  // namespace

Stmt distribute_loops(arith::Analyzer& analyzer, const Stmt& body,
                      std::vector<Buffer>& temporaries) {
  return Distributor(analyzer, temporaries).split(body);
}

bool is_regular(const For& loop, const std::vector<For>& outer) {
  bool has_jump = false;
  walk(loop.body, [&](const Stmt& stmt) {
    has_jump |= stmt.as<Jump>() != nullptr;
    return !stmt.as<For>() && !stmt.as<While>();
  });
  const auto varies = [&](const Expr& bound) {
    return bound.reads_memory() ||
           std::ranges::any_of(outer, [&](const For& other) { return uses(bound, other.var); });
  };
  return loop.kind == LoopKind::kSerial && !loop.step && !has_jump && !varies(loop.min) &&
         !varies(loop.extent);
}

std::vector<Buffer> carried_buffers(arith::Analyzer& analyzer, const For& loop) {
  std::vector<Buffer> written;
  for_each<Store>(loop.body, [&](const Store& write) {
    if (std::ranges::count(written, write.buffer) == 0) written.push_back(write.buffer);
  });
  for_each<Allocate>(loop.body, [&](const Allocate& own) { std::erase(written, own.buffer); });
  std::erase_if(written, [&](const Buffer& buffer) {
    return arith::iterations_are_disjoint(
        analyzer, arith::collect_accesses(analyzer, loop, {&buffer, 1}), loop.var);
  });
  return written;
}

bool has_block(const Stmt& stmt) { return contains<Block>(stmt); }

bool mentions(const Stmt& stmt, const Buffer& buffer) {
  return storage_in(stmt).contains(buffer->data);
}

}  // namespace tilewright::schedule
