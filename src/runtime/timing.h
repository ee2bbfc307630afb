// Times compiled code.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "tilewright/runtime/executable.h"

namespace tilewright::runtime {

/// Seconds for one call.
struct Timing {
  double median = std::numeric_limits<double>::infinity();
  double best = std::numeric_limits<double>::infinity();
  int64_t calls = 0;
};

/// Calls the executables in turn, for about `seconds` each, and at least once after a call that
/// warms them up. If that call alone takes over `give_up` seconds, it is the only one.
std::vector<Timing> time_in_turn(std::span<const Executable> executables,
                                 std::span<const Argument> arguments, double seconds,
                                 double give_up = std::numeric_limits<double>::infinity());

}  // namespace tilewright::runtime
