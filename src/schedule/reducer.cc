#include "tilewright/schedule/reducer.h"

#include <algorithm>

#include "tilewright/schedule/tree.h"

namespace tilewright::schedule {

bool is_commutative(const std::vector<arith::Access>& accesses) {
  std::vector<const Block*> blocks;
  for (const arith::Access& access : accesses) {
    if (!access.block) return false;
    if (!access.in_init && !contains(blocks, access.block)) blocks.push_back(access.block);
  }
  if (blocks.size() != 1) return false;
  const Block& block = *blocks[0];
  const auto count = [&](bool is_write) {
    return std::ranges::count_if(accesses,
                                 [&](auto& a) { return !a.in_init && a.is_write == is_write; });
  };
  if (count(true) != 1) return false;
  // A call is taken at its block's word.
  if (std::ranges::any_of(accesses, [](auto& a) { return a.is_opaque && !a.in_init; })) {
    return std::ranges::any_of(block.iters, [](auto& i) { return i.kind == IterKind::kReduce; });
  }
  if (match_update(block.body)) return true;
  bool accumulates = count(false) == 1;
  for_each<Store>(block.body, [&](const Store& store) {
    accumulates = accumulates && arith::accumulation(store);
  });
  return accumulates;
}

bool is_accumulator(const std::vector<arith::Access>& accesses, const Var& loop) {
  return is_commutative(accesses) && std::ranges::all_of(accesses, [&](const arith::Access& a) {
           return !uses_in_any(a.indices, loop);
         });
}

}  // namespace tilewright::schedule
