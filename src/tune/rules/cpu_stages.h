// The rules for CPUs, put together.
#pragma once

#include <string>

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {

/// Prepares the blocks inside `root`, divides them among the rules, and ranks each part's options.
std::vector<Stage> cpu_stages(Schedule& sch, const BlockRV& root, const Target& target,
                              const std::vector<std::string>& constants);

/// The same for `blocks` as they stand. Under a `band`, only the loops inside it count.
std::vector<Stage> stages_for(Schedule& sch, const Blocks& blocks, const Target& target,
                              const std::vector<std::string>& constants, const Band& band = {});

/// Runs all the blocks for one band of the result after another, so that what passes between them
/// stays in the cache and is never stored whole. It has no options if no band fits the cache.
Stage banded(const Schedule& sch, const Blocks& blocks, const Target& target,
             const std::vector<std::string>& constants);

/// The bytes of the temporaries that `blocks` write.
double temporary_bytes(const Schedule& sch, const Blocks& blocks);

}  // namespace tilewright::rules
