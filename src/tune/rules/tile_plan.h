// One way to run a reduction as register tiles. The loops are, from the outside in:
//
//   tasks:   the rows before the cut and the groups of columns, in either order, in parallel
//   depth:   the blocks of the reduction, if it is cut into blocks
//   a task:  the rows after the cut and the group's panels of columns, in either order
//   a tile:  the reduction, then `rows` x `vectors` x `lanes` accumulators
//
// A *column* is a step along the axis that the vectors run along. Every other axis of the output is
// a *row* axis, and the tile spans one of them.
#pragma once

#include <optional>
#include <vector>

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {

/// Where an operand is copied or computed before the tiles read it.
enum class Staging : uint8_t {
  kNone,   // It is read in place. A padded one is inlined, and its zeros are skipped.
  kWhole,  // All at once, before the tasks. For a constant, that is before the calls.
  kLocal,  // By each task, for what that task reads.
};

/// What it costs to move one vector's worth of elements into a dense, or a transposed, tile.
inline constexpr double kCopyCycles = 1.5;
inline constexpr double kTransposeCycles = 3;

/// An input that one axis of the tile indexes, in one dimension: by itself, or within a group.
struct Packable {
  size_t input;
  size_t dimension;
  int64_t group = 0;  // Its size, if the index also counts groups.
};

/// What follows from the choice of the two axes of the tile.
struct TileAxes {
  size_t column;
  std::optional<size_t> row;
  std::vector<size_t> rows;  // All the row axes, outermost first. `row` is last, as a rule.
  int64_t lanes;
  bool output_is_dense;
  double store_cycles;  // For each vector of results.
  /// The input that the tile's rows share, and the one that its columns share, if they can be
  /// packed.
  std::optional<Packable> panel;
  std::optional<Packable> strip;
  /// Whether the tile's rows are in planes of the output, pages apart, that an outer loop goes
  /// down.
  bool crosses_planes = false;
};

struct TileShape {
  const TileAxes* axes;
  int64_t rows;
  int64_t vectors;
  AxisSet unrolled;  // Of the reduction axes.
  /// Each input's distance between lanes. It has none if it is not regular.
  std::vector<std::optional<int64_t>> strides;
  std::vector<double> load_cycles;  // For a vector of each.

  /// Whether each step of the reduction finds the strip's values in another cache line.
  bool strip_is_scattered = false;

  /// Whether its operands can be laid out for the dot-product instruction.
  bool uses_dots = false;
  /// The input, if any, that is not a strip but has to be copied for that, as a channels-first
  /// image is.
  std::optional<size_t> interleaved;

  int64_t width() const { return vectors * axes->lanes; }
};

struct TilePlan {
  const TileShape* shape;
  size_t cut;         // The position in `TileAxes::rows` of the axis that tasks divide.
  int64_t task_rows;  // How many steps of it a task has, or tiles if it is the tile's row axis.
  int64_t task_panels;
  bool columns_first;     // Among the tasks.
  bool panels_first;      // Within a task.
  int64_t depth;          // The length of a block of `Contraction::depth_axis`, or 0.
  Staging packing;        // Of the panel.
  Staging strip_packing;  // Or of the interleaved input, unless padding it does that too.
  Staging padding;

  bool is_parallel;
};

/// A group, and what the rule has worked out about it.
struct Contraction {
  Group group;
  Target target;
  std::vector<size_t> reductions;
  size_t depth_axis = 0;  // The longest of them.
  /// With a dot-product instruction, how many steps of `depth_axis` it takes at once.
  int64_t terms = 1;
  /// The producer that only pads an input with zeros, and that input.
  std::optional<size_t> pad;
  size_t padded_input = 0;
  /// The axes that decide whether a product is a padding zero, and the share that are not: in the
  /// block as it stands, and with `pad` inlined.
  struct Skipping {
    AxisSet axes;
    double kept = 1;
    /// The axes in each test that changes from step to step, as a transposed convolution's does.
    std::vector<AxisSet> periodic;
  };
  Skipping own_skipping;
  Skipping padded_skipping;

  const Nest& nest() const { return group.anchor.nest; }
  bool is_constant(const Operand& operand) const;
  bool is_padded(std::optional<size_t> input) const { return pad && input == padded_input; }
  const Skipping& skipping(const TilePlan& plan) const {
    return pad && plan.padding == Staging::kNone ? padded_skipping : own_skipping;
  }
  /// The first of the neighbouring dimensions that `depth_axis` runs through, and how many they
  /// are. The count is 0 unless they are its alone.
  std::pair<size_t, size_t> depth_dimensions(const Operand& operand) const;
  /// The reduction axes of a tile, outermost first.
  std::vector<size_t> reduction_order(const TilePlan& plan) const;
};

/// The vector registers that a tile needs.
int64_t registers_for(const Contraction& contraction, const TileShape& shape);
/// The cycles for one step of the reduction over the whole output, on one thread.
double step_cycles(const Contraction& contraction, const TileShape& shape, bool is_packed);
double estimate_cycles(const Contraction& contraction, const TilePlan& plan);
void apply_plan(Schedule& sch, const Contraction& contraction, const TilePlan& plan);

}  // namespace tilewright::rules
