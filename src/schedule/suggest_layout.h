// Finds the layout in which a loop nest walks a buffer in order.
#pragma once

#include <optional>
#include <vector>

#include "tilewright/arith/iterators.h"
#include "tilewright/schedule/index_map.h"

namespace tilewright {

/// A map, with its inverse, that gives `buffer` an axis for each digit of a loop in `indices`, in
/// the order of `loops`. Nothing unless the digits make up one mixed-radix number that spans it.
std::optional<IndexMap> suggest_layout(const Buffer& buffer, const std::vector<Expr>& indices,
                                       const std::vector<arith::Iterator>& loops);

}  // namespace tilewright
