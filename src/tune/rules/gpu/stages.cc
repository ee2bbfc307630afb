// Decides what goes into each kernel.
#include "tilewright/tune/rules/gpu/stages.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/tune/rules/gpu/matrix_tiles.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/product.h"
#include "tilewright/tune/rules/gpu/reshaping.h"
#include "tilewright/tune/rules/gpu/steps.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright::rules::gpu {
namespace {

/// A thread does about this many operations in the time that one more element takes to move.
constexpr double kFreeOperations = 32;

std::optional<Member> member_for(Schedule& sch, const BlockRV& block) {
  return as_member(sch, block, Bodies::kAnyUpdate);
}

void append(Stage& stage, Stage more) { std::ranges::move(more, std::back_inserter(stage)); }

/// A kernel of its own would cost more than computing these again for each element that uses them.
/// Only with `into_sums` may a reduction be among the users, if it reads each element once. A
/// mere conversion goes into any reduction but a product, whose rule places it.
void inline_light_blocks(Schedule& sch, Blocks& blocks, bool into_sums) {
  std::erase_if(blocks, [&](const BlockRV& block) {
    const auto* write = sch.get(block).body.as<Store>();
    if (!write || sch.get(block).init) return false;
    Schedule trial = sch;
    const Blocks consumers = *trial.get_consumers(block);
    double reads = 0;
    for (const BlockRV& consumer : consumers) {
      const Block& reader = sch.get(consumer);
      if (reader.init) {
        const std::optional<Member> own = member_for(trial, block),
                                    sum = member_for(trial, consumer);
        if (!own || !sum || Product::of(sch, {*sum})) return false;
        const bool is_once = into_sums && sum->nest.points() <= own->nest.points();
        if (!is_once && !(write->value.as<Cast>() && write->value.as<Cast>()->value.as<Load>()))
          return false;
      }
      for_each<Load>(reader.body, [&](const Load& read) { reads += read.buffer == write->buffer; });
    }
    double operations = count_operations(write->value);
    for_each<Load>(write->value, [&](const Load&) { ++operations; });
    return reads > 0 && reads * std::max(operations, 1.0) <= kFreeOperations &&
           sch.compute_inline(block);
  });
}

/// Inlines each conversion that hides from the matrix units what a product multiplies.
void expose_factors(Schedule& sch, const Blocks& blocks, const Gpu& gpu) {
  for (const BlockRV& block : blocks) {
    Schedule trial = sch;
    const Result<Blocks> producers = trial.get_producers(block);
    if (!producers || !trial.get(block).init) continue;
    const auto is_product = [&] {
      const std::optional<Member> member = member_for(trial, block);
      return member && matrix_product(trial, {*member}, gpu);
    };
    if (is_product()) continue;
    for (const BlockRV& producer : *producers) {
      if ((*trial.get_consumers(producer)).size() == 1) (void)trial.compute_inline(producer);
    }
    if (is_product()) sch = trial;
  }
}

/// Takes out of `blocks` each product with the blocks that one kernel can do along with it.
void take_product_chains(Schedule& sch, Blocks& blocks, const Target& target,
                         std::vector<Stage>& stages) {
  for (ptrdiff_t i = 0; i < std::ssize(blocks); ++i) {
    Blocks taken;
    Stage options = product_chain(sch, {blocks.begin() + i, blocks.end()}, *target.gpu, taken);
    if (!accepts(sch, options)) continue;
    std::erase_if(blocks, [&](const BlockRV& block) {
      return std::ranges::count(taken, block.block, &BlockRV::block) > 0;
    });
    stages.push_back(ranked(std::move(options), taken, target));
    --i;
  }
}

/// Takes out of `blocks` each longest run that reduces rows and then goes over them again.
void take_chains(Schedule& sch, Blocks& blocks, const Target& target, std::vector<Stage>& stages) {
  std::vector<std::optional<Member>> members;
  for (const BlockRV& block : blocks) {
    std::optional<Member>& member = members.emplace_back(member_for(sch, block));
    if (member && Product::of(sch, {*member})) member.reset();
  }
  Blocks rest;
  for (size_t first = 0; first < blocks.size();) {
    std::vector<Member> run;
    for (size_t i = first; i < blocks.size() && members[i]; ++i) run.push_back(*members[i]);
    for (; !run.empty(); run.pop_back()) {
      const auto reduction =
          std::ranges::find_if(run, [](const Member& each) { return each.nest.is_reduction(); });
      const auto is_as_large = [&](const Member& later) {
        return later.nest.points() >= reduction->nest.points();
      };
      if (reduction == run.end() || std::none_of(reduction + 1, run.end(), is_as_large)) continue;
      Stage options = row_teams(sch, run, *target.gpu, Splits::kNo);
      std::ranges::stable_sort(options, {}, &Option::cycles);
      // A few long rows keep few blocks busy, and separate kernels can share out each sum.
      double apart = 0;
      for (const Member& member : run)
        apart += 2 * streaming_cycles(traffic(member.nest), *target.gpu);
      if (options.empty() || options[0].cycles > apart || !accepts(sch, options)) continue;
      Blocks taken;
      for (const Member& member : run) taken.push_back(member.block);
      stages.push_back(ranked(std::move(options), taken, target));
      break;
    }
    if (run.empty()) rest.push_back(blocks[first]);
    first += std::max<size_t>(run.size(), 1);
  }
  blocks = std::move(rest);
}

/// The options that need no tiles in shared memory.
Stage streaming(Schedule& sch, const Group& group, const Gpu& gpu, Splits splits) {
  Stage stage = thread_tiles(group, gpu, splits);
  std::vector<Member> members{group.anchor};
  if (group.epilogue) members.push_back(*group.epilogue);
  for (Option& option : row_teams(sch, members, gpu, splits)) {
    option.apply = [producers = blocks_of({group.anchor, {}, group.producers}),
                    apply = std::move(option.apply)](Schedule& each) {
      for (size_t i = 1; i < producers.size(); ++i) *each.compute_inline(producers[i]);
      apply(each);
    };
    stage.push_back(std::move(option));
  }
  return stage;
}

/// Makes one kernel of two where a thread can compute the window that it reads, and the model says
/// that pays. That leaves the first without options.
void fuse_stencils(const Schedule& sch, const std::vector<Group>& groups,
                   std::vector<Stage>& options, const Target& target) {
  std::vector<bool> is_fused(groups.size());
  for (size_t first = 0; first < groups.size(); ++first) {
    const Group& inner = groups[first];
    const Blocks readers = *Schedule(sch).get_consumers(inner.anchor.block);
    if (inner.epilogue || is_fused[first] || readers.size() != 1 || !is_costly(inner.anchor))
      continue;
    const size_t second =
        std::ranges::find(groups, readers[0].block,
                          [](const Group& group) { return group.anchor.block.block; }) -
        groups.begin();
    if (second == groups.size() || is_fused[second]) continue;
    Group both = groups[second];
    both.producers.insert(both.producers.begin(), inner.anchor);
    both.producers.insert(both.producers.end(), inner.producers.begin(), inner.producers.end());
    Stage stage = ranked(thread_tiles(both, *target.gpu, Splits::kNo), blocks_of(both), target);
    if (stage.size() == 1 ||
        stage[0].cycles > options[first][0].cycles + options[second][0].cycles ||
        !accepts(sch, stage))
      continue;
    options[first].clear();
    options[second] = std::move(stage);
    is_fused[first] = is_fused[second] = true;
  }
}

}  // namespace

bool is_costly(const Member& producer) {
  constexpr double kCheapOperations = 2;
  return producer.nest.is_reduction() || producer.nest.operations > kCheapOperations;
}

std::vector<Stage> stages(Schedule& sch, const BlockRV& root, const Target& target,
                          const std::vector<std::string>& constants) {
  const Gpu& gpu = *target.gpu;
  separate_phases(sch, *sch.get_child_blocks(root));
  expose_factors(sch, *sch.get_child_blocks(root), gpu);
  Blocks blocks = *sch.get_child_blocks(root);
  inline_light_blocks(sch, blocks, false);
  std::vector<Stage> all;
  take_product_chains(sch, blocks, target, all);
  align_groups(sch, blocks);
  take_chains(sch, blocks, target, all);
  inline_light_blocks(sch, blocks, true);
  Groups sorted = sort_into_groups(sch, blocks, constants, Bodies::kAnyUpdate);
  for (Group& group : sorted.groups) {
    std::erase_if(group.producers, [&](const Member& producer) {
      if (is_costly(producer)) sorted.pointwise.push_back(producer);
      return is_costly(producer);
    });
  }
  std::vector<Group>& groups = sorted.groups;
  for (const Member& member : sorted.pointwise) groups.push_back({member});
  std::vector<Stage> options;
  for (const Group& group : groups) {
    Stage stage = streaming(sch, group, gpu, Splits::kYes);
    append(stage, shared_tiles(sch, group, gpu));
    append(stage, matrix_tiles(sch, group, gpu));
    options.push_back(ranked(std::move(stage), blocks_of(group), target));
  }
  fuse_stencils(sch, groups, options, target);
  for (Stage& stage : options) {
    if (!stage.empty()) all.push_back(std::move(stage));
  }
  if (!sorted.irregular.empty()) all.push_back(ranked({}, sorted.irregular, target));
  return all;
}

void schedule_alone(Schedule& sch, const BlockRV& block, const std::optional<BlockRV>& last,
                    const Gpu& gpu) {
  const std::optional<Member> anchor = member_for(sch, block);
  const std::optional<Member> epilogue = last ? member_for(sch, *last) : std::nullopt;
  if (!anchor || (last && !epilogue)) decline("it is not in a plain nest");
  Stage stage = anchor->nest.is_reduction() ? streaming(sch, {*anchor, epilogue}, gpu, Splits::kNo)
                                            : thread_tiles({*anchor}, gpu, Splits::kNo);
  std::ranges::stable_sort(stage, {}, &Option::cycles);
  for (size_t i = 0; i < stage.size(); i += 1 + i) {
    if (sch.attempt([&] { stage[i].apply(sch); })) return;
  }
  decline("no rule can schedule it");
}

Option fallback(const Blocks& blocks) {
  const auto bind_some = [](Schedule& sch, const Loops& loops) {
    constexpr int64_t kThreads = 128;
    for (auto first = loops.begin(); first != loops.end(); ++first) {
      for (auto last = loops.end(); last != first; --last) {
        const auto steps = [&] {
          const LoopRV all = fuse(sch, {first, last});
          const int64_t extent = as_int(sch.get(all).extent).value_or(kThreads);
          if (extent <= 1) decline("there is nothing to share");
          const Loops parts = split(sch, all, {std::min(extent, kThreads)});
          bind(sch, parts[0], "blockIdx.x");
          bind(sch, parts[1], "threadIdx.x");
        };
        if (sch.attempt(steps)) return;
      }
    }
  };
  return {.apply = [=](Schedule& sch) {
    for (const BlockRV& block : blocks) {
      const Loops loops = *sch.get_loops(block);
      const auto is_bound = [&](const LoopRV& loop) {
        bool found = false;
        for_each<For>(*sch.path(loop).back(),
                      [&](const For& inner) { found |= inner.kind == LoopKind::kThreadBinding; });
        return found;
      };
      if (!loops.empty() && !is_bound(loops[0])) bind_some(sch, loops);
    }
  }};
}

}  // namespace tilewright::rules::gpu
