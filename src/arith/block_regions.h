// Infers the regions that a block declares.
#pragma once

#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright::arith {

struct BlockRegions {
  std::vector<BufferRegion> reads;
  std::vector<BufferRegion> writes;
};

/// One region for each buffer, in order of first use, in terms of the block's axes and of what is
/// outside it. A nested block counts for what it declares, and a view for its source.
///
/// The block's own allocations are left out. So are the reads of a buffer that a block with an
/// init writes. A view or an element whose address is taken counts as its whole buffer.
BlockRegions infer_regions(const Block& block);

/// `block` with the inferred regions in place of its own.
Block with_inferred_regions(Block block);

}  // namespace tilewright::arith
