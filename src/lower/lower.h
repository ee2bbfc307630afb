// From scheduled blocks to flat loops over vectors and registers.
#pragma once

#include <string>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright {

struct LowerOptions {
  int vector_bits = 128;
  /// The parameters that are bound ahead of the calls.
  std::vector<std::string> constants;
};

/// Functions with no blocks or views, in which every index is an int64 into a buffer of rank 1.
/// Loops are serial or parallel and have step 1. A buffer in `kRegisterScope` has rank 0.
struct Lowered {
  Module module;  // The entry, and the functions that it calls.
  std::string entry;
  /// The part of the entry that depends only on constants, and the buffers that it leaves.
  Stmt prepare;
  std::vector<Buffer> prepared;
};

inline constexpr const char* kRegisterScope = "register";

Lowered lower(const Module& module, const std::string& entry, const LowerOptions& options);

/// Splits a simplified index into a part that varies, which may be null, and a constant.
std::pair<Expr, int64_t> split_offset(const Expr& index);

/// Throws a kProgram error for an access that is provably out of bounds, a reinterpret that
/// changes size, or a temporary that no machine could hold.
void check_program(const PrimFunc& func);

}  // namespace tilewright
