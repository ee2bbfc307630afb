// Analyses plain loops into blocks.
#include <algorithm>
#include <map>

#include "tilewright/arith/block_regions.h"
#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/plain_loops.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

/// Whether all that the statement does is seen in its loads and stores, and it runs to its end.
bool is_analysable(const Stmt& body) {
  bool is_plain = true;
  walk(body, [&](const Stmt& stmt) {
    const auto* jump = stmt.as<Jump>();
    const bool leaves = jump && jump->kind != JumpKind::kBreak && jump->kind != JumpKind::kContinue;
    is_plain &= !leaves && !stmt.as<Declare>() && !stmt.as<Attr>() && !stmt.as<Evaluate>();
    if (stmt.as<For>()) for_each<Assert>(stmt, [&](const Assert&) { is_plain = false; });
    return is_plain;
  });
  walk(body, [&](const Expr& expr) {
    is_plain &= !expr.has_effects() && !expr.dtype().is_handle();
    return is_plain;
  });
  return is_plain;
}

bool has_loose_store(const Stmt& body) {
  bool found = false;
  walk(body, [&](const Stmt& stmt) {
    found |= stmt.as<Store>() != nullptr;
    return !found && !stmt.as<Block>();
  });
  return found;
}

/// Regular loops directly inside each other, and what is in the last.
struct Nest {
  Nest(Stmt stmt, std::vector<For> outer) : body(std::move(stmt)) {
    for (const For* loop = nullptr; (loop = body.as<For>()) && is_regular(*loop, outer);) {
      outer.push_back(loops.emplace_back(*loop));
      body = loops.back().body;
    }
  }

  const For* find(const Expr& index) const {
    const auto found = std::ranges::find(loops, Var::from(index), &For::var);
    return found == loops.end() ? nullptr : &*found;
  }

  std::vector<For> loops;
  Stmt body;
};

/// The store, if the statement folds terms that do not read its buffer into one element.
const Store* as_reduction(const Stmt& stmt) {
  const auto* write = stmt.as<Store>();
  const std::optional<arith::Update> update = write ? arith::match_update(stmt) : std::nullopt;
  if (!update || mentions(Evaluate{update->terms[0]}, write->buffer)) return nullptr;
  return std::ranges::none_of(write->indices, &Expr::reads_memory) ? write : nullptr;
}

bool is_indexed_by(const Store& write, const Var& var) {
  return std::ranges::any_of(write.indices, [&](const Expr& index) { return uses(index, var); });
}

Stmt under(std::vector<For> loops, Stmt body) {
  for (; !loops.empty(); loops.pop_back()) {
    loops.back().body = body;
    body = loops.back();
  }
  return body;
}

class BlockMaker {
 public:
  BlockMaker(arith::Analyzer& analyzer, Block& root)
      : analyzer_(analyzer), temporaries_(root.allocations) {
    for_each<Block>(root.body, [&](const Block& block) { ++names_[block.name]; });
  }

  Stmt convert(const Stmt& stmt) {
    std::vector<Stmt> parts = statements(stmt);
    std::vector<Stmt> inits(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) inits[i] = take_init(parts, i);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i] || has_block(parts[i]) || !has_loose_store(parts[i])) continue;
      const Stmt apart = inits[i] ? Stmt() : sum_apart(parts[i]);
      parts[i] = apart ? apart : convert_one(parts[i], inits[i]);
    }
    return seq(std::move(parts));
  }

 private:
  /// What is known of a loop round the statement that is being converted.
  struct Level {
    Var fresh;  // Distributing has left several loops with one variable.
    std::vector<Buffer> carried;
    bool must_stay = false;
  };

  /// Removes the earlier nest that sets exactly the elements into which `parts[at]` reduces.
  Stmt take_init(std::vector<Stmt>& parts, size_t at) {
    const Nest sum(parts[at], loops_);
    const Store* update = as_reduction(sum.body);
    if (!update) return {};
    size_t before = at;
    while (before > 0 && !(parts[before - 1] && mentions(parts[before - 1], update->buffer)))
      --before;
    if (before-- == 0) return {};
    const Nest start(parts[before], loops_);
    const auto* first = start.body.as<Store>();
    if (!first || first->buffer != update->buffer || first->predicate || update->predicate ||
        mentions(Evaluate{first->value}, first->buffer) ||
        (first->value.reads_memory() && before + 1 != at))
      return {};

    VarMap renamed;
    VarSet spatial;
    for (size_t axis = 0; axis < first->indices.size(); ++axis) {
      const For* a = start.find(first->indices[axis]);
      const For* b = sum.find(update->indices[axis]);
      const bool are_paired = a && b && analyzer_.proves_equal(a->extent, b->extent) &&
                              renamed.emplace(a->var, b->var).second &&
                              spatial.insert(b->var).second;
      if (!are_paired && !(as_int(first->indices[axis]) &&
                           as_int(first->indices[axis]) == as_int(update->indices[axis])))
        return {};
    }
    // An init runs with the first term, so there has to be one.
    const auto has_terms = [&](const For& loop) {
      return spatial.contains(loop.var) || analyzer_.proves(gt(loop.extent, 0));
    };
    if (!loops_.empty() || renamed.size() != start.loops.size() ||
        spatial.size() == sum.loops.size() || !std::ranges::all_of(sum.loops, has_terms))
      return {};
    parts[before] = {};
    return store(update->buffer, update->indices, substitute(first->value, renamed), {},
                 first->span);
  }

  /// A reduction that goes on from what its buffer holds becomes one from the identity, which can
  /// be kept in registers, and a block that joins the two. Null for any other statement.
  Stmt sum_apart(const Stmt& stmt) {
    const Nest sum(stmt, loops_);
    const Store* write = as_reduction(sum.body);
    if (!write || write->predicate || write->value.dtype().is_vector() || !loops_.empty())
      return {};
    std::vector<For> spatial;
    std::vector<Expr> shape;
    std::vector<Expr> at;
    Expr has_terms;
    double elements = 1;
    for (const For& loop : sum.loops) {
      if (is_indexed_by(*write, loop.var)) {
        spatial.push_back(loop);
        shape.push_back(analyzer_.proves(ge(loop.extent, 0)) ? loop.extent
                                                             : maximum(loop.extent, 0));
        at.push_back(loop.var);
        elements *= static_cast<double>(as_int(loop.extent).value_or(1));
      } else if (!analyzer_.proves(gt(loop.extent, 0))) {
        has_terms = logical_and(has_terms, gt(loop.extent, 0));
      }
    }
    const std::optional<int64_t> room = constant_size(write->buffer);
    if (spatial.size() == sum.loops.size() || (room && elements > static_cast<double>(*room)))
      return {};
    if (spatial.empty()) shape = {integer(1)}, at = {integer(0)};

    const arith::Update update = *arith::match_update(sum.body);
    const Buffer& part = temporaries_.emplace_back(
        make_buffer(std::string(write->buffer->name) + "_part", write->buffer->dtype, shape));
    const Stmt terms = convert_one(under(sum.loops, update.rebuild({part}, at, update.terms)),
                                   store(part, at, update.identity[0]));
    const Expr total =
        has_terms ? if_then_else(has_terms, load(part, at), update.identity[0]) : load(part, at);
    return seq(
        {terms, convert_one(
                    under(spatial, update.rebuild({write->buffer}, write->indices, {total})), {})});
  }

  Stmt convert_one(const Stmt& stmt, const Stmt& init) {
    const auto* found = stmt.as<For>();
    if (!found || !is_regular(*found, loops_) || !is_int(found->min, 0))
      return block_of(stmt, init);
    For loop = *found;
    levels_.push_back({Var(loop.var.name(), loop.var.dtype()), carried_buffers(analyzer_, loop)});
    loops_.push_back(loop);
    const arith::Analyzer::Scope scope(analyzer_);
    analyzer_.bind(loop);
    loop.body = loop.body.as<Seq>() ? convert(loop.body) : convert_one(loop.body, init);
    loop.var = levels_.back().fresh;
    if (levels_.back().must_stay)
      loop.annotations[kCarriesDependence] = {string_constant(levels_.back().carried[0]->name)};
    levels_.pop_back();
    loops_.pop_back();
    return loop;
  }

  Stmt block_of(const Stmt& body, const Stmt& init) {
    Block block{.name = name_for(body)};
    const Store* update = as_reduction(body);
    bool is_alone = true;  // Under the loops from here inwards.
    VarMap axes;
    for (size_t i = loops_.size(); i-- > 0;) {
      const For& loop = loops_[i];
      is_alone &= !loop.body.as<Seq>();
      const IterKind kind = update && is_alone && !is_indexed_by(*update, loop.var)
                                ? IterKind::kReduce
                            : levels_[i].carried.empty() ? IterKind::kSpatial
                                                         : IterKind::kOpaque;
      levels_[i].must_stay |= kind == IterKind::kOpaque;
      const Var axis("v_" + loop.var.name(), loop.var.dtype());
      axes[loop.var] = axis;
      block.iters.insert(block.iters.begin(), {axis, range(loop.extent), kind, levels_[i].fresh});
    }
    block.body = substitute(body, axes);
    if (init) block.init = substitute(init, axes);
    return arith::with_inferred_regions(std::move(block));
  }

  /// That of the last buffer that it writes.
  std::string name_for(const Stmt& body) {
    std::string name = "block";
    for_each<Store>(body, [&](const Store& write) { name = write.buffer->name; });
    std::string unique = name;
    for (int n = 1; names_[unique]++ > 0; ++n) unique = fmt::format("{}_{}", name, n);
    return unique;
  }

  arith::Analyzer& analyzer_;
  std::vector<Buffer>& temporaries_;
  std::vector<For> loops_;
  std::vector<Level> levels_;
  std::map<std::string, int> names_{{"root", 1}};
};

const Block* root_of(const PrimFunc& func) {
  const auto* root = func->body.as<Block>();
  return root && root->iters.empty() && root->matches.empty() ? root : nullptr;
}

}  // namespace

bool has_plain_loops(const PrimFunc& func) {
  const Stmt& body = root_of(func) ? root_of(func)->body : func->body;
  return has_loose_store(body) && is_analysable(body);
}

void make_blocks(State& state, Text func_name) {
  const auto found = state.module().functions.find(func_name);
  if (found == state.module().functions.end())
    refuse_lookup("there is no function named `{}`", func_name);
  const PrimFunc func = found->second;
  Block root = root_of(func) ? *root_of(func) : Block{.name = "root", .body = func->body};
  if (!has_loose_store(root.body)) return;
  if (!is_analysable(root.body))
    refuse(
        "`{}` has a call with effects, an address, a view, a hint, a return or an assertion in a "
        "loop",
        func_name);
  arith::Analyzer analyzer(func);
  root.body = distribute_loops(analyzer, root.body, root.allocations);
  root.body = BlockMaker(analyzer, root).convert(root.body);
  state.commit(func, with_body(func, std::move(root)));
}

}  // namespace tilewright::schedule
