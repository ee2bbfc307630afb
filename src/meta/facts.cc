#include "tilewright/meta/facts.h"

#include <limits>

namespace tilewright::meta {
namespace {

const Expr* scalar_annotation(const Attributes& annotations, const std::string& key) {
  const auto found = annotations.find(key);
  return found == annotations.end() ? nullptr : std::get_if<Expr>(&found->second.value);
}

schedule::Place place_of(const Schedule& sch, const Value& handle) {
  schedule::Place place{{}, sch.path(handle)};
  for (const auto& [name, func] : sch.mod().functions) {
    if (place.path[0]->is(func->body)) place.func = func;
  }
  return place;
}

void add_descendants(Schedule& sch, const BlockRV& parent, Blocks& blocks) {
  for (const BlockRV& child : *sch.get_child_blocks(parent)) {
    blocks.push_back(child);
    if (!sch.get(child).body.as<Store>()) add_descendants(sch, child, blocks);
  }
}

/// The variable that an index is, give or take a constant.
Var shifted_variable(const Expr& index) {
  const auto* node = index.as<Binary>();
  if (!node) return Var::from(index);
  if (node->op == BinaryOp::kAdd && as_int(node->a)) return Var::from(node->b);
  const bool shifts = node->op == BinaryOp::kAdd || node->op == BinaryOp::kSub;
  return shifts && as_int(node->b) ? Var::from(node->a) : Var();
}

}  // namespace

std::optional<int64_t> int_annotation(const Attributes& annotations, const std::string& key) {
  const Expr* value = scalar_annotation(annotations, key);
  return value ? as_int(*value) : std::nullopt;
}

std::optional<std::string> text_annotation(const Attributes& annotations, const std::string& key) {
  const Expr* value = scalar_annotation(annotations, key);
  if (!value || !value->as<StringImm>()) return std::nullopt;
  return value->as<StringImm>()->value;
}

Ints ints_annotation(const Attributes& annotations, const std::string& key) {
  const auto found = annotations.find(key);
  const auto* items = found == annotations.end()
                          ? nullptr
                          : std::get_if<std::vector<Attribute>>(&found->second.value);
  Ints values;
  for (size_t i = 0; items && i < items->size(); ++i) {
    const auto* item = std::get_if<Expr>(&(*items)[i].value);
    if (const auto value = item ? as_int(*item) : std::nullopt) values.push_back(*value);
  }
  return values;
}

BlockAt at(const Schedule& sch, const BlockRV& block) { return {place_of(sch, block)}; }
LoopAt at(const Schedule& sch, const LoopRV& loop) { return {place_of(sch, loop)}; }

bool is_alive(const Schedule& sch, const BlockRV& block) {
  bool is_found = false;
  for (const auto& [name, func] : sch.mod().functions)
    for_each<Block>(func->body, [&](const Block& each) { is_found |= each.id == block.block; });
  return is_found;
}

Blocks root_blocks(Schedule& sch) {
  Blocks roots;
  const Module module = sch.mod();
  for (const auto& [name, func] : module.functions) {
    const auto* root = func->body.as<Block>();
    if (root && (sch.func_working_on().empty() || sch.func_working_on() == name))
      roots.push_back(*sch.run<BlockRV>("get_sblock", std::string(root->name), name));
  }
  return roots;
}

Blocks inner_blocks(Schedule& sch) {
  Blocks blocks;
  for (const BlockRV& root : root_blocks(sch)) add_descendants(sch, root, blocks);
  return blocks;
}

bool is_spatial(const Block& block) {
  return std::ranges::all_of(block.iters,
                             [](const IterVar& iter) { return iter.kind == IterKind::kSpatial; });
}

bool is_spatial(const PrimFunc& func) {
  bool result = true;
  for_each<Block>(func->body, [&](const Block& block) { result &= is_spatial(block); });
  return result;
}

IterKind kind_of(const LoopAt& loop) {
  std::optional<IterKind> kind;
  walk(loop->body, [&](const Stmt& stmt) {
    const auto* block = stmt.as<Block>();
    if (!block) return true;
    for (const IterVar& iter : block->iters) {
      if (uses(iter.binding, loop->var))
        kind = kind.value_or(iter.kind) == iter.kind ? iter.kind : IterKind::kOpaque;
    }
    return false;
  });
  return kind.value_or(IterKind::kSpatial);
}

bool has_trivial_binding(const BlockAt& block) {
  return std::ranges::equal(
      block.loops(), block->iters,
      [](const LoopAt& loop, const IterVar& iter) { return iter.binding.is(loop->var); });
}

bool needs_tiling(const BlockAt& block) {
  if (block->annotations.contains(kTilingStructure) || block->writes.size() != 1 ||
      is_spatial(*block) || !has_trivial_binding(block)) {
    return false;
  }
  for (const BufferRegion& read : block->reads) {
    if (read.buffer == block->writes[0].buffer) continue;
    for (const IterVar& iter : block->iters) {
      const auto is_indexed = [&](const Range& span) { return uses(span.min, iter.var); };
      if (iter.kind == IterKind::kSpatial && !is_int(iter.domain.extent, 1) &&
          std::ranges::none_of(read.ranges, is_indexed)) {
        return true;
      }
    }
  }
  return false;
}

ReadPattern read_pattern(const BufferRegion& read, const BufferRegion& write) {
  std::vector<Var> axes;
  for (const Range& span : write.ranges) {
    if (!is_int(span.extent, 1)) return {};
    if (as_int(span.min)) continue;
    const Var axis = Var::from(span.min);
    if (!axis || schedule::contains(axes, axis)) return {};
    axes.push_back(axis);
  }
  Ints positions;
  for (const Range& span : read.ranges) {
    if (!is_int(span.extent, 1)) return {};
    if (as_int(span.min)) continue;
    const auto axis = std::ranges::find(axes, shifted_variable(span.min));
    if (axis == axes.end()) return {};
    positions.push_back(axis - axes.begin());
  }
  const bool is_ordered = std::ranges::is_sorted(positions);
  std::ranges::sort(positions);
  return {std::ranges::adjacent_find(positions) == positions.end(), is_ordered};
}

ExprRV sample_one_of(Schedule& sch, const Ints& candidates) {
  const double share = 1 / static_cast<double>(candidates.size());
  return *sch.sample_categorical(candidates, std::vector(candidates.size(), share));
}

Loops first_loops(const Loops& loops, size_t count) {
  if (count > loops.size()) refuse("there are {} loops, where {} are needed", loops.size(), count);
  return {loops.begin(), loops.begin() + static_cast<ptrdiff_t>(count)};
}

Loops last_loops(const Loops& loops, size_t count) {
  if (count > loops.size()) refuse("there are {} loops, where {} are needed", loops.size(), count);
  return {loops.end() - static_cast<ptrdiff_t>(count), loops.end()};
}

void bind_to_grid(Schedule& sch, const BlockRV& block, int64_t max_blocks, int64_t max_threads,
                  FunctionRef<Value(int64_t)> threads) {
  const BlockAt place = at(sch, block);
  if (place.is_root() || !place.scope().is_root()) return;
  bool has_threads = false;
  size_t fusible = 0;  // The outermost loops that are serial, spatial and perfectly nested.
  bool is_open = true;
  for (const LoopAt& loop : place.loops()) {
    if (loop->thread.starts_with("blockIdx")) return;
    has_threads |= loop->thread.starts_with("threadIdx");
    is_open = is_open && loop->kind == LoopKind::kSerial && kind_of(loop) == IterKind::kSpatial;
    fusible += is_open ? 1 : 0;
    is_open = is_open && !loop->body.as<Seq>();
  }
  const Loops loops = *sch.get_loops(block);
  const LoopRV fused = *sch.fuse(
      fusible > 0 ? first_loops(loops, fusible)
                  : Loops{*sch.add_unit_loop(loops.empty() ? Value(block) : Value(loops[0]))});
  if (has_threads) return *sch.bind(fused, "blockIdx.x");

  const int64_t extent =
      as_int(sch.get(fused).extent).value_or(std::numeric_limits<int64_t>::max());
  Loops parts;
  if (extent <= max_blocks * max_threads) {
    parts = *sch.split(fused, {std::nullopt, threads(std::clamp<int64_t>(extent, 1, max_threads))});
  } else {
    parts = *sch.split(fused, {std::nullopt, max_blocks, max_threads});
    parts = {parts[1], parts[2], parts[0]};
    *sch.reorder(parts);
  }
  *sch.bind(parts[0], "blockIdx.x");
  *sch.bind(parts[1], "threadIdx.x");
}

const Gpu& gpu_of(const Target& target, std::string_view who) {
  if (!target.gpu) fail(ErrorKind::kArgument, "{} needs a GPU target", who);
  return *target.gpu;
}

}  // namespace tilewright::meta
