// Rewrites that bring blocks into the forms that the rules do well.
#pragma once

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules::gpu {

/// Where a sum passes over the zeros between a spread-out input's elements, as a transposed
/// convolution does, each phase of the output becomes a dense sum of its own.
void separate_phases(Schedule& sch, const Blocks& blocks);

/// Splits each loop of a map by which it reads a reduction's result in groups, as group norm does,
/// so that its rows are the reduction's.
void align_groups(Schedule& sch, const Blocks& blocks);

}  // namespace tilewright::rules::gpu
