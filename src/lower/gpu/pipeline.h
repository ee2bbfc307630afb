// Loops that start by copying tiles to shared memory.
#pragma once

#include <optional>
#include <vector>

#include "tilewright/lower/gpu/passes.h"

namespace tilewright::gpu {

/// The body of a loop, in two parts. The copies depend on nothing that the kernel computes, so they
/// can run ahead.
struct Stages {
  std::vector<Buffer> tiles;  // What the copies fill. Nothing else writes them.
  std::vector<Stmt> copies;
  Stmt rest;

  /// Nothing if the loop starts with no such copy. `written` is all that the kernel writes.
  static std::optional<Stages> of(const For& loop, const VarSet& written);
};

/// The storage that a statement may write.
VarSet written_by(const Stmt& stmt);

/// Several copies of a tile, one after another.
struct Ring {
  Ring(const Buffer& of_tile, int64_t count);
  /// Makes the tile mean its copy number `slot` in `body`.
  Stmt at(const Expr& slot, Stmt body) const;

  Buffer tile;
  int64_t pitch;  // In elements.
  Buffer all;
};

}  // namespace tilewright::gpu
