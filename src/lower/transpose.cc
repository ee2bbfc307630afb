#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/lower.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// The index of a store that scatters a vector at a constant stride, and does not read its buffer.
const Ramp* scattered(const Stmt& stmt) {
  const auto* write = stmt.as<Store>();
  const Ramp* line = write && !write->indices.empty() ? write->indices[0].as<Ramp>() : nullptr;
  if (!line || as_int(line->stride).value_or(0) < 2 ||
      !std::has_single_bit(write->value.dtype().lanes) || write->value.has_effects() ||
      write->indices[0].reads_memory() || (write->predicate && write->predicate.reads_memory())) {
    return nullptr;
  }
  bool reads_back = false;
  for_each<Load>(write->value,
                 [&](const Load& read) { reads_back |= read.buffer->data == write->buffer->data; });
  return reads_back ? nullptr : line;
}

/// How many stores, from the first on, write neighbouring columns of one tile.
size_t count_columns(std::span<const Stmt> stmts) {
  const Ramp* first = scattered(stmts[0]);
  if (!first) return 0;
  const Store& head = *stmts[0].as<Store>();
  const auto [origin, offset] = split_offset(first->base);
  const size_t most = std::min({stmts.size(), size_t{head.value.dtype().lanes},
                                static_cast<size_t>(*as_int(first->stride))});
  size_t count = 1;
  for (; count < most; ++count) {
    const Ramp* line = scattered(stmts[count]);
    if (!line) break;
    const Store& next = *stmts[count].as<Store>();
    const auto [next_origin, next_offset] = split_offset(line->base);
    if (next.buffer != head.buffer || next.value.dtype() != head.value.dtype() ||
        !identical(line->stride, first->stride) || !identical(next.predicate, head.predicate) ||
        !identical(next_origin, origin) || next_offset != offset + static_cast<int64_t>(count)) {
      break;
    }
  }
  return count;
}

/// Interleaves the columns, halves with halves, until each row's elements lie side by side.
Stmt store_rows(std::span<const Stmt> columns) {
  const Store& head = *columns[0].as<Store>();
  const int lanes = head.value.dtype().lanes;
  const int count = static_cast<int>(columns.size());
  const int width = static_cast<int>(std::bit_ceil(columns.size()));
  Bindings bindings;
  const auto name = [&](const Expr& value) {
    return bindings.emplace_back(Var("tile", value.dtype()), value).first;
  };

  std::vector<Expr> vectors;
  for (const Stmt& column : columns) vectors.push_back(name(column.as<Store>()->value));
  vectors.resize(width, Expr(vectors.back()));
  for (int round = 1; round < width; round *= 2) {
    std::vector<Expr> next;
    for (int i = 0; i < width; ++i) {
      std::vector<int64_t> picks;
      for (int lane = 0; lane < lanes; ++lane)
        picks.push_back(i % 2 * lanes / 2 + lane / 2 + lane % 2 * lanes);
      next.push_back(name(shuffle({vectors[i / 2], vectors[i / 2 + width / 2]}, std::move(picks))));
    }
    vectors = std::move(next);
  }

  const Ramp& line = *head.indices[0].as<Ramp>();
  const auto [origin, offset] = split_offset(line.base);
  if (count == width && is_int(line.stride, width) && !head.predicate) {
    std::vector<Stmt> runs;
    for (int i = 0; i < width; ++i)
      runs.push_back(store(head.buffer,
                           {ramp(line.base + int64_t{i} * lanes, constant(kInt64, 1), lanes)},
                           vectors[i], {}, head.span));
    return with_bindings(bindings, seq(std::move(runs)));
  }
  const Expr mask = count == width ? Expr() : lt(ramp(integer(0), integer(1), width), count);
  std::vector<Stmt> rows;
  for (int row = 0; row < lanes; ++row) {
    std::vector<int64_t> picks(width);
    std::iota(picks.begin(), picks.end(), row * width % lanes);
    const Expr start = constant(kInt64, offset + row * *as_int(line.stride));
    rows.push_back(guarded(
        head.predicate ? shuffle({head.predicate}, {row}) : Expr(),
        store(head.buffer, {ramp(origin ? origin + start : start, constant(kInt64, 1), width)},
              shuffle({vectors[row * width / lanes]}, std::move(picks)), mask, head.span)));
  }
  return with_bindings(bindings, seq(std::move(rows)));
}

}  // namespace

Stmt transpose_tiles(const Stmt& body) {
  return rewrite(body, [](const Stmt& stmt) {
    const auto* sequence = stmt.as<Seq>();
    if (!sequence) return stmt;
    std::vector<Stmt> stmts;
    for (std::span<const Stmt> rest = sequence->stmts; !rest.empty();) {
      const size_t count = std::max<size_t>(count_columns(rest), 1);
      stmts.push_back(count > 1 ? store_rows(rest.first(count)) : rest[0]);
      rest = rest.subspan(count);
    }
    return seq(std::move(stmts));
  });
}

}  // namespace tilewright::passes
