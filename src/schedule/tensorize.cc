// Replaces the body of a block by an intrinsic whose description it matches.
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/intrinsic.h"
#include "tilewright/schedule/legality.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

/// The expressions and statements that a node holds directly.
struct Children : Visitor {
  template <class Node>
  explicit Children(const Node& node) {
    descend(node);
  }
  using Visitor::visit;
  void visit(const Expr& expr) override { exprs.push_back(expr); }
  void visit(const Stmt& stmt) override { stmts.push_back(stmt); }

  std::vector<Expr> exprs;
  std::vector<Stmt> stmts;
};

/// A function's root block, with any axes that it has put at their bindings.
Block root_of(const PrimFunc& func) {
  const auto* root = func->body.as<Block>();
  if (!root) return {.body = func->body};
  // A description may name a block of its own under the implicit root.
  if (const auto* inner = root->body.as<Block>();
      inner && inner->name == "root" && root->allocations.empty())
    root = inner;
  Block block = substitute_inside(*root, binding_map(*root));
  block.iters.clear();
  return block;
}

/// Walks a program and a description side by side. Each buffer of the description must stand for
/// one tile of a buffer of the program.
class Matcher {
 public:
  struct Tile {
    Buffer buffer;
    std::vector<Expr> origin;
    bool is_written = false;
  };

  Matcher(const BlockAt& block, Text name)
      : block_(block), name_(name), analyzer_(block.context()) {
    analyzer_.keep_unit_variables(true);
    bind_axes(analyzer_, *block);
  }

  void match(const Stmt& ours, const Stmt& theirs) {
    if (!ours && !theirs) return;
    if (!ours || !theirs || ours.node()->tag != theirs.node()->tag)
      differ("the statements are of different kinds");
    if (const auto* a = ours.as<For>()) return match_loops(*a, *theirs.as<For>());
    if (const auto* a = ours.as<Block>()) return match_blocks(*a, *theirs.as<Block>());
    if (const auto* a = ours.as<Store>()) {
      match_access(*a, *theirs.as<Store>()).is_written = true;
      return match(a->value, theirs.as<Store>()->value);
    }
    if (const auto* a = ours.as<Let>()) {
      define(a->var, theirs.as<Let>()->var);
    } else if (!ours.as<Seq>() && !ours.as<If>() && !ours.as<Evaluate>()) {
      differ("only loops, blocks, stores, bindings, conditions and calls can be matched");
    }
    match_children(Children(ours), Children(theirs));
  }

  std::unordered_map<Buffer, Tile> tiles;
  VarMap values;  // What the description's variables are in the program.

 private:
  [[noreturn]] void differ(std::string_view how) const {
    refuse("{} does not match `{}`: {}", block_, name_, how);
  }
  [[noreturn]] void differ(const Expr& ours, const Expr& theirs) const {
    refuse("{} does not match `{}`: it has {} where that has {}", block_, name_, ours, theirs);
  }

  void define(const Var& ours, const Var& theirs) {
    values[theirs] = ours;
    inner_.insert(ours);
  }

  /// The program's reading of an integer of the description, in the program's own types.
  Expr translate(const Expr& theirs) const {
    return rewrite(theirs, [&](const Expr& node) {
      const auto found = values.find(Var::from(node));
      return found == values.end() ? node : found->second;
    });
  }

  void match_children(const Children& ours, const Children& theirs) {
    if (ours.exprs.size() != theirs.exprs.size() || ours.stmts.size() != theirs.stmts.size())
      differ("a statement or call has a different number of parts");
    for (size_t i = 0; i < ours.exprs.size(); ++i) match(ours.exprs[i], theirs.exprs[i]);
    for (size_t i = 0; i < ours.stmts.size(); ++i) match(ours.stmts[i], theirs.stmts[i]);
  }

  void match_index(const Expr& ours, const Expr& theirs) {
    // A size that the description leaves open takes the first value that it meets.
    if (theirs.as<Variable>() && !uses_any(ours, inner_)) values.emplace(Var::from(theirs), ours);
    if (!analyzer_.proves_equal(ours, translate(theirs))) differ(ours, theirs);
  }

  void match(const Expr& ours, const Expr& theirs) {
    if (!ours || !theirs) {
      if (ours || theirs) differ("only one of them has a predicate");
      return;
    }
    const bool are_indices = ours.dtype().is_index() && theirs.dtype().is_index() &&
                             !ours.dtype().is_vector() && !theirs.dtype().is_vector();
    if (are_indices && !ours.reads_memory() && !theirs.reads_memory())
      return match_index(ours, theirs);
    if (ours.dtype() != theirs.dtype() || ours.node()->tag != theirs.node()->tag)
      differ(ours, theirs);
    if (const auto* a = ours.as<Load>()) {
      match_access(*a, *theirs.as<Load>());
      return;
    }
    const bool is_same_node =
        ours.match([&](const Binary& a) { return a.op == theirs.as<Binary>()->op; },
                   [&](const Call& a) {
                     return a.op == theirs.as<Call>()->op && a.name == theirs.as<Call>()->name;
                   },
                   [&](const Shuffle& a) { return a.indices == theirs.as<Shuffle>()->indices; },
                   [&](const auto&) {
                     return !Children(ours).exprs.empty() || identical(ours, translate(theirs));
                   });
    if (!is_same_node) differ(ours, theirs);
    match_children(Children(ours), Children(theirs));
  }

  template <class Access>
  Tile& match_access(const Access& ours, const Access& theirs) {
    const Buffer& buffer = ours.buffer;
    if (buffer->dtype != theirs.buffer->dtype || buffer->scope != theirs.buffer->scope ||
        ours.indices.size() < theirs.indices.size()) {
      refuse("{} does not match `{}`: {} lacks the type, scope or rank of {}", block_, name_,
             buffer, theirs.buffer);
    }
    match(ours.predicate, theirs.predicate);
    std::vector<Expr> origin = ours.indices;
    const size_t leading = origin.size() - theirs.indices.size();
    for (size_t i = 0; i < origin.size(); ++i) {
      if (origin[i].dtype().is_vector() ||
          (i >= leading && theirs.indices[i - leading].dtype().is_vector()))
        differ("vector accesses cannot be matched");
      if (i >= leading)
        origin[i] = cast(origin[i].dtype(), origin[i] - translate(theirs.indices[i - leading]));
      origin[i] = analyzer_.simplify(origin[i]);
      if (uses_any(origin[i], inner_))
        differ(ours.indices[i], i >= leading ? theirs.indices[i - leading] : integer(0));
    }
    Tile& tile = tiles.try_emplace(theirs.buffer, Tile{buffer, origin}).first->second;
    if (tile.buffer != buffer || !std::ranges::equal(tile.origin, origin, [&](auto& a, auto& b) {
          return identical(a, b) || analyzer_.proves_equal(a, b);
        })) {
      refuse("{} does not match `{}`: {} would stand for more than one tile", block_, name_,
             theirs.buffer);
    }
    return tile;
  }

  void match_annotations(Attributes ours, const Attributes& theirs) const {
    // What a search notes on a block says nothing about what it computes.
    std::erase_if(ours, [&](const auto& entry) {
      return entry.first.starts_with("meta_schedule.") && !theirs.contains(entry.first);
    });
    const auto same = [](auto& a, auto& b) {
      return a.first == b.first && structural_equal(a.second, b.second);
    };
    if (!std::ranges::equal(ours, theirs, same)) differ("the annotations differ");
  }

  void match_loops(const For& ours, const For& theirs) {
    if (ours.kind != theirs.kind || ours.thread != theirs.thread)
      differ("the loops are of different kinds");
    match_annotations(ours.annotations, theirs.annotations);
    match_index(ours.min, theirs.min);
    match_index(ours.extent, theirs.extent);
    match(ours.step, theirs.step);
    define(ours.var, theirs.var);
    analyzer_.bind(ours);
    match(ours.body, theirs.body);
  }

  /// Blocks are compared by what their axes are bound to, so a unit axis may be on one side only.
  void match_blocks(const Block& ours, const Block& theirs) {
    if (!ours.allocations.empty() || !ours.matches.empty() || !theirs.allocations.empty() ||
        !theirs.matches.empty()) {
      differ("an inner block has buffers of its own");
    }
    match_annotations(ours.annotations, theirs.annotations);
    match(ours.predicate, theirs.predicate);
    const auto moving = [](std::vector<IterVar> iters) {
      std::erase_if(iters, [](const IterVar& iter) { return is_int(iter.domain.extent, 1); });
      return iters;
    };
    const std::vector<IterVar> a = moving(ours.iters);
    const std::vector<IterVar> b = moving(theirs.iters);
    if (!std::ranges::equal(a, b, {}, &IterVar::kind, &IterVar::kind))
      differ("the inner blocks have different kinds of axes");
    for (size_t i = 0; ours.init && i < a.size(); ++i) {
      if (a[i].kind == IterKind::kReduce)
        match_index(a[i].binding - a[i].domain.min, b[i].binding - b[i].domain.min);
    }
    const auto at_bindings = [](const Block& block) {
      VarMap bound = binding_map(block);
      for (const IterVar& iter : block.iters) {
        if (is_int(iter.domain.extent, 1)) bound[iter.var] = iter.domain.min;
      }
      return substitute_inside(block, bound);
    };
    const Block x = at_bindings(ours);
    const Block y = at_bindings(theirs);
    match(x.init, y.init);
    match(x.body, y.body);
  }

  const BlockAt& block_;
  Text name_;
  Analyzer analyzer_;
  VarSet inner_;
};

/// The view through which an implementation's parameter sees its tile.
MatchBuffer view_of(const BlockAt& block, const Matcher::Tile& tile, const Buffer& parameter,
                    std::vector<Expr> shape) {
  MatchBuffer match{parameter, point_region(tile.buffer, tile.origin)};
  const size_t leading = tile.origin.size() - shape.size();
  const std::vector<Expr> strides = strides_of(tile.buffer);
  Analyzer analyzer = block.context();
  for (size_t i = 0; i < shape.size(); ++i) {
    Range& span = match.source.ranges[leading + i];
    span.extent = cast(span.min.dtype(), shape[i]);
    if (!parameter->strides.empty() && parameter->strides[i].as<IntImm>() &&
        !analyzer.proves_equal(parameter->strides[i], strides[leading + i])) {
      refuse("the intrinsic needs a stride of {} on axis {} of {}, which has {}",
             parameter->strides[i], leading + i, tile.buffer, strides[leading + i]);
    }
  }
  return match;
}

}  // namespace

void tensorize(State& state, const Place& target, Text name, bool preserve_unit_iters) {
  const std::optional<TensorIntrin> intrinsic = find_intrinsic(name);
  if (!intrinsic) refuse_lookup("no intrinsic is registered as `{}`", name);
  Draft draft(target.func);
  const Id id = target.stmt().as<For>() ? blockize_loop(draft, {target}, preserve_unit_iters)
                                        : target.stmt().as<Block>()->id;
  const BlockAt block = locate(draft.func(), id);
  if (!block->matches.empty() || !block->allocations.empty())
    refuse("{} has buffers of its own", block);
  Matcher matcher(block, name);
  matcher.match(block->body, root_of(intrinsic->desc).body);

  Block impl = root_of(intrinsic->impl);
  std::vector<MatchBuffer> views;
  VarMap fresh;
  for (size_t i = 0; i < intrinsic->desc->params.size(); ++i) {
    const Buffer& described = intrinsic->desc->params[i].buffer;
    const auto found = matcher.tiles.find(described);
    if (found == matcher.tiles.end())
      refuse("the description of `{}` does not use {}", name, described);
    for (const auto& [other, tile] : matcher.tiles) {
      if (other != described && tile.is_written && tile.buffer == found->second.buffer) {
        refuse("{} would be both {} and {} of `{}`, and one of those is written", tile.buffer,
               described, other, name);
      }
    }
    views.push_back(view_of(block, found->second, intrinsic->impl->params[i].buffer,
                            substitute_all(described->shape, matcher.values)));
  }
  for (const Var& symbol : symbols_of(intrinsic->impl)) fresh[symbol] = renamed(symbol);
  impl.matches.insert(impl.matches.begin(), views.begin(), views.end());
  impl.reads.clear();
  impl.writes.clear();
  const Stmt copy = clone(impl, fresh);
  draft.edit(block, [&](Block& edited) {
    const Block& parts = *copy.as<Block>();
    edited.body = parts.body;
    edited.matches = parts.matches;
    edited.allocations = parts.allocations;
    edited.annotations.insert(parts.annotations.begin(), parts.annotations.end());
  });
  draft.commit(state);
}

}  // namespace tilewright::schedule
