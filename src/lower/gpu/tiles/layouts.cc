// Recognises nests, and decides where each tile's elements are.
#include <algorithm>
#include <numeric>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/tiles/lowering.h"
#include "tilewright/support/integer.h"

namespace tilewright::gpu {
namespace {

constexpr int64_t kWidestPanelBytes = 128;
/// Swizzling repeats after eight of the widest rows.
constexpr int64_t kTileAlignment = 8 * kWidestPanelBytes;

/// The axes that are longer than 1.
std::vector<size_t> long_axes(const Buffer& buffer) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    if (!is_int(buffer->shape[axis], 1)) axes.push_back(axis);
  }
  return axes;
}

int64_t panel_for(int64_t columns, DType dtype) {
  return std::gcd(columns * dtype.bytes(), kWidestPanelBytes) / dtype.bytes();
}

}  // namespace

Expr wide(int64_t value) { return constant(kInt64, value); }

Stmt unrolled(const char* name, int64_t count, FunctionRef<Stmt(const Expr&)> body) {
  if (count == 1) return body(wide(0));
  const Var var(name, kInt64);
  return loop(var, wide(count), body(var), LoopKind::kUnrolled);
}

int64_t TileNest::extent_of(const Var& var) const {
  const auto found = std::ranges::find(loops, var, &arith::Iterator::var);
  return found == loops.end() ? 0 : *as_int(found->range.extent);
}

SharedTile::SharedTile(const Buffer& buffer, size_t rows_axis, size_t columns_axis,
                       int64_t columns_together)
    : row_axis(rows_axis),
      column_axis(columns_axis),
      rows(*as_int(buffer->shape[rows_axis])),
      columns(*as_int(buffer->shape[columns_axis])),
      panel(panel_for(std::gcd(columns, columns_together), buffer->dtype)) {
  BufferFields fields = *buffer;
  fields.shape = {wide(rows * columns)};
  fields.strides.clear();
  fields.alignment = kTileAlignment;
  flat = Buffer(std::move(fields));
}

SharedTile::SharedTile(Buffer storage, int64_t row_count, int64_t column_count)
    : rows(row_count), columns(panel_for(column_count, storage->dtype)), panel(columns) {
  BufferFields fields = *storage;
  fields.alignment = kTileAlignment;
  flat = Buffer(std::move(fields));
}

Expr SharedTile::corner(const Expr& row, const Expr& column) const {
  return floordiv(column, panel) * (rows * panel) + row * panel + floormod(column, panel);
}

Expr SharedTile::offset(Analyzer& analyzer, const Expr& row, const Expr& column) const {
  const int64_t chunk = kChunkBytes / flat->dtype.bytes();
  const int64_t chunks = panel / chunk;
  const Expr own = analyzer.simplify(floormod(floordiv(column, chunk), chunks));
  const Expr turn =
      analyzer.simplify(floormod(floordiv(row, kWidestPanelBytes / panel_bytes()), chunks));
  return floordiv(column, panel) * (rows * panel) + row * panel +
         binary(BinaryOp::kBitXor, own, turn) * chunk + floormod(column, chunk);
}

std::optional<TileNest> TileLowering::as_nest(const Stmt& stmt) {
  const Analyzer::Scope scope(analyzer_);
  TileNest nest;
  const Stmt* inner = &stmt;
  for (; const auto* loop = inner->as<For>(); inner = &loop->body) {
    if (!as_int(loop->extent) || !is_int(loop->min, 0)) return std::nullopt;
    nest.loops.push_back({loop->var, {loop->min, loop->extent}});
    analyzer_.bind(*loop);
  }
  for (; inner->as<If>() && !inner->as<If>()->else_case; inner = &inner->as<If>()->then_case)
    nest.guard = logical_and(nest.guard, inner->as<If>()->condition);
  const auto is_kept = [](const Stmt& step) {
    return step.as<Store>() && step.as<Store>()->buffer->scope == kFragmentScope;
  };
  const Stmt* stores = inner;
  while (const auto* let = stores->as<Let>()) stores = &let->body;
  const std::vector<Stmt> steps = statements(*stores);
  if (steps.empty() ||
      (!inner->as<Store>() && (nest.loops.empty() || !std::ranges::all_of(steps, is_kept))))
    return std::nullopt;

  const auto tidied = [&](std::vector<Expr> indices) {
    for (Expr& index : indices) index = analyzer_.simplify(index);
    return indices;
  };
  nest.body = rewrite(*inner, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    return read ? load(read->buffer, tidied(read->indices), read->predicate, read->span) : expr;
  });
  nest.body = rewrite(nest.body, [&](const Stmt& step) -> Stmt {
    const auto* write = step.as<Store>();
    if (!write) return step;
    const Store tidy{write->buffer, tidied(write->indices), write->value, write->predicate,
                     write->span};
    if (!nest.store.buffer) nest.store = tidy;
    return tidy;
  });
  if (passes::contains<Store>(nest.body, [](const Store& write) { return bool(write.predicate); }))
    return std::nullopt;
  // An outer loop that indexes nothing in the block's memory just repeats the nest.
  bool is_used = nest.loops.empty();
  const auto see = [&](const Buffer& buffer, const std::vector<Expr>& indices, bool is_write) {
    if (is_used || (is_global(buffer->scope) && !is_write)) return;
    is_used = std::ranges::any_of(
        indices, [&](const Expr& index) { return uses(index, nest.loops[0].var); });
  };
  see(nest.store.buffer, nest.store.indices, true);
  for_each<Load>(nest.body, [&](const Load& read) { see(read.buffer, read.indices, false); });
  return is_used ? std::optional(std::move(nest)) : std::nullopt;
}

void TileLowering::add_fragment(const Buffer& buffer, bool holds_sums) {
  const std::vector<size_t> axes = long_axes(buffer);
  const auto extent = [&](size_t i) {
    return i < axes.size() ? as_int(buffer->shape[axes[i]]).value_or(1) : 0;
  };
  const int64_t rows = kSlabRows * warps_[0];
  const int64_t columns = kSlabRows * warps_[1];
  if (axes.empty() || axes.size() > 2 || !constant_size(buffer)) {
    fail(ErrorKind::kProgram,
         "in one iteration, the fragment `{}` must have one or two axes, of constant extents",
         std::string(buffer->name));
  }
  if (holds_sums && (extent(0) % rows != 0 || extent(1) % columns != 0)) {
    fail(ErrorKind::kProgram,
         "a tile of `{}` must have a multiple of {} rows and of {} columns; `pad_einsum` can round "
         "them up",
         std::string(buffer->name), rows, columns);
  }
  Fragment fragment{{}, axes, ceil_div(extent(0), rows), ceil_div(extent(1), columns) * kSlabRows};
  const DType dtype = holds_sums && buffer->dtype.is_float() ? kFloat32 : buffer->dtype;
  fragment.registers =
      make_buffer(buffer->name, dtype,
                  {wide(fragment.slabs * (axes.size() == 1 ? 2 : fragment.columns / 2))}, "local");
  fragments_[buffer] = std::move(fragment);
}

bool TileLowering::is_denser(const Load& source, const TileNest& nest, const Var& first,
                             const Var& second) {
  const Expr element = flat_index(source.buffer, source.indices);
  const auto stride = [&](const Var& along) {
    VarMap origin;
    for (const Var& var : vars_in(element)) {
      if (inside_.contains(var) || nest.extent_of(var) > 0) origin[var] = wide(0);
    }
    const Expr start = substitute(element, origin);
    origin[along] = wide(1);
    return std::abs(analyzer_.constant(substitute(element, origin) - start).value_or(INT32_MAX));
  };
  return stride(first) != 0 && stride(first) < stride(second);
}

void TileLowering::choose_layouts() {
  std::vector<TileNest> nests;
  walk(kernel_.body, [&](const Stmt& stmt) {
    const auto* allocate = stmt.as<Allocate>();
    if (allocate && allocate->buffer->scope == kFragmentScope)
      add_fragment(allocate->buffer, false);
    if (const auto* let = stmt.as<Let>()) inside_.insert(let->var);
    std::optional<TileNest> nest = as_nest(stmt);
    if (nest) nests.push_back(std::move(*nest));
    if (const auto* loop = stmt.as<For>(); loop && !nest) {
      inside_.insert(loop->var);
      analyzer_.bind(*loop);
    }
    return !nest;
  });

  // Different threads touch an element in different nests.
  std::unordered_map<Var, int> users;
  for (const TileNest& nest : nests) {
    for (const Var& var : free_variables(nest.body)) {
      if (written_.contains(var) && ++users[var] > 1) kernel_.exchanged.insert(var);
    }
  }
  for_each<Allocate>(kernel_.body,
                     [&](const Allocate& node) { kernel_.exchanged.erase(node.buffer->data); });

  for (const TileNest& nest : nests) {
    const std::optional<Product> product = as_product(nest);
    if (!product) continue;
    add_fragment(nest.store.buffer, true);
    for (size_t side = 0; side < 2; ++side) {
      const Load& factor = product->factors[side];
      // Written in pairs, its elements are already packed where the arms of a branch meet.
      if (branched_.contains(factor.buffer->data))
        kernel_.aligned.insert(fragments_.at(factor.buffer).registers->data);
      if (!is_shared(factor.buffer->scope) || shared_.contains(factor.buffer)) continue;
      std::vector<size_t> axes = long_axes(factor.buffer);
      if (factor.indices[axes[0]].is(product->k)) std::swap(axes[0], axes[1]);
      // The tile keeps the order of the array that it comes from. Only 16-bit ones can be read
      // across.
      const auto filler = std::ranges::find(nests, factor.buffer,
                                            [](const TileNest& each) { return each.store.buffer; });
      bool is_across = false;
      if (filler != nests.end() && factor.buffer->dtype.bits == 16) {
        const auto loop_of = [&](size_t axis) { return Var::from(filler->store.indices[axis]); };
        for_each<Load>(filler->store.value, [&](const Load& source) {
          is_across |= loop_of(axes[0]) && loop_of(axes[1]) &&
                       is_denser(source, *filler, loop_of(axes[0]), loop_of(axes[1]));
        });
      }
      if (is_across) std::swap(axes[0], axes[1]);
      const int64_t together = is_across && side == 1 ? product->sums.columns : 0;
      shared_.emplace(factor.buffer, SharedTile(factor.buffer, axes[0], axes[1], together));
    }
  }
}

Stmt TileLowering::in_storage(const Stmt& stmt) {
  const auto offset_in = [&](const SharedTile& tile, const std::vector<Expr>& indices) {
    return tile.offset(analyzer_, indices[tile.row_axis], indices[tile.column_axis]);
  };
  const Stmt reading = rewrite(stmt, [&](const Expr& expr) {
    const auto* read = expr.as<Load>();
    const auto tile = read ? shared_.find(read->buffer) : shared_.end();
    return tile == shared_.end() ? expr
                                 : load(tile->second.flat, {offset_in(tile->second, read->indices)},
                                        read->predicate, read->span);
  });
  return rewrite(reading, [&](const Stmt& step) {
    const auto* write = step.as<Store>();
    const auto tile = write ? shared_.find(write->buffer) : shared_.end();
    return tile == shared_.end()
               ? step
               : store(tile->second.flat, {offset_in(tile->second, write->indices)}, write->value,
                       {}, write->span);
  });
}

}  // namespace tilewright::gpu
