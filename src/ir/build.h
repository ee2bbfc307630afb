// Makes nodes the way a user writes them: operands are promoted to one type, constants fold, and a
// type that makes no sense throws a kProgram error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright {

/// A constant of any numeric type, wrapped or rounded into it, and broadcast if it is a vector.
Expr constant(DType dtype, int64_t value);
Expr float_constant(DType dtype, double value);
/// An int32, or an int64 if the value needs one.
Expr integer(int64_t value);
Expr boolean(bool value);
Expr string_constant(std::string value);
/// The least and greatest finite values of a type.
Expr min_value(DType dtype);
Expr max_value(DType dtype);

/// The value of a scalar integer or bool constant.
inline std::optional<int64_t> as_int(const Expr& expr) {
  const auto* imm = expr.as<IntImm>();
  return imm ? std::optional(imm->value) : std::nullopt;
}
inline bool is_int(const Expr& expr, int64_t value) { return as_int(expr) == value; }
/// Whether `expr` is a scalar constant of any type that equals 0.
inline bool is_zero(const Expr& expr) {
  return is_int(expr, 0) || (expr.as<FloatImm>() && expr.as<FloatImm>()->value == 0);
}
/// The fields of `expr` if it applies `op`, else null.
inline const Binary* as_binary(const Expr& expr, BinaryOp op) {
  const auto* binary = expr.as<Binary>();
  return binary && binary->op == op ? binary : nullptr;
}
inline const Call* as_call(const Expr& expr, Op op) {
  const auto* call = expr.as<Call>();
  return call && call->op == op ? call : nullptr;
}

/// Converts `value`, and broadcasts a scalar to a vector type.
Expr cast(DType dtype, const Expr& value);
/// The type in which two operands meet: float over integer, then the wider, then the unsigned.
DType common_type(DType a, DType b);

Expr binary(BinaryOp op, Expr a, Expr b);
/// A plain number takes the other operand's type where it fits.
Expr literal_like(const Expr& other, int64_t value);

#define TW_BINARY_BUILDER(function, op)                                                      \
  inline Expr function(const Expr& a, const Expr& b) { return binary(BinaryOp::op, a, b); }  \
  inline Expr function(const Expr& a, int64_t b) { return function(a, literal_like(a, b)); } \
  inline Expr function(int64_t a, const Expr& b) { return function(literal_like(b, a), b); }
TW_BINARY_BUILDER(operator+, kAdd)
TW_BINARY_BUILDER(operator-, kSub)
TW_BINARY_BUILDER(operator*, kMul)
TW_BINARY_BUILDER(operator/, kDiv)
TW_BINARY_BUILDER(floordiv, kFloorDiv)
TW_BINARY_BUILDER(floormod, kFloorMod)
TW_BINARY_BUILDER(minimum, kMin)
TW_BINARY_BUILDER(maximum, kMax)
TW_BINARY_BUILDER(eq, kEq)
TW_BINARY_BUILDER(ne, kNe)
TW_BINARY_BUILDER(lt, kLt)
TW_BINARY_BUILDER(le, kLe)
TW_BINARY_BUILDER(gt, kGt)
TW_BINARY_BUILDER(ge, kGe)
#undef TW_BINARY_BUILDER

Expr operator-(const Expr& a);
/// For a positive `b`.
Expr ceildiv(const Expr& a, const Expr& b);

/// A null operand of `logical_and` counts as true, so that optional predicates combine.
Expr logical_and(const Expr& a, const Expr& b);
Expr logical_or(const Expr& a, const Expr& b);
Expr logical_not(const Expr& a);
/// The operands of a tree of `and`, in order. Null and true have none.
std::vector<Expr> conjuncts(const Expr& condition);
/// The `and` of them all, or null if there are none.
Expr conjunction(const std::vector<Expr>& conditions);

Expr select(const Expr& condition, const Expr& true_value, const Expr& false_value);
Expr if_then_else(const Expr& condition, const Expr& true_value, const Expr& false_value,
                  Span span = {});
Expr ramp(const Expr& base, const Expr& stride, int lanes);
Expr broadcast(const Expr& value, int lanes);
Expr shuffle(std::vector<Expr> vectors, std::vector<int64_t> indices);
/// Calls an operation of class kMaths, kTest or kBits. Maths on integers is done in float32, except
/// that rounding leaves them alone and kAbs keeps their type.
Expr call(Op op, std::vector<Expr> args, Span span = {});
Expr reinterpret(DType dtype, const Expr& value, Span span = {});

/// A compact buffer with storage of its own.
Buffer make_buffer(std::string name, DType dtype, std::vector<Expr> shape,
                   std::string scope = "global");
/// The distance between neighbours on each axis, in elements, whether declared or compact.
std::vector<Expr> strides_of(const Buffer& buffer);
/// The element that `indices` names, counted from `buffer->data`.
Expr flat_index(const Buffer& buffer, const std::vector<Expr>& indices);
/// The number of elements, if every extent is a constant.
std::optional<int64_t> constant_size(const Buffer& buffer);
BufferRegion whole_region(const Buffer& buffer);
/// The range from 0.
Range range(const Expr& extent);

Expr load(const Buffer& buffer, std::vector<Expr> indices, Expr predicate = {}, Span span = {});
/// Casts `value` to the buffer's type.
Stmt store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value, Expr predicate = {},
           Span span = {});

/// Flattens nested sequences, and drops statements that are null or empty.
Stmt seq(std::vector<Stmt> stmts);
inline Stmt no_op() { return Seq{}; }
bool is_no_op(const Stmt& stmt);
/// The statements of a sequence, or `stmt` alone.
std::vector<Stmt> statements(const Stmt& stmt);
/// A loop from 0.
Stmt loop(const Var& var, const Expr& extent, Stmt body, LoopKind kind = LoopKind::kSerial);
/// Runs `body` where `condition` holds. A null condition always holds.
Stmt guarded(const Expr& condition, Stmt body);

}  // namespace tilewright
