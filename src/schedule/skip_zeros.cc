// Takes out of a sum the terms that a test of divisibility makes zero.
#include <numeric>

#include "tilewright/arith/block_regions.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/reducer.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

constexpr int64_t kLargestModulus = 1024;

/// The conditions without which a factor of `term` is a padding zero.
std::vector<Expr> conditions_of(const Expr& term) {
  if (const auto* converted = term.as<Cast>()) return conditions_of(converted->value);
  if (const Call* choice = as_call(term, Op::kIfThenElse); choice && is_zero(choice->args[2]))
    return conjuncts(choice->args[0]);
  const Binary* product = as_binary(term, BinaryOp::kMul);
  if (!product) return {};
  std::vector<Expr> both = conditions_of(product->a);
  std::ranges::copy(conditions_of(product->b), std::back_inserter(both));
  return both;
}

/// Only the values `phase`, `phase + modulus` and so on of an axis pass a test.
struct Comb {
  int64_t modulus;
  Expr phase;
};

std::optional<Comb> solve(Analyzer& analyzer, const Expr& test, const Block& block,
                          const Var& axis) {
  const Binary* equal = as_binary(test, BinaryOp::kEq);
  const Binary* rest = equal ? as_binary(equal->a, BinaryOp::kFloorMod) : nullptr;
  const int64_t modulus = rest ? as_int(rest->b).value_or(0) : 0;
  if (modulus < 2 || modulus > kLargestModulus || test.reads_memory() || !analyzer.is_exact(test))
    return std::nullopt;
  arith::Sum others = analyzer.sum(rest->a - equal->b);
  const int64_t scale = others.scale_of(axis);
  const Expr offset = analyzer.expr(others.add(arith::Term{axis}, -scale), axis.dtype());
  const auto is_in_the_way = [&](const IterVar& iter) {
    return iter.kind != IterKind::kSpatial && uses(offset, iter.var);
  };
  if (std::gcd(scale, modulus) != 1 || std::ranges::any_of(block.iters, is_in_the_way))
    return std::nullopt;
  int64_t inverse = 1;
  while ((scale % modulus * inverse + 1) % modulus != 0) ++inverse;
  return Comb{modulus, analyzer.simplify(floormod(offset * inverse, modulus))};
}

/// `term`, with each factor read from a new stage, which holds zeros wherever `is_real` fails.
Expr staged(const Expr& term, const Expr& is_real, const Block& block, Analyzer& analyzer,
            std::vector<Stmt>& stages) {
  if (const auto* converted = term.as<Cast>())
    return cast(term.dtype(), staged(converted->value, is_real, block, analyzer, stages));
  if (const Binary* product = as_binary(term, BinaryOp::kMul)) {
    const Expr a = staged(product->a, is_real, block, analyzer, stages);
    return a * staged(product->b, is_real, block, analyzer, stages);
  }
  const Expr value = if_then_else(is_real, term, constant(term.dtype(), 0));
  // The stage's axes keep the order in which they index the input.
  std::vector<Var> order = vars_in(value);
  std::string name;
  for_each<Load>(term, [&](const Load& read) {
    name = read.buffer->name + "_phases";
    for (const Expr& index : read.indices) {
      for (const Var& var : vars_in(index))
        std::ranges::stable_partition(order, [&](const Var& other) { return other != var; });
    }
  });
  if (name.empty()) return value;
  Nest nest;
  VarMap axes;
  std::vector<Expr> shape, at;
  for (const Var& var : order) {
    const auto iter = std::ranges::find(block.iters, var, &IterVar::var);
    if (iter == block.iters.end()) continue;
    axes[var] = nest.axis(iter->domain, iter->domain);
    shape.push_back(iter->domain.extent);
    at.push_back(var - iter->domain.min);
  }
  const Buffer buffer = make_buffer(name, term.dtype(), shape);
  stages.push_back(nest.finish(
      analyzer,
      {.name = name, .body = store(buffer, substitute_all(at, axes), substitute(value, axes))}));
  return load(buffer, at);
}

}  // namespace

void skip_zeros(State& state, const BlockAt& block) {
  const Dataflow flow(block.scope());
  require_reduction(flow, flow.stage(block));
  require_unconditional(block);
  require_no_loop_variables(block);
  require_whole_domain(block);
  const std::optional<Update> update = match_update(block->body);
  const auto* write = block->body.as<Store>();
  if (!update || !write || !as_binary(write->value, BinaryOp::kAdd) || block->predicate ||
      write->value.has_effects() || !block->matches.empty())
    refuse("{} is not an unguarded sum", block);
  const std::vector<LoopAt> loops = block.loops();
  for (const LoopAt& loop : loops) {
    require_plain(loop);
    if (loop->body.as<Seq>()) refuse("{} shares its loops with another statement", block);
  }

  Analyzer analyzer = inside(block);
  Draft draft(block.func);
  Block edited = *block;
  VarMap values;
  Expr is_real;
  for (IterVar& iter : edited.iters) {
    const auto loop = std::ranges::find_if(loops, [&](auto& l) { return iter.binding.is(l->var); });
    const auto is_driven = [&](const IterVar& other) { return uses(other.binding, (*loop)->var); };
    const auto follows = [&](const LoopAt& other) { return uses(other->extent, (*loop)->var); };
    if (iter.kind != IterKind::kReduce || loop == loops.end() || !is_int(iter.domain.min, 0) ||
        !as_int(iter.domain.extent) || uses(block->init, iter.var) ||
        std::ranges::count_if(block->iters, is_driven) > 1 || std::ranges::any_of(loops, follows))
      continue;
    for (const Expr& test : conditions_of(update->terms[0])) {
      const std::optional<Comb> comb = solve(analyzer, test, *block, iter.var);
      if (!comb) continue;
      const Expr extent = iter.domain.extent;
      const Var tooth = renamed(iter.var);
      const Expr value = values[iter.var] = tooth * comb->modulus + comb->phase;
      if (*as_int(extent) % comb->modulus != 0) is_real = logical_and(is_real, lt(value, extent));
      iter.var = tooth;
      iter.domain.extent = floordiv(extent + (comb->modulus - 1), comb->modulus);
      draft.edit(*loop, [&](For& shorter) {
        shorter.extent = cast(shorter.extent.dtype(), iter.domain.extent);
      });
      break;
    }
  }
  if (values.empty())
    refuse("no factor in {} is zero unless a number divides a reduction axis and an offset", block);

  Analyzer narrowed = loops[0].context();
  bind_axes(narrowed, edited);
  Expr term = rewrite(substitute(update->terms[0], values), [&](const Expr& node) {
    if (const auto* read = node.as<Load>())
      return load(read->buffer, simplify_all(narrowed, read->indices), read->predicate, read->span);
    const Call* choice = as_call(node, Op::kIfThenElse);
    if (!choice) return node;
    const Expr test = narrowed.simplify(choice->args[0], arith::Position::kValue);
    return narrowed.proves(test, arith::Position::kValue)
               ? choice->args[1]
               : if_then_else(test, choice->args[1], choice->args[2], choice->span);
  });
  if (is_real) {
    Analyzer outside = loops[0].context();
    std::vector<Stmt> stages;
    term = staged(term, is_real, edited, outside, stages);
    for (const Stmt& stage : stages)
      draft.allocate(flow.scope(), innermost_block(stage).writes[0].buffer);
    draft.replace(loops[0], [&](const Stmt& stmt) { return seq({seq(stages), stmt}); });
  }
  edited.body = update->rebuild({write->buffer}, write->indices, {term});
  draft.replace(block, arith::with_inferred_regions(std::move(edited)));
  draft.commit(state);
}

}  // namespace tilewright::schedule
