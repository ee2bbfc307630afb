// The rule that indices are computed in 64 bits.
#pragma once

#include <cstdint>

#include "tilewright/ir/ir.h"

namespace tilewright {

/// The greatest value that a call may bind to a symbol. The headroom lets `n + 1` be proved not to
/// wrap.
constexpr int64_t max_symbol_value(DType dtype) {
  return dtype.bits == 32 ? (int64_t{1} << 31) - (1 << 20) : int64_t{1} << 48;
}

/// What an index or a block's predicate means, as an ordinary expression: its int32 arithmetic
/// becomes int64. That reaches through operators, selections, ramps and casts from int32 to int64.
/// Any other operand is data, computed in its own type and then extended. A cast from int32 to
/// int32 therefore keeps arithmetic that must wrap apart from the index round it.
Expr widen_index(const Expr& index);

}  // namespace tilewright
