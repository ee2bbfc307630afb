#include "tilewright/ir/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"

namespace tilewright {
namespace {

uint64_t bits_of(int64_t value) { return static_cast<uint64_t>(value); }
int64_t from_bits(uint64_t bits) { return static_cast<int64_t>(bits); }
Scalar truth(bool value) { return {.i = value ? 1 : 0}; }

int64_t saturate(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  const int magnitude_bits = dtype.bits - (dtype.is_signed() ? 1 : 0);
  const double limit = std::ldexp(1.0, magnitude_bits);
  const int64_t greatest = from_bits(~uint64_t{0} >> (64 - magnitude_bits));
  if (value >= limit) return greatest;
  if (dtype.is_unsigned()) return value <= 0 ? 0 : from_bits(static_cast<uint64_t>(value));
  return value <= -limit ? -greatest - 1 : static_cast<int64_t>(value);
}

template <class T>
bool compare(BinaryOp op, T a, T b) {
  switch (op) {
    case BinaryOp::kEq: return a == b;
    case BinaryOp::kNe: return a != b;
    case BinaryOp::kLt: return a < b;
    case BinaryOp::kLe: return a <= b;
    case BinaryOp::kGt: return a > b;
    default: return a >= b;
  }
}

double least(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

double apply_float(BinaryOp op, DType dtype, double a, double b) {
  switch (op) {
    case BinaryOp::kAdd: return a + b;
    case BinaryOp::kSub: return a - b;
    case BinaryOp::kMul: return a * b;
    case BinaryOp::kDiv: return a / b;
    case BinaryOp::kMod: return std::fmod(a, b);
    case BinaryOp::kFloorDiv: return std::floor(round_to(a / b, dtype));
    case BinaryOp::kFloorMod: {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case BinaryOp::kMin: return least(a, b);
    case BinaryOp::kMax: return -least(-a, -b);
    default: fail(ErrorKind::kProgram, "`{}` does not apply to {}", spelling(op), dtype.name());
  }
}

int64_t divide(BinaryOp op, DType dtype, int64_t a, int64_t b) {
  const bool quotient = op == BinaryOp::kDiv || op == BinaryOp::kFloorDiv;
  if (b == 0) return 0;
  if (!dtype.is_signed()) {
    return from_bits(quotient ? bits_of(a) / bits_of(b) : bits_of(a) % bits_of(b));
  }
  if (b == -1) return quotient ? from_bits(-bits_of(a)) : 0;
  if (op == BinaryOp::kDiv || op == BinaryOp::kMod) return quotient ? a / b : a % b;
  return quotient ? floor_div(a, b) : floor_mod(a, b);
}

int64_t apply_integer(BinaryOp op, DType dtype, int64_t a, int64_t b) {
  const auto less = [&] { return dtype.is_signed() ? a < b : bits_of(a) < bits_of(b); };
  switch (op) {
    case BinaryOp::kAdd: return from_bits(bits_of(a) + bits_of(b));
    case BinaryOp::kSub: return from_bits(bits_of(a) - bits_of(b));
    case BinaryOp::kMul: return from_bits(bits_of(a) * bits_of(b));
    case BinaryOp::kMin: return less() ? a : b;
    case BinaryOp::kMax: return less() ? b : a;
    case BinaryOp::kAnd:
    case BinaryOp::kBitAnd: return a & b;
    case BinaryOp::kOr:
    case BinaryOp::kBitOr: return a | b;
    case BinaryOp::kBitXor: return a ^ b;
    case BinaryOp::kShiftLeft: return bits_of(b) < dtype.bits ? from_bits(bits_of(a) << b) : 0;
    case BinaryOp::kShiftRight:
      if (dtype.is_signed()) return a >> std::min<uint64_t>(bits_of(b), 63);
      return bits_of(b) < dtype.bits ? from_bits(bits_of(a) >> b) : 0;
    default: return divide(op, dtype, a, b);
  }
}

double next_after(double from, double to, DType dtype) {
  if (dtype.bits == 64) return std::nextafter(from, to);
  if (dtype.bits == 32) return std::nextafter(static_cast<float>(from), static_cast<float>(to));
  if (std::isnan(from) || std::isnan(to)) return from + to;
  if (from == to) return to;
  if (from == 0) return std::copysign(from_half_bits(1, dtype), to);
  return from_half_bits(to_half_bits(from, dtype) + ((to > from) == (from > 0) ? 1 : -1), dtype);
}

double apply_maths(Op op, DType dtype, std::span<const Scalar> args) {
  const double x = args[0].f;
  switch (op) {
    case Op::kExp: return std::exp(x);
    case Op::kExp2: return std::exp2(x);
    case Op::kExp10: return std::pow(10.0, x);
    case Op::kLog: return std::log(x);
    case Op::kLog2: return std::log2(x);
    case Op::kLog10: return std::log10(x);
    case Op::kLog1p: return std::log1p(x);
    case Op::kSqrt: return std::sqrt(x);
    case Op::kRsqrt: return 1 / std::sqrt(x);
    case Op::kSigmoid: return (x < 0 ? std::exp(x) : 1) / (1 + std::exp(-std::abs(x)));
    case Op::kErf: return std::erf(x);
    case Op::kSin: return std::sin(x);
    case Op::kCos: return std::cos(x);
    case Op::kTan: return std::tan(x);
    case Op::kAsin: return std::asin(x);
    case Op::kAcos: return std::acos(x);
    case Op::kAtan: return std::atan(x);
    case Op::kSinh: return std::sinh(x);
    case Op::kCosh: return std::cosh(x);
    case Op::kTanh: return std::tanh(x);
    case Op::kAsinh: return std::asinh(x);
    case Op::kAcosh: return std::acosh(x);
    case Op::kAtanh: return std::atanh(x);
    case Op::kAbs: return std::abs(x);
    case Op::kFloor: return std::floor(x);
    case Op::kCeil: return std::ceil(x);
    case Op::kTrunc: return std::trunc(x);
    case Op::kRound:
    case Op::kNearbyint: return std::nearbyint(x);
    case Op::kPow: return std::pow(x, args[1].f);
    case Op::kFmod: return std::fmod(x, args[1].f);
    case Op::kAtan2: return std::atan2(x, args[1].f);
    case Op::kHypot: return std::hypot(x, args[1].f);
    case Op::kCopysign: return std::copysign(x, args[1].f);
    case Op::kNextafter: return next_after(x, args[1].f, dtype);
    case Op::kFma:
      if (dtype.bits == 64) return std::fma(x, args[1].f, args[2].f);
      return std::fma(static_cast<float>(x), static_cast<float>(args[1].f),
                      static_cast<float>(args[2].f));
    default: fail(ErrorKind::kInternal, "`{}` is not a maths function", info(op).name);
  }
}

template <class T>
T read_as(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <class T, class From>
void write_as(void* address, From value) {
  const auto converted = static_cast<T>(value);
  std::memcpy(address, &converted, sizeof(T));
}

}  // namespace

int64_t wrap(int64_t value, DType dtype) {
  if (dtype.is_bool()) return value != 0 ? 1 : 0;
  const int spare = 64 - dtype.bits;
  const uint64_t raised = bits_of(value) << spare;
  return dtype.is_signed() ? from_bits(raised) >> spare : from_bits(raised >> spare);
}

double round_to(double value, DType dtype) {
  if (dtype.bits == 64) return value;
  if (dtype.bits == 32) return static_cast<float>(value);
  return from_half_bits(to_half_bits(value, dtype), dtype);
}

Scalar convert(Scalar value, DType from, DType to) {
  if (from.is_float()) {
    if (to.is_float()) return {.f = round_to(value.f, to)};
    return to.is_bool() ? truth(value.f != 0) : Scalar{.i = saturate(value.f, to)};
  }
  if (!to.is_float()) return {.i = wrap(value.i, to)};
  // Going through a double would round a 64-bit integer twice on its way to float32.
  if (to.bits == 32) {
    return {.f = from.is_signed() ? static_cast<float>(value.i)
                                  : static_cast<float>(bits_of(value.i))};
  }
  return {.f = round_to(from.is_signed() ? static_cast<double>(value.i)
                                         : static_cast<double>(bits_of(value.i)),
                        to)};
}

Scalar apply(BinaryOp op, DType dtype, Scalar a, Scalar b) {
  if (is_comparison(op)) {
    if (dtype.is_float()) return truth(compare(op, a.f, b.f));
    return truth(dtype.is_signed() ? compare(op, a.i, b.i)
                                   : compare(op, bits_of(a.i), bits_of(b.i)));
  }
  if (dtype.is_float()) return {.f = round_to(apply_float(op, dtype, a.f, b.f), dtype)};
  return {.i = wrap(apply_integer(op, dtype, a.i, b.i), dtype)};
}

Scalar apply(Op op, DType dtype, std::span<const Scalar> args) {
  const auto raised = [&] { return bits_of(args[0].i) << (64 - dtype.bits); };
  switch (op) {
    case Op::kIsNan: return truth(std::isnan(args[0].f));
    case Op::kIsInf: return truth(std::isinf(args[0].f));
    case Op::kIsFinite: return truth(std::isfinite(args[0].f));
    case Op::kBitNot: return {.i = wrap(~args[0].i, dtype)};
    case Op::kPopcount: return {.i = std::popcount(raised())};
    case Op::kClz: return {.i = std::min<int>(std::countl_zero(raised()), dtype.bits)};
    default: return {.f = round_to(apply_maths(op, dtype, args), dtype)};
  }
}

Scalar read_scalar(const void* address, DType dtype) {
  if (dtype.is_float()) {
    if (dtype.bits == 16) return {.f = from_half_bits(read_as<uint16_t>(address), dtype)};
    return {.f = dtype.bits == 32 ? read_as<float>(address) : read_as<double>(address)};
  }
  switch (dtype.bits) {
    case 8: return {.i = wrap(read_as<uint8_t>(address), dtype)};
    case 16: return {.i = wrap(read_as<uint16_t>(address), dtype)};
    case 32: return {.i = wrap(read_as<uint32_t>(address), dtype)};
    default: return {.i = read_as<int64_t>(address)};
  }
}

void write_scalar(void* address, DType dtype, Scalar value) {
  if (dtype.is_float() && dtype.bits == 32) return write_as<float>(address, value.f);
  if (dtype.is_float() && dtype.bits == 64) return write_as<double>(address, value.f);
  const int64_t bits = dtype.is_float() ? to_half_bits(value.f, dtype) : value.i;
  switch (dtype.bits) {
    case 8: return write_as<uint8_t>(address, bits);
    case 16: return write_as<uint16_t>(address, bits);
    case 32: return write_as<uint32_t>(address, bits);
    default: return write_as<int64_t>(address, bits);
  }
}

}  // namespace tilewright
