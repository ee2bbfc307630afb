// Random steps for a schedule.
#pragma once

#include <map>
#include <string_view>

#include "tilewright/schedule/schedule.h"

namespace tilewright::random {

struct Tally {
  int64_t tried = 0;
  int64_t accepted = 0;
};
using Tallies = std::map<std::string_view, Tally>;

/// Registers the intrinsics that the steps tensorize with. Call it once, first.
void register_intrinsics();

/// Draws a primitive, and arguments for it until it accepts some or a few draws have failed. Any
/// error but a refusal is thrown, and so is a refusal that changed the schedule.
void random_step(Schedule& sch, uint64_t seed, bool is_for_gpu, Tallies& tallies);

}  // namespace tilewright::random
