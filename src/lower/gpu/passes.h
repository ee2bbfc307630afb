// The steps of lowering for a GPU, in the order in which `lower.cc` of this folder runs them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tilewright/lower/lower.h"
#include "tilewright/lower/passes.h"

namespace tilewright::gpu {

using arith::Analyzer;

/// The function that is being lowered, and where its kernels go.
struct Job {
  const Module& module;
  const std::string& name;
  const LowerOptions& options;
  Lowered& lowered;
};

/// `passes::remove_blocks`, after the steps that need blocks.
Stmt remove_blocks(Analyzer& analyzer, const Stmt& body, const Gpu& gpu);
/// Moves all that touches memory into `job.lowered.kernels`, and returns what launches them.
Stmt lower_to_launches(Analyzer& analyzer, const Stmt& body, const Job& job);

// On a whole function.

/// Gives each thread its own partial result of a reduction that is bound to threads, and combines
/// them with shuffles. A reduction whose terms cannot be reordered loses its binding instead.
Stmt share_reductions(Analyzer& analyzer, const Stmt& body, const Gpu& gpu);

/// Starts each kernel with one loop for each of its axes, blockIdx.x first, in place of all that
/// are bound to them. A store that was under no loop of some axis is left to that axis's first
/// thread. What touches memory outside any bound loop becomes a kernel of one thread.
Stmt form_kernels(Analyzer& analyzer, const Stmt& body);

/// `passes::place_buffers` for memory that belongs to a thread or a block. A temporary that no
/// kernel can keep to itself becomes global, and a global one that each thread or block fills for
/// itself becomes local or shared.
Stmt place_buffers(Analyzer& analyzer, const Stmt& body);

// On one kernel.

/// A kernel on its way through the passes. `analyzer` knows its axes.
struct Kernel : GpuKernel {
  const Gpu& gpu;
  Attributes annotations;  // Of the loops that were bound to its axes.
  /// The global buffers through which its threads may pass values to each other.
  VarSet exchanged;
  /// The shared buffers whose accesses a pass has put in order already.
  VarSet synchronized;
  /// What a barrier among the threads that run `body` is.
  Stmt barrier;
  /// With warps of two roles: what all run first, and what those past `workers` run for `body`.
  Stmt opening;
  Stmt producer;
  int64_t workers = 0;
  Var copier;  // A thread's number among the latter.
  /// Host statements that run before the launch, and the variables that they need.
  passes::Bindings host_bindings;
  std::vector<Stmt> host_steps;
  Expr shared_bytes;
};

/// Runs the virtual threads of a thread side by side, statement by statement, so that what does not
/// depend on them is done once.
Stmt interleave_virtual_threads(Analyzer& analyzer, const Stmt& body);

/// Runs the copies to shared memory at the head of a loop with `kStages` some iterations ahead.
Stmt pipeline_loops(Analyzer& analyzer, const Stmt& body, Kernel& kernel);

/// Multiplies by the reciprocal of a divisor that is the same throughout an innermost loop.
Stmt divide_by_reciprocals(const Stmt& body);

/// Gives vectorised loops a constant length, and guards that are the same for all lanes.
Stmt fit_vector_loops(Analyzer& analyzer, const Stmt& body);

/// Turns the copies under `kAsyncCopies` into cp.async, where it can do them.
Stmt issue_async_copies(const Stmt& body, const Kernel& kernel);

/// The bytes of a block's shared memory that a buffer has.
struct SharedSpan {
  int64_t begin;
  int64_t end;
};
using SharedLayout = std::unordered_map<Var, SharedSpan>;
/// Gives each shared buffer its offset. Buffers that are never live together overlap.
SharedLayout lay_out_shared_memory(Analyzer& analyzer, Kernel& kernel);

/// Puts a barrier between accesses of different threads to the same bytes.
Stmt plan_barriers(Analyzer& analyzer, const Kernel& kernel, const SharedLayout& layout);

// Shared by the passes.

/// On a loop: how many iterations' copies are in flight at once.
inline constexpr const char* kStages = "pipeline_stages";
/// On a loop that the CUDA compiler is not to unroll.
inline constexpr const char* kRolled = "rolled";
/// The key of an `Attr` round copies that need not be complete before the next wait.
inline constexpr const char* kAsyncCopies = "async_copies";
/// On the outermost loop of a kernel: the buffers in `Kernel::exchanged`.
inline constexpr const char* kExchanged = "exchanged";

/// blockIdx.x, y and z are 0 to 2, and threadIdx.x, y and z are 3 to 5. Nothing for other loops.
std::optional<size_t> axis_of(const For& loop);
inline constexpr size_t kFirstThreadAxis = 3;
std::string axis_name(size_t axis);
inline bool is_bound(const For& loop) { return loop.kind == LoopKind::kThreadBinding; }
inline bool is_virtual(const For& loop) {
  return is_bound(loop) && loop.thread.starts_with("vthread");
}
Stmt bound_loop(const Var& var, const Expr& extent, size_t axis, Stmt body);

inline bool is_shared(std::string_view scope) { return scope.starts_with("shared"); }
inline bool is_global(std::string_view scope) {
  return scope.empty() || scope.starts_with("global");
}
/// Whether each thread has a copy of its own, or of its own part.
inline bool is_private(std::string_view scope) { return !is_shared(scope) && !is_global(scope); }

/// The integers of an annotation that is a number or a list of numbers.
std::vector<int64_t> integers_in(const Attributes& annotations, const std::string& key);
/// The variables and the storage that a statement mentions and does not define, in order.
std::vector<Var> free_variables(const Stmt& stmt);
/// Whether the statement mentions the storage `data`.
bool mentions(const Stmt& stmt, const Var& data);
/// A condition under which the simplified `guard` holds in every iteration of a loop from 0, or
/// null.
Expr holds_throughout(Analyzer& analyzer, const Expr& guard, const arith::Iterator& loop);
/// Makes `number` count all the blocks along x, and returns the old axes in terms of it.
passes::Bindings fold_axes(Kernel& kernel, const Var& number);
/// The stages that a loop's annotations ask for, ours or TVM's. 1 means no pipeline.
int64_t stages_of(const For& loop);

}  // namespace tilewright::gpu
