// What the simulator keeps in the 128 bytes of a tensor map.
#pragma once

#include <array>
#include <cstdint>

#include "tilewright/simulator/numbers.h"

namespace tilewright::simulator {

struct TensorMap {
  static constexpr uint32_t kMagic = 0x70616d74;
  static constexpr int kMostAxes = 5;

  uint32_t magic = kMagic;
  uint8_t rank = 0;
  uint8_t swizzle_bytes = 0;  // 0, 32, 64 or 128.
  bool fills_with_nan = false;
  Type type;
  uint64_t base = 0;
  std::array<uint64_t, kMostAxes> extents{}, strides{};
  std::array<uint16_t, kMostAxes> box{};
  std::array<uint8_t, kMostAxes> steps{};
};
static_assert(sizeof(TensorMap) <= 128);

/// Where a swizzle of 32, 64 or 128 bytes puts the byte of this shared address.
constexpr uint64_t swizzled(uint64_t address, int swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - 16));
}

}  // namespace tilewright::simulator
