// A function from one tuple of indices to another, such as `(i, j) -> (j // 64, i, j % 64)`.
#pragma once

#include <memory>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright {

struct IndexMap {
  std::vector<Var> inputs;
  std::vector<Expr> outputs;
  /// The user's own inverse, for a map whose inverse cannot be derived. May be null.
  std::shared_ptr<const IndexMap> given_inverse;

  /// The map that `f` computes from a vector of `rank` indices.
  template <class F>
  static IndexMap from(size_t rank, const F& f, DType dtype = kInt32) {
    IndexMap map;
    for (size_t i = 0; i < rank; ++i) map.inputs.emplace_back("i" + std::to_string(i), dtype);
    map.outputs = f(std::vector<Expr>(map.inputs.begin(), map.inputs.end()));
    return map;
  }

  /// The outputs at `indices`, not simplified. They take the indices' type.
  std::vector<Expr> operator()(const std::vector<Expr>& indices) const;
  std::vector<Expr> map_indices(const std::vector<Expr>& indices) const;
  /// The least box that holds the image of a box. A digit `x % n` counts as taking all `n` values.
  std::vector<Range> map_ranges(const std::vector<Range>& ranges) const;
  std::vector<Expr> map_shape(const std::vector<Expr>& shape) const;

  /// The inverse on `ranges`. It fails unless the map is one to one and fills `map_ranges`.
  IndexMap inverse(const std::vector<Range>& ranges) const;
  /// The inverse on `ranges`, and a condition on its inputs that holds just at the points of
  /// `map_ranges` that nothing maps to. It fails unless the map is one to one.
  std::pair<IndexMap, Expr> padded_inverse(const std::vector<Range>& ranges) const;

  bool is_equivalent_to(const IndexMap& other) const;
  /// Such as "lambda i, j: (j, i,)". With `as_ranges`, the outputs are written in pairs.
  std::string python(bool as_ranges = false) const;
};

}  // namespace tilewright
