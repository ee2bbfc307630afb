// The canonical form of an index: a constant plus weighted digits.
//
// Splitting and fusing loops make mixed-radix numbers, so the unit here is the digit
// `base // divisor % modulus`. `Analyzer` builds sums, since their form depends on what is known.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright::arith {

struct Sum;
struct Operation;

/// `scale * (base // divisor % modulus)`.
struct Term {
  /// The base, as an integer expression in canonical form.
  Expr base;
  /// The base's parts, if it is a sum or an operation on two. With neither, it is a variable or
  /// something opaque.
  std::shared_ptr<const Sum> nested;
  std::shared_ptr<const Operation> operation;
  int64_t divisor = 1;
  int64_t modulus = 0;  // 0 means none.
  int64_t scale = 1;

  bool is_whole() const { return divisor == 1 && modulus == 0; }
  /// Whether the two differ at most in scale.
  bool same_digit(const Term& other) const;
  /// What the digit is a digit of.
  Sum base_sum() const;
  /// The variable that the term is a multiple of, or null.
  Var variable() const { return is_whole() ? Var::from(base) : Var(); }
};

struct Sum {
  std::vector<Term> terms;  // No two share a digit, and no scale is 0.
  int64_t constant = 0;

  bool is_constant() const { return terms.empty(); }
  /// The scale of `var` itself, or 0.
  int64_t scale_of(const Var& var) const;
  /// The greatest common divisor of the scales, or 0 for a constant.
  int64_t stride() const;
  /// The scale of the term with the same digit, or 0.
  int64_t scale_of(const Term& digit) const;

  /// These add `factor` times their argument, and throw `Overflow` past 64 bits.
  Sum& add(const Term& term, int64_t factor = 1);
  Sum& add(const Sum& other, int64_t factor = 1);
  Sum& add(int64_t value, int64_t factor = 1);
};

/// An operator that sums cannot absorb, such as kMin, or kMul of two variables.
struct Operation {
  BinaryOp op;
  Sum a;
  Sum b;
};

/// A scale or constant left 64 bits. `Analyzer` catches it, and answers that it does not know.
struct Overflow {};
int64_t checked_product(int64_t a, int64_t b);

/// The integers from `lo` to `hi`, both included. The extreme values stand for "unbounded".
struct Interval {
  static constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
  int64_t lo = -kInfinity;
  int64_t hi = kInfinity;

  bool has_lo() const { return lo != -kInfinity; }
  bool has_hi() const { return hi != kInfinity; }
  bool is_point() const { return lo == hi && has_lo() && has_hi(); }
  bool within(int64_t least, int64_t greatest) const {
    return has_lo() && has_hi() && lo >= least && hi <= greatest;
  }
};

/// Interval arithmetic, which saturates to "unbounded".
Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval unite(Interval a, Interval b);
Interval intersect(Interval a, Interval b);
/// The values that `op` can give, in exact arithmetic.
Interval apply(BinaryOp op, Interval a, Interval b);
/// The values of an integer or bool type.
Interval range_of(DType dtype);

}  // namespace tilewright::arith
