// The optional instruction sets that generated code may use, and how a processor reports them.
#pragma once

#include <cstdint>

namespace tilewright::runtime {

#ifdef __aarch64__
inline constexpr bool kHostIsArm = true;
#else
inline constexpr bool kHostIsArm = false;
#endif

/// Where CPUID reports an instruction set.
struct X86Feature {
  const char* name;  // LLVM's.
  uint32_t leaf;
  uint8_t subleaf;
  char reg;  // 'a' for eax, and so on.
  uint8_t bit;
  uint8_t saved_state = 0;  // The bits of XCR0 that it needs.
};

// clang-format off
inline constexpr X86Feature kX86Features[] = {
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

/// Where Linux reports an instruction set of AArch64.
struct ArmFeature {
  const char* name;  // LLVM's.
  uint8_t word;      // 1 for AT_HWCAP, and 2 for AT_HWCAP2.
  uint8_t bit;
};

inline constexpr ArmFeature kArmFeatures[] = {
    {"neon", 1, 1}, {"dotprod", 1, 20}, {"i8mm", 2, 13}, {"bf16", 2, 14}};

/// A bit for each entry that this processor has, in the list for its architecture.
uint64_t host_features();

}  // namespace tilewright::runtime
