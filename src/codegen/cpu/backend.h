// Turns LLVM IR into machine code.
#pragma once

#include "tilewright/codegen/cpu.h"
#include "tilewright/support/function_ref.h"

namespace llvm {
class Module;
class Target;
}  // namespace llvm

namespace tilewright::cpu {

/// LLVM's back end for the target's architecture.
const llvm::Target& backend_for(const Target& target);

/// Compiles what `fill` puts in an empty module.
std::string compile_module(const Target& target, CpuFormat format,
                           FunctionRef<void(llvm::Module&)> fill);

}  // namespace tilewright::cpu
