// Every read and write under a statement, and the questions about them on which legality rests.
//
// Accesses come from the statements themselves, not from what a block declares. A declared region
// counts only for a buffer whose address escapes into a call.
#pragma once

#include <span>
#include <vector>

#include "tilewright/arith/iterators.h"

namespace tilewright::arith {

/// One load or store. Blocks' axes, views and plain bindings have been substituted away, so it is
/// in terms of loop variables and of whatever is defined outside the statement that was searched.
struct Access {
  Buffer buffer;  // The source, for an access through a block's view.
  std::vector<Expr> indices;
  bool is_write = false;
  /// The enclosing loops, outermost first. After them come made-up ones: for the lanes of a vector,
  /// and for the elements of a region.
  std::vector<Iterator> loops;
  /// Index conditions that hold wherever the access happens. An init has its axes at their minimum.
  std::vector<Expr> guards;
  /// Whether it surely happens wherever the guards hold.
  bool is_certain = true;
  /// Whether it may never happen whatever the data, for a reason that `guards` cannot express: a
  /// jump, a mask, or a condition on indices that may wrap.
  bool may_be_dead = false;
  /// Whether it stands for a use of the buffer's address, or for a use of another view of it.
  bool is_opaque = false;
  const Block* block = nullptr;  // The innermost one. It lives as long as the statement does.
  bool in_init = false;
  Span span;
};

/// In program order, with a store after the loads in its value. `analyzer` knows what is outside.
std::vector<Access> collect_accesses(Analyzer& analyzer, const Stmt& stmt);
/// Only those to the storage of `buffers`.
std::vector<Access> collect_accesses(Analyzer& analyzer, const Stmt& stmt,
                                     std::span<const Buffer> buffers);

/// Binds the access's loops and assumes its guards.
void enter(Analyzer& analyzer, const Access& access);

// The questions below take accesses to one buffer, in program order, all under the loop they name.

/// Whether no element is written by one iteration of `loop` and touched by another, while the loops
/// outside it stand still.
bool iterations_are_disjoint(Analyzer& analyzer, std::span<const Access> accesses, const Var& loop);

/// Whether every element that is read was written earlier in the same iteration of `loop`, so that
/// no value flows in from outside it. With a null `loop`: earlier in the statement.
bool reads_are_covered(Analyzer& analyzer, std::span<const Access> accesses, const Var& loop);

/// Whether `write` surely touches every element that `other` does, at whatever time, within one
/// iteration of `loop` (or of the statement, if that is null).
bool covers(Analyzer& analyzer, const Access& write, const Access& other, const Var& loop);

/// A box that holds every element touched in one iteration of `loop` (or in the statement, if that
/// is null). It may hold more, and may stick out of the buffer.
struct OuterBox {
  std::vector<Range> ranges;
};
OuterBox footprint(Analyzer& analyzer, std::span<const Access> accesses, const Var& loop);

}  // namespace tilewright::arith
