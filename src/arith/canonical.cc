// From expressions to sums, and back.
#include <algorithm>
#include <compare>

#include "tilewright/arith/analyzer_impl.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/scalar.h"
#include "tilewright/ir/visit.h"

namespace tilewright::arith {
namespace {

/// Products of longer sums are left unexpanded.
constexpr size_t kMaxExpandedTerms = 32;

bool fits_int32(int64_t value) {
  return wrap(value, kInt32) == value && wrap(-value, kInt32) == -value;
}

bool is_narrow(const Term& term) {
  if (!fits_int32(term.scale) || !fits_int32(term.divisor) || !fits_int32(term.modulus) ||
      !fits_int32(term.divisor * term.modulus)) {
    return false;
  }
  if (term.nested) return is_narrow(*term.nested);
  if (term.operation) return is_narrow(term.operation->a) && is_narrow(term.operation->b);
  return term.base.dtype().bits < 32 || term.base.dtype() == kInt32;
}

Expr build(const Sum& sum, DType dtype);

Expr build_digit(const Term& term, DType dtype) {
  Expr value;
  if (dtype == kInt64 || (!term.nested && !term.operation)) {
    value = cast(dtype, term.base);
  } else if (term.nested) {
    value = build(*term.nested, dtype);
  } else {
    value = binary(term.operation->op, build(term.operation->a, dtype),
                   build(term.operation->b, dtype));
  }
  if (term.modulus != 0) value = floormod(value, term.divisor * term.modulus);
  return term.divisor == 1 ? value : floordiv(value, term.divisor);
}

Expr build(const Sum& sum, DType dtype) {
  const bool constant_leads = sum.is_constant() || (sum.terms[0].scale < 0 && sum.constant > 0);
  Expr total = constant_leads ? constant(dtype, sum.constant) : Expr();
  for (const Term& term : sum.terms) {
    const int64_t scale = total ? std::abs(term.scale) : term.scale;
    const Expr part = scale == 1 ? build_digit(term, dtype) : build_digit(term, dtype) * scale;
    total = !total ? part : term.scale < 0 ? total - part : total + part;
  }
  if (constant_leads || sum.constant == 0) return total;
  return sum.constant < 0 ? total - -sum.constant : total + sum.constant;
}

template <class T>
int three_way(const T& a, const T& b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

}  // namespace

bool is_narrow(const Sum& sum) {
  return fits_int32(sum.constant) &&
         std::ranges::all_of(sum.terms, [](const Term& term) { return is_narrow(term); });
}

Expr to_expr(const Sum& sum, DType dtype) {
  return build(sum, dtype == kInt32 && is_narrow(sum) ? kInt32 : kInt64);
}

std::vector<Term> factors_of(const Term& term) {
  const Operation* product = term.is_whole() ? term.operation.get() : nullptr;
  const auto is_single = [](const Sum& sum) {
    return sum.terms.size() == 1 && sum.constant == 0 && sum.terms[0].scale == 1;
  };
  if (!product || product->op != BinaryOp::kMul || !is_single(product->a) ||
      !is_single(product->b)) {
    return digit_of(term).terms;
  }
  std::vector<Term> factors = factors_of(product->a.terms[0]);
  factors.push_back(product->b.terms[0]);
  return factors;
}

/// An order that depends on where variables were bound and not on their identity, so that two
/// copies of a program get the same form.
int Analyzer::Impl::compare(const Expr& a, const Expr& b) const {
  if (a.is(b)) return 0;
  if (const int order = three_way(a.node()->tag, b.node()->tag)) return order;
  if (a.as<IntImm>()) return three_way(*as_int(a), *as_int(b));
  if (a.as<Variable>()) {
    const auto key = [&](const Expr& var) {
      const Known* known = find(var);
      return std::pair(known ? known->rank : -1, var.as<Variable>()->id);
    };
    return three_way(key(a), key(b));
  }
  if (a.as<Cast>()) return compare(a.as<Cast>()->value, b.as<Cast>()->value);
  if (const Binary *x = a.as<Binary>(), *y = b.as<Binary>(); x) {
    if (const int order = compare(x->a, y->a)) return order;
    if (const int order = compare(x->b, y->b)) return order;
    return three_way(x->op, y->op);
  }
  return 0;
}

bool Analyzer::Impl::precedes(const Term& a, const Term& b) const {
  const auto weight = [](const Term& term) {
    return std::pair(term.scale < 0, -std::abs(term.scale));
  };
  if (weight(a) != weight(b)) return weight(a) < weight(b);
  if (const int order = compare(a.base, b.base)) return order < 0;
  return std::pair(a.divisor, a.modulus) > std::pair(b.divisor, b.modulus);
}

void Analyzer::Impl::sort(Sum& sum) const {
  // Sums are short and nearly sorted, and equal terms must keep their order.
  const auto less = [&](const Term& a, const Term& b) { return precedes(a, b); };
  for (auto next = sum.terms.begin(); next != sum.terms.end(); ++next) {
    std::rotate(std::upper_bound(sum.terms.begin(), next, *next, less), next, next + 1);
  }
}

Sum Analyzer::Impl::sum(const Expr& index) {
  Sum total;
  accumulate(total, index, 1);
  while (total.terms.size() > 1 && merge_digits(total)) {
  }
  sort(total);
  return total;
}

void Analyzer::Impl::accumulate(Sum& total, const Expr& index, int64_t factor) {
  if (const auto value = as_int(index); value && (*value >= 0 || index.dtype().is_signed())) {
    total.add(*value, factor);
    return;
  }
  if (index.as<Variable>()) {
    const Known* known = keep_unit_variables ? nullptr : find(index);
    if (known && known->interval.is_point()) {
      total.add(known->interval.lo, factor);
    } else {
      total.add(Term{index}, factor);
    }
    return;
  }
  if (!index.dtype().is_index() || index.has_effects()) {
    total.add(Term{simplify(index, Position::kValue)}, factor);
    return;
  }
  if (const auto* node = index.as<Binary>()) {
    if (node->op == BinaryOp::kAdd || node->op == BinaryOp::kSub) {
      accumulate(total, node->a, factor);
      return accumulate(total, node->b, node->op == BinaryOp::kAdd ? factor : -factor);
    }
    if (const auto scale = as_int(node->b); scale && node->op == BinaryOp::kMul) {
      return accumulate(total, node->a, checked_product(factor, *scale));
    }
    total.add(combine(node->op, sum(node->a), sum(node->b)), factor);
    return;
  }
  if (const auto* convert = index.as<Cast>(); convert && convert->value.dtype().is_index()) {
    if (index.dtype() == kInt64) return accumulate(total, convert->value, factor);
    if (is_exact(convert->value)) {
      const Sum inner = sum(convert->value);
      if (fits_int32(inner)) {
        total.add(inner, factor);
        return;
      }
    }
  }
  const bool is_choice = index.as<Select>() || as_call(index, Op::kIfThenElse);
  const Expr leaf = simplify_parts(index, is_choice ? Position::kIndex : Position::kValue);
  if (leaf.as<IntImm>() || (is_choice && !leaf.as<Select>() && !as_call(leaf, Op::kIfThenElse))) {
    return accumulate(total, leaf, factor);
  }
  total.add(Term{leaf}, factor);
}

Sum Analyzer::Impl::operation(BinaryOp op, Sum a, Sum b) {
  sort(a);
  sort(b);
  Expr base = binary(op, to_expr(a, kInt64), to_expr(b, kInt64));
  if (const auto value = as_int(base)) return constant_sum(*value);
  return {{Term{std::move(base), nullptr,
                std::make_shared<const Operation>(Operation{op, std::move(a), std::move(b)})}}};
}

Sum Analyzer::Impl::combine(BinaryOp op, const Sum& a, const Sum& b) {
  const int64_t c = b.constant;
  switch (op) {
    case BinaryOp::kMul: return multiply(a, b);
    case BinaryOp::kMin:
    case BinaryOp::kMax: {
      if (proves_not_negative(difference(b, a))) return op == BinaryOp::kMin ? a : b;
      if (proves_not_negative(difference(a, b))) return op == BinaryOp::kMin ? b : a;
      return compare(to_expr(a, kInt64), to_expr(b, kInt64)) <= 0 ? operation(op, a, b)
                                                                  : operation(op, b, a);
    }
    case BinaryOp::kDiv:
    case BinaryOp::kMod:
      if (bounds(a).lo < 0 || bounds(b).lo < 0) break;
      return combine(op == BinaryOp::kDiv ? BinaryOp::kFloorDiv : BinaryOp::kFloorMod, a, b);
    case BinaryOp::kFloorDiv:
    case BinaryOp::kFloorMod:
      if (!b.is_constant()) return divide_by_symbol(op, a, b);
      if (c == 0) return {};
      if (op == BinaryOp::kFloorDiv) return c > 0 ? divide(a, c) : divide(scaled(a, -1), -c);
      return c > 0 ? modulo(a, c) : scaled(modulo(scaled(a, -1), -c), -1);
    case BinaryOp::kShiftLeft:
    case BinaryOp::kShiftRight:
      if (!b.is_constant() || c < 0 || c > 62) break;
      return op == BinaryOp::kShiftLeft ? scaled(a, int64_t{1} << c) : divide(a, int64_t{1} << c);
    case BinaryOp::kBitAnd:
      if (b.is_constant() && c >= 0 && (c & (c + 1)) == 0) return modulo(a, c + 1);
      break;
    default: break;
  }
  return operation(op, a, b);
}

Sum Analyzer::Impl::multiply(const Sum& a, const Sum& b) {
  if (b.is_constant()) return scaled(a, b.constant);
  if (a.is_constant()) return scaled(b, a.constant);
  if (a.terms.size() * b.terms.size() > kMaxExpandedTerms) return operation(BinaryOp::kMul, a, b);
  Sum product = scaled(a, b.constant);
  for (const Term& y : b.terms) {
    product.add(y, a.constant);
    for (const Term& x : a.terms) {
      Sum factors{factors_of(x)};
      for (const Term& factor : factors_of(y)) factors.terms.push_back(factor);
      if (factors.terms.size() > kMaxExpandedTerms) throw Overflow{};
      sort(factors);
      Sum monomial = digit_of(factors.terms[0]);
      for (size_t i = 1; i < factors.terms.size(); ++i) {
        monomial = operation(BinaryOp::kMul, monomial, digit_of(factors.terms[i]));
      }
      product.add(monomial, checked_product(x.scale, y.scale));
    }
  }
  return product;
}

Sum Analyzer::Impl::divide_by_symbol(BinaryOp op, const Sum& a, const Sum& b) {
  const bool wants_quotient = op == BinaryOp::kFloorDiv;
  if (!proves_not_negative(Sum(b).add(-1))) return operation(op, a, b);
  // Take out the terms that a one-term divisor divides.
  Sum quotient;
  Sum rest = a;
  for (const Term& term : b.terms.size() == 1 && b.constant == 0 ? a.terms : std::vector<Term>{}) {
    if (term.scale % b.terms[0].scale != 0) continue;
    std::vector<Term> factors = factors_of(term);
    const bool divides = std::ranges::all_of(factors_of(b.terms[0]), [&](const Term& wanted) {
      const auto found =
          std::ranges::find_if(factors, [&](const Term& t) { return t.same_digit(wanted); });
      return found != factors.end() && (factors.erase(found), true);
    });
    if (!divides) continue;
    Sum part = constant_sum(term.scale / b.terms[0].scale);
    for (const Term& factor : factors) part = multiply(part, digit_of(factor));
    quotient.add(part);
    rest.add(term, -1);
  }
  for (const int64_t guess : {0, -1}) {
    const Sum remainder = Sum(rest).add(b, -guess);
    if (proves_not_negative(remainder) && proves_not_negative(difference(b, remainder).add(-1))) {
      return wants_quotient ? quotient.add(guess) : remainder;
    }
  }
  return wants_quotient ? quotient.add(operation(op, rest, b)) : operation(op, rest, b);
}

}  // namespace tilewright::arith
