// Permutes a band of loops, where that keeps every dependence.
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/legality.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/reducer.h"

namespace tilewright::schedule {
namespace {

/// The perfect nest from the outermost of `loops` to the innermost.
std::vector<LoopAt> band_of(const std::vector<LoopAt>& loops) {
  const auto depth = [](const LoopAt& loop) { return loop.path.size(); };
  const LoopAt& top = *std::ranges::min_element(loops, {}, depth);
  const LoopAt& bottom = *std::ranges::max_element(loops, {}, depth);
  VarSet seen;
  for (const LoopAt& loop : loops) {
    if (!seen.insert(loop->var).second) refuse("{} is given twice", loop);
    if (!bottom.is_within(loop.stmt())) refuse("{} and {} are not in one nest", loop, bottom);
  }
  std::vector<LoopAt> band;
  for (size_t length = depth(top); length <= depth(bottom); ++length) {
    if (!bottom.path[length - 1]->as<For>()) {
      refuse("{} holds more than the next loop on the way to {}", band.back(), bottom);
    }
    band.push_back({bottom.prefix(length)});
  }
  return band;
}

/// The loops of the band on which two accesses to one element may differ, outermost first.
std::vector<Var> carriers(Analyzer& analyzer, const std::vector<LoopAt>& band,
                          const Accesses& accesses) {
  std::vector<Var> indexing;
  for (const LoopAt& loop : band) {
    if (uses_in_any(accesses[0].indices, loop->var)) indexing.push_back(loop->var);
  }
  // Where all accesses are one and the same, a single question settles every loop.
  const Access& widest =
      *std::ranges::min_element(accesses, {}, [](auto& a) { return a.guards.size(); });
  bool are_determined = std::ranges::all_of(accesses, [&](const Access& access) {
    return identical(access.indices, widest.indices) &&
           std::ranges::equal(access.loops, widest.loops, {}, &Iterator::var, &Iterator::var) &&
           std::equal(widest.guards.begin(), widest.guards.end(), access.guards.begin(),
                      [](const Expr& a, const Expr& b) { return identical(a, b); });
  });
  if (are_determined) {
    const Analyzer::Scope scope(analyzer);
    arith::enter(analyzer, widest);
    are_determined = arith::determines(analyzer, widest.indices, widest.loops, indexing);
  }

  std::vector<Var> result;
  VarSet outer;
  for (size_t i = 0; i < band.size(); outer.insert(band[i++]->var)) {
    const For& loop = *band[i];
    if (is_int(loop.extent, 1)) continue;
    bool is_free = contains(indexing, loop.var);
    if (is_free && !are_determined) {
      Accesses hoisted = accesses;
      for (Access& access : hoisted) {
        const auto at = access.loops.begin() + static_cast<ptrdiff_t>(i);
        std::rotate(access.loops.begin(), at, at + 1);
      }
      is_free = !uses_any(loop.min, outer) && !uses_any(loop.extent, outer) &&
                arith::iterations_are_disjoint(analyzer, hoisted, loop.var);
    }
    if (!is_free) result.push_back(loop.var);
  }
  return result;
}

void require_permutable(const std::vector<LoopAt>& band, const std::vector<LoopAt>& order) {
  Analyzer analyzer = band[0].context();
  for (const Buffer& buffer : touches_of(band[0].stmt()).writes) {
    const Accesses accesses = arith::collect_accesses(analyzer, band[0].stmt(), {&buffer, 1});
    if (accesses.empty()) refuse("no block under {} declares how a call uses {}", band[0], buffer);
    const std::vector<Var> before = carriers(analyzer, band, accesses);
    std::vector<Var> after;
    for (const LoopAt& loop : order) {
      if (contains(before, loop->var)) after.push_back(loop->var);
    }
    if (after == before) continue;
    const auto is_index = [&](const Var& var) { return uses_in_any(accesses[0].indices, var); };
    const auto init = std::ranges::find_if(accesses, &Access::in_init);
    // A loop that the init's guards do not hold to its first iteration starts the sum afresh.
    const auto restarts = [&](const Var& var) {
      return init != accesses.end() && !uses_in_any(init->guards, var);
    };
    if (std::ranges::none_of(before, is_index) && std::ranges::none_of(before, restarts) &&
        is_commutative(accesses)) {
      if (init == accesses.end()) continue;
      BlockAt block = locate(band[0].func, init->block->id);
      while (!block->init) block = block.scope();
      require_init_comes_first(block);
      continue;
    }
    if (is_private(analyzer, band.back(), accesses)) continue;
    refuse("cannot prove that the new order of {} and {} keeps the order of the accesses to {}",
           locate(band[0].func, before[0]), before[1], buffer);
  }
}

}  // namespace

void reorder(State& state, const std::vector<LoopAt>& loops) {
  if (loops.size() < 2) return;
  const std::vector<LoopAt> band = band_of(loops);
  std::vector<LoopAt> order;
  VarSet inner;
  auto next = loops.begin();
  for (const LoopAt& loop : band) {
    const bool is_given = std::ranges::any_of(loops, [&](auto& l) { return l->var == loop->var; });
    order.push_back(is_given ? *next++ : loop);
  }
  Stmt nest = band.back()->body;
  for (size_t i = order.size(); i-- > 0;) {
    For loop = *order[i];
    if (uses_any(loop.min, inner) || uses_any(loop.extent, inner)) {
      refuse("the range of {} depends on a loop that would be inside it", order[i]);
    }
    if (loop.min.reads_memory() || loop.extent.reads_memory()) {
      for (const Buffer& buffer : touches_of(Evaluate{loop.min + loop.extent}).reads) {
        if (touches_of(nest).writes_to(buffer))
          refuse("the nest changes the range of {}", order[i]);
      }
    }
    inner.insert(loop.var);
    loop.body = std::move(nest);
    nest = std::move(loop);
  }
  for (const BlockAt& block : child_blocks(band.back())) {
    for (const IterVar& iter : block->iters) {
      if (iter.kind == IterKind::kScan || iter.kind == IterKind::kOpaque) {
        refuse("the axis {} of {} neither is spatial nor reduces", iter.var, block);
      }
    }
  }
  require_no_jumps(band[0]);
  require_affine_bindings(band[0], inner);
  require_permutable(band, order);

  Draft draft(band[0].func);
  draft.replace(band[0], nest);
  // A concurrent loop that moves outwards has more under it than it was checked with.
  VarSet outer;
  for (const LoopAt& loop : order) {
    const auto passed =
        std::ranges::find_if(band, [&](auto& l) { return !outer.contains(l->var); });
    if (is_concurrent(*loop) && (*passed)->var != loop->var) {
      require_independent_iterations(locate(draft.func(), loop->var));
    }
    outer.insert(loop->var);
  }
  draft.commit(state);
}

}  // namespace tilewright::schedule
