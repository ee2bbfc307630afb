// The online softmax: one pass in place of those for a maximum, a sum and the weights.
#include <cmath>
#include <optional>
#include <unordered_map>

#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/reducer.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

/// A value that `merge_online` computes with something left out. Either load may be null.
struct Scaled {
  Expr value;
  Expr peak;     // The maximum for which it has a factor exp(-peak), and that may still rise.
  Expr divisor;  // The sum by which it has yet to be divided.

  bool is_plain() const { return !peak && !divisor; }
};

/// Rewrites the loops of `merge_online` one after another, so that they can then be merged.
class Online {
 public:
  explicit Online(const LoopAt& first) : flow_(first.scope()), draft_(first.func) {}

  void add(const LoopAt& loop) {
    current_ = &loop;
    std::vector<BlockAt> reductions;
    for (const BlockAt& block : child_blocks(loop)) {
      if (feeds(loop->var, *block, IterKind::kReduce)) reductions.push_back(block);
      rewrite_block(block, loop);
    }
    for (const BlockAt& block : reductions) {
      const Buffer& buffer = block->writes.at(0).buffer;
      const std::optional<Update> update = match_update(block->body);
      if (!update || update->stores.size() != 1 || !block->init.as<Store>()) continue;
      if (as_binary(update->stores[0]->value, BinaryOp::kMax))
        maxima_.emplace(buffer, Maximum{block, loop, update->terms[0]});
      if (as_binary(update->stores[0]->value, BinaryOp::kAdd)) sums_.push_back(buffer);
    }
  }

  /// Returns the merged loop.
  Var finish(State& state, const std::vector<LoopAt>& loops) {
    if (changes_.empty()) refuse("no sum of exp(x - maximum) follows a maximum of x");
    for (const Stage& stage : flow_.stages()) {
      const auto holds = [&](const LoopAt& loop) { return stage.is_within(loop.stmt()); };
      for (const Buffer& buffer : stage.touches.reads) {
        if (scaled_.contains(buffer) && !(stage.block() && std::ranges::any_of(loops, holds)))
          refuse("{} needs the final values of {}, which would never be computed", stage, buffer);
        if (!stage.block() && maxima_.contains(buffer) && std::ranges::any_of(loops, holds))
          refuse("{} is read outside a block", buffer);
      }
    }
    draft_.replace(loops.back(), [&](const Stmt& stmt) { return seq({stmt, seq(divisions_)}); });
    std::vector<LoopAt> edited;
    for (const LoopAt& loop : loops) edited.push_back(locate(draft_.func(), loop->var));
    std::vector<Buffer> running;
    for (const auto& [maximum, change] : changes_) running.insert(running.end(), {maximum, change});
    State trial = state;
    draft_.commit(trial);
    Var merged = merge_despite(trial, edited, running);

    const LoopAt result = locate(trial, LoopRV{.var = merged});
    for (const auto& [maximum, change] : changes_) {
      if (!is_self_contained(result, change))
        refuse("cannot prove that each iteration updates all of {} that it reads", maximum);
    }
    Draft last(result.func);
    if (const std::optional<Range> live = unmasked_iterations(loops)) {
      last.edit(result, [&](For& shorter) {
        shorter.extent = live->extent;
        shorter.body = substitute(shorter.body, {{merged, merged + live->min}});
      });
    }
    state.commit(loops[0].func, last.func());
    return merged;
  }

 private:
  struct Maximum {
    BlockAt block;
    LoopAt loop;
    Expr term;
  };
  /// What is left out of a buffer's element, in terms of the indices at which it is stored.
  struct Element {
    std::vector<Expr> indices;
    Scaled scale;

    Scaled at(const Expr& value, const std::vector<Expr>& others) const {
      const VarMap values = paired(indices, others);
      const auto moved = [&](const Expr& read) { return read ? substitute(read, values) : read; };
      return {value, moved(scale.peak), moved(scale.divisor)};
    }
  };

  static VarMap paired(const std::vector<Expr>& axes, const std::vector<Expr>& values) {
    VarMap map;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (const Var axis = Var::from(axes[i])) map[axis] = values[i];
    }
    return map;
  }

  /// Where `x`, in a block, is minus infinity unless some condition holds, that condition.
  Expr mask_of(const Expr& x) const {
    const auto is_hidden = [](const Expr& value) {
      return value.as<FloatImm>() && value.as<FloatImm>()->value == -HUGE_VAL;
    };
    if (const Call* choice = as_call(x, Op::kIfThenElse)) {
      const Expr& test = choice->args[0];
      return is_hidden(choice->args[2])   ? test
             : is_hidden(choice->args[1]) ? logical_not(test)
                                          : Expr();
    }
    const auto* read = x.as<Load>();
    const std::vector<const Stage*> writers =
        read ? flow_.writers(read->buffer) : std::vector<const Stage*>();
    const Block* writer =
        writers.size() == 1 && flow_.is_temporary(read->buffer) ? writers[0]->block() : nullptr;
    const Store* write = writer && !writer->init ? writer->body.as<Store>() : nullptr;
    if (!write || !identical(write->indices, axes_of(*writer)) || write->value.as<Load>())
      return {};
    const Expr mask = mask_of(write->value);
    return mask ? substitute(mask, paired(write->indices, read->indices)) : mask;
  }

  /// The iterations of `loop` outside which the mask of `x`, in `block`, hides every element.
  Range unmasked(const Expr& x, const BlockAt& block, const LoopAt& loop) const {
    Analyzer analyzer = block.context();
    Expr first = loop->min, end = loop->extent;
    const Expr mask = mask_of(x);
    if (!mask || mask.reads_memory() || !inside(block).is_exact(mask)) return {first, end};
    std::vector<LoopAt> inner = loops_from(loop, block);
    inner.erase(inner.begin());
    for (const Expr& part : conjuncts(
             inside(block).simplify(logical_and(conjunction(conjuncts(mask)), boolean(true))))) {
      const auto* less = part.as<Binary>();
      if (!less || (less->op != BinaryOp::kLt && less->op != BinaryOp::kLe)) continue;
      const Expr slack =
          substitute(cast(kInt64, less->b) - cast(kInt64, less->a), binding_map(*block));
      arith::Sum rest = analyzer.sum(slack - (less->op == BinaryOp::kLt ? 1 : 0));
      const int64_t step = rest.scale_of(loop->var);
      const Expr start = analyzer.expr(rest.add(arith::Term{loop->var}, -step), kInt64);
      const std::optional<Range> reach =
          arith::relax(analyzer, {start, integer(1)}, iterators_of(inner));
      if (step == 0 || !reach || uses(reach->min + reach->extent, loop->var)) continue;
      const Expr whole_steps = floordiv(reach->min + reach->extent - 1, std::abs(step));
      (step < 0 ? end : first) =
          step < 0 ? minimum(end, whole_steps + 1) : maximum(first, -whole_steps);
    }
    const DType dtype = loop->var.dtype();
    first = analyzer.simplify(minimum(first, loop->extent));
    return {cast(dtype, first), cast(dtype, analyzer.simplify(maximum(end - first, 0)))};
  }

  /// An iteration in which every term of the maximum is masked adds nothing to the sums that follow
  /// it.
  std::optional<Range> unmasked_iterations(const std::vector<LoopAt>& loops) const {
    if (changes_.size() != 1) return std::nullopt;
    const Maximum& maximum = maxima_.at(changes_[0].first);
    const auto is_inside = [&](const Stage* stage) {
      return std::ranges::any_of(loops, [&](auto& loop) { return stage->is_within(loop.stmt()); });
    };
    for (const Stage& stage : flow_.stages()) {
      if (!is_inside(&stage) || stage.stmt().is(maximum.block.stmt())) continue;
      for (const Buffer& buffer : stage.touches.writes) {
        if (!contains(rescaled_, buffer) &&
            (!flow_.is_temporary(buffer) || !std::ranges::all_of(flow_.readers(buffer), is_inside)))
          return std::nullopt;
      }
    }
    const Range live = unmasked(maximum.term, maximum.block, maximum.loop);
    const auto agrees = [&](const Range& other) {
      return identical(other.min, live.min) && identical(other.extent, live.extent);
    };
    return std::ranges::all_of(powers_, agrees) ? std::optional(live) : std::nullopt;
  }

  bool is_running(const Buffer& buffer) const {
    return maxima_.contains(buffer) || scaled_.contains(buffer) || contains(sums_, buffer);
  }

  /// The values that an axis of `block` takes in iteration `step` of the `loop` round it.
  static std::optional<Range> piece_of(const IterVar& axis, const BlockAt& block,
                                       const LoopAt& loop, const Var& step) {
    std::vector<Iterator> inner;
    for (const LoopAt& each : loops_from(loop, block)) {
      if (each->var != loop->var) inner.push_back({each->var, {each->min, each->extent}});
    }
    Analyzer analyzer = block.context();
    analyzer.keep_unit_variables(true);
    const std::optional<Range> piece = arith::relax(analyzer, {axis.binding, integer(1)}, inner);
    if (!piece) return piece;
    const VarMap shared{{loop->var, cast(loop->var.dtype(), step)}};
    return Range{substitute(piece->min, shared), substitute(piece->extent, shared)};
  }

  /// Only if `x` is one of its terms in the same iteration does exp(x - maximum) never exceed 1.
  bool is_term(const Expr& x, const Load& peak, const BlockAt& reader) const {
    const Maximum& maximum = maxima_.at(peak.buffer);
    VarMap values = paired(maximum.block->init.as<Store>()->indices, peak.indices);
    Analyzer analyzer = maximum.loop.context();
    analyzer.bind(*maximum.loop);
    return std::ranges::any_of(reader->iters, [&](const IterVar& column) {
      const auto read = piece_of(column, reader, *current_, maximum.loop->var);
      for (const IterVar& iter : maximum.block->iters) {
        if (iter.kind != IterKind::kReduce) continue;
        values[iter.var] = column.var;
        const auto seen = piece_of(iter, maximum.block, maximum.loop, maximum.loop->var);
        if (!read || !seen || !analyzer.proves_equal(read->min, seen->min) ||
            !analyzer.proves_equal(read->extent, seen->extent))
          return false;
      }
      return identical(substitute(maximum.term, values), x);
    });
  }

  Scaled analyse(const Expr& expr, const BlockAt& block) const {
    bool is_plain = true;
    for_each<Load>(expr, [&](const Load& read) { is_plain &= !is_running(read.buffer); });
    if (is_plain) return {expr};
    const auto plain = [&](const Expr& part) { return analyse(part, block).is_plain(); };
    const auto with = [](Scaled scaled, Expr value) {
      scaled.value = std::move(value);
      return scaled;
    };
    if (const auto* read = expr.as<Load>(); read && scaled_.contains(read->buffer) &&
                                            !read->predicate &&
                                            std::ranges::all_of(read->indices, plain))
      return scaled_.at(read->buffer).at(expr, read->indices);
    if (const auto* converted = expr.as<Cast>(); converted && expr.dtype().is_float()) {
      const Scaled inner = analyse(converted->value, block);
      return with(inner, cast(expr.dtype(), inner.value));
    }
    if (const Call* power = as_call(expr, Op::kExp)) {
      const Binary* shifted = as_binary(power->args[0], BinaryOp::kSub);
      const Load* peak = shifted ? shifted->b.as<Load>() : nullptr;
      if (peak && maxima_.contains(peak->buffer) && plain(shifted->a) &&
          is_term(shifted->a, *peak, block))
        return {expr, shifted->b};
    }
    if (const Call* choice = as_call(expr, Op::kIfThenElse);
        choice && is_zero(choice->args[2]) && plain(choice->args[0])) {
      const Scaled inner = analyse(choice->args[1], block);
      return with(inner, if_then_else(choice->args[0], inner.value, choice->args[2], choice->span));
    }
    if (const Binary* product = as_binary(expr, BinaryOp::kMul)) {
      const Scaled a = analyse(product->a, block);
      const Scaled b = analyse(product->b, block);
      if (!(a.peak && b.peak) && !(a.divisor && b.divisor))
        return {a.value * b.value, a.peak ? a.peak : b.peak, a.divisor ? a.divisor : b.divisor};
    }
    if (const Binary* quotient = as_binary(expr, BinaryOp::kDiv)) {
      const Scaled a = analyse(quotient->a, block);
      const Load* sum = quotient->b.as<Load>();
      if (sum && contains(sums_, sum->buffer) && !a.divisor) return {a.value, a.peak, quotient->b};
      if (plain(quotient->b)) return with(a, a.value / quotient->b);
    }
    refuse("{} needs a finished reduction for {}", block, expr);
  }

  void rewrite_block(const BlockAt& block, const LoopAt& loop) {
    const Stage& stage = flow_.stage(block);
    if (std::ranges::none_of(stage.touches.reads, [&](auto& read) { return is_running(read); }))
      return;
    require_functional(flow_, stage);
    require_unconditional(block);
    require_no_loop_variables(block);
    const auto* write = block->body.as<Store>();
    const std::optional<Update> update = block->init ? match_update(block->body) : std::nullopt;
    const bool is_sum = write && update && as_binary(write->value, BinaryOp::kAdd) &&
                        feeds(loop->var, *block, IterKind::kReduce) && block->init.as<Store>() &&
                        is_zero(block->init.as<Store>()->value) && write->buffer->dtype.bits >= 32;
    if (!write || write->predicate || !stage.touches.opaque.empty() || (block->init && !is_sum) ||
        !write->buffer->dtype.is_float() || (!is_sum && !flow_.is_temporary(write->buffer))) {
      refuse("{} neither fills a temporary nor sums from 0 in 32 bits or more along {}", block,
             loop);
    }
    const Element element{write->indices, analyse(is_sum ? update->terms[0] : write->value, block)};
    const auto& [value, peak, divisor] = element.scale;
    for_each<Call>(write->value, [&](const Call& power) {
      const Binary* shifted =
          power.op == Op::kExp ? as_binary(power.args[0], BinaryOp::kSub) : nullptr;
      if (shifted && peak && identical(shifted->b, peak))
        powers_.push_back(unmasked(shifted->a, block, loop));
    });
    const VarMap indexed = paired(write->indices, write->indices);
    const auto is_shared = [&](const Expr& read) {
      return std::ranges::none_of(read.as<Load>()->indices, &Expr::reads_memory) &&
             std::ranges::none_of(block->iters, [&](const IterVar& iter) {
               return uses(read, iter.var) && !indexed.contains(iter.var);
             });
    };
    if (!peak || !is_shared(peak) || (divisor && !is_shared(divisor)))
      refuse("an element of {} does not have one maximum and one divisor", write->buffer);
    draft_.edit(block, [&](Block& edited) {
      edited.body = is_sum ? update->rebuild({write->buffer}, write->indices, {value})
                           : store(write->buffer, write->indices, value, {}, write->span);
      edited = arith::with_inferred_regions(std::move(edited));
    });
    if (!is_sum) {
      scaled_.emplace(write->buffer, element);
      return;
    }

    rescaled_.push_back(write->buffer);
    const Buffer change = change_of(peak.as<Load>()->buffer);
    const Stmt init = take_init(block, loop, block->init);
    surround(loop,
             like(init, loop, "_rescale",
                  [&](const Expr& sum, const std::vector<Expr>& at) {
                    return sum * load(change, element.at(sum, at).peak.as<Load>()->indices);
                  }),
             {});
    if (!divisor) return;
    divisions_.push_back(like(init, loop, "_divide", [&](const Expr& sum, auto& at) {
      return sum / element.at(sum, at).divisor;
    }));
  }

  /// The buffer of exp(old maximum - new maximum), which each iteration fills.
  Buffer change_of(const Buffer& buffer) {
    for (const auto& [maximum, change] : changes_) {
      if (maximum == buffer) return change;
    }
    const auto& [block, loop, term] = maxima_.at(buffer);
    require_reduction(flow_, flow_.stage(block));
    require_unconditional(block);
    // From minus infinity, a first iteration whose terms are all masked would give NaN.
    Store start = *block->init.as<Store>();
    const auto* lowest = start.value.as<FloatImm>();
    if (!lowest) refuse("{} does not start from a constant", block);
    start.value = maximum(start.value, min_value(buffer->dtype));
    const Stmt init = take_init(block, loop, start);
    const Buffer change =
        buffer_like(buffer, buffer->name + "_change", buffer->shape, buffer->scope);
    const auto keep = [](const Expr& peak, auto&) { return peak; };
    const auto compare = [&](const Expr& peak, const std::vector<Expr>& at) {
      return call(Op::kExp, {load(change, at) - peak});
    };
    surround(loop, like(init, loop, "_old", keep, change),
             like(init, loop, "_change", compare, change));
    draft_.allocate(flow_.scope(), change);
    return changes_.emplace_back(buffer, change).second;
  }

  /// Moves the block's init, as `start`, ahead of the loop, and returns its nest.
  Stmt take_init(const BlockAt& block, const LoopAt& loop, const Stmt& start) {
    for (const LoopAt& outer : loop.loops()) {
      if (feeds(outer->var, *block, IterKind::kReduce))
        refuse("{} is inside the reduction's {}", loop, outer);
    }
    // The nest would visit an element many times, and rescale it each time.
    for (const LoopAt& inner : loops_from(loop, block)) {
      if (feeds(inner->var, *block, IterKind::kReduce) &&
          feeds(inner->var, *block, IterKind::kSpatial))
        refuse("{} runs over both the results and the terms of {}", inner, block);
    }
    Draft alone(block.func);
    alone.edit(block, [&](Block& edited) { edited.init = start; });
    const BlockAt started = locate(alone.func(), block->id);
    Stmt init = hoisted_init(started, loops_from(locate(alone.func(), loop->var), started));
    draft_.edit(block, drop_init);
    draft_.replace(loop, [&](const Stmt& stmt) { return seq({init, stmt}); });
    return init;
  }

  void surround(const LoopAt& loop, const Stmt& before, const Stmt& after) {
    draft_.edit(loop, [&](For& edited) { edited.body = seq({before, edited.body, after}); });
  }

  /// A nest over the same elements as `init`, which stores `f(element, indices)` there or in
  /// `into`. Elements of padding have no maximum, and are passed over.
  static Stmt like(const Stmt& init, const LoopAt& where, const char* suffix,
                   FunctionRef<Expr(const Expr&, const std::vector<Expr>&)> f,
                   const Buffer& into = {}) {
    Analyzer analyzer = where.context();
    for_each<For>(init, [&](const For& loop) { analyzer.bind(loop); });
    return clone(map_blocks(init, [&](Block block) -> Stmt {
      const Store start = *block.body.as<Store>();
      const Expr value = f(load(start.buffer, start.indices), start.indices);
      for_each<Load>(value, [&](const Load& read) {
        const std::vector<Expr> at = substitute_all(read.indices, binding_map(block));
        for (size_t i = 0; i < at.size() && read.buffer != start.buffer && !into; ++i) {
          block.predicate =
              logical_and(block.predicate, within(analyzer, at[i], range(read.buffer->shape[i])));
        }
      });
      block.name = start.buffer->name + suffix;
      block.body = store(into ? into : start.buffer, start.indices, value);
      return arith::with_inferred_regions(std::move(block));
    }));
  }

  Dataflow flow_;
  Draft draft_;
  const LoopAt* current_ = nullptr;  // The one that is being added.
  // Of the loops that have been added.
  std::unordered_map<Buffer, Maximum> maxima_;
  std::vector<Buffer> sums_;
  std::unordered_map<Buffer, Element> scaled_;
  std::vector<std::pair<Buffer, Buffer>> changes_;  // For each maximum that a sum follows.
  std::vector<Buffer> rescaled_;
  std::vector<Stmt> divisions_;
  std::vector<Range> powers_;  // The iterations in which each exp may be other than 0.
};

}  // namespace

Var merge_online(State& state, const std::vector<LoopAt>& loops) {
  if (loops.size() < 2) refuse("it takes two loops or more");
  Online online(loops[0]);
  for (size_t i = 0; i < loops.size(); ++i) {
    const size_t depth = loops[i].path.size();
    if (i > 0 && (loops[i - 1].path.size() != depth ||
                  loops[i - 1].path[depth - 2] != loops[i].path[depth - 2] ||
                  loops[i - 1].path.back() >= loops[i].path.back()))
      refuse("{} does not follow {} in one sequence of statements", loops[i], loops[i - 1]);
    require_no_jumps(loops[i]);
    online.add(loops[i]);
  }
  return online.finish(state, loops);
}

}  // namespace tilewright::schedule
