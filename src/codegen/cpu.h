// Machine code for the CPU, made by LLVM in this process.
#pragma once

#include <string>
#include <vector>

#include "tilewright/codegen/target.h"
#include "tilewright/lower/lower.h"

namespace tilewright {

struct CpuCode {
  std::string bytes;
  std::vector<std::string> messages;  // Of the assertions, by status.
};

enum class CpuFormat : uint8_t { kObject, kAssembly };

/// The entry points are those of `runtime/abi.h`, with `suffix` after their names. Any number of
/// threads may call this at once.
CpuCode generate_cpu(const Lowered& lowered, const Target& target,
                     CpuFormat format = CpuFormat::kObject, const std::string& suffix = "");

/// Such as "22.1.8".
std::string llvm_version();

}  // namespace tilewright
