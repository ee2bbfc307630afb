// Recognises the updates whose order does not matter.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright::arith {

using Exprs = std::vector<Expr>;

/// A body that folds `terms` into one element of each of some buffers, by a commutative and
/// associative operation: a sum, product, minimum or maximum, a logical or bitwise operator, an
/// argmin or an argmax.
struct Update {
  std::vector<const Store*> stores;  // They all have the same indices.
  Exprs terms;
  std::function<Exprs(const Exprs& running, const Exprs& terms)> combine;
  /// The values that `combine` passes over. An argmin or argmax has none.
  Exprs identity;
  /// Whether starting each of several partial results from these values changes nothing.
  std::function<bool(const Exprs& values)> is_neutral;

  /// The same update, on other buffers and with other terms.
  Stmt rebuild(const std::vector<Buffer>& buffers, const Exprs& indices, const Exprs& with) const;
};
std::optional<Update> match_update(const Stmt& body);

/// The operator through which the value of `store` is the stored element joined with other things.
std::optional<BinaryOp> accumulation(const Store& store);

}  // namespace tilewright::arith
