// Fuses a whole program, by running it band by band of its result.
#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/cpu_stages.h"
#include "tilewright/tune/rules/groups.h"

namespace tilewright::rules {
namespace {

/// The options for one size of band combine the best few of each of its stages.
constexpr double kCombinations = 1000;
/// Fewer bands than this for each thread would leave their shares uneven.
constexpr int64_t kBandsPerThread = 2;

/// Row-wise reductions like to take this many rows at once.
constexpr int64_t kRowsTogether = 4;

/// A band has one step of each of the result's loops before `axis`, and `steps` of that one.
struct Cut {
  size_t axis;
  int64_t steps;
  friend auto operator<=>(const Cut&, const Cut&) = default;
};

/// The largest band whose temporaries take about `room` bytes.
std::optional<Cut> cut_for(const Nest& last, double bytes, double room, int threads) {
  const size_t spatial =
      std::ranges::find(last.axes, true, &Axis::is_reduction) - last.axes.begin();
  int64_t outer = 1;
  for (size_t axis = 0; axis < std::max<size_t>(spatial, 2) - 1 && axis < spatial; ++axis) {
    const int64_t extent = last.axes[axis].extent;
    const double needed = std::max(bytes / room, static_cast<double>(kBandsPerThread * threads)) /
                          static_cast<double>(outer);
    if (needed > static_cast<double>(extent)) {
      outer *= extent;
      continue;
    }
    const auto least = static_cast<int64_t>(std::ceil(needed));
    for (int64_t count = least; count < 2 * least && !last.axes[axis].is_symbolic; ++count) {
      if (extent % count == 0 && count * outer % threads == 0) return Cut{axis, extent / count};
    }
    const int64_t steps = ceil_div(extent, outer % threads == 0 ? least : round_up(least, threads));
    return Cut{axis, steps < kRowsTogether * 8 ? steps : round_up(steps, kRowsTogether)};
  }
  return std::nullopt;
}

struct Banding {
  Schedule sch;
  Loops outer;
  std::vector<Stage> stages;
  std::vector<double> repeats;  // How often a thread runs each stage.
};

/// Throws a refusal if some block cannot go into the bands.
Banding make_bands(Schedule sch, const Blocks& blocks, const Nest& last, const Cut& cut,
                   const Target& target, const std::vector<std::string>& constants) {
  Loops outer;
  for (size_t axis = 0; axis < cut.axis; ++axis) outer.push_back(last.axes[axis].loop);
  outer.push_back((*sch.split(last.axes[cut.axis].loop, {std::nullopt, cut.steps}))[0]);
  double count = 1;
  VarSet position;
  for (const LoopRV& loop : outer) {
    count *= static_cast<double>(
        typical_extent(sch.func(), sch.get(loop).extent, ceil_div(kNominalExtent, cut.steps)));
    position.insert(loop.var);
  }
  // A block that every band needs all of is computed once, ahead of them.
  Blocks inside{blocks.back()};
  Blocks ahead;
  for (size_t i = blocks.size() - 1; i-- > 0;) {
    Schedule trial = sch;
    const auto moves = [&](const IterVar& iter) { return uses_any(iter.binding, position); };
    const bool is_moved = trial.compute_at(blocks[i], outer.back(), false, -1, kExtended) &&
                          std::ranges::any_of(trial.get(blocks[i]).iters, moves);
    if (is_moved) sch = trial;
    Blocks& side = is_moved ? inside : ahead;
    side.insert(side.begin(), blocks[i]);
  }
  Target alone = target;
  alone.threads = 1;
  Banding banding{sch, outer};
  if (temporary_bytes(sch, ahead) > temporary_bytes(sch, inside)) return banding;
  banding.stages = stages_for(banding.sch, ahead, target, constants);
  banding.repeats.assign(banding.stages.size(), 1);
  std::ranges::move(stages_for(banding.sch, inside, alone, constants, outer.back()),
                    std::back_inserter(banding.stages));
  banding.repeats.resize(banding.stages.size(), std::ceil(count / target.threads));
  return banding;
}

void add_options(const std::shared_ptr<const Banding>& banding, const Cut& cut, double fixed_cycles,
                 int threads, Stage& options) {
  const std::vector<Stage>& stages = banding->stages;
  const Choice best = best_guess(banding->sch, stages);
  const auto each = static_cast<size_t>(
      std::max(std::pow(kCombinations, 1 / static_cast<double>(stages.size())), 1.0));
  for (Choice choice = best;;) {
    Option option{fixed_cycles, {static_cast<int64_t>(cut.axis << 32) + cut.steps}};
    for (size_t i = 0; i < stages.size(); ++i) {
      option.cycles += stages[i][choice[i]].cycles * banding->repeats[i];
      option.knobs.push_back(static_cast<int64_t>(choice[i]));
    }
    option.apply = [banding, choice, threads](Schedule& sch) {
      sch = banding->sch;
      for (size_t i = 0; i < choice.size(); ++i) banding->stages[i][choice[i]].apply(sch);
      mark_parallel(sch, banding->outer, threads);
    };
    options.push_back(std::move(option));
    size_t i = 0;
    for (; i < stages.size() && ++choice[i] >= std::min(best[i] + each, stages[i].size() - 1); ++i)
      choice[i] = best[i];
    if (i == stages.size()) return;
  }
}

}  // namespace

double temporary_bytes(const Schedule& sch, const Blocks& blocks) {
  double total = 0;
  for (const BlockRV& block : blocks) {
    for (const BufferRegion& written : sch.get(block).writes) {
      if (std::ranges::count(sch.func()->params, written.buffer, &Param::buffer) > 0) continue;
      auto bytes = static_cast<double>(written.buffer->dtype.bytes());
      for (const Expr& extent : written.buffer->shape)
        bytes *= static_cast<double>(typical_extent(sch.func(), extent));
      total += bytes;
    }
  }
  return total;
}

Stage banded(const Schedule& sch, const Blocks& blocks, const Target& target,
             const std::vector<std::string>& constants) {
  Schedule trial = sch;
  const auto is_regular = [&](const BlockRV& block) {
    return as_member(trial, block, Bodies::kAnyUpdate).has_value();
  };
  if (!std::ranges::all_of(blocks, is_regular)) return {};
  const Nest last = as_member(trial, blocks.back(), Bodies::kAnyUpdate)->nest;
  const double bytes = temporary_bytes(sch, blocks);
  std::set<Cut> cuts;
  for (const double share : {1.0, 0.5, 0.125}) {
    if (const auto cut =
            cut_for(last, bytes, share * static_cast<double>(target.l2_bytes), target.threads))
      cuts.insert(*cut);
  }
  Stage options;
  for (const Cut& cut : cuts) {
    std::shared_ptr<const Banding> banding;
    const auto make = [&] {
      banding = std::make_shared<Banding>(make_bands(trial, blocks, last, cut, target, constants));
    };
    if (Schedule(trial).attempt(make) && !banding->stages.empty()) {
      const double each = bytes / target.threads;
      const bool spills =
          4 * each > 3 * banding->repeats.back() * static_cast<double>(target.l2_bytes);
      add_options(banding, cut, kDispatchCycles + each / (spills ? kL3Bandwidth : kL2Bandwidth),
                  target.threads, options);
    }
  }
  return options;
}

}  // namespace tilewright::rules
