// What rules and postprocessors ask about blocks and loops, and the steps that they share.
#pragma once

#include "tilewright/meta/rules.h"
#include "tilewright/schedule/dataflow.h"

namespace tilewright::meta {

using schedule::BlockAt;
using schedule::LoopAt;
using schedule::refuse;

// The annotations through which rules speak to later rules and to postprocessors.
inline constexpr const char* kTilingStructure = "meta_schedule.tiling_structure";
inline constexpr const char* kCooperativeFetch = "meta_schedule.cooperative_fetch";
inline constexpr const char* kFewestThreads = "meta_schedule.thread_extent_low_inclusive";
inline constexpr const char* kMostThreads = "meta_schedule.thread_extent_high_inclusive";
inline constexpr const char* kParallel = "meta_schedule.parallel";
inline constexpr const char* kVectorize = "meta_schedule.vectorize";
inline constexpr const char* kUnrollExplicit = "meta_schedule.unroll_explicit";
inline constexpr const char* kUnrollImplicit = "meta_schedule.unroll_implicit";
inline constexpr const char* kTensorize = "meta_schedule.auto_tensorize";
inline constexpr const char* kTensorizeInit = "meta_schedule.auto_tensorize_init";
inline constexpr const char* kWarpExecution = "warp_execution";

std::optional<int64_t> int_annotation(const Attributes& annotations, const std::string& key);
std::optional<std::string> text_annotation(const Attributes& annotations, const std::string& key);
/// The integers of a list, or none.
Ints ints_annotation(const Attributes& annotations, const std::string& key);

/// These live until the schedule's next step.
BlockAt at(const Schedule& sch, const BlockRV& block);
LoopAt at(const Schedule& sch, const LoopRV& loop);
bool is_alive(const Schedule& sch, const BlockRV& block);

/// The root blocks of the function being worked on, or else of all the functions.
Blocks root_blocks(Schedule& sch);
/// The blocks under those, at any depth, parents first.
Blocks inner_blocks(Schedule& sch);

bool is_spatial(const Block& block);
/// Whether no block of the function reduces.
bool is_spatial(const PrimFunc& func);
/// The kind of the axes that a loop feeds: spatial if none, and opaque if they differ.
IterKind kind_of(const LoopAt& loop);
/// Whether the loops round the block are its axes, in order.
bool has_trivial_binding(const BlockAt& block);
/// Whether it is an untiled reduction that reads some input again for different outputs.
bool needs_tiling(const BlockAt& block);

/// How the axes that index a read map to those that index the write.
struct ReadPattern {
  bool is_injective = false;
  bool is_ordered = false;
};
ReadPattern read_pattern(const BufferRegion& read, const BufferRegion& write);

/// Draws one of the candidates, which are equally likely.
ExprRV sample_one_of(Schedule& sch, const Ints& candidates);
Loops first_loops(const Loops& loops, size_t count);
Loops last_loops(const Loops& loops, size_t count);

/// Gives a block that lacks them loops over `blockIdx.x` and `threadIdx.x`. `threads` chooses how
/// many threads a block has, given the most that are of use.
void bind_to_grid(Schedule& sch, const BlockRV& block, int64_t max_blocks, int64_t max_threads,
                  FunctionRef<Value(int64_t)> threads);

/// The GPU of a target, without which `who` cannot work.
const Gpu& gpu_of(const Target& target, std::string_view who);

}  // namespace tilewright::meta
