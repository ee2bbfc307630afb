// The GPUs that a target can name.
#pragma once

#include <map>
#include <string>

#include "tilewright/support/gpu.h"

namespace tilewright {

/// `kind` is "cuda" or one of TVM's tags, and `options` are the target's.
Gpu gpu_for(const std::string& kind, const std::map<std::string, std::string>& options);

}  // namespace tilewright
