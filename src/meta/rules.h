// MetaSchedule's rules, postprocessors and mutators. Each takes the parameters of TVM's class of
// the same name, and docs/tuning.md says what it does. A limit of -1 turns its feature off.
#pragma once

#include <map>

#include "tilewright/meta/meta.h"

namespace tilewright::meta {

using Ints = std::vector<int64_t>;

/// Hands a block whose "schedule_rule" annotation is `name` to the rule registered as that. The
/// other rules leave such a block alone.
Rule apply_custom_rule();
void register_custom_rule(const std::string& name, Rule rule);

struct InlineOptions {
  bool into_producer = false;
  bool into_consumer = true;
  bool inline_const_tensor = true;
  bool disallow_if_then_else = false;
  bool require_injective = false;
  bool require_ordered = false;
  std::vector<std::string> disallow_op;  // Such as "tirx.exp".
};
Rule auto_inline(const InlineOptions& options);
Rule inline_constant_scalars();
Rule add_rfactor(int64_t max_jobs_per_core, int64_t max_innermost_factor);
Rule cross_thread_reduction(const Ints& thread_extents);
Rule parallelize_vectorize_unroll(int64_t max_jobs_per_core, int64_t max_vectorize_extent,
                                  const Ints& unroll_max_steps, bool unroll_explicit);
Rule random_compute_location();
Rule auto_bind(int64_t max_threadblocks, const Ints& thread_extents,
               int64_t max_threads_per_block = -1);

/// Whether to stage a block's inputs or output, and under which levels of tiles, counted from 1.
struct Reuse {
  std::string req = "no";  // Or "may" or "must".
  Ints levels;
  std::string scope;
};

struct TilingOptions {
  std::string structure;  // An S or an R for each level of spatial or reduction tiles.
  std::vector<std::string> tile_binds;
  int64_t max_innermost_factor = -1;
  Ints vector_load_lens;
  Reuse reuse_read;
  Reuse reuse_write;
  /// If set, it decides which blocks are tiled.
  std::function<bool(const Schedule&, const BlockRV&)> filter;
};
Rule multi_level_tiling(const TilingOptions& options);
Rule multi_level_tiling_with_intrin(const std::string& intrinsic, const TilingOptions& options);
Rule multi_level_tiling_wide_vector(int64_t vector_bits, const TilingOptions& options);

/// The intrinsics for "init", "load_a", "load_b", "compute" and "store".
using IntrinsicGroup = std::map<std::string, std::string>;
Rule multi_level_tiling_tensor_core(const std::vector<IntrinsicGroup>& groups,
                                    const TilingOptions& options, bool use_software_pipeline);

Postproc disallow_dynamic_loop();
Postproc rewrite_cooperative_fetch();
Postproc rewrite_unbound_block(int64_t max_threadblocks);
Postproc rewrite_parallel_vectorize_unroll();
Postproc rewrite_reduction_block();
Postproc rewrite_tensorize(bool vectorize_init_loop);
Postproc rewrite_layout();
Postproc verify_gpu_code();

Mutator mutate_tile_size();
Mutator mutate_compute_location();
Mutator mutate_unroll();
Mutator mutate_parallel(int64_t max_jobs_per_core);
Mutator mutate_thread_binding();

}  // namespace tilewright::meta
