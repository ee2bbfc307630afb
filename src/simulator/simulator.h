// Runs PTX on the host, and reports what a device would silently get wrong.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace tilewright::simulator {

/// Device memory is host memory that the simulator knows the bounds of. It is 256-byte aligned.
std::byte* allocate(int64_t bytes);
void release(std::byte* memory);

/// A tiled tensor map, with the arguments and the enumerations of `cuTensorMapEncodeTiled`.
struct TensorMapFields {
  int data_type = 0;
  const void* base = nullptr;
  std::span<const uint64_t> extents;  // The innermost first.
  std::span<const uint64_t> strides;  // In bytes, for all axes but the innermost.
  std::span<const uint32_t> box;
  std::span<const uint32_t> element_strides;
  int interleave = 0;
  int swizzle = 0;
  int l2_promotion = 0;
  int fill = 0;
};
/// Fills the 128 bytes at `map`. It refuses what the driver refuses.
void encode_tensor_map(void* map, const TensorMapFields& fields);

struct Launch {
  std::array<uint32_t, 3> grid{1, 1, 1};
  std::array<uint32_t, 3> block{1, 1, 1};
  int64_t dynamic_shared_bytes = 0;
  /// As for `cuLaunchKernel`: the address of each parameter's value.
  void* const* parameters = nullptr;
  /// Called every few milliseconds. It may throw, to interrupt the kernel.
  void (*poll)() = nullptr;
  /// A block whose warps run more instructions than this is taken never to end.
  int64_t instruction_limit = int64_t{1} << 30;
};

/// A PTX module. Any number of threads may launch its kernels at once.
class Program {
 public:
  /// A kRuntime error names any instruction that the simulator lacks.
  explicit Program(std::string_view ptx);
  ~Program();

  /// Returns once the kernel has ended. A race, a divergent barrier, a deadlock, or an access that
  /// is out of bounds, misaligned or to unwritten shared memory is a kRuntime error.
  void launch(std::string_view kernel, const Launch& launch) const;

  /// The size of each of a kernel's parameters.
  std::vector<int64_t> parameter_bytes(std::string_view kernel) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace tilewright::simulator
