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

/// `scale * (base // divisor % modulus)`.
struct Term {
  /// The base, as an int32 or int64 expression in canonical form.
  Expr base;
  /// The base as a sum, if it is one. Otherwise it is a variable, or something opaque.
  std::shared_ptr<const Sum> nested;
  int64_t divisor = 1;
  int64_t modulus = 0;  // 0 means none.
  int64_t scale = 1;

  bool is_whole() const { return divisor == 1 && modulus == 0; }
  /// Whether the two differ at most in scale.
  bool same_digit(const Term& other) const;
};

struct Sum {
  std::vector<Term> terms;  // No two share a digit, and no scale is 0.
  int64_t constant = 0;

  bool is_constant() const { return terms.empty(); }
  /// The scale of `var` itself, or 0.
  int64_t scale_of(const Var& var) const;
  /// The greatest common divisor of the scales, or 0 for a constant.
  int64_t stride() const;
};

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

}  // namespace tilewright::arith
