// What the rules read from a block: its loops, and how each access moves with them.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "tilewright/ir/visit.h"
#include "tilewright/schedule/schedule.h"

namespace tilewright::rules {

/// A block under more loops than this is left to the fallback.
inline constexpr size_t kMaxAxes = 16;
/// What the model takes a symbolic extent to be, if the caller has not said.
inline constexpr int64_t kNominalExtent = 256;
/// A constant extent, or else what to expect of it in `func`.
int64_t typical_extent(const PrimFunc& func, const Expr& extent,
                       int64_t otherwise = kNominalExtent);

using AxisSet = std::bitset<kMaxAxes>;
/// How far each axis ranges in some part of a nest.
using Extents = std::array<double, kMaxAxes>;

struct Axis {
  LoopRV loop;
  int64_t extent;
  bool is_symbolic;
  bool is_reduction;
};

/// A load or the store, in terms of the loops.
struct Operand {
  struct Dimension {
    double size;
    std::vector<std::pair<size_t, double>> steps;  // How far the index moves with each axis.
    AxisSet axes;
  };

  Buffer buffer;
  std::vector<Expr> indices;
  std::vector<Dimension> dimensions;
  AxisSet axes;

  /// The bytes of the cache lines that it touches.
  double footprint(const Extents& extents) const;
};

enum class Bodies : uint8_t {
  kOneStore,
  /// Also a reduction into several buffers, such as argmin. Its first store is the output.
  kAnyUpdate,
};

struct Nest {
  std::vector<Axis> axes;
  Operand output;
  std::vector<Operand> inputs;  // Distinct, and without the running value of a reduction.
  Expr value;                   // What is stored.
  double operations = 0;        // The vector instructions for one value, loads aside.

  /// Nothing unless the block's body is one of `bodies`. Loops outside `loops` count as constants.
  static std::optional<Nest> of(const Schedule& sch, const BlockRV& block, const Loops& loops,
                                Bodies bodies = Bodies::kOneStore);

  bool is_reduction() const;
  double points() const;
  Extents whole() const;
  AxisSet axes_in(const Expr& expr) const;
  /// The elements between neighbours along `axis`, if that is the same throughout each aligned run
  /// of `span` of them. A symbolic distance counts as a large one.
  std::optional<int64_t> stride(const Operand& operand, size_t axis, int64_t span) const;
  std::optional<int64_t> stride(const Operand& operand, size_t axis) const {
    return stride(operand, axis, axes[axis].extent);
  }
  /// The load slots that a vector of `lanes` along `axis` takes: one if its lanes are neighbours or
  /// all the same, a few if a shuffle can pick them from a few vectors, and else two for each lane.
  /// `vectors` of them are unrolled together.
  double load_cycles(const Operand& operand, size_t axis, int64_t lanes, int64_t vectors = 1) const;
  /// The innermost axis along which `operand` is dense.
  std::optional<size_t> dense_axis(const Operand& operand) const;
  /// Whether every access runs on from the end of `inner` into the next step of `outer`.
  bool runs_on(size_t outer, size_t inner) const;
  /// The lanes of a vector of the widest type that it computes in.
  int64_t lanes(int vector_bits) const;
};

/// The block's loops that are inside `loop`.
Loops loops_inside(Schedule& sch, const BlockRV& block, const LoopRV& loop);

/// A rough count of the instructions in `value`, with a multiply and add as one.
double count_operations(const Expr& value);

/// The arithmetic operations in one call of a function, if its loops have constant extents.
double count_flops(const PrimFunc& func);

}  // namespace tilewright::rules
