// What a caller tells the rules about a function. It travels in the function's attributes, so the
// database and the cache take it for another program, and keep its schedules apart.
#pragma once

#include <vector>

#include "tilewright/ir/visit.h"

namespace tilewright::rules {

/// Whether the caller accepts rewrites that hold for real numbers, but that change the rounding by
/// more than the language allows.
bool allows_algebra(const PrimFunc& func);
PrimFunc with_algebra(const PrimFunc& func, bool is_allowed = true);

/// The value that each symbol should be expected to have. It is empty if the caller has not said.
/// A schedule must still be right for every other value.
VarMap typical_sizes(const PrimFunc& func);
/// `sizes` are in the order of `symbols_of`. With none, it removes the hint.
PrimFunc with_typical_sizes(const PrimFunc& func, const std::vector<int64_t>& sizes);

}  // namespace tilewright::rules
