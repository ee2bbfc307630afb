// Kernels that are written for a whole block, with no loop bound to threads.
//
// Such a kernel has `kWarps` on its outermost loop. Each of its nests works on whole tiles, and
// lowering shares it among the threads: a product by matrix instructions, a copy by the tensor-map
// engine or cp.async, and anything that touches a fragment by whichever thread holds the element.
#pragma once

#include <optional>

#include "tilewright/lower/gpu/passes.h"

namespace tilewright::gpu {

/// The scope of a tile, or of one value for each of its rows, that is spread over the registers of
/// the warps.
inline constexpr const char* kFragmentScope = "local.fragment";

// The annotations of the outermost loop.

/// How many warps divide the rows of the fragments, and how many their columns.
inline constexpr const char* kWarps = "warps";
/// Launches this many blocks for each multiprocessor, and has each go through many iterations.
inline constexpr const char* kResidentBlocks = "resident_blocks";
/// With 2, neighbouring iterations run as a cluster, and each fetches half of any tile they share.
inline constexpr const char* kCluster = "cluster";
/// Results leave through shared memory, in whole lines. Each warp gets this many buffers for them.
inline constexpr const char* kOutputBuffers = "output_buffers";
/// With 1, exp takes three instructions and has a looser bound, and division by a row's value one.
inline constexpr const char* kShortMaths = "short_maths";

/// The threads that issue a wgmma together, and that copy.
inline constexpr int64_t kWarpGroup = 128;
/// The registers that each of those keeps if it copies elements itself, and if the engine does.
inline constexpr int64_t kCopierRegisters = 88;
inline constexpr int64_t kIssuerRegisters = 24;
/// The registers that each of a block's `workers` threads ends up with.
int64_t worker_registers(const Gpu& gpu, int64_t workers, int64_t resident, bool copies_by_thread);

/// The two factors of `x += a * b`, if a matrix instruction can compute it.
std::optional<std::array<Load, 2>> matrix_factors(const Store& update);

/// Rewrites the kernel as what one thread does. On a GPU with tensor maps, the copies of a loop
/// with `kStages` go to warps of their own.
void lower_tiles(Analyzer& analyzer, Kernel& kernel);
/// Puts the two roles into one body, once each has been through the other passes.
void join_roles(Kernel& kernel);

}  // namespace tilewright::gpu
