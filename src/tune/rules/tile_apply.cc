// Turns a tile plan into steps of a schedule.
#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/tune/rules/tile_plan.h"

namespace tilewright::rules {
namespace {

void append(Loops& to, const Loops& more) { to.insert(to.end(), more.begin(), more.end()); }

class Tiler {
 public:
  Tiler(Schedule& sch, const Contraction& contraction, const TilePlan& plan)
      : sch_(sch),
        contraction_(contraction),
        nest_(contraction.nest()),
        target_(contraction.target),
        plan_(plan),
        shape_(*plan.shape),
        axes_(*shape_.axes),
        block_(contraction.group.anchor.block) {}

  void apply() {
    const std::optional<Member>& epilogue = contraction_.group.epilogue;
    const BlockRV writer = epilogue ? epilogue->block : *sch_.cache_write(block_, 0, "local");
    std::optional<BlockRV> panel;
    std::optional<BlockRV> strip;
    if (plan_.packing != Staging::kNone) panel = cache(axes_.panel->input);
    if (plan_.strip_packing != Staging::kNone)
      strip = cache(shape_.interleaved ? *shape_.interleaved : axes_.strip->input);
    if (contraction_.pad && plan_.padding == Staging::kNone)
      *sch_.compute_inline(contraction_.group.producers[*contraction_.pad].block);

    tile_loops();
    const LoopRV home = plan_.depth != 0 ? tasks_.back() : task_.back();
    *sch_.reverse_compute_at(writer, home, false, -1, kExtended);
    const LoopRV task_home = depth_.empty() ? tasks_.back() : depth_[0];
    if (panel)
      pack(*panel, *axes_.panel, shape_.width(), plan_.packing,
           plan_.panels_first ? panels_ : task_home);
    if (strip && shape_.interleaved) {
      interleave(*strip, plan_.strip_packing);
    } else if (strip) {
      pack(*strip, *axes_.strip, shape_.rows, plan_.strip_packing,
           plan_.panels_first ? task_home : task_[task_.size() - 2]);
    }
    place_producers();
    if (!axes_.output_is_dense) put_columns_last();
    finish_writer(writer, home);

    for (const LoopRV& loop : unrolled_) *sch_.unroll(loop);
    for (size_t i = 0; i + 1 < tile_.size(); ++i) *sch_.unroll(tile_[i]);
    *sch_.vectorize(tile_.back(), kExtended);
    for (const LoopRV& loop : terms_) *sch_.unroll(loop);
    for (const LoopRV& loop : tasks_) {
      if (plan_.is_parallel && !is_int(sch_.get(loop).extent, 1)) *sch_.parallel(loop, kExtended);
    }
    if (sch_.get(block_).init) *sch_.decompose_reduction(block_, reduction_.front());
  }

 private:
  BlockRV cache(size_t input) {
    const std::vector<BufferRegion>& reads = sch_.get(block_).reads;
    const auto read = std::ranges::find(reads, nest_.inputs[input].buffer, &BufferRegion::buffer);
    return *sch_.cache_read(block_, static_cast<int>(read - reads.begin()), "global", {block_});
  }

  /// The tasks along an axis, and the steps of each. One that has all of it does so at any size.
  Value::List task_factors(size_t axis, int64_t steps, int64_t step) const {
    if (nest_.axes[axis].is_symbolic && steps * step >= nest_.axes[axis].extent)
      return {1, std::nullopt};
    return {std::nullopt, steps};
  }

  void tile_loops() {
    const auto loop_of = [&](size_t axis) { return nest_.axes[axis].loop; };
    Value::List across = task_factors(axes_.column, plan_.task_panels, shape_.width());
    across.insert(across.end(), {shape_.vectors, axes_.lanes});
    const Loops columns = *sch_.split(loop_of(axes_.column), across);
    panels_ = columns[1];
    for (const Axis& axis : nest_.axes) {
      if (axis.extent == 1) (axis.is_reduction ? reduction_ : tasks_).push_back(axis.loop);
    }
    if (plan_.columns_first) tasks_.push_back(columns[0]);
    if (plan_.panels_first) task_.push_back(panels_);
    for (size_t i = 0; i < axes_.rows.size(); ++i) {
      const bool is_tiled = axes_.rows[i] == axes_.row;
      Value::List factors{std::nullopt};
      if (i == plan_.cut)
        factors = task_factors(axes_.rows[i], plan_.task_rows, is_tiled ? shape_.rows : 1);
      if (is_tiled) factors.emplace_back(shape_.rows);
      const Loops parts = factors.size() > 1 ? *sch_.split(loop_of(axes_.rows[i]), factors)
                                             : Loops{loop_of(axes_.rows[i])};
      (i <= plan_.cut ? tasks_ : task_).push_back(parts[0]);
      if (i == plan_.cut) task_.push_back(parts[1]);
      if (is_tiled) tile_.push_back(parts.back());
    }
    if (!plan_.columns_first) tasks_.push_back(columns[0]);
    if (!plan_.panels_first) task_.push_back(panels_);
    append(tile_, {columns[2], columns[3]});

    for (const size_t axis : contraction_.reduction_order(plan_)) {
      LoopRV loop = loop_of(axis);
      if (axis == contraction_.depth_axis && plan_.depth != 0) {
        const Loops parts = *sch_.split(loop, {std::nullopt, plan_.depth});
        depth_ = {parts[0]};
        loop = parts[1];
      }
      if (axis == contraction_.depth_axis && shape_.uses_dots) {
        const Loops parts = *sch_.split(loop, {std::nullopt, contraction_.terms});
        terms_ = {parts[1]};
        loop = parts[0];
      }
      reduction_.push_back(loop);
      if (shape_.unrolled[axis]) unrolled_.push_back(loop);
    }
    Loops order;
    for (const Loops& part : {tasks_, depth_, task_, reduction_, tile_, terms_})
      append(order, part);
    *sch_.reorder(order);
    reduction_.insert(reduction_.begin(), depth_.begin(), depth_.end());
  }

  /// Lays out the part for each tile after the last, with the tile's `width` as its last axis.
  void pack(const BlockRV& packer, const Packable& operand, int64_t width, Staging staging,
            const LoopRV& home) {
    const Operand& source = nest_.inputs[operand.input];
    const size_t dimension = operand.dimension;
    Loops loops;
    int threads = 1;
    // Under a band, all of an operand that changes is all that the band reads.
    const Band& band = contraction_.group.anchor.band;
    if (staging == Staging::kLocal || (band && !contraction_.is_constant(source))) {
      const LoopRV& at = staging == Staging::kLocal ? home : *band;
      *sch_.compute_at(packer, at, true);
      loops = loops_inside(sch_, packer, at);
    } else {
      loops = *sch_.get_loops(packer);
      threads = threads_for(source.footprint(nest_.whole()) / kL2Bandwidth, target_);
    }
    // A dot-product instruction wants its terms side by side.
    size_t depth = 0;
    size_t digits = 0;
    std::tie(depth, digits) = contraction_.depth_dimensions(source);
    const auto rearranged = [&]<class T>(std::vector<T> parts, const auto& join,
                                         const auto& divide) {
      std::vector<T> last;
      size_t across = dimension;
      if (shape_.uses_dots) {
        for (size_t i = 1; i < digits; ++i) {
          parts[depth] = join(parts[depth], parts[depth + 1], source.buffer->shape[depth + i]);
          parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(depth + 1));
          across -= across > depth ? 1 : 0;
        }
        std::tie(parts[depth], last.emplace_back()) = divide(T(parts[depth]), contraction_.terms);
      }
      std::vector<T> first;
      if (operand.group != 0)
        std::tie(first.emplace_back(), parts[across]) = divide(T(parts[across]), operand.group);
      const auto [tile, within] = divide(parts[across], width);
      first.push_back(tile);
      parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(across));
      parts.insert(parts.begin(), first.begin(), first.end());
      parts.push_back(within);
      parts.insert(parts.end(), last.begin(), last.end());
      return parts;
    };
    loops = rearranged(
        loops, [&](const LoopRV& a, const LoopRV& b, const Expr&) { return *sch_.fuse({a, b}); },
        [&](const LoopRV& loop, int64_t size) {
          const Loops parts = *sch_.split(loop, {std::nullopt, size});
          return std::pair(parts[0], parts[1]);
        });
    *sch_.reorder(loops);
    const IndexMap panels =
        IndexMap::from(source.indices.size(), [&](const std::vector<Expr>& index) {
          return rearranged(
              index,
              [](const Expr& a, const Expr& b, const Expr& size) { return a * *as_int(size) + b; },
              [](const Expr& at, int64_t size) {
                return std::pair(floordiv(at, size), floormod(at, size));
              });
        });
    // With no pad value, the end of the last panel is left unset.
    *sch_.run("transform_layout", packer, write_buffer(0), panels, Value(),
              /*assume_injective=*/true);
    if (!shape_.uses_dots) return schedule_pointwise(sch_, packer, loops, target_, threads);
    *sch_.unroll(loops.back());
    *sch_.vectorize(loops.end()[-2], kExtended);
    mark_parallel(sch_, {loops[0]}, threads);
  }

  /// Has `copier` lay the terms of each dot product side by side, as a new last axis.
  void interleave(const BlockRV& copier, Staging staging) {
    const Operand& source = nest_.inputs[*shape_.interleaved];
    const size_t depth = contraction_.depth_dimensions(source).first;
    const Band home = staging == Staging::kLocal ? tasks_.back() : contraction_.group.anchor.band;
    if (home) *sch_.compute_at(copier, *home, true, -1, kExtended);
    Loops loops = own_loops(sch_, copier, home);
    if (loops.size() != source.indices.size()) throw Refusal("a copy has loops of its own", {});
    const Loops parts = *sch_.split(loops[depth], {std::nullopt, contraction_.terms});
    loops[depth] = parts[0];
    loops.push_back(parts[1]);
    *sch_.reorder(loops);
    const IndexMap groups = IndexMap::from(source.indices.size(), [&](std::vector<Expr> index) {
      index.push_back(floormod(index[depth], contraction_.terms));
      index[depth] = floordiv(index[depth], contraction_.terms);
      return index;
    });
    *sch_.run("transform_layout", copier, write_buffer(0), groups, Value(),
              /*assume_injective=*/true);
    *sch_.unroll(loops.back());
    *sch_.vectorize(loops.end()[-2], kExtended);
    if (home) return;
    mark_parallel(sch_,
                  {loops.begin(), loops.begin() + static_cast<std::ptrdiff_t>(
                                                      std::min(depth + 1, loops.size() - 2))},
                  threads_for(source.footprint(nest_.whole()) / kL3Bandwidth, target_));
  }

  void place_producers() {
    const std::vector<Member>& producers = contraction_.group.producers;
    for (size_t i = 0; i < producers.size(); ++i) {
      if (i == contraction_.pad && contraction_.is_padded(shape_.interleaved)) {
        interleave(producers[i].block, plan_.padding);
      } else if (i != contraction_.pad || plan_.padding == Staging::kWhole) {
        schedule_pointwise(sch_, producers[i], target_);
      } else if (plan_.padding == Staging::kLocal) {
        *sch_.compute_at(producers[i].block, tasks_.back());
        schedule_pointwise(sch_, producers[i].block,
                           loops_inside(sch_, producers[i].block, tasks_.back()), target_, 1);
      }
    }
  }

  /// Makes the accumulators dense along the vectors.
  void put_columns_last() {
    const std::vector<Operand::Dimension>& dimensions = nest_.output.dimensions;
    const auto column =
        std::ranges::find_if(dimensions, [&](const auto& d) { return d.axes[axes_.column]; }) -
        dimensions.begin();
    *sch_.transform_layout(
        block_, write_buffer(0), IndexMap::from(dimensions.size(), [&](std::vector<Expr> index) {
          std::rotate(index.begin() + column, index.begin() + column + 1, index.end());
          return index;
        }));
  }

  /// The accumulators stay in registers only if every access to them has a constant index.
  void finish_writer(const BlockRV& writer, const LoopRV& home) {
    Loops loops = loops_inside(sch_, writer, home);
    const std::optional<Nest> nest = Nest::of(sch_, writer, loops);
    // A long epilogue is better off as a loop that reads them from the stack.
    constexpr double kShortEpilogue = 8;
    if (plan_.depth != 0 || !nest || nest->operations > kShortEpilogue)
      return schedule_pointwise(sch_, writer, loops, target_, 1);
    const Operand& sums =
        *std::ranges::find(nest->inputs, sch_.get(block_).writes[0].buffer, &Operand::buffer);
    for (size_t axis = loops.size(); axis-- > 0;) {
      if (!sums.dimensions.empty() && nest->stride(sums, axis) != 1) continue;
      const Loops parts = *sch_.split(loops[axis], {std::nullopt, axes_.lanes});
      loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(axis));
      loops.insert(axes_.output_is_dense ? loops.end() : loops.begin(), parts[0]);
      Loops order = loops;
      order.push_back(parts[1]);
      *sch_.reorder(order);
      *sch_.vectorize(parts[1], kExtended);
      break;
    }
    for (const LoopRV& loop : loops) *sch_.unroll(loop);
  }

  Schedule& sch_;
  const Contraction& contraction_;
  const Nest& nest_;
  const Target& target_;
  const TilePlan& plan_;
  const TileShape& shape_;
  const TileAxes& axes_;
  BlockRV block_;
  LoopRV panels_;
  Loops tasks_;
  Loops depth_;
  Loops task_;
  Loops reduction_;
  Loops unrolled_;
  Loops tile_;
  Loops terms_;  // Those of one dot-product instruction.
};

}  // namespace

void apply_plan(Schedule& sch, const Contraction& contraction, const TilePlan& plan) {
  Tiler(sch, contraction, plan).apply();
}

}  // namespace tilewright::rules
