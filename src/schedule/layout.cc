// The primitives that send a buffer's elements, or a block's instances, through an index map.
#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/widen.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

/// Puts back together the digits that an inverse map took apart.
Block with_simple_indices(Analyzer& analyzer, Block block) {
  for (Stmt* part : {&block.init, &block.body}) {
    *part = rewrite(*part, [&](const Expr& node) {
      const auto* read = node.as<Load>();
      if (!read) return node;
      return load(read->buffer, simplify_all(analyzer, read->indices), read->predicate, read->span);
    });
    *part = rewrite(*part, [&](const Stmt& node) {
      const auto* write = node.as<Store>();
      if (!write) return node;
      return store(write->buffer, simplify_all(analyzer, write->indices), write->value,
                   write->predicate, write->span);
    });
  }
  for (auto* regions : {&block.reads, &block.writes}) {
    for (BufferRegion& region : *regions) {
      for (Range& span : region.ranges) span.min = analyzer.simplify(span.min);
    }
  }
  return block;
}

/// The new places of a buffer that no old element maps to, and what they are to hold.
class Padding {
 public:
  Padding(Buffer buffer, Buffer old, IndexMap inverse, Expr where, const Value& value)
      : buffer_(std::move(buffer)), inverse_(std::move(inverse)), where_(std::move(where)) {
    const std::vector<Expr> element(inverse_.inputs.begin(), inverse_.inputs.end());
    if (const auto* map = value.as<IndexMap>()) {
      if (map->inputs.size() != element.size() || map->outputs.size() != 1) {
        refuse("pad_value must take the {} new indices and give one value", element.size());
      }
      value_ = (*map)(element)[0];
    } else if (const auto* number = value.as<int64_t>()) {
      value_ = constant(buffer_->dtype, *number);
    } else if (value.as<double>() && buffer_->dtype.is_float()) {
      value_ = float_constant(buffer_->dtype, *value.as<double>());
    } else if (value.as<Expr>()) {
      value_ = *value.as<Expr>();
    }
    if (value_ && as_call(value_, Op::kUndef)) value_ = Expr(buffer_->dtype, Call{Op::kUndef});
    const bool fits = value_ && (value_.dtype() == buffer_->dtype ||
                                 (value.as<IndexMap>() && value_.dtype().is_index()));
    if (!fits) refuse("pad_value does not have the type of {}, {}", buffer_, buffer_->dtype.name());
    value_ = rewrite(cast(buffer_->dtype, value_), [&](const Expr& node) {
      const auto* read = node.as<Load>();
      if (!read) return node;
      if (read->buffer != old || read->indices.size() != element.size())
        refuse("pad_value may read only {}, by its new indices", old);
      return load(buffer_, read->indices);
    });
  }

  /// A nest that tells the compiler what an input's padding holds.
  Stmt assumption() const {
    return over_buffer(
        "_assumptions", [&](Block& block, const VarMap& at, const std::vector<Expr>& axes) {
          const Expr holds = eq(load(buffer_, axes), substitute(value_, at));
          block.body = Evaluate{Expr(
              kBool, Call{Op::kAssume, {logical_or(logical_not(substitute(where_, at)), holds)}})};
        });
  }

  /// A nest that fills the padding.
  Stmt fill() const {
    return over_buffer("_padding",
                       [&](Block& block, const VarMap& at, const std::vector<Expr>& axes) {
                         block.predicate = substitute(substitute(where_, at), binding_map(block));
                         block.body = store(buffer_, axes, substitute(value_, at));
                       });
  }

  /// Makes the only writer's own loops sweep the padding too, if they sweep the old buffer in order
  /// and the block does nothing but store. `old` is where it stored before.
  bool fold_into(Draft& draft, const BlockAt& block, const std::vector<Expr>& old,
                 const std::vector<Expr>& old_shape) const {
    const std::vector<LoopAt> loops = block.loops();
    const auto only_stores = [&](const Stmt& stmt) {
      return !stmt || (stmt.as<Store>() && stmt.as<Store>()->buffer == buffer_);
    };
    if (old.empty() || loops.size() < old.size() || block->predicate || value_.reads_memory() ||
        !block->matches.empty() || !only_stores(block->init) || !only_stores(block->body)) {
      return false;
    }
    VarSet replaced;
    for (size_t i = 0; i < old.size(); ++i) {
      const For& loop = *loops[i];
      if (!substitute(old[i], binding_map(*block)).is(loop.var) || !is_int(loop.min, 0) ||
          !identical(loop.extent, old_shape[i]) || loop.kind != LoopKind::kSerial) {
        return false;
      }
      replaced.insert(loop.var);
    }
    if (std::ranges::any_of(
            loops, [](const LoopAt& l) { return !l->body.as<For>() && !l->body.as<Block>(); }))
      return false;

    Block edited = *block;
    edited.iters.clear();
    std::vector<Var> counters;
    std::vector<Expr> element;
    const bool has_axes = !block->iters.empty();
    for (size_t i = 0; i < inverse_.inputs.size(); ++i) {
      const Var& counter = counters.emplace_back(renamed(inverse_.inputs[i]));
      element.push_back(has_axes ? Var("v_" + counter.name(), counter.dtype()) : counter);
      if (has_axes)
        edited.iters.push_back(
            {Var::from(element[i]), range(buffer_->shape[i]), IterKind::kSpatial, counter});
    }
    VarMap values;
    const std::vector<Expr> old_element = inverse_(element);
    for (size_t i = 0; i < old.size(); ++i) values[Var::from(old[i])] = old_element[i];
    for (const IterVar& iter : block->iters) {
      if (values.contains(iter.var)) continue;
      if (uses_any(iter.binding, replaced)) return false;
      edited.iters.push_back(iter);
    }
    for (Stmt* part : {&edited.init, &edited.body}) {
      if (!*part) continue;
      const Store& original = *part->as<Store>();
      const Expr value = rewrite(original.value, [&](const Expr& node) {
        const auto* read = node.as<Load>();
        return read && read->buffer == buffer_ && identical(read->indices, original.indices)
                   ? load(buffer_, element)
                   : node;
      });
      const VarMap at = at_element(element);
      *part = store(
          buffer_, element,
          if_then_else(substitute(where_, at), substitute(value_, at), substitute(value, values)));
    }
    Stmt nest = arith::with_inferred_regions(std::move(edited));
    for (size_t i = loops.size(); i-- > old.size();) {
      For kept = *loops[i];
      kept.body = nest;
      nest = std::move(kept);
    }
    if (std::ranges::any_of(replaced, [&](const Var& var) { return uses(nest, var); }))
      return false;
    for (size_t i = counters.size(); i-- > 0;) nest = loop(counters[i], buffer_->shape[i], nest);
    draft.replace(loops[0], nest);
    return true;
  }

 private:
  VarMap at_element(const std::vector<Expr>& element) const {
    VarMap at;
    for (size_t i = 0; i < element.size(); ++i) at[inverse_.inputs[i]] = element[i];
    return at;
  }

  template <class F>
  Stmt over_buffer(const char* suffix, const F& fill_in) const {
    Block block{.name = "buffer_" + buffer_->name + suffix};
    for (size_t i = 0; i < inverse_.inputs.size(); ++i) {
      const Var counter = renamed(inverse_.inputs[i]);
      block.iters.push_back({Var("v_" + counter.name(), counter.dtype()), range(buffer_->shape[i]),
                             IterKind::kSpatial, counter});
    }
    const std::vector<Expr> axes = axes_of(block);
    const std::vector<Expr> counters = bindings_of(block);
    fill_in(block, at_element(axes), axes);
    Stmt nest = arith::with_inferred_regions(std::move(block));
    for (size_t i = counters.size(); i-- > 0;)
      nest = loop(Var::from(counters[i]), buffer_->shape[i], nest);
    return nest;
  }

  Buffer buffer_;
  IndexMap inverse_;
  Expr where_;
  Expr value_;
};

void add_padding(Draft& draft, const BlockAt& old_owner, const Buffer& old,
                 const Padding& padding) {
  const Dataflow flow(old_owner);
  const std::vector<const Stage*> writers = flow.writers(old);
  if (writers.empty()) return draft.insert(old_owner, 0, padding.assumption());
  const Block* writer = writers.back()->block();
  if (const auto* store = writer && writers.size() == 1 ? writer->body.as<Store>() : nullptr) {
    if (padding.fold_into(draft, locate(draft.func(), writer->id), store->indices, old->shape))
      return;
  }
  draft.insert(old_owner, position_in(old_owner, *writers.back()) + 1, padding.fill());
}

}  // namespace

IndexMap resolve(const State& state, const PrimFunc& func, IndexMap map) {
  for (Expr& output : map.outputs)
    output = with_symbols_of(func, state.evaluate(output), map.inputs);
  return map;
}

void transform_layout(State& state, const BlockAt& block, BufferIndex index, const IndexMap& given,
                      const Value& pad_value, bool assume_injective) {
  const Buffer old = region_at(block, index).buffer;
  const IndexMap map = resolve(state, block.func, given);
  const std::optional<BlockAt> allocator = allocator_of(block, old);
  if (!allocator &&
      std::ranges::find(block.func->params, old, &Param::buffer) == block.func->params.end()) {
    refuse("{} is a view of another buffer", old);
  }
  const BlockAt owner = allocator.value_or(BlockAt{block.prefix(1)});
  if (!owner.stmt().as<Block>()) refuse("the function's body is not a block");
  if (touches_of(owner->body).hides(old))
    refuse("{} is reached by its address or through a view", old);
  for (const Expr& output : map.outputs) {
    if (!output.dtype().is_index() || output.reads_memory()) refuse("{} is not an index", output);
  }

  BufferFields fields = *old;
  fields.shape = or_refuse([&] { return map.map_shape(old->shape); });
  fields.strides.clear();
  fields.axis_separators.clear();
  const Buffer buffer(std::move(fields));
  std::optional<Padding> padding;
  if (!assume_injective || !pad_value.is_none()) {
    auto [inverse, where] = or_refuse([&] { return map.padded_inverse(whole_region(old).ranges); });
    if (!is_int(where, 0) && !pad_value.is_none()) {
      padding.emplace(buffer, old, std::move(inverse), where, pad_value);
    } else if (!is_int(where, 0)) {
      refuse("{} would have padding where {}, so it needs a pad_value", old, where);
    }
  }

  Draft draft(block.func);
  Analyzer analyzer;
  draft.replace(owner, redirect(owner.stmt(), old, buffer, [&](const std::vector<Expr>& indices) {
                  if (!indices.empty() && indices.back().dtype().is_vector())
                    refuse("{} is accessed a vector at a time", old);
                  return simplify_all(analyzer, map(indices));
                }));
  if (padding) add_padding(draft, owner, old, *padding);
  if (!allocator) {
    FunctionFields func = *draft.func();
    std::ranges::find(func.params, old, &Param::buffer)->buffer = buffer;
    PrimFunc edited(std::move(func));
    // A call reads each symbol from an axis whose extent it is.
    for (const Expr& extent : old->shape) {
      const auto shows = [&](const Param& param) {
        return param.var.is(extent) ||
               (param.buffer && std::ranges::any_of(param.buffer->shape, [&](auto& e) {
                  return uses(e, Var::from(extent));
                }));
      };
      if (extent.as<Variable>() && std::ranges::none_of(edited->params, shows))
        refuse("no parameter would show the symbol {}", extent);
    }
    draft.set_func(std::move(edited));
  }
  draft.commit(state);
}

void transform_block_layout(State& state, const BlockAt& block, const IndexMap& given) {
  const IndexMap map = resolve(state, block.func, given);
  const std::vector<LoopAt> loops = block.loops();
  if (map.inputs.size() != block->iters.size())
    refuse("the index map takes {} indices, but {} has {} axes", map.inputs.size(), block,
           block->iters.size());
  std::vector<Range> domains;
  for (const IterVar& iter : block->iters) {
    if (!iter.binding.as<Variable>() && !is_int(iter.domain.extent, 1))
      refuse("the axis {} of {} is not bound to a loop's own variable", iter.var, block);
    if (iter.kind != IterKind::kSpatial && iter.kind != IterKind::kReduce)
      refuse("the axis {} of {} neither is spatial nor reduces", iter.var, block);
    domains.push_back(iter.domain);
  }
  for (const LoopAt& loop : loops) {
    if (!loop->body.as<For>() && !loop->body.as<Block>())
      refuse("{} holds more than {}", loop, block);
  }
  require_no_loop_variables(block);
  require_unconditional(block);
  require_whole_domain(block);
  require_single_visit(block, loops);
  require_independent_instances(block);
  require_commutative(block, /*is_shuffled=*/true);
  const IndexMap inverse = or_refuse([&] { return map.inverse(domains); });
  std::vector<Range> box = or_refuse([&] { return map.map_ranges(domains); });
  // A fused axis counts in int64 if its extent may pass 2^31, as a fused loop does.
  for (Range& span : box) {
    if (!block.context().bounds(span.extent).within(INT32_MIN, INT32_MAX))
      span = {widen_index(cast(kInt64, span.min)), widen_index(span.extent)};
  }

  Nest nest;
  std::vector<Expr> axes;
  const std::vector<Expr> outputs = map(axes_of(*block));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto mixes = [&](IterKind kind) {
      return std::ranges::any_of(block->iters, [&](auto& iter) {
        return iter.kind == kind && uses(outputs[i], iter.var);
      });
    };
    if (mixes(IterKind::kSpatial) && mixes(IterKind::kReduce))
      refuse("{} mixes spatial and reduction axes", outputs[i]);
    const bool reduces = mixes(IterKind::kReduce) && !is_int(box[i].extent, 1);
    axes.push_back(nest.axis(box[i], box[i], reduces ? IterKind::kReduce : IterKind::kSpatial));
  }
  const std::vector<Expr> old_axes = or_refuse([&] { return inverse(axes); });
  VarMap values;
  for (size_t i = 0; i < old_axes.size(); ++i) values[block->iters[i].var] = old_axes[i];
  const Place& top = loops.empty() ? static_cast<const Place&>(block) : loops[0];
  Analyzer analyzer = top.context();
  Block edited = substitute_inside(*block, values);
  {
    Analyzer within_axes = analyzer;
    within_axes.keep_unit_variables(true);
    for (size_t i = 0; i < axes.size(); ++i) within_axes.bind(Var::from(axes[i]), box[i]);
    edited = with_simple_indices(within_axes, std::move(edited));
  }
  edited.predicate = {};
  Draft draft(block.func);
  draft.replace(top, nest.finish(analyzer, std::move(edited), /*keep_regions=*/true));
  draft.commit(state);
}

void reorder_block_iter_var(State& state, const BlockAt& block, const Ints& order) {
  Ints sorted = order;
  std::ranges::sort(sorted);
  bool is_permutation = sorted.size() == block->iters.size();
  for (int64_t i = 0; i < std::ssize(sorted); ++i)
    is_permutation = is_permutation && sorted[i] == i;
  if (!is_permutation)
    refuse("new_order is not a permutation of the {} axes of {}", block->iters.size(), block);
  Draft draft(block.func);
  draft.edit(block, [&](Block& edited) {
    for (size_t i = 0; i < order.size(); ++i) edited.iters[i] = block->iters[order[i]];
  });
  draft.commit(state);
}

}  // namespace tilewright::schedule
