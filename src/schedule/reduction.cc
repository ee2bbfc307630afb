// The primitives that take a reduction apart.
#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/legality.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/reducer.h"

namespace tilewright::schedule {
namespace {

Expr predicate_at(const BlockAt& block, const VarMap& values) {
  Analyzer analyzer = block.context();
  analyzer.keep_unit_variables(true);
  return simplify_predicate(analyzer, substitute(block->predicate, values));
}

/// The values with which a block's init starts each buffer of its update.
Exprs initial_values(const BlockAt& block, const Update& update) {
  const std::vector<Stmt> inits = statements(block->init);
  Exprs values;
  for (const Store* updated : update.stores) {
    const auto found = std::ranges::find_if(inits, [&](const Stmt& stmt) {
      const auto* store = stmt.as<Store>();
      return store && !store->predicate && store->buffer == updated->buffer &&
             identical(store->indices, updated->indices);
    });
    if (found != inits.end()) values.push_back(found->as<Store>()->value);
  }
  if (values.size() != update.stores.size() || values.size() != inits.size()) {
    refuse("the init of {} does not store to just the elements that its body updates", block);
  }
  if (!update.is_neutral(values))
    refuse("the init of {} is not the identity of its reduction", block);
  return values;
}

Stmt store_all(const std::vector<Buffer>& buffers, const Exprs& indices, const Exprs& values) {
  std::vector<Stmt> stores;
  for (size_t i = 0; i < buffers.size(); ++i)
    stores.push_back(store(buffers[i], indices, values[i]));
  return seq(std::move(stores));
}

/// Checks that `factored` and the other loops round `block` each drive one kind of axis, with the
/// block alone under the reduction loops. Returns those.
VarSet reduction_loops(const BlockAt& block, const LoopAt& factored) {
  if (factored->kind != LoopKind::kSerial) refuse("{} is not serial", factored);
  if (feeds(factored->var, *block, IterKind::kSpatial))
    refuse("{} feeds a spatial axis of {}", factored, block);
  const std::vector<LoopAt> loops = block.loops();
  VarSet reducing;
  for (const LoopAt& loop : loops) {
    const bool is_spatial = feeds(loop->var, *block, IterKind::kSpatial);
    const bool reduces = feeds(loop->var, *block, IterKind::kReduce);
    if (is_spatial && reduces)
      refuse("{} feeds both spatial and reduction axes of {}", loop, block);
    if (!is_spatial && !reduces && !is_int(loop->extent, 1))
      refuse("{} feeds no axis of {}", loop, block);
    if (uses_any(loop->min, reducing) || uses_any(loop->extent, reducing))
      refuse("the range of {} depends on a reduction loop", loop);
    if (reduces || loop->var == factored->var) reducing.insert(loop->var);
    if (!reducing.empty() && loop->body.as<Seq>())
      refuse("{} is in the reduction, but holds several statements", loop);
  }
  return reducing;
}

}  // namespace

Stmt hoisted_init(const BlockAt& block, std::vector<LoopAt> loops) {
  require_independent_instances(block);
  require_single_visit(block, loops);
  const Touches touches = touches_of(block->init);
  if (std::ranges::any_of(block->allocations, [&](auto& b) { return touches.touches(b); })) {
    refuse("the init of {} uses a buffer that the block allocates", block);
  }
  // The init keeps the loops that drive its spatial axes. The others stand at their first values.
  VarMap values = require_init_comes_first(block);
  std::erase_if(values, [&](const auto& entry) {
    return std::ranges::none_of(loops, [&](const LoopAt& l) { return l->var == entry.first; });
  });
  for (const LoopAt& dropped : loops) {
    if (values.contains(dropped->var) && as_int(dropped->extent).value_or(1) < 1)
      refuse("{} is empty, so the init of {} never runs", dropped, block);
  }
  Block init{.name = block->name + "_init",
             .predicate = predicate_at(block, values),
             .matches = block->matches,
             .writes = block->writes,
             .annotations = block->annotations,
             .body = block->init,
             .span = block->span};
  std::erase_if(init.matches, [&](const MatchBuffer& m) { return !touches.touches(m.buffer); });
  std::erase_if(loops, [&](const LoopAt& l) { return values.contains(l->var); });
  // A loop that also counts terms may reach an element only after its first one.
  if (std::ranges::any_of(loops, [&](auto& l) { return feeds(l->var, *block, IterKind::kReduce); }))
    require_whole_domain(block);
  for (const IterVar& iter : block->iters) {
    if (iter.kind == IterKind::kSpatial) {
      init.iters.push_back(iter);
    } else {
      values[iter.var] = iter.domain.min;
    }
  }
  if (!touches.reads.empty() && touches.opaque.empty())
    init.reads = arith::infer_regions(init).reads;
  for (const LoopAt& kept : loops) values[kept->var] = renamed(kept->var, "_init");
  return copy_loops(loops, values, clone(init, values));
}

void drop_init(Block& block) {
  block.init = {};
  std::vector<BufferRegion> reads = block.writes;
  std::erase_if(reads, [&](const BufferRegion& written) {
    return std::ranges::find(block.reads, written.buffer, &BufferRegion::buffer) !=
           block.reads.end();
  });
  block.reads.insert(block.reads.begin(), reads.begin(), reads.end());
}

Id decompose_reduction(State& state, const BlockAt& block, const LoopAt& loop) {
  const std::vector<LoopAt> loops = loops_from(loop, block);
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  require_reduction(flow, stage);
  require_unconditional(block);
  for (const LoopAt& outer : loop.loops()) {
    if (feeds(outer->var, *block, IterKind::kReduce))
      refuse("{} is inside the reduction's {}", loop, outer);
  }
  for (const Buffer& buffer : touches_of(block->init).reads) {
    for (const Stage* writer : flow.writers(buffer)) {
      if (writer != &stage && writer->is_within(loop.stmt()))
        refuse("the init reads {}, which {} writes under {}", buffer, *writer, loop);
    }
  }
  const Stmt init = hoisted_init(block, loops);
  Draft draft(block.func);
  draft.replace(loop, seq({init, loop.stmt()}));
  draft.edit(block, [](Block& update) {
    update.name += "_update";
    drop_init(update);
  });
  draft.commit(state);
  return innermost_block(init).id;
}

Id rfactor(State& state, const LoopAt& loop, int64_t factor_axis, bool extended) {
  const std::vector<BlockAt> children = child_blocks(loop);
  if (children.size() != 1) refuse("{} holds {} blocks, and not one", loop, children.size());
  const BlockAt& block = children[0];
  const Dataflow flow(block.scope());
  require_functional(flow, flow.stage(block));
  if (!block->init) refuse("{} is not a reduction block: it has no init", block);
  require_unconditional(block);
  const VarSet reducing = reduction_loops(block, loop);
  std::vector<LoopAt> loops = block.loops();
  if (!extended && !child_blocks(loops[0])[0].stmt().is(block.stmt()))
    refuse("{} is not the first block under {}", block, loops[0]);
  // The partial results can stay under the loops that the block shares with others.
  const auto own = std::ranges::find_if(loops, [&](const LoopAt& outer) {
    return !extended || reducing.contains(outer->var) || child_blocks(outer).size() == 1;
  });
  loops.erase(loops.begin(), own);
  if (!extended || child_blocks(loops[0]).size() > 1)
    require_settled_inputs(flow, flow.stage(block));
  for (const LoopAt& outer : loops) {
    if (as_int(outer->extent).value_or(1) < 1) refuse("{} never runs", outer);
  }
  require_affine_bindings(loops[0], reducing);
  require_single_visit(block, loops);
  require_init_comes_first(block);
  const std::optional<Update> update = match_update(block->body);
  if (!update || !block->matches.empty())
    refuse("the body of {} is not a known commutative reduction", block);
  const Exprs initial = initial_values(block, *update);
  const Exprs& indices = update->stores[0]->indices;
  const auto rank = std::ssize(indices);
  if (factor_axis < -rank - 1 || factor_axis > rank) {
    refuse("factor_axis is {}, but must be from {} to {}", factor_axis, -rank - 1, rank);
  }
  const int64_t axis = factor_axis < 0 ? factor_axis + rank + 1 : factor_axis;
  const auto with_axis = [&](Exprs exprs, const Expr& extra) {
    exprs.insert(exprs.begin() + axis, extra);
    return exprs;
  };
  for (const LoopAt& outer : loops) {
    if (uses(loop->extent, outer->var) || !is_int(loop->min, 0))
      refuse("{} does not have a fixed range from 0", loop);
  }

  std::vector<Buffer> totals;
  std::vector<Buffer> partials;
  for (const Store* store : update->stores) {
    const Buffer& total = totals.emplace_back(store->buffer);
    partials.push_back(buffer_like(total, total->name + "_rf",
                                   with_axis(total->shape, loop->extent), total->scope));
  }
  const auto axis_for = [](const For& driver, IterKind kind) {
    return IterVar{Var("v" + driver.var.name(), driver.var.dtype()),
                   {driver.min, driver.extent},
                   kind,
                   driver.var};
  };

  // The partial block: an axis that the factored loop feeds gives way to one for each of its loops,
  // and so does an axis that shares a loop with such a one.
  VarSet tangled{loop->var};
  for (size_t round = 0; round < block->iters.size(); ++round) {
    for (const IterVar& iter : block->iters) {
      if (!uses_any(iter.binding, tangled)) continue;
      for (const Var& var : vars_in(iter.binding)) {
        if (reducing.contains(var)) tangled.insert(var);
      }
    }
  }
  Block partial{.name = block->name + "_rf",
                .predicate = block->predicate,
                .annotations = block->annotations,
                .span = block->span};
  VarMap loop_axes{
      {loop->var, partial.iters.emplace_back(axis_for(*loop, IterKind::kSpatial)).var}};
  VarMap values;
  for (const IterVar& iter : block->iters) {
    if (!uses_any(iter.binding, tangled)) {
      partial.iters.push_back(iter);
      continue;
    }
    for (const Var& var : vars_in(iter.binding)) {
      if (!reducing.contains(var) || loop_axes.contains(var)) continue;
      loop_axes[var] =
          partial.iters.emplace_back(axis_for(*locate(block.func, var), IterKind::kReduce)).var;
    }
    values[iter.var] = substitute(iter.binding, loop_axes);
  }
  const Exprs at = with_axis(indices, partial.iters[0].var);
  const Exprs terms = substitute_all(update->terms, values);
  if (std::ranges::find(partial.iters, IterKind::kReduce, &IterVar::kind) == partial.iters.end()) {
    partial.body = store_all(partials, at, terms);
  } else {
    partial.init = store_all(partials, at, initial);
    partial.body = update->rebuild(partials, at, terms);
  }
  VarMap fresh;
  for (const LoopAt& outer : loops) fresh[outer->var] = renamed(outer->var);
  partial.reads = substitute_inside(*block, values).reads;
  std::erase_if(partial.reads,
                [&](const BufferRegion& region) { return contains(totals, region.buffer); });
  for (const Buffer& buffer : partials) partial.writes.push_back(point_region(buffer, at));
  const Stmt partial_block = clone(partial, fresh);

  // The final block runs wherever a partial result was started.
  VarMap firsts;
  for (const LoopAt& outer : loops) {
    if (reducing.contains(outer->var) && outer->var != loop->var) firsts[outer->var] = outer->min;
  }
  {
    Analyzer analyzer = block.context();
    analyzer.assume(block->predicate);
    if (simplify_predicate(analyzer, substitute(block->predicate, firsts)))
      refuse("a partial result of {} may skip its init", block);
  }
  Block total = *block;
  total.predicate = predicate_at(block, firsts);
  std::erase_if(total.iters, [](const IterVar& iter) { return iter.kind == IterKind::kReduce; });
  total.iters.insert(total.iters.begin(), axis_for(*loop, IterKind::kReduce));
  Exprs sources;
  for (const Buffer& buffer : partials)
    sources.push_back(load(buffer, with_axis(indices, total.iters[0].var)));
  total.reads.clear();
  for (const Expr& source : sources)
    total.reads.push_back(point_region(source.as<Load>()->buffer, source.as<Load>()->indices));
  total.init = store_all(totals, indices, initial);
  total.body = update->rebuild(totals, indices, sources);
  total.writes = arith::infer_regions(total).writes;

  Draft draft(block.func);
  draft.replace(loops[0], seq({copy_loops(loops, fresh, partial_block), loops[0].stmt()}));
  draft.replace(block, std::move(total));
  for (const LoopAt& outer : loops) {
    if (firsts.contains(outer->var))
      draft.replace(outer, [](const Stmt& stmt) { return body_of(stmt); });
  }
  for (const Buffer& buffer : partials) draft.allocate(flow.scope(), buffer);
  if (extended) require_marks_hold(draft.func(), partial_block.as<Block>()->id);
  draft.commit(state);
  return partial_block.as<Block>()->id;
}

void fuse_reduction_epilogue(State& state, const BlockAt& block, const BlockAt& epilogue) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  const Stage& after = flow.stage(epilogue);
  require_reduction(flow, stage);
  require_functional(flow, after);
  require_settled_inputs(flow, after);
  for (const BlockAt& each : {block, epilogue}) {
    require_unconditional(each);
    require_whole_domain(each);
  }
  const std::optional<Update> update = match_update(block->body);
  const auto* result = epilogue->body.as<Store>();
  const auto* start = block->init.as<Store>();
  if (!update || !start || !block->body.as<Store>() ||
      !as_binary(update->stores[0]->value, BinaryOp::kAdd))
    refuse("{} is not a sum", block);
  const Buffer sum = update->stores[0]->buffer;
  const Exprs& at = update->stores[0]->indices;
  if (!flow.is_temporary(sum) || flow.consumers(stage) != std::vector{&after})
    refuse("{} is not the only use of {}", epilogue, sum);

  // Only an addend can go first. Anything else would have to wait for the last term.
  const Binary* addition =
      result && !epilogue->init ? as_binary(result->value, BinaryOp::kAdd) : nullptr;
  const auto is_sum = [&](const Expr& expr) {
    return expr.as<Load>() && expr.as<Load>()->buffer == sum;
  };
  const Expr addend = !addition             ? Expr()
                      : is_sum(addition->a) ? addition->b
                      : is_sum(addition->b) ? addition->a
                                            : Expr();
  if (!addend || result->predicate || !identical(start->indices, at) ||
      touches_of(Evaluate{addend}).reads_from(sum)) {
    refuse("{} does more than add to {}; reverse_compute_at can run it after each tile", epilogue,
           sum);
  }
  const Exprs& read = (is_sum(addition->a) ? addition->a : addition->b).as<Load>()->indices;
  VarMap axes;
  for (size_t i = 0; i < read.size(); ++i) {
    const auto theirs = std::ranges::find(epilogue->iters, Var::from(read[i]), &IterVar::var);
    const auto ours = std::ranges::find(block->iters, Var::from(at[i]), &IterVar::var);
    if (theirs == epilogue->iters.end() || ours == block->iters.end() ||
        !axes.emplace(theirs->var, at[i]).second ||
        !identical({theirs->domain.min, theirs->domain.extent},
                   {ours->domain.min, ours->domain.extent})) {
      refuse("{} and {} do not sweep {} by the same axes", block, epilogue, sum);
    }
  }
  if (axes.size() != epilogue->iters.size())
    refuse("{} uses each element of {} more than once", epilogue, sum);
  require_no_loop_variables(epilogue);
  const Place nest = block.loops().empty() ? Place(block) : Place(block.loops()[0]);
  for (const Stage* producer : flow.producers(after)) {
    if (producer > &stage || (producer != &stage && producer->is_within(nest.stmt())))
      refuse("{} needs {}, which is not done before {} starts", epilogue, *producer, block);
  }

  const Exprs indices = substitute_all(result->indices, axes);
  Block fused = *block;
  const Expr first = substitute(addend, axes);
  fused.init = store(result->buffer, indices,
                     update->is_neutral({start->value}) ? first : start->value + first);
  fused.body = update->rebuild({result->buffer}, indices, update->terms);
  Draft draft(block.func);
  draft.replace(block, arith::with_inferred_regions(std::move(fused)));
  draft.remove(epilogue);

  require_marks_hold(draft.func(), block->id);
  draft.commit(state);
}

}  // namespace tilewright::schedule
