// Simplification of whole expressions: indices through sums, and conditions through proofs.
#include <algorithm>
#include <numeric>

#include "tilewright/arith/analyzer_impl.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"

namespace tilewright::arith {
namespace {

/// Writes a relation with the positive terms on one side and the negative ones on the other.
Expr to_condition(const Relation& relation, DType dtype) {
  Sum left;
  Sum right;
  for (const Term& term : relation.sum.terms)
    (term.scale < 0 ? left : right).add(term, term.scale < 0 ? -1 : 1);
  const int64_t offset = relation.sum.constant;
  if (!is_narrow(Sum(relation.sum).add(1)) || !is_narrow(relation.sum)) dtype = kInt64;
  const auto compare = [&](BinaryOp op, const Sum& a, const Sum& b) {
    return binary(op, to_expr(a, dtype), to_expr(b, dtype));
  };
  if (relation.op != BinaryOp::kGe) return compare(relation.op, right, left.add(-offset));
  if (left.is_constant()) return compare(BinaryOp::kLe, left.add(-offset), right);
  if (offset >= -1 || right.is_constant())
    return compare(BinaryOp::kLt, left, right.add(offset + 1));
  return compare(BinaryOp::kLt, left.add(-offset - 1), right);
}

/// Applies `simplify` to the children, with the indices of a load in index position.
template <class Simplify>
class Parts : public Mutator {
 public:
  Parts(const Simplify& simplify, Position position) : simplify_(simplify), position_(position) {}
  using Mutator::mutate;
  Expr mutate(const Expr& expr) override {
    // A child that needs 64 bits would change its parent's type, which only an index can bear.
    Expr simple = simplify_(expr, position_);
    return simple.dtype() == expr.dtype() || position_ == Position::kIndex ? simple : expr;
  }
  Buffer mutate(const Buffer& buffer) override { return buffer; }

 private:
  const Simplify& simplify_;
  Position position_;
};

}  // namespace

BinaryOp negation(BinaryOp comparison) {
  switch (comparison) {
    case BinaryOp::kEq: return BinaryOp::kNe;
    case BinaryOp::kNe: return BinaryOp::kEq;
    case BinaryOp::kLt: return BinaryOp::kGe;
    case BinaryOp::kLe: return BinaryOp::kGt;
    case BinaryOp::kGt: return BinaryOp::kLe;
    default: return BinaryOp::kLt;
  }
}

Relation Analyzer::Impl::relation(BinaryOp op, const Expr& a, const Expr& b) {
  const bool is_less = op == BinaryOp::kLt || op == BinaryOp::kLe;
  Sum gap;
  accumulate(gap, a, is_less ? -1 : 1);
  accumulate(gap, b, is_less ? 1 : -1);
  while (merge_digits(gap)) {
  }
  if (op == BinaryOp::kEq || op == BinaryOp::kNe) {
    if (gap.is_constant()) return {op, gap};
    if (gap.constant % gap.stride() != 0) return {op, constant_sum(1)};
    gap = divide(gap, gap.stride());
    Sum opposite = scaled(gap, -1);
    sort(gap);
    sort(opposite);
    const bool keep = gap.terms[0].scale > 0 && !precedes(opposite.terms[0], gap.terms[0]);
    return {op, keep ? gap : opposite};
  }
  if (op == BinaryOp::kLt || op == BinaryOp::kGt) gap.add(-1);

  // `gap >= 0` exactly when `gap // radix >= 0`, so digits that cannot tip it are dropped.
  for (bool changed = true; changed && !gap.is_constant();) {
    changed = false;
    const Term first = gap.terms[0];
    if (gap.terms.size() == 1 && std::abs(first.scale) == 1 && first.divisor > 1 &&
        first.modulus == 0) {
      gap = scaled(first.base_sum(), first.scale)
                .add(gap.constant, first.divisor)
                .add(first.scale < 0 ? first.divisor - 1 : 0);
      changed = true;
      continue;
    }
    std::ranges::sort(gap.terms, std::greater(),
                      [](const Term& term) { return std::abs(term.scale); });
    int64_t radix = 0;
    for (size_t i = 0; i < gap.terms.size() && !changed; ++i) {
      const int64_t previous = std::exchange(radix, std::gcd(radix, gap.terms[i].scale));
      if (radix == 1) break;
      if (radix == previous) continue;
      if (std::optional<Sum> high = exact_quotient(gap, radix)) {
        gap = std::move(*high);
        changed = true;
      }
    }
  }
  sort(gap);
  return {BinaryOp::kGe, gap};
}

Truth Analyzer::Impl::check(const Relation& relation) {
  const Sum& gap = relation.sum;
  const Interval range = bounds(gap);
  if (relation.op == BinaryOp::kGe && range.lo >= 0) return Truth::kProved;
  if (relation.op == BinaryOp::kEq && range.within(0, 0)) return Truth::kProved;
  const Sum opposite = scaled(gap, -1);
  if (proves_not_negative(gap)) {
    if (relation.op == BinaryOp::kGe) return Truth::kProved;
    const bool wants_equal = relation.op == BinaryOp::kEq;
    if (proves_not_negative(opposite)) return wants_equal ? Truth::kProved : Truth::kDisproved;
    if (proves_not_negative(Sum(gap).add(-1)))
      return wants_equal ? Truth::kDisproved : Truth::kProved;
  } else if (proves_not_negative(Sum(opposite).add(-1))) {
    return relation.op == BinaryOp::kNe ? Truth::kProved : Truth::kDisproved;
  }
  return Truth::kUnknown;
}

/// Simplifies `condition` if `truth`, else its negation.
Expr Analyzer::Impl::simplify_condition(const Expr& condition, bool truth, Position position) {
  if (const auto* negated = condition.as<Not>())
    return simplify_condition(negated->a, !truth, position);
  if (const Call* hint = as_call(condition, Op::kLikely))
    return simplify_condition(hint->args[0], truth, position);
  const auto* node = condition.as<Binary>();
  if (node && is_logical(node->op)) {
    const bool is_and = (node->op == BinaryOp::kAnd) == truth;
    const Expr a = simplify_condition(node->a, truth, position);
    const Checkpoint checkpoint(*this);
    assume(a, is_and, position);
    const Expr b = simplify_condition(node->b, truth, position);
    return is_and ? logical_and(a, b) : logical_or(a, b);
  }
  if (node && is_comparison(node->op) && node->a.dtype().is_index() && !condition.has_effects() &&
      (position == Position::kIndex || is_exact(condition))) {
    const Relation simple = relation(truth ? node->op : negation(node->op), node->a, node->b);
    const Truth known = check(simple);
    if (known != Truth::kUnknown) return boolean(known == Truth::kProved);
    Expr result = to_condition(simple, node->a.dtype());
    if (position == Position::kIndex || is_exact(result)) return result;
  }
  const Expr simple = simplify_parts(condition, node ? position : Position::kValue);
  return truth ? simple : logical_not(simple);
}

Expr Analyzer::Impl::simplify_parts(const Expr& expr, Position position) {
  if (const auto* read = expr.as<Load>()) {
    std::vector<Expr> indices;
    for (const Expr& index : read->indices) indices.push_back(simplify(index, Position::kIndex));
    Expr predicate = read->predicate ? simplify(read->predicate, Position::kValue) : Expr();
    if (identical(indices, read->indices) && identical(predicate, read->predicate)) return expr;
    return load(read->buffer, std::move(indices), std::move(predicate), read->span);
  }
  const Call* lazy = as_call(expr, Op::kIfThenElse);
  const auto* eager = expr.as<Select>();
  if ((lazy || eager) && !expr.has_effects()) {
    const Expr condition = simplify(lazy ? lazy->args[0] : eager->condition, position);
    const auto arm = [&](const Expr& value, bool taken) {
      const Checkpoint checkpoint(*this);
      // The other arm of a `Select` runs too, and its loads must stay where they were.
      if (lazy || !value.reads_memory()) assume(condition, taken, position);
      return simplify(value, position);
    };
    const Expr a = arm(lazy ? lazy->args[1] : eager->true_value, true);
    const Expr b = arm(lazy ? lazy->args[2] : eager->false_value, false);
    return lazy ? if_then_else(condition, a, b, lazy->span) : select(condition, a, b);
  }
  const auto one = [&](const Expr& part, Position at) { return simplify(part, at); };
  return Parts(one, position).descend(expr);
}

Expr Analyzer::Impl::simplify(const Expr& expr, Position position) {
  const DType dtype = expr.dtype();
  if (expr.as<IntImm>()) return expr;
  if (dtype == kBool) return simplify_condition(expr, true, position);
  if (dtype.is_vector()) {
    const bool is_index = expr.as<Ramp>() || expr.as<Broadcast>() || expr.as<Binary>() ||
                          expr.as<Not>() || expr.as<Select>() || as_call(expr, Op::kIfThenElse);
    if (expr.as<Cast>() && position == Position::kIndex) return expr;
    return simplify_parts(
        expr, is_index && (dtype.is_index() || dtype.is_bool()) ? position : Position::kValue);
  }
  if (!dtype.is_index()) return simplify_parts(expr, Position::kValue);
  if (expr.has_effects()) return expr;
  if (position == Position::kValue && (expr.reads_memory() || !is_exact(expr))) {
    return simplify_parts(expr, position);
  }
  const Sum canonical = sum(expr);
  Expr result = to_expr(canonical, dtype);
  if (result.dtype() != dtype && is_exact(result)) {
    const Interval limits = range_of(dtype);
    if (bounds(canonical).within(limits.lo, limits.hi)) result = cast(dtype, result);
  }
  if (position == Position::kValue && (result.dtype() != dtype || !is_exact(result))) return expr;
  return identical(result, expr) ? expr : result;
}

}  // namespace tilewright::arith
