// Wraps loops in a block, dividing each axis of the block under them into a tile and a place in it.
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

/// A block whose axes are `outer * extent + inner`, where only `inner` moves with some loops.
class Division {
 public:
  Division(const BlockAt& block, const std::vector<LoopAt>& loops, bool preserve_unit_iters)
      : block_(block), analyzer_(block.context()), preserves_units_(preserve_unit_iters) {
    analyzer_.keep_unit_variables(preserve_unit_iters);
    Block contents = *block;
    contents.iters.clear();
    contents.predicate = {};
    const Stmt inside = std::move(contents);
    for (const LoopAt& loop : loops) {
      if (uses(inside, loop->var)) refuse("{} uses {} other than through its axes", block, loop);
      inner_loops_.insert(loop->var);
    }
    for (const LoopAt& loop : block.loops()) {
      if (!inner_loops_.contains(loop->var)) outer_loops_.insert(loop->var);
    }
    for (const Expr& part : conjuncts(block->predicate)) {
      const bool is_inner = uses_any(part, inner_loops_);
      if (is_inner && uses_any(part, outer_loops_))
        refuse("the predicate {} of {} mixes loops inside and outside the new block", part, block);
      Expr& side = is_inner ? inner_predicate_ : outer_predicate;
      side = logical_and(side, part);
    }
  }

  /// Returns the inner block. An outer axis is added to `outer` unless an equal one is in its
  /// place.
  Block divide(std::vector<IterVar>& outer) {
    VarMap values;
    std::vector<IterVar> inner;
    for (size_t i = 0; i < block_->iters.size(); ++i) {
      const IterVar& iter = block_->iters[i];
      auto [tile, place] = parts_of(iter);
      if (i < outer.size() && outer[i].kind == tile.kind &&
          analyzer_.proves_equal(outer[i].binding, tile.binding) &&
          identical(outer[i].domain.extent, tile.domain.extent)) {
        tile = outer[i];
      } else {
        outer.push_back(tile);
      }
      const bool is_one_tile = is_int(tile.domain.extent, 1) && is_int(tile.domain.min, 0);
      if (is_int(place.domain.extent, 1) && is_int(place.domain.min, 0)) {
        values[iter.var] = is_one_tile && !preserves_units_ ? tile.domain.min : tile.var;
      } else {
        values[iter.var] = is_one_tile ? place.var : tile.var * place.domain.extent + place.var;
        inner.push_back(std::move(place));
      }
    }
    Block result = substitute_inside(*block_, values);
    result.iters = std::move(inner);
    result.predicate = inner_predicate_;
    return result;
  }

  Expr outer_predicate;

 private:
  /// The range of `part`, if it is known to be from 0.
  std::optional<Range> range_of(const Expr& part, DType dtype) {
    const Analyzer::Scope scope(analyzer_);
    analyzer_.assume(block_->predicate);

    const std::optional<Range> span =
        arith::relax(analyzer_, {part, integer(1)}, iterators_of(block_.loops()));
    if (!span || !is_int(span->min, 0)) return std::nullopt;
    return range(cast(dtype, span->extent));
  }

  std::pair<IterVar, IterVar> parts_of(const IterVar& iter) {
    const DType dtype = iter.var.dtype();
    const Expr zero = constant(dtype, 0);
    IterVar tile{renamed(iter.var, "_o"), range(zero + 1), iter.kind, zero};
    IterVar place{renamed(iter.var, "_i"), range(zero + 1), iter.kind, zero};
    const bool has_inner = uses_any(iter.binding, inner_loops_);
    const auto is_inner = [&](const Var& var) {
      return inner_loops_.contains(var) || contains(symbols_of(block_.func), var);
    };
    if (!has_inner || std::ranges::all_of(vars_in(iter.binding), is_inner)) {
      IterVar& whole = has_inner ? place : tile;
      whole.binding = iter.binding;
      whole.domain = is_int(iter.domain.min, 0)
                         ? range_of(iter.binding, dtype).value_or(iter.domain)
                         : iter.domain;
      return {tile, place};
    }

    arith::Sum rest = analyzer_.sum(iter.binding);
    arith::Sum inner;
    std::erase_if(rest.terms, [&](const arith::Term& term) {
      if (uses_any(term.base, inner_loops_)) inner.terms.push_back(term);
      return uses_any(term.base, inner_loops_);
    });
    place.binding = analyzer_.expr(inner, dtype);
    const std::optional<Range> span = range_of(place.binding, dtype);
    const Expr offset = analyzer_.expr(rest, dtype);
    if (span) tile.binding = analyzer_.simplify(floordiv(offset, span->extent));
    if (!span || uses_any(place.binding, outer_loops_) || !is_int(iter.domain.min, 0) ||
        !analyzer_.proves_equal(tile.binding * span->extent, offset)) {
      refuse("the axis {} of {}, bound to {}, does not divide into tiles at that loop", iter.var,
             block_, iter.binding);
    }
    place.domain = *span;
    tile.domain =
        range_of(tile.binding, dtype)
            .value_or(range(analyzer_.simplify(ceildiv(iter.domain.extent, span->extent))));
    return {tile, place};
  }

  const BlockAt& block_;
  Analyzer analyzer_;
  bool preserves_units_;
  VarSet inner_loops_;
  VarSet outer_loops_;
  Expr inner_predicate_;
};

/// Adds to `outer` what `inner` declares, over all of its axes.
void declare_regions(const Place& where, Block& outer, const Block& inner) {
  Analyzer analyzer = where.context();
  analyzer.keep_unit_variables(true);
  bind_axes(analyzer, outer);
  bind_axes(analyzer, inner);
  const auto add = [&](std::vector<BufferRegion>& all, const std::vector<BufferRegion>& more) {
    const auto earlier = std::ssize(all);
    for (BufferRegion& region : relaxed(analyzer, more, {}, iterators_of(inner))) {
      const auto same = std::find_if(all.begin(), all.begin() + earlier,
                                     [&](auto& r) { return r.buffer == region.buffer; });
      if (same == all.begin() + earlier) {
        all.push_back(std::move(region));
        continue;
      }
      for (size_t i = 0; i < region.ranges.size(); ++i)
        same->ranges[i] = arith::hull(analyzer, same->ranges[i], region.ranges[i]);
    }
  };
  add(outer.reads, inner.reads);
  add(outer.writes, inner.writes);
}

Id blockize_blocks(Draft& draft, const std::vector<BlockAt>& blocks, bool preserve_unit_iters) {
  size_t depth = blocks[0].path.size() - 1;
  for (const BlockAt& block : blocks) {
    if (!block.scope().stmt().is(blocks[0].scope().stmt()))
      refuse("{} and {} are in different scopes", blocks[0], block);
    require_unconditional(block);
    depth = std::min(depth, common_depth(blocks[0], block));
  }
  const Place parent = blocks[0].prefix(depth);
  const auto* sequence = parent.stmt().as<Seq>();
  const auto position = [&](const BlockAt& block) {
    return sequence ? block.path[depth] - sequence->stmts.data() : 0;
  };
  const auto in_order = [](const BlockAt& a, const BlockAt& b) { return a.path < b.path; };
  const BlockAt& first = *std::ranges::min_element(blocks, in_order);
  const BlockAt& last = *std::ranges::max_element(blocks, in_order);
  std::vector<Stmt> stmts = sequence ? sequence->stmts : std::vector{first.stmt()};
  const auto begin = stmts.begin() + position(first);
  const auto end = stmts.begin() + position(last) + 1;

  Block outer{.name = "outer_"};
  outer.body = map_blocks(seq({begin, end}), [&](const Block& original) {
    const BlockAt block = locate(parent.func, original.id);
    if (std::ranges::none_of(blocks, [&](auto& b) { return b->id == original.id; }))
      refuse("{} lies between the blocks, but is not one of them", block);
    std::vector<LoopAt> loops = block.loops();
    std::erase_if(loops, [&](const LoopAt& loop) { return loop.path.size() <= depth; });
    for (const IterVar& iter : original.iters) {
      if (!original.init || iter.kind != IterKind::kReduce) continue;
      if (as_int(iter.binding).value_or(0) != 0)
        refuse("{} continues a reduction that starts outside the new block", block);
      for (const Var& var : vars_in(iter.binding)) {
        if (std::ranges::none_of(loops, [&](auto& l) { return l->var == var; }) &&
            !contains(symbols_of(parent.func), var)) {
          refuse("{} reduces along {}, outside the new block", block, var);
        }
      }
    }
    Division division(block, loops, preserve_unit_iters);
    Block inner = division.divide(outer.iters);
    if (original.id != first->id && !identical(outer.predicate, division.outer_predicate)) {
      refuse("{} and {} do not run in the same iterations of the loops outside", first, block);
    }
    outer.predicate = division.outer_predicate;
    outer.name += inner.name + "_";
    declare_regions(block, outer, inner);
    return Stmt(std::move(inner));
  });
  // TVM lists these regions last first.
  std::ranges::reverse(outer.reads);
  std::ranges::reverse(outer.writes);
  stmts.insert(stmts.erase(begin, end), outer);
  draft.replace(sequence ? parent : Place(first), seq(std::move(stmts)));
  return outer.id;
}

}  // namespace

Id blockize_loop(Draft& draft, const LoopAt& loop, bool preserve_unit_iters) {
  const Stmt* bottom = &loop.stmt();
  while (bottom->as<For>()) bottom = &body_of(*bottom);
  if (!bottom->as<Block>()) refuse("{} is not a nest of loops round a single block", loop);
  const BlockAt block = locate(loop.func, bottom->as<Block>()->id);
  const std::vector<LoopAt> loops = loops_from(loop, block);
  require_no_jumps(loop);

  Division division(block, loops, preserve_unit_iters);
  Block outer{
      .name = block->name + "_o", .predicate = division.outer_predicate, .span = block->span};
  Block inner = division.divide(outer.iters);
  declare_regions(loop, outer, inner);
  const auto with_loops = [&](const Block& body) {
    return map_blocks(loop.stmt(), [&](const Block&) { return Stmt(body); });
  };
  outer.body = with_loops(inner);
  draft.replace(loop, outer);
  if (!inner.init ||
      std::ranges::find(outer.iters, IterKind::kReduce, &IterVar::kind) == outer.iters.end())
    return outer.id;

  // The init moves to the outer block, to run for a whole tile at once.
  const Dataflow flow(block.scope());
  const Touches own = flow.stage(block).touches;
  for (const Buffer& buffer : touches_of(inner.init).reads) {
    if (own.writes_to(buffer) && !own.hides(buffer))
      refuse("the init of {} reads {}, which the block writes", block, buffer);
  }
  const BlockAt divided = locate(draft.func(), inner.id);
  const Stmt init = map_blocks(hoisted_init(divided, divided.loops()), [](Block bare) {
    bare.annotations.clear();
    return Stmt(std::move(bare));
  });
  draft.edit(divided, drop_init);
  draft.edit(locate(draft.func(), outer.id), [&](Block& edited) { edited.init = init; });
  return outer.id;
}

Id blockize(State& state, const Value& target, bool preserve_unit_iters) {
  std::optional<Draft> draft;
  Id id{};
  if (const auto* handle = target.as<LoopRV>()) {
    const LoopAt loop = locate(state, *handle);
    id = blockize_loop(draft.emplace(loop.func), loop, preserve_unit_iters);
  } else {
    std::vector<BlockAt> blocks;
    for (const Value& item :
         target.as<Value::List>() ? *target.as<Value::List>() : Value::List{target}) {
      if (!item.as<BlockRV>()) refuse("`target` must be a loop or a list of blocks");
      blocks.push_back(locate(state, *item.as<BlockRV>()));
    }
    if (blocks.empty()) refuse("`target` has no blocks");
    id = blockize_blocks(draft.emplace(blocks[0].func), blocks, preserve_unit_iters);
  }
  draft->commit(state);
  return id;
}

}  // namespace tilewright::schedule
