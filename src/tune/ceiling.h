// The most that a machine can compute.
#pragma once

#include "tilewright/codegen/target.h"

namespace tilewright {

/// Float32 operations a second, from independent chains of multiply-adds on all the target's
/// threads. It takes about `seconds` to measure.
double measure_peak_flops(const Target& target = Target::host(), double seconds = 0.2);

}  // namespace tilewright
