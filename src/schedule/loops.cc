// The primitives that reshape loops and keep the order of their iterations.
#include <limits>

#include "tilewright/ir/widen.h"
#include "tilewright/schedule/legality.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

/// Runs `stmt` only where `condition` holds, through blocks' predicates as far as possible.
Stmt restrict_to(const Stmt& stmt, const Expr& condition) {
  if (const auto* original = stmt.as<Block>()) {
    Block block = *original;
    block.predicate = logical_and(block.predicate, condition);
    return block;
  }
  const auto* loop = stmt.as<For>();
  if (stmt.as<Seq>() || (loop && !loop->min.reads_memory() && !loop->extent.reads_memory())) {
    return map_children(stmt, [&](const Stmt& child) { return restrict_to(child, condition); });
  }
  return guarded(condition, stmt);
}

/// Whether anything but the block's bindings and predicate might use one of the variables.
bool uses_inside(const Block& block, const VarMap& values) {
  const auto is_used = [&](const Expr& expr) {
    return !expr.as<IntImm>() &&
           std::ranges::any_of(values, [&](const auto& entry) { return uses(expr, entry.first); });
  };
  const auto in_range = [&](const Range& r) { return is_used(r.min) || is_used(r.extent); };
  const auto in_region = [&](const BufferRegion& r) {
    return std::ranges::any_of(r.ranges, in_range);
  };
  const auto in_store = [&](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    return !store || store->predicate || is_used(store->value) ||
           std::ranges::any_of(store->indices, is_used);
  };
  return !block.allocations.empty() || !block.matches.empty() ||
         std::ranges::any_of(block.iters, in_range, &IterVar::domain) ||
         std::ranges::any_of(block.reads, in_region) ||
         std::ranges::any_of(block.writes, in_region) || (block.init && in_store(block.init)) ||
         in_store(block.body) || std::ranges::any_of(block.annotations, [&](const auto& entry) {
           const auto* value = std::get_if<Expr>(&entry.second.value);
           return !value || is_used(*value);
         });
}

/// An index is computed in 64 bits, so a wide value need not be narrowed to its variable's type.
/// That cast would hide its digits.
Expr substitute_index(const Expr& index, const VarMap& values) {
  const auto is_narrowed = [&](const auto& entry) {
    return entry.second.dtype().bits > entry.first.dtype().bits && uses(index, entry.first);
  };
  if (!index || std::ranges::none_of(values, is_narrowed)) return substitute(index, values);
  const Expr wide = rewrite(widen_index(index), [&](const Expr& node) {
    const auto* widened = node.dtype() == kInt64 ? node.as<Cast>() : nullptr;
    const auto found = widened ? values.find(Var::from(widened->value)) : values.end();
    return found == values.end() ? node : cast(kInt64, found->second);
  });
  return substitute(wide, values);
}

/// `simplify_bindings` of `stmt` with `values` put in, in one pass over its loops.
Stmt rebind(Analyzer& analyzer, const Stmt& stmt, const VarMap& values,
            std::span<const Var> changed) {
  if (const auto* original = stmt.as<Block>(); original && !uses_inside(*original, values)) {
    Block block = *original;
    for (IterVar& iter : block.iters) {
      const Expr binding = substitute_index(iter.binding, values);
      if (changed.empty() || !binding.is(iter.binding)) iter.binding = analyzer.simplify(binding);
    }
    block.predicate = simplify_predicate(analyzer, substitute_index(block.predicate, values));
    return block;
  }
  const auto* loop = stmt.as<For>();
  const bool is_fixed = loop && loop->min.as<IntImm>() && loop->extent.as<IntImm>() &&
                        !loop->step && loop->annotations.empty();
  if (!is_fixed && !stmt.as<Seq>())
    return simplify_bindings(analyzer, substitute(stmt, values), changed);
  const Analyzer::Scope scope(analyzer);
  if (loop) analyzer.bind(*loop);
  return map_children(stmt,
                      [&](const Stmt& child) { return rebind(analyzer, child, values, changed); });
}

/// The type of a loop that counts to `extent`.
DType counter_type(Analyzer& analyzer, DType least, const Expr& extent) {
  const bool fits = analyzer.bounds(extent).hi <= std::numeric_limits<int32_t>::max();
  return least.bits == 64 || !fits ? kInt64 : least;
}

}  // namespace

void require_plain(const LoopAt& loop) {
  if (!loop->annotations.empty() || loop->kind == LoopKind::kThreadBinding) {
    refuse("{} has an annotation or a thread binding, which would be lost", loop);
  }
  if (!is_int(loop->min, 0) || (loop->step && !is_int(loop->step, 1))) {
    refuse("{} does not count from 0 in steps of 1", loop);
  }
  if (loop->extent.reads_memory()) {
    for (const Buffer& buffer : touches_of(Evaluate{loop->extent}).reads) {
      if (touches_of(loop->body).writes_to(buffer)) refuse("{} changes its own extent", loop);
    }
  }
  require_no_jumps(loop);
}

std::optional<size_t> check_factors(Analyzer& analyzer, const LoopAt& loop, Factors& factors) {
  if (factors.empty()) refuse("there are no factors");
  std::optional<size_t> inferred;
  for (size_t i = 0; i < factors.size(); ++i) {
    if (!factors[i]) {
      if (inferred) refuse("at most one factor may be None");
      inferred = i;
    } else if (factors[i].reads_memory() || analyzer.proves(le(factors[i], 0))) {
      refuse("the factor {} is not a positive integer", factors[i]);
    } else {
      factors[i] = with_symbols_of(loop.func, factors[i]);
    }
  }
  return inferred;
}

std::vector<Var> split(State& state, const LoopAt& loop, Factors factors, bool preserve_unit_iters,
                       bool disable_predication, bool extended) {
  require_plain(loop);
  for (const Expr& factor : factors) {
    if (!extended && factor && !factor.as<IntImm>())
      refuse("the factor {} is not a constant, which needs `extended=True`", factor);
  }
  Analyzer analyzer = loop.context();
  const std::optional<size_t> inferred = check_factors(analyzer, loop, factors);
  DType dtype = loop->var.dtype();
  double size = 1;
  Expr product = integer(1);
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i == inferred) continue;
    size *= static_cast<double>(as_int(factors[i]).value_or(1));
    const bool is_wide = factors[i].dtype().bits == 64 && !as_int(factors[i]);
    if (is_wide || size > std::numeric_limits<int32_t>::max()) dtype = kInt64;
    if (size > 0x1p48) refuse("the product of the factors is too large");
    product = cast(dtype, product) * cast(dtype, factors[i]);
  }
  if (inferred) {
    if (!analyzer.proves(gt(product, 0)) && !analyzer.proves(le(loop->extent, product))) {
      refuse("cannot prove that {} is positive", product);
    }
    factors[*inferred] = analyzer.simplify(floordiv(loop->extent + product - 1, product));
  } else if (!analyzer.proves(ge(product, loop->extent))) {
    refuse("the factors' product, {}, does not cover the extent of {}, {}", product, loop,
           loop->extent);
  }

  std::vector<Var> vars;
  Expr index = constant(dtype, 0);
  analyzer.keep_unit_variables(preserve_unit_iters);
  for (Expr& factor : factors) {
    factor = cast(dtype, factor);
    const Var& var = vars.emplace_back(loop->var.name() + "_" + std::to_string(vars.size()), dtype);
    analyzer.bind(var, range(factor));
    if (preserve_unit_iters || !is_int(factor, 1)) index = index * factor + var;
  }
  Stmt body = loop->body;
  const std::optional<int64_t> extent = as_int(loop->extent);
  const bool is_exact =
      extent && as_int(inferred ? product * factors[*inferred] : product) == extent;
  if (!disable_predication && !is_exact) {
    const Expr in_range = lt(index, loop->extent);
    if (!analyzer.proves(in_range)) body = restrict_to(body, in_range);
  }
  body = rebind(analyzer, body, {{loop->var, index}}, vars);
  for (size_t i = vars.size(); i-- > 0;) {
    body = For{.var = vars[i],
               .min = constant(dtype, 0),
               .extent = factors[i],
               .body = body,
               .span = loop->span};
  }
  Draft draft(loop.func);
  draft.replace(loop, body);
  draft.commit(state);
  return vars;
}

Var fuse(State& state, const std::vector<LoopAt>& loops, bool preserve_unit_iters) {
  if (loops.empty()) refuse("there are no loops");
  if (loops.size() == 1) return loops[0]->var;
  std::string name;
  VarSet outer;
  DType dtype = kInt32;
  Expr product = constant(kInt64, 1);
  Analyzer analyzer = loops[0].context();
  for (size_t i = 0; i < loops.size(); ++i) {
    const LoopAt& loop = loops[i];
    require_plain(loop);
    if (i > 0 && !loops[i - 1]->body.is(loop.stmt())) {
      refuse("{} is not the whole body of {}", loop, loops[i - 1]);
    }
    if (uses_any(loop->extent, outer)) refuse("the extent of {} depends on an outer loop", loop);
    if (!analyzer.proves(ge(loop->extent, 0))) refuse("the extent of {} may be negative", loop);
    outer.insert(loop->var);
    name += loop->var.name() + "_";
    if (loop->var.dtype().bits == 64) dtype = kInt64;
    product = product * cast(kInt64, loop->extent);
  }
  dtype = counter_type(analyzer, dtype, product);

  const Var fused(name + "fused", dtype);
  VarMap values;
  Expr inner = constant(dtype, 1);
  for (size_t i = loops.size(); i-- > 0;) {
    const Expr extent = cast(dtype, loops[i]->extent);
    const Expr digits = floordiv(fused, inner);
    values[loops[i]->var] = i == 0 ? digits : floormod(digits, extent);
    inner = inner * extent;
  }
  const Expr extent = analyzer.simplify(inner);
  analyzer.keep_unit_variables(preserve_unit_iters);
  analyzer.bind(fused, range(extent));
  const Stmt body = rebind(analyzer, loops.back()->body, values, {});
  Draft draft(loops[0].func);
  draft.replace(loops[0], For{.var = fused,
                              .min = constant(dtype, 0),
                              .extent = extent,
                              .body = body,
                              .span = loops[0]->span});
  draft.commit(state);
  return fused;
}

Var add_unit_loop(State& state, const Place& place) {
  if (place.stmt().as<Block>() && place.is_root()) refuse("{} is the root", place);
  if (place.stmt().as<Block>()) require_no_jumps(place);
  const Var unit("u");
  Draft draft(place.func);
  draft.replace(place, loop(unit, integer(1), place.stmt()));
  draft.commit(state);
  return unit;
}

}  // namespace tilewright::schedule
