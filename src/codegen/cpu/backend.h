// Turns LLVM IR into machine code.
#pragma once

#include "tilewright/codegen/cpu.h"
#include "tilewright/support/function_ref.h"

namespace llvm {
class Module;
}

namespace tilewright::cpu {

/// Compiles what `fill` puts in an empty module.
std::string compile_module(const Target& target, CpuFormat format,
                           FunctionRef<void(llvm::Module&)> fill);

}  // namespace tilewright::cpu
