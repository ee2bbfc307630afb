// PTX's types, and rounding to its floating-point formats.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tilewright::simulator {

struct Type {
  enum Kind : uint8_t { kBits, kUnsigned, kSigned, kPredicate, kFloat, kBFloat, kTensorFloat };
  Kind kind = kBits;
  uint8_t bits = 32;
  uint8_t lanes = 1;

  static std::optional<Type> parse(std::string_view name);

  constexpr bool is_float() const { return kind >= kFloat; }
  constexpr bool is_signed() const { return kind == kSigned; }
  constexpr int bytes() const { return bits / 8 * lanes; }
  constexpr uint64_t mask() const { return ~uint64_t{0} >> (64 - bits); }
  constexpr uint64_t top_bit() const { return uint64_t{1} << (bits - 1); }
  /// The low bits of a register, extended to 64 as the type's sign asks.
  constexpr uint64_t extend(uint64_t value) const { return order(value) - order(0); }
  /// A key by which integers of this type compare as unsigned numbers.
  constexpr uint64_t order(uint64_t value) const {
    return (value & mask()) ^ (is_signed() ? top_bit() : 0);
  }

  friend constexpr bool operator==(Type, Type) = default;
};

inline constexpr Type kF16{Type::kFloat, 16};
inline constexpr Type kF32{Type::kFloat, 32};
inline constexpr Type kF64{Type::kFloat, 64};
inline constexpr Type kS32{Type::kSigned, 32};

enum class Rounding : uint8_t { kNearest, kZero, kDown, kUp, kAway };

inline float as_float(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }
/// A device has one NaN in float32.
inline uint64_t bits_of(float value) {
  return value == value ? std::bit_cast<uint32_t>(value) : 0x7fffffff;
}

float half_value(uint64_t bits);

/// The value of the low bits of a register, which hold a float of this type.
inline double value_of(uint64_t bits, Type type) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type.bits == 32) return as_float(type.kind == Type::kTensorFloat ? bits & ~0x1fffULL : bits);
  return type.kind == Type::kBFloat ? as_float(bits << 16) : half_value(bits);
}

/// Rounds ±`magnitude` × 2^`exponent` to a float of this type.
uint64_t round_to(Type type, Rounding rounding, bool negative, uint64_t magnitude, int exponent);
uint64_t round_to(Type type, Rounding rounding, double value);

/// Replaces a subnormal number by a zero of its sign.
uint64_t flush_subnormal(uint64_t bits, Type type);

}  // namespace tilewright::simulator
