#include <algorithm>
#include <numeric>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/lower.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// Whether `expr` divides a vector, and is otherwise plain integer arithmetic on ramps.
bool divides_lanes(const Expr& expr) {
  bool divides = false;
  bool is_plain = true;
  walk(expr, [&](const Expr& part) {
    if (!is_plain || !part.dtype().is_vector() || part.as<Ramp>() || part.as<Broadcast>())
      return false;
    const auto* node = part.as<Binary>();
    is_plain = !part.dtype().is_float() &&
               (node || part.as<Cast>() || part.as<Not>() || part.as<Select>());
    divides |= node && node->op >= BinaryOp::kDiv && node->op <= BinaryOp::kFloorMod;
    return true;
  });
  return divides && is_plain;
}

Expr lane_of(const Expr& expr, int64_t lane) {
  const auto of = [&](const Expr& part) { return lane_of(part, lane); };
  if (!expr.dtype().is_vector()) return expr;
  return expr.match([&](const Ramp& node) { return node.base + node.stride * lane; },
                    [&](const Broadcast& node) { return node.value; },
                    [&](const Binary& node) { return binary(node.op, of(node.a), of(node.b)); },
                    [&](const Cast& node) { return cast(expr.dtype().element(), of(node.value)); },
                    [&](const Not& node) { return logical_not(of(node.a)); },
                    [&](const Select& node) {
                      return select(of(node.condition), of(node.true_value), of(node.false_value));
                    },
                    [&](const auto&) { return expr; });
}

class PatternFinder : public ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Stmt mutate(const Stmt& stmt) override {
    return stmt.as<Store>() ? descend(stmt) : ScopedMutator::mutate(stmt);
  }

  Expr mutate(const Expr& expr) override {
    if (!expr.dtype().is_vector()) return expr;
    if (expr.reads_memory() || expr.has_effects() || !divides_lanes(expr)) return descend(expr);
    Expr origin;
    std::vector<Expr> offsets;
    for (int lane = 0; lane < expr.dtype().lanes; ++lane) {
      const auto [own, offset] =
          split_offset(analyzer_.simplify(lane_of(expr, lane), arith::Position::kValue));
      if (lane == 0) origin = own;
      if (!identical(own, origin) || (own && expr.dtype().is_bool())) return expr;
      offsets.push_back(constant(expr.dtype().element(), offset));
    }
    std::vector<int64_t> order(offsets.size());
    std::iota(order.begin(), order.end(), 0);
    const Expr pattern = shuffle(std::move(offsets), std::move(order));
    return origin ? broadcast(origin, expr.dtype().lanes) + pattern : pattern;
  }
};

}  // namespace

Stmt find_lane_patterns(Analyzer& analyzer, const Stmt& body) {
  return PatternFinder(analyzer).mutate(body);
}

}  // namespace tilewright::passes
