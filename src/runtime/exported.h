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
  uint64_t features;  // A bit for each of kFeatures that the code may use.
  std::atomic<void*> state;
};

/// Where CPUID reports an instruction set.
struct Feature {
  const char* name;  // LLVM's.
  uint32_t leaf;
  uint8_t subleaf;
  char reg;  // 'a' for eax, and so on.
  uint8_t bit;
  uint8_t saved_state = 0;  // The bits of XCR0 that it needs.
};

// clang-format off
inline constexpr Feature kFeatures[] = {
    {"sse3", 1, 0, 'c', 0}, {"ssse3", 1, 0, 'c', 9}, {"fma", 1, 0, 'c', 12},
    {"sse4.1", 1, 0, 'c', 19}, {"sse4.2", 1, 0, 'c', 20}, {"movbe", 1, 0, 'c', 22},
    {"popcnt", 1, 0, 'c', 23}, {"avx", 1, 0, 'c', 28, 0x06}, {"f16c", 1, 0, 'c', 29},
    {"bmi", 7, 0, 'b', 3}, {"avx2", 7, 0, 'b', 5}, {"bmi2", 7, 0, 'b', 8},
    {"avx512f", 7, 0, 'b', 16, 0xe6}, {"avx512dq", 7, 0, 'b', 17}, {"avx512ifma", 7, 0, 'b', 21},
    {"avx512cd", 7, 0, 'b', 28}, {"avx512bw", 7, 0, 'b', 30}, {"avx512vl", 7, 0, 'b', 31},
    {"avx512vbmi", 7, 0, 'c', 1}, {"avx512vbmi2", 7, 0, 'c', 6}, {"gfni", 7, 0, 'c', 8},
    {"avx512vnni", 7, 0, 'c', 11}, {"avx512bitalg", 7, 0, 'c', 12},
    {"avx512vpopcntdq", 7, 0, 'c', 14}, {"avx512fp16", 7, 0, 'd', 23}, {"avxvnni", 7, 1, 'a', 4},
    {"avx512bf16", 7, 1, 'a', 5}, {"avxifma", 7, 1, 'a', 23}, {"avxvnniint8", 7, 1, 'd', 4},
    {"avxneconvert", 7, 1, 'd', 5}, {"avxvnniint16", 7, 1, 'd', 10}, {"egpr", 7, 1, 'd', 21},
    {"avx10.2", 0x24, 0, 'b', 1}, {"lzcnt", 0x80000001, 0, 'c', 5},
    {"sse4a", 0x80000001, 0, 'c', 6}, {"xop", 0x80000001, 0, 'c', 11},
    {"fma4", 0x80000001, 0, 'c', 16}, {"tbm", 0x80000001, 0, 'c', 21},
};
// clang-format on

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
