// The steps that finish a candidate once its decisions are known.
#include "tilewright/meta/facts.h"
#include "tilewright/schedule/legality.h"
#include "tilewright/schedule/suggest_layout.h"

namespace tilewright::meta {
namespace {

constexpr int64_t kMaxVectorBytes = 16;

/// Removes an annotation, and returns the number that it held.
std::optional<int64_t> take(Schedule& sch, const BlockRV& block, const char* key) {
  const std::optional<int64_t> value = int_annotation(sch.get(block).annotations, key);
  if (value) *sch.run("unannotate", block, key);
  return value;
}

bool is_free(const LoopAt& loop) {
  return loop->annotations.empty() && loop->kind == LoopKind::kSerial && as_int(loop->extent) &&
         kind_of(loop) == IterKind::kSpatial;
}

int64_t extent_of(const LoopAt& loop) { return as_int(loop->extent).value_or(1); }

/// How many of the innermost loops walk every buffer of the block in order, or not at all.
size_t contiguous_loops(const BlockAt& block, const std::vector<LoopAt>& loops) {
  arith::Analyzer analyzer = block.context();
  analyzer.keep_unit_variables(true);
  const VarMap bindings = schedule::binding_map(*block);
  size_t least = loops.size();
  for (const auto* regions : {&block->reads, &block->writes}) {
    for (const BufferRegion& region : *regions) {
      std::vector<Expr> first;
      for (const Range& span : region.ranges) first.push_back(substitute(span.min, bindings));
      const arith::Sum offset = analyzer.sum(flat_index(region.buffer, first));
      size_t count = 0;
      for (int64_t expected = 1; count < least; ++count) {
        const LoopAt& loop = loops[loops.size() - 1 - count];
        const int64_t stride = offset.scale_of(loop->var);
        // As in TVM, the innermost loop may have any stride.
        if (stride != 0 && stride != expected && count > 0) break;
        if (stride != 0) expected = stride * extent_of(loop);
      }
      least = count;
    }
  }
  return least;
}

/// How many of the outermost loops to make parallel, and of the innermost to vectorise.
struct Marks {
  size_t parallel = 0;
  size_t vector = 0;
  bool is_flat = false;  // All the loops can be fused, and cut into threads and vectors.
};

Marks choose_marks(const BlockAt& block, int64_t max_jobs, int64_t max_lanes) {
  const std::vector<LoopAt> loops = block.loops();
  Marks marks;
  int64_t jobs = 1;
  for (const LoopAt& loop : loops) {
    if (jobs > max_jobs || !is_free(loop)) break;
    ++marks.parallel;
    jobs *= extent_of(loop);
    if (loop->body.as<Seq>()) break;
  }
  if (jobs == 1) marks.parallel = 0;
  const size_t contiguous = max_lanes > 0 ? contiguous_loops(block, loops) : 0;
  int64_t lanes = 1;
  for (; marks.vector < contiguous; ++marks.vector) {
    const LoopAt& loop = loops[loops.size() - 1 - marks.vector];
    if (!is_free(loop) || loop->body.as<Seq>()) break;
    lanes *= extent_of(loop);
    if (lanes > max_lanes) break;
  }
  if (lanes == 1) marks.vector = 0;
  marks.is_flat =
      jobs > 1 && lanes > 1 && contiguous == loops.size() &&
      std::ranges::all_of(loops, [](const LoopAt& l) { return is_free(l) && !l->body.as<Seq>(); });
  marks.parallel = std::min(marks.parallel, loops.size() - marks.vector);
  return marks;
}

void mark_loops(Schedule& sch, const BlockRV& block, int64_t max_jobs, int64_t max_lanes) {
  const Marks marks = choose_marks(at(sch, block), max_jobs, max_lanes);
  if (marks.parallel == 0 && marks.vector == 0 && !marks.is_flat) return;
  const Loops loops = *sch.get_loops(block);
  // A loop that cannot be proved safe stays serial.
  if (marks.is_flat) {
    (void)sch.attempt([&] {
      const Loops parts = *sch.split(*sch.fuse(loops), {std::nullopt, max_lanes});
      *sch.parallel(parts[0]);
      *sch.vectorize(parts[1]);
    });
    return;
  }
  if (marks.parallel > 0)
    (void)sch.attempt([&] { *sch.parallel(*sch.fuse(first_loops(loops, marks.parallel))); });
  if (marks.vector > 0)
    (void)sch.attempt([&] { *sch.vectorize(*sch.fuse(last_loops(loops, marks.vector))); });
}

void expand_marks(Schedule& sch, const BlockRV& root) {
  const int64_t max_jobs = take(sch, root, kParallel).value_or(-1);
  const int64_t max_lanes = take(sch, root, kVectorize).value_or(-1);
  const std::optional<int64_t> unrolled = take(sch, root, kUnrollExplicit);
  const int64_t steps = unrolled.value_or(take(sch, root, kUnrollImplicit).value_or(0));
  for (const BlockRV& block : *sch.get_child_blocks(root)) {
    mark_loops(sch, block, max_jobs, max_lanes);
    if (steps <= 0 || is_spatial(sch.get(block))) continue;
    const Loops loops = *sch.get_loops(block);
    if (loops.empty()) continue;
    *sch.annotate(loops[0], "pragma_auto_unroll_max_step", steps);
    *sch.annotate(loops[0], "pragma_unroll_explicit", unrolled ? 1 : 0);
  }
}

/// The outermost loop that is not spatial, unless threads share the block's reduction.
std::optional<size_t> decomposition_depth(const BlockAt& block) {
  const std::vector<LoopAt> loops = block.loops();
  std::optional<size_t> depth;
  for (size_t i = loops.size(); i-- > 0;) {
    if (!loops[i]->thread.empty() && schedule::feeds(loops[i]->var, *block, IterKind::kReduce))
      return std::nullopt;
    if (schedule::feeds(loops[i]->var, *block, IterKind::kReduce)) depth = i;
  }
  return depth;
}

void decompose(Schedule& sch, const BlockRV& block) {
  const std::optional<size_t> depth = decomposition_depth(at(sch, block));
  if (!depth) return;
  const Attributes annotations = sch.get(block).annotations;
  const Result<BlockRV> init = sch.decompose_reduction(block, (*sch.get_loops(block))[*depth]);
  if (!annotations.contains(kTensorize)) return;
  // An empty name asks for the init to be vectorised.
  const std::optional<std::string> filler = text_annotation(annotations, kTensorizeInit);
  *sch.run("unannotate", *init, kTensorize);
  *sch.annotate(*init, kTensorize, filler.value_or(""));
  if (!filler) return;
  *sch.run("unannotate", block, kTensorizeInit);
  *sch.run("unannotate", *init, kTensorizeInit);
}

/// The extents along which the kernel that holds a block has threads, outermost axis first.
std::vector<std::pair<std::string, int64_t>> threads_round(const BlockAt& block, int warp_size) {
  std::map<std::string, int64_t, std::greater<>> extents;
  const std::vector<LoopAt> loops = block.loops();
  for_each<For>(loops.at(0).stmt(), [&](const For& loop) {
    if (loop.thread.starts_with("threadIdx"))
      extents.emplace(loop.thread, as_int(loop.extent).value_or(1));
  });
  for_each<Block>(loops[0].stmt(), [&](const Block& other) {
    if (other.annotations.contains(kWarpExecution)) extents["threadIdx.x"] = warp_size;
  });
  return {extents.begin(), extents.end()};
}

void fetch_together(Schedule& sch, const BlockRV& block, int64_t lanes, int warp_size) {
  const Loops loops = *sch.get_loops(block);
  if (loops.empty()) return;
  const auto threads = threads_round(at(sch, block), warp_size);
  const std::optional<int64_t> extent = as_int(sch.get(loops.back()).extent);
  if (!extent || threads.empty()) return;
  int64_t widest = sch.get(block).writes.at(0).buffer->dtype.bytes();
  walk(sch.get(block).body, [&](const Expr& expr) {
    if (expr.reads_memory()) widest = std::max<int64_t>(widest, expr.dtype().bytes());
    return true;
  });
  if (lanes < 1 || *extent % lanes != 0 || widest * lanes > kMaxVectorBytes) lanes = 1;

  Value::List factors{std::nullopt};
  for (const auto& [axis, count] : threads) factors.emplace_back(count);
  if (lanes > 1) factors.emplace_back(lanes);
  const Loops parts = *sch.split(loops.back(), factors);
  if (lanes > 1) *sch.vectorize(parts.back());
  for (size_t i = threads.size(); i-- > 0;) *sch.bind(parts[i + 1], threads[i].first);
}

/// Copies a buffer into the order in which its one reader walks it. Bound as a constant, it is then
/// packed ahead of the calls.
void pack(Schedule& sch, const Buffer& buffer) {
  Blocks readers = inner_blocks(sch);
  std::erase_if(readers, [&](const BlockRV& block) {
    return std::ranges::count(sch.get(block).reads, buffer, &BufferRegion::buffer) == 0;
  });
  if (readers.size() != 1) return;
  const BlockAt reader = at(sch, readers[0]);
  const auto read = std::ranges::find(reader->reads, buffer, &BufferRegion::buffer);
  std::vector<Expr> indices;
  for (const Range& span : read->ranges)
    indices.push_back(substitute(span.min, schedule::binding_map(*reader)));
  const std::optional<IndexMap> layout =
      suggest_layout(buffer, indices, schedule::iterators_of(reader.loops()));
  if (!layout) return;
  const int index = static_cast<int>(read - reader->reads.begin());
  (void)sch.attempt([&] {
    const BlockRV copy = *sch.cache_read(readers[0], index, "global");
    *sch.annotate(copy, "meta_schedule.layout_rewrite_preproc", true);
    *sch.transform_layout(readers[0], read_buffer(index), *layout);
  });
}

}  // namespace

Postproc disallow_dynamic_loop() {
  return {"DisallowDynamicLoop", [](Schedule& sch, const Target&) {
            bool is_static = true;
            for (const auto& [name, func] : sch.mod().functions) {
              if (!sch.func_working_on().empty() && sch.func_working_on() != name) continue;
              for_each<For>(func->body,
                            [&](const For& loop) { is_static &= as_int(loop.extent).has_value(); });
            }
            return is_static;
          }};
}

Postproc rewrite_cooperative_fetch() {
  return {"RewriteCooperativeFetch", [](Schedule& sch, const Target& target) {
            const int warp_size = target.gpu.value_or(Gpu{}).warp_size;
            for (const BlockRV& block : inner_blocks(sch)) {
              if (const auto lanes = take(sch, block, kCooperativeFetch))
                fetch_together(sch, block, *lanes, warp_size);
            }
            return true;
          }};
}

Postproc rewrite_unbound_block(int64_t max_threadblocks) {
  if (max_threadblocks < 1) fail(ErrorKind::kArgument, "`max_threadblocks` must be positive");
  return {"RewriteUnboundBlock", [=](Schedule& sch, const Target& target) {
            const int limit = gpu_of(target, "RewriteUnboundBlock").threads_per_block;
            for (const BlockRV& block : inner_blocks(sch))
              bind_to_grid(sch, block, max_threadblocks, limit, [](int64_t n) { return Value(n); });
            return true;
          }};
}

Postproc rewrite_parallel_vectorize_unroll() {
  return {"RewriteParallelVectorizeUnroll", [](Schedule& sch, const Target&) {
            for (const BlockRV& root : root_blocks(sch)) expand_marks(sch, root);
            return true;
          }};
}

Postproc rewrite_reduction_block() {
  return {"RewriteReductionBlock", [](Schedule& sch, const Target&) {
            for (const BlockRV& block : inner_blocks(sch)) {
              if (sch.get(block).init) decompose(sch, block);
            }
            return true;
          }};
}

Postproc rewrite_tensorize(bool vectorize_init_loop) {
  return {"RewriteTensorize", [=](Schedule& sch, const Target&) {
            for (const BlockRV& block : inner_blocks(sch)) {
              if (!is_alive(sch, block)) continue;
              const auto intrinsic = text_annotation(sch.get(block).annotations, kTensorize);
              if (!intrinsic || (intrinsic->empty() && !vectorize_init_loop)) continue;
              *sch.run("unannotate", block, kTensorize);
              if (!intrinsic->empty()) {
                *sch.tensorize(block, *intrinsic);
                continue;
              }
              for (const BlockRV& child : *sch.get_child_blocks(block))
                *sch.vectorize(last_loops(*sch.get_loops(child), 1)[0]);
            }
            return true;
          }};
}

Postproc rewrite_layout() {
  return {"RewriteLayout", [](Schedule& sch, const Target&) {
            const Module module = sch.mod();
            for (const auto& [name, func] : module.functions) {
              for (const int64_t i : ints_annotation(func->attributes, "layout_free_buffers")) {
                if (i >= 0 && i < std::ssize(func->params) && func->params[i].buffer)
                  pack(sch, func->params[i].buffer);
              }
            }
            return true;
          }};
}

}  // namespace tilewright::meta
