#include "tilewright/arith/sum.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "tilewright/ir/equal.h"
#include "tilewright/support/integer.h"

namespace tilewright::arith {
namespace {

constexpr int64_t kInfinity = Interval::kInfinity;

bool is_infinite(int64_t value) { return value >= kInfinity || value <= -kInfinity; }

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result) || is_infinite(result)) throw Overflow{};
  return result;
}

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (!__builtin_mul_overflow(a, b, &result) && !is_infinite(result)) return result;
  return (a < 0) == (b < 0) ? kInfinity : -kInfinity;
}

/// A bound that overflowed in the other direction is finite but unknown: it moves inwards.
Interval ordered(int64_t lo, int64_t hi) {
  return {std::min(lo, kInfinity - 1), std::max(hi, 1 - kInfinity)};
}

Interval negate(Interval a) { return {-a.hi, -a.lo}; }
int64_t magnitude(Interval a) { return std::max(-a.lo, a.hi); }

/// For a positive divisor.
Interval floor_quotient(Interval a, Interval b) {
  return {a.has_lo() ? floor_div(a.lo, a.lo < 0 ? b.lo : b.hi) : a.lo,
          a.has_hi() ? floor_div(a.hi, a.hi < 0 ? b.hi : b.lo) : a.hi};
}

/// From 0 up to the all-ones number that covers both.
Interval covering_bits(Interval a, Interval b) {
  return {0, kInfinity >> (63 - std::bit_width(static_cast<uint64_t>(std::max(a.hi, b.hi))))};
}

}  // namespace

int64_t checked_product(int64_t a, int64_t b) {
  const int64_t result = saturated_product(a, b);
  if (is_infinite(result)) throw Overflow{};
  return result;
}

bool Term::same_digit(const Term& other) const {
  return divisor == other.divisor && modulus == other.modulus && identical(base, other.base);
}

Sum Term::base_sum() const { return nested ? *nested : Sum{{Term{base, nullptr, operation}}}; }

int64_t Sum::scale_of(const Var& var) const { return scale_of(Term{var}); }

int64_t Sum::scale_of(const Term& digit) const {
  for (const Term& term : terms) {
    if (term.same_digit(digit)) return term.scale;
  }
  return 0;
}

int64_t Sum::stride() const {
  int64_t divisor = 0;
  for (const Term& term : terms) divisor = std::gcd(divisor, term.scale);
  return divisor;
}

Sum& Sum::add(const Term& term, int64_t factor) {
  const int64_t scale = checked_product(term.scale, factor);
  if (scale == 0) return *this;
  const auto same = std::ranges::find_if(terms, [&](const Term& t) { return t.same_digit(term); });
  if (same == terms.end()) {
    constexpr size_t kUsualLength = 6;
    if (terms.empty()) terms.reserve(kUsualLength);
    terms.emplace_back(term).scale = scale;
    return *this;
  }
  same->scale = checked_sum(same->scale, scale);
  if (same->scale == 0) terms.erase(same);
  return *this;
}

Sum& Sum::add(const Sum& other, int64_t factor) {
  for (const Term& term : other.terms) add(term, factor);
  return add(other.constant, factor);
}

Sum& Sum::add(int64_t value, int64_t factor) {
  constant = checked_sum(constant, checked_product(value, factor));
  return *this;
}

Interval operator+(Interval a, Interval b) {
  const auto add = [](int64_t x, int64_t y) {
    int64_t result = 0;
    if (__builtin_add_overflow(x, y, &result)) return x < 0 ? -kInfinity : kInfinity;
    return std::max(result, -kInfinity);
  };
  return ordered(a.has_lo() && b.has_lo() ? add(a.lo, b.lo) : -kInfinity,
                 a.has_hi() && b.has_hi() ? add(a.hi, b.hi) : kInfinity);
}

Interval operator*(Interval a, Interval b) {
  const auto [lo, hi] = std::minmax({saturated_product(a.lo, b.lo), saturated_product(a.lo, b.hi),
                                     saturated_product(a.hi, b.lo), saturated_product(a.hi, b.hi)});
  return ordered(lo, hi);
}

Interval unite(Interval a, Interval b) { return {std::min(a.lo, b.lo), std::max(a.hi, b.hi)}; }
Interval intersect(Interval a, Interval b) { return {std::max(a.lo, b.lo), std::min(a.hi, b.hi)}; }

Interval apply(BinaryOp op, Interval a, Interval b) {
  const bool natural = a.lo >= 0 && b.lo >= 0;
  switch (op) {
    case BinaryOp::kAdd: return a + b;
    case BinaryOp::kSub: return a + negate(b);
    case BinaryOp::kMul: return a * b;
    case BinaryOp::kMin: return {std::min(a.lo, b.lo), std::min(a.hi, b.hi)};
    case BinaryOp::kMax: return {std::max(a.lo, b.lo), std::max(a.hi, b.hi)};
    case BinaryOp::kFloorDiv:
    case BinaryOp::kDiv:
      if (b.lo > 0 && (natural || op == BinaryOp::kFloorDiv)) return floor_quotient(a, b);
      return {natural ? 0 : -magnitude(a), magnitude(a)};
    case BinaryOp::kFloorMod:
    case BinaryOp::kMod: {
      if (natural) return {0, std::min(a.hi, b.has_hi() ? std::max<int64_t>(b.hi - 1, 0) : b.hi)};
      if (op == BinaryOp::kMod) return {-magnitude(b), magnitude(b)};
      return {b.has_lo() ? std::min<int64_t>(b.lo + 1, 0) : b.lo,
              b.has_hi() ? std::max<int64_t>(b.hi - 1, 0) : b.hi};
    }
    case BinaryOp::kBitAnd:
      if (a.lo < 0 && b.lo < 0) return {};
      return {0, natural ? std::min(a.hi, b.hi) : a.lo >= 0 ? a.hi : b.hi};
    case BinaryOp::kBitOr:
    case BinaryOp::kBitXor: return natural ? covering_bits(a, b) : Interval{};
    case BinaryOp::kShiftLeft:
    case BinaryOp::kShiftRight: {
      if (!b.within(0, 62)) return {};
      const Interval power{int64_t{1} << b.lo, int64_t{1} << b.hi};
      return op == BinaryOp::kShiftLeft ? a * power : floor_quotient(a, power);
    }
    default: return {0, 1};
  }
}

Interval range_of(DType dtype) {
  if (dtype.is_bool()) return {0, 1};
  if (!dtype.is_integer()) return {};
  if (dtype.bits == 64) return {dtype.is_signed() ? -kInfinity : 0, kInfinity};
  const int64_t count = int64_t{1} << dtype.bits;
  return dtype.is_signed() ? Interval{-count / 2, count / 2 - 1} : Interval{0, count - 1};
}

}  // namespace tilewright::arith
