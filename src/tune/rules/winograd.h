// The rule for 3x3 convolutions, where the caller allows algebra.
#pragma once

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {

/// Winograd's convolution, with a band of tiles going through the transforms and the products while
/// it is in the cache. It has no options unless the weights are constants.
Stage winograd(const Schedule& sch, const Group& group, const Target& target);

}  // namespace tilewright::rules
