// The loops are, from the outside in:
//
//   tasks:    the groups of filters and the bands of tiles, in parallel
//   a task:   the transform of the band's data, and then the group's panels of filters
//   a panel:  a matrix product for each point of the square, in register tiles, and then the
//             transform back, with the epilogue
#include "tilewright/tune/rules/winograd.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "tilewright/ir/build.h"
#include "tilewright/schedule/convolution.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/hints.h"

namespace tilewright::rules {
namespace {

using schedule::Convolution;

constexpr int64_t kMaxVectors = 4;
constexpr int64_t kMaxRows = 14;
constexpr int64_t kLineBytes = 64;

/// A convolution, and what the rule has worked out about it.
struct Problem {
  Group group;
  Target target;
  /// Positions among the spatial axes, which are the block's loops once it is rewritten.
  std::vector<size_t> batch;
  std::array<size_t, 2> windows{};
  size_t filter = 0;

  int64_t images = 1;
  std::array<int64_t, 2> size{};
  int64_t channels = 1;
  int64_t filters = 1;
  int64_t lanes = 1;
  int64_t bytes = 1;  // Of one element.
  /// Whether the channels of the data, and the filters of the result, lie side by side.
  bool data_is_dense = true;
  bool result_is_dense = true;

  int64_t tiles(int64_t tile) const {
    return images * ceil_div(size[0], tile) * ceil_div(size[1], tile);
  }
};

struct Plan {
  int64_t tile;
  int64_t rows;  // The register tile has this many tiles, by `vectors` of filters.
  int64_t vectors;
  int64_t band;      // In tiles.
  int64_t panels;    // In a group of filters.
  bool stores_data;  // Whether all the data is first copied, padded and with its channels last.
  int threads;
};

int64_t groups_of(const Problem& problem, const Plan& plan) {
  return ceil_div(problem.filters, plan.panels * plan.vectors * problem.lanes);
}

bool is_constant(const Group& group, const Expr& value) {
  bool is_known = true;
  for_each<Load>(value, [&](const Load& read) {
    is_known = is_known && std::ranges::count(group.constants, read.buffer) > 0;
  });
  return is_known;
}

std::optional<Problem> problem_of(const Schedule& sch, const Group& group, const Target& target) {
  const Block& block = sch.get(group.anchor.block);
  const Nest& nest = group.anchor.nest;
  const DType dtype = nest.output.buffer->dtype;
  arith::Analyzer analyzer(sch.func());
  const std::optional<Convolution> found = Convolution::of(analyzer, block);
  if (!found || found->filters.size() != 1 || found->channels.empty() || group.anchor.band ||
      (dtype != kFloat32 && dtype != kFloat64) || !is_constant(group, found->weight))
    return std::nullopt;
  const auto loops_of = [&](size_t axis) { return nest.axes_in(block.iters[axis].binding); };
  const auto is_dense = [&](const Operand& operand, size_t axis) {
    const std::optional<size_t> along = nest.dense_axis(operand);
    return along && loops_of(axis)[*along];
  };
  const auto extent = [&](size_t axis) {
    return typical_extent(sch.func(), block.iters[axis].domain.extent);
  };
  const auto position = [&](size_t axis) -> size_t {
    return std::ranges::count(std::span(block.iters).first(axis), IterKind::kSpatial,
                              &IterVar::kind);
  };

  Problem problem{group, target};
  for (const size_t axis : found->batch) {
    problem.batch.push_back(position(axis));
    problem.images *= extent(axis);
  }
  for (size_t i = 0; i < 2; ++i) {
    problem.windows[i] = position(found->windows[i].axis);
    problem.size[i] = extent(found->windows[i].axis);
  }
  for (const size_t axis : found->channels) problem.channels *= extent(axis);
  problem.filter = position(found->filters[0]);
  problem.filters = extent(found->filters[0]);
  problem.lanes = nest.lanes(target.vector_bits);
  problem.bytes = dtype.bytes();
  problem.result_is_dense = is_dense(nest.output, found->filters[0]);
  for (const Operand& input : nest.inputs) {
    if ((input.axes & loops_of(found->windows[0].axis)).any())
      problem.data_is_dense &= is_dense(input, found->channels.back());
  }
  return problem;
}

double real(int64_t value) { return static_cast<double>(value); }

/// The time of the thread that has most to do.
class Estimate {
 public:
  Estimate(const Problem& problem, const Plan& plan)
      : problem_(problem),
        plan_(plan),
        points_(real((plan.tile + 2) * (plan.tile + 2))),
        channels_(real(problem.channels)),
        element_(real(problem.bytes)),
        width_(real(plan.vectors * problem.lanes)),
        filters_(
            real(std::min(plan.panels * plan.vectors, ceil_div(problem.filters, problem.lanes)) *
                 problem.lanes)),
        panels_(std::ceil(filters_ / width_)),
        band_bytes_(points_ * real(plan.band) * (channels_ + width_) * element_) {
    const int64_t all = problem.tiles(plan.tile);
    const int64_t bands = ceil_div(all, plan.band);
    const int64_t tasks = ceil_div(bands * groups_of(problem, plan), plan.threads);
    tasks_ = real(tasks);
    tiles_ = real(tasks / bands * all + tasks % bands * plan.band);
  }

  double cycles() const {
    constexpr double kExposed =
        0.3;  // The share of the smaller cost that the larger does not hide.
    // The largest tile has five times the error of the next, so it has to be clearly faster.
    const double handicap = plan_.tile == 6 ? 1.05 : 1;
    const double products = product_cycles();
    const double moving = moving_cycles();
    return handicap * (std::max(products, moving) + kExposed * std::min(products, moving) +
                       transform_cycles() + (plan_.threads > 1 ? kDispatchCycles : 0));
  }

 private:
  /// For a working set of this size.
  double bandwidth(double bytes) const {
    const double missing = std::clamp(2 * bytes / real(problem_.target.l2_bytes) - 1.2, 0.0, 1.0);
    return 1 / (missing / kL3Bandwidth + (1 - missing) / kL2Bandwidth);
  }

  double product_cycles() const {
    constexpr double kLoads = 2;    // In a cycle.
    constexpr double kLatency = 4;  // Of a multiply-add.
    constexpr double kTileCycles = 16;
    const double vectors = filters_ / real(problem_.lanes) / panels_;
    const auto register_tile = [&](int64_t rows) {
      const double sums = real(rows) * vectors;
      const double loads = real(rows) + vectors;
      const double step =
          std::max({sums / problem_.target.vector_pipes(), loads / kLoads, kLatency});
      return rows == 0 ? 0 : channels_ * (step + 0.05 * loads) + sums + kTileCycles;
    };
    const double band = real(plan_.band / plan_.rows) * register_tile(plan_.rows) +
                        register_tile(plan_.band % plan_.rows);
    return band * tiles_ / real(plan_.band) * points_ * panels_;
  }

  /// Each task streams its weights, and reads its transformed data once for each panel.
  double moving_cycles() const {
    const double weights = points_ * channels_ * filters_ * element_;
    const bool panel_stays = 2 * channels_ * width_ * element_ <= real(problem_.target.l1_bytes);
    const double rereads = panel_stays ? 0 : real(ceil_div(plan_.band, plan_.rows) - 1);
    return tasks_ * weights * (1 / bandwidth(weights + band_bytes_) + rereads / kL2Bandwidth) +
           tiles_ * points_ * channels_ * element_ * panels_ / bandwidth(band_bytes_);
  }

  double transform_cycles() const {
    constexpr double kSharedLineCycles = 50;
    const double lanes = real(problem_.lanes);
    const double pixels = real(plan_.tile * plan_.tile);
    // For one vector of one tile. Larger tiles spill registers.
    const double transform =
        points_ * (real(plan_.tile) / 4 + lanes * element_ / bandwidth(band_bytes_)) +
        pixels * lanes * element_ / kL3Bandwidth;
    const std::optional<Member>& epilogue = problem_.group.epilogue;
    const double finishing =
        (problem_.result_is_dense ? 1 : lanes / 2) +
        (epilogue ? epilogue->nest.operations / problem_.target.vector_pipes() : 0);
    double cycles = tiles_ * (std::ceil(channels_ / lanes) * transform +
                              filters_ / lanes * (transform + pixels * finishing));
    if (plan_.stores_data) {
      const double data = real(problem_.tiles(plan_.tile)) * pixels * channels_ * element_;
      cycles += kDispatchCycles + 2 * data / plan_.threads / kL3Bandwidth;
    }
    // Callers' arrays seldom start at a line, so groups of filters share one at every pixel.
    if (problem_.result_is_dense && groups_of(problem_, plan_) > 1)
      cycles += tiles_ * pixels * kSharedLineCycles;
    return cycles;
  }

  const Problem& problem_;
  const Plan& plan_;
  double points_;  // Of a transformed square.
  double channels_;
  double element_;
  double width_;    // Of a panel.
  double filters_;  // In a group.
  double panels_;
  double band_bytes_;
  double tasks_ = 0;
  double tiles_ = 0;
};

class Applier {
 public:
  Applier(Schedule& sch, const Problem& problem, const Plan& plan)
      : sch_(sch), problem_(problem), plan_(plan), block_(problem.group.anchor.block) {}

  void apply() {
    const Blocks stages = *sch_.run<Blocks>("winograd", block_, plan_.tile);
    enum : uint8_t {
      kTaps,
      kHalfWeights,
      kWeights,
      kPadded,
      kPatches,
      kHalfData,
      kData,
      kProducts,
      kHalfSums,
      kSums
    };
    const std::optional<Member>& epilogue = problem_.group.epilogue;
    if (epilogue && !sch_.reverse_compute_inline(epilogue->block))
      schedule_pointwise(sch_, *epilogue, problem_.target);
    for (const Member& producer : problem_.group.producers) {
      if (!sch_.compute_inline(producer.block)) schedule_pointwise(sch_, producer, problem_.target);
    }

    const Loops result = tile_result();
    const auto& [group, band, panel, vector] = std::tie(result[0], result[1], result[2], result[3]);
    square_at(stages[kSums], vector, Order::kRows);
    square_at(stages[kHalfSums], vector, Order::kColumns);
    const BlockRV writer = *sch_.cache_write(stages[kProducts], 0, "local");
    *sch_.compute_at(writer, panel, true, -1, kExtended);
    *sch_.compute_at(stages[kProducts], panel, true, -1, kExtended);
    *sch_.compute_at(stages[kData], band, true, -1, kExtended);
    tile_products(stages[kProducts], writer, panel);
    stagger(writer);

    const Loops data = loops_inside(sch_, stages[kData], band);
    const Loops channels = *sch_.split(data[3], {std::nullopt, problem_.lanes});
    *sch_.reorder({data[2], channels[0], data[0], data[1], channels[1]});
    flatten({data[0], data[1], channels[1]});
    // The first half of the transform goes a column at a time, so that few of its inputs are live.
    square_at(stages[kPatches], square_at(stages[kHalfData], channels[0], Order::kColumns),
              Order::kRows);
    if (plan_.stores_data) {
      schedule_pointwise(sch_, stages[kPadded], *sch_.get_loops(stages[kPadded]), problem_.target,
                         plan_.threads);
    } else {
      *sch_.compute_inline(stages[kPadded]);
    }
    stagger(stages[kData]);

    pack_weights(stages[kWeights], stages[kHalfWeights], stages[kTaps]);
    mark_parallel(sch_, {group, band}, plan_.threads);
  }

 private:
  enum class Order : uint8_t { kRows, kColumns };

  int64_t width() const { return plan_.vectors * problem_.lanes; }

  /// Unrolls the loops, but for the last, which is vectorised.
  void flatten(const Loops& loops) {
    for (size_t i = 0; i + 1 < loops.size(); ++i) *sch_.unroll(loops[i]);
    *sch_.vectorize(loops.back(), kExtended);
  }

  /// Returns the loops over groups, bands, panels and a tile's vectors of filters.
  Loops tile_result() {
    const Loops loops = *sch_.get_loops(block_);
    const Loops down = *sch_.split(loops[problem_.windows[0]], {std::nullopt, plan_.tile});
    const Loops across = *sch_.split(loops[problem_.windows[1]], {std::nullopt, plan_.tile});
    const Loops filters = *sch_.split(loops[problem_.filter],
                                      {std::nullopt, plan_.panels, plan_.vectors, problem_.lanes});
    Loops tiles;
    for (const size_t axis : problem_.batch) tiles.push_back(loops[axis]);
    tiles.insert(tiles.end(), {down[0], across[0]});
    Loops order{filters[0]};
    order.insert(order.end(), tiles.begin(), tiles.end());
    order.insert(order.end(), {filters[1], filters[2], down[1], across[1], filters[3]});
    *sch_.reorder(order);
    const Loops bands = *sch_.split(*sch_.fuse(tiles), {std::nullopt, plan_.band});
    *sch_.reorder({filters[1], bands[1]});
    // A long epilogue is better off as a loop that reads its sums from the stack.
    constexpr double kShortEpilogue = 8;
    const std::optional<Member>& epilogue = problem_.group.epilogue;
    if (!epilogue || epilogue->nest.operations <= kShortEpilogue) *sch_.unroll(down[1]);
    flatten({across[1], filters[3]});
    return {filters[0], bands[0], filters[1], filters[2]};
  }

  /// Computes `block` for one vector of one tile, as straight code. Returns its outer loop.
  LoopRV square_at(const BlockRV& block, const LoopRV& home, Order order) {
    *sch_.compute_at(block, home, true, -1, kExtended);
    Loops loops = loops_inside(sch_, block, home);
    if (order == Order::kColumns) {
      std::swap(loops[0], loops[1]);
      *sch_.reorder(loops);
    }
    flatten(loops);
    return loops[0];
  }

  void tile_products(const BlockRV& products, const BlockRV& writer, const LoopRV& panel) {
    const Loops loops = loops_inside(sch_, products, panel);
    const Loops rows = *sch_.split(loops[2], {std::nullopt, plan_.rows});
    const Loops vectors = *sch_.split(loops[3], {std::nullopt, problem_.lanes});
    *sch_.reorder({loops[4], rows[1], vectors[0], vectors[1]});
    *sch_.reverse_compute_at(writer, rows[0], true, -1, kExtended);
    Loops written = loops_inside(sch_, writer, rows[0]);
    const Loops columns = *sch_.split(written[3], {std::nullopt, problem_.lanes});
    flatten({written[2], columns[0], columns[1]});
    flatten({rows[1], vectors[0], vectors[1]});
    *sch_.decompose_reduction(products, loops[4]);
  }

  /// A transform touches every point of the square. An odd number of lines apart, they fall into
  /// different sets of the cache.
  void stagger(const BlockRV& block) {
    const int64_t line = kLineBytes / problem_.bytes;
    *sch_.run("storage_align", block, 0, 1, 2 * line, line);
  }

  /// Lays them out in the order in which they are read. This runs once, so it is not unrolled.
  void pack_weights(const BlockRV& weights, const BlockRV& half, const BlockRV& taps) {
    const Loops loops = *sch_.get_loops(weights);
    const Loops filters = *sch_.split(loops[3], {std::nullopt, width()});
    *sch_.reorder({filters[0], loops[2], loops[0], loops[1], filters[1]});
    for (const BlockRV& block : {half, taps}) {
      *sch_.compute_at(block, loops[2], true, -1, kExtended);
      *sch_.vectorize((*sch_.get_loops(block)).back(), kExtended);
    }
    const IndexMap panels = IndexMap::from(4, [&](const std::vector<Expr>& at) {
      return std::vector{floordiv(at[3], width()), at[0], at[1], at[2], floormod(at[3], width())};
    });
    *sch_.run("transform_layout", weights, write_buffer(0), panels, Value(),
              /*assume_injective=*/true);
    *sch_.vectorize(filters[1], kExtended);
    mark_parallel(sch_, {filters[0]}, plan_.threads);
  }

  Schedule& sch_;
  const Problem& problem_;
  const Plan& plan_;
  BlockRV block_;
};

/// Bands that share `tiles` evenly among `threads`, from one for each down to a register tile's.
std::set<int64_t> bands_for(int64_t tiles, int64_t threads, int64_t most_rows) {
  std::set<int64_t> bands;
  for (const int64_t register_tiles : {1, 2, 3, 4, 6, 8, 12})
    bands.insert(ceil_div(tiles, round_up(ceil_div(tiles, register_tiles * most_rows), threads)));
  return bands;
}

std::vector<Plan> plans_for(const Problem& problem) {
  const Target& target = problem.target;
  const int64_t all_vectors = ceil_div(problem.filters, problem.lanes);
  std::vector<Plan> plans;
  const auto add_plans = [&](int64_t tile, int64_t vectors, int threads, int64_t groups) {
    const int64_t most_rows = std::min((target.vector_registers - vectors - 1) / vectors, kMaxRows);
    const int64_t panels = ceil_div(all_vectors, vectors * groups);
    for (const int64_t band :
         bands_for(problem.tiles(tile), ceil_div(threads, groups), most_rows)) {
      const int64_t rows = ceil_div(band, ceil_div(band, most_rows));
      plans.push_back({tile, rows, vectors, band, panels, true, threads});
      if (problem.data_is_dense)
        plans.push_back({tile, rows, vectors, band, panels, false, threads});
    }
  };
  for (const int64_t tile : {2, 4, 6}) {
    for (int64_t vectors = 1; vectors <= std::min(kMaxVectors, all_vectors); ++vectors) {
      for (const int threads : std::set{1, target.threads}) {
        for (int64_t groups = 1; groups <= threads && groups * vectors <= all_vectors; ++groups) {
          if (threads % groups == 0) add_plans(tile, vectors, threads, groups);
        }
      }
    }
  }
  return plans;
}

}  // namespace

Stage winograd(const Schedule& sch, const Group& group, const Target& target) {
  std::optional<Problem> found =
      allows_algebra(sch.func()) ? problem_of(sch, group, target) : std::nullopt;
  if (!found) return {};
  const auto problem = std::make_shared<const Problem>(*std::move(found));
  Stage stage;
  for (const Plan& plan : plans_for(*problem)) {
    stage.push_back({Estimate(*problem, plan).cycles(),
                     {-plan.tile, plan.vectors, ceil_div(plan.band, plan.rows),
                      groups_of(*problem, plan), plan.stores_data ? 1 : 0},
                     [problem, plan](Schedule& each) { Applier(each, *problem, plan).apply(); }});
  }
  return stage;
}

}  // namespace tilewright::rules
