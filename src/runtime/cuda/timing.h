// Times device code with events round CUDA graphs, so that no launch's cost on the host is counted.
#pragma once

#include "tilewright/runtime/timing.h"

namespace tilewright::runtime::cuda {

/// As `time_in_turn`. Each call finds its arguments in memory, not in the L2 cache: the calls take
/// turns on copies of them, and where those would all fit, the cache is flushed between rounds.
std::vector<Timing> time_on_device(std::span<const Executable> executables,
                                   std::span<const Argument> arguments, double seconds,
                                   double give_up);

}  // namespace tilewright::runtime::cuda
