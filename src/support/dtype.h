// The element types of the language.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright {

enum class TypeCode : uint8_t { kVoid, kBool, kInt, kUInt, kFloat, kBFloat, kHandle };

/// A scalar type, or a vector of `lanes` of them. A bool is stored in a byte.
struct DType {
  TypeCode code = TypeCode::kVoid;
  uint8_t bits = 0;
  uint16_t lanes = 1;

  /// Reads a name such as "float32" or "int8x4".
  static std::optional<DType> parse(std::string_view name);
  std::string name() const;

  constexpr bool is_void() const { return code == TypeCode::kVoid; }
  constexpr bool is_bool() const { return code == TypeCode::kBool; }
  constexpr bool is_signed() const { return code == TypeCode::kInt; }
  constexpr bool is_unsigned() const { return code == TypeCode::kUInt; }
  constexpr bool is_integer() const { return is_signed() || is_unsigned(); }
  constexpr bool is_float() const { return code == TypeCode::kFloat || code == TypeCode::kBFloat; }
  constexpr bool is_handle() const { return code == TypeCode::kHandle; }
  constexpr bool is_vector() const { return lanes > 1; }
  /// Whether index arithmetic is done in this type: int32 or int64.
  constexpr bool is_index() const { return is_signed() && bits >= 32; }

  constexpr DType element() const { return {code, bits, 1}; }
  constexpr DType with_lanes(int count) const { return {code, bits, static_cast<uint16_t>(count)}; }
  constexpr int64_t bytes() const { return int64_t{bits} / 8 * lanes; }

  friend constexpr bool operator==(DType, DType) = default;
};

inline constexpr DType kVoid{};
inline constexpr DType kBool{TypeCode::kBool, 8};
inline constexpr DType kInt8{TypeCode::kInt, 8};
inline constexpr DType kInt16{TypeCode::kInt, 16};
inline constexpr DType kInt32{TypeCode::kInt, 32};
inline constexpr DType kInt64{TypeCode::kInt, 64};
inline constexpr DType kUInt8{TypeCode::kUInt, 8};
inline constexpr DType kUInt16{TypeCode::kUInt, 16};
inline constexpr DType kUInt32{TypeCode::kUInt, 32};
inline constexpr DType kUInt64{TypeCode::kUInt, 64};
inline constexpr DType kFloat16{TypeCode::kFloat, 16};
inline constexpr DType kBFloat16{TypeCode::kBFloat, 16};
inline constexpr DType kFloat32{TypeCode::kFloat, 32};
inline constexpr DType kFloat64{TypeCode::kFloat, 64};
inline constexpr DType kHandle{TypeCode::kHandle, 64};

inline constexpr int kMaxLanes = 1024;

/// The bits of the float16 or bfloat16 nearest to `value`, ties to even.
uint16_t to_half_bits(double value, DType dtype);
/// The value of a float16 or bfloat16.
double from_half_bits(uint16_t bits, DType dtype);

}  // namespace tilewright
