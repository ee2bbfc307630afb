// The steps of multi-level tiling, which its variants put together in their own ways.
#pragma once

#include "tilewright/meta/facts.h"

namespace tilewright::meta {

/// Fails unless the options make sense together.
void check_options(const TilingOptions& options);

/// A schedule in which one block is being tiled.
struct Tiling {
  const TilingOptions* options;
  Schedule sch;
  BlockRV block;
  std::vector<Loops> tiles;               // By level.
  std::vector<std::vector<Value>> sizes;  // By level, for the spatial levels.
  Blocks read_caches;

  /// How a loop is cut into `count` levels: it returns the loops, and fills in their sizes.
  using Splitter = FunctionRef<Loops(const LoopRV& loop, size_t axis, int count, Value::List&)>;
  Loops split_perfectly(const LoopRV& loop, int count, Value::List& factors);

  /// Splits every loop, sorts the parts by level and binds the outer levels to threads. The first
  /// `untiled` spatial loops stay whole, and join the outermost level.
  void tile(const Target& target, size_t untiled, Splitter split);
  void tile(const Target& target, size_t untiled = 0);
  /// The innermost loop of a level, counted from 1.
  LoopRV loop_at(int64_t level) const;
  /// The positions in `tiles` of the levels of one kind, 'S' or 'R'.
  std::vector<size_t> levels_of(char kind) const;

  /// Stages each input under a level, to be fetched by all the threads together.
  void cache_reads(int64_t level);
  /// Fuses the block's innermost `rank` loops, and leaves them to `rewrite_cooperative_fetch`.
  void fetch_together(const BlockRV& copy, size_t rank);
  /// A copy that draws other samples.
  Tiling fork();
};

/// Cuts the block's loops to fit an intrinsic and wraps those in a block, which it returns.
BlockRV blockize_for(Schedule& sch, const BlockRV& block, const std::string& intrinsic,
                     bool allow_padding = false);

}  // namespace tilewright::meta
