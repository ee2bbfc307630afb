#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/gpu/pipeline.h"

namespace tilewright::gpu {
namespace {

/// A power of two that brings a divisor to where its reciprocal is a normal number.
Expr scale_for(const Expr& divisor) {
  const auto number = [](double value) { return float_constant(kFloat32, value); };
  const Expr size = call(Op::kAbs, {divisor});
  return select(lt(size, number(0x1p-126)), number(0x1p24),
                select(gt(size, number(0x1p126)), number(0.25), number(1)));
}

Stmt with_reciprocals(const For& loop) {
  const std::vector<Var> outside = free_variables(loop);
  const VarSet written = written_by(loop.body);
  const auto is_invariant = [&](const Expr& divisor) {
    bool is_safe = !divisor.has_effects();
    for_each<Load>(divisor, [&](const Load& read) { is_safe &= is_private(read.buffer->scope); });
    return is_safe && std::ranges::all_of(free_variables(Evaluate{divisor}), [&](const Var& var) {
             return !written.contains(var) && std::ranges::count(outside, var) > 0;
           });
  };
  passes::Bindings bindings;
  const auto named = [&](const char* name, const Expr& value) -> Expr {
    return value.as<FloatImm>() ? value : bindings.emplace_back(Var(name, kFloat32), value).first;
  };
  const Stmt body = rewrite(loop.body, [&](const Expr& expr) {
    const Binary* node = as_binary(expr, BinaryOp::kDiv);
    const DType dtype = expr.dtype();
    if (!node || !dtype.is_float() || dtype.bits > 32 || dtype.is_vector() ||
        !is_invariant(node->b) || is_invariant(node->a))
      return expr;
    const Expr divisor = named("divisor", cast(kFloat32, node->b));
    const Expr scale = named("scale", scale_for(divisor));
    const Expr dividend = cast(kFloat32, node->a);
    const bool is_unscaled = scale.as<FloatImm>() && scale.as<FloatImm>()->value == 1;
    return cast(dtype, (is_unscaled ? dividend : dividend * scale) *
                           named("reciprocal", float_constant(kFloat32, 1) / (divisor * scale)));
  });
  return passes::with_bindings(bindings, passes::with_body(loop, body));
}

}  // namespace

Stmt divide_by_reciprocals(const Stmt& body) {
  return rewrite(body, [](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const auto divides = [](const Store& store) {
      bool found = false;
      for_each<Binary>(store.value,
                       [&](const Binary& node) { found |= node.op == BinaryOp::kDiv; });
      return found;
    };
    const bool is_innermost = loop && !passes::contains<For>(loop->body);
    return is_innermost && passes::contains<Store>(stmt, divides) ? with_reciprocals(*loop) : stmt;
  });
}

}  // namespace tilewright::gpu
