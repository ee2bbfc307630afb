// The contract between an exported C function and the runtime that is linked with it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tilewright/runtime/abi.h"

namespace tilewright::runtime {

inline constexpr Status kWrongProcessor = -3;
inline constexpr Status kBadArgument = -4;

/// Where one slot's value comes from.
struct SlotSource {
  enum class Kind : int64_t {
    kScalar,    // An argument.
    kArray,     // An argument that is not null, less `value` bytes.
    kExtent,    // An argument from 0 to `value`.
    kStride,    // An argument whose magnitude is at most `value`.
    kFixed,     // `value`.
    kConstant,  // The address `value` bytes into the data.
    kPrepared,  // A buffer of `value` bytes.
    kResult,    // The last slot. It is stored at `argument`, unless -1. `value` is the stream's.
  };
  Kind kind;
  int64_t argument;
  int64_t value;
};

/// Generated code lays this out by position.
struct Exported {
  Entry run;  // These two are null for a GPU, whose code is in `images`.
  Entry prepare;
  const SlotSource* sources;
  const std::byte* data;
  const char* images;  // The image and its narrow variant, as an encoded list of strings.
  int64_t image_bytes;
  uint64_t features;  // Those that the code may use, as `host_features` gives them.
  std::atomic<void*> state;
};

/// The most slots that an exported function may have.
inline constexpr size_t kMaxExportedSlots = 512;

/// Fills all but the prepared buffers' slots. It returns the result's position, or kBadArgument.
int64_t fill_slots(const Exported& function, const Slot* arguments, Slot* slots);
void store_result(const SlotSource& source, const Slot* arguments, Slot result);

/// What the exported function calls, with its arguments in order.
/// The number in the names is this contract's version.
extern "C" Status tilewright_call_cpu_1(Exported* function, const Slot* arguments);
extern "C" Status tilewright_call_cuda_1(Exported* function, const Slot* arguments);

}  // namespace tilewright::runtime
