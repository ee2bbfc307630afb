// Stages whose buffers are indexed by a block's own axes.
#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/cache.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

std::vector<IterVar> axes_in(const Block& block, const std::vector<Expr>& exprs) {
  std::vector<IterVar> axes = block.iters;
  std::erase_if(axes, [&](const IterVar& iter) { return !uses_in_any(exprs, iter.var); });
  return axes;
}

/// Where `indices` are inside `buffer`. The block itself may have read them only under a condition.
Expr in_bounds(const Buffer& buffer, const std::vector<Expr>& indices) {
  Expr condition;
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i].reads_memory()) refuse("an index of {} depends on data", buffer);
    condition =
        logical_and(condition, logical_and(le(0, indices[i]), lt(indices[i], buffer->shape[i])));
  }
  return condition;
}

/// The indices of the first of the places at which a plain store reads a buffer.
std::vector<Expr> first_read(const BlockAt& block, const Buffer& buffer) {
  std::optional<std::vector<Expr>> first;
  for_each<Load>(block->body, [&](const Load& read) {
    if (!first && read.buffer == buffer && !read.predicate) first = read.indices;
  });
  const bool is_plain = first && block->body.as<Store>() &&
                        !block->body.as<Store>()->value.dtype().is_vector() &&
                        !touches_of(block.stmt()).hides(buffer);
  return is_plain ? *first : only_indices(block, buffer);
}

/// One access of a block that is to go through `copy`, at `inner`, in place of `buffer` at `outer`.
struct Detour {
  Detour(const BlockAt& at, BufferIndex index, bool takes_first = false)
      : block(at),
        flow(at.scope()),
        is_write(index.is_write),
        buffer(region_at(at, index).buffer),
        outer(takes_first && !is_write ? first_read(at, buffer) : only_indices(at, buffer)) {
    require_unconditional(block);
    require_no_loop_variables(block);
    if (!is_write && flow.stage(block).touches.writes_to(buffer))
      refuse("{} also writes {}", block, buffer);
    if (is_write) require_independent_instances(block);
  }

  /// The copying block, without axes.
  Block copier(std::string name) const {
    return {.name = std::move(name),
            .predicate = in_bounds(buffer, outer),
            .body = is_write ? store(buffer, outer, load(copy, inner))
                             : store(copy, inner, load(buffer, outer))};
  }

  Stmt redirected() const {
    bool has_others = false;
    for_each<Load>(block.stmt(), [&](const Load& read) {
      has_others |= read.buffer == buffer && !identical(read.indices, place);
    });
    if (!has_others)
      return redirect(block.stmt(), buffer, copy, [&](const auto&) { return inner; });
    const Stmt edited = rewrite(block.stmt(), [&](const Expr& node) {
      const auto* read = node.as<Load>();
      return read && read->buffer == buffer && identical(read->indices, place)
                 ? load(copy, inner, read->predicate)
                 : node;
    });
    return arith::with_inferred_regions(*edited.as<Block>());
  }

  /// Puts the copying nest at `slot`. Nothing may meddle with the buffer between it and the block.
  Id apply(State& state, const Slot& slot, const Stmt& stage) const {
    const Place nest = slot.neighbour_holding(block);
    const Stage& own = flow.stage(block);
    for (const Stage& other : flow.stages()) {
      if (&other == &own ||
          !(is_write ? other.touches.touches(buffer) : other.touches.writes_to(buffer)) ||
          !other.is_within(slot.parent.stmt())) {
        continue;
      }
      const size_t position = slot.position_of(other);
      if (other.is_within(nest.stmt()) || (is_write ? &other > &own && position < slot.position
                                                    : &other < &own && position >= slot.position)) {
        refuse("{} would touch {} between {} and the copy", other, buffer, block);
      }
    }
    Draft draft(block.func);
    slot.fill(draft, stage);
    draft.replace(block, redirected());
    draft.allocate(flow.scope(), copy);
    if (is_write && !is_self_contained(locate(draft.func(), flow.scope()->id), copy)) {
      refuse("cannot prove that {} writes all of {} that would be copied, before it reads any",
             block, buffer);
    }
    const Id id = innermost_block(stage).id;
    require_marks_hold(draft.func(), id);
    draft.commit(state);
    return id;
  }

  const BlockAt& block;
  Dataflow flow;
  bool is_write;
  Buffer buffer;
  std::vector<Expr> outer;
  const std::vector<Expr> place = outer;  // As the block writes it.
  Buffer copy;
  std::vector<Expr> inner;
};

/// The gap just before or after the statement at the top of a scope that holds `block`.
Slot beside_nest(const BlockAt& block, bool is_after) {
  const BlockAt scope = block.scope();
  return {scope, position_in(scope, block) + (is_after ? 1 : 0)};
}

/// A nest for `block`, whose statement is over `axes`, with a loop over the domain of each.
Stmt over_axes(const BlockAt& origin, const std::vector<IterVar>& axes, Block block) {
  Nest nest;
  VarMap values;
  for (const IterVar& iter : axes) values[iter.var] = nest.axis(iter.domain, iter.domain);
  block.predicate = substitute(block.predicate, values);
  block.body = substitute(block.body, values);
  Analyzer analyzer = origin.context();
  return nest.finish(analyzer, std::move(block));
}

Id reindex_cache(State& state, const BlockAt& block, BufferIndex index, Text scope,
                 const IndexMap& given) {
  Detour detour(block, index);
  const Buffer& buffer = detour.buffer;
  require_cacheable(block, buffer, scope);
  const IndexMap map = resolve(state, block.func, given);
  std::vector<Expr> extents;
  for (const IterVar& iter : block->iters) extents.push_back(iter.domain.min + iter.domain.extent);
  detour.copy = make_cache(buffer, or_refuse([&] { return map.map_shape(extents); }), scope);
  detour.inner = map(axes_of(*block));
  const std::vector<IterVar> axes = axes_in(*block, detour.outer);
  Analyzer analyzer = inside(block);
  for (const IterVar& iter : block->iters) {
    const bool is_used = uses_in_any(detour.outer, iter.var);
    if (is_used != uses_in_any(detour.inner, iter.var) ||
        (is_used && !arith::determines(analyzer, detour.inner, iterators_of(*block), {iter.var}))) {
      refuse("the index map must be one to one in just the axes that index {}, and is not in {}",
             buffer, iter.var);
    }
  }

  const Dataflow& flow = detour.flow;
  const Stage& own = flow.stage(block);
  const Stage* writer = only_writer(flow, buffer);
  Slot slot = index.is_write ? Slot::last_in(flow.scope()) : Slot::first_in(flow.scope());
  if (!index.is_write && writer && writer < &own) slot = Slot::between(*writer, own);
  for (const Stage* reader : flow.readers(buffer)) {
    if (!index.is_write || reader <= &own) continue;
    slot = Slot::between(own, *reader);
    break;
  }

  // The copy runs under copies of the block's own loops, without those that it has no use for.
  Block copier = detour.copier(cache_name(buffer, scope));
  copier.iters = axes;
  for (IterVar& iter : copier.iters) iter.kind = IterKind::kSpatial;
  std::vector<LoopAt> loops;
  VarMap values;
  const std::vector<LoopAt> around = block.loops();
  std::vector<Expr> driven = bindings_of(copier);
  for (auto loop = around.rbegin(); loop != around.rend(); ++loop) {
    if (uses_in_any(driven, (*loop)->var))
      driven.insert(driven.end(), {(*loop)->min, (*loop)->extent});
  }
  for (const LoopAt& loop : around) {
    if (loop.path.size() <= slot.parent.path.size()) continue;
    const bool is_needed = uses_in_any(driven, loop->var);
    values[loop->var] = is_needed ? renamed(loop->var) : loop->min;
    if (!is_needed) continue;
    loops.push_back(loop);
    if (is_concurrent(*loop)) refuse("{} is concurrent, and the copy would share it", loop);
  }
  Expr predicate = substitute(copier.predicate, binding_map(copier));
  for (const Expr& part : conjuncts(block->predicate)) {
    const auto is_dropped = [&](const Var& var) {
      return values.contains(var) && !values.at(var).as<Variable>();
    };
    if (std::ranges::none_of(vars_in(part), is_dropped)) predicate = logical_and(part, predicate);
  }
  copier.predicate = {};
  for (const Expr& part : conjuncts(predicate)) {
    const Analyzer::Scope facts(analyzer);
    analyzer.assume(copier.predicate);
    copier.predicate = logical_and(copier.predicate, simplify_predicate(analyzer, part));
  }
  return detour.apply(
      state, slot, copy_loops(loops, values, clone(arith::with_inferred_regions(copier), values)));
}

}  // namespace

Id reindex(State& state, const BlockAt& block, BufferIndex index, bool extended) {
  Detour detour(block, index, extended);
  const Buffer& buffer = detour.buffer;
  require_cacheable(block, buffer, buffer->scope);
  // An axis of extent 1 counts only where it is a whole index.
  Analyzer analyzer = inside(block);
  for (Expr& subscript : detour.outer)
    subscript = subscript.as<Variable>() ? subscript : analyzer.simplify(subscript);
  const std::vector<IterVar> axes = axes_in(*block, detour.outer);
  std::vector<Expr> shape;
  for (const IterVar& iter : axes) {
    detour.inner.push_back(iter.var - iter.domain.min);
    shape.push_back(iter.domain.extent);
  }
  detour.copy = buffer_like(buffer, buffer->name + "_reindex", shape, buffer->scope);
  const std::string name = (index.is_write ? buffer : detour.copy)->name + "_reindex";
  return detour.apply(state, beside_nest(block, index.is_write),
                      over_axes(block, axes, detour.copier(name)));
}

Id reindex_cache_read(State& state, const BlockAt& block, int64_t index, Text scope,
                      const IndexMap& map) {
  return reindex_cache(state, block, {false, index}, scope, map);
}

Id reindex_cache_write(State& state, const BlockAt& block, int64_t index, Text scope,
                       const IndexMap& map) {
  return reindex_cache(state, block, {true, index}, scope, map);
}

std::vector<Id> cache_index(State& state, const BlockAt& block, Text scope, int64_t cse_thresh) {
  require_storage_scope(scope);
  require_unconditional(block);
  if (cse_thresh < 0) refuse("cse_thresh is negative");
  const std::vector<Expr> own = axes_of(*block);
  std::vector<std::pair<Expr, int64_t>> found;
  for_each<Load>(block->body, [&](const Load& read) {
    for (const Expr& index : read.indices) {
      const std::vector<Var> vars = vars_in(index);
      const auto is_axis = [&](const Var& var) { return uses_in_any(own, var); };
      if (index.as<Variable>() || index.reads_memory() || index.dtype().is_vector() ||
          vars.empty() || !std::ranges::all_of(vars, is_axis))
        continue;
      const auto same =
          std::ranges::find_if(found, [&](auto& seen) { return identical(seen.first, index); });
      ++(same == found.end() ? found.emplace_back(index, 0) : *same).second;
    }
  });
  Analyzer analyzer = inside(block);
  std::erase_if(found, [&](auto& entry) {
    return entry.second < cse_thresh || !analyzer.is_exact(entry.first);
  });

  Draft draft(block.func);
  const BlockAt scope_block = block.scope();
  std::vector<Id> ids;
  std::vector<Expr> lookups;
  for (const auto& [index, count] : found) {
    const std::string number = std::to_string(ids.size());
    const std::vector<IterVar> axes = axes_in(*block, {index});
    std::vector<Expr> shape;
    std::vector<Expr> at;
    for (const IterVar& iter : axes) {
      shape.push_back(iter.domain.extent);
      at.push_back(iter.var - iter.domain.min);
    }
    const Buffer table = make_buffer("index_var_" + number, index.dtype(), shape, scope);
    const Stmt stage =
        over_axes(block, axes, {.name = "index_" + number, .body = store(table, at, index)});
    draft.insert(scope_block, position_in(scope_block, block) + ids.size(), stage);
    draft.allocate(scope_block, table);
    ids.push_back(innermost_block(stage).id);
    lookups.push_back(load(table, at));
  }
  if (ids.empty()) return ids;
  draft.edit(block, [&](Block& edited) {
    edited.body = rewrite(edited.body, [&](const Expr& node) {
      const auto* read = node.as<Load>();
      if (!read) return node;
      std::vector<Expr> indices = read->indices;
      for (Expr& index : indices) {
        const auto same =
            std::ranges::find_if(found, [&](auto& seen) { return identical(seen.first, index); });
        if (same != found.end()) index = lookups[same - found.begin()];
      }
      return load(read->buffer, std::move(indices), read->predicate, read->span);
    });
    edited = arith::with_inferred_regions(std::move(edited));
  });
  draft.commit(state);
  return ids;
}

}  // namespace tilewright::schedule
