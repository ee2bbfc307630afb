// Checks that a program is well formed.
#pragma once

#include "tilewright/ir/ir.h"

namespace tilewright {

/// Throws a kProgram error unless every variable, buffer and block is defined once and used only in
/// its scope, and types, ranks, blocks and jumps make sense. Bounds are left to lowering.
void verify(const PrimFunc& func);
/// Also checks the calls between the functions.
void verify(const Module& module);

}  // namespace tilewright
