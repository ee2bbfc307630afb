#include "tilewright/support/dtype.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

namespace tilewright {
namespace {

constexpr std::array<std::pair<std::string_view, DType>, 15> kNames{{
    {"void", kVoid},
    {"bool", kBool},
    {"int8", kInt8},
    {"int16", kInt16},
    {"int32", kInt32},
    {"int64", kInt64},
    {"uint8", kUInt8},
    {"uint16", kUInt16},
    {"uint32", kUInt32},
    {"uint64", kUInt64},
    {"float16", kFloat16},
    {"bfloat16", kBFloat16},
    {"float32", kFloat32},
    {"float64", kFloat64},
    {"handle", kHandle},
}};

/// The field widths of a 16-bit float.
struct HalfFormat {
  explicit HalfFormat(DType dtype)
      : fraction_bits(dtype.code == TypeCode::kBFloat ? 7 : 10),
        min_exponent(2 - (1 << (14 - fraction_bits))),
        infinity(0x7fff >> fraction_bits << fraction_bits) {}
  int fraction_bits;
  int min_exponent;
  int infinity;
};

constexpr int kHalfSign = 0x8000;

}  // namespace

std::optional<DType> DType::parse(std::string_view name) {
  int lanes = 1;
  if (const size_t x = name.find('x'); x != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + x + 1, end, lanes);
    if (error != std::errc{} || stop != end || lanes < 1 || lanes > kMaxLanes) return std::nullopt;
    name = name.substr(0, x);
  }
  for (const auto& [text, dtype] : kNames) {
    if (text == name) return dtype.with_lanes(lanes);
  }
  return std::nullopt;
}

std::string DType::name() const {
  for (const auto& [text, dtype] : kNames) {
    if (dtype == element()) {
      return std::string(text) + (is_vector() ? "x" + std::to_string(lanes) : "");
    }
  }
  return "unknown";
}

uint16_t to_half_bits(double value, DType dtype) {
  const HalfFormat format(dtype);
  const int sign = std::signbit(value) ? kHalfSign : 0;
  if (std::isnan(value)) return sign | format.infinity | 1 << (format.fraction_bits - 1);
  if (std::isinf(value)) return sign | format.infinity;
  const int exponent = std::max(std::ilogb(value), format.min_exponent);
  // A significand that rounds up to the next power of two carries into the exponent field.
  const auto significand = static_cast<int>(
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const int magnitude = ((exponent - format.min_exponent) << format.fraction_bits) + significand;
  return sign | std::min(magnitude, format.infinity);
}

double from_half_bits(uint16_t bits, DType dtype) {
  const HalfFormat format(dtype);
  const int magnitude = bits & ~kHalfSign;
  double value = std::numeric_limits<double>::quiet_NaN();
  if (magnitude == format.infinity) {
    value = std::numeric_limits<double>::infinity();
  } else if (magnitude < format.infinity) {
    const int steps = std::max((magnitude >> format.fraction_bits) - 1, 0);
    value = std::ldexp(magnitude - (steps << format.fraction_bits),
                       format.min_exponent + steps - format.fraction_bits);
  }
  return (bits & kHalfSign) != 0 ? -value : value;
}

}  // namespace tilewright
