// Turns overlapping tiles of a temporary into a window that slides over a circular buffer.
#include "tilewright/schedule/cache.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/support/integer.h"

namespace tilewright::schedule {
namespace {

/// An axis along which consecutive tiles share `overlap` elements.
struct Slide {
  size_t axis;
  Var loop;
  int64_t overlap;
};

/// The most that `start` rises in one iteration, if it is a multiple or a fraction of `loop`.
int64_t longest_step(const arith::Sum& start, const Var& loop) {
  if (start.terms.size() != 1) return 0;
  const arith::Term& term = start.terms[0];
  const arith::Sum base = term.base_sum();
  if (term.modulus != 0 || term.scale < 0 || base.terms.size() != 1) return 0;
  return ceil_div(base.scale_of(loop), term.divisor) * term.scale;
}

/// In the order of the loops that move them.
std::vector<Slide> slides_of(Analyzer& analyzer, const std::vector<LoopAt>& loops, const Box& tile,
                             const Buffer& buffer) {
  std::vector<Slide> slides;
  for (const LoopAt& loop : loops) {
    size_t moved = 0;
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      if (!uses(tile[axis].min, loop->var) && !uses(tile[axis].extent, loop->var)) continue;
      const arith::Sum start = analyzer.sum(tile[axis].min);
      const int64_t stride = longest_step(start, loop->var);
      const std::optional<int64_t> extent = as_int(tile[axis].extent);
      if (extent && *extent <= start.stride()) continue;
      if (!extent || stride <= 0 || !is_int(loop->min, 0)) {
        refuse("the tiles of {} do not have one size and one stride along axis {}", buffer, axis);
      }
      if (*extent > stride) slides.push_back({axis, loop->var, *extent - stride});
    }
    for (const Range& span : tile) moved += uses(span.min, loop->var) ? 1 : 0;
    if (moved > 1 && !slides.empty())
      refuse("{} moves the tiles of {} along several axes", loop, buffer);
    if (!slides.empty() && is_concurrent(*loop))
      refuse("{} is not serial, but its tiles would depend on each other", loop);
  }
  return slides;
}

/// Whether the block fills a circular buffer, whose tiles were proved whole when it became one.
bool is_rolled(const Block& block) {
  const auto* write = (block.init ? block.init : block.body).as<Store>();
  const auto wraps = [](const Expr& index) {
    return as_binary(index, BinaryOp::kFloorMod) != nullptr;
  };
  return write && std::ranges::any_of(write->indices, wraps) &&
         std::ranges::count(block.iters, IterKind::kOpaque, &IterVar::kind) > 0;
}

/// A tile is left as it was first computed, so it must come out the same whenever that is.
void require_repeatable(const Dataflow& flow, const Stage& stage,
                        const std::vector<LoopAt>& loops) {
  require_sole_writer(flow, stage);
  for (const Buffer& buffer : stage.touches.reads) {
    for (const Stage* writer : flow.writers(buffer)) {
      const Block* block = writer->block();
      const auto reduces = [&](const LoopAt& loop) {
        return feeds(loop->var, *block, IterKind::kReduce);
      };
      if (writer > &stage || !block || std::ranges::any_of(loops, reduces) ||
          (writer->touches.reads_from(buffer) && !block->init &&
           writer->is_within(loops[0].stmt()))) {
        refuse("{} reads {} while {} is still changing it", stage, buffer, *writer);
      }
      // A tile that is computed in vain may read what a later iteration makes.
      for (const LoopAt& loop : loops) {
        if (!writer->is_within(loop.stmt()) || is_rolled(*block)) break;
        if (!is_self_contained(loop, buffer))
          refuse("cannot prove that each iteration of {} makes all of {} that it reads", loop,
                 buffer);
      }
    }
  }
}

/// A tile may have holes, so lying in the overlap does not mean having been written.
void require_made_before(const Place& nest, const Buffer& buffer, const Var& loop,
                         const Expr& is_in_overlap) {
  Analyzer analyzer = nest.context();
  analyzer.assume(ge(loop, 1));
  for (Access skipped : arith::collect_accesses(analyzer, nest.stmt(), {&buffer, 1})) {
    if (!skipped.is_write) continue;
    Access before = skipped;
    const VarMap earlier{{loop, loop - 1}};
    before.indices = substitute_all(before.indices, earlier);
    before.guards = substitute_all(before.guards, earlier);
    for (Iterator& inner : before.loops)
      inner.range = {substitute(inner.range.min, earlier), substitute(inner.range.extent, earlier)};
    skipped.guards.push_back(is_in_overlap);
    if (!arith::covers(analyzer, before, skipped, {}))
      refuse("cannot prove that each tile of {} makes all that it shares with the next", buffer);
  }
}

}  // namespace

void rolling_buffer(State& state, const BlockAt& block, int64_t index) {
  const Buffer buffer = region_at(block, {true, index}).buffer;
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  const std::vector<const Stage*> consumers = flow.consumers(stage);
  if (!flow.is_temporary(buffer) || stage.touches.writes.size() != 1 || consumers.empty()) {
    refuse("{} is not a temporary that {} makes for later blocks", buffer, block);
  }
  const Slot slot = Slot::between(block, *consumers.back());
  const std::vector<LoopAt> loops = slot.parent.loops();
  if (loops.empty()) refuse("{} and its consumers share no loop: use compute_at first", block);
  require_unconditional(block);
  require_repeatable(flow, stage, loops);
  if (touches_of(slot.parent.stmt()).hides(buffer))
    refuse("{} is reached by its address or through a view", buffer);

  const Place nest = slot.neighbour_holding(block);
  Analyzer analyzer = nest.context();
  const Box tile = box_touched(nest, buffer, true).value_or(Box());
  const std::vector<Slide> slides = slides_of(analyzer, loops, tile, buffer);
  if (slides.empty()) refuse("the tiles of {} do not overlap", buffer);
  if (!is_self_contained(loops.back(), buffer))
    refuse("cannot prove that each tile of {} holds all that is read from it", buffer);
  const std::vector<Expr> element =
      substitute_all(only_indices(block, buffer), binding_map(*block));
  Expr is_new;
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const auto slide = std::ranges::find(slides, axis, &Slide::axis);
    if (slide == slides.end()) continue;
    const Expr offset = analyzer.simplify(element[axis] - tile[axis].min);
    require_made_before(nest, buffer, slide->loop, lt(offset, slide->overlap));
    is_new = logical_and(is_new, logical_or(lt(slide->loop, 1), le(slide->overlap, offset)));
  }

  const size_t rolled = slides[0].axis;
  BufferFields fields = *buffer;
  fields.shape[rolled] = cast(buffer->shape[rolled].dtype(), tile[rolled].extent);
  fields.strides.clear();
  const Buffer window(std::move(fields));
  Draft draft(block.func);
  draft.replace(flow.scope(),
                redirect(flow.scope().stmt(), buffer, window, [&](std::vector<Expr> indices) {
                  indices[rolled] = floormod(indices[rolled], window->shape[rolled]);
                  return indices;
                }));
  // The axis along which tiles now overwrite each other is no longer spatial.
  const auto make_opaque = [&](Block& edited) {
    for (IterVar& iter : edited.iters) {
      if (iter.kind == IterKind::kSpatial && uses(iter.binding, slides[0].loop))
        iter.kind = IterKind::kOpaque;
    }
  };
  draft.edit(block, [&](Block& edited) {
    edited.predicate = logical_and(edited.predicate, is_new);
    make_opaque(edited);
  });
  for (const Stage* consumer : consumers) {
    if (consumer->block()) draft.edit(BlockAt{*consumer}, make_opaque);
  }
  draft.commit(state);
}

}  // namespace tilewright::schedule
