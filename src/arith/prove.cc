// Bounds, and proofs of inequalities by eliminating one digit at a time.
#include <algorithm>

#include "tilewright/arith/analyzer_impl.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/ir/widen.h"
#include "tilewright/support/integer.h"

namespace tilewright::arith {
namespace {

/// How many sums one proof may look at before it gives up.
constexpr int kProofBudget = 48;

Interval point(int64_t value) { return {value, value}; }

/// The `k` for which `sum` holds `k` times every term of `part`, or 0.
int64_t multiple_of(const Sum& sum, const Sum& part) {
  const int64_t first = sum.scale_of(part.terms[0]);
  if (first == 0 || first % part.terms[0].scale != 0) return 0;
  const int64_t k = first / part.terms[0].scale;
  const auto matches = [&](const Term& t) {
    return sum.scale_of(t) == checked_product(t.scale, k);
  };
  return std::all_of(part.terms.begin() + 1, part.terms.end(), matches) ? k : 0;
}

}  // namespace

Interval Analyzer::Impl::bounds(const Term& term) {
  bool exact = true;
  Interval range = term.nested      ? bounds(*term.nested)
                   : term.operation ? apply(term.operation->op, bounds(term.operation->a),
                                            bounds(term.operation->b))
                                    : tree_bounds(term.base, Position::kIndex, exact);
  if (term.divisor != 1) range = apply(BinaryOp::kFloorDiv, range, point(term.divisor));
  if (term.modulus != 0) range = apply(BinaryOp::kFloorMod, range, point(term.modulus));
  return term.scale == 1 ? range : range * point(term.scale);
}

Interval Analyzer::Impl::bounds(const Sum& sum, size_t first_fact) {
  Interval range = point(sum.constant);
  for (const Term& term : sum.terms) range = range + bounds(term);
  for (size_t i = first_fact; i < facts.size() && !sum.is_constant(); ++i) {
    const int64_t k = multiple_of(sum, facts[i]);
    if (k == 0) continue;
    const Interval rest = bounds(Sum(sum).add(facts[i], -k), i + 1);
    const Interval tighter =
        intersect(range, k > 0 ? Interval{.lo = rest.lo} : Interval{.hi = rest.hi});
    if (tighter.lo <= tighter.hi) range = tighter;
  }
  return range;
}

Interval Analyzer::Impl::tree_bounds(const Expr& expr, Position position, bool& exact) {
  const DType dtype = expr.dtype();
  const Interval limits = range_of(dtype);
  if (!dtype.is_integer() && !dtype.is_bool()) return limits;
  if (!dtype.is_index() && !dtype.is_bool()) position = Position::kValue;
  const auto of = [&](const Expr& part) { return tree_bounds(part, position, exact); };
  const auto fit = [&](Interval range) {
    if (position == Position::kIndex || range.within(limits.lo, limits.hi)) return range;
    exact = exact && !dtype.is_index();
    return limits;
  };
  const auto choose = [&](const Expr& condition, const Expr& a, const Expr& b) {
    of(condition);
    return unite(of(a), of(b));
  };
  return expr.match(
      [&](const IntImm& node) {
        const bool plain = node.value > -Interval::kInfinity && node.value < Interval::kInfinity;
        return plain && node.value >= limits.lo ? point(node.value) : limits;
      },
      [&](const Variable&) {
        const Known* known = find(expr);
        return known ? known->interval : limits;
      },
      [&](const Cast& node) {
        if (dtype.element() == kInt64 && node.value.dtype().is_index()) return of(node.value);
        bool ignored = true;
        const Interval range = tree_bounds(node.value, Position::kValue, ignored);
        return range.within(limits.lo, limits.hi) ? range : limits;
      },
      [&](const Binary& node) {
        const Interval a = of(node.a);
        const Interval b = of(node.b);
        if (dtype.is_bool()) return limits;
        // A shift past the width differs between 32 and 64 bits, whatever it gives.
        const bool shifts = node.op == BinaryOp::kShiftLeft || node.op == BinaryOp::kShiftRight;
        return fit(shifts && b.hi >= dtype.bits ? Interval{} : apply(node.op, a, b));
      },
      [&](const Not& node) { return of(node.a), limits; },
      [&](const Select& node) { return choose(node.condition, node.true_value, node.false_value); },
      [&](const Ramp& node) {
        return fit(of(node.base) + of(node.stride) * Interval{0, dtype.lanes - 1});
      },
      [&](const Broadcast& node) { return of(node.value); },
      [&](const Call& node) {
        if (node.op == Op::kIfThenElse) return choose(node.args[0], node.args[1], node.args[2]);
        return node.op == Op::kLikely ? of(node.args[0]) : limits;
      },
      [&](const auto&) { return limits; });
}

bool Analyzer::Impl::is_exact(const Expr& value) {
  bool exact = true;
  tree_bounds(value, Position::kValue, exact);
  return exact;
}

int Analyzer::Impl::rank_of(const Term& term) const {
  int rank = -1;
  walk(term.base, [&](const Expr& node) {
    if (const Known* known = node.as<Variable>() ? find(node) : nullptr)
      rank = std::max(rank, known->rank);
    return true;
  });
  return rank;
}

/// Sums that are at least 0, and that hold the term's digit with the sign of its scale.
std::vector<Sum> Analyzer::Impl::inequalities_on(const Term& term) {
  const bool from_below = term.scale > 0;
  const int64_t sign = from_below ? 1 : -1;
  const Sum self = digit_of(term);
  std::vector<Sum> found;
  const auto bounded_by = [&](const Sum& bound) {
    found.push_back(scaled(difference(self, bound), sign));
  };
  const auto symbolic_bound = [&](const Term& digit) -> const Sum* {
    const Known* known = digit.variable() ? find(digit.base) : nullptr;
    if (!known) return nullptr;
    return (from_below ? known->least : known->greatest).get();
  };

  for (const Sum& fact : facts) {
    if (fact.scale_of(term) * sign > 0) found.push_back(fact);
  }
  if (const Sum* bound = symbolic_bound(term)) bounded_by(*bound);
  if (term.modulus == 0 && term.divisor > 1) {
    const Sum remainder = term.base_sum().add(self, -term.divisor);
    found.push_back(from_below ? scaled(remainder, -1).add(term.divisor - 1) : remainder);
  }
  if (term.modulus != 0 && !from_below && bounds(term.base_sum()).lo >= 0) {
    bounded_by(divide(term.base_sum(), term.divisor));
  }
  if (const Operation* operation = term.is_whole() ? term.operation.get() : nullptr) {
    if (operation->op == (from_below ? BinaryOp::kMax : BinaryOp::kMin)) {
      bounded_by(operation->a);
      bounded_by(operation->b);
    } else if (operation->op == BinaryOp::kFloorMod && !from_below && bounds(operation->b).lo > 0) {
      bounded_by(Sum(operation->b).add(-1));
    } else if (operation->op == BinaryOp::kMul && factors_of(term).size() > 1) {
      const Sum* bound = symbolic_bound(operation->b.terms[0]);
      if (bound && bounds(operation->a).lo >= 0) bounded_by(multiply(operation->a, *bound));
    }
  }
  const Interval range = bounds(self);
  if (from_below ? range.has_lo() : range.has_hi())
    bounded_by(constant_sum(from_below ? range.lo : range.hi));
  return found;
}

bool Analyzer::Impl::eliminate(const Sum& sum, int& budget) {
  const Interval range = bounds(sum);
  if (range.lo >= 0) return true;
  if (range.hi < 0 || --budget < 0) return false;

  // The innermost digit goes first, since its bounds are in terms of outer ones.
  const Term& term = *std::ranges::max_element(sum.terms, {}, [&](const Term& t) {
    return std::pair(rank_of(t), t.base.node()->depth + (t.is_whole() ? 0 : 1));
  });
  const Sum rest = Sum(sum).add(term, -1);
  if (const Operation* operation = term.is_whole() ? term.operation.get() : nullptr) {
    const auto& [op, a, b] = *operation;
    if (op == (term.scale > 0 ? BinaryOp::kMin : BinaryOp::kMax)) {
      return eliminate(Sum(rest).add(a, term.scale), budget) &&
             eliminate(Sum(rest).add(b, term.scale), budget);
    }
    // a // b <= rest exactly when a < (rest + 1) * b.
    if (op == BinaryOp::kFloorDiv && term.scale == -1 && bounds(b).lo > 0 &&
        eliminate(difference(multiply(Sum(rest).add(1), b), a).add(-1), budget)) {
      return true;
    }
  }
  return std::ranges::any_of(inequalities_on(term), [&](const Sum& known) {
    const int64_t weight = std::abs(known.scale_of(term));
    // A multiple of `weight` that is above `-weight` is not negative.
    return weight != 0 &&
           eliminate(scaled(sum, weight).add(known, -std::abs(term.scale)).add(weight - 1), budget);
  });
}

bool Analyzer::Impl::fits_int32(const Sum& value) {
  const Interval limits = range_of(kInt32);
  const Interval range = bounds(value);
  if (range.within(limits.lo, limits.hi)) return true;
  // A digit of a fused loop is bounded by a symbol, and not by a constant.
  return range.lo >= limits.lo &&
         std::ranges::any_of(std::vector(variables), [&](const Known& known) {
           return known.var.dtype() == kInt32 && !known.greatest &&
                  known.interval.hi == max_symbol_value(kInt32) &&
                  proves_not_negative(difference(sum(known.var), value));
         });
}

bool Analyzer::Impl::proves_not_negative(const Sum& sum) {
  const auto is_box = [&](const Term& term) {
    const Known* known = term.variable() ? find(term.base) : nullptr;
    return known && !known->least && !known->greatest;
  };
  if (facts.empty() && std::ranges::all_of(sum.terms, is_box)) return bounds(sum).lo >= 0;
  int budget = kProofBudget;
  try {
    return eliminate(sum, budget);
  } catch (const Overflow&) {
    return false;
  }
}

}  // namespace tilewright::arith
