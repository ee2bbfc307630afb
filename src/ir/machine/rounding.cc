#include "tilewright/ir/machine/rounding.h"

#include <algorithm>
#include <array>
#include <limits>

#include "tilewright/support/function_ref.h"

namespace tilewright::machine {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The tolerance, in standard deviations. Each rounding is counted at its largest.
constexpr double kDeviations = 6;
/// The error of a maths function, in roundings.
constexpr double kMathsRoundings = 3;
/// The same for a sum in a matrix instruction. It truncates, so its errors do not cancel.
constexpr double kMatrixRoundings = 8;

double square(double x) { return x * x; }

/// The variance of one rounding of a number whose square is `size`.
double rounding_variance(DType dtype, double size) {
  if (dtype.bits == 32) return size * 0x1p-48 + 0x1p-298;
  if (dtype.bits == 64) return size * 0x1p-106 + 0x1p-1022;
  return dtype == kFloat16 ? size * 0x1p-22 + 0x1p-48 : size * 0x1p-16 + 0x1p-266;
}

bool is_plain(const Rounded& value) { return value.energy == 0 && value.variance == 0; }

/// Adds the error of the operation that made `result`, unless it is exact index arithmetic.
Rounded finish(Rounded result, DType dtype, bool has_plain_operands, double roundings) {
  if (has_plain_operands && result.scalar.f == result.exact && dtype.bits < 64) return result;
  result.energy = square(result.exact);
  if (roundings > 0) result.variance += square(roundings) * rounding_variance(dtype, result.energy);
  return result;
}

using Function = FunctionRef<Scalar(std::span<const Scalar>)>;

/// Finds what the operands' errors do to `f`, which works in float64, by moving each to both ends
/// of its tolerance. That follows slopes and steps alike.
Rounded propagate(Scalar computed, DType result_type, std::span<const Rounded> args, DType arg_type,
                  Function f, double roundings) {
  std::array<Scalar, 3> storage{};
  const std::span<Scalar> point = std::span(storage).first(args.size());
  Rounded result{computed};
  for (size_t k = 0; k < args.size(); ++k) {
    point[k] = arg_type.is_float() ? Scalar{.f = args[k].exact} : args[k].scalar;
  }
  const Scalar centre = f(point);
  for (size_t k = 0; k < args.size(); ++k) {
    const double reach = args[k].tolerance(arg_type);
    if (reach == 0) continue;
    if (std::isinf(reach)) result.variance = kInfinity;
    double change = 0;
    for (const double step : {-reach, reach}) {
      point[k].f = args[k].exact + step;
      const Scalar moved = f(point);
      if (moved.i == centre.i) continue;
      const double distance = result_type.is_float() ? std::abs(moved.f - centre.f) : kInfinity;
      const bool stays_nan = std::isnan(moved.f) && std::isnan(centre.f) && result_type.is_float();
      if (!stays_nan) change = std::isnan(distance) ? kInfinity : std::max(change, distance);
    }
    point[k] = arg_type.is_float() ? Scalar{.f = args[k].exact} : args[k].scalar;
    result.variance += square(change / kDeviations);
  }
  if (!result_type.is_float()) return result;
  result.exact = centre.f;
  return finish(result, result_type, std::ranges::all_of(args, is_plain), roundings);
}

DType widened(DType dtype) { return dtype.is_float() ? kFloat64 : dtype; }

}  // namespace

double Rounded::tolerance(DType dtype) const {
  if (!dtype.is_float()) return variance;
  if (!std::isfinite(exact) || !std::isfinite(scalar.f)) {
    const bool agree = exact == scalar.f || (std::isnan(exact) && std::isnan(scalar.f));
    return agree ? 0 : kInfinity;
  }
  if (std::isnan(variance)) return kInfinity;
  return kDeviations * std::sqrt(variance) + 2 * std::abs(scalar.f - exact);
}

Rounded RoundedArithmetic::convert(const Value& value, DType from, DType to) {
  const Scalar computed = tilewright::convert(value.scalar, from, to);
  if (from.is_float() && to.is_float() && to.bits > from.bits)
    return {value.scalar, value.exact, value.variance, value.energy, from.bits == 16};
  if (!from.is_float() && !to.is_float()) return {computed, 0, value.variance};
  const auto f = [&](std::span<const Scalar> x) {
    return tilewright::convert(x[0], widened(from), widened(to));
  };
  return propagate(computed, to, {&value, 1}, from, f, 1);
}

Rounded RoundedArithmetic::apply(BinaryOp op, DType dtype, const Value& a, const Value& b) {
  const Scalar computed = tilewright::apply(op, dtype, a.scalar, b.scalar);
  if (!dtype.is_float()) return {computed, 0, a.variance + b.variance};
  const bool has_plain_operands = is_plain(a) && is_plain(b);
  if (op == BinaryOp::kAdd || op == BinaryOp::kSub) {
    Rounded sum{computed, op == BinaryOp::kAdd ? a.exact + b.exact : a.exact - b.exact,
                a.variance + b.variance};
    const double roundings = a.is_matrix_term || b.is_matrix_term ? kMatrixRoundings : 1;
    sum = finish(sum, dtype, has_plain_operands, roundings);
    if (has_plain_operands) return sum;
    sum.energy = a.energy + b.energy;
    sum.variance += square(roundings) * rounding_variance(dtype, sum.energy);
    return sum;
  }
  if (op == BinaryOp::kMul) {
    const double variance = a.variance * square(b.exact) + b.variance * square(a.exact);
    return finish({computed, a.exact * b.exact, variance, 0, a.is_matrix_term || b.is_matrix_term},
                  dtype, has_plain_operands, 1);
  }
  const auto f = [&](std::span<const Scalar> x) {
    return tilewright::apply(op, kFloat64, x[0], x[1]);
  };
  const bool only_picks = op == BinaryOp::kMin || op == BinaryOp::kMax;
  return propagate(computed, is_comparison(op) ? kBool : dtype, std::array{a, b}, dtype, f,
                   only_picks ? 0 : 1);
}

Rounded RoundedArithmetic::apply(Op op, DType dtype, std::span<const Value> args) {
  std::array<Scalar, 3> scalars{};
  std::ranges::transform(args, scalars.begin(), &Value::scalar);
  const Scalar computed = tilewright::apply(op, dtype, std::span(scalars).first(args.size()));
  if (!dtype.is_float()) return {computed, 0, args[0].variance};
  const auto f = [&](std::span<const Scalar> x) { return tilewright::apply(op, kFloat64, x); };
  const bool is_exact = (op >= Op::kAbs && op <= Op::kNearbyint) || op == Op::kCopysign;
  return propagate(computed, info(op).op_class == OpClass::kTest ? kBool : dtype, args, dtype, f,
                   is_exact ? 0 : kMathsRoundings);
}

Rounded RoundedArithmetic::select(const Value& condition, const Value& a, const Value& b,
                                  DType dtype) {
  Rounded result = condition.scalar.i != 0 ? a : b;
  if (condition.variance == 0) return result;
  const double gap = dtype.is_float()           ? square(a.exact - b.exact)
                     : a.scalar.i == b.scalar.i ? 0
                                                : kInfinity;
  result.variance = a.variance + b.variance + gap;
  return result;
}

Rounded RoundedArithmetic::opaque(Scalar result, DType dtype, std::span<const Value> args) {
  Rounded value = of(result, dtype);
  value.energy = square(value.exact);
  for (const Value& arg : args) {
    if (arg.variance != 0) value.variance = kInfinity;
  }
  return value;
}

}  // namespace tilewright::machine
