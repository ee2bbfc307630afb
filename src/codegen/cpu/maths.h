// float32 functions as inline code, which works on whole vectors.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "tilewright/codegen/target.h"
#include "tilewright/ir/ops.h"

namespace tilewright::cpu {

/// `op` of a float32 or a vector of them. Null if `op` has no inline form.
llvm::Value* inline_maths(llvm::IRBuilder<>& builder, const Target& target, Op op, llvm::Value* x);

}  // namespace tilewright::cpu
