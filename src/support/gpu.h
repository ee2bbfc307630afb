// What a compiler needs to know about a GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace tilewright {

/// The defaults are an H100's.
struct Gpu {
  std::string arch = "sm_90a";
  int capability = 90;  // Ten times the major version, plus the minor one.
  int multiprocessors = 132;
  int warp_size = 32;
  int threads_per_block = 1024;
  int threads_per_multiprocessor = 2048;
  int registers_per_multiprocessor = 65536;
  std::array<int64_t, 3> block_limit{1024, 1024, 64};
  std::array<int64_t, 3> grid_limit{2147483647, 65535, 65535};
  int64_t shared_per_block = 227 << 10;  // In bytes, for a kernel that asks for the most.
  int64_t shared_per_multiprocessor = 228 << 10;
  int64_t l2_bytes = 50 << 20;

  /// Whether it has tensor-map copies and warpgroup matrix instructions.
  bool is_hopper() const { return arch == "sm_90a"; }
};

}  // namespace tilewright
