// Nests that move tiles: by all threads in 16-byte pieces, or by the tensor-map engine.
#include <algorithm>
#include <bit>
#include <numeric>

#include <fmt/ranges.h>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/gpu/host.h"
#include "tilewright/lower/gpu/tiles/lowering.h"
#include "tilewright/support/integer.h"

namespace tilewright::gpu {
namespace {

constexpr int64_t kMaxBoxExtent = 256;
/// A coordinate is an int32. With a stride of this many bytes, no array that fits a GPU has more.
constexpr int64_t kSafeStrideBytes = 128;

/// `value` as the element that it reads where `condition` holds, if it is 0 elsewhere.
const Load* as_padded_load(const Expr& value, Expr& condition) {
  const Call* choice = as_call(value, Op::kIfThenElse);
  if (!choice) return value.as<Load>();
  const bool is_first = is_cleared(choice->args[2]);
  if (!is_first && !is_cleared(choice->args[1])) return nullptr;
  condition = logical_and(condition, is_first ? choice->args[0] : logical_not(choice->args[0]));
  return as_padded_load(choice->args[is_first ? 1 : 2], condition);
}

/// "{$2, $3}", and the operands.
std::string add_coordinates(const Box& box, const Expr& row, const Expr& column,
                            std::vector<Operand>& operands) {
  std::vector<std::string> names;
  for (size_t i = 0; i < box.origin.size(); ++i) {
    names.push_back(fmt::format("${}", operands.size()));
    operands.emplace_back(cast(kInt32, i == 0   ? box.origin[i] + column
                                       : i == 1 ? box.origin[i] + row
                                                : box.origin[i]));
  }
  return fmt::format("{{{}}}", fmt::join(names, ", "));
}

}  // namespace

Stmt TileLowering::publish_writes() {
  return instruction("publish_writes", "fence.proxy.async.shared::cta;");
}

void TileLowering::require_independent(const TileNest& nest) {
  Stmt whole = guarded(nest.guard, nest.store);
  for (size_t i = nest.loops.size(); i-- > 0;)
    whole = loop(nest.loops[i].var, nest.loops[i].range.extent, whole);
  const std::vector<arith::Access> accesses =
      arith::collect_accesses(analyzer_, whole, {&nest.store.buffer, 1});
  for (const arith::Iterator& each : nest.loops) {
    if (iterations_are_disjoint(analyzer_, accesses, each.var)) continue;
    fail_at(nest.store.span, ErrorKind::kProgram,
            "threads cannot share loop `{}`: its iterations may touch the same elements of `{}`",
            each.var.name(), std::string(nest.store.buffer->name));
  }
}

int64_t TileLowering::lanes_for(const TileNest& nest, const arith::Iterator& along) {
  constexpr int64_t kLeastAsyncBytes = 4;
  const int64_t bytes = nest.store.buffer->dtype.bytes();
  const int64_t extent = *as_int(along.range.extent);
  const int64_t most = std::gcd(extent, std::max<int64_t>(kChunkBytes / bytes, 1));
  Expr is_present = nest.guard;
  const Load* source = as_padded_load(nest.store.value, is_present);
  for (int64_t lanes = most; source && lanes * bytes >= kLeastAsyncBytes && lanes > 1; lanes /= 2) {
    const Analyzer::Scope scope(analyzer_);
    const Var piece("piece", kInt64), lane("lane", kInt64);
    for (const arith::Iterator& each : nest.loops) analyzer_.bind(each.var, each.range);
    analyzer_.bind(piece, range(wide(extent / lanes)));
    analyzer_.bind(lane, range(wide(lanes)));
    const VarMap first{{along.var, piece * lanes}}, any{{along.var, piece * lanes + lane}};
    const Expr index = flat_index(source->buffer, source->indices);
    if (!analyzer_.proves_equal(substitute(index, any), substitute(index, first) + lane)) continue;
    if (!is_present) return lanes;
    analyzer_.assume(substitute(is_present, first));
    if (analyzer_.proves(substitute(is_present, any))) return lanes;
  }
  return most;
}

Stmt TileLowering::spread(const TileNest& nest, const Expr& thread, int64_t threads) {
  if (is_private(nest.store.buffer->scope)) {
    fail_at(nest.store.span, ErrorKind::kProgram,
            "in a kernel with `{}`, `{}` must be shared or a fragment", kWarps,
            std::string(nest.store.buffer->name));
  }
  require_independent(nest);
  std::vector<arith::Iterator> loops = nest.loops;
  if (const auto tile = shared_.find(nest.store.buffer); tile != shared_.end()) {
    const Expr& column = nest.store.indices[tile->second.column_axis];
    std::ranges::stable_partition(
        loops, [&](const arith::Iterator& loop) { return !uses(column, loop.var); });
  }
  int64_t count = 1;
  for (const arith::Iterator& loop : loops) count *= *as_int(loop.range.extent);
  const int64_t lanes = loops.empty() ? 1 : lanes_for(nest, loops.back());

  const Analyzer::Scope scope(analyzer_);
  const Var round("round", kInt64);
  const Var element("element", kInt64);
  const int64_t rounds = ceil_div(count, threads * lanes);
  analyzer_.bind(round, range(wide(rounds)));
  analyzer_.bind(element, range(wide(lanes)));
  const Expr position = (round * threads + thread) * lanes + element;
  VarMap values;
  int64_t weight = count;
  for (const arith::Iterator& each : loops) {
    weight /= std::max<int64_t>(*as_int(each.range.extent), 1);
    values[each.var] = analyzer_.simplify(
        floormod(floordiv(position, std::max<int64_t>(weight, 1)), each.range.extent));
  }
  // One condition for the whole of a padded element lets cp.async do the copy.
  Store write = nest.store;
  Expr is_present;
  if (const Load* source = as_padded_load(write.value, is_present); source && is_present)
    write.value = if_then_else(
        is_present, load(source->buffer, source->indices, source->predicate, source->span),
        constant(write.value.dtype(), 0));
  const Stmt body =
      guarded(lt(position, count), in_storage(substitute(guarded(nest.guard, write), values)));
  constexpr int64_t kMaxUnrolledRounds = 16;
  return loop(round, wide(rounds), loop(element, wide(lanes), body, LoopKind::kVectorized),
              rounds <= kMaxUnrolledRounds ? LoopKind::kUnrolled : LoopKind::kSerial);
}

/// A guard on the rows or the columns becomes the extent of that axis of the map, which the engine
/// keeps to. What else the address depends on goes into the coordinates.
std::optional<Box> TileLowering::box_for(const Load& array, const Expr& condition,
                                         const TileNest& nest, const Var& row, const Var& column,
                                         const SharedTile& tile, int64_t rows) {
  const Buffer& buffer = array.buffer;
  const int64_t bytes = buffer->dtype.bytes();
  if (!kernel_.gpu.is_hopper() || !is_global(buffer->scope) ||
      !kernel_.aligned.contains(buffer->data) || array.predicate || buffer->dtype.is_vector() ||
      nest.loops.size() != 2) {
    return std::nullopt;
  }
  const Analyzer::Scope scope(analyzer_);
  for (const arith::Iterator& loop : nest.loops) analyzer_.bind(loop.var, loop.range);
  const std::array<Var, 2> vars{column, row};
  // Divides a sum into what the host knows and the rest. Nothing if it still uses a loop.
  const auto divide =
      [&](const arith::Sum& sum) -> std::optional<std::pair<arith::Sum, arith::Sum>> {
    std::pair<arith::Sum, arith::Sum> parts;
    parts.first.constant = sum.constant;
    for (const arith::Term& term : sum.terms) {
      if (uses(term.base, row) || uses(term.base, column) || term.base.reads_memory())
        return std::nullopt;
      (uses_any(term.base, inside_) ? parts.second : parts.first).add(term);
    }
    return parts;
  };

  arith::Sum address = analyzer_.sum(flat_index(buffer, array.indices));
  std::vector<int64_t> strides{address.scale_of(column), address.scale_of(row)};
  if (strides[0] != 1 || strides[1] <= 0 || strides[1] * bytes % kChunkBytes != 0)
    return std::nullopt;
  std::vector<arith::Sum> origin(2);
  std::vector<Expr> extents(2);
  for (size_t i = 0; i < 2; ++i) address.add(arith::Term{vars[i]}, -strides[i]);
  for (const Expr& part : conjuncts(condition ? analyzer_.simplify(condition) : condition)) {
    std::optional<arith::Sum> slack = passes::slack_of(analyzer_, part);
    const size_t i = uses(part, column) ? 0 : 1;
    const auto parts = slack && slack->scale_of(vars[i]) == -1 && !extents[i]
                           ? divide(slack->add(arith::Term{vars[i]}))
                           : std::nullopt;
    if (!parts) return std::nullopt;
    extents[i] = analyzer_.expr(parts->first, kInt64) + 1;
    origin[i].add(parts->second, -1);
    address.add(origin[i], -strides[i]);
  }
  const auto rest = divide(address);
  if (!rest) return std::nullopt;
  arith::Sum outer;
  for (arith::Term term : rest->second.terms) {
    if (!extents[1] && term.scale % strides[1] == 0) {
      term.scale /= strides[1];
      origin[1].add(term);
    } else {
      (!extents[0] && term.scale < strides[1] ? origin[0] : outer).add(term);
    }
  }
  // Where the batch's stride has a symbol in it, the host works that stride out.
  Expr symbols = wide(1);
  for (const Var& var : vars_in(analyzer_.expr(outer, kInt64))) {
    if (inside_.contains(var)) continue;
    const Expr whole = analyzer_.expr(outer, kInt64);
    const Expr without = substitute(whole, {{var, wide(1)}});
    if (!analyzer_.proves_equal(whole, without * var) || !analyzer_.proves(ge(var, 0))) continue;
    outer = analyzer_.sum(without);
    symbols = symbols * maximum(cast(kInt64, var), 1);
  }
  if (!outer.is_constant()) {
    strides.push_back(outer.stride());
    for (arith::Term& term : outer.terms) term.scale /= strides.back();
    origin.push_back(outer);
    extents.emplace_back();
  }
  const auto is_aligned = [&](int64_t elements) { return elements * bytes % kChunkBytes == 0; };
  if (!is_aligned(origin[0].stride()) || !is_aligned(rest->first.stride()) ||
      !is_aligned(rest->first.constant) || !is_aligned(strides.back()))
    return std::nullopt;

  Box box{Var(buffer->name + "_map", kHandle), {}, rows};
  for (size_t i = 0; i < origin.size(); ++i) {
    const Expr start = box.origin.emplace_back(analyzer_.expr(origin[i], kInt64));
    const arith::Interval reach = analyzer_.bounds(i < 2 ? start + vars[i] : start);
    const bool is_small = reach.within(0, INT32_MAX - 1);
    const bool is_bounded = extents[i] ? analyzer_.bounds(extents[i]).hi < INT32_MAX - kMaxBoxExtent
                                       : strides[i] * bytes >= kSafeStrideBytes;
    if (!analyzer_.proves(ge(start, 0)) || (!is_small && !is_bounded)) return std::nullopt;
    extents[i] = extents[i] ? maximum(extents[i], 1) : wide(is_small ? reach.hi + 1 : INT32_MAX);
  }
  std::vector<Expr> fields{wide(std::ssize(origin)),
                           pointer(buffer, analyzer_.expr(rest->first, kInt64), Use::kRead)};
  fields.insert(fields.end(), extents.begin(), extents.end());
  for (size_t i = 1; i < origin.size(); ++i)
    fields.push_back((i == 2 ? symbols : wide(1)) * (strides[i] * bytes));
  for (size_t i = 0; i < origin.size(); ++i)
    fields.push_back(wide(i == 0 ? tile.panel : i == 1 ? rows : 1));
  fields.insert(fields.end(), origin.size(), wide(1));
  constexpr int64_t kPromote128Bytes = 2;
  const int64_t swizzle = std::countr_zero(static_cast<uint64_t>(tile.panel_bytes() / kChunkBytes));
  fields.insert(fields.end(), {wide(0), wide(swizzle), wide(kPromote128Bytes), wide(0)});
  kernel_.host_bindings.emplace_back(box.map, tensor_map_storage());
  kernel_.host_steps.push_back(encode_tensor_map(box.map, buffer->dtype, std::move(fields)));
  kernel_.tensor_maps.insert(box.map);
  setup_.push_back(instruction("prefetch_map", "prefetch.tensormap [$0];", {box.map}));
  return box;
}

Stmt TileLowering::fetch_box(const TileNest& nest, const Operand& barrier) {
  const auto found = shared_.find(nest.store.buffer);
  Expr is_present = nest.guard;
  const Load* source = as_padded_load(nest.store.value, is_present);
  if (found == shared_.end() || !source) return {};
  const SharedTile& tile = found->second;
  const Var row = Var::from(nest.store.indices[tile.row_axis]);
  const Var column = Var::from(nest.store.indices[tile.column_axis]);
  if (nest.extent_of(row) != tile.rows || nest.extent_of(column) != tile.columns) return {};

  // The blocks of a cluster divide a tile that is the same for all of them.
  const Var group("group", kInt64);
  const auto is_common = [&](const Expr& expr) {
    const Analyzer::Scope scope(analyzer_);
    analyzer_.bind(group, range(floordiv(tiles_, kernel_.cluster)));
    const auto at = [&](int64_t rank) {
      return analyzer_.simplify(substitute(expr, {{tile_, group * kernel_.cluster + rank}}));
    };
    return !expr || identical(at(0), at(1));
  };
  const int64_t panels = tile.columns / tile.panel;
  const bool is_shared = kernel_.cluster > 1 && std::ranges::all_of(source->indices, is_common) &&
                         is_common(is_present) &&
                         (panels % kernel_.cluster == 0 || tile.rows % (8 * kernel_.cluster) == 0);
  int64_t rows =
      is_shared && panels % kernel_.cluster != 0 ? tile.rows / kernel_.cluster : tile.rows;
  const int64_t most = rows;
  for (rows = std::min(rows, kMaxBoxExtent); most % rows != 0;) rows -= 8;
  const std::optional<Box> box = box_for(*source, is_present, nest, row, column, tile, rows);
  if (!box) return {};

  const int64_t bands = tile.rows / rows;
  const int64_t share = panels * bands / (is_shared ? kernel_.cluster : 1);
  return unrolled("part", share, [&](const Expr& part) {
    const Expr which = is_shared ? floormod(tile_, kernel_.cluster) * share + part : part;
    const Expr first_row = floormod(which, bands) * rows;
    const Expr first_column = floordiv(which, bands) * tile.panel;
    std::vector<Operand> operands{
        shared_address(tile.flat, tile.corner(first_row, first_column), Use::kWrite), box->map,
        barrier};
    const std::string at = add_coordinates(*box, first_row, first_column, operands);
    return instruction(
        is_shared ? "fetch_box_for_cluster" : "fetch_box",
        fmt::format("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{}"
                    " [$0], [$1, {}], [$2]{};",
                    box->origin.size(), is_shared ? ".multicast::cluster" : "", at,
                    is_shared ? fmt::format(", {}", (1 << kernel_.cluster) - 1) : ""),
        std::move(operands));
  });
}

Stmt TileLowering::store_box(const Box& box, const Operand& from, const Expr& row,
                             const Expr& column) {
  std::vector<Operand> operands{box.map, from};
  const std::string at = add_coordinates(box, row, column, operands);
  return instruction(
      "store_box",
      fmt::format("cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [$0, {}], [$1];",
                  box.origin.size(), at),
      std::move(operands));
}

}  // namespace tilewright::gpu
