// The state of `lower_tiles`. The members are defined in the files that the comments name.
#pragma once

#include <optional>
#include <vector>

#include "tilewright/lower/gpu/ptx.h"
#include "tilewright/lower/gpu/tiles.h"

namespace tilewright::gpu {

inline constexpr int64_t kWarpSize = 32;

/// The rows of a fragment that one warp holds together.
inline constexpr int64_t kSlabRows = 16;
/// The unit of swizzling, and the widest access.
inline constexpr int64_t kChunkBytes = 16;

Expr wide(int64_t value);
/// `body(i)` for each `i` below `count`, as an unrolled loop.
Stmt unrolled(const char* name, int64_t count, FunctionRef<Stmt(const Expr&)> body);

/// Loops of constant extents round one store, or round several to fragments. The indices are
/// simplified.
struct TileNest {
  std::vector<arith::Iterator> loops;
  Expr guard;
  Stmt body;
  Store store;  // The first.

  int64_t extent_of(const Var& var) const;
};

/// A matrix in shared memory, as panels of up to 128 bytes a row. Within a panel, each row's chunks
/// are permuted, so that eight rows of one column lie in different banks.
struct SharedTile {
  /// `columns` count along the axis of the buffer that is contiguous in memory.
  SharedTile(const Buffer& buffer, size_t rows_axis, size_t columns_axis, int64_t columns_together);
  SharedTile(Buffer storage, int64_t row_count, int64_t column_count);

  Expr offset(Analyzer& analyzer, const Expr& row, const Expr& column) const;
  /// The same for the first of eight rows, where nothing is permuted.
  Expr corner(const Expr& row, const Expr& column) const;
  int64_t panel_bytes() const { return panel * flat->dtype.bytes(); }

  Buffer flat;
  size_t row_axis = 0;
  size_t column_axis = 1;
  int64_t rows;
  int64_t columns;
  int64_t panel;  // In columns.
};

/// Warp (m, n) holds the n-th share of the columns, of slabs m, m + warps along the rows, and so
/// on. In a slab, lane l has rows l / 4 and 8 more, and in each eight columns, 2 * (l % 4) and the
/// next. This is where both mma and wgmma leave their sums.
struct Fragment {
  Buffer registers;
  std::vector<size_t> axes;  // The buffer's axes for the rows, and for the columns if it has them.
  int64_t slabs;             // In each warp.
  int64_t columns;           // In each warp.
};

/// A part of a global array that a tensor map describes.
struct Box {
  Var map;
  std::vector<Expr> origin;  // The columns first.
  int64_t rows;
};

/// What the warps that compute do, and what those that copy do.
struct Roles {
  Stmt worker;
  Stmt producer;
};

class TileLowering {
 public:
  TileLowering(Analyzer& analyzer, Kernel& kernel);
  void run();

 private:
  /// `sums[m, n] += a[m, k] * b[n, k]`, with each operand's indices in either order.
  struct Product {
    const Fragment& sums;
    std::array<Load, 2> factors;
    Var k;
    int64_t depth;
    bool overwrites;
  };

  /// The element of a fragment that a thread is working on.
  struct Position {
    Expr slab;
    Expr half;   // 0 or 1, for the row.
    Expr group;  // Of eight columns. Null in a nest over rows alone.
    Expr pair;   // 0 or 1, for the column.
  };

  // layouts.cc
  std::optional<TileNest> as_nest(const Stmt& stmt);
  void choose_layouts();
  void add_fragment(const Buffer& buffer, bool holds_sums);
  /// Whether neighbours along `first` are closer in memory than those along `second`.
  bool is_denser(const Load& source, const TileNest& nest, const Var& first, const Var& second);
  /// `stmt`, with the tiles' accesses in terms of their storage. The analyzer knows its variables.
  Stmt in_storage(const Stmt& stmt);

  // edges.cc
  /// Gives the fragments' nests a second form, with no tests, for the values of `step` that need
  /// none.
  Stmt separate_edges(const Stmt& stmt, const Var& step, VarSet fresh = {});
  /// Leaves out what a step need not do to the `fresh` fragments, whose life starts with it.
  std::vector<Stmt> pared(std::vector<Stmt> steps, const VarSet& fresh, bool is_in_loop);
  /// The nest as it is where all that this adds to `needs` holds.
  Stmt without_tests(const TileNest& nest, std::vector<Expr>& needs);

  // roles.cc
  /// `step` counts the iterations of the loops outside, or is null if they cannot be counted.
  Roles lower(const Stmt& stmt, const Expr& step);
  Roles lower_iteration(const For& loop, const Expr& step, Stmt& after);
  Stmt lower_nest(const TileNest& nest);
  bool has_roles() const;
  /// What each thread starts with, if there are warps that copy.
  int64_t launch_registers() const;
  void share_registers();
  Stmt arrive(const Buffer& barriers, const Expr& slot) const;

  // products.cc
  std::optional<Product> as_product(const TileNest& nest) const;
  bool uses_warpgroups() const;
  Stmt multiply_in_warps(const Product& product);
  Stmt start_warpgroup_product(const Product& product);
  /// Waits until at most `pending` of the started products are still running.
  static Stmt wait_for_products(const Product& product, int pending);

  // fragments.cc
  Stmt lower_fragment_nest(const TileNest& nest);
  Expr row_at(const Position& at) const;
  Expr column_at(const Position& at, const Fragment& fragment) const;
  /// `stmt` for one element of the nest, whose loops over rows and columns are `axes`.
  Stmt at_position(const Stmt& stmt, const TileNest& nest, const std::vector<Var>& axes,
                   const Position& at, const Fragment& shape);
  Stmt over_groups(const Position& at, int64_t groups, const Expr& first,
                   FunctionRef<Stmt(const Position&)> body);
  Stmt over_rows(const Fragment& shape, FunctionRef<Stmt(const Position&)> body);
  /// `lowered(body)`, with each division by a row's value as one product where that is right.
  Stmt with_row_reciprocals(const Stmt& body, FunctionRef<Stmt(const Stmt&)> lowered);
  Stmt reduce_rows(const TileNest& nest, const std::vector<Var>& axes, const Fragment& shape);
  Stmt write_through_shared(const TileNest& nest, const std::vector<Var>& axes,
                            const Fragment& shape);

  // copies.cc
  void require_independent(const TileNest& nest);
  /// How many elements a thread takes at once: fewer than a chunk, if only those lie together.
  int64_t lanes_for(const TileNest& nest, const arith::Iterator& along);
  /// Shares a nest among `threads` threads, of which this is number `thread`.
  Stmt spread(const TileNest& nest, const Expr& thread, int64_t threads);
  std::optional<Box> box_for(const Load& array, const Expr& condition, const TileNest& nest,
                             const Var& row, const Var& column, const SharedTile& tile,
                             int64_t rows);
  /// The copy by tensor map, which counts its bytes on `barrier`. Null if no map can describe it.
  Stmt fetch_box(const TileNest& nest, const Operand& barrier);
  static Stmt store_box(const Box& box, const Operand& from, const Expr& row, const Expr& column);
  /// Lets the matrix units and the copy engine see what threads have written to shared memory.
  static Stmt publish_writes();

  Analyzer& analyzer_;
  Kernel& kernel_;
  std::array<int64_t, 2> warps_{};
  int64_t workers_ = 0;
  Var thread_{"thread", kInt64};
  Var copier_{"copier", kInt64};  // A thread's number among those that copy.
  Var tile_;                      // The outermost loop's variable.
  Expr tiles_;                    // Its extent.
  Expr lane_;
  Expr warp_;
  VarSet inside_;  // The variables that the host does not know.
  VarSet written_;
  VarSet overwritten_;  // The fragments that their product does not need cleared.
  VarSet branched_;     // Those that are written in both arms of a branch.
  std::unordered_map<Buffer, SharedTile> shared_;
  std::unordered_map<Buffer, Fragment> fragments_;
  std::vector<Buffer> lasting_;   // The shared buffers that live as long as the block.
  std::vector<Buffer> counters_;  // Of the steps of loops whose length varies.
  std::vector<Stmt> setup_;       // What the first thread does for them.
  Stmt closing_;                  // What the workers do last.
  bool copies_by_thread_ = false;
};

}  // namespace tilewright::gpu
