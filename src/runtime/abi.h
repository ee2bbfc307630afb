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
};

/// The slots are, in order: the parameters, bound constants included; the symbols, as `symbols_of`
/// lists them; the prepared buffers; and one that receives the function's result.
using Entry = Status (*)(Slot* slots, const Services* services);

inline constexpr const char* kRunSymbol = "tilewright_run";
/// Present if there are prepared buffers. It fills them from the constants, and reads no other
/// slot.
inline constexpr const char* kPrepareSymbol = "tilewright_prepare";

}  // namespace tilewright::runtime
