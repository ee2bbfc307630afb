#include "tilewright/simulator/numbers.h"

#include <algorithm>
#include <cmath>

namespace tilewright::simulator {
namespace {

int exponent_bits(Type type) {
  return type.bits == 64 ? 11 : type.bits == 16 && type.kind == Type::kFloat ? 5 : 8;
}
int fraction_bits(Type type) { return type.bits - 1 - exponent_bits(type); }
uint64_t infinity(Type type) {
  return ((uint64_t{1} << exponent_bits(type)) - 1) << fraction_bits(type);
}

}  // namespace

std::optional<Type> Type::parse(std::string_view name) {
  if (name == "pred") return Type{kPredicate, 1};
  if (name == "tf32") return Type{kTensorFloat, 32};
  Type type;
  if (name.ends_with("16x2")) {
    type.lanes = 2;
    name.remove_suffix(2);
  }
  if (name == "bf16") return Type{kBFloat, 16, type.lanes};
  if (name.empty()) return {};
  switch (name[0]) {
    case 'b': type.kind = kBits; break;
    case 'u': type.kind = kUnsigned; break;
    case 's': type.kind = kSigned; break;
    case 'f': type.kind = kFloat; break;
    default: return {};
  }
  name.remove_prefix(1);
  type.bits = name == "8" ? 8 : name == "16" ? 16 : name == "32" ? 32 : name == "64" ? 64 : 0;
  if (type.bits == 0 || (type.lanes == 2 && !type.is_float())) return {};
  return type;
}

float half_value(uint64_t bits) {
  const uint64_t sign = (bits & 0x8000) << 16, rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return as_float(sign | 0x7f800000 | rest);
  if ((bits & 0x7c00) != 0) return as_float(sign | (rest + (112 << 23)));
  return static_cast<float>(bits & 0x3ff) * (sign != 0 ? -0x1p-24F : 0x1p-24F);
}

uint64_t round_to(Type type, Rounding rounding, bool negative, uint64_t magnitude, int exponent) {
  const uint64_t sign = negative ? type.top_bit() : 0;
  if (magnitude == 0) return sign;
  const int unused = type.kind == Type::kTensorFloat ? 13 : 0;
  const int fraction = fraction_bits(type) - unused;
  const int bias = (1 << (exponent_bits(type) - 1)) - 1;
  const int scale = std::max(exponent + static_cast<int>(std::bit_width(magnitude)) - 1, 1 - bias);
  const int dropped = scale - fraction - exponent;
  // `rest` is what was dropped, as a fraction of 2^64.
  uint64_t kept = 0, rest = 1;
  if (dropped <= 0) {
    kept = magnitude << -dropped;
    rest = 0;
  } else if (dropped <= 64) {
    kept = magnitude >> (dropped - 1) >> 1;
    rest = magnitude << (64 - dropped);
  }
  constexpr uint64_t kHalf = uint64_t{1} << 63;
  const bool to_nearest = rounding == Rounding::kNearest || rounding == Rounding::kAway;
  const bool outwards = rounding == (negative ? Rounding::kDown : Rounding::kUp);
  const bool tie_goes_up = rounding == Rounding::kAway || kept % 2 == 1;
  kept += to_nearest ? rest > kHalf || (rest == kHalf && tie_goes_up) : outwards && rest != 0;
  const uint64_t bits = ((static_cast<uint64_t>(scale + bias - 1) << fraction) + kept) << unused;
  if (bits < infinity(type)) return sign | bits;
  return sign | (infinity(type) - (to_nearest || outwards ? 0 : uint64_t{1} << unused));
}

uint64_t round_to(Type type, Rounding rounding, double value) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (type.bits == 64) return bits;
  if (std::isnan(value)) return type.top_bit() - 1;
  const bool negative = std::signbit(value);
  if (std::isinf(value)) return (negative ? type.top_bit() : 0) | infinity(type);
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff);
  const uint64_t leading = uint64_t{1} << 52;
  return round_to(type, rounding, negative, bits % leading | (exponent != 0 ? leading : 0),
                  std::max(exponent, 1) - 1075);
}

uint64_t flush_subnormal(uint64_t bits, Type type) {
  return (bits & infinity(type)) == 0 ? bits & type.top_bit() : bits;
}

}  // namespace tilewright::simulator
