// Kernels in which each thread makes a small tile of results by itself.
#include <algorithm>
#include <memory>
#include <numeric>
#include <ranges>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"
#include "tilewright/tune/rules/gpu/thread_plan.h"

namespace tilewright::rules::gpu {
namespace {

/// The loops of the block that is tiled, each list outermost first.
struct Roles {
  Loops spatial, run, terms;
  std::optional<LoopRV> across;
};

class Tiler {
 public:
  Tiler(Schedule& sch, const ThreadShape& shape, const ThreadPlan& plan, const Gpu& gpu)
      : sch_(sch), shape_(shape), plan_(plan), gpu_(gpu), anchor_(shape.group.anchor.block) {}

  void apply() {
    const Group& group = shape_.group;
    std::optional<BlockRV> last;
    if (group.epilogue) last = group.epilogue->block;
    make_copies();
    if (plan_.splits > 1) {
      const BlockRV total = anchor_;
      anchor_ = *sch_.rfactor(split(sch_, fuse_terms(), {plan_.splits, plan_.slices})[1], 0);
      schedule_alone(sch_, total, std::exchange(last, std::nullopt), gpu_);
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
  const ThreadShape& shape_;
  const ThreadPlan& plan_;
  const Gpu& gpu_;
  BlockRV anchor_;
  Blocks copies_, inner_copies_;
  LoopRV grid_, thread_;
};

/// The ways to shape one thread's tile.
std::vector<ThreadPlan> tiles_for(const ThreadShape& shape) {
  const Nest& nest = shape.nest;
  std::vector<ThreadPlan> plans;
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
        ThreadPlan plan{.width = width, .across = axis, .rows = rows};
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
  const auto shape = std::make_shared<const ThreadShape>(group);
  const double result_bytes = shape->nest.output.footprint(shape->nest.whole());
  Stage stage;
  const auto add = [&](const ThreadPlan& plan) {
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
  for (ThreadPlan plan : tiles_for(*shape)) {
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
