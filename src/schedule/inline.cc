// Removes a temporary by joining the formula that writes it with those that read it.
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

const Store& only_store(const BlockAt& block) {
  const auto* store = block->body.as<Store>();
  if (!store || store->predicate || !block->matches.empty() || !block->allocations.empty()) {
    refuse("the body of {} is not a single store", block);
  }
  if (store->value.has_effects()) refuse("the value that {} stores has side effects", block);
  if (store->value.dtype() != store->buffer->dtype)
    refuse("{} stores several elements at once", block);
  return *store;
}

void require_plain_accesses(const Dataflow& flow, const Buffer& buffer) {
  for (const Stage& stage : flow.stages()) {
    if (stage.touches.hides(buffer))
      refuse("{} reaches {} by its address or through a view", stage, buffer);
  }
}

/// The axes of a block as functions of the element that it touches at `indices`.
class Solution {
 public:
  Solution(const BlockAt& block, const Buffer& buffer, const std::vector<Expr>& indices) {
    VarMap at_own;
    for (const Expr& index : indices)
      at_own[element_.emplace_back("element", index.dtype())] = index;
    for (size_t i = 0; i < indices.size(); ++i) {
      for (const IterVar& iter : block->iters) {
        if (indices[i].is(iter.var)) axes_.emplace(iter.var, element_[i]);
      }
    }
    if (axes_.size() == block->iters.size()) return;
    Analyzer analyzer = inside(block);
    const VarMap guess = arith::guess_inverse(analyzer, indices, iterators_of(*block),
                                              {element_.begin(), element_.end()});
    for (const IterVar& iter : block->iters) {
      const Expr& value = guess.at(iter.var);
      if (!axes_.emplace(iter.var, value).second) continue;
      if (value.reads_memory() || !analyzer.proves_equal(substitute(value, at_own), iter.var)) {
        refuse("cannot tell the axis {} of {} from the indices at which it touches {}", iter.var,
               block, buffer);
      }
    }
  }

  VarMap at(const std::vector<Expr>& indices) const {
    VarMap element;
    for (size_t i = 0; i < indices.size(); ++i) element[element_[i]] = indices[i];
    VarMap values;
    Analyzer analyzer;
    for (const auto& [axis, value] : axes_) {
      const Expr index = substitute(value, element);
      values[axis] =
          value.as<Variable>() || index.reads_memory() ? index : analyzer.simplify(index);
    }
    return values;
  }

 private:
  std::vector<Var> element_;
  VarMap axes_;
};

/// Replaces the loads of a buffer by a function of their indices.
class LoadReplacer : public Mutator {
 public:
  LoadReplacer(const Buffer& buffer, FunctionRef<Expr(const std::vector<Expr>&)> value)
      : buffer_(buffer), value_(value) {}
  using Mutator::mutate;

  Expr mutate(const Expr& expr) override {
    if (!expr.reads_memory()) return expr;
    const auto* node = expr.as<Load>();
    if (!node) return descend(expr);
    std::vector<Expr> indices = mutate_indices(node->indices);
    if (node->buffer != buffer_) {
      return load(node->buffer, std::move(indices),
                  node->predicate ? mutate(node->predicate) : Expr(), node->span);
    }
    if (node->predicate || expr.dtype() != buffer_->dtype)
      refuse("{} is read a vector at a time", buffer_);
    Expr value = value_(indices);
    // Arithmetic that wrapped when it was stored must not join the 64-bit arithmetic of an index.
    const bool may_wrap = in_index_ && value.dtype() == kInt32 &&
                          (value.as<Binary>() || value.as<Select>() || value.as<Call>());
    return may_wrap ? Expr(kInt32, Cast{value}) : value;
  }

  Stmt mutate(const Stmt& stmt) override {
    const bool outer = std::exchange(in_index_, stmt.as<For>() || stmt.as<Block>());
    const auto* node = stmt.as<Store>();
    Stmt result = node ? store(node->buffer, mutate_indices(node->indices), mutate(node->value),
                               node->predicate ? mutate(node->predicate) : Expr(), node->span)
                       : descend(stmt);
    in_index_ = outer;
    return result;
  }

 private:
  std::vector<Expr> mutate_indices(const std::vector<Expr>& indices) {
    const bool outer = std::exchange(in_index_, true);
    std::vector<Expr> result = mutate_all(indices);
    in_index_ = outer;
    return result;
  }

  const Buffer& buffer_;
  FunctionRef<Expr(const std::vector<Expr>&)> value_;
  bool in_index_ = false;
};

/// An element that the block never writes may be read, as a copy of a whole box does. The formula
/// must not be evaluated there, where it could leave its own inputs.
void require_reads_in_domain(const Dataflow& flow, const BlockAt& block, const Solution& solution) {
  const Buffer& buffer = block->body.as<Store>()->buffer;
  Analyzer analyzer = inside(flow.scope());
  const auto stays_inside = [&](const Access& read) {
    const Analyzer::Scope scope(analyzer);
    arith::enter(analyzer, read);
    for (size_t i = 0; i < read.indices.size(); ++i)
      analyzer.assume(within(analyzer, read.indices[i], range(buffer->shape[i])));
    const VarMap axes = solution.at(read.indices);
    return std::ranges::none_of(block->iters, [&](const IterVar& iter) {
      return bool(within(analyzer, axes.at(iter.var), iter.domain));
    });
  };
  require_safe_on_domain(block);
  Access anywhere{.buffer = buffer};
  for (const Expr& extent : buffer->shape) {
    anywhere.indices.push_back(
        anywhere.loops.emplace_back(Iterator{Var("element", extent.dtype()), range(extent)}).var);
  }
  if (!block->body.as<Store>()->value.reads_memory() || stays_inside(anywhere)) return;
  for (const Access& read : arith::collect_accesses(analyzer, flow.scope()->body, {&buffer, 1})) {
    if (!read.is_write && !stays_inside(read))
      refuse("cannot prove that {} writes every element of {} that is read", block, buffer);
  }
}

/// The producer writes every element that the consumer would read if none of its reads were
/// guarded.
void require_covered(const Dataflow& flow, const Stage& producer, const BlockAt& consumer,
                     const Access& read) {
  Analyzer analyzer = inside(flow.scope());
  const std::vector<LoopAt> loops = producer.loops();
  const Accesses all =
      arith::collect_accesses(analyzer, loops.empty() ? producer.stmt() : loops[0].stmt());
  // `covers` excuses a read outside the buffer, but here such an instance would be lost.
  bool is_covered = std::ranges::any_of(accesses_to(read.buffer, all), [&](const Access& write) {
    return write.is_write && arith::covers(analyzer, write, read, {});
  });
  bind_axes(analyzer, *consumer);
  for (size_t i = 0; i < read.indices.size(); ++i) {
    is_covered = is_covered && !within(analyzer, read.indices[i], range(read.buffer->shape[i]));
  }
  if (!is_covered)
    refuse("cannot prove that {} writes an element of {} for each instance of {}", producer,
           read.buffer, consumer);
}

}  // namespace

void compute_inline(State& state, const BlockAt& block) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  if (block->init) refuse("{} has an init", block);
  require_complete(flow, stage);
  if (flow.is_output(stage)) refuse("{} writes an output", block);
  const Store& store = only_store(block);
  require_unconditional(block);
  require_no_loop_variables(block);
  require_settled_inputs(flow, stage);
  require_plain_accesses(flow, store.buffer);
  const Solution solution(block, store.buffer, store.indices);
  require_reads_in_domain(flow, block, solution);

  const auto formula = [&](const std::vector<Expr>& indices) {
    return clone(Evaluate{store.value}, solution.at(indices)).as<Evaluate>()->value;
  };
  Draft draft(block.func);
  draft.remove(block);
  draft.edit(flow.scope(), [&](Block& scope) {
    std::erase(scope.allocations, store.buffer);
    scope.body =
        refresh_regions(LoadReplacer(store.buffer, formula).mutate(scope.body), store.buffer);
  });
  draft.commit(state);
}

void reverse_compute_inline(State& state, const BlockAt& block) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  if (block->init) refuse("{} has an init", block);
  require_complete(flow, stage);
  only_store(block);
  if (!conjuncts(block->predicate).empty()) refuse("{} has a predicate", block);
  require_unconditional(block);
  require_no_loop_variables(block);
  require_settled_inputs(flow, stage);
  require_independent_instances(block);
  if (flow.is_output(stage)) {
    require_whole_domain(block);
  } else {
    require_safe_on_domain(block);
  }

  const std::vector<const Stage*> producers = flow.producers(stage);
  if (producers.size() != 1 || !producers[0]->block())
    refuse("{} has {} producers, and not one", block, producers.size());
  const Stage& producer = *producers[0];
  if (producer.block()->init) refuse("the producer, {}, has an init", producer);
  require_complete(flow, producer);
  if (flow.is_output(producer)) refuse("the producer, {}, writes an output", producer);
  std::vector<Buffer> between = producer.touches.writes;
  std::erase_if(between, [&](const Buffer& buffer) { return !stage.touches.reads_from(buffer); });
  const Buffer buffer = between[0];
  if (between.size() > 1) refuse("{} reads more than one result of {}", block, producer);
  for (const Stage* reader : flow.readers(buffer)) {
    if (reader != &stage) refuse("{} also reads {}", *reader, buffer);
  }
  require_plain_accesses(flow, buffer);
  const std::vector<Expr> read = only_indices(block, buffer);
  const Solution solution(block, buffer, read);
  require_covered(flow, producer, block,
                  {.buffer = buffer, .indices = read, .loops = iterators_of(*block)});

  // Each store of the producer's becomes the consumer's, where the element belongs to an instance.
  Analyzer analyzer = producer.context();
  const auto fuse_stores = [&](const auto& self, const Stmt& stmt) -> Stmt {
    if (const auto* written = stmt.as<Store>(); written && written->buffer == buffer) {
      if (written->predicate || written->value.dtype() != buffer->dtype)
        refuse("{} is written a vector at a time", buffer);
      const VarMap axes = solution.at(written->indices);
      Expr is_instance;
      for (const IterVar& iter : block->iters) {
        is_instance = logical_and(is_instance, within(analyzer, axes.at(iter.var), iter.domain));
      }
      for (size_t i = 0; i < read.size(); ++i) {
        is_instance = logical_and(is_instance, eq(substitute(read[i], axes), written->indices[i]));
      }
      const auto value = [&](const std::vector<Expr>&) {
        return clone(Evaluate{written->value}).as<Evaluate>()->value;
      };
      return guarded(simplify_predicate(analyzer, is_instance),
                     LoadReplacer(buffer, value).mutate(clone(block->body, axes)));
    }
    const Analyzer::Scope scope(analyzer);
    if (const auto* loop = stmt.as<For>()) analyzer.bind(*loop);
    if (const auto* inner = stmt.as<Block>()) bind_axes(analyzer, *inner);
    Stmt result = map_children(stmt, [&](const Stmt& child) { return self(self, child); });
    // A guard on a block's whole body becomes its predicate.
    const auto* inner = result.as<Block>();
    if (!inner || !stmt.as<Block>()->body.as<Store>() || !inner->body.as<If>()) return result;
    Block edited = *inner;
    const Expr condition = substitute(inner->body.as<If>()->condition, binding_map(edited));
    edited.predicate = simplify_predicate(analyzer, logical_and(edited.predicate, condition));
    edited.body = inner->body.as<If>()->then_case;
    return edited;
  };
  Draft draft(block.func);
  draft.replace(producer, refresh_regions(fuse_stores(fuse_stores, producer.stmt()), buffer));
  draft.remove(block);
  draft.deallocate(flow.scope(), buffer);
  require_marks_hold(draft.func(), producer.block()->id);
  draft.commit(state);
}

}  // namespace tilewright::schedule
