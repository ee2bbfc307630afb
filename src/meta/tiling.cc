#include "tilewright/meta/tiling.h"

#include "tilewright/schedule/intrinsic.h"
#include "tilewright/schedule/intrinsic_mapping.h"

namespace tilewright::meta {
namespace {

using Tilings = std::vector<Tiling>;

/// The depths of pipeline that are tried where copies can be asynchronous.
constexpr int kPipelineDepths[] = {4, 5};
constexpr int kFirstAsynchronous = 80;

void check_reuse(const Reuse& reuse, std::string_view name, const TilingOptions& options) {
  if (reuse.req != "no" && reuse.req != "may" && reuse.req != "must")
    fail(ErrorKind::kArgument, "`{}` has req `{}`, but needs no, may or must", name, reuse.req);
  for (const int64_t level : reuse.levels) {
    if (level < 1 || level > std::ssize(options.structure))
      fail(ErrorKind::kArgument, "`{}` has level {}, outside {}", name, level, options.structure);
  }
  if (reuse.req != "no" && reuse.levels.empty())
    fail(ErrorKind::kArgument, "`{}` needs at least one level", name);
}

/// Whether a block only moves, or maps one by one, what it reads.
bool is_write_cache(const Block& block) {
  return block.writes.size() == 1 &&
         std::ranges::all_of(block.reads, [&](const BufferRegion& read) {
           const ReadPattern pattern = read_pattern(read, block.writes[0]);
           return pattern.is_injective && pattern.is_ordered;
         });
}

/// Adds the variant that `edit` makes, unless that is refused.
void add_variant(Tilings& results, Tiling& base, FunctionRef<void(Tiling&)> edit) {
  Tiling variant = base.fork();
  if (variant.sch.attempt([&] { edit(variant); })) results.push_back(std::move(variant));
}

Tilings with_write_reuse(Tiling base) {
  Reuse reuse = base.options->reuse_write;
  if (reuse.req == "no") return {base};
  const Ints asked =
      ints_annotation(base.sch.get(base.block).annotations, "meta_schedule.write_cache_level");
  if (!asked.empty()) reuse = {"must", asked, reuse.scope};

  Tilings results;
  const auto add_levels = [&](const BlockRV& writer) {
    for (const int64_t level : reuse.levels) {
      add_variant(results, base,
                  [&](Tiling& t) { *t.sch.reverse_compute_at(writer, t.loop_at(level), true); });
    }
  };
  if (reuse.req == "may") {
    const Blocks consumers = *base.sch.get_consumers(base.block);
    if (consumers.size() == 1 && is_write_cache(base.sch.get(consumers[0]))) {
      add_levels(consumers[0]);
      results.push_back(base);
      return results;
    }
    results.push_back(base.fork());
  }
  if (const Result<BlockRV> cache = base.sch.cache_write(base.block, 0, reuse.scope))
    add_levels(*cache);
  return results;
}

Tilings with_read_reuse(Tiling base) {
  const Reuse& reuse = base.options->reuse_read;
  Tilings results;
  if (reuse.req != "must") results.push_back(base);
  for (const int64_t level : reuse.req == "no" ? Ints{} : reuse.levels)
    add_variant(results, base, [&](Tiling& t) { t.cache_reads(level); });
  return results;
}

Tilings with_pipelines(Tiling base, const Target& target) {
  Tilings results{base};
  const std::vector<size_t> reducing = base.levels_of('R');
  if (!target.gpu || target.gpu->capability < kFirstAsynchronous || reducing.empty() ||
      base.read_caches.empty()) {
    return results;
  }
  for (const int depth : kPipelineDepths) {
    add_variant(results, base, [&](Tiling& t) {
      Ints stages(t.read_caches.size(), 0);
      stages.push_back(depth - 2);
      Ints order;
      while (order.size() < stages.size()) order.push_back(std::ssize(order));
      const LoopRV loop = *t.sch.fuse(t.tiles[reducing[0]]);
      *t.sch.annotate(loop, "software_pipeline_stage", stages);
      *t.sch.annotate(loop, "software_pipeline_order", order);
      *t.sch.annotate(loop, "software_pipeline_async_stages", Ints{0});
    });
  }
  return results;
}

Sketches with_reuse(Tiling tiled, const Target& target) {
  Sketches sketches;
  for (Tiling& written : with_write_reuse(std::move(tiled))) {
    for (Tiling& read : with_read_reuse(std::move(written))) {
      for (Tiling& piped : with_pipelines(std::move(read), target))
        sketches.push_back(std::move(piped.sch));
    }
  }
  if (sketches.empty()) refuse("no way of staging the block's buffers is legal");
  return sketches;
}

/// A rule that lets `tile` split the loops of each block that needs it, and then stages buffers.
Rule tiling_rule(std::string name, const TilingOptions& options,
                 const std::function<void(Tiling&, const Target&)>& tile) {
  check_options(options);
  return {std::move(name), [=](Schedule& sch, const BlockRV& block, const Target& target) {
            if (!(options.filter ? options.filter(sch, block) : needs_tiling(at(sch, block))))
              return Sketches{sch};
            Tiling tiling{&options, sch, block};
            *tiling.sch.annotate(block, kTilingStructure, options.structure);
            tile(tiling, target);
            return with_reuse(std::move(tiling), target);
          }};
}

}  // namespace

void check_options(const TilingOptions& options) {
  if (options.structure.find_first_not_of("SR") != std::string::npos ||
      options.structure.find('S') == std::string::npos) {
    fail(ErrorKind::kArgument, "the structure `{}` must be made of S and R, with at least one S",
         options.structure);
  }
  check_reuse(options.reuse_read, "reuse_read", options);
  check_reuse(options.reuse_write, "reuse_write", options);
}

std::vector<size_t> Tiling::levels_of(char kind) const {
  std::vector<size_t> levels;
  for (size_t i = 0; i < options->structure.size(); ++i) {
    if (options->structure[i] == kind) levels.push_back(i);
  }
  return levels;
}

Loops Tiling::split_perfectly(const LoopRV& loop, int count, Value::List& factors) {
  const auto samples = *sch.sample_perfect_tile(loop, count, options->max_innermost_factor);
  factors.assign(samples.begin(), samples.end());
  return *sch.split(loop, factors);
}

void Tiling::tile(const Target& target, size_t untiled) {
  tile(target, untiled, [&](const LoopRV& loop, size_t, int count, Value::List& factors) {
    return split_perfectly(loop, count, factors);
  });
}

void Tiling::tile(const Target& target, size_t untiled, Splitter split) {
  const Loops loops = *sch.get_loops(block);
  const std::vector<IterVar> axes = sch.get(block).iters;
  if (loops.size() != axes.size()) refuse("{} has no loop for each axis", at(sch, block));
  tiles.assign(options->structure.size(), {});
  sizes.assign(tiles.size(), {});
  Loops whole;
  double outputs = 1;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].kind > IterKind::kReduce) continue;
    const bool is_output = axes[axis].kind == IterKind::kSpatial;
    if (is_output && whole.size() < untiled) {
      whole.push_back(loops[axis]);
      continue;
    }
    if (is_output) outputs *= static_cast<double>(as_int(sch.get(loops[axis]).extent).value_or(0));
    const std::vector<size_t> levels = levels_of(is_output ? 'S' : 'R');
    if (levels.empty()) refuse("the structure has no level for {}", at(sch, loops[axis]));
    Value::List factors(levels.size());
    const Loops parts = levels.size() == 1
                            ? Loops{loops[axis]}
                            : split(loops[axis], axis, static_cast<int>(levels.size()), factors);
    for (size_t i = 0; i < levels.size(); ++i) {
      tiles[levels[i]].push_back(parts[i]);
      sizes[levels[i]].push_back(factors[i]);
    }
  }
  Loops order;
  for (const Loops& level : tiles) order.insert(order.end(), level.begin(), level.end());
  *sch.reorder(order);
  tiles[0].insert(tiles[0].begin(), whole.begin(), whole.end());
  for (size_t level = 0; level < std::min(options->tile_binds.size(), tiles.size()); ++level) {
    tiles[level] = {*sch.fuse(tiles[level])};
    *sch.bind(tiles[level][0], options->tile_binds[level]);
  }
  if (target.gpu && target.states_thread_limit) {
    const int warp = target.gpu->warp_size;
    *sch.annotate(block, kFewestThreads, outputs > 2 * warp ? warp : 1);
    *sch.annotate(block, kMostThreads, target.gpu->threads_per_block);
  }
}

LoopRV Tiling::loop_at(int64_t level) const {
  if (level < 1 || level > std::ssize(tiles) || tiles[level - 1].empty())
    refuse("level {} of the tiles has no loop", level);
  return tiles[level - 1].back();
}

void Tiling::cache_reads(int64_t level) {
  const std::vector<BufferRegion> reads = sch.get(block).reads;
  const Buffer output = sch.get(block).writes.at(0).buffer;
  for (int i = 0; i < std::ssize(reads); ++i) {
    if (reads[i].buffer == output) continue;
    const BlockRV cache = *sch.cache_read(block, i, options->reuse_read.scope, {block});
    *sch.compute_at(cache, loop_at(level), true);
    fetch_together(cache, reads[i].ranges.size());
    read_caches.push_back(cache);
  }
}

void Tiling::fetch_together(const BlockRV& copy, size_t rank) {
  if (rank == 0) return;
  *sch.fuse(last_loops(*sch.get_loops(copy), rank));
  const DType dtype = sch.get(copy).reads.at(0).buffer->dtype;
  const Ints loadable = dtype == kFloat32   ? Ints{1, 2, 3, 4}
                        : dtype == kFloat16 ? Ints{1, 2, 4, 8}
                                            : options->vector_load_lens;
  Ints lengths = options->vector_load_lens;
  std::erase_if(lengths, [&](int64_t length) { return !schedule::contains(loadable, length); });
  if (!lengths.empty()) *sch.annotate(copy, kCooperativeFetch, sample_one_of(sch, lengths));
}

Tiling Tiling::fork() {
  Tiling copy = *this;
  copy.sch.seed(sch.fork_seed());
  return copy;
}

BlockRV blockize_for(Schedule& sch, const BlockRV& block, const std::string& intrinsic,
                     bool allow_padding) {
  const std::optional<LoopRV> loop = tile_for_intrinsic(sch, block, intrinsic, allow_padding);
  if (!loop) refuse("the loops of {} do not fit `{}`", at(sch, block), intrinsic);
  const BlockRV outer = *sch.blockize(*loop);
  *sch.annotate(outer, kTensorize, intrinsic);
  return outer;
}

Rule multi_level_tiling(const TilingOptions& options) {
  return tiling_rule("MultiLevelTiling", options,
                     [](Tiling& tiling, const Target& target) { tiling.tile(target); });
}

Rule multi_level_tiling_with_intrin(const std::string& intrinsic, const TilingOptions& options) {
  const std::optional<TensorIntrin> found = find_intrinsic(intrinsic);
  if (!found) fail(ErrorKind::kArgument, "no intrinsic is registered as `{}`", intrinsic);
  return tiling_rule("MultiLevelTilingWithIntrin", options,
                     [intrinsic, desc = found->desc](Tiling& tiling, const Target& target) {
                       if (map_axes(tiling.sch, tiling.block, desc).empty())
                         refuse("the block does not compute what `{}` does", intrinsic);
                       tiling.block = blockize_for(tiling.sch, tiling.block, intrinsic);
                       tiling.tile(target);
                     });
}

Rule multi_level_tiling_wide_vector(int64_t vector_bits, const TilingOptions& options) {
  return tiling_rule("MultiLevelTilingWideVector", options, [=](Tiling& t, const Target& target) {
    const Block block = t.sch.get(t.block);
    const BufferRegion& output = block.writes.at(0);
    const int64_t lanes = std::max<int64_t>(vector_bits / output.buffer->dtype.bits, 1);
    t.tile(target, 0, [&](const LoopRV& loop, size_t axis, int count, Value::List& factors) {
      if (output.ranges.empty() || !output.ranges.back().min.is(block.iters[axis].var))
        return t.split_perfectly(loop, count, factors);
      const std::optional<int64_t> extent = as_int(t.sch.get(loop).extent);
      if (extent && *extent <= lanes) {
        factors.assign(count, 1);
        factors.back() = *extent;
        return *t.sch.split(loop, factors);
      }
      const Loops vectors = *t.sch.split(loop, {std::nullopt, lanes});
      Loops parts = t.split_perfectly(vectors[0], count - 1, factors);
      parts.push_back(vectors[1]);
      factors.emplace_back(lanes);
      return parts;
    });
  });
}

}  // namespace tilewright::meta
