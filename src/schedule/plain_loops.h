// The first half of `make_blocks`: plain loops, split into the simplest nests that are legal.
#pragma once

#include <string>
#include <vector>

#include "tilewright/arith/analyzer.h"

namespace tilewright::schedule {

/// The annotation on a loop that `make_blocks` had to keep in order. It names the buffer.
inline constexpr const char* kCarriesDependence = "carries_dependence";

/// Splits each loop between its statements wherever no value flows backwards. Bindings are
/// substituted, and a temporary that is private to a loop's iterations gets an axis for that loop.
/// `temporaries` are the function's own, before and after.
Stmt distribute_loops(arith::Analyzer& analyzer, const Stmt& body,
                      std::vector<Buffer>& temporaries);

/// A search, `if term < best: best = term; ...`, becomes a reduction for the extreme, one for its
/// place, and the iteration that would have had the last word. Any other loop stays as it is.
Stmt as_reductions(const For& loop, std::vector<Buffer>& temporaries);

/// Whether the loop runs in steps of 1, to the end, over a range that `outer` loops do not change.
bool is_regular(const For& loop, const std::vector<For>& outer);

/// The buffers of which one iteration writes an element that another touches.
std::vector<Buffer> carried_buffers(arith::Analyzer& analyzer, const For& loop);

/// Whether `make_blocks` would accept the function, and change it.
bool has_plain_loops(const PrimFunc& func);
bool has_block(const Stmt& stmt);
bool mentions(const Stmt& stmt, const Buffer& buffer);

}  // namespace tilewright::schedule
