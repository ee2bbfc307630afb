// Direct answers for accesses that plain tiling gives, which spare the search for a witness. False
// means only that they do not apply.
#pragma once

#include "tilewright/arith/accesses.h"

namespace tilewright::arith {

/// Whether `a` is `b` under as many guards or more, as an init is its update.
bool is_part_of(const Access& a, const Access& b);

/// Whether the iterations of the loop at position `depth - 1` each have a tile of their own.
bool have_separate_tiles(Analyzer& analyzer, std::span<const Access* const> accesses, size_t depth);

/// Whether the write's loops past `depth` fill a whole box, inside which `other` stays.
bool fills_box_round(Analyzer& analyzer, const Access& write, const Access& other, size_t depth);

/// Whether each of `vars` is a digit of one of `indices`, read as a mixed-radix number.
bool are_digits_of(Analyzer& analyzer, const std::vector<Expr>& indices,
                   const std::vector<Iterator>& iterators, const std::vector<Var>& vars);

/// Whether `write` is at the same element as `other` under the same loops, but only in the first
/// iteration of some that lie past `depth` and do not move the element. A reduction's init is.
bool is_first_visit(const Access& write, const Access& other, size_t depth);

}  // namespace tilewright::arith
