// Values that carry an estimate of their own rounding error.
#pragma once

#include <cmath>
#include <span>

#include "tilewright/ir/scalar.h"

namespace tilewright::machine {

/// Roundings are taken to be independent, so their variances add. A sum's error then grows like
/// that of a random walk, and stays far below one of its terms, where a worst-case bound would soon
/// hide a whole tile.
struct Rounded {
  Scalar scalar{};      // As the program computes it.
  double exact = 0;     // For a float, as float64 computes it.
  double variance = 0;  // For other types, infinite if the value is in doubt, and else 0.
  /// The sum of the squares of the terms that were added to make it: the square of a typical
  /// partial sum in any other order. It is 0 for a value that owes nothing to data or to rounding.
  double energy = 0;
  /// Whether it is a widened 16-bit float or a product of one, which a matrix instruction may sum.
  bool is_matrix_term = false;

  /// How far from `exact` a right kernel may be. The program's own error counts too, since it shows
  /// any bias, as when terms are too small to move their sum.
  double tolerance(DType dtype) const;
};

/// The arithmetic of `Rounded`, as a domain of the interpreter.
struct RoundedArithmetic {
  using Value = Rounded;

  static Value of(Scalar scalar, DType dtype) { return {scalar, dtype.is_float() ? scalar.f : 0}; }
  static Value convert(const Value& value, DType from, DType to);
  static Value apply(BinaryOp op, DType dtype, const Value& a, const Value& b);
  static Value apply(Op op, DType dtype, std::span<const Value> args);
  static Value select(const Value& condition, const Value& a, const Value& b, DType dtype);
  static Value chosen(const Value& condition, Value value) {
    value.variance += condition.variance;
    return value;
  }
  static Value opaque(Scalar result, DType dtype, std::span<const Value> args);
};

}  // namespace tilewright::machine
