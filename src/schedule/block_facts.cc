#include "tilewright/schedule/block_facts.h"

#include "tilewright/schedule/legality.h"

namespace tilewright {
namespace schedule {
namespace {

bool has_affine_binding(const BlockAt& block) {
  const std::vector<Expr> bindings = bindings_of(*block);
  std::vector<Iterator> loops = iterators_of(block.loops());
  if (bindings.empty()) return loops.empty();
  if (block->predicate && block->predicate.reads_memory()) return false;
  std::erase_if(loops, [&](const Iterator& loop) { return !uses_in_any(bindings, loop.var); });
  Analyzer analyzer = block.context();
  analyzer.assume(block->predicate);
  return arith::determines(analyzer, bindings, loops, vars_of(loops));
}

bool is_covered(const Dataflow& flow, const Stage& reader, const Buffer& buffer) {
  size_t depth = reader.path.size();
  for (const Stage* writer : flow.writers(buffer)) {
    if (writer < &reader) depth = std::min(depth, common_depth(*writer, reader));
  }
  if (depth == reader.path.size()) return true;
  const Place shared = reader.prefix(depth);
  Analyzer analyzer = shared.context();
  Accesses accesses = accesses_to(buffer, arith::collect_accesses(analyzer, shared.stmt()));
  std::vector<const Block*> own;
  for_each<Block>(reader.stmt(), [&](const Block& block) { own.push_back(&block); });
  std::erase_if(accesses, [&](const Access& a) { return !a.is_write && !contains(own, a.block); });
  return arith::reads_are_covered(analyzer, accesses, Var());
}

bool has_region_cover(const Dataflow& flow, const Stage& stage) {
  return std::ranges::all_of(stage.touches.reads,
                             [&](const Buffer& buffer) { return is_covered(flow, stage, buffer); });
}

BlockFacts facts_at(const BlockAt& block) {
  const Dataflow inner(block);
  BlockFacts facts{has_affine_binding(block), true,
                   std::ranges::all_of(inner.stages(), [&](const Stage& stage) {
                     return has_region_cover(inner, stage);
                   })};
  if (!block.is_root()) {
    const Dataflow outer(block.scope());
    facts.region_cover = has_region_cover(outer, outer.stage(block));
  }
  return facts;
}

}  // namespace
}  // namespace schedule

BlockFacts facts_of(const Schedule& schedule, const BlockRV& block) {
  const std::vector<const Stmt*> path = schedule.path(block);
  BlockFacts facts{};
  for (const auto& [name, func] : schedule.mod().functions) {
    if (path[0]->is(func->body)) facts = schedule::facts_at({{func, path}});
  }
  for (const Dependence& dependence : schedule.dependences(block))
    facts.stage_pipeline &= dependence.kind != Dependence::Kind::kWriteAfterRead;
  return facts;
}

}  // namespace tilewright
