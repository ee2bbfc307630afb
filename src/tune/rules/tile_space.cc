// Lists the tile plans that suit a reduction's access pattern and the target.
#include <algorithm>
#include <bit>
#include <deque>
#include <memory>
#include <set>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/tile_plan.h"

namespace tilewright::rules {
namespace {

constexpr size_t kShapesPerAxes = 5;
constexpr size_t kShapes = 24;
constexpr int64_t kPageElements = 1024;
constexpr int64_t kMaxRows = 16;
constexpr int64_t kMaxVectors = 8;
/// The most copies of a tile that unrolling the reduction may make.
constexpr int64_t kMaxUnrolledSteps = 9;

/// Samples the conditions under which `value` is not a padding zero.
Contraction::Skipping find_skipping(const Nest& nest, const Expr& value) {
  Expr condition;
  for_each<Call>(value, [&](const Call& call) {
    if (call.op == Op::kIfThenElse && !call.args[0].reads_memory() && is_zero(call.args[2])) {
      condition = logical_and(condition, call.args[0]);
    }
  });
  if (!condition) return {};
  constexpr uint64_t kSamples = 256;
  const AxisSet axes = nest.axes_in(condition);
  double kept = 0;
  for (uint64_t sample = 0; sample < kSamples; ++sample) {
    VarMap point;
    for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
      if (axes[axis])
        point[nest.axes[axis].loop.var] =
            integer(static_cast<int64_t>(hash_combine(sample, axis) % nest.axes[axis].extent));
    }
    kept += is_int(substitute(condition, point), 0) ? 0 : 1;
  }
  Contraction::Skipping skipping{axes, std::max(kept, 1.0) / kSamples};
  for (const Expr& part : conjuncts(condition)) {
    if (as_binary(part, BinaryOp::kEq)) skipping.periodic.push_back(nest.axes_in(part));
  }
  return skipping;
}

void find_padding(Contraction& contraction) {
  const Nest& nest = contraction.nest();
  contraction.own_skipping = find_skipping(nest, nest.value);
  for (size_t i = 0; i < contraction.group.producers.size() && !contraction.pad; ++i) {
    const Nest& producer = contraction.group.producers[i].nest;
    const auto reads_it = [&](const Operand& input) {
      return input.buffer == producer.output.buffer;
    };
    if (!as_call(producer.value, Op::kIfThenElse) ||
        std::ranges::count_if(nest.inputs, reads_it) != 1)
      continue;
    const auto input = std::ranges::find_if(nest.inputs, reads_it);
    VarMap position;
    for (size_t d = 0; d < input->indices.size(); ++d) {
      if (const Var var = Var::from(producer.output.indices[d])) position[var] = input->indices[d];
    }
    contraction.pad = i;
    contraction.padded_input = input - nest.inputs.begin();
    contraction.padded_skipping = find_skipping(
        nest, nest.value + cast(nest.value.dtype(), substitute(producer.value, position)));
  }
}

/// An input that moves with `axis` and not with `other`.
std::optional<Packable> find_packable(const Contraction& contraction, size_t axis,
                                      std::optional<size_t> other) {
  const Nest& nest = contraction.nest();
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    const Operand& input = nest.inputs[i];
    const auto uses_axis = [&](const Operand::Dimension& dimension) {
      return dimension.axes[axis];
    };
    if (std::ranges::count_if(input.dimensions, uses_axis) != 1 || contraction.is_padded(i) ||
        (other && input.axes[*other]) ||
        std::ranges::count(nest.inputs, input.buffer, &Operand::buffer) != 1)
      continue;
    const size_t own = std::ranges::find_if(input.dimensions, uses_axis) - input.dimensions.begin();
    const Axis& moving = nest.axes[axis];
    if (input.indices[own].is(moving.loop.var)) return Packable{i, own};
    if (axis > 0 && !moving.is_symbolic &&
        identical(input.indices[own],
                  nest.axes[axis - 1].loop.var * moving.extent + moving.loop.var))
      return Packable{i, own, moving.extent};
  }
  return std::nullopt;
}

TileAxes make_axes(const Contraction& contraction, size_t column, std::optional<size_t> row) {
  const Nest& nest = contraction.nest();
  const Axis& axis = nest.axes[column];
  const auto fitting = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(axis.extent)));
  TileAxes axes{column,
                row,
                {},
                std::min(nest.lanes(contraction.target.vector_bits), fitting),
                nest.stride(nest.output, column) == 1};
  const bool transposes = row && nest.stride(nest.output, *row) == 1;
  axes.store_cycles = axes.output_is_dense ? kCopyCycles
                      : transposes         ? kTransposeCycles
                                           : 4 * static_cast<double>(axes.lanes);
  axes.panel = find_packable(contraction, column, row);
  if (row) axes.strip = find_packable(contraction, *row, column);
  for (size_t other = 0; other < nest.axes.size(); ++other) {
    if (!nest.axes[other].is_reduction && nest.axes[other].extent > 1 && other != column &&
        other != row)
      axes.rows.push_back(other);
  }
  // Axes that pick another panel, such as a batch, go outside those that share one.
  if (axes.panel)
    std::ranges::stable_partition(
        axes.rows, [&](size_t other) { return nest.inputs[axes.panel->input].axes[other]; });
  if (!row) return axes;
  axes.crosses_planes = axes.output_is_dense && !axes.rows.empty() && axes.rows.back() > *row &&
                        nest.stride(nest.output, *row) >= kPageElements;
  axes.rows.push_back(*row);
  return axes;
}

/// Nothing; the short innermost axes; and those with the taps that slide along the tile.
std::vector<AxisSet> unrollings_for(const Contraction& contraction, const TileAxes& axes) {
  const Nest& nest = contraction.nest();
  AxisSet sliding;
  for (const Operand& input : nest.inputs) {
    for (const Operand::Dimension& dimension : input.dimensions) {
      if (dimension.axes[axes.column] || (axes.row && dimension.axes[*axes.row]))
        sliding |= dimension.axes;
    }
  }
  std::vector<AxisSet> choices{{}};
  for (const bool slides : {false, true}) {
    AxisSet chosen;
    int64_t steps = 1;
    for (size_t i = contraction.reductions.size(); i-- > 0;) {
      const size_t axis = contraction.reductions[i];
      const bool fits =
          !nest.axes[axis].is_symbolic && steps * nest.axes[axis].extent <= kMaxUnrolledSteps;
      if (!slides && !fits) break;
      if (!fits || (slides && !sliding[axis])) continue;
      chosen.set(axis);
      steps *= nest.axes[axis].extent;
    }
    if (std::ranges::count(choices, chosen) == 0) choices.push_back(chosen);
  }
  return choices;
}

/// Everything that the options point into.
struct Space {
  Contraction contraction;
  std::deque<TileAxes> axes;
  std::vector<TileShape> shapes;
};

double shape_cycles(const Contraction& contraction, const TileShape& shape) {
  double steps = 1;
  for (const size_t axis : contraction.reductions)
    steps *= static_cast<double>(contraction.nest().axes[axis].extent);
  const double vectors =
      contraction.nest().points() / steps / static_cast<double>(shape.axes->lanes);
  return step_cycles(contraction, shape, true) * steps + vectors * shape.axes->store_cycles;
}

void keep_best(const Contraction& contraction, std::vector<TileShape>& shapes, size_t count) {
  std::vector<std::pair<double, size_t>> ranks;
  for (size_t i = 0; i < shapes.size(); ++i)
    ranks.emplace_back(shape_cycles(contraction, shapes[i]), i);
  std::ranges::sort(ranks);
  std::vector<TileShape> best;
  for (size_t i = 0; i < std::min(count, ranks.size()); ++i)
    best.push_back(shapes[ranks[i].second]);
  shapes = std::move(best);
}

std::vector<TileShape> shapes_for(const Contraction& contraction, const TileAxes& axes,
                                  const AxisSet& unrolled) {
  const Nest& nest = contraction.nest();
  const int64_t height = std::min(axes.row ? nest.axes[*axes.row].extent : 1, kMaxRows);
  std::vector<TileShape> shapes;
  for (int64_t vectors = 1;
       vectors <= std::min(kMaxVectors, ceil_div(nest.axes[axes.column].extent, axes.lanes));
       ++vectors) {
    TileShape shape{&axes, 1, vectors, unrolled};
    for (const Operand& input : nest.inputs) {
      const auto stride =
          shape.strides.emplace_back(nest.stride(input, axes.column, shape.width()));
      shape.load_cycles.push_back(stride == 0 || stride == 1
                                      ? 1
                                      : nest.load_cycles(input, axes.column, axes.lanes, vectors));
    }
    shape.strip_is_scattered =
        axes.strip &&
        !nest.inputs[axes.strip->input].dimensions.back().axes[contraction.depth_axis] &&
        nest.inputs[axes.strip->input].axes[contraction.depth_axis];
    if (contraction.terms > 1 && axes.panel && axes.lanes >= 4 &&
        !unrolled[contraction.depth_axis]) {
      const size_t other = 1 - axes.panel->input;
      const bool is_side_by_side =
          nest.stride(nest.inputs[other], contraction.depth_axis, contraction.terms) == 1;
      const size_t digits = contraction.depth_dimensions(nest.inputs[other]).second;
      shape.uses_dots = shape.strides[other] == 0 &&
                        contraction.depth_dimensions(nest.inputs[axes.panel->input]).second > 0 &&
                        (is_side_by_side || digits == 1);
      if (shape.uses_dots && !is_side_by_side && !shape.strip_is_scattered)
        shape.interleaved = other;
    }
    std::vector<TileShape> same_width;
    for (shape.rows = height; shape.rows >= 1; --shape.rows) {
      if (registers_for(contraction, shape) <= contraction.target.vector_registers)
        same_width.push_back(shape);
    }
    keep_best(contraction, same_width, 2);
    shapes.insert(shapes.end(), same_width.begin(), same_width.end());
  }
  keep_best(contraction, shapes, kShapesPerAxes);
  return shapes;
}

void find_shapes(Space& space) {
  const Contraction& contraction = space.contraction;
  const std::vector<Axis>& all = contraction.nest().axes;
  std::vector<size_t> spatial;
  for (size_t axis = 0; axis < all.size(); ++axis) {
    if (!all[axis].is_reduction && all[axis].extent > 1) spatial.push_back(axis);
  }
  // Later axes come first, so that of two equal shapes the one with nearer rows is kept.
  std::ranges::reverse(spatial);
  for (const size_t column : spatial) {
    for (const size_t row : spatial) {
      if (row == column && spatial.size() > 1) continue;
      const TileAxes& axes = space.axes.emplace_back(
          make_axes(contraction, column, row == column ? std::nullopt : std::optional(row)));
      for (const AxisSet& unrolled : unrollings_for(contraction, axes)) {
        for (TileShape& shape : shapes_for(contraction, axes, unrolled))
          space.shapes.push_back(std::move(shape));
      }
    }
  }
  keep_best(contraction, space.shapes, kShapes);
  // Such tiles may also finish their planes before they go on to the next.
  for (size_t i = 0, count = space.shapes.size(); i < count; ++i) {
    TileShape shape = space.shapes[i];
    if (!shape.axes->crosses_planes || shape.strip_is_scattered) continue;
    TileAxes& axes = space.axes.emplace_back(*shape.axes);
    std::ranges::sort(axes.rows);
    axes.crosses_planes = false;
    shape.axes = &axes;
    space.shapes.push_back(std::move(shape));
  }
}

/// Ways to divide `count` steps among tasks: singly, in small groups, by thread, and not at all.
std::set<int64_t> group_sizes(int64_t count, bool is_symbolic, int threads, int64_t small) {
  if (is_symbolic) return {1, std::min(small, count), count};
  return {1, ceil_div(count, ceil_div(count, small * threads) * threads), ceil_div(count, threads),
          count};
}

std::set<int64_t> depths_for(const Contraction& contraction, const TileShape& shape) {
  const Nest& nest = contraction.nest();
  const int64_t length = nest.axes[contraction.depth_axis].extent;
  int64_t panel_bytes =
      shape.width() * nest.output.buffer->dtype.bytes() / (shape.uses_dots ? contraction.terms : 1);
  for (const size_t axis : contraction.reductions) panel_bytes *= nest.axes[axis].extent;
  std::set<int64_t> depths{0};
  for (const int64_t room :
       {contraction.target.l1_bytes * 2 / 3, contraction.target.l2_bytes / 4}) {
    constexpr int64_t kLeastDepth = 16;
    const int64_t depth = round_up(ceil_div(length, ceil_div(panel_bytes, room)), kLeastDepth);
    if (depth * 3 / 2 < length) depths.insert(depth);
  }
  return depths;
}

/// Replaces each plan by one for each of `values` of a field, keeping those that `is_useful`
/// accepts.
template <class Field, class Values, class Test>
void branch(std::vector<TilePlan>& plans, Field TilePlan::* field, const Values& values,
            const Test& is_useful) {
  std::vector<TilePlan> next;
  for (TilePlan plan : plans) {
    for (const Field value : values(plan)) {
      plan.*field = value;
      if (is_useful(plan)) next.push_back(plan);
    }
  }
  plans = std::move(next);
}

std::vector<TilePlan> plans_for(const Contraction& contraction, const TileShape& shape) {
  const std::vector<Axis>& all = contraction.nest().axes;
  const TileAxes& axes = *shape.axes;
  const int threads = contraction.target.threads;
  const int64_t panels = ceil_div(all[axes.column].extent, shape.width());
  const auto steps_at = [&](size_t cut) {
    return cut < axes.rows.size()
               ? ceil_div(all[axes.rows[cut]].extent, axes.rows[cut] == axes.row ? shape.rows : 1)
               : 1;
  };
  const auto all_of = [](auto values) { return [values](const TilePlan&) { return values; }; };
  const auto always = [](const TilePlan&) { return true; };
  const auto both = all_of(std::array{false, true});
  const auto stagings = all_of(std::array{Staging::kNone, Staging::kWhole, Staging::kLocal});
  const auto has_row_tasks = [&](const TilePlan& p) {
    return p.cut > 0 || p.task_rows < steps_at(0);
  };
  const auto has_task_rows = [&](const TilePlan& p) {
    return p.cut + 1 < axes.rows.size() || p.task_rows > 1;
  };

  std::vector<TilePlan> plans;
  for (size_t cut = 0; cut < std::max<size_t>(axes.rows.size(), 1); ++cut) {
    const bool is_symbolic = cut < axes.rows.size() && all[axes.rows[cut]].is_symbolic;
    for (const int64_t rows :
         group_sizes(steps_at(cut), is_symbolic, threads, axes.rows.size() == cut + 1 ? 24 : 4)) {
      if (cut == 0 || rows < steps_at(cut))
        plans.push_back({.shape = &shape, .cut = cut, .task_rows = rows});
    }
  }
  branch(plans, &TilePlan::task_panels,
         all_of(group_sizes(panels, all[axes.column].is_symbolic, threads, 4)), always);
  branch(plans, &TilePlan::columns_first, both, [&](const TilePlan& p) {
    return !p.columns_first || (has_row_tasks(p) && p.task_panels < panels);
  });
  branch(plans, &TilePlan::panels_first, both, [&](const TilePlan& p) {
    return p.panels_first || (has_task_rows(p) && p.task_panels > 1);
  });
  branch(plans, &TilePlan::is_parallel, both, [&](const TilePlan& p) {
    const bool has_tasks = has_row_tasks(p) || p.task_panels < panels;
    return p.is_parallel ? has_tasks && threads > 1 : !has_tasks || threads == 1;
  });
  branch(plans, &TilePlan::depth, all_of(depths_for(contraction, shape)), [&](const TilePlan& p) {
    return p.depth == 0 || (has_task_rows(p) && !shape.unrolled[contraction.depth_axis]);
  });
  branch(plans, &TilePlan::packing, stagings, [&](const TilePlan& p) {
    if (!axes.panel) return p.packing == Staging::kNone;
    if (shape.uses_dots && p.packing == Staging::kNone) return false;
    if (contraction.is_constant(contraction.nest().inputs[axes.panel->input]))
      return p.packing == Staging::kWhole;
    return p.packing != Staging::kLocal || has_task_rows(p) || shape.uses_dots ||
           shape.strides[axes.panel->input] != 1;
  });
  branch(plans, &TilePlan::strip_packing, stagings, [&](const TilePlan& p) {
    if (shape.interleaved)
      return (p.strip_packing == Staging::kNone) == contraction.is_padded(shape.interleaved);
    return p.strip_packing == Staging::kNone ? !(shape.uses_dots && shape.strip_is_scattered)
                                             : shape.strip_is_scattered;
  });
  branch(plans, &TilePlan::padding, stagings, [&](const TilePlan& p) {
    if (!contraction.pad || p.padding != Staging::kNone)
      return contraction.pad || p.padding == Staging::kNone;
    if (contraction.is_padded(shape.interleaved) ||
        (shape.uses_dots && contraction.padded_skipping.axes[contraction.depth_axis]))
      return false;
    // Tests that differ from tile to tile keep the sums out of registers, unless they can be
    // peeled.
    const bool varies = axes.row && contraction.padded_skipping.axes[*axes.row] &&
                        shape.rows < all[*axes.row].extent;
    return !varies || (p.depth == 0 && contraction.padded_skipping.periodic.empty());
  });
  return plans;
}

/// Sizes are given as parts of the whole, so that plans with different tiles can be neighbours.
std::vector<int64_t> knobs_of(const Contraction& contraction, const TilePlan& plan) {
  const std::vector<Axis>& all = contraction.nest().axes;
  const TileAxes& axes = *plan.shape->axes;
  const auto parts = [](int64_t size, int64_t whole) {
    return size == 1 && whole > 2
               ? 0
               : static_cast<int64_t>(std::min<uint64_t>(ceil_div(whole, size), 3));
  };
  const int64_t rows = axes.rows.empty()
                           ? 1
                           : ceil_div(all[axes.rows[plan.cut]].extent,
                                      axes.rows[plan.cut] == axes.row ? plan.shape->rows : 1);
  const auto depth_level = plan.depth == 0
                               ? 0
                               : std::ranges::count_if(depths_for(contraction, *plan.shape),
                                                       [&](int64_t d) { return d >= plan.depth; });
  return {static_cast<int64_t>(axes.column * kMaxAxes + axes.row.value_or(axes.column)),
          plan.shape->rows * 100 + plan.shape->vectors,
          static_cast<int64_t>(plan.cut) * 4 + parts(plan.task_rows, rows),
          parts(plan.task_panels, ceil_div(all[axes.column].extent, plan.shape->width())),
          plan.columns_first ? 1 : 0,
          plan.panels_first ? 1 : 0,
          depth_level,
          static_cast<int64_t>(plan.packing),
          static_cast<int64_t>(plan.strip_packing),
          static_cast<int64_t>(plan.padding),
          static_cast<int64_t>(plan.shape->unrolled.count()),
          axes.crosses_planes ? 1 : 0};
}

}  // namespace

std::optional<int64_t> dot_product_for(const Nest& nest, const Target& target) {
  const Binary* sum = nest.value.dtype().bits == 32 && nest.inputs.size() == 2
                          ? as_binary(nest.value, BinaryOp::kAdd)
                          : nullptr;
  const Binary* product = sum ? as_binary(sum->b, BinaryOp::kMul) : nullptr;
  const auto narrow_type = [](const Expr& factor) {
    return factor.as<Cast>() && factor.as<Cast>()->value.as<Load>()
               ? factor.as<Cast>()->value.dtype()
               : kVoid;
  };
  if (!product || !target.has_dot_product(narrow_type(product->a), narrow_type(product->b)) ||
      narrow_type(product->a).is_float() != nest.value.dtype().is_float()) {
    return std::nullopt;
  }
  return 32 / narrow_type(product->a).bits;
}

bool Contraction::is_constant(const Operand& operand) const {
  return std::ranges::count(group.constants, operand.buffer) > 0;
}

std::pair<size_t, size_t> Contraction::depth_dimensions(const Operand& operand) const {
  const auto moves = [&](const Operand::Dimension& dimension) {
    return dimension.axes[depth_axis];
  };
  const auto first = std::ranges::find_if(operand.dimensions, moves);
  const auto last = std::find_if_not(first, operand.dimensions.end(), moves);
  const size_t position = first - operand.dimensions.begin();
  const auto is_alone = [](const Operand::Dimension& dimension) {
    return dimension.axes.count() == 1;
  };
  double size = 1;
  for (auto each = first; each != last; ++each) size *= each->size;
  const bool is_plain = last - first == 1
                            ? operand.indices[position].is(nest().axes[depth_axis].loop.var)
                            : std::all_of(first, last, is_alone) &&
                                  size == static_cast<double>(nest().axes[depth_axis].extent);
  return {position,
          is_plain && std::none_of(last, operand.dimensions.end(), moves) ? last - first : 0};
}

std::vector<size_t> Contraction::reduction_order(const TilePlan& plan) const {
  std::vector<size_t> order = reductions;
  // A tap that may be skipped goes outside the loops that do not care.
  std::ranges::stable_partition(
      order, [&](size_t axis) { return skipping(plan).axes[axis] && !plan.shape->unrolled[axis]; });
  return order;
}

Stage register_tiles(const Group& group, const Target& target) {
  const auto space = std::make_shared<Space>(Space{{group, target}});
  Contraction& contraction = space->contraction;
  const std::vector<Axis>& all = contraction.nest().axes;
  for (size_t axis = 0; axis < all.size(); ++axis) {
    if (all[axis].is_reduction && all[axis].extent > 1) contraction.reductions.push_back(axis);
  }
  if (contraction.reductions.empty()) return {};
  contraction.terms = dot_product_for(contraction.nest(), target).value_or(1);
  // Of equals, a dot product wants the innermost, along which memory is likely to be dense.
  contraction.depth_axis = *std::ranges::max_element(contraction.reductions, {}, [&](size_t axis) {
    return std::pair(all[axis].extent, contraction.terms > 1 ? axis : 0);
  });
  find_padding(contraction);
  find_shapes(*space);

  Stage stage;
  for (const TileShape& shape : space->shapes) {
    for (const TilePlan& plan : plans_for(contraction, shape)) {
      stage.push_back(
          {estimate_cycles(contraction, plan), knobs_of(contraction, plan),
           [space, plan](Schedule& sch) { apply_plan(sch, space->contraction, plan); }});
    }
  }
  return stage;
}

}  // namespace tilewright::rules
