// Divides a function's blocks among the rules.
#pragma once

#include <string>

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {

/// The model is never so wrong that the search needs more of a stage's options than these.
inline constexpr size_t kMaxOptions = 4000;

/// The block as a member, if it is alone in a nest of plain loops.
std::optional<Member> as_member(Schedule& sch, const BlockRV& block,
                                Bodies bodies = Bodies::kOneStore, const Band& band = {});

struct Groups {
  std::vector<Group> groups;  // One for each reduction.
  std::vector<Member> pointwise;
  Blocks irregular;
};
Groups sort_into_groups(Schedule& sch, const Blocks& blocks,
                        const std::vector<std::string>& constants,
                        Bodies bodies = Bodies::kOneStore, const Band& band = {});

Blocks blocks_of(const Group& group);

/// Ranks the options, and ends them with one that cannot be refused.
Stage ranked(Stage stage, const Blocks& blocks, const Target& target);

}  // namespace tilewright::rules
