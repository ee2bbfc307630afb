// Sketches from rules, candidates from sketches, and TVM's default spaces.
#include <mutex>
#include <unordered_map>

#include "tilewright/meta/facts.h"
#include "tilewright/schedule/cuda_intrinsics.h"

namespace tilewright::meta {
namespace {

constexpr const char* kCustomRule = "schedule_rule";
constexpr const char* kApplyCustomRule = "ApplyCustomRule";
/// Each block can multiply the sketches. Past this many, a rule's first way is taken.
constexpr size_t kMaxSketches = 512;

struct Registry {
  std::mutex mutex;
  std::map<std::string, Rule> rules;
};

/// It is never destroyed, since its rules may belong to an interpreter that has ended.
Registry& registry() {
  static auto* const kInstance = new Registry;
  return *kInstance;
}

void add_post_order(const Stmt& stmt, std::vector<Stmt>& blocks) {
  const auto* block = stmt.as<Block>();
  if (block) {
    add_post_order(block->body, blocks);
    blocks.push_back(stmt);
  } else {
    schedule::for_each_child(stmt, [&](const Stmt& child) { add_post_order(child, blocks); });
  }
}

/// Children come before their parents. They are found by name, as TVM does, where that is unique.
Blocks blocks_to_visit(Schedule& sch, const DesignSpace& space) {
  Blocks blocks;
  const Module module = sch.mod();
  for (const auto& [name, func] : module.functions) {
    if (!sch.func_working_on().empty() && sch.func_working_on() != name) continue;
    std::vector<Stmt> stmts;
    add_post_order(func->body, stmts);
    Blocks by_position;
    for (const Stmt& stmt : stmts) {
      if (space.filter && !space.filter(stmt)) continue;
      const Block& block = *stmt.as<Block>();
      const Result<BlockRV> named = sch.run<BlockRV>("get_sblock", std::string(block.name), name);
      if (!named && by_position.empty()) by_position = inner_blocks(sch);
      const auto placed = std::ranges::find(by_position, block.id, &BlockRV::block);
      if (named || placed != by_position.end()) blocks.push_back(named ? *named : *placed);
    }
  }
  return blocks;
}

Sketches apply_to_block(const Rule& rule, Schedule sch, const BlockRV& block,
                        const Target& target) {
  if (!is_alive(sch, block) ||
      (rule.name != kApplyCustomRule && sch.get(block).annotations.contains(kCustomRule))) {
    return {std::move(sch)};
  }
  Sketches results;
  if (!sch.attempt([&] { results = rule.apply(sch, block, target); })) results = {std::move(sch)};
  return results;
}

Sketches apply_everywhere(const Rule& rule, Sketches sketches, const Blocks& blocks,
                          const Target& target) {
  std::vector<std::pair<Schedule, size_t>> stack;  // With how many blocks are left.
  for (Schedule& sch : sketches) stack.emplace_back(std::move(sch), blocks.size());
  sketches.clear();
  while (!stack.empty()) {
    auto [sch, left] = std::move(stack.back());
    stack.pop_back();
    if (left == 0) {
      sketches.push_back(std::move(sch));
      continue;
    }
    for (Schedule& next : apply_to_block(rule, std::move(sch), blocks[left - 1], target)) {
      stack.emplace_back(std::move(next), left - 1);
      if (sketches.size() + stack.size() >= kMaxSketches) break;
    }
  }
  return sketches;
}

DesignSpace cpu_space(const std::string& intrinsic) {
  const TilingOptions tiling{
      .structure = "SSRSRS", .max_innermost_factor = 64, .reuse_write = {"may", {1, 2}, "global"}};
  DesignSpace space{.rules = {apply_custom_rule(), inline_constant_scalars(),
                              auto_inline({.disallow_if_then_else = true,
                                           .require_injective = true,
                                           .require_ordered = true,
                                           .disallow_op = {"tirx.exp"}}),
                              add_rfactor(16, 64), multi_level_tiling(tiling),
                              parallelize_vectorize_unroll(16, 64, {0, 16, 64, 512}, true),
                              random_compute_location()},
                    .postprocs = {disallow_dynamic_loop(), rewrite_parallel_vectorize_unroll(),
                                  rewrite_reduction_block(), rewrite_layout()},
                    .mutators = {{mutate_tile_size(), 0.9},
                                 {mutate_compute_location(), 0.05},
                                 {mutate_unroll(), 0.03},
                                 {mutate_parallel(16), 0.02}}};
  if (!intrinsic.empty()) {
    space.rules.insert(space.rules.begin() + 4, multi_level_tiling_with_intrin(intrinsic, tiling));
    space.postprocs.insert(space.postprocs.end() - 1, rewrite_tensorize(true));
  }
  return space;
}

DesignSpace cuda_space(bool has_tensor_cores) {
  TilingOptions tiling{.structure = "SSSRRSRS",
                       .tile_binds = {"blockIdx.x", "vthread.x", "threadIdx.x"},
                       .max_innermost_factor = 64,
                       .vector_load_lens = {1, 2, 3, 4, 8, 16},
                       .reuse_read = {"must", {4}, "shared"},
                       .reuse_write = {"must", {3}, "local"}};
  DesignSpace space{
      .rules = {apply_custom_rule(), multi_level_tiling(tiling), inline_constant_scalars(),
                auto_inline({.into_producer = true}),
                cross_thread_reduction({4, 8, 16, 32, 64, 128, 256, 512}),
                parallelize_vectorize_unroll(-1, -1, {0, 16, 32, 64, 128, 256, 512, 1024}, true),
                auto_bind(256, {32, 64, 128, 256, 512, 1024})},
      .postprocs = {disallow_dynamic_loop(), rewrite_cooperative_fetch(),
                    rewrite_unbound_block(256), rewrite_parallel_vectorize_unroll(),
                    rewrite_reduction_block(), verify_gpu_code()},
      .mutators = {
          {mutate_tile_size(), 0.9}, {mutate_unroll(), 0.08}, {mutate_thread_binding(), 0.02}}};
  if (!has_tensor_cores) return space;

  tiling.tile_binds = {"blockIdx.y", "blockIdx.x", "threadIdx.y"};
  tiling.max_innermost_factor = 4;
  tiling.reuse_read.scope = "shared.dyn";
  tiling.reuse_write = {"must", {2}, "shared.dyn"};
  std::vector<IntrinsicGroup> groups;
  for (const auto& [operand, total] :
       {std::pair{kFloat16, kFloat32}, std::pair{kFloat16, kFloat16}, std::pair{kInt8, kInt32}}) {
    for (const bool is_transposed : {false, true})
      groups.push_back(wmma_group("shared.dyn", "shared.dyn", operand, total, is_transposed));
  }
  const Rule wmma = multi_level_tiling_tensor_core(groups, tiling, false);
  tiling.reuse_write.req = "no";
  const Rule mma = multi_level_tiling_tensor_core(
      {mma_m16n8k8_group(kFloat16), mma_m16n8k8_group(kFloat32)}, tiling, true);
  space.rules.insert(space.rules.begin() + 1, {wmma, mma});
  space.postprocs.push_back(rewrite_tensorize(false));
  return space;
}

}  // namespace

void register_custom_rule(const std::string& name, Rule rule) {
  const std::scoped_lock lock(registry().mutex);
  std::swap(registry().rules[name], rule);
}

Rule apply_custom_rule() {
  return {kApplyCustomRule, [](Schedule& sch, const BlockRV& block, const Target& target) {
            const auto name = text_annotation(sch.get(block).annotations, kCustomRule);
            if (!name || name == "None") return Sketches{sch};
            std::unique_lock lock(registry().mutex);
            for (const std::string& key : {(target.gpu ? "cuda." : "cpu.") + *name, *name}) {
              if (!registry().rules.contains(key)) continue;
              const Rule rule = registry().rules.at(key);
              lock.unlock();
              return rule.apply(sch, block, target);
            }
            return Sketches{sch};
          }};
}

std::string space_kind(const Target& target) {
  if (target.gpu) return target.gpu->capability >= 75 ? "cuda-tensorcore" : "cuda";
  if (target.has_feature("avx512vnni")) return "vnni";
  return target.has_feature("avx512bw") ? "avx512" : "llvm";
}

DesignSpace default_space(const std::string& kind) {
  if (kind == "llvm") return cpu_space("");
  if (kind == "vnni" || kind == "avx512") return cpu_space("dot_16x4_" + kind);
  if (kind == "cuda" || kind == "cuda-tensorcore") return cuda_space(kind != "cuda");
  fail(ErrorKind::kArgument,
       "there is no design space `{}`, only llvm, vnni, avx512, cuda and cuda-tensorcore", kind);
}

DesignSpace default_space(const Target& target) { return default_space(space_kind(target)); }

Sketches generate_sketches(const DesignSpace& space, Schedule start, const Target& target) {
  if (space.generator) return space.generator(std::move(start), target);
  const Blocks blocks = blocks_to_visit(start, space);
  Sketches sketches{std::move(start)};
  for (const Rule& rule : space.rules)
    sketches = apply_everywhere(rule, std::move(sketches), blocks, target);
  return sketches;
}

Result<Schedule> make_candidate(const DesignSpace& space, Schedule start, const Trace& trace,
                                const Target& target) {
  const Result<> outcome = start.attempt([&] {
    *start.replay(trace.without_postproc());
    *start.run("enter_postproc");
    for (const Postproc& postproc : space.postprocs) {
      if (!postproc.apply(start, target)) refuse("{} dropped the candidate", postproc.name);
    }
  });
  if (!outcome) return outcome.refusal();
  return start;
}

Trace without_decisions(Trace trace) {
  for (Step& step : trace.steps) step.decision = {};
  return trace;
}

}  // namespace tilewright::meta
