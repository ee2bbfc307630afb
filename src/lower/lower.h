// From scheduled blocks to flat loops over vectors and registers.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/ir/visit.h"
#include "tilewright/support/dot_product.h"
#include "tilewright/support/gpu.h"

namespace tilewright {

/// Lanes within this many vectors' lengths are quicker to reach all at once, and to rearrange.
inline constexpr int64_t kMaxShuffledVectors = 4;

struct LowerOptions {
  int vector_bits = 128;
  /// The parameters that are bound ahead of the calls.
  std::vector<std::string> constants;
  /// With a GPU, all that touches memory goes into kernels, and the functions only launch them.
  std::optional<Gpu> gpu;
  /// Whether kernels may take the arrays of a call to start at multiples of 16 bytes.
  bool aligned = true;
  std::vector<DotProduct> dot_products;
};

/// One dimension of a launch. The variable is null where the kernel does not use it.
struct ThreadAxis {
  Var var;
  Expr extent;
};

/// What one thread of a launch runs. Its unrolled loops are still loops, and each `Allocate` of
/// shared memory has the annotation `kSharedOffset`.
struct GpuKernel {
  std::string name;
  std::vector<Var> params;
  std::array<ThreadAxis, 3> grid;
  std::array<ThreadAxis, 3> block;
  Stmt body;
  VarSet tensor_maps;       // The parameters that are one.
  VarSet aligned;           // The pointers that are multiples of 16.
  VarSet exclusive;         // The pointers through which no thread sees what another access wrote.
  int resident_blocks = 0;  // How many blocks must fit on a multiprocessor, if that matters.
  bool starts_early = false;     // It waits by itself for the kernel ahead of it.
  bool has_short_maths = false;  // As `gpu::kShortMaths` asks.
  int cluster = 1;               // The blocks along x that run together.
};

/// Functions with no blocks or views, in which every index is an int64 into a buffer of rank 1.
/// Loops are serial or parallel and have step 1. A buffer in `kRegisterScope` has rank 0.
struct Lowered {
  Module module;  // The entry, and the functions that it calls.
  std::string entry;
  /// The part of the entry that depends only on constants, and the buffers that it leaves.
  Stmt prepare;
  std::vector<Buffer> prepared;
  std::vector<GpuKernel> kernels;
  Module device_functions;  // Those that the kernels call.
};

inline constexpr const char* kRegisterScope = "register";
/// Where a buffer starts in its block's shared memory, in bytes.
inline constexpr const char* kSharedOffset = "shared_offset";
/// The intrinsic for a `DotProduct`: the sums, each factor's words, and a zero of each factor's
/// type.
inline constexpr const char* kDotProduct = "dot_product";
/// The intrinsic through which a function calls `Services::device`: the request, then its slots.
inline constexpr const char* kDeviceRequest = "device_request";

Lowered lower(const Module& module, const std::string& entry, const LowerOptions& options);
/// The functions and the kernels, as a module for people to read.
Module as_module(const Lowered& lowered);

/// Splits a simplified index into a part that varies, which may be null, and a constant.
std::pair<Expr, int64_t> split_offset(const Expr& index);

/// Throws a kProgram error for an access that is provably out of bounds, a reinterpret that
/// changes size, or a temporary that no machine could hold.
void check_program(const PrimFunc& func);

}  // namespace tilewright
