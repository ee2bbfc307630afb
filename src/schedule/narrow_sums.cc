// The primitives that bring a sum of narrow numbers into the form that dot-product instructions
// have.
#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/cache.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/reducer.h"

namespace tilewright::schedule {
namespace {

/// A block that adds one term to one element, and that is alone under loops over all its axes.
struct Sum {
  explicit Sum(const BlockAt& block)
      : flow(block.scope()), nest(require_lone_reduction(flow, block)) {
    const std::optional<Update> matched = match_update(block->body);
    update = block->body.as<Store>();
    init = block->init.as<Store>();
    if (!matched || !update || !init || !as_binary(update->value, BinaryOp::kAdd) ||
        !identical(init->indices, update->indices) || init->predicate ||
        init->value.reads_memory()) {
      refuse("{} is not a sum from a constant", block);
    }
    term = matched->terms[0];
  }

  Dataflow flow;
  Place nest;
  const Store* update;
  const Store* init;
  Expr term;
};

/// Adds to `nest` an axis for each of the block's that `is_wanted`, and maps the one to the other.
template <class Test>
VarMap copy_axes(const Block& block, Nest& nest, const Test& is_wanted) {
  VarMap axes;
  for (const IterVar& iter : block.iters) {
    if (is_wanted(iter)) axes[iter.var] = nest.axis(iter.domain, iter.domain, iter.kind);
  }
  return axes;
}

}  // namespace

Id widen_sum(State& state, const BlockAt& block) {
  const Sum sum(block);
  const Buffer& narrow = sum.update->buffer;
  if (narrow->dtype != kFloat16 && narrow->dtype != kBFloat16)
    refuse("{} does not hold 16-bit floats", narrow);
  require_cacheable(block, narrow, narrow->scope);
  const Buffer wide = make_buffer(narrow->name + "_wide", kFloat32, narrow->shape, narrow->scope);
  const std::vector<Expr>& at = sum.update->indices;
  const Binary* product = as_binary(sum.term, BinaryOp::kMul);
  Block edited = *block.stmt().as<Block>();
  edited.init = store(wide, at, sum.init->value);
  edited.body =
      store(wide, at,
            load(wide, at) + (product ? cast(kFloat32, product->a) * cast(kFloat32, product->b)
                                      : cast(kFloat32, sum.term)),
            {}, sum.update->span);

  Nest nest;
  const std::vector<Expr> element = substitute_all(
      at,
      copy_axes(edited, nest, [](const IterVar& iter) { return iter.kind != IterKind::kReduce; }));
  Analyzer analyzer = sum.nest.context();
  const Stmt rounding = nest.finish(
      analyzer, {.name = wide->name, .body = store(narrow, element, load(wide, element))});
  Draft draft(block.func);
  draft.replace(block, arith::with_inferred_regions(std::move(edited)));
  draft.replace(sum.nest, [&](const Stmt& stmt) { return seq({stmt, rounding}); });
  draft.allocate(sum.flow.scope(), wide);
  draft.commit(state);
  return innermost_block(rounding).id;
}

std::vector<Id> unsign_factor(State& state, const BlockAt& block, int64_t index) {
  constexpr int64_t kShift = 128;
  const Sum sum(block);
  const Buffer& buffer = region_at(block, {false, index}).buffer;
  require_cacheable(block, buffer, buffer->scope);
  const Binary* product =
      sum.term.dtype() == kInt32 ? as_binary(sum.term, BinaryOp::kMul) : nullptr;
  const auto byte_in = [&](const Expr& factor) {
    const Load* read = factor.as<Cast>() ? factor.as<Cast>()->value.as<Load>() : nullptr;
    return read && read->buffer == buffer && !read->predicate && buffer->dtype == kInt8 ? read
                                                                                        : nullptr;
  };
  const Load* read = !product              ? nullptr
                     : byte_in(product->a) ? byte_in(product->a)
                                           : byte_in(product->b);
  if (!read) refuse("{} does not add up int32 products of the int8 elements of {}", block, buffer);
  const Expr& other = byte_in(product->a) ? product->b : product->a;

  Analyzer analyzer = sum.nest.context();
  const Buffer shifted =
      make_buffer(buffer->name + "_unsigned", kUInt8, buffer->shape, buffer->scope);
  Nest all;
  std::vector<Expr> element;
  for (const Expr& extent : buffer->shape) element.push_back(all.axis(extent));
  const Stmt shift = all.finish(
      analyzer, {.name = shifted->name,
                 .body = store(shifted, element, cast(kUInt8, load(buffer, element)) + kShift)});

  // What the shift adds to each sum is known from the other factor alone.
  Nest terms;
  const VarMap axes = copy_axes(*block.stmt().as<Block>(), terms, [&](const IterVar& iter) {
    return iter.kind == IterKind::kReduce || uses(other, iter.var);
  });
  std::vector<Expr> shape;
  std::vector<Expr> at;
  for (const IterVar& iter : block->iters) {
    if (iter.kind == IterKind::kReduce || !axes.contains(iter.var)) continue;
    shape.push_back(iter.domain.extent);
    at.push_back(iter.var - iter.domain.min);
  }
  const Buffer excess =
      make_buffer(sum.update->buffer->name + "_excess", kInt32, shape, buffer->scope);
  const std::vector<Expr> own = substitute_all(at, axes);
  const Stmt total = terms.finish(
      analyzer, {.name = excess->name,
                 .init = store(excess, own, integer(0)),
                 .body = store(excess, own, load(excess, own) + substitute(other, axes) * kShift)});

  Block edited = *block.stmt().as<Block>();
  const std::vector<Expr>& result = sum.update->indices;
  edited.init = store(sum.init->buffer, result, sum.init->value - load(excess, at));
  edited.body =
      store(sum.update->buffer, result,
            load(sum.update->buffer, result) + cast(kInt32, load(shifted, read->indices)) * other,
            {}, sum.update->span);
  Draft draft(block.func);
  draft.replace(block, arith::with_inferred_regions(std::move(edited)));
  draft.replace(sum.nest, [&](const Stmt& stmt) { return seq({shift, total, stmt}); });
  draft.allocate(sum.flow.scope(), shifted);
  draft.allocate(sum.flow.scope(), excess);
  draft.commit(state);
  return {innermost_block(shift).id, innermost_block(total).id};
}

}  // namespace tilewright::schedule
