// What two points must have in common if some indices are equal at both.
#pragma once

#include "tilewright/arith/iterators.h"

namespace tilewright::arith {

/// As `determines`, by deduction: the digits of a known number are known, and so is a number whose
/// digits all are. This needs no inverse, so it holds up where loops were fused and then split
/// across their digits.
bool deduces(Analyzer& analyzer, const std::vector<Expr>& indices,
             const std::vector<Iterator>& iterators, const std::vector<Var>& vars);

}  // namespace tilewright::arith
