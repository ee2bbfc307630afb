// The part of a compiled function that runs on a GPU, as plain data.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tilewright/support/dtype.h"

namespace tilewright::runtime {

/// A `CUstream`. Null is the default stream.
using Stream = void*;

/// The type of a kernel's parameter that is a tensor map. Its slot holds the map's address.
inline constexpr DType kTensorMap{TypeCode::kHandle, 64, 16};

struct DeviceKernel {
  std::string name;
  /// Scalars, kHandle for a device pointer, or kTensorMap.
  std::vector<DType> parameters;
  /// Whether it may start before the kernel ahead of it has ended, since it waits for that itself.
  bool starts_early = false;
};

struct DeviceCode {
  std::string arch;    // Such as "sm_90a". Empty for a function that runs on the CPU alone.
  std::string source;  // CUDA C++ that includes no header.
  std::vector<DeviceKernel> kernels;
  /// Machine code for `arch`. If it is empty, or for another device, loading compiles the source.
  std::string binary;
  std::string ptx;
  std::string log;  // The assembler's, which comes with `binary`.
  /// "nvrtc" or "nvcc". If it is empty, TILEWRIGHT_CUDA_COMPILER chooses, or else it is NVRTC.
  /// "none" leaves that choice, and the compiling, to the process that loads the code.
  std::string compiler;
};

}  // namespace tilewright::runtime
