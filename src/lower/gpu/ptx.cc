#include "tilewright/lower/gpu/ptx.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/format.h>

#include "tilewright/ir/build.h"

namespace tilewright::gpu {
namespace {

constexpr int kAllBits = 63;

/// How many of the low bits of an integer are surely 0.
int trailing_zeros(const Expr& expr) {
  if (const auto value = as_int(expr))
    return std::min(std::countr_zero(static_cast<uint64_t>(*value)), kAllBits);
  if (const auto* conversion = expr.as<Cast>())
    return conversion->value.dtype().is_integer() ? trailing_zeros(conversion->value) : 0;
  if (const auto* choice = expr.as<Select>())
    return std::min(trailing_zeros(choice->true_value), trailing_zeros(choice->false_value));
  const auto* node = expr.as<Binary>();
  if (!node) return 0;
  using enum BinaryOp;
  switch (node->op) {
    case kMul: return std::min(trailing_zeros(node->a) + trailing_zeros(node->b), kAllBits);
    case kAdd:
    case kSub:
    case kMod:
    case kFloorMod:
    case kMin:
    case kMax:
    case kBitOr:
    case kBitXor: return std::min(trailing_zeros(node->a), trailing_zeros(node->b));
    default: return 0;
  }
}

const std::string& text_of(const Expr& expr) { return expr.as<StringImm>()->value; }

}  // namespace

Expr pointer(const Buffer& buffer, const Expr& offset, Use use, int64_t count) {
  return {kHandle, Call{Op::kAccessPtr,
                        {constant(buffer->dtype, 0), buffer->data, cast(kInt64, offset),
                         integer(count), integer(static_cast<int64_t>(use))}}};
}

Operand shared_address(const Buffer& buffer, const Expr& offset, Use use) {
  return {Operand::Kind::kShared, pointer(buffer, offset, use)};
}

Operand registers(const Buffer& buffer, const Expr& offset, int64_t count, Use use) {
  return {Operand::Kind::kRegisters, pointer(buffer, offset, use, count)};
}

Expr instruction(DType result, std::string name, std::string text, std::vector<Operand> operands) {
  std::string kinds;
  for (const Operand& operand : operands) kinds += static_cast<char>(operand.kind);
  std::vector<Expr> args{string_constant(std::move(name)), string_constant(std::move(text)),
                         string_constant(std::move(kinds))};
  for (Operand& operand : operands) args.push_back(std::move(operand.expr));
  return intrinsic(result, kInstruction, std::move(args));
}

Stmt instruction(std::string name, std::string text, std::vector<Operand> operands) {
  return Evaluate{instruction(kVoid, std::move(name), std::move(text), std::move(operands))};
}

Instruction as_instruction(const Call& call) {
  const std::vector<Expr>& args = call.args;
  const auto is_text = [](const Expr& arg) { return arg.as<StringImm>() != nullptr; };
  if (args.size() < 3 || !std::all_of(args.begin(), args.begin() + 3, is_text) ||
      text_of(args[2]).size() != args.size() - 3) {
    fail_at(call.span, ErrorKind::kProgram, "`ptx` takes a name, a text, kinds and operands");
  }
  Instruction result{text_of(args[0]), text_of(args[1])};
  for (size_t i = 3; i < args.size(); ++i)
    result.operands.emplace_back(static_cast<Operand::Kind>(text_of(args[2])[i - 3]), args[i]);
  return result;
}

Expr intrinsic(DType dtype, std::string_view name, std::vector<Expr> args) {
  return {dtype, Call{Op::kIntrinsic, std::move(args), std::string(name)}};
}

const Call* as_intrinsic(const Expr& expr, std::string_view name) {
  const Call* call = as_call(expr, Op::kIntrinsic);
  return call && call->name == name ? call : nullptr;
}

Stmt barrier() {
  return Evaluate{intrinsic(kInt32, "tvm_storage_sync", {string_constant("shared")})};
}

Stmt warp_barrier() {
  return Evaluate{intrinsic(kInt32, "tvm_storage_sync", {string_constant("warp")})};
}

std::string ptx_type(DType dtype) {
  return fmt::format("{}{}",
                     dtype == kBFloat16  ? "bf"
                     : dtype.is_float()  ? "f"
                     : dtype.is_signed() ? "s"
                                         : "u",
                     dtype.bits);
}

bool is_cleared(const Expr& value) {
  const Expr& lane = value.as<Broadcast>() ? value.as<Broadcast>()->value : value;
  return is_zero(lane) && !(lane.as<FloatImm>() && std::signbit(lane.as<FloatImm>()->value));
}

int64_t access_width(const Expr& index, DType element, bool base_is_aligned) {
  const auto* line = index.as<Ramp>();
  if (!line || !is_int(line->stride, 1)) return 0;
  if (!base_is_aligned) return element.bytes();
  const int zeros = std::min(trailing_zeros(line->base), std::countr_zero(index.dtype().lanes));
  return std::min<int64_t>(element.bytes() << zeros, 16);
}

}  // namespace tilewright::gpu
