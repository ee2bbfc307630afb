// Rewrites a program step by step, without changing what it computes.
//
//   Schedule sch(func);
//   Result<> tiled = sch.attempt([&] {
//     BlockRV block = *sch.get_block("C");
//     Loops loops = *sch.get_loops(block);
//     Loops j = *sch.split(loops[1], {std::nullopt, 16});
//     *sch.reorder({j[0], loops[2], j[1]});
//     *sch.vectorize(j[1]);
//   });
//
// A copy shares the program and the steps, and every handle holds in both. docs/schedule.md shows
// what each primitive does.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/schedule/refusal.h"
#include "tilewright/schedule/state.h"
#include "tilewright/schedule/trace.h"
#include "tilewright/support/function_ref.h"

namespace tilewright {

using Loops = std::vector<LoopRV>;
using Blocks = std::vector<BlockRV>;

/// Lets a primitive do what is sound, even where TVM's primitive of that name refuses.
inline constexpr bool kExtended = true;

/// Two blocks that touch one buffer, and that must therefore keep their order.
struct Dependence {
  enum class Kind : uint8_t { kReadAfterWrite, kWriteAfterWrite, kWriteAfterRead };
  Id earlier;
  Id later;
  Kind kind;
};

class Schedule {
 public:
  /// A lone function is named "main". The same seed gives the same samples on every machine.
  explicit Schedule(const PrimFunc& func, uint64_t seed = 1);
  explicit Schedule(Module module, uint64_t seed = 1) : state_(std::move(module), seed) {}

  const Module& mod() const { return state_.module(); }
  /// The function being worked on: the one chosen by `work_on`, else "main", else the only one.
  const PrimFunc& func() const;
  const std::string& func_working_on() const { return state_.working_on; }
  void work_on(const std::string& name);
  const Trace& trace() const { return trace_; }

  /// Runs the verifier after each step, to catch a fault in a primitive where it happens.
  void verify_each_step(bool is_on) { verifies_ = is_on; }

  void seed(uint64_t seed) { state_.seed = seed; }
  uint64_t fork_seed() { return state_.random(); }

  /// What a handle stands for now. These throw the `Refusal` if it is dead, and what they return
  /// lives until the next step.
  const For& get(const LoopRV& loop) const { return *path(loop).back()->as<For>(); }
  const Block& get(const BlockRV& block) const { return *path(block).back()->as<Block>(); }
  int64_t get(const ExprRV& value) const;
  /// What orders the blocks directly inside `scope`.
  std::vector<Dependence> dependences(const BlockRV& scope) const;
  /// The statements from the function's body down to a loop or block.
  std::vector<const Stmt*> path(const Value& handle) const;

  /// Makes a handle invalid in this schedule.
  void forget(const Value& handle) { state_.forget(handle); }

  /// Applies a primitive, and records the step. Arguments left off the end take their defaults.
  Result<Value> apply(const Primitive& primitive, std::vector<Value> arguments);
  /// How many indices a primitive's index map takes, given the arguments that come before it.
  size_t index_count(const Primitive& primitive, std::vector<Value> arguments) const;
  /// Runs several steps as one: if `steps` throws a refusal, they are all undone.
  Result<> attempt(FunctionRef<void()> steps);
  /// Applies a whole trace, or none of it. `decide` may replace each step's decision.
  Result<> replay(const Trace& trace);
  Result<> replay(const Trace& trace, FunctionRef<Value(const Step&)> decide);

  // ------------------------------------------------------------------------------------ Sampling

  Result<ExprRV> sample_categorical(const std::vector<int64_t>& candidates,
                                    const std::vector<double>& probs, Value decision = {}) {
    return run<ExprRV>("sample_categorical", candidates, probs, decision);
  }
  Result<std::vector<ExprRV>> sample_perfect_tile(const LoopRV& loop, int n,
                                                  int64_t max_innermost_factor = 16,
                                                  Value decision = {}) {
    return run<std::vector<ExprRV>>("sample_perfect_tile", loop, n, max_innermost_factor, decision);
  }
  Result<LoopRV> sample_compute_location(BlockRV block, Value decision = {}) {
    return run<LoopRV>("sample_compute_location", block, decision);
  }

  // ------------------------------------------------------------------------------------- Queries

  Result<BlockRV> get_sblock(std::string name) { return run<BlockRV>("get_sblock", name); }
  Result<BlockRV> get_block(std::string name) { return get_sblock(std::move(name)); }
  Result<Loops> get_loops(BlockRV block) { return run<Loops>("get_loops", block); }
  Result<Blocks> get_child_blocks(const Value& block_or_loop) {
    return run<Blocks>("get_child_blocks", block_or_loop);
  }
  Result<Blocks> get_producers(BlockRV block) { return run<Blocks>("get_producers", block); }
  Result<Blocks> get_consumers(BlockRV block) { return run<Blocks>("get_consumers", block); }
  Result<Blocks> get_output_blocks(BlockRV scope) {
    return run<Blocks>("get_output_blocks", scope);
  }

  // --------------------------------------------------------------------------------------- Loops

  /// A factor is an integer, a sampled value or, for at most one of them, `std::nullopt`.
  Result<Loops> split(const LoopRV& loop, Value::List factors, bool preserve_unit_iters = true) {
    return run<Loops>("split", loop, std::move(factors), preserve_unit_iters);
  }
  Result<LoopRV> fuse(const Loops& loops, bool preserve_unit_iters = true) {
    return run<LoopRV>("fuse", loops, preserve_unit_iters);
  }
  Result<> reorder(const Loops& loops) { return run("reorder", loops); }
  Result<LoopRV> add_unit_loop(const Value& block_or_loop) {
    return run<LoopRV>("add_unit_loop", block_or_loop);
  }
  Result<> parallel(const LoopRV& loop, bool extended = false) {
    return run("parallel", loop, extended);
  }
  Result<> vectorize(const LoopRV& loop, bool extended = false) {
    return run("vectorize", loop, extended);
  }
  Result<> unroll(const LoopRV& loop) { return run("unroll", loop); }
  Result<> bind(const LoopRV& loop, std::string thread_axis, bool extended = false) {
    return run("bind", loop, thread_axis, extended);
  }

  // -------------------------------------------------------------------------------------- Stages

  Result<BlockRV> cache_read(BlockRV block, int read_index, std::string scope,
                             const Blocks& consumers = {}) {
    return run<BlockRV>("cache_read", block, read_index, scope, consumers);
  }
  Result<BlockRV> cache_write(BlockRV block, int write_index, std::string scope,
                              const Blocks& consumers = {}) {
    return run<BlockRV>("cache_write", block, write_index, scope, consumers);
  }
  Result<> compute_at(BlockRV block, const LoopRV& loop, bool preserve_unit_loops = false,
                      int index = -1, bool extended = false) {
    return run("compute_at", block, loop, preserve_unit_loops, index, extended);
  }
  Result<> reverse_compute_at(BlockRV block, const LoopRV& loop, bool preserve_unit_loops = false,
                              int index = -1, bool extended = false) {
    return run("reverse_compute_at", block, loop, preserve_unit_loops, index, extended);
  }
  Result<> compute_inline(BlockRV block) { return run("compute_inline", block); }
  Result<> reverse_compute_inline(BlockRV block) { return run("reverse_compute_inline", block); }
  Result<BlockRV> decompose_reduction(BlockRV block, const LoopRV& loop) {
    return run<BlockRV>("decompose_reduction", block, loop);
  }
  Result<BlockRV> rfactor(const LoopRV& loop, int factor_axis) {
    return run<BlockRV>("rfactor", loop, factor_axis);
  }

  // ------------------------------------------------------------------------------------- Buffers

  /// `buffer` is `read_buffer(i)`, `write_buffer(i)` or a name. `pad_value` may be a number.
  Result<> transform_layout(BlockRV block, const Value& buffer, const IndexMap& map,
                            const Value& pad_value = {}) {
    return run("transform_layout", block, buffer, map, pad_value);
  }
  Result<> set_scope(BlockRV block, int write_index, std::string scope) {
    return run("set_scope", block, write_index, scope);
  }
  Result<> annotate(const Value& block_or_loop, std::string key, const Value& value) {
    return run("annotate", block_or_loop, key, value);
  }

  Result<BlockRV> blockize(const Value& loop_or_blocks) {
    return run<BlockRV>("blockize", loop_or_blocks);
  }
  Result<> tensorize(const Value& block_or_loop, std::string intrinsic) {
    return run("tensorize", block_or_loop, intrinsic);
  }

  /// Applies any primitive by name: `run<Blocks>("cache_index", block, "global")`.
  template <class T = void, class... Arguments>
  Result<T> run(std::string_view name, Arguments&&... arguments) {
    std::vector<Value> values;
    values.reserve(sizeof...(arguments) + 3);
    (values.emplace_back(std::forward<Arguments>(arguments)), ...);
    Result<Value> result = apply(primitive_named(name), std::move(values));
    if (!result) return result.refusal();
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      T output;
      unpack(*std::move(result), output);
      return output;
    }
  }

 private:
  static const Primitive& primitive_named(std::string_view name);
  Value apply_or_throw(const Primitive& primitive, std::vector<Value> arguments);
  void resolve_names(const Primitive& primitive, std::vector<Value>& arguments);

  template <class T>
  static void unpack(const Value& value, T& output) {
    TW_ASSERT(value.as<T>() || value.is_none());
    if (!value.is_none()) output = *value.as<T>();
  }
  template <class T>
  static void unpack(const Value& value, std::vector<T>& outputs) {
    TW_ASSERT(value.as<Value::List>());
    for (const Value& item : *value.as<Value::List>()) unpack(item, outputs.emplace_back());
  }

  schedule::State state_;
  Trace trace_;
  bool verifies_ = false;
};

}  // namespace tilewright
