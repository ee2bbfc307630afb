#include "tilewright/tune/space.h"

#include <algorithm>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/plain_loops.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright {
namespace {

using rules::Group;
using rules::Member;
using rules::ranked;
using rules::Stage;

/// The options for running all the blocks row by row, if the primitives allow that.
Stage as_chain(Schedule& sch, const Blocks& blocks, const Target& target) {
  std::vector<Member> members;
  for (const BlockRV& block : blocks) {
    std::optional<Member> member = rules::as_member(sch, block);
    if (!member) return {};
    members.push_back(std::move(*member));
  }
  Stage stage = rules::row_chain(members, target);
  Schedule trial = sch;
  return !stage.empty() && trial.attempt([&] { stage[0].apply(trial); }) ? stage : Stage{};
}

}  // namespace

Space::Space(const Module& module, const std::string& entry, const Target& target,
             const std::vector<std::string>& constants)
    : start_(module) {
  start_.work_on(entry);
  if (schedule::has_plain_loops(start_.func())) *start_.run("make_blocks");
  const auto* top = start_.func()->body.as<Block>();
  if (!top) return;
  const Result<BlockRV> root = start_.get_sblock(top->name);
  if (!root) return;
  rules::inline_cheap_blocks(start_, *start_.get_child_blocks(*root));
  if (target.gpu) {
    stages_ = rules::gpu::stages(start_, *root, target, constants);
    return;
  }
  const Blocks blocks = *start_.get_child_blocks(*root);
  if (Stage chain = as_chain(start_, blocks, target); !chain.empty()) {
    stages_.push_back(ranked(std::move(chain), blocks, target));
    return;
  }
  const rules::Groups sorted = rules::sort_into_groups(start_, blocks, constants);
  for (const Group& group : sorted.groups) {
    Stage stage = rules::register_tiles(group, target);
    for (rules::Option& option : rules::lane_sums(group, target))
      stage.push_back(std::move(option));
    stages_.push_back(ranked(std::move(stage), rules::blocks_of(group), target));
  }
  for (const Member& member : sorted.pointwise)
    stages_.push_back(ranked(rules::pointwise(member, target), {member.block}, target));
  if (!sorted.irregular.empty()) stages_.push_back(ranked({}, sorted.irregular, target));
}

Result<Schedule> Space::build(const Choice& choice) const {
  Schedule sch = start_;
  const Result<> outcome = sch.attempt([&] {
    for (size_t i = 0; i < stages_.size(); ++i) stages_[i][choice[i]].apply(sch);
  });
  if (!outcome) return outcome.refusal();
  return sch;
}

Choice Space::best_guess() const {
  // What refuses one option tends to refuse its like, so the stride grows.
  Schedule sch = start_;
  Choice choice;
  for (const Stage& stage : stages_) {
    size_t option = 0;
    while (!sch.attempt([&] { stage[option].apply(sch); }) && option + 1 < stage.size()) {
      option = std::min(option + 1 + option / 4, stage.size() - 1);
    }
    choice.push_back(option);
  }
  return choice;
}

bool is_scheduled(const PrimFunc& func) {
  bool found = false;
  for_each<For>(func->body, [&](const For& loop) { found |= loop.kind != LoopKind::kSerial; });
  return found;
}

}  // namespace tilewright
