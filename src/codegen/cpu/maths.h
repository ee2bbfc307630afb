// Maths functions as inline code, which works on whole vectors.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "tilewright/codegen/target.h"
#include "tilewright/ir/ops.h"

namespace tilewright::cpu {

/// `op` of floats or vectors of them, or null if it has no inline form. `exactly` calls the C
/// library, for arguments too large for that form.
llvm::Value* inline_maths(llvm::IRBuilder<>& builder, const Target& target, Op op,
                          llvm::ArrayRef<llvm::Value*> args,
                          llvm::function_ref<llvm::Value*()> exactly);

/// The greater or the lesser, with -0 below 0. It is NaN if either is.
llvm::Value* extremum(llvm::IRBuilder<>& builder, const Target& target, bool is_max, llvm::Value* a,
                      llvm::Value* b);

}  // namespace tilewright::cpu
