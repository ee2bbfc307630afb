// The contract between generated code and the runtime.
#pragma once

#include <cstdint>

namespace tilewright::runtime {

/// One argument: an array's data pointer, an integer or bool extended to 64 bits, or a float of any
/// width as a double.
union Slot {
  void* pointer;
  int64_t integer;
  double real;
};

/// 0 is success. A positive value n means that the assertion `Image::messages[n - 1]` failed.
using Status = int32_t;
inline constexpr Status kOutOfMemory = -1;
/// A request to the device failed. The runtime has kept the reason.
inline constexpr Status kDeviceError = -2;

/// What the host's part of a GPU function asks for. Each is queued on the caller's stream. The
/// comments list the slots.
enum class DeviceRequest : int64_t {
  /// The kernel's position in `DeviceCode::kernels`, the grid's x, y and z, the block's x, y and z,
  /// the bytes of dynamic shared memory, and then the kernel's arguments. An empty grid or block
  /// launches nothing, and one beyond the device's limits is an error.
  kLaunch,
  /// The bytes of a temporary, and a slot that receives its address, which is 256-byte aligned.
  kPush,
  /// The address of the latest temporary. When a call fails, the runtime pops what it left.
  kPop,
  /// The address of 128 host bytes to fill, 64-byte aligned, and then the arguments of
  /// `cuTensorMapEncodeTiled` with its arrays spread out: the data type, the rank, the base, `rank`
  /// extents, `rank - 1` strides, `rank` box extents, `rank` element strides, and the modes of
  /// interleaving, swizzling, promotion and filling.
  kTensorMap,
};

struct Services;

/// Runs iterations `begin` up to `end` of a parallel loop.
using Task = Status (*)(const void* closure, const Services* services, int64_t begin, int64_t end);

/// All that generated code needs from the runtime. It reads the members by position.
struct Services {
  /// Runs iterations 0 up to `count`, and returns some task's failure, if any.
  Status (*parallel_for)(Task task, const void* closure, const Services* services, int64_t count);
  /// Scratch memory on a stack that belongs to the calling thread: 64-byte aligned, or null if
  /// there is none. When an entry point or a task fails, its caller pops what it left.
  void* (*push_scratch)(int64_t bytes);
  void (*pop_scratch)(void* pointer);
  /// Null in a function that runs on the CPU alone.
  Status (*device)(const Services* services, DeviceRequest request, Slot* slots);
};

/// The slots are, in order: the parameters, bound constants included; the symbols, as `symbols_of`
/// lists them; the prepared buffers; and one that receives the function's result.
using Entry = Status (*)(Slot* slots, const Services* services);

inline constexpr const char* kRunSymbol = "tilewright_run";
/// Present if there are prepared buffers. It fills them from the constants, and reads no other
/// slot.
inline constexpr const char* kPrepareSymbol = "tilewright_prepare";

}  // namespace tilewright::runtime
