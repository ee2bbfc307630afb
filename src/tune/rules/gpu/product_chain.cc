// A product whose rows go through more blocks before they leave the registers.
#include <algorithm>
#include <cmath>
#include <map>
#include <memory>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/tiles.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/chain.h"
#include "tilewright/tune/rules/gpu/matrix_tiles.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"
#include "tilewright/tune/rules/hints.h"

namespace tilewright::rules::gpu {
namespace {

namespace lowering = tilewright::gpu;
using enum Product::Role;

/// Every extent of a matrix instruction divides this.
constexpr int64_t kUnit = 16;
/// The registers that a thread can give to fragments, and those that it needs besides.
constexpr int64_t kMostHeld = 200;
constexpr int64_t kSpareRegisters = 40;
/// A longer sum goes through a pipeline of its own, this many bytes at a time.
constexpr int64_t kWholeDepthBytes = 256;
constexpr int64_t kStepBytes = 128;
constexpr int64_t kKilobyte = 1024;

/// How a row goes through the registers.
enum class Sweep : uint8_t {
  kWhole,
  kPasses,  // A piece at a time, in as many passes as its reductions need.
  kOnline,  // The same in one pass, with `merge_online`.
};

struct Plan : MatrixPlan {
  Sweep sweep = Sweep::kWhole;
  bool has_short_maths = false;
  /// The stages of the loops outside the one that has `stages`.
  int64_t outer_stages = 1;
};

/// Whether a tile of the first product has all its terms at once.
bool is_shallow(const Product& product) {
  const Product::Index& terms = product.indices[kK];
  return terms.extent * product.factors[0].buffer->dtype.bytes() <= kWholeDepthBytes &&
         !terms.is_symbolic;
}

/// Tiles each block alike, and merges the loops over the tiles.
class Builder {
 public:
  Builder(Schedule& sch, const Chain& chain, const Plan& plan)
      : sch_(sch), chain_(chain), plan_(plan), is_swept_(plan.sweep != Sweep::kWhole) {}

  void apply() {
    list_steps();
    if (is_swept_) repeat_steps();
    // Merging puts them in this order.
    std::ranges::stable_sort(steps_, {}, &Step::time);
    for (Step& step : steps_) {
      if (step.kind != Kind::kCopy) tile(step);
    }
    const auto grid = *sch_.run<LoopRV>("merge", grids_);
    const bool is_deep = !is_shallow(chain_.first.product);
    for (const Step& step : steps_) {
      if (step.kind != Kind::kCopy) continue;
      const Step& reader =
          step_of(readers_of(sch_.get(step.block).writes[0].buffer, std::nullopt)[0]);
      const LoopRV at = step.time < 0 ? grid
                        : reader.kind == Kind::kFirst && (is_deep || !is_swept_)
                            ? reader.start
                            : reader.sweep.value_or(grid);
      *sch_.compute_at(step.block, at, false, -1, kExtended);
    }
    Loops outer = *sch_.get_loops(steps_.back().block);
    outer.erase(std::ranges::find(outer, grid.var, &LoopRV::var) + 1, outer.end());
    describe_kernel(sch_, fuse_grid(sch_, outer), plan_);
    if (plan_.has_short_maths) *sch_.annotate(grid, lowering::kShortMaths, 1);
    if (!is_deep)
      *sch_.annotate(grid, lowering::kStages, is_swept_ ? plan_.outer_stages : plan_.stages);
    for (const Step& step : steps_) {
      if (step.kind != Kind::kFirst) continue;
      *sch_.decompose_reduction(step.block, step.start);
      if (is_deep) *sch_.annotate(step.start, lowering::kStages, plan_.stages);
    }

    // This comes last, as a mask may give the loop bounds that other primitives cannot see through.
    std::map<int, LoopRV> sweeps;
    for (const auto& [time, loops] : sweeps_) {
      sweeps[time] =
          *sch_.run<LoopRV>(plan_.sweep == Sweep::kOnline ? "merge_online" : "merge", loops);
      *sch_.annotate(sweeps[time], lowering::kStages, is_deep ? plan_.outer_stages : plan_.stages);
    }
    for (const Step& step : steps_) {
      if (sch_.get(step.block).init)
        *sch_.decompose_reduction(step.block, is_swept_ ? sweeps.at(step.time) : step.start);
    }
  }

 private:
  enum class Kind : uint8_t {
    kCopy,  // To shared memory.
    kFirst,
    kAlongRow,
    kSecond,
    kAside,   // It has a value for each row, or for each element of the second product.
    kOutput,  // The same, and it writes to memory.
  };
  struct Step {
    BlockRV block;
    Kind kind;
    size_t outer = 0;  // The loops outside the one over the rows.
    std::set<int> passes;
    /// Pass p is at 2p + 1. A copy that all the passes share is at -1.
    int time = 0;
    LoopRV start;                 // The outermost loop of its sum, within a tile.
    std::optional<LoopRV> sweep;  // Its loop over the row's pieces, until that is merged.
  };

  const Step& step_of(const BlockRV& block) const {
    return *std::ranges::find(steps_, block.block,
                              [](const Step& step) { return step.block.block; });
  }

  void list_steps() {
    const auto& [rows, columns, depth] = plan_.tile;
    const Passes passes(sch_, chain_, plan_.sweep == Sweep::kOnline);
    const Product& product = chain_.first.product;
    const Normalised first = normalise(sch_, chain_.first.group, product, plan_.tile);
    for (size_t i = 0; i < 2; ++i) {
      const bool is_common = is_shallow(product) && product.factors[i].side == kM;
      steps_.push_back(
          {first.copies[i], Kind::kCopy, 0, is_common ? std::set<int>() : passes.of_first});
    }
    steps_.push_back({first.product, Kind::kFirst, product.outer.size(), passes.of_first});
    steps_.push_back({first.write_back, Kind::kAlongRow, product.outer.size(), passes.of_first});
    for (size_t i = 0; i < chain_.rows.size(); ++i) {
      const Member& member = chain_.rows[i];
      steps_.push_back({member.block, chain_.is_along_row(member) ? Kind::kAlongRow : Kind::kAside,
                        chain_.shape().size() - 2, passes.of_rows[i]});
    }
    if (!chain_.second) return;
    const Normalised second =
        normalise(sch_, chain_.second->group, chain_.second->product, {rows, kUnit, columns});
    const size_t outer = chain_.second->product.outer.size();
    const std::set<int> own{passes.of_second}, last{kMostPasses};
    steps_.push_back({second.copies[chain_.held], Kind::kAlongRow, outer, own});
    steps_.push_back({second.copies[1 - chain_.held], Kind::kCopy, 0, own});
    steps_.push_back({second.product, Kind::kSecond, outer, own});
    steps_.push_back(
        {second.write_back, chain_.closing ? Kind::kAside : Kind::kOutput, outer, last});
    if (chain_.closing)
      steps_.push_back({chain_.closing->block, Kind::kOutput, chain_.shape().size() - 2, last});
  }

  /// Gives each pass its own copy of each block that it needs.
  void repeat_steps() {
    for (size_t i = steps_.size(); i-- > 0;) {
      const Step step = steps_[i];
      const int phase = step.kind == Kind::kAside || step.kind == Kind::kOutput ? 0 : 1;
      steps_[i].time = step.passes.empty() ? -1 : 2 * *step.passes.begin() + phase;
      for (const int pass : step.passes) {
        if (pass == *step.passes.begin()) continue;
        Step again = step;
        again.time = 2 * pass + phase;
        again.block = *sch_.run<BlockRV>(
            "recompute", step.block, readers_of(sch_.get(step.block).writes[0].buffer, again.time));
        steps_.insert(steps_.begin() + static_cast<ptrdiff_t>(i) + 1, again);
      }
    }
  }

  Blocks readers_of(const Buffer& buffer, std::optional<int> time) const {
    Blocks readers;
    for (const Step& step : steps_) {
      if (time.value_or(step.time) == step.time &&
          std::ranges::count(sch_.get(step.block).reads, buffer, &BufferRegion::buffer) > 0)
        readers.push_back(step.block);
    }
    return readers;
  }

  /// Returns the loops of one tile, the rows first. `column` is the position among them of the
  /// loop along the row, if there is one.
  Loops tile_loops(const BlockRV& block, size_t outer, std::optional<size_t> column, int time) {
    Loops loops = *sch_.get_loops(block);
    Loops tile(loops.begin() + static_cast<ptrdiff_t>(outer), loops.end());
    const Loops rows = split(sch_, tile.at(0), {plan_.tile[kM]});
    tile[0] = rows[1];
    loops.resize(outer);
    grids_.push_back(fuse_runs(sch_, joined({loops, {rows[0]}})).back());
    if (!is_swept_ || !column) return tile;
    const Loops columns = split(sch_, tile.at(*column), {plan_.tile[kN]});
    tile[*column] = columns[1];
    *sch_.reorder(joined({{columns[0]}, tile}));
    sweeps_[time].push_back(columns[0]);
    return tile;
  }

  /// The block writes fragments, and what has to leave is copied from them.
  void tile(Step& step) {
    const BlockRV& block = step.block;
    Blocks copies;
    for (int i = 0; step.kind != Kind::kOutput && i < std::ssize(sch_.get(block).writes); ++i) {
      const Buffer buffer = sch_.get(block).writes[i].buffer;
      if (std::ranges::count(chain_.leaving, buffer) > 0) {
        Blocks readers = readers_of(buffer, std::nullopt);
        std::erase_if(readers, [&](const BlockRV& other) { return other.block == block.block; });
        if (readers.empty()) readers = {block};
        copies.insert(copies.begin(),
                      *sch_.cache_write(block, i, lowering::kFragmentScope, readers));
      } else {
        *sch_.set_scope(block, i, lowering::kFragmentScope);
      }
    }
    std::optional<size_t> column;
    if (step.kind < Kind::kAside) column = step.kind == Kind::kSecond ? 2 : 1;
    const Loops loops = tile_loops(block, step.outer, column, step.time);
    step.start = loops[0];
    if (is_swept_ && column) step.sweep = sweeps_[step.time].back();
    if (step.kind == Kind::kFirst) {
      const Loops k = split(sch_, loops[2], {plan_.tile[kK]});
      *sch_.reorder({k[0], loops[0], loops[1], k[1]});
      step.start = k[0];
    }
    if (sch_.get(block).init) column.reset();
    for (const BlockRV& copy : copies)
      tile_loops(copy, chain_.shape().size() - 2, column, step.time);
  }

  static constexpr int kMostPasses = 1 << 20;

  Schedule& sch_;
  const Chain& chain_;
  const Plan& plan_;
  const bool is_swept_;
  std::vector<Step> steps_;
  Loops grids_;
  std::map<int, Loops> sweeps_;  // The loops over a row's pieces, by their time.
};

double count_exps(const Nest& nest) {
  double count = 0;
  for_each<Call>(nest.value, [&](const Call& call) { count += call.op == Op::kExp ? 1 : 0; });
  return count;
}

/// As the assembler's listings show them. A division is by a row's value, so it is a product.
double instructions(const Nest& nest, bool has_short_maths) {
  const Expr rest = rewrite(nest.value, [](const Expr& expr) {
    if (const Binary* quotient = as_binary(expr, BinaryOp::kDiv)) return quotient->a * quotient->b;
    return as_call(expr, Op::kExp) ? expr.as<Call>()->args[0] : expr;
  });
  return nest.operations - count_operations(nest.value) + count_operations(rest) +
         count_exps(nest) * (has_short_maths ? 3 : 8);
}

/// The shorter exp errs by a small fraction of a 16-bit float's last place. So it is offered only
/// where the rows are rounded to that, and nothing else leaves.
bool allows_short_maths(const Chain& chain) {
  if (!chain.second || !chain.leaving.empty()) return false;
  const auto has_exp = [](const Member& member) { return count_exps(member.nest) > 0; };
  const std::optional<Member>& last = chain.closing ? chain.closing : chain.second->group.epilogue;
  return !(last && has_exp(*last)) && std::ranges::any_of(chain.rows, has_exp);
}

class Model {
 public:
  Model(const Schedule& sch, const Chain& chain, const Gpu& gpu)
      : sch_(sch), chain_(chain), first_(chain.first.product), gpu_(gpu) {
    for (const Product::Index& index : first_.outer) batch_ *= real(index.extent);
    for (const Chain::Link* link : {&chain.first, chain.second ? &*chain.second : nullptr}) {
      for (size_t i = 0; link && i < 2; ++i) {
        const Product::Factor& factor = link->product.factors[i];
        are_boxes_ &= chain.makes(factor.buffer) || is_box(link->group, link->product, factor);
      }
    }
    if (chain.second) width_ = round_up(chain.second->product.indices[kN].extent, kUnit);
  }

  /// Fills in the depth, the stages and the estimate. False if the plan does not fit, or if
  /// separate kernels would be faster.
  bool complete(Plan& plan) const {
    const Passes passes(sch_, chain_, plan.sweep != Sweep::kPasses);
    plan.tile[kK] = is_shallow(first_) ? round_up(terms_, 2 * kUnit / bytes_) : kStepBytes / bytes_;
    if (!has_registers(plan) || !add_stages(plan, std::ssize(passes.of_first))) return false;
    const double count = batch_ * tiles(first_.indices[kM].extent, plan.tile[kM]);
    const double tile = tile_cycles(plan, passes);
    plan.cycles = kLaunchCycles + std::ceil(count / gpu_.multiprocessors) * tile;
    // That estimate is a hopeful one for three kernels, which would also need two whole
    // temporaries.
    if (plan.sweep != Sweep::kWhole) return plan.cycles <= cycles_apart() * (chain_.second ? 2 : 1);
    // A few long tiles leave most of the GPU idle, which separate kernels would not.
    return 2 * count >= gpu_.multiprocessors || tile <= 8 * kLaunchCycles;
  }

 private:
  bool has_registers(const Plan& plan) const {
    const int64_t columns = plan.tile[kN], workers = plan.warps[0] * gpu_.warp_size;
    // A thread holds its share of the first result, and then half of that beside the second. In a
    // sweep, the second is there all along, and so is more of the loop's own state.
    const int64_t held = plan.sweep == Sweep::kWhole
                             ? std::max(columns / 2, columns / 4 + width_ / 2)
                             : columns / 2 + columns / 4 + width_ / 2;
    return held <= kMostHeld &&
           held + kSpareRegisters <=
               lowering::worker_registers(gpu_, workers, plan.resident, !are_boxes_);
  }

  int64_t factor_bytes(const Plan& plan, Product::Role side) const {
    return plan.tile[side] * plan.tile[kK] * bytes_;
  }

  bool add_stages(Plan& plan, int64_t passes) const {
    const bool is_swept = plan.sweep != Sweep::kWhole, is_deep = !is_shallow(first_);
    const int64_t left = factor_bytes(plan, kM), right = factor_bytes(plan, kN);
    const int64_t second = 2 * plan.tile[kN] * width_;
    plan.outer_stages = is_swept && gpu_.is_hopper() ? 2 : 1;
    const int64_t stage =
        is_deep ? passes * (left + right) : passes * right + second + (is_swept ? 0 : left);
    const int64_t room = std::min(gpu_.shared_per_block,
                                  gpu_.shared_per_multiprocessor / plan.resident - kKilobyte) -
                         kKilobyte -
                         plan.outer_stages * (is_deep    ? second
                                              : is_swept ? left
                                                         : 0);
    plan.stages = std::min<int64_t>(room / stage, gpu_.is_hopper() || is_deep ? 4
                                                  : is_swept                  ? 3
                                                                              : 1);
    const int64_t outputs = std::ssize(chain_.leaving) + (chain_.second ? 1 : 0);
    plan.output_buffers =
        room - plan.stages * stage >= outputs * plan.warps[0] * 2 * kKilobyte ? 1 : 0;
    return plan.stages >= (is_swept ? 2 : 1);
  }

  double tile_cycles(const Plan& plan, const Passes& passes) const {
    constexpr double kFetchedBytes = 40;  // In a cycle.
    constexpr double kPieceCycles = 200;  // Barriers, shuffles and the products' latency.
    const bool is_swept = plan.sweep != Sweep::kWhole;
    const double repeats = real(std::ssize(passes.of_first));
    double operations = 1;
    for (size_t i = 0; i < chain_.rows.size(); ++i) {
      if (chain_.is_along_row(chain_.rows[i]))
        operations += instructions(chain_.rows[i].nest, plan.has_short_maths) *
                      real(std::ssize(passes.of_rows[i]));
    }
    if (plan.sweep == Sweep::kOnline) operations += real(width_) / real(plan.tile[kN]);
    const double pieces = tiles(first_.indices[kN].extent, plan.tile[kN]);
    const double points = real(plan.tile[kM] * plan.tile[kN]) * pieces;
    const double products =
        product_cycles(points, 1, repeats * real(terms_ * bytes_) + real(2 * width_), gpu_);
    const double others = points / lowering::kWarpGroup * operations;
    const double fetches = repeats * pieces * tiles(terms_, plan.tile[kK]);
    const double fetching =
        (real(factor_bytes(plan, kM)) * (is_shallow(first_) ? 1 : fetches) +
         real(factor_bytes(plan, kN)) * fetches + real(2 * plan.tile[kN] * width_) * pieces) /
        kFetchedBytes;
    const int64_t groups = plan.warps[0] * plan.resident / 4;
    const double working =
        (groups > 1 ? std::max(products, others) : products + others) +
        (is_swept ? repeats * pieces * kPieceCycles * real(plan.warps[0]) / 4 / real(groups) : 0);
    return plan.stages * plan.resident > 1 ? std::max(working, fetching) + fetching / 8
                                           : working + fetching;
  }

  /// With the first product's result, and the second's factor, going through memory.
  double cycles_apart() const {
    const double points =
        batch_ * real(first_.indices[kM].extent) * real(first_.indices[kN].extent);
    const double kernels = chain_.second ? 3 : 2;
    const double bytes =
        2 * points * real(chain_.results[0]->dtype.bytes() + (chain_.second ? 2 : 0));
    return kernels * streaming_cycles(bytes / kernels, gpu_) + kernels * 2 * kMemoryLatency +
           product_cycles(points, 1, real(terms_ * bytes_ + 2 * width_), gpu_) /
               gpu_.multiprocessors;
  }

  const Schedule& sch_;
  const Chain& chain_;
  const Product& first_;
  const Gpu& gpu_;
  const int64_t bytes_ = first_.factors[0].buffer->dtype.bytes();
  const int64_t terms_ = first_.indices[kK].extent;
  double batch_ = 1;
  bool are_boxes_ = true;
  int64_t width_ = 0;  // Of the second product.
};

}  // namespace

Stage product_chain(Schedule& sch, const Blocks& blocks, const Gpu& gpu, Blocks& taken) {
  std::optional<Chain> found = Chain::of(sch, blocks, gpu);
  if (!found) return {};
  const auto chain = std::make_shared<Chain>(*std::move(found));
  taken = chain->blocks();
  const Model model(sch, *chain, gpu);
  const auto options_for = [&](Sweep sweep, int64_t columns, bool has_short_maths, Stage& stage) {
    for (const int64_t warps : {4, 8, 12}) {
      for (const int64_t resident : {1, 2, 3}) {
        Plan plan{{.tile = {kUnit * warps, columns}, .warps = {warps, 1}, .resident = resident},
                  sweep,
                  has_short_maths};
        if (!model.complete(plan)) continue;
        stage.push_back(
            {plan.cycles,
             {5, warps, resident, columns, static_cast<int64_t>(sweep), has_short_maths},
             [chain, plan](Schedule& each) { Builder(each, *chain, plan).apply(); }});
      }
    }
  };
  const Product::Index& row = chain->first.product.indices[kN];
  const bool may_be_short = allows_short_maths(*chain);
  Stage stage;
  if (!row.is_symbolic) {
    options_for(Sweep::kWhole, round_up(row.extent, kUnit), false, stage);
    if (may_be_short) options_for(Sweep::kWhole, round_up(row.extent, kUnit), true, stage);
  }
  for (const Sweep sweep : {Sweep::kPasses, Sweep::kOnline}) {
    if (sweep == Sweep::kOnline && !allows_algebra(sch.func())) continue;
    Stage swept;
    for (const int64_t columns : {32, 64, 128}) {
      if (columns < row.extent || row.is_symbolic) options_for(sweep, columns, may_be_short, swept);
    }
    if (accepts(sch, swept)) std::ranges::move(swept, std::back_inserter(stage));
  }
  return stage;
}

}  // namespace tilewright::rules::gpu
