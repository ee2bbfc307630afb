// Properties of a block that explain many refusals. They are found afresh, and never stored.
#pragma once

#include "tilewright/schedule/schedule.h"

namespace tilewright {

/// Each is false unless it is proved.
struct BlockFacts {
  /// Its axes tell apart the iterations of the loops that feed them.
  bool affine_binding;
  /// Its producers write all that it reads of their buffers, within the loops that they share.
  bool region_cover;
  /// That holds for each block directly inside it, and none overwrites what an earlier one read.
  bool stage_pipeline;

  bool operator==(const BlockFacts&) const = default;
};

BlockFacts facts_of(const Schedule& schedule, const BlockRV& block);

}  // namespace tilewright
