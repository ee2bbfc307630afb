#include <algorithm>
#include <span>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/lower.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// A narrow number for each lane, each a whole sum's width after the last, or else one for all.
struct Factor {
  const Load* read = nullptr;
  Expr origin;
  int64_t offset = 0;

  DType dtype() const { return read->buffer->dtype; }
};

/// `sums += a * b`, in vectors.
struct Step {
  const Store* write = nullptr;
  Expr running;
  std::array<Factor, 2> factors;
};

std::optional<Factor> as_factor(const Expr& value, const Store& write) {
  const Expr& lane = value.as<Broadcast>() ? value.as<Broadcast>()->value : value;
  const Load* read = lane.as<Cast>() ? lane.as<Cast>()->value.as<Load>() : nullptr;
  if (!read || read->indices.empty() || read->indices[0].reads_memory() ||
      read->buffer->data == write.buffer->data ||
      (read->predicate &&
       (read->predicate.reads_memory() || !read->predicate.dtype().is_vector()))) {
    return std::nullopt;
  }
  const Expr& index = read->indices[0];
  const auto* line = index.as<Ramp>();
  if (index.dtype().is_vector() && !(line && is_int(line->stride, 32 / read->buffer->dtype.bits)))
    return std::nullopt;
  const auto [origin, offset] = split_offset(line ? line->base : index);
  return Factor{read, origin, offset};
}

std::optional<Step> as_step(const Stmt& stmt, const std::vector<DotProduct>& available) {
  const auto* write = stmt.as<Store>();
  const DType dtype = write ? write->value.dtype() : kVoid;
  const Binary* sum =
      dtype.bits == 32 && dtype.lanes >= 4 ? as_binary(write->value, BinaryOp::kAdd) : nullptr;
  const Binary* product = sum ? as_binary(sum->b, BinaryOp::kMul) : nullptr;
  const Load* running = product ? sum->a.as<Load>() : nullptr;
  if (!running || running->buffer != write->buffer || !identical(running->indices, write->indices))
    return std::nullopt;
  const std::optional<Factor> a = as_factor(product->a, *write);
  const std::optional<Factor> b = as_factor(product->b, *write);
  if (!a || !b) return std::nullopt;
  for (const DotProduct& kind : available) {
    if (kind.sums != dtype.element()) continue;
    if (kind.a == a->dtype() && kind.b == b->dtype()) return Step{write, sum->a, {*a, *b}};
    if (kind.a == b->dtype() && kind.b == a->dtype()) return Step{write, sum->a, {*b, *a}};
  }
  return std::nullopt;
}

/// Whether `next` adds the terms that are `distance` after those of `first`.
bool continues(const Step& first, const Step& next, int64_t distance) {
  const auto follows = [&](const Factor& a, const Factor& b) {
    return a.read->buffer == b.read->buffer && identical(a.origin, b.origin) &&
           b.offset == a.offset + distance &&
           a.read->indices[0].dtype() == b.read->indices[0].dtype() &&
           identical(a.read->predicate, b.read->predicate);
  };
  return identical(first.running, next.running) &&
         identical(first.write->predicate, next.write->predicate) &&
         std::ranges::equal(first.factors, next.factors, follows);
}

/// Each lane's first `terms` numbers, as one word for each lane. The rest of the word is zero.
Expr words_of(const Factor& factor, int lanes, int terms) {
  const Load& read = *factor.read;
  const int count = 32 / factor.dtype().bits;
  const auto* line = read.indices[0].as<Ramp>();
  const int length = line ? lanes * count : count;
  Expr mask;
  if (terms < count) mask = lt(floormod(ramp(integer(0), integer(1), length), count), terms);
  if (read.predicate) {
    std::vector<int64_t> owners(length);
    for (int i = 0; i < length; ++i) owners[i] = i / count;
    mask = logical_and(mask, shuffle({read.predicate}, std::move(owners)));
  }
  const Expr first = line ? line->base : read.indices[0];
  const Expr words =
      reinterpret(kUInt32.with_lanes(length / count),
                  load(read.buffer, {ramp(first, constant(kInt64, 1), length)}, mask));
  return line ? words : broadcast(words, lanes);
}

}  // namespace

Stmt use_dot_products(const Stmt& body, const std::vector<DotProduct>& available) {
  if (available.empty()) return body;
  return rewrite(body, [&](const Stmt& stmt) {
    const auto* sequence = stmt.as<Seq>();
    if (!sequence) return stmt;
    std::vector<Stmt> stmts;
    bool is_changed = false;
    for (std::span<const Stmt> rest = sequence->stmts; !rest.empty();) {
      const std::optional<Step> first = as_step(rest[0], available);
      const size_t count = first ? 32 / first->factors[0].dtype().bits : 1;
      size_t terms = 1;
      for (; terms < std::min(count, rest.size()); ++terms) {
        const std::optional<Step> next = as_step(rest[terms], available);
        if (!next || !continues(*first, *next, static_cast<int64_t>(terms))) break;
      }
      // The last few bytes of a sum are worth an instruction too, and integers do not round.
      const auto is_spread = [](const Factor& it) { return it.read->indices[0].as<Ramp>(); };
      const bool is_used =
          first && (terms == count || (!first->running.dtype().is_float() &&
                                       std::ranges::any_of(first->factors, is_spread)));
      stmts.push_back(rest[0]);
      rest = rest.subspan(is_used ? terms : 1);
      if (!is_used) continue;
      is_changed = true;
      Store write = *first->write;
      const DType dtype = write.value.dtype();
      const auto& [a, b] = first->factors;
      const auto words = [&](const Factor& it) {
        return words_of(it, dtype.lanes, static_cast<int>(terms));
      };
      write.value = {dtype, Call{Op::kIntrinsic,
                                 {first->running, words(a), words(b), constant(a.dtype(), 0),
                                  constant(b.dtype(), 0)},
                                 kDotProduct}};
      stmts.back() = std::move(write);
    }
    return is_changed ? seq(std::move(stmts)) : stmt;
  });
}

}  // namespace tilewright::passes
