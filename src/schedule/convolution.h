// Recognises a 3x3 convolution of stride 1 from what its block reads.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tilewright/arith/analyzer.h"

namespace tilewright::schedule {

/// A block that adds `data * weight` to an element of its result. Axes are given by their positions
/// in the block.
struct Convolution {
  static constexpr int64_t kTaps = 3;

  /// A spatial axis and a reduction axis that the data sees only as their sum.
  struct Window {
    size_t axis;
    size_t tap;
  };
  std::array<Window, 2> windows;
  std::vector<size_t> filters;   // The spatial axes that only the weight sees.
  std::vector<size_t> batch;     // The other spatial axes.
  std::vector<size_t> channels;  // The other reduction axes.
  /// In `data`, a window's axis stands for that sum. A tap that ran backwards is turned round.
  Expr data;
  Expr weight;

  /// `analyzer` knows what is round the block. The windows' axes must have constant extents.
  static std::optional<Convolution> of(arith::Analyzer& analyzer, const Block& block);
};

}  // namespace tilewright::schedule
