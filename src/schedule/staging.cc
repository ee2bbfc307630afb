// Copies that are made under a loop, right beside the blocks that use them.
#include "tilewright/schedule/cache.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

void widen(Analyzer& analyzer, std::optional<Box>& box, const std::optional<Box>& more) {
  if (!box) box = more;
  for (size_t i = 0; more && i < more->size(); ++i)
    (*box)[i] = arith::hull(analyzer, (*box)[i], (*more)[i]);
}

/// One block that copies a whole box. It has an axis for each of `loops` that moves the box.
Block tile_copy(const std::vector<LoopAt>& loops, Analyzer& analyzer, const Buffer& from,
                const Buffer& to, Box box) {
  Block block{.annotations = {{"auto_copy", {boolean(true)}}}};
  VarMap axes;
  for (const Range& span : box) {
    for (const Var& var : vars_in(span.min + span.extent)) {
      const auto loop = std::ranges::find_if(loops, [&](const LoopAt& l) { return l->var == var; });
      if (loop == loops.end() || axes.contains(var)) continue;
      const Var axis("v" + std::to_string(axes.size()), var.dtype());
      block.iters.push_back({axis, {(*loop)->min, (*loop)->extent}, IterKind::kSpatial, var});
      axes[var] = axis;
    }
  }
  bind_axes(analyzer, block);
  std::vector<Var> counters;
  std::vector<Expr> element;
  Expr is_inside;
  for (Range& span : box) {
    span = {substitute(span.min, axes), substitute(span.extent, axes)};
    analyzer.bind(
        counters.emplace_back("ax" + std::to_string(counters.size()), span.extent.dtype()),
        range(span.extent));
    element.push_back(span.min + counters.back());
    is_inside = logical_and(
        is_inside, within(analyzer, element.back(), range(from->shape[element.size() - 1])));
  }
  block.body = guarded(is_inside, store(to, element, load(from, element)));
  for (size_t i = box.size(); i-- > 0;) block.body = loop(counters[i], box[i].extent, block.body);
  block.reads = {{from, box}};
  block.writes = {{to, box}};
  return block;
}

Id stage_at(State& state, const LoopAt& loop, const BlockAt& block, BufferIndex index, Text scope) {
  const Buffer buffer = region_at(block, index).buffer;
  require_cacheable(block, buffer, scope);
  loops_from(loop, block);
  const Dataflow flow(block.scope());
  const Buffer cache = make_cache(buffer, buffer->shape, scope);
  Analyzer analyzer = loop.context();
  analyzer.bind(*loop);

  // The statements of the loop's body, from the first to the last that has the access.
  const Slot body{loop, 0};
  std::vector<Stmt> stmts = statements(loop->body);
  size_t first = stmts.size();
  size_t last = 0;
  std::optional<Box> box;
  for (const Stage* stage : index.is_write ? flow.writers(buffer) : flow.readers(buffer)) {
    if (!stage->is_within(loop.stmt())) {
      if (index.is_write) refuse("{} also writes {}, outside {}", *stage, buffer, loop);
      continue;
    }
    first = std::min(first, position_in(loop, *stage));
    last = std::max(last, position_in(loop, *stage));
    widen(analyzer, box, box_touched(body.neighbour_holding(*stage), buffer, index.is_write));
  }
  if (!box) refuse("{} does not touch {}", block, buffer);
  for (size_t i = first; i <= last; ++i) {
    if (!index.is_write && touches_of(stmts[i]).writes_to(buffer))
      refuse("{} is written among its readers under {}", buffer, loop);
    stmts[i] = redirect(stmts[i], buffer, cache);
  }

  std::vector<LoopAt> loops = loop.loops();
  loops.push_back(loop);
  Block copy = tile_copy(loops, analyzer, index.is_write ? cache : buffer,
                         index.is_write ? buffer : cache, *box);
  copy.name = cache_name(buffer, scope);
  stmts.insert(stmts.begin() + static_cast<ptrdiff_t>(index.is_write ? last + 1 : first), copy);
  Draft draft(block.func);
  draft.edit(loop, [&](For& edited) { edited.body = seq(stmts); });
  draft.allocate(flow.scope(), cache);
  if (index.is_write && !flow.is_temporary(buffer) &&
      !is_self_contained(locate(draft.func(), flow.scope()->id), cache)) {
    refuse("cannot prove that {} writes a whole box of {} before it reads any of it", block,
           buffer);
  }
  require_marks_hold(draft.func(), copy.id, threads_sharing(loop, {cache}));
  draft.commit(state);
  return copy.id;
}

}  // namespace

Id read_at(State& state, const LoopAt& loop, const BlockAt& block, int64_t index, Text scope) {
  return stage_at(state, loop, block, {false, index}, scope);
}

Id write_at(State& state, const LoopAt& loop, const BlockAt& block, int64_t index, Text scope) {
  return stage_at(state, loop, block, {true, index}, scope);
}

std::vector<Id> cache_inplace(State& state, const BlockAt& block, int64_t index, Text scope) {
  const Buffer buffer = region_at(block, {false, index}).buffer;
  require_cacheable(block, buffer, scope);
  std::optional<Box> box = box_touched(block, buffer, true);
  if (!box) refuse("{} does not write {}", block, buffer);
  Analyzer analyzer = block.context();
  widen(analyzer, box, box_touched(block, buffer, false));
  const Buffer cache = make_cache(buffer, buffer->shape, scope);
  const Stmt in = copy_stage(block, cache_name(buffer, scope), buffer, cache, *box);
  const Stmt out = copy_stage(block, cache_name(buffer, scope), cache, buffer, *box);

  Draft draft(block.func);
  draft.replace(block, seq({in, redirect(block.stmt(), buffer, cache), out}));
  draft.allocate(block.scope(), cache);
  require_marks_hold(draft.func(), innermost_block(out).id);
  draft.commit(state);
  return {innermost_block(in).id, innermost_block(out).id};
}

}  // namespace tilewright::schedule
