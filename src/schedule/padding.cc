// The primitives that add padding to a computation, or take it out of one.
#include <algorithm>

#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/cache.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/reducer.h"

namespace tilewright::schedule {
namespace {

/// Whether every bit of `term` is clear wherever every load that `axis` indexes gives zero.
bool is_cleared(const Expr& term, const Var& axis) {
  if (const auto* read = term.as<Load>()) return uses_in_any(read->indices, axis);
  if (const Call* bits = as_call(term, Op::kReinterpret)) return is_cleared(bits->args[0], axis);
  const Binary* masked = as_binary(term, BinaryOp::kBitAnd);
  return masked && (is_cleared(masked->a, axis) || is_cleared(masked->b, axis));
}

/// What is known of a value in the padding, from the least to the most. A factor that is not finite
/// would turn a zero into NaN.
enum class InPadding : uint8_t { kAnything, kFinite, kZero };

InPadding in_padding(const Expr& term, const Var& axis);

InPadding from_operands(const Expr& term, const Var& axis) {
  using enum InPadding;
  const auto of = [&](const Expr& part) { return in_padding(part, axis); };
  if (const auto* converted = term.as<Cast>()) {
    const InPadding value = of(converted->value);
    const bool may_overflow =
        converted->value.dtype().is_float() && converted->value.dtype().bits > term.dtype().bits;
    return value == kFinite && may_overflow ? kAnything : value;
  }
  if (const auto* choice = term.as<Select>())
    return std::min({of(choice->true_value), of(choice->false_value), kFinite});
  if (const auto* node = term.as<Binary>()) {
    const auto [least, most] = std::minmax({of(node->a), of(node->b)});
    switch (node->op) {
      case BinaryOp::kAdd:
      case BinaryOp::kSub: return least;
      case BinaryOp::kMin:
      case BinaryOp::kMax: return std::min(least, kFinite);
      case BinaryOp::kDiv: return uses(node->b, axis) ? kAnything : std::min(least, kFinite);
      case BinaryOp::kMul:
        if (least != kAnything && most == kZero) return kZero;
        return uses(node->a, axis) && uses(node->b, axis) ? kAnything : least;
      default: return kAnything;
    }
  }
  const auto* function = term.as<Call>();
  switch (function ? function->op : Op::kUndef) {
    case Op::kIfThenElse: return std::min({of(function->args[1]), of(function->args[2]), kFinite});
    case Op::kReinterpret: {
      // Clearing some of a float's bits, as rounding to TF32 does, leaves it finite.
      const Binary* masked = as_binary(function->args[0], BinaryOp::kBitAnd);
      const Call* bits = masked ? as_call(masked->a, Op::kReinterpret) : nullptr;
      return bits && bits->args[0].dtype() == term.dtype() ? std::min(of(bits->args[0]), kFinite)
                                                           : kAnything;
    }
    case Op::kExp:
    case Op::kSqrt: return of(function->args[0]) == kZero ? kFinite : kAnything;
    case Op::kAbs:
    case Op::kTanh:
    case Op::kErf:
    case Op::kSigmoid:
    case Op::kSin:
    case Op::kCos: return std::min(of(function->args[0]), kFinite);
    default: return kAnything;
  }
}

/// Where every load that `axis` indexes gives zero, and given that the real terms are finite.
InPadding in_padding(const Expr& term, const Var& axis) {
  if (is_cleared(term, axis)) return InPadding::kZero;
  if (!uses(term, axis)) return InPadding::kFinite;
  return std::max(from_operands(term, axis),
                  term.dtype().is_float() ? InPadding::kAnything : InPadding::kFinite);
}

/// A nest that fills `padded` from `buffer` and with zeros, or that copies its real part back.
Stmt padding_stage(const Place& where, const Buffer& buffer, const Buffer& padded,
                   bool is_write_back) {
  Nest nest;
  std::vector<Expr> element;
  Expr is_real;
  for (size_t i = 0; i < buffer->shape.size(); ++i) {
    element.push_back(nest.axis((is_write_back ? buffer : padded)->shape[i]));
    if (!identical(buffer->shape[i], padded->shape[i]))
      is_real = logical_and(is_real, lt(element[i], buffer->shape[i]));
  }
  const Stmt body =
      is_write_back
          ? store(buffer, element, load(padded, element))
          : store(padded, element,
                  if_then_else(is_real, load(buffer, element), constant(buffer->dtype, 0)));
  Analyzer analyzer = where.context();
  return nest.finish(analyzer, {.name = padded->name, .body = body});
}

}  // namespace

void pad_einsum(State& state, const BlockAt& block, const Ints& padding, bool extended) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  const std::vector<LoopAt> loops = block.loops();
  if (padding.size() != block->iters.size())
    refuse("{} has {} axes, but there are {} paddings", block, block->iters.size(), padding.size());
  require_functional(flow, stage);
  require_unconditional(block);
  require_no_loop_variables(block);
  const Place nest = loops.empty() ? Place(block) : Place(loops[0]);
  if (child_blocks(nest).size() > 1 || block->predicate || !block->body.as<Store>())
    refuse("{} is not a single store, alone and unguarded in its loops", block);
  if (block->annotations.contains("explicit_read_region") ||
      block->annotations.contains("explicit_write_region"))
    refuse("the regions of {} were set by hand, and would leave out the padding", block);

  Analyzer analyzer = block.context();
  Draft draft(block.func);
  Block edited = *block;
  VarMap extents;
  VarSet drivers;
  for (size_t i = 0; i < padding.size(); ++i) {
    IterVar& iter = edited.iters[i];
    const auto loop =
        std::ranges::find_if(loops, [&](const LoopAt& l) { return iter.binding.is(l->var); });
    if (loop == loops.end() || !drivers.insert((*loop)->var).second || !is_int((*loop)->min, 0) ||
        !is_int(iter.domain.min, 0) ||
        !analyzer.proves_equal((*loop)->extent, iter.domain.extent)) {
      refuse("the axis {} of {} is not bound to a loop of its own", iter.var, block);
    }
    if (padding[i] < 1 || padding[i] > 1 << 20)
      refuse("the padding {} is not from 1 to 2^20", padding[i]);
    if (analyzer.proves_equal(floormod(iter.domain.extent, padding[i]), integer(0))) continue;
    if (iter.kind != IterKind::kReduce &&
        !uses_in_any(block->body.as<Store>()->indices, iter.var)) {
      refuse("padding {} would repeat {}, whose output it does not index", iter.var, block);
    }
    if (iter.kind == IterKind::kReduce) {
      const std::optional<Update> update = match_update(block->body);
      if (!update || !as_binary(update->stores[0]->value, BinaryOp::kAdd) ||
          in_padding(update->terms[0], iter.var) != InPadding::kZero) {
        refuse("zeros along {} would change the result of {}, which is not a sum of products",
               iter.var, block);
      }
    }
    iter.domain.extent =
        analyzer.simplify(floordiv(iter.domain.extent + (padding[i] - 1), padding[i]) * padding[i]);
    extents[iter.var] = iter.domain.extent;
    draft.edit(*loop, [&](For& longer) { longer.extent = iter.domain.extent; });
  }

  Stmt padded_block = std::move(edited);
  std::vector<Stmt> before;
  std::vector<Stmt> after;
  std::vector<Buffer> buffers = stage.touches.reads;
  std::erase_if(buffers, [&](const Buffer& buffer) { return stage.touches.writes_to(buffer); });
  buffers.insert(buffers.end(), stage.touches.writes.begin(), stage.touches.writes.end());
  for (const Buffer& buffer : buffers) {
    const std::vector<Expr> indices = only_indices(block, buffer);
    const bool is_written = stage.touches.writes_to(buffer);
    std::vector<Expr> shape = buffer->shape;
    bool is_swept = true;
    VarSet seen;
    for (size_t i = 0; i < indices.size(); ++i) {
      const auto iter = std::ranges::find(block->iters, Var::from(indices[i]), &IterVar::var);
      const auto is_padded = [&](const auto& entry) { return uses(indices[i], entry.first); };
      const bool is_unaffected = extended && !is_written && !indices[i].reads_memory() &&
                                 std::ranges::none_of(extents, is_padded);
      if (iter == block->iters.end() && !indices[i].as<IntImm>() && !is_unaffected)
        refuse("{} indexes {} by {}, which is not an axis", block, buffer, indices[i]);
      const bool is_whole = analyzer.proves_equal(
          iter == block->iters.end() ? integer(1) : iter->domain.extent, shape[i]);
      is_swept =
          is_swept && is_whole && (iter == block->iters.end() || seen.insert(iter->var).second);
      if (iter == block->iters.end() || !extents.contains(iter->var)) continue;
      if (!is_whole) refuse("the axis {} of {} does not span {}", iter->var, block, buffer);
      shape[i] = extents.at(iter->var);
    }
    if (identical(shape, buffer->shape)) continue;
    if (is_written && !is_swept) refuse("{} does not write all of {}", block, buffer);
    const Buffer padded = buffer_like(buffer, buffer->name + "_pad", shape, buffer->scope);
    (is_written ? after : before).push_back(padding_stage(nest, buffer, padded, is_written));
    padded_block = redirect(padded_block, buffer, padded);
    draft.allocate(flow.scope(), padded);
  }
  draft.replace(block, padded_block);
  draft.replace(nest, [&](const Stmt& stmt) { return seq({seq(before), stmt, seq(after)}); });
  draft.commit(state);
}

Id decompose_padding(State& state, const BlockAt& block, const LoopAt& loop) {
  const std::vector<LoopAt> loops = loops_from(loop, block);
  const Dataflow flow(block.scope());
  require_complete(flow, flow.stage(block));
  require_independent_instances(block);
  require_unconditional(block);
  require_no_loop_variables(block);
  const auto* write = block->body.as<Store>();
  const Call* choice =
      write && !write->predicate && !block->init ? as_call(write->value, Op::kIfThenElse) : nullptr;
  if (!choice || choice->args[0].reads_memory() || choice->args[2].reads_memory() ||
      !vars_in(choice->args[2]).empty()) {
    refuse("{} does not store `if_then_else(in bounds, value, constant)`", block);
  }
  const Expr& condition = choice->args[0];

  Block fill = *block;
  fill.name += "_pad_const";
  fill.body = store(write->buffer, write->indices, choice->args[2]);
  VarMap fresh;
  for (const LoopAt& each : loops) fresh[each->var] = renamed(each->var);
  const Stmt filler =
      copy_loops(loops, fresh, clone(arith::with_inferred_regions(std::move(fill)), fresh));
  Draft draft(block.func);
  draft.replace(loop, seq({filler, loop.stmt()}));

  // The block keeps the box in which the condition can hold, with its axes counting from 0 there.
  Analyzer analyzer = inside(block);
  if (!analyzer.is_exact(condition)) refuse("the condition {} may overflow", condition);
  Block copy = *block;
  VarMap shifted;
  VarMap moved;
  {
    const Analyzer::Scope scope(analyzer);
    analyzer.assume(condition);
    for (IterVar& iter : copy.iters) {
      const arith::Interval real = analyzer.bounds(iter.var);
      if (!uses(condition, iter.var) || !iter.domain.extent.as<IntImm>() || !real.has_lo() ||
          real.hi < real.lo)
        continue;
      iter.domain = range(constant(iter.var.dtype(), real.hi - real.lo + 1));
      shifted[iter.var] = iter.var + real.lo;
      const auto driver =
          std::ranges::find_if(loops, [&](const LoopAt& l) { return iter.binding.is(l->var); });
      if (driver != loops.end() && child_blocks(*driver).size() == 1 && is_int((*driver)->min, 0) &&
          as_int((*driver)->extent).value_or(0) > real.hi &&
          std::ranges::count_if(block->iters,
                                [&](auto& i) { return uses(i.binding, (*driver)->var); }) == 1 &&
          std::ranges::none_of(loops,
                               [&](auto& l) { return uses(l->min + l->extent, (*driver)->var); })) {
        draft.edit(*driver, [&](For& shorter) { shorter.extent = iter.domain.extent; });
        moved[(*driver)->var] = (*driver)->var + real.lo;
      } else {
        iter.binding = iter.binding - real.lo;
      }
    }
  }
  Analyzer narrowed = locate(draft.func(), block->id).context();
  copy.predicate = simplify_predicate(
      narrowed,
      substitute(logical_and(block->predicate, substitute(condition, binding_map(*block))), moved));
  narrowed.keep_unit_variables(true);
  bind_axes(narrowed, copy);
  const Expr value = rewrite(substitute(choice->args[1], shifted), [&](const Expr& node) {
    const auto* read = node.as<Load>();
    return read ? load(read->buffer, simplify_all(narrowed, read->indices), read->predicate,
                       read->span)
                : node;
  });
  copy.body =
      store(write->buffer, simplify_all(narrowed, substitute_all(write->indices, shifted)), value);
  draft.replace(block, arith::with_inferred_regions(std::move(copy)));
  const Id id = innermost_block(filler).id;
  require_marks_hold(draft.func(), id);
  require_marks_hold(draft.func(), block->id);
  draft.commit(state);
  return id;
}

}  // namespace tilewright::schedule
