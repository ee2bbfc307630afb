// Finds where an intrinsic fits in a block, and tiles the block's loops for `tensorize`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilewright/schedule/schedule.h"

namespace tilewright {

struct LoopMapping {
  /// For each loop of the description, outermost first: that loop, and the one that stands for it.
  std::vector<std::pair<Stmt, Var>> loops;
  /// For each axis of the block, what `pad_einsum` must round it up to. Empty if all of them fit.
  std::vector<int64_t> padding;
};

/// Pairs the description's axes with the block's innermost ones of the same kind. Nothing if one
/// has no loop of its own, or if its extent is no multiple of the description's and may not be
/// padded. What the block computes is not compared: `tensorize` does that.
std::optional<LoopMapping> map_loops(const Schedule& schedule, const BlockRV& block,
                                     const PrimFunc& description, bool allow_padding = false);

/// The maps for `transform_block_layout` that fuse the block's axes into the description's. An axis
/// goes to one of the same kind that indexes the same operands, and the others stay outermost. None
/// if the block computes something else.
std::vector<IndexMap> map_axes(const Schedule& schedule, const BlockRV& block,
                               const PrimFunc& description);

/// Pads, splits and reorders until the innermost loops are the intrinsic's, and returns the first
/// of those. If they do not fit, it returns nothing and changes nothing.
std::optional<LoopRV> tile_for_intrinsic(Schedule& schedule, const BlockRV& block,
                                         const std::string& intrinsic, bool allow_padding = false);

}  // namespace tilewright
