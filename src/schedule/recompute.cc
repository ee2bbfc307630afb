// Trades storage for work, for a result that is needed in several passes.
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {

Id recompute(State& state, const BlockAt& block, const std::vector<BlockAt>& consumers) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  require_functional(flow, stage);
  require_unconditional(block);
  require_partial_results_unused(flow, stage);
  if (!stage.touches.opaque.empty() || child_blocks(block).size() > 0)
    refuse("{} does more than load and store", block);
  if (consumers.empty()) refuse("it takes one consumer or more");
  Place nest = block;
  while (nest.path.end()[-2]->as<For>()) nest = nest.prefix(nest.path.size() - 1);
  if (nest.path.size() > flow.scope().path.size() + 2)
    refuse("{} shares its loops with another statement", block);
  require_no_jumps(nest);
  bool has_effects = false;
  walk(block.stmt(), [&](const Expr& expr) { return !(has_effects |= expr.has_effects()); });
  if (has_effects) refuse("{} makes a call that may have effects", block);

  Draft draft(block.func);
  BufferMap twins;
  for (const Buffer& buffer : stage.touches.writes) {
    if (!flow.is_temporary(buffer) && !is_self_contained(flow.scope(), buffer))
      refuse("cannot prove that {} writes all of {} that is read after it", block, buffer);
    twins[buffer] = buffer_like(buffer, buffer->name + "_again", buffer->shape, buffer->scope);
    draft.allocate(flow.scope(), twins[buffer]);
  }
  for (const BlockAt& consumer : consumers) {
    const auto is_it = [&](const Stage* other) { return other->stmt().is(consumer.stmt()); };
    if (std::ranges::none_of(flow.consumers(stage), is_it))
      refuse("{} is not a consumer of {}", consumer, block);
    for (const Buffer& buffer : stage.touches.writes) {
      if (flow.stage(consumer).touches.hides(buffer))
        refuse("{} reaches {} through a view or its address", consumer, buffer);
    }
    draft.replace(consumer, [&](const Stmt& stmt) { return replace_buffers(stmt, twins); });
  }
  const Stmt twin = map_blocks(replace_buffers(clone(nest.stmt()), twins), [](Block copy) -> Stmt {
    copy.name += "_again";
    return copy;
  });
  draft.replace(nest, [&](const Stmt& stmt) { return seq({stmt, twin}); });
  draft.commit(state);
  return innermost_block(twin).id;
}

}  // namespace tilewright::schedule
