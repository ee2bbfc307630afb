#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules {
namespace {

/// A value that takes up to this many instructions may be computed twice rather than stored.
constexpr double kCheapOperations = 2;

bool has_condition(const Expr& value) {
  bool found = false;
  for_each<Call>(value, [&](const Call& call) { found |= call.op == Op::kIfThenElse; });
  return found;
}

double points_of(const Block& block) {
  double count = 1;
  for (const IterVar& iter : block.iters)
    count *= static_cast<double>(as_int(iter.domain.extent).value_or(kNominalExtent));
  return count;
}

bool is_worth_inlining(const Schedule& sch, const Block& block, const Blocks& blocks) {
  const auto* write = block.body.as<Store>();
  if (!write || block.init) return false;
  double reads = 0;
  bool feeds_reduction = false;
  for (const BlockRV& other : blocks) {
    const Block& reader = sch.get(other);
    std::vector<std::vector<Expr>> seen;
    for_each<Load>(reader.body, [&](const Load& read) {
      const auto is_same = [&](const std::vector<Expr>& at) { return identical(at, read.indices); };
      if (read.buffer != write->buffer || std::ranges::any_of(seen, is_same)) return;
      seen.push_back(read.indices);
      reads += points_of(reader);
      feeds_reduction |= static_cast<bool>(reader.init);
    });
  }
  const double times = reads / points_of(block);
  if (times <= 1 || !write->value.reads_memory()) return reads > 0;
  // A padded operand is left for the reduction's own rule to place.
  if (has_condition(write->value)) return false;
  const double operations = count_operations(write->value);
  return feeds_reduction && times > 2 ? static_cast<bool>(write->value.as<Load>())
                                      : operations * (times - 1) <= kCheapOperations;
}

}  // namespace

void inline_cheap_blocks(Schedule& sch, const Blocks& blocks) {
  Blocks alive = blocks;
  for (size_t i = alive.size(); i-- > 0;) {
    if (is_worth_inlining(sch, sch.get(alive[i]), alive) && sch.compute_inline(alive[i])) {
      alive.erase(alive.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
}

}  // namespace tilewright::rules
