// Estimates the time of a tile plan from the processor's pipes, its caches and the threads' shares.
#include <algorithm>
#include <cmath>

#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/tile_plan.h"

namespace tilewright::rules {
namespace {

// A core starts two loads a cycle, and a multiply-add takes four.
constexpr double kLoadPipes = 2;
constexpr double kLatency = 4;
constexpr double kDotLatency = 6;
constexpr double kCodeCost = 1e-4;  // For each vector operation in a tile's code.
constexpr int64_t kPageBytes = 4096;
constexpr double kScatteredSlowness = 2;
constexpr double kStreams = 32;
constexpr double kStepCycles = 0.1;
constexpr double kLoopExitCycles = 3;
constexpr double kSharedLineCycles = 8;
constexpr double kTileCycles = 16;

/// The share of the smaller costs that does not hide behind the largest.
constexpr double kExposed = 0.05;
constexpr double kExposedFar = 0.3;

double real(int64_t value) { return static_cast<double>(value); }

/// How an input's values serve several rows, when a tap that slides along the rows is unrolled.
struct Reuse {
  double loads = 1;  // The share that are left.
  double steps = 0;  // For how many steps of the reduction a value must be kept.
};

Reuse reuse_of(const Contraction& contraction, const TileShape& shape, const Operand& input,
               double rows) {
  const std::vector<size_t>& reductions = contraction.reductions;
  double steps = 1;
  for (size_t i = reductions.size(); shape.axes->row && i-- > 0 && shape.unrolled[reductions[i]];) {
    const double taps = real(contraction.nest().axes[reductions[i]].extent);
    for (const Operand::Dimension& dimension : input.dimensions) {
      if (!dimension.axes[*shape.axes->row] || !dimension.axes[reductions[i]]) continue;
      double span = 1;
      for (const auto& [axis, step] : dimension.steps)
        span += step * (axis == reductions[i] ? taps - 1 : axis == shape.axes->row ? rows - 1 : 0);
      if (span < rows * taps) return {span / (rows * taps), steps};
    }
    steps *= taps;
  }
  return {};
}

/// One step of the reduction in a tile of this size.
double tile_step(const Contraction& contraction, const TileShape& shape, double rows,
                 double vectors, bool is_packed) {
  const Nest& nest = contraction.nest();
  const TileAxes& axes = *shape.axes;
  double loads = 0;
  double shuffles = 0;
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    const Operand& input = nest.inputs[i];
    const int64_t stride = std::abs(shape.strides[i].value_or(axes.lanes));
    // The caller's arrays may straddle cache lines. Ours, and the constants, do not.
    double each = stride == 1 && !contraction.is_constant(input) ? 1.5 : shape.load_cycles[i];
    if (stride == 0 || (is_packed && axes.panel && i == axes.panel->input)) each = 1;
    const double count = reuse_of(contraction, shape, input, rows).loads *
                         (axes.row && input.axes[*axes.row] ? rows : 1) *
                         (stride == 0 ? 1 : vectors);
    loads += each * count;
    shuffles += each >= 4 ? each / 4 * count : 0;
  }
  double arithmetic =
      (rows * vectors * (shape.uses_dots ? 1 : std::max(nest.operations, 1.0)) + shuffles) /
      contraction.target.vector_pipes();
  // A periodic test across the tile leaves lanes idle. Down it, it is a branch for each row unless
  // unrolling settles it.
  for (const AxisSet& tested : contraction.own_skipping.periodic) {
    const bool is_settled = axes.row && (tested & ~shape.unrolled).count() == 1 &&
                            (shape.rows % 2 == 0 || shape.rows == nest.axes[*axes.row].extent);
    if (tested[axes.column] || (axes.row && tested[*axes.row] && !is_settled))
      arithmetic = 2 * arithmetic + rows;
  }
  const double cycles =
      std::max({arithmetic, loads / kLoadPipes, shape.uses_dots ? kDotLatency : kLatency}) +
      kExposed * std::min(arithmetic, loads / kLoadPipes) + kStepCycles;
  return cycles / real(shape.uses_dots ? contraction.terms : 1);
}

struct Loop {
  size_t axis;
  double trips;
};

class Estimate {
 public:
  Estimate(const Contraction& contraction, const TilePlan& plan)
      : contraction_(contraction),
        nest_(contraction.nest()),
        plan_(plan),
        shape_(*plan.shape),
        axes_(*shape_.axes),
        whole_(nest_.whole()),
        threads_(plan.is_parallel ? contraction.target.threads : 1) {
    tile_ = whole_;
    for (const size_t axis : axes_.rows) tile_[axis] = 1;
    if (axes_.row) tile_[*axes_.row] = real(shape_.rows);
    tile_[axes_.column] = std::min(real(shape_.width()), whole_[axes_.column]);
    if (plan.depth != 0) tile_[contraction.depth_axis] = real(plan.depth);

    const Loop panels{axes_.column, real(plan.task_panels)};
    if (plan.panels_first) inner_.push_back(panels);
    for (size_t i = plan.cut; i < axes_.rows.size(); ++i) {
      const size_t axis = axes_.rows[i];
      inner_.push_back(
          {axis, i == plan.cut ? real(plan.task_rows) : std::ceil(whole_[axis] / tile_[axis])});
    }
    if (!plan.panels_first) inner_.push_back(panels);
    if (plan.depth != 0) inner_.insert(inner_.begin(), {contraction.depth_axis, depth_blocks()});
    task_ = tile_;
    for (const Loop& loop : inner_)
      task_[loop.axis] = std::min(task_[loop.axis] * loop.trips, whole_[loop.axis]);

    const auto across_tasks = [&](size_t axis) {
      outer_.push_back({axis, std::ceil(whole_[axis] / task_[axis])});
    };
    if (plan.columns_first) across_tasks(axes_.column);
    for (size_t i = 0; i <= plan.cut && i < axes_.rows.size(); ++i) across_tasks(axes_.rows[i]);
    if (!plan.columns_first) across_tasks(axes_.column);
    for (const Loop& loop : outer_) tasks_ *= loop.trips;
  }

  double cycles() const {
    const double share = largest_share();
    const double computing = share * computing_cycles();
    const double near = traffic(real(contraction_.target.l1_bytes), share) / kL2Bandwidth;
    const double far = traffic(real(contraction_.target.l2_bytes), share) / kL3Bandwidth;
    const double largest = std::max({computing, near, far});
    // Of two equal plans, the one with less code compiles sooner.
    double copies = real(shape_.rows * shape_.vectors);
    for (const size_t axis : contraction_.reductions)
      copies *= shape_.unrolled[axis] ? whole_[axis] : 1;
    return largest * (1 + copies * kCodeCost) + kExposed * std::min(near, computing) +
           kExposedFar * std::min(far, computing) + staging_cycles(share) +
           (plan_.is_parallel ? kDispatchCycles : 0) + tasks_ * share * kLoopExitCycles +
           shared_lines() * kSharedLineCycles;
  }

 private:
  double depth_blocks() const {
    return std::ceil(whole_[contraction_.depth_axis] / tile_[contraction_.depth_axis]);
  }

  /// The part of the work that is in the first `count` tasks.
  double work_before(double count) const {
    double work = 0;
    double weight = 1;
    double stride = tasks_;
    for (const Loop& loop : outer_) {
      stride /= loop.trips;
      const double steps = std::floor(count / stride);
      const double part = task_[loop.axis] / whole_[loop.axis];
      work += weight * std::min(steps * part, 1.0);
      weight *= std::clamp(1 - steps * part, 0.0, part);
      count -= steps * stride;
    }
    return work;
  }

  double largest_share() const {
    double largest = 0;
    for (int thread = 0; thread < threads_; ++thread) {
      largest = std::max(largest, work_before(std::floor(tasks_ * (thread + 1) / threads_)) -
                                      work_before(std::floor(tasks_ * thread / threads_)));
    }
    // At other sizes the tasks will not come out even, and at the least there may be too few.
    constexpr double kRiskOfIdling = 0.03;
    double sure = 1;
    for (const Loop& loop : outer_) sure *= nest_.axes[loop.axis].is_symbolic ? 1 : loop.trips;
    if (sure == tasks_) return largest;
    return std::min(largest + 0.5 / tasks_ + (sure < threads_ ? kRiskOfIdling / threads_ : 0), 1.0);
  }

  /// The lines of output that a thread shares with another. Callers' arrays seldom start at a line,
  /// so threads that divide the columns share one in every row.
  double shared_lines() const {
    double before = 1;
    auto loop = outer_.begin();
    for (; loop->axis != axes_.column; ++loop) before *= loop->trips;
    if (before >= threads_ || loop->trips == 1 || !axes_.output_is_dense) return 0;
    double rows = 1 / before;
    for (const size_t axis : axes_.rows) rows *= whole_[axis];
    return rows;
  }

  double computing_cycles() const {
    double steps = 1;
    double loops_run = 0;
    for (const size_t axis : contraction_.reduction_order(plan_)) {
      if (!shape_.unrolled[axis]) loops_run += steps;
      steps *= whole_[axis];
    }
    const double outputs = nest_.points() / steps;
    const double vectors =
        outputs / whole_[axes_.column] * std::ceil(whole_[axes_.column] / real(axes_.lanes));
    const double tiles = vectors / real(shape_.rows * shape_.vectors);
    const Contraction::Skipping& skipping = contraction_.skipping(plan_);
    // A test that unrolling has not settled is a branch in the tile.
    double branches = 0;
    for (const size_t axis : contraction_.reductions)
      branches += skipping.axes[axis] && !shape_.unrolled[axis] ? 1 : 0;
    const double finishing =
        axes_.store_cycles + (plan_.depth != 0 ? 2 * depth_blocks() : 0) +
        (contraction_.group.epilogue
             ? contraction_.group.epilogue->nest.operations / contraction_.target.vector_pipes()
             : 0);
    return steps * skipping.kept *
               step_cycles(contraction_, shape_, plan_.packing != Staging::kNone) +
           tiles * depth_blocks() * (kTileCycles + loops_run * (kLoopExitCycles + branches)) +
           vectors * finishing;
  }

  /// The bytes in a row of an input that is read in place, a short run from each row. Else 0.
  int64_t scattered_pitch(size_t input) const {
    const bool is_panel =
        axes_.panel && input == axes_.panel->input && plan_.packing == Staging::kNone;
    const bool is_strip = shape_.strip_is_scattered && input == axes_.strip->input &&
                          plan_.strip_packing == Staging::kNone;
    if (!is_panel && !is_strip) return 0;
    const Operand& operand = nest_.inputs[input];
    const auto pitch =
        static_cast<int64_t>(operand.dimensions.back().size) * operand.buffer->dtype.bytes();
    return pitch > run_bytes(input) ? pitch : 0;
  }

  int64_t run_bytes(size_t input) const {
    const bool is_panel = axes_.panel && input == axes_.panel->input;
    return std::max<int64_t>(
        is_panel ? shape_.width() * nest_.inputs[input].buffer->dtype.bytes() : 0, 64);
  }

  /// How much of a cache an input takes up, beyond its size: rows that are a large power of two
  /// apart all fall into a few sets.
  double crowding(size_t input) const {
    const int64_t pitch = scattered_pitch(input);
    return pitch == 0
               ? 1
               : std::max(1.0, real(std::min(pitch & -pitch, kPageBytes)) / real(run_bytes(input)));
  }

  /// Whether a thread moves on from plane to plane of the output, through more of them than the
  /// prefetchers can follow, before it comes back for the next row of each.
  bool scatters_output() const { return axes_.crosses_planes && whole_[*axes_.row] > kStreams; }

  /// How much slower an operand streams than a dense one. Prefetchers stop at the end of a page.
  double slowness(size_t input) const {
    if (input == nest_.inputs.size()) return 1 + (scatters_output() ? kScatteredSlowness : 0);
    return 1 + kScatteredSlowness * real(std::min(scattered_pitch(input), kPageBytes)) / kPageBytes;
  }

  /// The bytes that one thread brings into a cache of this size.
  double traffic(double capacity, double share) const {
    std::vector<Loop> loops = outer_;
    for (Loop& loop : loops) {
      const double trips = std::max(loop.trips * share, 1.0);
      share *= loop.trips / trips;
      loop.trips = trips;
    }
    loops.insert(loops.end(), inner_.begin(), inner_.end());

    const size_t count = nest_.inputs.size() + 1;
    std::vector<double> moved(count, 0);
    Extents extents = tile_;
    double fit = 1;
    for (size_t level = loops.size() + 1; level-- > 0;) {
      const double trips = level == loops.size() ? 1 : loops[level].trips;
      if (level < loops.size()) {
        if (trips == 1) continue;
        extents[loops[level].axis] =
            std::min(extents[loops[level].axis] * trips, whole_[loops[level].axis]);
      }
      double occupied = 0;
      for (size_t i = 0; i < count; ++i) {
        const double bytes = (i + 1 < count ? nest_.inputs[i] : nest_.output).footprint(extents);
        moved[i] = fit * bytes + (1 - fit) * trips * moved[i];
        occupied += bytes * crowding(i);
      }
      fit = std::clamp((1.25 * capacity - occupied) / (0.6 * capacity), 0.0, 1.0);
    }
    double total = 0;
    for (size_t i = 0; i < count; ++i) total += moved[i] * slowness(i);
    // What fits is still there from the call before.
    return total * (1 - fit);
  }

  double copy_cycles(double bytes, double total_bytes, double per_vector) const {
    const bool is_far = total_bytes > real(contraction_.target.l2_bytes);
    return std::max(bytes / real(contraction_.target.vector_bits / 8) * per_vector,
                    bytes / (is_far ? kL3Bandwidth : kL2Bandwidth));
  }

  double staged_cycles(const Operand& operand, Staging staging, double per_vector,
                       double share) const {
    const double bytes = operand.footprint(whole_);
    if (staging == Staging::kLocal)
      return copy_cycles(operand.footprint(task_) * tasks_ * share, bytes, per_vector);
    if (staging == Staging::kNone || contraction_.is_constant(operand)) return 0;
    // What one thread has written, the others must fetch from its cache.
    const double alone = copy_cycles(bytes, bytes, per_vector);
    return std::min(alone, alone / threads_ + kDispatchCycles) +
           (threads_ > 1 ? bytes / kL3Bandwidth : 0);
  }

  double staging_cycles(double share) const {
    double total = 0;
    if (axes_.panel) {
      total +=
          staged_cycles(nest_.inputs[axes_.panel->input], plan_.packing,
                        (shape_.strides[axes_.panel->input] == 1 ? kCopyCycles : kTransposeCycles) *
                            real(shape_.uses_dots ? contraction_.terms : 1),
                        share);
    }
    if (shape_.interleaved) {
      total += staged_cycles(nest_.inputs[*shape_.interleaved], plan_.strip_packing,
                             kTransposeCycles, share);
    } else if (axes_.strip) {
      total += staged_cycles(nest_.inputs[axes_.strip->input], plan_.strip_packing,
                             kTransposeCycles * 2, share);
    }
    // Sums that outlive their tile are cleared before it, and copied out after it.
    if (plan_.depth != 0) {
      total += 3 * copy_cycles(nest_.output.footprint(whole_) * share,
                               2 * nest_.output.footprint(task_), 1);
    }
    if (contraction_.pad)
      total += staged_cycles(nest_.inputs[contraction_.padded_input], plan_.padding, 2, share);
    return total;
  }

  const Contraction& contraction_;
  const Nest& nest_;
  const TilePlan& plan_;
  const TileShape& shape_;
  const TileAxes& axes_;
  Extents whole_;
  int threads_;
  Extents tile_{};
  Extents task_{};
  std::vector<Loop> outer_;
  std::vector<Loop> inner_;
  double tasks_ = 1;
};

}  // namespace

int64_t registers_for(const Contraction& contraction, const TileShape& shape) {
  // Besides the sums, one holds a broadcast, and one for each vector holds the panel's row.
  // A term that is more than a multiply-add needs some to work in.
  double count = real(shape.rows * shape.vectors + shape.vectors + 1) +
                 std::clamp(2 * (contraction.nest().operations - 1), 0.0, 3.0);
  for (size_t i = 0; i < shape.strides.size(); ++i) {
    count += reuse_of(contraction, shape, contraction.nest().inputs[i], real(shape.rows)).steps *
             real(shape.rows * (shape.strides[i] == 0 ? 1 : shape.vectors));
  }
  return static_cast<int64_t>(count);
}

double step_cycles(const Contraction& contraction, const TileShape& shape, bool is_packed) {
  const std::vector<Axis>& all = contraction.nest().axes;
  const TileAxes& axes = *shape.axes;
  const int64_t rows = axes.row ? all[*axes.row].extent : 1;
  const int64_t vectors = ceil_div(all[axes.column].extent, axes.lanes);
  // Whole tiles, then the smaller ones at each edge.
  const auto parts = [](int64_t total, int64_t size) {
    return std::array{std::pair(total / size, size),
                      std::pair<int64_t, int64_t>(total % size != 0, total % size)};
  };
  double cycles = 0;
  for (const auto& [down, height] : parts(rows, shape.rows)) {
    for (const auto& [across, width] : parts(vectors, shape.vectors)) {
      if (down * across > 0)
        cycles += real(down * across) *
                  tile_step(contraction, shape, real(height), real(width), is_packed);
    }
  }
  // Other sizes will leave half of the last vector idle.
  if (all[axes.column].is_symbolic) cycles *= 1 + 0.5 / real(vectors);
  for (const size_t axis : axes.rows) cycles *= axis == axes.row ? 1 : real(all[axis].extent);
  return cycles;
}

double estimate_cycles(const Contraction& contraction, const TilePlan& plan) {
  return Estimate(contraction, plan).cycles();
}

}  // namespace tilewright::rules
