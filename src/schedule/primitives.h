// The primitives themselves. Each resolves, checks and then edits; `primitive.cc` declares how it
// is called, and docs/schedule.md shows what it does. A loop is returned as its variable and a
// block as its id.
#pragma once

#include <string>
#include <vector>

#include "tilewright/schedule/tree.h"

namespace tilewright::schedule {

using Ints = std::vector<int64_t>;
/// A factor to be inferred is null.
using Factors = std::vector<Expr>;
using Text = const std::string&;

/// A place in a block's list of reads or writes.
struct BufferIndex {
  bool is_write = false;
  int64_t index = 0;
};
const BufferRegion& region_at(const BlockAt& block, BufferIndex buffer);

/// What `sample_compute_location` returns in place of a loop.
const Var& root_location();
const Var& inline_location();

// sampling.cc
Expr sample_categorical(State&, const Ints& candidates, const std::vector<double>& probs,
                        const Value& decision);
std::vector<Expr> sample_perfect_tile(State&, const LoopAt&, int64_t n, int64_t max_innermost,
                                      const Value& decision);
std::vector<Expr> sample_partitioned_tile(State&, const LoopAt&, int64_t n, int64_t partition_pos,
                                          int64_t innerpart_factor, const Value& decision);
Var sample_compute_location(State&, const BlockAt&, const Value& decision);

// queries.cc
Id get_sblock(State&, Text name, Text func_name);
std::vector<Var> get_loops(State&, const BlockAt&);
std::vector<Id> get_child_blocks(State&, const Place&);
std::vector<Id> get_producers(State&, const BlockAt&);
std::vector<Id> get_consumers(State&, const BlockAt&);
std::vector<Id> get_output_blocks(State&, const BlockAt&);

// make_blocks.cc
void make_blocks(State&, Text func_name);

// loops.cc
std::vector<Var> split(State&, const LoopAt&, Factors, bool preserve_unit_iters,
                       bool disable_predication, bool extended);
Var fuse(State&, const std::vector<LoopAt>&, bool preserve_unit_iters);
Var add_unit_loop(State&, const Place&);
/// The loop counts from 0 in steps of 1, and carries nothing that new loops would lose.
void require_plain(const LoopAt&);
/// Returns the position of the factor that is to be inferred, if there is one.
std::optional<size_t> check_factors(Analyzer&, const LoopAt&, Factors&);

// reorder.cc
void reorder(State&, const std::vector<LoopAt>&);

// marks.cc
void parallel(State&, const LoopAt&, bool extended);
void vectorize(State&, const LoopAt&, bool extended);
void unroll(State&, const LoopAt&);
void bind(State&, const LoopAt&, Text thread_axis, bool extended);
void annotate(State&, const Place&, Text key, const Value&);
void unannotate(State&, const Place&, Text key);

// cache.cc
Id cache_read(State&, const BlockAt&, int64_t index, Text scope, const std::vector<BlockAt>&);
Id cache_write(State&, const BlockAt&, int64_t index, Text scope, const std::vector<BlockAt>&);

// reindex.cc
Id reindex(State&, const BlockAt&, BufferIndex, bool extended);
Id reindex_cache_read(State&, const BlockAt&, int64_t index, Text scope, const IndexMap&);
Id reindex_cache_write(State&, const BlockAt&, int64_t index, Text scope, const IndexMap&);
std::vector<Id> cache_index(State&, const BlockAt&, Text scope, int64_t cse_thresh);

// staging.cc
std::vector<Id> cache_inplace(State&, const BlockAt&, int64_t index, Text scope);
Id read_at(State&, const LoopAt&, const BlockAt&, int64_t index, Text scope);
Id write_at(State&, const LoopAt&, const BlockAt&, int64_t index, Text scope);

// rolling_buffer.cc
void rolling_buffer(State&, const BlockAt&, int64_t index);

// partition.cc
Var merge(State&, const std::vector<LoopAt>&);
/// The same, but each loop may see what the earlier ones have so far made of `running`.
Var merge_despite(State&, const std::vector<LoopAt>&, const std::vector<Buffer>& running);
std::vector<Var> loop_partition(State&, const LoopAt&, Factors, bool preserve_unit_iters);

// recompute.cc
Id recompute(State&, const BlockAt&, const std::vector<BlockAt>& consumers);

// skip_zeros.cc
void skip_zeros(State&, const BlockAt&);

// online.cc
Var merge_online(State&, const std::vector<LoopAt>&);

// blockize.cc
Id blockize(State&, const Value& loop_or_blocks, bool preserve_unit_iters);
Id blockize_loop(Draft&, const LoopAt&, bool preserve_unit_iters);

// tensorize.cc
void tensorize(State&, const Place&, Text intrinsic, bool preserve_unit_iters);

// padding.cc
Id decompose_padding(State&, const BlockAt&, const LoopAt&);
void pad_einsum(State&, const BlockAt&, const Ints& padding, bool extended);

// compute_at.cc
void compute_at(State&, const BlockAt&, const LoopRV&, bool preserve_unit_loops, int64_t index,
                bool extended);
void reverse_compute_at(State&, const BlockAt&, const LoopRV&, bool preserve_unit_loops,
                        int64_t index, bool extended);

// inline.cc
void compute_inline(State&, const BlockAt&);
void reverse_compute_inline(State&, const BlockAt&);

// reduction.cc
Id decompose_reduction(State&, const BlockAt&, const LoopAt&);
Id rfactor(State&, const LoopAt&, int64_t factor_axis, bool extended);
void fuse_reduction_epilogue(State&, const BlockAt& reduction, const BlockAt& epilogue);
/// The init of a block as a block of its own, under copies of those of `loops` that it needs. They
/// are the innermost loops round it.
Stmt hoisted_init(const BlockAt&, std::vector<LoopAt> loops);
/// Makes a block the update that follows such an init.
void drop_init(Block&);

// layout.cc
void transform_layout(State&, const BlockAt&, BufferIndex, const IndexMap&, const Value& pad_value,
                      bool assume_injective);
/// `map` with its samples evaluated, and any other variable found among the function's symbols.
IndexMap resolve(const State&, const PrimFunc&, IndexMap map);
void transform_block_layout(State&, const BlockAt&, const IndexMap&);
void reorder_block_iter_var(State&, const BlockAt&, const Ints& order);

// narrow_sums.cc
Id widen_sum(State&, const BlockAt&);
std::vector<Id> unsign_factor(State&, const BlockAt&, int64_t index);

// winograd.cc
std::vector<Id> winograd(State&, const BlockAt&, int64_t tile);

// buffers.cc
void set_scope(State&, const BlockAt&, int64_t index, Text scope);
void unsafe_set_dtype(State&, const BlockAt&, int64_t index, Text dtype);
void storage_align(State&, const BlockAt&, int64_t index, int64_t axis, int64_t factor,
                   int64_t offset);
void unsafe_hide_buffer_access(State&, const BlockAt&, Text side, const Ints& indices);
void annotate_buffer_access(State&, const BlockAt&, int64_t index, Text side, const IndexMap&);
/// The positions of the regions that `annotate_buffer_access` has set.
Ints promised_regions(const Block&, bool is_write);
/// Refuses a name that is not a storage scope.
void require_storage_scope(Text scope);

}  // namespace tilewright::schedule
