// Recognises the updates whose order does not matter.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tilewright/arith/accesses.h"
#include "tilewright/ir/ir.h"

namespace tilewright::schedule {

using Exprs = std::vector<Expr>;

/// A body that folds `terms` into one element of each of some buffers, by a commutative and
/// associative operation: a sum, product, minimum or maximum, a logical or bitwise operator, an
/// argmin or an argmax.
struct Update {
  std::vector<const Store*> stores;  // They all have the same indices.
  Exprs terms;
  std::function<Exprs(const Exprs& running, const Exprs& terms)> combine;
  /// Whether starting each of several partial results from these values changes nothing.
  std::function<bool(const Exprs& values)> is_neutral;

  /// The same update, on other buffers and with other terms.
  Stmt rebuild(const std::vector<Buffer>& buffers, const Exprs& indices, const Exprs& with) const;
};
std::optional<Update> match_update(const Stmt& body);

/// Whether the writes among `accesses`, which are to one buffer, are inits and updates that may be
/// done in any order, and nothing else reads it.
bool is_commutative(const std::vector<arith::Access>& accesses);
/// Whether the buffer is written by commutative reductions along `loop`.
bool is_accumulator(const std::vector<arith::Access>& accesses, const Var& loop);

}  // namespace tilewright::schedule
