#include "tilewright/lower/homes.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/widen.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

using arith::Access;

/// An extent that varies is replaced by its upper bound only if that is at most this.
constexpr int64_t kMaxRoundedExtent = 4096;

/// The part of an axis to keep.
Range compact_range(Analyzer& analyzer, const Range& touched, const Expr& whole) {
  const Expr min = widen_index(touched.min);
  const int64_t most = std::max<int64_t>(analyzer.bounds(touched.extent).hi, 0);
  const std::optional<int64_t> size = as_int(whole);
  if (size && most >= *size) return range(whole);
  if (!size && !as_int(touched.extent) && most > kMaxRoundedExtent)
    return {min, widen_index(touched.extent)};
  return {min, constant(kInt64, most)};
}

}  // namespace

Homes::Homes(Analyzer& analyzer, const Stmt& body)
    : analyzer_(analyzer), has_while_(contains<While>(body)) {
  for_each<For>(body, [&](const For& node) { loops_[node.var] = &node; });
}

const For* Homes::loop(const Var& var) const {
  const auto found = loops_.find(var);
  return found == loops_.end() ? nullptr : found->second;
}

size_t Homes::common_depth(const Home& home) const {
  const std::vector<arith::Iterator>& loops = home.accesses[0].loops;
  size_t depth = home.depth;
  const auto is_inside = [&](const Access& access) {
    return depth < access.loops.size() && access.loops[depth].var == loops[depth].var;
  };
  for (; depth < loops.size() && std::ranges::all_of(home.accesses, is_inside); ++depth) {
    const For* node = loop(loops[depth].var);
    if (!node || node->kind == LoopKind::kVectorized) break;
  }
  return depth;
}

Home Homes::deepest(Home home) const {
  const std::vector<arith::Iterator>& loops = home.accesses[0].loops;
  const size_t common = common_depth(home);
  size_t depth = common;
  while (depth > home.depth && !reads_are_covered(analyzer_, home.accesses, loops[depth - 1].var))
    --depth;
  // A `while` round a loop could carry values between the loop's runs.
  while (depth < common && !has_while_ &&
         iterations_are_disjoint(analyzer_, home.accesses, loops[depth].var))
    ++depth;
  home.moves = home.moves || depth > home.depth;
  home.depth = depth;
  return home;
}

std::vector<Range> Homes::part_in(const Home& home) const {
  const Access& first = home.accesses[0];
  std::vector<Range> part = footprint(analyzer_, home.accesses, home.loop()).ranges;
  const Analyzer::Scope scope(analyzer_);
  for (size_t i = 0; i < home.depth; ++i) analyzer_.bind(first.loops[i].var, first.loops[i].range);
  for (size_t axis = 0; axis < part.size(); ++axis) {
    part[axis] = compact_range(analyzer_, part[axis], first.buffer->shape[axis]);
    // The size of a GPU's buffer is fixed before its kernel starts.
    const auto is_launch = [&](const arith::Iterator& outer) {
      return loop(outer.var) && loop(outer.var)->kind == LoopKind::kThreadBinding;
    };
    const auto inside = std::ranges::find_if(first.loops, is_launch);
    if (std::any_of(inside, first.loops.end(),
                    [&](const auto& outer) { return uses(part[axis].extent, outer.var); }))
      part[axis] = range(first.buffer->shape[axis]);
  }
  return part;
}

}  // namespace tilewright::passes
