// Compiles CUDA source with NVRTC or nvcc. Any number of threads may do so at once.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tilewright/runtime/device_code.h"

namespace tilewright::runtime::cuda {

enum class Stage : uint8_t { kPtx, kBinary };

/// Fills `ptx`, and for kBinary also `binary` and `log`, through the disk cache. Source that the
/// compiler rejects is a kProgram error. A missing compiler is a kRuntime one that says how to get
/// it.
void compile(DeviceCode& code, Stage stage);

/// Compiles as far as running needs: to PTX under the simulator, and otherwise to machine code.
/// If there is no NVRTC, or it does not know the architecture, the code keeps only its source.
void precompile(DeviceCode& code);

/// What the assembler says of a kernel. Sizes are in bytes.
struct Resources {
  std::string kernel;
  int64_t registers = 0;
  int64_t static_shared = 0;
  int64_t stack = 0;
  int64_t spill_stores = 0;
  int64_t spill_loads = 0;
  bool is_serialised = false;  // Whether its wgmma instructions could not be left to overlap.

  std::string text() const;
};
/// In the order of `code.kernels`. It compiles a copy of the code if that has no log.
std::vector<Resources> resources_of(const DeviceCode& code);

enum class Compiler : uint8_t { kNvrtc, kNvcc };
/// Reads a value of `DeviceCode::compiler`.
Compiler compiler_named(const std::string& name);
/// Its release and its place. It throws as `compile` does if there is none.
std::string describe(Compiler compiler);

}  // namespace tilewright::runtime::cuda
