#include "tilewright/tune/space.h"

#include <algorithm>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"

namespace tilewright {
namespace {

using rules::Group;
using rules::Member;
using rules::Stage;

/// The model is never so wrong that the search needs more of a stage's options than these.
constexpr size_t kMaxOptions = 4000;

/// The block as a member, if it is alone in a nest of plain loops.
std::optional<Member> as_member(Schedule& sch, const BlockRV& block) {
  const Loops loops = *sch.get_loops(block);
  const bool is_alone = std::ranges::all_of(loops, [&](const LoopRV& loop) {
    const For& node = sch.get(loop);
    return (node.body.as<For>() || node.body.as<Block>()) && !node.step && is_int(node.min, 0);
  });
  std::optional<rules::Nest> nest = is_alone ? rules::Nest::of(sch, block, loops) : std::nullopt;
  if (!nest) return std::nullopt;
  return Member{block, std::move(*nest)};
}

/// Sorts a function's blocks into groups.
class Grouper {
 public:
  Grouper(Schedule& sch, const Blocks& blocks, const std::vector<std::string>& constants)
      : sch_(sch), blocks_(blocks) {
    for (const Param& param : sch.func()->params) {
      if (!param.buffer) continue;
      parameters_.push_back(param.buffer);
      if (std::ranges::count(constants, std::string(param.buffer->name)) > 0)
        constants_.push_back(param.buffer);
    }
    for (const BlockRV& block : blocks) {
      std::optional<Member> member = as_member(sch, block);
      if (!member) {
        irregular.push_back(block);
        continue;
      }
      const auto is_constant = [&](const rules::Operand& input) {
        return std::ranges::count(constants_, input.buffer) > 0;
      };
      if (is_temporary(*member) && std::ranges::all_of(member->nest.inputs, is_constant))
        constants_.push_back(member->nest.output.buffer);
      (member->nest.is_reduction() ? reductions_ : pointwise).push_back(std::move(*member));
    }
    for (Member& anchor : reductions_)
      groups.push_back({.anchor = std::move(anchor), .constants = constants_});
    for (Group& group : groups) take_epilogue(group);
    for (Group& group : groups) take_producers(group);
  }

  std::vector<Group> groups;
  std::vector<Member> pointwise;
  Blocks irregular;

 private:
  bool is_temporary(const Member& member) const {
    return std::ranges::count(parameters_, member.nest.output.buffer) == 0;
  }

  bool only_feeds(const Member& producer, const Member& consumer) const {
    return is_temporary(producer) && std::ranges::all_of(blocks_, [&](const BlockRV& block) {
             const bool reads =
                 std::ranges::count(sch_.get(block).reads, producer.nest.output.buffer,
                                    &BufferRegion::buffer) > 0;
             return block.block == producer.block.block ||
                    reads == (block.block == consumer.block.block);
           });
  }

  /// Whether `consumer` reads each element of `producer`'s result once, and nothing computed later.
  bool is_epilogue(const Member& producer, const Member& consumer) const {
    const Buffer& result = producer.nest.output.buffer;
    const std::vector<rules::Operand>& inputs = consumer.nest.inputs;
    if (!only_feeds(producer, consumer) ||
        std::ranges::count(inputs, result, &rules::Operand::buffer) != 1)
      return false;
    const rules::Operand& read = *std::ranges::find(inputs, result, &rules::Operand::buffer);
    for (size_t axis = 0; axis < consumer.nest.axes.size(); ++axis) {
      if (consumer.nest.axes[axis].extent > 1 && !read.axes[axis]) return false;
    }
    Schedule trial = sch_;
    return std::ranges::all_of(
               read.indices,
               [](const Expr& index) { return index.as<Variable>() || index.as<IntImm>(); }) &&
           static_cast<bool>(trial.reverse_compute_at(consumer.block, producer.nest.axes[0].loop,
                                                      false, -1, kExtended));
  }

  void take_epilogue(Group& group) {
    const auto found = std::ranges::find_if(
        pointwise, [&](const Member& member) { return is_epilogue(group.anchor, member); });
    if (found == pointwise.end()) return;
    group.epilogue = std::move(*found);
    pointwise.erase(found);
  }

  void take_producers(Group& group) {
    std::erase_if(pointwise, [&](const Member& member) {
      if (!only_feeds(member, group.anchor)) return false;
      group.producers.push_back(member);
      return true;
    });
  }

  Schedule& sch_;
  const Blocks& blocks_;
  std::vector<Buffer> parameters_;
  std::vector<Buffer> constants_;
  std::vector<Member> reductions_;
};

/// The options for running all the blocks row by row, if the primitives allow that.
Stage as_chain(Schedule& sch, const Blocks& blocks, const Target& target) {
  std::vector<Member> members;
  for (const BlockRV& block : blocks) {
    std::optional<Member> member = as_member(sch, block);
    if (!member) return {};
    members.push_back(std::move(*member));
  }
  Stage stage = rules::row_chain(members, target);
  Schedule trial = sch;
  return !stage.empty() && trial.attempt([&] { stage[0].apply(trial); }) ? stage : Stage{};
}

Blocks blocks_of(const Group& group) {
  Blocks blocks{group.anchor.block};
  if (group.epilogue) blocks.push_back(group.epilogue->block);
  for (const Member& producer : group.producers) blocks.push_back(producer.block);
  return blocks;
}

/// Ranks the options, and ends them with one that cannot be refused.
Stage ranked(Stage stage, const Blocks& blocks, const Target& target) {
  std::ranges::stable_sort(stage, {}, &rules::Option::cycles);
  if (stage.size() > kMaxOptions) stage.resize(kMaxOptions);
  rules::Option last = rules::fallback(blocks, target);
  last.cycles = stage.empty() ? 1 : stage.back().cycles * 4;
  stage.push_back(std::move(last));
  return stage;
}

}  // namespace

Space::Space(const Module& module, const std::string& entry, const Target& target,
             const std::vector<std::string>& constants)
    : start_(module) {
  start_.work_on(entry);
  const auto* top = start_.func()->body.as<Block>();
  if (!top) return;
  const Result<BlockRV> root = start_.get_sblock(top->name);
  if (!root) return;
  rules::inline_cheap_blocks(start_, *start_.get_child_blocks(*root));
  const Blocks blocks = *start_.get_child_blocks(*root);
  if (Stage chain = as_chain(start_, blocks, target); !chain.empty()) {
    stages_.push_back(ranked(std::move(chain), blocks, target));
    return;
  }
  const Grouper grouper(start_, blocks, constants);
  for (const Group& group : grouper.groups) {
    Stage stage = rules::register_tiles(group, target);
    for (rules::Option& option : rules::lane_sums(group, target))
      stage.push_back(std::move(option));
    stages_.push_back(ranked(std::move(stage), blocks_of(group), target));
  }
  for (const Member& member : grouper.pointwise)
    stages_.push_back(ranked(rules::pointwise(member, target), {member.block}, target));
  if (!grouper.irregular.empty()) stages_.push_back(ranked({}, grouper.irregular, target));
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
