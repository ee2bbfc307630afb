// Contractions in NumPy's `einsum` notation.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/runtime/array.h"

namespace tilewright {

/// Each step takes the operands at some positions out of the list, and appends their product.
using ContractionPath = std::vector<std::vector<size_t>>;

/// A contraction of operands with certain types, shapes and strides.
struct Einsum {
  /// `order` is asked for a path if there are over two operands. With none, they go left to right.
  /// With `may_permute`, a result that sums nothing is laid out as its operands are, as in NumPy.
  Einsum(std::string_view subscripts, std::span<const DLTensor> operands,
         const std::function<ContractionPath()>& order = {}, bool may_permute = false);

  /// It takes the operands and then the result, each seen through its layout in `views`. That
  /// drops axes of extent 1, joins axes that run on, and takes diagonals.
  PrimFunc program;
  std::vector<runtime::Layout> views;
  runtime::Layout result;  // It is compact.
  /// Unless this is empty, axis `i` of what the subscripts ask for is axis `axes[i]` of `result`.
  std::vector<int64_t> axes;
};

}  // namespace tilewright
