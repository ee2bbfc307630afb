// The two kinds of device, between which `device.cc` chooses.
#pragma once

#include "tilewright/runtime/cuda/device.h"

namespace tilewright::runtime::cuda {

std::unique_ptr<Device> open_simulator();
std::unique_ptr<Device> open_real_device(int ordinal);

}  // namespace tilewright::runtime::cuda
