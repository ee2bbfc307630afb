// The builders of expressions.
#include "tilewright/ir/build.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tilewright/ir/scalar.h"

namespace tilewright {
namespace {

std::optional<Scalar> as_scalar(const Expr& expr) {
  if (const auto* imm = expr.as<IntImm>()) return Scalar{.i = imm->value};
  if (const auto* imm = expr.as<FloatImm>()) return Scalar{.f = imm->value};
  return std::nullopt;
}

/// Index arithmetic makes and copies small constants all the time, so there is one of each.
Expr index_constant(DType dtype, int64_t value) {
  constexpr int64_t kLeast = -8;
  constexpr int64_t kCount = 272;
  if (value < kLeast || value >= kLeast + kCount) return {dtype, IntImm{value}};
  static const auto kept = [] {
    std::array<Expr, 2 * kCount> nodes;
    for (int64_t i = 0; i < 2 * kCount; ++i) {
      nodes[i] = {i % 2 == 0 ? kInt32 : kInt64, IntImm{i / 2 + kLeast}};
      nodes[i].make_immortal();
    }
    return nodes;
  }();
  return kept[2 * (value - kLeast) + (dtype == kInt64 ? 1 : 0)];
}

Expr from_scalar(DType dtype, Scalar value) {
  if (dtype == kInt32 || dtype == kInt64) return index_constant(dtype, value.i);
  const DType element = dtype.element();
  if (element.is_void() || element.is_handle()) {
    fail(ErrorKind::kProgram, "a number cannot have type {}", dtype.name());
  }
  return broadcast(
      element.is_float() ? Expr(element, FloatImm{value.f}) : Expr(element, IntImm{value.i}),
      dtype.lanes);
}

bool is_number(DType dtype) { return !dtype.is_void() && !dtype.is_handle(); }

int common_lanes(DType a, DType b) {
  if (a.is_vector() && b.is_vector() && a.lanes != b.lanes) {
    fail(ErrorKind::kProgram, "{} and {} have different numbers of lanes", a.name(), b.name());
  }
  return std::max(a.lanes, b.lanes);
}

void check_operands(BinaryOp op, DType a, DType b) {
  const bool is_bitwise = op >= BinaryOp::kBitAnd && op <= BinaryOp::kShiftRight;
  const auto accepts = [&](DType dtype) {
    if (is_logical(op)) return dtype.is_bool();
    if (dtype.is_handle()) return a == b && (op == BinaryOp::kEq || op == BinaryOp::kNe);
    return is_number(dtype) && !(is_bitwise && dtype.is_float());
  };
  if (!accepts(a) || !accepts(b)) {
    fail(ErrorKind::kProgram, "`{}` does not apply to {} and {}", spelling(op), a.name(), b.name());
  }
}

Expr fold_constants(BinaryOp op, const Expr& a, const Expr& b) {
  const std::optional<Scalar> x = as_scalar(a);
  const std::optional<Scalar> y = as_scalar(b);
  if (!x || !y) return {};
  const Scalar result = apply(op, a.dtype(), *x, *y);
  // An int32 that overflows has one meaning as an index and another as a value.
  if (a.dtype() == kInt32 && result.i != apply(op, kInt64, *x, *y).i) return {};
  return from_scalar(is_comparison(op) ? kBool : a.dtype(), result);
}

/// Integers and bools only: for floats, `x + 0` and `x * 0` are not what they seem.
Expr fold_identity(BinaryOp op, const Expr& a, const Expr& b) {
  const bool may_drop = !a.has_effects() && !b.has_effects();
  switch (op) {
    case BinaryOp::kAdd: return is_int(a, 0) ? b : is_int(b, 0) ? a : Expr();
    case BinaryOp::kSub: return is_int(b, 0) ? a : Expr();
    case BinaryOp::kAnd:
    case BinaryOp::kMul:
      if (is_int(a, 1) || (is_int(b, 0) && may_drop)) return b;
      return is_int(b, 1) || (is_int(a, 0) && may_drop) ? a : Expr();
    case BinaryOp::kOr:
      if (is_int(a, 0) || (is_int(b, 1) && may_drop)) return b;
      return is_int(b, 0) || is_int(a, 1) ? a : Expr();
    case BinaryOp::kDiv:
    case BinaryOp::kFloorDiv: return is_int(b, 1) || (is_int(a, 0) && may_drop) ? a : Expr();
    case BinaryOp::kMod:
    case BinaryOp::kFloorMod:
      return (is_int(b, 1) || is_int(a, 0)) && may_drop ? constant(a.dtype(), 0) : Expr();
    default: return {};
  }
}

void check_condition(const Expr& condition) {
  if (!condition.dtype().is_bool()) {
    fail(ErrorKind::kProgram, "a condition must be a bool, not {}", condition.dtype().name());
  }
}

DType selection_type(const Expr& condition, const Expr& a, const Expr& b) {
  check_condition(condition);
  const DType dtype = common_type(a.dtype(), b.dtype());
  return dtype.with_lanes(common_lanes(dtype, condition.dtype()));
}

bool is_rounding(Op op) { return op >= Op::kFloor && op <= Op::kNearbyint; }

void check_lanes(int64_t lanes) {
  if (lanes < 1 || lanes > kMaxLanes) {
    fail(ErrorKind::kProgram, "a vector has 1 to {} lanes, not {}", kMaxLanes, lanes);
  }
}

}  // namespace

Expr constant(DType dtype, int64_t value) {
  if (dtype == kInt64 || dtype == kInt32) return index_constant(dtype, wrap(value, dtype));
  return from_scalar(dtype, is_number(dtype) ? convert({.i = value}, kInt64, dtype) : Scalar{});
}

Expr float_constant(DType dtype, double value) {
  return from_scalar(dtype, is_number(dtype) ? convert({.f = value}, kFloat64, dtype) : Scalar{});
}

Expr integer(int64_t value) {
  return index_constant(wrap(value, kInt32) == value ? kInt32 : kInt64, value);
}

Expr boolean(bool value) { return {kBool, IntImm{value ? 1 : 0}}; }

Expr string_constant(std::string value) { return {kHandle, StringImm{std::move(value)}}; }

Expr max_value(DType dtype) {
  const Scalar infinity{.f = std::numeric_limits<double>::infinity()};
  if (!dtype.is_float()) return float_constant(dtype, infinity.f);
  return from_scalar(dtype, apply(Op::kNextafter, dtype, std::vector{infinity, Scalar{.f = 0}}));
}

Expr min_value(DType dtype) {
  if (dtype.is_float()) return broadcast(-max_value(dtype.element()), dtype.lanes);
  return float_constant(dtype, dtype.is_bool() ? 0 : -std::numeric_limits<double>::infinity());
}

Expr cast(DType dtype, const Expr& value) {
  const DType from = value.dtype();
  if (from == dtype) return value;
  if (!is_number(from) || !is_number(dtype) || (from.is_vector() && from.lanes != dtype.lanes)) {
    fail(ErrorKind::kProgram, "cannot convert {} to {}", from.name(), dtype.name());
  }
  if (from.lanes != dtype.lanes) return broadcast(cast(dtype.element(), value), dtype.lanes);
  if (const auto scalar = as_scalar(value))
    return from_scalar(dtype, convert(*scalar, from, dtype));
  if (const auto* splat = value.as<Broadcast>()) return cast(dtype, splat->value);
  return {dtype, Cast{value}};
}

DType common_type(DType a, DType b) {
  if (a == b) return a;
  const int lanes = common_lanes(a, b);
  if (!is_number(a) || !is_number(b)) {
    fail(ErrorKind::kProgram, "{} and {} have no common type", a.name(), b.name());
  }
  if (a.is_float() && b.is_float() && a.bits == b.bits && a.code != b.code) {
    return kFloat32.with_lanes(lanes);
  }
  const auto rank = [](DType t) {
    return std::tuple(t.is_float(), !t.is_bool(), t.bits, t.is_unsigned());
  };
  return (rank(a) < rank(b) ? b : a).with_lanes(lanes);
}

Expr binary(BinaryOp op, Expr a, Expr b) {
  if (!a.dtype().is_index() || !b.dtype().is_index() || is_logical(op))
    check_operands(op, a.dtype(), b.dtype());
  const DType dtype = common_type(a.dtype(), b.dtype());
  if (a.dtype() != dtype) a = cast(dtype, a);
  if (b.dtype() != dtype) b = cast(dtype, b);
  if (as_scalar(a) || as_scalar(b)) {
    if (Expr folded = fold_constants(op, a, b)) return folded;
    if (Expr folded = fold_identity(op, a, b)) return folded;
  }
  return {is_comparison(op) ? kBool.with_lanes(dtype.lanes) : dtype,
          Binary{op, std::move(a), std::move(b)}};
}

Expr literal_like(const Expr& other, int64_t value) {
  const DType dtype = other.dtype().element();
  if (dtype.is_index()) return dtype == kInt64 ? index_constant(kInt64, value) : integer(value);
  const bool fits = dtype.is_float() || (dtype.is_integer() && wrap(value, dtype) == value &&
                                         (dtype.is_signed() || value >= 0));
  return fits ? constant(dtype, value) : integer(value);
}

Expr operator-(const Expr& a) {
  if (a.dtype().is_unsigned() || a.dtype().is_bool()) return 0 - a;
  return a * -1;
}

Expr ceildiv(const Expr& a, const Expr& b) { return floordiv(a + (b - 1), b); }

Expr logical_and(const Expr& a, const Expr& b) {
  if (!a || !b) return a ? a : b;
  return binary(BinaryOp::kAnd, a, b);
}

Expr logical_or(const Expr& a, const Expr& b) { return binary(BinaryOp::kOr, a, b); }

Expr logical_not(const Expr& a) {
  check_condition(a);
  if (const auto value = as_int(a)) return boolean(*value == 0);
  return {a.dtype(), Not{a}};
}

std::vector<Expr> conjuncts(const Expr& condition) {
  std::vector<Expr> found;
  std::vector<Expr> pending;
  if (condition) pending.push_back(condition);
  while (!pending.empty()) {
    const Expr next = std::move(pending.back());
    pending.pop_back();
    // Python's `&` of two plain tests means the same.
    const bool is_test = next.dtype() == kBool && !next.reads_memory();
    const Binary* bits = is_test ? as_binary(next, BinaryOp::kBitAnd) : nullptr;
    if (const Binary* both = bits ? bits : as_binary(next, BinaryOp::kAnd)) {
      pending.insert(pending.end(), {both->b, both->a});
    } else if (!is_int(next, 1)) {
      found.push_back(next);
    }
  }
  return found;
}

Expr conjunction(const std::vector<Expr>& conditions) {
  Expr all;
  for (const Expr& condition : conditions) all = logical_and(all, condition);
  return all;
}

Expr select(const Expr& condition, const Expr& true_value, const Expr& false_value) {
  const DType dtype = selection_type(condition, true_value, false_value);
  if (const auto taken = as_int(condition);
      taken && !true_value.has_effects() && !false_value.has_effects()) {
    return cast(dtype, *taken != 0 ? true_value : false_value);
  }
  return {dtype, Select{condition, cast(dtype, true_value), cast(dtype, false_value)}};
}

Expr if_then_else(const Expr& condition, const Expr& true_value, const Expr& false_value,
                  Span span) {
  const DType dtype = selection_type(condition, true_value, false_value);
  if (const auto taken = as_int(condition))
    return cast(dtype, *taken != 0 ? true_value : false_value);
  return {dtype, Call{.op = Op::kIfThenElse,
                      .args = {condition, cast(dtype, true_value), cast(dtype, false_value)},
                      .span = std::move(span)}};
}

Expr ramp(const Expr& base, const Expr& stride, int lanes) {
  check_lanes(lanes);
  const DType dtype = common_type(base.dtype(), stride.dtype());
  if (!dtype.is_integer() || dtype.is_vector()) {
    fail(ErrorKind::kProgram, "a ramp is made of scalar integers, not {}", dtype.name());
  }
  if (lanes == 1) return cast(dtype, base);
  return {dtype.with_lanes(lanes), Ramp{cast(dtype, base), cast(dtype, stride)}};
}

Expr broadcast(const Expr& value, int lanes) {
  check_lanes(lanes);
  if (value.dtype().lanes == lanes) return value;
  if (value.dtype().is_vector() || !is_number(value.dtype())) {
    fail(ErrorKind::kProgram, "cannot broadcast {} to {} lanes", value.dtype().name(), lanes);
  }
  return {value.dtype().with_lanes(lanes), Broadcast{value}};
}

Expr shuffle(std::vector<Expr> vectors, std::vector<int64_t> indices) {
  check_lanes(std::ssize(indices));
  int64_t lanes = 0;
  for (const Expr& vector : vectors) {
    if (vector.dtype().element() != vectors[0].dtype().element()) {
      fail(ErrorKind::kProgram, "cannot shuffle {} with {}", vectors[0].dtype().name(),
           vector.dtype().name());
    }
    lanes += vector.dtype().lanes;
  }
  for (const int64_t index : indices) {
    if (index < 0 || index >= lanes) {
      fail(ErrorKind::kProgram, "cannot pick lane {} out of {} lanes", index, lanes);
    }
  }
  const DType dtype = vectors[0].dtype().with_lanes(static_cast<int>(indices.size()));
  return {dtype, Shuffle{std::move(vectors), std::move(indices)}};
}

Expr call(Op op, std::vector<Expr> args, Span span) {
  const OpInfo& about = info(op);
  TW_ASSERT(about.op_class <= OpClass::kBits);
  if (std::ssize(args) != about.arity) {
    fail_at(span, ErrorKind::kProgram, "`{}` takes {} argument{}, not {}", about.name, about.arity,
            about.arity == 1 ? "" : "s", args.size());
  }
  DType dtype = args[0].dtype();
  for (const Expr& arg : args) dtype = common_type(dtype, arg.dtype());
  if (op == Op::kBitNot && dtype.is_bool()) return logical_not(args[0]);
  if (about.op_class == OpClass::kBits ? !dtype.is_integer() : !is_number(dtype)) {
    fail_at(span, ErrorKind::kProgram, "`{}` does not apply to {}", about.name, dtype.name());
  }
  if (about.op_class != OpClass::kBits && !dtype.is_float()) {
    const Expr& x = args[0];
    if (is_rounding(op) || (op == Op::kAbs && !dtype.is_signed())) return x;
    if (op == Op::kAbs) return select(ge(x, 0), x, -x);
    dtype = kFloat32.with_lanes(dtype.lanes);
  }
  for (Expr& arg : args) arg = cast(dtype, arg);
  const DType result = about.op_class == OpClass::kTest ? kBool.with_lanes(dtype.lanes) : dtype;
  // Only what is exact folds, so that a constant and a run-time value always agree.
  const bool is_exact = about.op_class != OpClass::kMaths || is_rounding(op) || op == Op::kAbs;
  if (const auto value = as_scalar(args[0]); value && is_exact) {
    return from_scalar(result, apply(op, dtype, {&*value, 1}));
  }
  return {result, Call{.op = op, .args = std::move(args), .span = std::move(span)}};
}

Expr reinterpret(DType dtype, const Expr& value, Span span) {
  if (value.dtype() == dtype) return value;
  return {dtype, Call{.op = Op::kReinterpret, .args = {value}, .span = std::move(span)}};
}

}  // namespace tilewright
