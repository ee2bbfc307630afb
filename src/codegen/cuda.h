// CUDA source for the kernels of a lowered function.
#pragma once

#include "tilewright/lower/lower.h"
#include "tilewright/runtime/device_code.h"

namespace tilewright {

/// The source includes no header, and the binary is left empty.
runtime::DeviceCode generate_cuda(const Lowered& lowered, const Gpu& gpu);

}  // namespace tilewright
