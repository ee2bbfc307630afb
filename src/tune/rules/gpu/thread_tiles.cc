// Kernels in which each thread makes a small tile of results by itself.
#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <ranges>
#include <set>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {
namespace {

/// A reduction of up to this many terms is unrolled, so that neighbouring results share loads.
constexpr double kMostTaps = 49;
constexpr double kMostWindow = 128;
constexpr int64_t kUnrolledTerms = 8;

struct Plan {
  int64_t width = 1;             // A thread's results along the axis in which the output is dense.
  std::optional<size_t> across;  // Another axis,
  int64_t rows = 1;              // and a thread's results along that.
  int64_t threads = 1;
  /// How many of the threads lie along `across`. With 1, they run through the output in order.
  int64_t threads_across = 1;
  bool is_staged = false;  // Whether a transposed input goes through shared memory.
  int64_t repeats = 1;     // The tiles of one thread.
  int64_t slices = 1;      // Further threads, which share the terms of a reduction.
  int64_t splits = 1;      // The blocks that share them.
};

/// What all the options for a group have in common.
struct Shape {
  explicit Shape(const Group& of) : group(of), nest(group.anchor.nest) {
    for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
      if (nest.axes[axis].is_reduction) {
        terms *= nest.axes[axis].extent;
        has_fixed_terms = has_fixed_terms && !nest.axes[axis].is_symbolic;
      } else if (nest.axes[axis].extent > 1) {
        spatial.push_back(axis);
      }
    }
    if (!group.producers.empty() && is_costly(group.producers[0])) inner = group.producers.data();
    if (spatial.empty()) return;
    const size_t along = nest.dense_axis(nest.output).value_or(spatial.back());
    std::erase(spatial, along);
    run = {along};
    const auto is_like_output = [&](const Operand& input) {
      return input.axes.none() || (identical(input.indices, nest.output.indices) &&
                                   identical(input.buffer->shape, nest.output.buffer->shape));
    };
    const bool is_flat = !nest.is_reduction() && std::ranges::all_of(nest.inputs, is_like_output);
    const bool is_stencil = std::ranges::any_of(nest.inputs, [&](const Operand& input) {
      return std::ranges::count(nest.inputs, input.buffer, &Operand::buffer) > 1;
    });
    while (!nest.is_reduction() && !is_stencil && !spatial.empty() &&
           (is_flat || nest.runs_on(spatial.back(), run[0]))) {
      run.insert(run.begin(), spatial.back());
      spatial.pop_back();
    }
    for (const size_t axis : run) length *= nest.axes[axis].extent;
  }

  /// The widths of vector that leave every row aligned.
  std::set<int64_t> widths() const {
    std::set<int64_t> all{1};
    const bool is_symbolic =
        std::ranges::any_of(run, [&](size_t axis) { return nest.axes[axis].is_symbolic; });
    const auto add = [&](const Operand& operand) {
      const int64_t most = kVectorBytes / operand.buffer->dtype.bytes();
      const int64_t width = spatial.empty() && !nest.is_reduction() ? most
                            : is_symbolic                           ? 1
                                                                    : std::gcd(most, length);
      all.insert({width, std::max<int64_t>(width / 2, 1)});
    };
    if (run.empty()) return all;
    add(nest.output);
    for (const Operand& input : nest.inputs) {
      if (input.axes[run.back()]) add(input);
    }
    return all;
  }

  /// Whether the input is dense across the output's rows.
  bool crosses(const Operand& input, std::optional<size_t> across) const {
    return across && !nest.is_reduction() && input.axes[run.back()] &&
           nest.dense_axis(input) == across;
  }

  bool is_inner(const Operand& input) const {
    return inner && input.buffer == inner->nest.output.buffer;
  }

  /// The terms of each value of `inner`.
  double inner_terms() const {
    double count = 1;
    for (const Axis& axis : inner->nest.axes) count *= axis.is_reduction ? real(axis.extent) : 1;
    return count;
  }

  bool is_unrolled(const Plan& plan) const {
    return has_fixed_terms && real(terms) <= kMostTaps && plan.slices * plan.splits == 1;
  }

  /// Whether a thread copies all that it needs of `input` first: it then reads each element once,
  /// and along the input's own dense axis.
  bool is_copied(const Operand& input, const Plan& plan) const {
    const auto is_sliding = [](const Operand::Dimension& dimension) {
      return dimension.axes.count() > 1;
    };
    const bool overlaps =
        std::ranges::count(nest.inputs, input.buffer, &Operand::buffer) > 1 ||
        (nest.is_reduction() && std::ranges::any_of(input.dimensions, is_sliding));
    return is_unrolled(plan) && plan.rows * plan.width > 1 && run.size() == 1 &&
           (crosses(input, plan.across) || (overlaps && window(input, plan) > 0));
  }

  /// The elements of a box that holds what one thread reads of a buffer, or 0 if it is no small
  /// box.
  double window(const Operand& input, const Plan& plan) const {
    const Extents extents = extents_of(plan, 1, true);
    double elements = 1;
    for (size_t i = 0; i < input.dimensions.size(); ++i) {
      int64_t least = 0, most = 0;
      for (const Operand& other : nest.inputs) {
        if (other.buffer != input.buffer) continue;
        const std::optional<int64_t> offset =
            arith::Analyzer().constant(other.indices[i] - input.indices[i]);
        if (!offset || input.indices[i].reads_memory()) return 0;
        least = std::min(least, *offset);
        most = std::max(most, *offset);
      }
      double span = real(most - least + 1);
      for (const auto& [axis, step] : input.dimensions[i].steps) span += step * (extents[axis] - 1);
      elements *= std::ceil(span);
    }
    return elements <= kMostWindow ? elements : 0;
  }

  /// How far the first `threads` of a block range along each axis, in all their work or in one
  /// access.
  Extents extents_of(const Plan& plan, int64_t threads, bool is_all) const {
    Extents extents = nest.whole();
    for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
      if (!is_all || !nest.axes[axis].is_reduction) extents[axis] = 1;
    }
    const int64_t threads_along = std::min(threads, plan.threads / plan.threads_across);
    double left = real(threads_along * plan.width);
    const auto cover = [&](size_t axis, double tile) {
      extents[axis] = std::clamp(left * tile, 1.0, real(nest.axes[axis].extent));
      left = std::max(left * tile / extents[axis], 1.0);
    };
    for (size_t i = run.size(); i-- > 0;) cover(run[i], 1);
    const double rows = is_all ? real(plan.rows) : 1;
    if (plan.threads_across > 1) {
      extents[*plan.across] = real(threads) / real(threads_along) * rows;
      return extents;
    }
    for (size_t i = spatial.size(); i-- > 0;)
      cover(spatial[i], spatial[i] == plan.across ? rows : 1);
    return extents;
  }

  Group group;
  const Nest& nest;
  const Member* inner = nullptr;  // The producer of which each thread computes a window.
  /// The axes along which the output is dense and that count as one, and the other spatial ones.
  std::vector<size_t> run, spatial;
  double bytes = traffic(group);
  int64_t length = 1;
  int64_t terms = 1;
  bool has_fixed_terms = true;
};

Work work_of(const Shape& shape, const Plan& plan, const Gpu& gpu) {
  constexpr double kLine = 128, kAddressing = 4, kDivision = 5, kLoadsInFlight = 8;
  const Nest& nest = shape.nest;
  const int64_t threads_along = plan.threads_across > 1 ? plan.threads / plan.threads_across : 1;
  double places = tiles(shape.length, plan.width * threads_along) * real(threads_along);
  for (const size_t axis : shape.spatial) {
    const int64_t extent = nest.axes[axis].extent;
    places *= axis == plan.across
                  ? tiles(extent, plan.rows * plan.threads_across) * real(plan.threads_across)
                  : real(extent);
  }
  const double terms = tiles(shape.terms, plan.slices * plan.splits), repeats = real(plan.repeats);
  const double results = real(plan.width * plan.rows);
  Work work{.blocks = std::ceil(places / real(plan.threads) / repeats) * real(plan.splits),
            .threads = real(plan.threads * plan.slices),
            .memory_bytes = shape.bytes};
  work.registers += results * repeats * registers_for(nest.output.buffer->dtype);
  double instructions = kDivision * real(std::ssize(shape.spatial) + 2) +
                        results * terms * std::max(nest.operations, 1.0);
  if (shape.group.epilogue) instructions += results * shape.group.epilogue->nest.operations;

  const Extents by_warp =
      shape.extents_of(plan, std::min<int64_t>(plan.threads, gpu.warp_size), false);
  const Extents by_block = shape.extents_of(plan, plan.threads, true);
  const double slices_in_warp = std::max(1.0, gpu.warp_size / real(plan.threads));
  double loads = 0;
  const auto access = [&](const Operand& operand, bool is_input) {
    const bool is_copied = is_input && shape.is_copied(operand, plan);
    const bool is_first =
        std::ranges::find(nest.inputs, operand.buffer, &Operand::buffer) - nest.inputs.begin() ==
        &operand - nest.inputs.data();
    if (is_copied && !is_first) return;
    const bool crosses = is_copied && shape.crosses(operand, plan.across);
    const bool moves_along = !shape.run.empty() && operand.axes[shape.run.back()];
    double elements = (moves_along ? real(plan.width) : 1) *
                      (plan.across && operand.axes[*plan.across] ? real(plan.rows) : 1) *
                      (is_input ? terms : 1);
    if (is_copied && !crosses) elements = shape.window(operand, plan);
    int64_t width = 1;
    Extents touched = by_warp;
    if (crosses) {
      width = std::gcd(plan.rows, vector_width(nest, operand, *plan.across));
      touched[shape.run.back()] /= real(plan.width);
      touched[*plan.across] *= real(plan.rows);
    } else if (moves_along && nest.stride(operand, shape.run.back()) == 1) {
      const int64_t most = kVectorBytes / operand.buffer->dtype.bytes();
      width = std::gcd(plan.width, shape.run.size() > 1 || shape.spatial.empty()
                                       ? most
                                       : vector_width(nest, operand, shape.run.back()));
    }
    const double count = elements / real(width);
    const double lines = crosses && plan.is_staged
                             ? 3
                             : std::ceil(operand.footprint(touched) / kLine) * slices_in_warp;
    instructions += count * (is_copied && !crosses ? 2 : kAddressing);
    work.cache_cycles += count * lines * repeats;
    if (!is_input || is_first)
      work.block_bytes += operand.footprint(by_block) * repeats / real(is_input ? plan.splits : 1);
    const double held = is_copied ? elements : std::min(elements, results * kUnrolledTerms / 2);
    // Narrow elements stay packed only until they are computed with.
    const double each = nest.is_reduction() ? registers_for(operand.buffer->dtype)
                                            : real(operand.buffer->dtype.bytes()) / 4;
    if (is_input) work.registers += held * repeats * each;
    if (is_input) loads = std::max(loads, count);
    if (crosses && plan.is_staged) work.shared_bytes += operand.footprint(by_block);
  };
  access(nest.output, false);
  for (const Operand& input : nest.inputs) access(input, true);
  if (shape.inner) {
    const Operand& made = *std::ranges::find_if(
        nest.inputs, [&](const Operand& input) { return shape.is_inner(input); });
    const Nest& inner = shape.inner->nest;
    const double elements = shape.window(made, plan);
    instructions += elements * shape.inner_terms() * std::max(inner.operations, 1.0);
    work.cache_cycles *= 2;
  }

  work.waiting = kMemoryLatency * (shape.is_unrolled(plan) ? 1 + loads / kLoadsInFlight / 4
                                                           : std::ceil(terms / kUnrolledTerms));
  if (plan.slices > 1) {
    const double posts = std::min(real(plan.slices), work.threads / gpu.warp_size);
    instructions += results * (2 * posts + 12);
    work.cache_cycles += results * posts;
    work.waiting += results * 3 * kBarrierCycles;
  }
  work.instructions = instructions * repeats + 2 * kAddressing;
  return work;
}

/// The loops of the block that is tiled, each list outermost first.
struct Roles {
  Loops spatial, run, terms;
  std::optional<LoopRV> across;
};

class Tiler {
 public:
  Tiler(Schedule& sch, const Shape& shape, const Plan& plan, const Gpu& gpu)
      : sch_(sch), shape_(shape), plan_(plan), gpu_(gpu), anchor_(shape.group.anchor.block) {}

  void apply() {
    const Group& group = shape_.group;
    std::optional<BlockRV> last;
    if (group.epilogue) last = group.epilogue->block;
    make_copies();
    if (plan_.splits > 1) {
      const BlockRV total = anchor_;
      anchor_ = *sch_.rfactor(split(sch_, fuse_terms(), {plan_.splits, plan_.slices})[1], 0);
      combine_partial_sums(sch_, total, std::exchange(last, std::nullopt), gpu_);
    } else if (last) {
      set_scope(sch_, anchor_, "local");
    } else if (shape_.nest.is_reduction() && plan_.slices == 1 &&
               sch_.get(anchor_).writes.size() == 1) {
      last = *sch_.cache_write(anchor_, 0, "local");
    }

    const Loops tile = tile_loops(last.value_or(anchor_));
    if (last) *sch_.compute_at(anchor_, thread_, false, -1, kExtended);
    for (const BlockRV& copy : copies_)
      plan_.is_staged ? stage(copy) : copy_at(sch_, copy, thread_);
    if (shape_.inner) compute_window();
    if (last || !shape_.nest.is_reduction()) {
      unroll(sch_, {tile.begin(), tile.end() - 1});
      vectorize(sch_, tile.back());
    }
    if (shape_.nest.is_reduction()) reduce();
  }

 private:
  void make_copies() {
    std::vector<Buffer> copied;
    for (const Operand& input : shape_.nest.inputs) {
      if (!shape_.is_copied(input, plan_) || shape_.is_inner(input) ||
          std::ranges::count(copied, input.buffer) > 0)
        continue;
      copied.push_back(input.buffer);
      copies_.push_back(
          cache_read(sch_, anchor_, input.buffer, plan_.is_staged ? "shared" : "local"));
    }
    if (shape_.inner) {
      const Nest& inner = shape_.inner->nest;
      for (const Operand& input : inner.inputs) {
        if (input.axes.count() > 1 && std::ranges::count(copied, input.buffer) == 0)
          inner_copies_.push_back(
              cache_read(sch_, shape_.inner->block, copied.emplace_back(input.buffer), "local"));
      }
    }
    for (const Member& producer : shape_.group.producers) {
      if (&producer != shape_.inner) *sch_.compute_inline(producer.block);
    }
  }

  void compute_window() {
    const BlockRV& block = shape_.inner->block;
    set_scope(sch_, block, "local");
    *sch_.compute_at(block, thread_, false, -1, kExtended);
    for (const BlockRV& copy : inner_copies_) copy_at(sch_, copy, thread_);
    unroll(sch_, loops_inside(sch_, block, thread_));
  }

  Nest nest_of(const BlockRV& block, const Loops& loops) const {
    std::optional<Nest> nest = Nest::of(sch_, block, loops, Bodies::kAnyUpdate);
    if (!nest) decline("the block is no longer a plain nest");
    return *std::move(nest);
  }

  /// The loops of the reduction, and then the others.
  std::pair<Loops, Loops> by_kind(const Loops& loops) const {
    std::pair<Loops, Loops> sorted;
    for (const Axis& axis : nest_of(anchor_, loops).axes)
      (axis.is_reduction ? sorted.first : sorted.second).push_back(axis.loop);
    return sorted;
  }

  LoopRV fuse_terms() {
    const auto [terms, others] = by_kind(*sch_.get_loops(anchor_));
    *sch_.reorder(joined({others, terms}));
    return fuse(sch_, terms);
  }

  /// A block that takes the anchor's place has its axes, which are told by the buffer between them.
  Roles roles_in(const BlockRV& block) {
    const Nest& original = shape_.nest;
    const Nest nest = nest_of(block, *sch_.get_loops(block));
    const Buffer& result = sch_.get(anchor_).writes[0].buffer;
    const auto read = std::ranges::find_if(nest.inputs, [&](const Operand& input) {
      return std::ranges::count(sch_.get(anchor_).writes, input.buffer, &BufferRegion::buffer) > 0;
    });
    const Operand& link =
        nest.output.buffer == result || read == nest.inputs.end() ? nest.output : *read;
    const auto is_like = [&](size_t axis, size_t of_anchor) {
      if (!original.is_reduction()) return axis == of_anchor;
      return std::ranges::any_of(
          std::views::iota(size_t{0}, original.output.dimensions.size()), [&](size_t i) {
            const size_t shift = link.dimensions.size() - original.output.dimensions.size();
            return original.output.dimensions[i].axes[of_anchor] &&
                   link.dimensions[i + shift].axes[axis];
          });
    };
    Roles roles;
    for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
      const LoopRV& loop = nest.axes[axis].loop;
      const bool runs =
          std::ranges::any_of(shape_.run, [&](size_t each) { return is_like(axis, each); });
      (nest.axes[axis].is_reduction ? roles.terms
       : runs                       ? roles.run
                                    : roles.spatial)
          .push_back(loop);
      if (!runs && plan_.across && is_like(axis, *plan_.across)) roles.across = loop;
    }
    if (roles.run.empty()) roles.run = {*sch_.add_unit_loop(block)};
    if (plan_.across && !roles.across) decline("the epilogue does not have the tile's axes");
    return roles;
  }

  /// Binds the block's loops, and returns those of one thread's tile.
  Loops tile_loops(const BlockRV& block) {
    Roles roles = roles_in(block);
    *sch_.reorder(joined({roles.spatial, roles.run, roles.terms}));
    const bool is_square = plan_.threads_across > 1;
    const Loops along = split(sch_, fuse(sch_, roles.run),
                              {is_square ? plan_.threads / plan_.threads_across : 1, plan_.width});
    Loops tile{along[2]}, threads{along[1]};
    if (roles.across) {
      const Loops parts = split(sch_, *roles.across, {plan_.threads_across, plan_.rows});
      *std::ranges::find(roles.spatial, roles.across->var, &LoopRV::var) = parts[0];
      threads.insert(threads.begin(), parts[1]);
      tile.insert(tile.begin(), parts[2]);
    }
    roles.spatial.push_back(along[0]);
    *sch_.reorder(joined({roles.spatial, threads, tile}));
    if (is_square) {
      grid_ = fuse_grid(sch_, roles.spatial);
      thread_ = fuse(sch_, threads);
    } else {
      const Loops parts = split(sch_, fuse_grid(sch_, joined({roles.spatial, threads})),
                                {plan_.repeats, plan_.threads});
      grid_ = parts[0];
      thread_ = parts[2];
      unroll(sch_, {parts[1]});
    }
    bind(sch_, grid_, "blockIdx.x");
    bind(sch_, thread_, "threadIdx.x");
    return tile;
  }

  /// Rows of an odd number of words put a column in different banks.
  void stage(const BlockRV& copy) {
    *sch_.compute_at(copy, grid_, false, -1, kExtended);
    spread(sch_, loops_inside(sch_, copy, grid_), plan_.threads, 1);
    const int64_t in_word =
        std::max<int64_t>(4 / sch_.get(copy).writes[0].buffer->dtype.bytes(), 1);
    *sch_.run("storage_align", copy, 0, -2, 2 * in_word, in_word);
  }

  void reduce() {
    auto [terms, tile] = by_kind(loops_inside(sch_, anchor_, thread_));
    if (terms.size() + tile.size() > 1) *sch_.reorder(joined({terms, tile}));
    if (!tile.empty()) {
      unroll(sch_, {tile.begin(), tile.end() - 1});
      if (sch_.get(anchor_).writes.size() > 1 ||
          !sch_.attempt([&] { vectorize(sch_, tile.back()); }))
        unroll(sch_, {tile.back()});
    }
    if (terms.empty()) return;
    if (shape_.is_unrolled(plan_)) {
      unroll(sch_, terms);
    } else if (plan_.slices > 1) {
      const LoopRV all = fuse(sch_, terms);
      const Loops parts = split(sch_, all, {unrolling(all, plan_.slices), plan_.slices});
      unroll(sch_, {parts[1]});
      return bind(sch_, parts[2], "threadIdx.y");
    } else if (const int64_t count = unrolling(terms.back(), 1); count > 1) {
      const Loops parts = split(sch_, terms.back(), {count});
      terms.back() = parts[0];
      unroll(sch_, {parts[1]});
    }
    *sch_.decompose_reduction(anchor_, terms[0]);
  }

  int64_t unrolling(const LoopRV& loop, int64_t threads) const {
    return std::gcd(ceil_div(as_int(sch_.get(loop).extent).value_or(1), threads), kUnrolledTerms);
  }

  Schedule& sch_;
  const Shape& shape_;
  const Plan& plan_;
  const Gpu& gpu_;
  BlockRV anchor_;
  Blocks copies_, inner_copies_;
  LoopRV grid_, thread_;
};

/// The ways to shape one thread's tile.
std::vector<Plan> tiles_for(const Shape& shape) {
  const Nest& nest = shape.nest;
  std::vector<Plan> plans;
  for (const int64_t width : shape.widths()) {
    plans.push_back({.width = width});
    if (!nest.is_reduction()) plans.push_back({.width = width, .repeats = 2});
    if (!nest.is_reduction()) plans.push_back({.width = width, .repeats = 4});
    for (const size_t axis : shape.spatial) {
      const bool transposes = std::ranges::any_of(
          nest.inputs, [&](const Operand& input) { return shape.crosses(input, axis); });
      for (const int64_t rows : {1, 2, 4, 7, 8}) {
        if (rows > nest.axes[axis].extent || (rows == 7 && nest.axes[axis].extent % 7 != 0))
          continue;
        Plan plan{.width = width, .across = axis, .rows = rows};
        const auto gains = [&](const Operand& input) {
          return shape.is_copied(input, plan) || (nest.is_reduction() && !input.axes[axis]);
        };
        if (!transposes && rows > 1 && std::ranges::any_of(nest.inputs, gains))
          plans.push_back(plan);
        for (plan.threads_across = 4; transposes && plan.threads_across <= 32;
             plan.threads_across *= 2) {
          plans.push_back(plan);
          if (width == 1 && rows > 1) plans.emplace_back(plan).is_staged = true;
        }
      }
    }
  }
  return plans;
}

}  // namespace

Stage thread_tiles(const Group& group, const Gpu& gpu, Splits splits) {
  const auto shape = std::make_shared<const Shape>(group);
  const double result_bytes = shape->nest.output.footprint(shape->nest.whole());
  Stage stage;
  const auto add = [&](const Plan& plan) {
    const auto has_window = [&](const Operand& input) {
      return shape->is_inner(input) && shape->is_copied(input, plan);
    };
    if (shape->inner && (shape->inner_terms() > kMostTaps || plan.threads_across > 1 ||
                         std::ranges::none_of(shape->nest.inputs, has_window)))
      return false;
    const Work work = work_of(*shape, plan, gpu);
    if (!fits(work, gpu)) return false;
    const double count = real(plan.splits);
    stage.push_back(
        {cycles(work, gpu) +
             (plan.splits > 1 ? combining_cycles(2 * result_bytes * count, count, gpu) : 0),
         {1, plan.width, static_cast<int64_t>(plan.across.value_or(kMaxAxes)), plan.rows,
          plan.threads, plan.threads_across, plan.is_staged, plan.repeats, plan.slices,
          plan.splits},
         [shape, plan, gpu](Schedule& sch) { Tiler(sch, *shape, plan, gpu).apply(); }});
    return work.blocks * work.threads < real(gpu.multiprocessors) * gpu.threads_per_multiprocessor;
  };
  for (Plan plan : tiles_for(*shape)) {
    bool leaves_room = false;
    for (const int64_t threads : {32, 64, 128, 256, 512}) {
      plan.threads = threads;
      if (threads >= plan.threads_across * 4) leaves_room |= add(plan);
    }
    if (!leaves_room || plan.rows > 4) continue;
    for (const int64_t threads : {8, 32}) {
      plan.threads = threads;
      for (plan.slices = 4; plan.slices * threads <= 512 && plan.slices * 2 <= shape->terms;
           plan.slices *= 2) {
        plan.splits = 1;
        while (add(plan) && splits == Splits::kYes &&
               plan.slices * plan.splits * 2 * kUnrolledTerms <= shape->terms)
          plan.splits *= 2;
      }
    }
  }
  return stage;
}

}  // namespace tilewright::rules::gpu
