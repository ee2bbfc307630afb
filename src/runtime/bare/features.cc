#include "tilewright/runtime/features.h"

#include <array>
#include <cstddef>

#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

namespace tilewright::runtime {
namespace {

#ifdef __aarch64__

constexpr const auto& kFeatures = kArmFeatures;

bool has(const ArmFeature& feature) {
  return (getauxval(feature.word == 1 ? AT_HWCAP : AT_HWCAP2) >> feature.bit & 1) != 0;
}

#else

constexpr const auto& kFeatures = kX86Features;

bool has(const X86Feature& feature) {
  constexpr unsigned kHasXgetbv = 1U << 27;
  std::array<unsigned, 4> r{};
  if (feature.saved_state != 0) {
    if (!__get_cpuid(1, &r[0], &r[1], &r[2], &r[3]) || (r[2] & kHasXgetbv) == 0) return false;
    asm volatile("xgetbv" : "=a"(r[0]), "=d"(r[3]) : "c"(0));
    if ((r[0] & feature.saved_state) != feature.saved_state) return false;
  }
  return __get_cpuid_count(feature.leaf, feature.subleaf, &r[0], &r[1], &r[2], &r[3]) &&
         (r[feature.reg - 'a'] >> feature.bit & 1) != 0;
}

#endif

}  // namespace

uint64_t host_features() {
  uint64_t bits = 0;
  for (std::size_t i = 0; i < std::size(kFeatures); ++i) bits |= uint64_t{has(kFeatures[i])} << i;
  return bits;
}

}  // namespace tilewright::runtime
