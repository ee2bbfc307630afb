// The rules that do not tile.
#include "tilewright/meta/facts.h"
#include "tilewright/schedule/legality.h"

namespace tilewright::meta {
namespace {

constexpr const char* kMoveProducer = "meta_schedule.random_compute_producer";

bool has_branch(const Stmt& stmt) {
  bool found = false;
  for_each<Block>(stmt, [&](const Block& block) { found |= static_cast<bool>(block.predicate); });
  for_each<If>(stmt, [&](const If&) { found = true; });
  for_each<Select>(stmt, [&](const Select&) { found = true; });
  for_each<Call>(stmt, [&](const Call& call) { found |= call.op == Op::kIfThenElse; });
  return found;
}

bool is_cheap(const BlockAt& block, const InlineOptions& options, const std::vector<Op>& dear) {
  if (is_spatial(block.func)) return true;
  bool has_dear_call = false;
  for_each<Call>(block.stmt(),
                 [&](const Call& call) { has_dear_call |= schedule::contains(dear, call.op); });
  return !has_dear_call && !(options.disallow_if_then_else && has_branch(block.stmt())) &&
         std::ranges::all_of(block->reads, [&](const BufferRegion& read) {
           const ReadPattern pattern = read_pattern(read, block->writes[0]);
           return (pattern.is_injective || !options.require_injective) &&
                  (pattern.is_ordered || !options.require_ordered);
         });
}

void inline_block(Schedule& sch, const BlockRV& handle, const InlineOptions& options,
                  const std::vector<Op>& dear) {
  const BlockAt block = at(sch, handle);
  if (block.is_root() || block->writes.size() != 1) return;
  if (options.inline_const_tensor && block->reads.empty()) return *sch.compute_inline(handle);
  if (!is_cheap(block, options, dear) ||
      text_annotation(block->annotations, "meta_schedule.inline_rule") == "disable") {
    return;
  }
  const schedule::Dataflow flow(block.scope());
  const schedule::Stage& stage = flow.stage(block);
  if (options.into_consumer && !flow.consumers(stage).empty() && sch.compute_inline(handle)) return;
  const std::vector<const schedule::Stage*> producers = flow.producers(stage);
  if (options.into_producer && producers.size() == 1 && producers[0]->block() &&
      !producers[0]->block()->annotations.contains(kTensorize)) {
    schedule::require_complete(flow, *producers[0]);
    *sch.reverse_compute_inline(handle);
  }
}

/// Whether a reduction has too few outputs to keep `most` workers busy.
bool lacks_parallelism(const BlockAt& block, int64_t most) {
  if (!block->init || !has_trivial_binding(block) || block->annotations.contains(kTilingStructure))
    return false;
  double outputs = 1;
  double terms = 1;
  for (const LoopAt& loop : block.loops()) {
    const IterKind kind = kind_of(loop);
    const std::optional<int64_t> extent = as_int(loop->extent);
    if (!extent || loop->body.as<Seq>() || kind > IterKind::kReduce) return false;
    (kind == IterKind::kSpatial ? outputs : terms) *= static_cast<double>(*extent);
  }
  return needs_tiling(block) ? outputs < terms && outputs <= static_cast<double>(most) : terms > 1;
}

/// Moves the reduction loops innermost and fuses them. Also returns how many others there are.
std::pair<LoopRV, int> fuse_reduction_loops(Schedule& sch, const BlockRV& block) {
  Loops loops = *sch.get_loops(block);
  const auto is_outer = [&](const LoopRV& loop) {
    return kind_of(at(sch, loop)) == IterKind::kSpatial;
  };
  if (!std::ranges::is_partitioned(loops, is_outer)) {
    std::ranges::stable_partition(loops, is_outer);
    *sch.reorder(loops);
  }
  const auto outer = std::ranges::count_if(loops, is_outer);
  const Loops inner = last_loops(loops, loops.size() - outer);
  return {inner.size() == 1 ? inner[0] : *sch.fuse(inner), static_cast<int>(outer)};
}

/// The sample, or else the number, that is the extent of the consumer's loop over `threadIdx.x`.
Value thread_extent_of(const Schedule& sch, const LoopRV& bound) {
  for (const Step& step : sch.trace().steps) {
    const InstructionFields& fields = *step.instruction;
    if (fields.primitive->name != "split") continue;
    for (size_t i = 0; i < fields.outputs.size(); ++i) {
      const Value& factor = (*fields.arguments[1].as<Value::List>())[i];
      if (fields.outputs[i].as<LoopRV>()->var == bound.var && !factor.is_none()) return factor;
    }
  }
  return sch.get(bound).extent;
}

/// The innermost of the first consumer's loops under which a reduction can run whole.
std::optional<size_t> fusion_depth(Schedule& sch, const BlockRV& block, const Blocks& consumers,
                                   const Loops& theirs) {
  const Loops ours = *sch.get_loops(block);
  size_t count = 0;
  while (count < std::min(ours.size(), theirs.size()) &&
         kind_of(at(sch, ours[count])) == IterKind::kSpatial &&
         std::ranges::all_of(
             consumers,
             [&](const BlockRV& consumer) {
               return at(sch, consumer).is_within(at(sch, theirs[count]).stmt());
             })) {
    ++count;
  }
  return count == 0 ? std::nullopt : std::optional(count - 1);
}

void reduce_across_threads(Schedule& sch, const BlockRV& block, const Ints& thread_extents) {
  const Blocks consumers = sch.get(block).writes.size() == 1 ? *sch.get_consumers(block) : Blocks{};
  Loops theirs = consumers.empty() ? Loops{} : *sch.get_loops(consumers[0]);
  const std::optional<size_t> depth = fusion_depth(sch, block, consumers, theirs);
  Value threads = sample_one_of(sch, thread_extents);
  if (depth) {
    // Where the consumer cannot take the reduction in, it stays a kernel of its own.
    (void)sch.attempt([&] {
      const auto bound = std::ranges::find_if(
          theirs, [&](const LoopRV& loop) { return sch.get(loop).thread == "threadIdx.x"; });
      const Value shared = bound == theirs.end() ? threads : thread_extent_of(sch, *bound);
      if (bound == theirs.end()) {
        const Loops parts = *sch.split(theirs.back(), {std::nullopt, threads});
        *sch.bind(parts[1], "threadIdx.x");
        theirs.back() = parts[0];
      }
      *sch.compute_at(block, theirs[*depth], true);
      *sch.set_scope(block, 0, "shared");
      threads = shared;
    });
  }
  const LoopRV terms = fuse_reduction_loops(sch, block).first;
  *sch.bind((*sch.split(terms, {std::nullopt, threads}))[1], "threadIdx.x");
}

bool may_move(const BlockAt& block) {
  if (block.is_root() || !block.scope().is_root() || block->annotations.contains(kTilingStructure))
    return false;
  const std::vector<LoopAt> loops = block.loops();
  const schedule::Dataflow flow(block.scope());
  return !loops.empty() && schedule::child_blocks(loops[0]).size() == 1 &&
         !flow.consumers(flow.stage(block)).empty();
}

/// A place that is refused may be accepted with other tile sizes, so the sketch itself stays put.
void move_at_random(Schedule& sch, const BlockRV& block) {
  const auto move = [&](const Value& decision) {
    return sch.attempt(
        [&] { *sch.compute_at(block, *sch.sample_compute_location(block, decision), true); });
  };
  if (!move({})) *move(-1);
}

void require_positive(const Ints& values, std::string_view name) {
  if (values.empty() || std::ranges::min(values) < 1)
    fail(ErrorKind::kArgument, "`{}` must be one or more positive numbers", name);
}

}  // namespace

Rule auto_inline(const InlineOptions& options) {
  std::vector<Op> dear;
  for (const std::string& name : options.disallow_op) {
    const std::optional<Op> op = find_op(name.substr(name.find('.') + 1));
    if (!op) fail(ErrorKind::kArgument, "`disallow_op` has `{}`, which is no operation", name);
    dear.push_back(*op);
  }
  return {"AutoInline", [=](Schedule& sch, const BlockRV& block, const Target&) {
            inline_block(sch, block, options, dear);
            return Sketches{sch};
          }};
}

Rule inline_constant_scalars() {
  return {"InlineConstantScalars", [](Schedule& sch, const BlockRV& handle, const Target&) {
            const Block& block = sch.get(handle);
            if (block.reads.empty() && block.writes.size() == 1 && block.writes[0].ranges.empty())
              *sch.compute_inline(handle);
            return Sketches{sch};
          }};
}

Rule add_rfactor(int64_t max_jobs_per_core, int64_t max_innermost_factor) {
  return {"AddRFactor", [=](Schedule& sch, const BlockRV& block, const Target& target) {
            if (!lacks_parallelism(at(sch, block), target.threads * max_jobs_per_core))
              return Sketches{sch};
            Schedule split = sch;
            const auto [terms, outputs] = fuse_reduction_loops(split, block);
            const auto factors = *split.sample_perfect_tile(terms, 2, max_innermost_factor);
            Sketches results;
            for (const LoopRV& loop : *split.split(terms, {factors.begin(), factors.end()})) {
              Schedule factored = split;
              factored.seed(split.fork_seed());
              if (!factored.rfactor(loop, outputs)) continue;
              *factored.annotate(block, kMoveProducer, 1);
              results.push_back(std::move(factored));
            }
            results.push_back(sch);
            return results;
          }};
}

Rule cross_thread_reduction(const Ints& thread_extents) {
  require_positive(thread_extents, "thread_extents");
  return {"CrossThreadReduction", [=](Schedule& sch, const BlockRV& block, const Target& target) {
            if (!target.gpu || !lacks_parallelism(at(sch, block), target.gpu->threads_per_block))
              return Sketches{sch};
            Schedule shared = sch;
            shared.seed(sch.fork_seed());
            reduce_across_threads(shared, block, thread_extents);
            return Sketches{shared, sch};
          }};
}

Rule parallelize_vectorize_unroll(int64_t max_jobs_per_core, int64_t max_vectorize_extent,
                                  const Ints& unroll_max_steps, bool unroll_explicit) {
  return {"ParallelizeVectorizeUnroll",
          [=](Schedule& sch, const BlockRV& root, const Target& target) {
            if (!at(sch, root).is_root()) return Sketches{sch};
            if (max_jobs_per_core != -1)
              *sch.annotate(root, kParallel, target.threads * max_jobs_per_core);
            if (max_vectorize_extent != -1) *sch.annotate(root, kVectorize, max_vectorize_extent);
            if (!unroll_max_steps.empty() && !is_spatial(at(sch, root).func)) {
              *sch.annotate(root, unroll_explicit ? kUnrollExplicit : kUnrollImplicit,
                            sample_one_of(sch, unroll_max_steps));
            }
            return Sketches{sch};
          }};
}

Rule random_compute_location() {
  return {"RandomComputeLocation", [](Schedule& sch, const BlockRV& block, const Target&) {
            if (!may_move(at(sch, block))) return Sketches{sch};
            Blocks moved{block};
            if (sch.get(block).annotations.contains(kMoveProducer)) {
              for (const BlockRV& partial : *sch.get_producers(block)) moved.push_back(partial);
              *sch.run("unannotate", block, kMoveProducer);
            }
            for (const BlockRV& each : moved) move_at_random(sch, each);
            return Sketches{sch};
          }};
}

Rule auto_bind(int64_t max_threadblocks, const Ints& thread_extents,
               int64_t max_threads_per_block) {
  require_positive({max_threadblocks}, "max_threadblocks");
  require_positive(thread_extents, "thread_extents");
  return {"AutoBind", [=](Schedule& sch, const BlockRV& block, const Target& target) {
            const int64_t limit = max_threads_per_block > 0
                                      ? max_threads_per_block
                                      : gpu_of(target, "AutoBind").threads_per_block;
            bind_to_grid(sch, block, max_threadblocks, limit, [&](int64_t most) -> Value {
              Ints fitting = thread_extents;
              std::erase_if(fitting, [&](int64_t extent) { return extent > most; });
              if (fitting.size() > 1) return sample_one_of(sch, fitting);
              return fitting.empty() ? most : fitting[0];
            });
            return Sketches{sch};
          }};
}

}  // namespace tilewright::meta
