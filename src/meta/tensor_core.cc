// Tiling for a warp's matrix instructions: wmma, or mma with ldmatrix.
#include "tilewright/meta/tiling.h"
#include "tilewright/schedule/intrinsic.h"
#include "tilewright/schedule/intrinsic_mapping.h"

namespace tilewright::meta {
namespace {

PrimFunc description_of(const std::string& intrinsic) {
  const std::optional<TensorIntrin> found = find_intrinsic(intrinsic);
  if (!found) fail(ErrorKind::kArgument, "no intrinsic is registered as `{}`", intrinsic);
  return found->desc;
}

/// The block of a description that does the work.
Block computation_of(const PrimFunc& description) {
  return schedule::innermost_block(schedule::body_of(description->body));
}

/// The part of `whole`, a map of the block's axes, that lays out one of its operands as `model`,
/// the same operand of the intrinsic, is laid out.
IndexMap operand_layout(const IndexMap& whole, const Block& block, const BufferRegion& operand,
                        const Block& pattern, const BufferRegion& model) {
  IndexMap map;
  for (const Range& span : operand.ranges) {
    const auto axis = std::ranges::find(block.iters, Var::from(span.min), &IterVar::var);
    if (axis == block.iters.end()) refuse("{} is not indexed by axes alone", operand.buffer);
    map.inputs.push_back(whole.inputs[axis - block.iters.begin()]);
  }
  const size_t outer = whole.outputs.size() - pattern.iters.size();
  for (size_t i = 0; i < outer; ++i) {
    if (schedule::contains(map.inputs, Var::from(whole.outputs[i])))
      map.outputs.push_back(whole.outputs[i]);
  }
  for (const Range& span : model.ranges) {
    const auto axis = std::ranges::find(pattern.iters, Var::from(span.min), &IterVar::var);
    if (axis == pattern.iters.end()) refuse("{} is not indexed by axes alone", model.buffer);
    map.outputs.push_back(whole.outputs[outer + (axis - pattern.iters.begin())]);
  }
  return map;
}

/// A block's reads, apart from that of its own output.
std::vector<BufferRegion> inputs_of(const Block& block) {
  std::vector<BufferRegion> inputs = block.reads;
  std::erase_if(inputs, [&](auto& read) { return read.buffer == block.writes[0].buffer; });
  if (inputs.size() != 2) refuse("`{}` does not have two inputs", std::string(block.name));
  return inputs;
}

class TensorCoreTiling : Tiling {
 public:
  TensorCoreTiling(Tiling start, const IntrinsicGroup& group)
      : Tiling(std::move(start)),
        group_(group),
        description_(description_of(group.at("compute"))),
        is_mma_(group.at("compute").starts_with("mma_sync")) {}

  Schedule run(const Target& target, bool is_pipelined) {
    *sch.annotate(block, kTilingStructure, options->structure);
    expose_matrices();
    block = blockize_for(sch, block, group_.at("compute"), /*allow_padding=*/true);
    *sch.annotate(block, kTensorizeInit, group_.at("init"));
    *sch.annotate(block, kWarpExecution, 1);
    tile_fragments(target);
    is_mma_ ? stage_for_mma() : stage_for_wmma();
    load_fragments();
    if (is_pipelined) add_pipeline();
    return sch;
  }

 private:
  /// Stages each operand through a buffer in which it is a batch of plain matrices.
  void expose_matrices() {
    const std::array<Value, 3> operands{write_buffer(0), read_buffer(0), read_buffer(1)};
    Blocks copies;
    for (const Value& operand : operands)
      copies.push_back(*sch.run<BlockRV>("reindex", block, operand));
    store_ = copies[0];
    const std::vector<IndexMap> maps = map_axes(sch, block, description_);
    if (maps.empty()) refuse("the block has too few axes that are longer than 1");
    const Block ours = sch.get(block);
    const Block pattern = computation_of(description_);
    std::vector<IndexMap> layouts{
        operand_layout(maps[0], ours, ours.writes[0], pattern, pattern.writes[0])};
    for (const size_t i : {0, 1}) {
      layouts.push_back(
          operand_layout(maps[0], ours, inputs_of(ours)[i], pattern, inputs_of(pattern)[i]));
    }
    for (const size_t i : {1, 2, 0})
      *sch.run("transform_layout", block, operands[i], layouts[i], Value(), true);
    for (const size_t i : {0, 1, 2}) *sch.run("transform_block_layout", copies[i], layouts[i]);
    *sch.run("transform_block_layout", block, maps[0]);
  }

  /// A batch stays whole, so that every stage agrees on what a warp owns.
  void tile_fragments(const Target& target) {
    const size_t batch =
        std::ranges::count(sch.get(block).iters, IterKind::kSpatial, &IterVar::kind) - 2;
    const size_t rows = sch.get(block).iters.size() - 3;
    tile(target, batch, [&](const LoopRV& loop, size_t axis, int count, Value::List& factors) {
      if (!is_mma_ || axis < rows || axis > rows + 1) return split_perfectly(loop, count, factors);
      // One ldmatrix fills two fragments of A, or four of B.
      const auto samples = *sch.run<std::vector<ExprRV>>("sample_partitioned_tile", loop, count,
                                                         count - 2, axis == rows ? 2 : 4);
      factors.assign(samples.begin(), samples.end());
      return *sch.split(loop, factors);
    });
  }

  /// The level whose loop runs over a block's warps.
  int64_t warp_level() const {
    const auto bound = std::ranges::find(options->tile_binds, "threadIdx.y");
    if (bound == options->tile_binds.end()) refuse("no level of tiles is bound to threadIdx.y");
    return bound - options->tile_binds.begin() + 1;
  }

  /// How many fragments a warp has along the last axis of the output but `from_end`.
  Expr fragments_per_warp(size_t from_end) const {
    Expr count = integer(1);
    for (const size_t level : levels_of('S')) {
      if (static_cast<int64_t>(level) < warp_level()) continue;
      const auto* size = sizes[level][sizes[level].size() - 1 - from_end].as<Expr>();
      if (!size) refuse("a warp's tile has no constant size");
      count = count * *size;
    }
    return count;
  }

  /// Each warp stores one row of its fragments at a time, and the whole block writes those out.
  void stage_for_wmma() {
    const std::vector<Expr>& fragment = computation_of(description_).writes[0].buffer->shape;
    const size_t rank = sch.get(block).writes[0].ranges.size();
    const IndexMap by_warp = IndexMap::from(rank, [&](std::vector<Expr> x) {
      const std::array<Expr, 2> index{x[rank - 2], x[rank - 1]};
      x.resize(rank + 4);
      for (const size_t i : {0, 1}) {
        const Expr number = floordiv(index[i], fragment[i]);
        x[rank - 2 + i] = floordiv(number, fragments_per_warp(1 - i));
        x[rank + i] = floormod(number, fragments_per_warp(1 - i));
        x[rank + 2 + i] = floormod(index[i], fragment[i]);
      }
      return x;
    });
    *sch.run("transform_layout", block, write_buffer(0), by_warp, Value(), true);

    const Reuse& reuse = options->reuse_write;
    if (reuse.levels.empty()) refuse("wmma needs a level at which to stage its result");
    const BlockRV out = *sch.cache_write(block, 0, reuse.scope);
    *sch.reverse_compute_at(out, loop_at(reuse.levels[0]), true);
    const BlockRV sums = *sch.cache_write(block, 0, "wmma.accumulator");
    const Loops loops = last_loops(*sch.get_loops(out), 6);
    *sch.reorder({loops[2], loops[0], loops[1], loops[3]});
    *sch.compute_at(sums, loops[2], true);
    *sch.bind(*sch.fuse(first_loops(last_loops(*sch.get_loops(sums), 6), 2)), "threadIdx.y");
    *sch.reverse_compute_inline(store_);
    const BlockRV stores = *sch.blockize(last_loops(*sch.get_loops(sums), 2)[0]);
    *sch.annotate(stores, kTensorize, group_.at("store"));
    fetch_together(out, 5);
    cache_reads(read_level());
  }

  void stage_for_mma() {
    *sch.run<BlockRV>("write_at", loop_at(warp_level()), block, 0, "m16n8k8.matrixC");
    *sch.reverse_compute_inline(store_);
    for (const int i : {0, 1}) {
      read_caches.push_back(
          *sch.run<BlockRV>("read_at", loop_at(read_level()), block, i, options->reuse_read.scope));
      *sch.annotate(read_caches.back(), "permuted_layout", i == 0 ? "g2s_A" : "g2s_B");
    }
  }

  int64_t read_level() const {
    if (options->reuse_read.levels.empty()) refuse("there is no level at which to stage inputs");
    return options->reuse_read.levels[0];
  }

  /// The innermost loop of the first or second level of reduction tiles.
  LoopRV reduction_loop(size_t which) const {
    const std::vector<size_t> levels = levels_of('R');
    if (levels.size() < 2) refuse("the structure needs two levels of reduction tiles");
    return loop_at(static_cast<int64_t>(levels[which]) + 1);
  }

  void load_fragments() {
    const std::vector<BufferRegion> models = inputs_of(computation_of(description_));
    for (const int i : {0, 1}) {
      const BlockRV copy = *sch.cache_read(block, i, models[i].buffer->scope);
      *sch.compute_at(copy, reduction_loop(1), true);
      const BlockRV loads = blockize_for(sch, copy, group_.at(i == 0 ? "load_a" : "load_b"));
      if (is_mma_) *sch.annotate(loads, "permuted_layout", i == 0 ? "s2l_A" : "s2l_B");
    }
    for (const BlockRV& cache : read_caches) {
      for (const BlockRV& producer : *sch.get_producers(cache)) *sch.compute_inline(producer);
      // Rows that start 16 bytes further round each time share no banks.
      const int64_t padding = 16 / sch.get(cache).writes[0].buffer->dtype.bytes();
      *sch.run("storage_align", cache, 0, -2, 32, padding);
    }
  }

  void add_pipeline() {
    const auto is_single = [&](size_t level) {
      return std::ranges::all_of(tiles[level],
                                 [&](const LoopRV& l) { return is_int(sch.get(l).extent, 1); });
    };
    if (std::ranges::all_of(levels_of('R'), is_single)) return;
    for (const BlockRV& cache : read_caches) {
      if (is_mma_) {
        *sch.annotate(cache, "vector_bytes", 16);
      } else {
        *sch.annotate(cache, "tirx.manifest_shared_memory_local_stage", 1);
        *sch.annotate(cache, "double_buffer_scope", 0);
      }
    }
    const auto stage = [&](const LoopRV& loop, const Ints& stages, const Ints& order) {
      *sch.annotate(loop, "software_pipeline_stage", stages);
      *sch.annotate(loop, "software_pipeline_order", order);
    };
    stage(reduction_loop(1), {0, 0, 1}, {0, 1, 2});
    if (!is_mma_) return stage(reduction_loop(0), {0, 0, 0, 0, 0, 1, 1}, {0, 3, 1, 4, 5, 2, 6});
    *sch.annotate(reduction_loop(0), "software_pipeline_async_stages", Ints{0});
    stage(reduction_loop(0), {0, 0, 1, 2, 2}, {0, 1, 3, 2, 4});
  }

  const IntrinsicGroup& group_;
  PrimFunc description_;
  bool is_mma_;
  BlockRV store_;  // The copy from the output's matrices to the output.
};

}  // namespace

Rule multi_level_tiling_tensor_core(const std::vector<IntrinsicGroup>& groups,
                                    const TilingOptions& options, bool use_software_pipeline) {
  check_options(options);
  for (const IntrinsicGroup& group : groups) {
    for (const char* role : {"init", "load_a", "load_b", "compute", "store"}) {
      if (!group.contains(role)) fail(ErrorKind::kArgument, "a group has no `{}` intrinsic", role);
      if (!has_intrinsic(group.at(role)))
        fail(ErrorKind::kArgument, "no intrinsic is registered as `{}`", group.at(role));
    }
  }
  return {"MultiLevelTilingTensorCore",
          [=](Schedule& sch, const BlockRV& block, const Target& target) {
            Sketches sketches;
            if (!needs_tiling(at(sch, block))) return Sketches{sch};
            Result<> last;
            for (const IntrinsicGroup& group : groups) {
              if (map_axes(sch, block, description_of(group.at("compute"))).empty()) continue;
              Tiling start{&options, sch, block};
              start.sch.seed(sch.fork_seed());
              last = sch.attempt([&] {
                sketches.insert(
                    sketches.begin(),
                    TensorCoreTiling(std::move(start), group).run(target, use_software_pipeline));
              });
            }
            if (sketches.empty()) *last;
            return sketches.empty() ? Sketches{sch} : sketches;
          }};
}

}  // namespace tilewright::meta
