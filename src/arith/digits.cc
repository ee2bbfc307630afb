// Division of sums by positive constants, and the merging of digits that undoes it.
#include <algorithm>
#include <numeric>

#include "tilewright/arith/analyzer_impl.h"
#include "tilewright/support/integer.h"

namespace tilewright::arith {
namespace {

/// Writes `sum` as `radix * first + second`, with only the multiples of `radix` in `first`.
std::pair<Sum, Sum> take_multiples(const Sum& sum, int64_t radix) {
  Sum high{{}, floor_div(sum.constant, radix)};
  Sum low{{}, floor_mod(sum.constant, radix)};
  for (const Term& term : sum.terms) {
    if (term.scale % radix == 0) {
      high.terms.emplace_back(term).scale /= radix;
    } else {
      low.terms.push_back(term);
    }
  }
  return {std::move(high), std::move(low)};
}

/// Writes `x // d + rest` as `(x + d * rest) // d`, so that a second division joins the first.
std::pair<Sum, int64_t> as_one_quotient(const Sum& sum) {
  const auto is_quotient = [](const Term& t) {
    return t.scale == 1 && t.divisor > 1 && t.modulus == 0;
  };
  if (std::ranges::count_if(sum.terms, is_quotient) != 1) return {sum, 1};
  const Term& quotient = *std::ranges::find_if(sum.terms, is_quotient);
  return {quotient.base_sum().add(Sum(sum).add(quotient, -1), quotient.divisor), quotient.divisor};
}

const Term* as_single_digit(const Sum& sum) {
  return sum.terms.size() == 1 && sum.constant == 0 && sum.terms[0].scale == 1 ? sum.terms.data()
                                                                               : nullptr;
}

}  // namespace

/// `radix * high + low`, where `low` is known to lie in [0, radix).
struct Analyzer::Impl::Split {
  int64_t radix;
  Sum high;
  Sum low;
};

std::optional<Analyzer::Impl::Split> Analyzer::Impl::split(const Sum& sum, int64_t radix) {
  auto [high, low] = take_multiples(sum, radix);
  const Interval range = bounds(low);
  const int64_t carry = floor_div(range.lo, radix);
  if (!range.has_lo() || !range.has_hi() || carry != floor_div(range.hi, radix))
    return std::nullopt;
  return Split{radix, std::move(high.add(carry)), std::move(low.add(carry, -radix))};
}

/// Splits at the greatest factor of `radix`, above 1, that allows it.
std::optional<Analyzer::Impl::Split> Analyzer::Impl::split_at_factor(const Sum& sum,
                                                                     int64_t radix) {
  // A lone digit splits only if it stays within one period.
  if (const Term* single = as_single_digit(sum)) {
    const Interval range = bounds(*single);
    if (facts.empty() && floor_div(range.lo, radix) != floor_div(range.hi, radix))
      return std::nullopt;
  }
  std::vector<int64_t> factors{radix, std::gcd(radix, sum.stride())};
  for (const Term& term : sum.terms) factors.push_back(std::gcd(radix, term.scale));
  std::ranges::sort(factors, std::greater());
  factors.erase(std::unique(factors.begin(), factors.end()), factors.end());
  for (const int64_t factor : factors) {
    if (factor == 1) break;
    if (auto parts = split(sum, factor)) return parts;
  }
  return std::nullopt;
}

std::optional<Sum> Analyzer::Impl::exact_quotient(const Sum& sum, int64_t radix) {
  std::optional<Split> parts = split(sum, radix);
  return parts ? std::optional(std::move(parts->high)) : std::nullopt;
}

Sum Analyzer::Impl::digit(Sum base, int64_t divisor, int64_t modulus) {
  checked_product(divisor, modulus);
  Term term;
  if (const Term* single = as_single_digit(base); single && single->is_whole()) {
    term = *single;
  } else {
    sort(base);
    term.base = to_expr(base, kInt64);
    term.nested = std::make_shared<const Sum>(std::move(base));
  }
  term.divisor = divisor;
  term.modulus = modulus;
  return {{std::move(term)}};
}

Sum Analyzer::Impl::divide(const Sum& sum, int64_t divisor) {
  if (divisor == 1) return sum;
  if (const auto parts = split_at_factor(sum, divisor))
    return divide(parts->high, divisor / parts->radix);
  auto [quotient, rest] = take_multiples(sum, divisor);
  if (const Term* single = as_single_digit(rest);
      single && single->modulus != 0 && single->modulus % divisor == 0) {
    return quotient.add(
        modulo(divide(single->base_sum(), single->divisor * divisor), single->modulus / divisor));
  }
  if (auto [base, inner] = as_one_quotient(rest); inner > 1) {
    return quotient.add(divide(base, checked_product(inner, divisor)));
  }
  return quotient.add(digit(std::move(rest), divisor, 0));
}

Sum Analyzer::Impl::modulo(const Sum& sum, int64_t modulus) {
  if (modulus == 1) return {};
  if (auto parts = split_at_factor(sum, modulus)) {
    return parts->low.add(modulo(parts->high, modulus / parts->radix), parts->radix);
  }
  Sum rest = take_multiples(sum, modulus).second;
  // An inner modulus that the outer one divides changes nothing.
  for (const Term& term : rest.terms) {
    if (term.modulus != 0 && checked_product(term.scale, term.modulus) % modulus == 0) {
      return modulo(Sum(rest).add(term, -1).add(divide(term.base_sum(), term.divisor), term.scale),
                    modulus);
    }
  }
  auto [base, divisor] = as_one_quotient(rest);
  return digit(std::move(base), divisor, modulus);
}

/// Joins one pair of neighbouring digits, such as `x // 4 * 4 + x % 4`, if there is one.
bool Analyzer::Impl::merge_digits(Sum& sum) {
  for (const Term& low : sum.terms) {
    if (low.is_whole() && low.operation && low.operation->op == BinaryOp::kFloorMod) {
      const auto& [op, a, b] = *low.operation;
      const Sum high = multiply(operation(BinaryOp::kFloorDiv, a, b), b);
      const bool present = std::ranges::all_of(high.terms, [&](const Term& term) {
        return sum.scale_of(term) == checked_product(term.scale, low.scale);
      });
      if (!present || !proves_not_negative(Sum(b).add(-1))) continue;
      sum = Sum(sum).add(high, -low.scale).add(low, -1).add(a, low.scale);
      return true;
    }
    if (low.modulus == 0 && low.divisor == 2 && low.scale < 0) {
      // `(x + 1) // 2 - x // 2` is `x % 2`.
      const Sum up = digit(low.base_sum().add(1), 2, 0);
      if (up.terms.size() == 1 && up.constant == 0 && sum.scale_of(up.terms[0]) == -low.scale) {
        sum = Sum(sum).add(up, low.scale).add(low, -1).add(modulo(low.base_sum(), 2), -low.scale);
        return true;
      }
    }
    if (low.modulus == 0) continue;
    for (const Term& high : sum.terms) {
      if (high.divisor % low.modulus != 0 || high.scale != checked_product(low.scale, low.modulus))
        continue;
      const Sum whole = divide(high.base_sum(), high.divisor / low.modulus);
      const Sum expected = modulo(whole, low.modulus);
      if (!as_single_digit(expected) || !expected.terms[0].same_digit(low)) continue;
      const Sum merged = high.modulus == 0 ? whole : modulo(whole, high.modulus * low.modulus);
      sum = Sum(sum).add(high, -1).add(low, -1).add(merged, low.scale);
      return true;
    }
  }
  return false;
}

}  // namespace tilewright::arith
