#include "tilewright/arith/tiling.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"

namespace tilewright::arith {
namespace {

/// The position of the innermost of the access's loops that `expr` uses, counted from 1.
size_t depth_in(const Access& access, const Expr& expr) {
  size_t depth = access.loops.size();
  const bool is_leaf = expr.as<Variable>() != nullptr;
  while (depth > 0 && !(is_leaf ? expr.is(access.loops[depth - 1].var)
                                : uses(expr, access.loops[depth - 1].var)))
    --depth;
  return depth;
}

/// Moves the terms that vary past `depth` out of `sum`, and returns them, the least scale first.
Sum take_inner(Sum& sum, const Access& access, size_t depth) {
  Sum inner;
  std::erase_if(sum.terms, [&](const Term& term) {
    const bool is_inner = depth_in(access, term.base) > depth;
    if (is_inner) inner.terms.push_back(term);
    return is_inner;
  });
  std::ranges::sort(inner.terms, {}, &Term::scale);
  return inner;
}

/// Guards are left out, so that what is proved holds for a tile as a whole.
void bind_loops(Analyzer& analyzer, const Access& access) {
  for (const Iterator& loop : access.loops) analyzer.bind(loop.var, loop.range);
}

bool is_same(const Sum& a, const Sum& b) {
  return std::ranges::equal(a.terms, b.terms, [](const Term& x, const Term& y) {
    return x.scale == y.scale && x.same_digit(y);
  });
}

/// Whether each scale is beyond all that lies below it, so that the sum gives away every digit.
bool is_radix(Analyzer& analyzer, const Sum& ascending, Interval below) {
  constexpr int64_t kFar = int64_t{1} << 40;
  for (const Term& term : ascending.terms) {
    if (!below.within(-kFar, kFar) || term.scale <= below.hi - below.lo) return false;
    below = below + analyzer.bounds(Sum{{term}});
  }
  return true;
}

/// One axis of all the accesses: a part that they share, and the span of what each adds to it.
struct Axis {
  Sum shared;
  Interval offsets;
  bool is_usable = true;
};

}  // namespace

bool is_part_of(const Access& a, const Access& b) {
  return identical(a.indices, b.indices) && a.guards.size() >= b.guards.size() &&
         std::equal(b.guards.begin(), b.guards.end(), a.guards.begin(),
                    [](const Expr& x, const Expr& y) { return identical(x, y); }) &&
         std::ranges::equal(a.loops, b.loops, {}, &Iterator::var, &Iterator::var);
}

bool have_separate_tiles(Analyzer& analyzer, std::span<const Access* const> accesses,
                         size_t depth) {
  const Access& first = *accesses[0];
  const Var& loop = first.loops[depth - 1].var;
  std::vector<Axis> axes(first.indices.size());
  for (const Access* access : accesses) {
    const Analyzer::Scope scope(analyzer);
    bind_loops(analyzer, *access);
    for (size_t i = 0; i < axes.size(); ++i) {
      Axis& axis = axes[i];
      axis.is_usable =
          axis.is_usable && !access->indices[i].reads_memory() && uses(access->indices[i], loop);
      if (!axis.is_usable) continue;
      Sum index = analyzer.sum(access->indices[i]);
      const Interval offsets =
          analyzer.bounds(take_inner(index, *access, depth).add(index.constant));
      axis.offsets = access == &first ? offsets : unite(axis.offsets, offsets);
      axis.is_usable = access == &first || is_same(axis.shared, index);
      axis.shared = std::move(index);
    }
  }

  // The ranges of one access's inner loops may narrow the outer ones, but not for the others.
  const Analyzer::Scope scope(analyzer);
  for (size_t i = 0; i < depth; ++i) analyzer.bind(first.loops[i].var, first.loops[i].range);

  std::vector<Term> digits;
  for (Axis& axis : axes) {
    if (!axis.is_usable) continue;
    const Sum moving = take_inner(axis.shared, first, depth - 1);
    const auto is_own = [&](const Term& term) { return term.base.is(loop); };
    if (std::ranges::all_of(moving.terms, is_own) && is_radix(analyzer, moving, axis.offsets)) {
      digits.insert(digits.end(), moving.terms.begin(), moving.terms.end());
    }
  }
  std::ranges::sort(digits, {}, &Term::divisor);
  int64_t known_below = 1;
  for (const Term& digit : digits) {
    if (digit.divisor != known_below) continue;
    if (digit.modulus == 0) return true;
    known_below *= digit.modulus;
  }
  return analyzer.bounds(loop).within(0, known_below - 1);
}

bool fills_box_round(Analyzer& analyzer, const Access& write, const Access& other, size_t depth) {
  const auto is_constant = [](const Iterator& loop) {
    return is_int(loop.range.min, 0) && as_int(loop.range.extent) > 0;
  };
  if (!std::all_of(write.loops.begin() + static_cast<std::ptrdiff_t>(depth), write.loops.end(),
                   is_constant)) {
    return false;
  }
  const Analyzer::Scope scope(analyzer);
  bind_loops(analyzer, write);
  bind_loops(analyzer, other);
  std::vector<Var> spent;
  for (size_t axis = 0; axis < write.indices.size(); ++axis) {
    Sum origin = analyzer.sum(write.indices[axis]);
    int64_t extent = 1;
    for (const Term& term : take_inner(origin, write, depth).terms) {
      const Var var = term.variable();
      if (!var || term.scale != extent || std::ranges::count(spent, var) > 0) return false;
      spent.push_back(var);
      if (__builtin_mul_overflow(
              extent, *as_int(write.loops[depth_in(write, var) - 1].range.extent), &extent))
        return false;
    }
    if (!analyzer.bounds(analyzer.sum(other.indices[axis]).add(origin, -1)).within(0, extent - 1))
      return false;
  }
  // The loops that do not move the element may stay at 0, where an init's guards hold.
  VarMap firsts;
  for (size_t i = depth; i < write.loops.size() && !write.guards.empty(); ++i) {
    const auto& [var, range] = write.loops[i];
    if (std::ranges::count(spent, var) == 0) firsts[var] = range.min;
  }
  return std::ranges::all_of(
      write.guards, [&](const Expr& guard) { return is_int(substitute(guard, firsts), 1); });
}

bool are_digits_of(Analyzer& analyzer, const std::vector<Expr>& indices,
                   const std::vector<Iterator>& iterators, const std::vector<Var>& vars) {
  const Access place{.loops = iterators};
  std::vector<Var> found;
  for (const Expr& index : indices) {
    if (index.reads_memory()) continue;
    Sum sum = analyzer.sum(index);
    const Sum moving = take_inner(sum, place, 0);
    if (!is_radix(analyzer, moving, {0, 0})) continue;
    for (const Term& term : moving.terms) found.push_back(term.variable());
  }
  return std::ranges::all_of(vars, [&](const Var& var) {
    return std::ranges::count(found, var) > 0 || analyzer.constant(var);
  });
}

bool is_first_visit(const Access& write, const Access& other, size_t depth) {
  const size_t common = other.guards.size();
  if (!write.in_init || !is_part_of(write, other)) return false;
  VarMap firsts;
  for (size_t i = depth; i < write.loops.size(); ++i) {
    const auto& [var, range] = write.loops[i];
    if (!range.min.as<IntImm>() || !range.extent.as<IntImm>()) return false;
    if (std::ranges::none_of(write.indices, [&](const Expr& index) { return uses(index, var); }))
      firsts[var] = range.min;
  }
  return std::ranges::all_of(write.guards, [&](const Expr& guard) {
    const Expr at_first = substitute(guard, firsts);
    return is_int(at_first, 1) || (at_first.is(guard) && &guard < write.guards.data() + common);
  });
}

}  // namespace tilewright::arith
