#include "tilewright/schedule/intrinsic_mapping.h"

#include <algorithm>
#include <ranges>

#include "tilewright/schedule/intrinsic.h"
#include "tilewright/schedule/tree.h"

namespace tilewright {
namespace {

using schedule::BlockAt;
using schedule::LoopAt;

/// The one block under a description's root.
BlockAt computation_of(const PrimFunc& description) {
  std::vector<BlockAt> blocks = schedule::child_blocks({description, {&description->body}});
  if (blocks.size() != 1) {
    fail(ErrorKind::kArgument, "a description has one block under its root, but `{}` has {}",
         std::string(description->name), blocks.size());
  }
  return std::move(blocks[0]);
}

/// The loop that `axis` counts in steps of one. Loops outside it may add a multiple of its extent.
const For* finest_loop(const std::vector<const For*>& loops, const IterVar& axis) {
  arith::Analyzer analyzer;
  const arith::Sum binding = analyzer.sum(axis.binding);
  for (const For* loop : std::views::reverse(loops)) {
    if (uses(axis.binding, loop->var)) return binding.scale_of(loop->var) == 1 ? loop : nullptr;
  }
  return nullptr;
}

/// The loops between a block and its scope.
std::vector<const For*> loops_round(const std::vector<const Stmt*>& path) {
  std::vector<const For*> loops;
  for (size_t i = 0; i + 1 < path.size(); ++i) {
    if (path[i]->as<Block>()) loops.clear();
    if (const auto* loop = path[i]->as<For>()) loops.push_back(loop);
  }
  return loops;
}

using Subscripts = std::vector<Expr>;
/// The subscripts of each operand: in the block, and in the description.
using Operands = std::vector<std::pair<Subscripts, Subscripts>>;

/// Whether two values differ only in their subscripts, which are added to `operands`.
bool pair_operands(const Expr& ours, const Expr& theirs, Operands& operands) {
  if (ours.dtype() != theirs.dtype() || ours.node()->tag != theirs.node()->tag) return false;
  if (const auto* read = ours.as<Load>()) {
    operands.emplace_back(read->indices, theirs.as<Load>()->indices);
    return true;
  }
  if (const auto* conversion = ours.as<Cast>())
    return pair_operands(conversion->value, theirs.as<Cast>()->value, operands);
  if (const auto* a = ours.as<Binary>()) {
    const Binary* b = as_binary(theirs, a->op);
    return b && pair_operands(a->a, b->a, operands) && pair_operands(a->b, b->b, operands);
  }
  if (const auto* number = ours.as<FloatImm>())
    return number->value == theirs.as<FloatImm>()->value;
  return as_int(ours) && as_int(ours) == as_int(theirs);
}

/// Which operands `axis` indexes, on one side of `operands`.
template <size_t kSide>
std::vector<bool> role_of(const IterVar& axis, const Operands& operands) {
  std::vector<bool> role;
  for (const auto& operand : operands)
    role.push_back(schedule::uses_in_any(std::get<kSide>(operand), axis.var));
  return role;
}

/// Inlines the copies that `pad_einsum` made into the blocks on their far side, where it can.
void absorb_copies(Schedule& schedule, const BlockRV& block) {
  for (const BlockRV& copy : *schedule.get_producers(block)) {
    for (const BlockRV& producer : *schedule.get_producers(copy))
      static_cast<void>(schedule.compute_inline(producer));
  }
  for (const BlockRV& copy : *schedule.get_consumers(block)) {
    if (!(*schedule.get_consumers(copy)).empty()) static_cast<void>(schedule.compute_inline(copy));
  }
}

}  // namespace

std::optional<LoopMapping> map_loops(const Schedule& schedule, const BlockRV& block,
                                     const PrimFunc& description, bool allow_padding) {
  const BlockAt pattern = computation_of(description);
  const std::vector<const For*> pattern_loops = loops_round(pattern.path);
  const std::vector<const For*> loops = loops_round(schedule.path(block));
  const std::vector<IterVar>& axes = schedule.get(block).iters;

  std::unordered_map<Var, Var> chosen;
  std::vector<int64_t> padding(axes.size(), 1);
  auto axis = axes.rbegin();
  for (const IterVar& wanted : std::views::reverse(pattern->iters)) {
    axis = std::ranges::find(axis, axes.rend(), wanted.kind, &IterVar::kind);
    if (axis == axes.rend()) return std::nullopt;
    const For* tile = finest_loop(pattern_loops, wanted);
    const For* loop = finest_loop(loops, *axis);
    if (!tile || !loop || as_int(tile->extent) <= 0 || !as_int(loop->extent)) return std::nullopt;
    const int64_t width = as_int(tile->extent).value_or(1);
    if (as_int(loop->extent).value_or(0) % width != 0) {
      if (!allow_padding) return std::nullopt;
      padding[axes.rend() - axis - 1] = width;
    }
    chosen.emplace(tile->var, loop->var);
    ++axis;
  }

  LoopMapping mapping;
  for (const LoopAt& tile : pattern.loops()) {
    if (!chosen.contains(tile->var)) return std::nullopt;
    mapping.loops.emplace_back(tile.stmt(), chosen.at(tile->var));
  }
  if (std::ranges::any_of(padding, [](int64_t width) { return width > 1; }))
    mapping.padding = std::move(padding);
  return mapping;
}

std::vector<IndexMap> map_axes(const Schedule& schedule, const BlockRV& block,
                               const PrimFunc& description) {
  const BlockAt pattern = computation_of(description);
  const Block& target = schedule.get(block);
  const auto* ours = target.body.as<Store>();
  const auto* theirs = pattern->body.as<Store>();
  if (!ours || !theirs) return {};
  Operands operands = {{ours->indices, theirs->indices}};
  if (!pair_operands(ours->value, theirs->value, operands)) return {};
  {
    // An axis that cannot change an index, as `c // 64` of 64 channels cannot, has no part in it.
    arith::Analyzer inside;
    inside.keep_unit_variables(true);
    schedule::bind_axes(inside, target);
    for (auto& operand : operands) operand.first = schedule::simplify_all(inside, operand.first);
  }

  IndexMap map;
  std::vector<Expr> fused(pattern->iters.size());
  for (const IterVar& axis : target.iters) {
    const Var input = map.inputs.emplace_back(schedule::renamed(axis.var));
    const std::vector<bool> role = role_of<0>(axis, operands);
    const auto match = std::ranges::find_if(pattern->iters, [&](const IterVar& wanted) {
      return wanted.kind == axis.kind && role_of<1>(wanted, operands) == role;
    });
    if (match == pattern->iters.end()) {
      map.outputs.push_back(input);
      continue;
    }
    Expr& index = fused[match - pattern->iters.begin()];
    index = index ? index * axis.domain.extent + input : Expr(input);
  }
  arith::Analyzer analyzer;
  for (const Var& input : map.inputs) analyzer.bind(input, range(max_value(kInt32)));
  for (const Expr& index : fused) {
    if (!index) return {};
    map.outputs.push_back(analyzer.simplify(index));
  }
  return {map};
}

std::optional<LoopRV> tile_for_intrinsic(Schedule& schedule, const BlockRV& block,
                                         const std::string& intrinsic, bool allow_padding) {
  const std::optional<TensorIntrin> found = find_intrinsic(intrinsic);
  if (!found) fail(ErrorKind::kArgument, "no intrinsic is registered as `{}`", intrinsic);
  const std::optional<LoopMapping> mapping = map_loops(schedule, block, found->desc, allow_padding);
  if (!mapping || mapping->loops.empty()) return std::nullopt;

  Loops tiles(mapping->loops.size());
  const Result<> tiled = schedule.attempt([&] {
    if (!mapping->padding.empty()) {
      *schedule.run("pad_einsum", block, mapping->padding);
      absorb_copies(schedule, block);
    }
    Loops outer = *schedule.get_loops(block);
    auto first_cut = std::ssize(outer);
    for (size_t i = tiles.size(); i-- > 0;) {
      const auto& [tile, var] = mapping->loops[i];
      const auto loop = std::ranges::find_if(
          outer, [&, &var = var](const LoopRV& each) { return schedule.get(each).var == var; });
      if (loop == outer.end()) schedule::refuse("loop `{}` feeds two axes", Expr(var));
      const Loops parts =
          *schedule.split(*loop, {std::nullopt, as_int(tile.as<For>()->extent).value_or(1)});
      *loop = parts[0];
      first_cut = std::min(first_cut, loop - outer.begin());
      tiles[i] = parts[1];
    }
    outer.erase(outer.begin(), outer.begin() + first_cut + 1);
    outer.insert(outer.end(), tiles.begin(), tiles.end());
    *schedule.reorder(outer);
  });
  return tiled ? std::optional(tiles[0]) : std::nullopt;
}

}  // namespace tilewright
