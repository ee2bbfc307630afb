// What is known of each processor: its instruction sets, registers and caches.
#pragma once

#include <string>
#include <string_view>

#include "tilewright/codegen/target.h"

namespace tilewright {

/// Takes the three options as LLVM spells them. An empty one stands for this machine's, or under
/// another machine's triple for the plainest choice.
Target processor_for(const std::string& triple, std::string cpu, const std::string& attributes);

inline const char* architecture_name(bool is_arm) { return is_arm ? "AArch64" : "x86-64"; }

/// The usual sizes for a family of cores. A chip's maker may choose others.
struct ArmCore {
  std::string_view prefix;  // Of LLVM's names.
  int64_t l1_bytes;
  int64_t l2_bytes;
  int pipes;
};
const ArmCore& arm_core(std::string_view cpu);

}  // namespace tilewright
