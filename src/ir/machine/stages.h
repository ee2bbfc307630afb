// Cuts a function into slices that can run on demand.
#pragma once

#include <unordered_map>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright::machine {

/// A statement at the top of a function. Each value of its `pins` makes a slice, and no two slices
/// touch the same element of anything that the stage writes.
struct Stage {
  Stmt slice;
  std::vector<Var> pins;
  /// For each buffer that it writes, the axis whose index each pin is.
  std::unordered_map<Buffer, std::vector<size_t>> writes;
};

/// A slice gives the right values if, before it touches an element, the slices of earlier stages
/// that write that element have run.
struct Stages {
  std::vector<Buffer> temporaries;  // Shared by the stages, and left to the caller to allocate.
  std::vector<Stage> stages;
  bool is_cut = false;
  bool uses_addresses = false;  // Whether memory may be touched other than by loads and stores.
};

/// A function that cannot be cut makes one stage with no pins.
Stages stages_of(const PrimFunc& func);

}  // namespace tilewright::machine
