// Fixes some of a function's symbols and scalar parameters.
#pragma once

#include "tilewright/ir/visit.h"

namespace tilewright {

/// Replaces the variables in `values`, and drops those that were parameters. Each array parameter
/// in `layouts` takes that buffer's layout, which fixes the symbols in its own.
PrimFunc specialize(const PrimFunc& func, VarMap values, const BufferMap& layouts = {});

}  // namespace tilewright
