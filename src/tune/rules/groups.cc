#include "tilewright/tune/rules/groups.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/tune/rules/gpu/stages.h"

namespace tilewright::rules {
namespace {

class Grouper : public Groups {
 public:
  Grouper(Schedule& sch, const Blocks& blocks, const std::vector<std::string>& constants,
          Bodies bodies, const Band& band)
      : sch_(sch) {
    for (const Param& param : sch.func()->params) {
      if (!param.buffer) continue;
      parameters_.push_back(param.buffer);
      if (std::ranges::count(constants, std::string(param.buffer->name)) > 0 &&
          constant_size(param.buffer))
        constants_.push_back(param.buffer);
    }
    for (const BlockRV& block : blocks) {
      std::optional<Member> member = as_member(sch, block, bodies, band);
      if (!member) {
        irregular.push_back(block);
        continue;
      }
      const auto is_constant = [&](const Operand& input) {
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

 private:
  bool is_temporary(const Member& member) const {
    return std::ranges::count(parameters_, member.nest.output.buffer) == 0;
  }

  bool only_feeds(const Member& producer, const Member& consumer) const {
    Schedule trial = sch_;
    const Blocks readers = *trial.get_consumers(producer.block);
    return is_temporary(producer) && readers.size() == 1 &&
           readers[0].block == consumer.block.block;
  }

  /// Whether `consumer` reads each element of `producer`'s result once, and nothing computed later.
  bool is_epilogue(const Member& producer, const Member& consumer) const {
    const Buffer& result = producer.nest.output.buffer;
    const std::vector<Operand>& inputs = consumer.nest.inputs;
    if (!only_feeds(producer, consumer) ||
        std::ranges::count(inputs, result, &Operand::buffer) != 1)
      return false;
    const Operand& read = *std::ranges::find(inputs, result, &Operand::buffer);
    for (size_t axis = 0; axis < consumer.nest.axes.size(); ++axis) {
      if (consumer.nest.axes[axis].extent > 1 && !read.axes[axis]) return false;
    }
    Schedule trial = sch_;
    const auto is_plain = [](const Operand::Dimension& dimension) {
      return dimension.steps.empty() ||
             (dimension.steps.size() == 1 && dimension.steps[0].second == 1);
    };
    const auto wraps = [&](const Expr& index) {
      bool found = index.reads_memory();
      for_each<Binary>(index, [&](const Binary& node) {
        found |= node.op != BinaryOp::kAdd && consumer.nest.axes_in(node.a + node.b).any();
      });
      return found;
    };
    return std::ranges::all_of(read.dimensions, is_plain) &&
           std::ranges::none_of(read.indices, wraps) &&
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
  std::vector<Buffer> parameters_;
  std::vector<Buffer> constants_;
  std::vector<Member> reductions_;
};

}  // namespace

std::optional<Member> as_member(Schedule& sch, const BlockRV& block, Bodies bodies,
                                const Band& band) {
  const Loops loops = own_loops(sch, block, band);
  const bool is_alone = std::ranges::all_of(loops, [&](const LoopRV& loop) {
    const For& node = sch.get(loop);
    return (node.body.as<For>() || node.body.as<Block>()) && !node.step && is_int(node.min, 0);
  });
  std::optional<Nest> nest = is_alone ? Nest::of(sch, block, loops, bodies) : std::nullopt;
  if (!nest) return std::nullopt;
  return Member{block, std::move(*nest), band};
}

Groups sort_into_groups(Schedule& sch, const Blocks& blocks,
                        const std::vector<std::string>& constants, Bodies bodies,
                        const Band& band) {
  Grouper grouper(sch, blocks, constants, bodies, band);
  return std::move(static_cast<Groups&>(grouper));
}

Loops own_loops(Schedule& sch, const BlockRV& block, const Band& band) {
  Loops loops = *sch.get_loops(block);
  const auto shared = band ? std::ranges::find(loops, band->var, &LoopRV::var) : loops.end();
  if (shared != loops.end()) loops.erase(loops.begin(), shared + 1);
  return loops;
}

Choice best_guess(Schedule sch, const std::vector<Stage>& stages) {
  // What refuses one option tends to refuse its like, so the stride grows.
  Choice choice;
  for (const Stage& stage : stages) {
    size_t option = 0;
    while (!sch.attempt([&] { stage[option].apply(sch); }) && option + 1 < stage.size()) {
      option = std::min(option + 1 + option / 4, stage.size() - 1);
    }
    choice.push_back(option);
  }
  return choice;
}

Blocks blocks_of(const Group& group) {
  Blocks blocks{group.anchor.block};
  if (group.epilogue) blocks.push_back(group.epilogue->block);
  for (const Member& producer : group.producers) blocks.push_back(producer.block);
  return blocks;
}

Stage ranked(Stage stage, const Blocks& blocks, const Target& target) {
  std::ranges::stable_sort(stage, {}, &Option::cycles);
  if (stage.size() > kMaxOptions) stage.resize(kMaxOptions);
  Option last = target.gpu ? gpu::fallback(blocks) : fallback(blocks, target);
  last.cycles = stage.empty() ? 1 : stage.back().cycles * 4;
  stage.push_back(std::move(last));
  return stage;
}

}  // namespace tilewright::rules
