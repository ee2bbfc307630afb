#include "tilewright/ir/widen.h"

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"

namespace tilewright {
namespace {

class Widener : public Mutator {
 public:
  using Mutator::mutate;

  Expr mutate(const Expr& expr) override {
    const DType dtype = expr.dtype();
    if (!dtype.is_index() && !dtype.is_bool()) return expr;
    if (const auto* convert = expr.as<Cast>()) {
      if (dtype.bits == 64 && convert->value.dtype().is_index()) return mutate(convert->value);
    } else if (expr.as<Binary>() || expr.as<Not>() || expr.as<Select>() || expr.as<Ramp>() ||
               expr.as<Broadcast>() || as_call(expr, Op::kIfThenElse)) {
      return descend(expr);
    } else if (const Call* hint = as_call(expr, Op::kLikely)) {
      return mutate(hint->args[0]);
    }
    return dtype.is_bool() ? expr : cast(kInt64.with_lanes(dtype.lanes), expr);
  }
};

}  // namespace

Expr widen_index(const Expr& index) { return index ? Widener().mutate(index) : index; }

}  // namespace tilewright
