// The passes that change a loop's kind or split it, without looking into its arithmetic.
#include <algorithm>
#include <bit>

#include "tilewright/ir/build.h"
#include "tilewright/lower/lower.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// The most stores that unrolling one loop may leave. Past it, the loop stays a loop.
constexpr int64_t kMaxUnrolledStores = 1024;
/// A vectorised loop of up to this many vectors is unrolled.
constexpr int64_t kMaxUnrolledVectors = 8;

bool is_independent(Analyzer& analyzer, const For& loop, const Stmt& stmt) {
  if (contains<Jump>(loop.body)) return false;
  VarSet local;
  for_each<Allocate>(loop.body,
                     [&](const Allocate& allocate) { local.insert(allocate.buffer->data); });
  return std::ranges::all_of(accesses_by_buffer(analyzer, stmt), [&](const auto& entry) {
    const auto& [buffer, accesses] = entry;
    return local.contains(buffer->data) ||
           std::ranges::none_of(accesses, &arith::Access::is_write) ||
           iterations_are_disjoint(analyzer, accesses, loop.var);
  });
}

class Serializer : public ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Stmt mutate(const Stmt& stmt) override {
    Stmt result = ScopedMutator::mutate(stmt);
    const auto* loop = result.as<For>();
    if (!loop || (loop->kind != LoopKind::kParallel && loop->kind != LoopKind::kVectorized))
      return result;
    return is_independent(analyzer_, *loop, result) ? result : with_kind(*loop, LoopKind::kSerial);
  }
};

/// `whole` as two loops, the inner of length `inner_extent`, with a guard where that is needed.
Stmt split(const For& whole, int64_t inner_extent, LoopKind outer_kind) {
  const Var outer(whole.var.name() + "_0", kInt64);
  const Var inner(whole.var.name() + "_1", kInt64);
  const Expr position = outer * inner_extent + inner;
  const Expr size = constant(kInt64, inner_extent);
  const Stmt body =
      guarded(is_int(floormod(whole.extent, size), 0) ? Expr() : lt(position, whole.extent),
              substitute(whole.body, {{whole.var, whole.min + position}}));
  return loop(outer, ceildiv(whole.extent, size), loop(inner, size, body, whole.kind), outer_kind);
}

/// The lanes of the widest data that the loop moves. Narrow floats are computed as float32.
int64_t natural_lanes(const For& loop, int vector_bits) {
  int bits = 8;
  const auto see = [&](DType dtype) {
    bits = std::max<int>({bits, dtype.bits, dtype.is_float() ? 32 : 0});
  };
  for_each<Store>(loop.body, [&](const Store& store) {
    see(store.buffer->dtype);
    for_each<Load>(store.value, [&](const Load& load) {
      if (load.buffer->dtype.is_float()) see(load.buffer->dtype);
    });
  });
  return vector_bits / bits;
}

class Unfuser : public ScopedMutator {
 public:
  Unfuser(Analyzer& analyzer, int vector_bits)
      : ScopedMutator(analyzer), vector_bits_(vector_bits) {}
  using ScopedMutator::mutate;

  Stmt mutate(const Stmt& stmt) override {
    const auto* loop = stmt.as<For>();
    const int64_t radix = loop ? radix_of(*loop) : 0;
    if (radix == 0 || suits_shuffles(*loop, radix)) return ScopedMutator::mutate(stmt);
    const LoopKind outer = loop->kind == LoopKind::kVectorized ? LoopKind::kSerial : loop->kind;
    return mutate(simplify(analyzer_, split(*loop, radix, outer)));
  }

 private:
  static int64_t radix_of(const For& loop) {
    const std::optional<int64_t> extent = as_int(loop.extent);
    if (!extent || !is_int(loop.min, 0)) return 0;
    int64_t radix = 0;
    for_each<Binary>(loop.body, [&](const Binary& node) {
      const bool divides = node.op == BinaryOp::kFloorDiv || node.op == BinaryOp::kFloorMod;
      const int64_t by = divides && node.a.is(loop.var) ? as_int(node.b).value_or(0) : 0;
      if (by > 1 && by < *extent && *extent % by == 0) radix = std::max(radix, by);
    });
    return radix != 0 && contains<Jump>(loop.body) ? 0 : radix;
  }

  /// Whether a vector holds several runs of `radix` steps, which lie close together in each buffer.
  bool suits_shuffles(const For& loop, int64_t radix) {
    const int64_t lanes = natural_lanes(loop, vector_bits_);
    if (loop.kind != LoopKind::kVectorized || lanes <= radix || lanes % radix != 0) return false;
    bool is_close = true;
    const auto see = [&](const auto& access) {
      const Expr& index = access.indices[0];
      const std::optional<int64_t> step =
          as_int(analyzer_.simplify(substitute(index, {{loop.var, loop.var + radix}}) - index));
      is_close = is_close && step && std::abs(*step) <= kMaxShuffledVectors * radix;
    };
    for_each<Load>(loop.body, see);
    for_each<Store>(loop.body, see);
    return is_close;
  }

  int vector_bits_;
};

}  // namespace

Stmt serialize_unsafe_loops(Analyzer& analyzer, const Stmt& body) {
  return Serializer(analyzer).mutate(body);
}

Stmt unfuse_loops(Analyzer& analyzer, const Stmt& body, int vector_bits) {
  return Unfuser(analyzer, vector_bits).mutate(body);
}

Stmt fit_vector_loops(const Stmt& body, int vector_bits) {
  return rewrite(body, [&](const Stmt& stmt) -> Stmt {
    const auto* loop = stmt.as<For>();
    if (!loop || loop->kind != LoopKind::kVectorized) return stmt;
    if (contains<For>(loop->body,
                      [](const For& inner) { return inner.kind == LoopKind::kVectorized; })) {
      return with_kind(*loop, LoopKind::kUnrolled);
    }
    const int64_t lanes = natural_lanes(*loop, vector_bits);
    const std::optional<int64_t> extent = as_int(loop->extent);
    if (!extent || *extent > lanes * kMaxUnrolledVectors)
      return split(*loop, lanes, LoopKind::kSerial);
    const auto fitting = static_cast<int64_t>(
        std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(*extent, 1, lanes))));
    return fitting == *extent && is_int(loop->min, 0) ? stmt
                                                      : split(*loop, fitting, LoopKind::kUnrolled);
  });
}

Stmt unroll_loops(const Stmt& body) {
  return rewrite(body, [](const Stmt& stmt) -> Stmt {
    const auto* loop = stmt.as<For>();
    if (!loop || loop->kind != LoopKind::kUnrolled) return stmt;
    int64_t stores = 0;
    for_each<Store>(loop->body, [&](const Store&) { ++stores; });
    const std::optional<int64_t> extent = as_int(loop->extent);
    if (!extent || *extent > kMaxUnrolledStores / std::max<int64_t>(stores, 1) ||
        contains<Jump>(loop->body)) {
      return with_kind(*loop, LoopKind::kSerial);
    }
    std::vector<Stmt> copies;
    for (int64_t i = 0; i < *extent; ++i)
      copies.push_back(clone(loop->body, {{loop->var, loop->min + i}}));
    return seq(std::move(copies));
  });
}

}  // namespace tilewright::passes
