#include "tilewright/schedule/convolution.h"

#include "tilewright/arith/update.h"
#include "tilewright/schedule/tree.h"

namespace tilewright::schedule {
namespace {

constexpr int64_t kLastTap = Convolution::kTaps - 1;

Expr simplified(Analyzer& analyzer, const std::vector<IterVar>& iters, const Expr& value) {
  const Analyzer::Scope scope(analyzer);
  for (const IterVar& iter : iters) analyzer.bind(iter.var, iter.domain);
  return analyzer.simplify(value, arith::Position::kValue);
}

/// Takes a window out of `found.data`, if that depends only on the sum or the difference of the two
/// axes. The spatial one then runs over the sum.
bool slide(Analyzer& analyzer, std::vector<IterVar>& iters, Convolution::Window window,
           Convolution& found) {
  const Var axis = iters[window.axis].var;
  const Var tap = iters[window.tap].var;
  std::vector<IterVar> wider = iters;
  wider[window.axis].domain.extent = wider[window.axis].domain.extent + kLastTap;
  for (const Expr& step : {Expr(tap), kLastTap - tap}) {
    const Expr data =
        simplified(analyzer, wider, substitute(found.data, {{axis, axis - tap}, {tap, step}}));
    if (uses(data, tap)) continue;
    found.data = data;
    found.weight = substitute(found.weight, {{tap, step}});
    iters = std::move(wider);
    return true;
  }
  return false;
}

std::optional<Convolution> with_roles(Analyzer& analyzer, std::vector<IterVar> iters,
                                      const Expr& data, const Expr& weight) {
  Convolution found{.data = data, .weight = weight};
  std::vector<size_t> taken;
  // The last axes are tried first, so that a volume is transformed along its rows and columns.
  size_t missing = found.windows.size();
  for (size_t axis = iters.size(); missing > 0 && axis-- > 0;) {
    if (iters[axis].kind != IterKind::kSpatial || !as_int(iters[axis].domain.extent) ||
        !uses(data, iters[axis].var) || uses(weight, iters[axis].var))
      continue;
    for (size_t tap = 0; tap < iters.size(); ++tap) {
      if (iters[tap].kind == IterKind::kReduce &&
          is_int(iters[tap].domain.extent, Convolution::kTaps) &&
          uses(found.data, iters[tap].var) && slide(analyzer, iters, {axis, tap}, found)) {
        found.windows[--missing] = {axis, tap};
        taken.insert(taken.end(), {axis, tap});
        break;
      }
    }
  }
  if (missing > 0) return std::nullopt;
  for (size_t axis = 0; axis < iters.size(); ++axis) {
    if (contains(taken, axis)) continue;
    const bool is_spatial = iters[axis].kind == IterKind::kSpatial;
    const bool is_filter = is_spatial && uses(weight, iters[axis].var);
    if (is_filter && uses(data, iters[axis].var)) return std::nullopt;
    (is_filter ? found.filters : is_spatial ? found.batch : found.channels).push_back(axis);
  }
  return found;
}

}  // namespace

std::optional<Convolution> Convolution::of(Analyzer& analyzer, const Block& block) {
  const auto* write = block.body.as<Store>();
  const auto is_plain = [](const IterVar& iter) {
    return (iter.kind == IterKind::kSpatial || iter.kind == IterKind::kReduce) &&
           is_int(iter.domain.min, 0);
  };
  if (!write || write->predicate || !as_binary(write->value, BinaryOp::kAdd) ||
      !block.matches.empty() || !block.allocations.empty() ||
      !std::ranges::all_of(block.iters, is_plain))
    return std::nullopt;
  const std::optional<arith::Update> update = arith::match_update(block.body);
  if (!update || update->terms[0].has_effects()) return std::nullopt;

  // A test round the whole product is padding too.
  Expr term = simplified(analyzer, block.iters, update->terms[0]);
  Expr inside = boolean(true);
  if (const Call* test = as_call(term, Op::kIfThenElse); test && is_zero(test->args[2])) {
    inside = test->args[0];
    term = Expr(test->args[1]);
  }
  const Binary* product = as_binary(term, BinaryOp::kMul);
  if (!product) return std::nullopt;
  for (const auto& [data, weight] : {std::pair(product->a, product->b), {product->b, product->a}}) {
    const Expr padded = if_then_else(inside, data, constant(data.dtype(), 0));
    if (auto found = with_roles(analyzer, block.iters, padded, weight)) return found;
  }
  return std::nullopt;
}

}  // namespace tilewright::schedule
