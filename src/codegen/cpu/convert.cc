// Conversions between types, and the 16-bit floats.
#include "tilewright/codegen/cpu/emitter.h"

namespace tilewright::cpu {
namespace {

/// The bits of float16's special values, and of the float32s that mark its ranges.
constexpr uint32_t kHalfSign = 0x8000;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kHalfNan = 0x7e00;
constexpr uint32_t kInfinity = 0x7f800000;
constexpr uint32_t kLeastOverflow = (127 + 16) << 23;
constexpr uint32_t kLeastNormal = (127 - 14) << 23;
constexpr uint32_t kExponentGap = (127 - 15) << 23;
constexpr int kDroppedBits = 13;

bool converts_halves(const Target& target) { return target.is_arm() || target.has_feature("f16c"); }

}  // namespace

/// A float of any type, as a float32 or float64.
Emitter::Value* Emitter::widen(Value* value, DType dtype) {
  if (dtype.bits > 16) return value;
  llvm::Type* single = type_of(kFloat32.with_lanes(dtype.lanes));
  llvm::Type* word = type_of(kUInt32.with_lanes(dtype.lanes));
  if (dtype.code == TypeCode::kBFloat) {
    return builder_.CreateBitCast(builder_.CreateShl(builder_.CreateZExt(value, word), 16), single);
  }
  if (converts_halves(target_)) {
    return builder_.CreateFPExt(
        builder_.CreateBitCast(value, single->getWithNewType(builder_.getHalfTy())), single);
  }
  // Moved into place, the bits are the value times 2^-112, denormals included.
  Value* bits = builder_.CreateZExt(value, word);
  Value* magnitude = builder_.CreateAnd(bits, kHalfSign - 1);
  Value* moved = builder_.CreateShl(magnitude, kDroppedBits);
  Value* finite = builder_.CreateFMul(builder_.CreateBitCast(moved, single),
                                      llvm::ConstantFP::get(single, 0x1p112));
  Value* result = builder_.CreateSelect(
      builder_.CreateICmpULT(magnitude, llvm::ConstantInt::get(word, kHalfInfinity)),
      builder_.CreateBitCast(finite, word), builder_.CreateOr(moved, kInfinity));
  return builder_.CreateBitCast(
      builder_.CreateOr(result, builder_.CreateShl(builder_.CreateAnd(bits, kHalfSign), 16)),
      single);
}

/// The inverse of `widen`, rounding to nearest with ties to even.
Emitter::Value* Emitter::narrow(Value* value, DType dtype) {
  if (dtype.bits > 16) return value;
  llvm::Type* single = value->getType();
  if (dtype.code == TypeCode::kFloat && converts_halves(target_)) {
    return builder_.CreateBitCast(
        builder_.CreateFPTrunc(value, single->getWithNewType(builder_.getHalfTy())),
        type_of(dtype));
  }
  llvm::Type* word = type_of(kUInt32.with_lanes(dtype.lanes));
  const auto number = [&](uint32_t bits) { return llvm::ConstantInt::get(word, bits); };
  const auto round_off = [&](Value* bits, int count) {
    Value* is_odd = builder_.CreateAnd(builder_.CreateLShr(bits, count), 1);
    return builder_.CreateLShr(
        builder_.CreateAdd(builder_.CreateAdd(bits, number((1 << (count - 1)) - 1)), is_odd),
        count);
  };
  Value* bits = builder_.CreateBitCast(value, word);
  Value* is_nan = builder_.CreateFCmpUNO(value, value);
  if (dtype.code == TypeCode::kBFloat) {
    return builder_.CreateTrunc(builder_.CreateSelect(is_nan, number(0x7fc0), round_off(bits, 16)),
                                type_of(dtype));
  }
  Value* magnitude = builder_.CreateAnd(bits, 0x7fffffff);
  // Adding a half leaves a denormal's steps in the lowest bits, rounded by the hardware.
  Value* half = llvm::ConstantFP::get(single, 0.5);
  Value* denormal = builder_.CreateSub(
      builder_.CreateBitCast(builder_.CreateFAdd(builder_.CreateBitCast(magnitude, single), half),
                             word),
      builder_.CreateBitCast(half, word));
  Value* result = builder_.CreateSelect(
      builder_.CreateICmpULT(magnitude, number(kLeastNormal)), denormal,
      round_off(builder_.CreateSub(magnitude, number(kExponentGap)), kDroppedBits));
  result = builder_.CreateSelect(builder_.CreateICmpULT(magnitude, number(kLeastOverflow)), result,
                                 number(kHalfInfinity));
  result = builder_.CreateSelect(is_nan, number(kHalfNan), result);
  return builder_.CreateTrunc(
      builder_.CreateOr(result, builder_.CreateAnd(builder_.CreateLShr(bits, 16), kHalfSign)),
      type_of(dtype));
}

Emitter::Value* Emitter::convert(Value* value, DType from, DType to) {
  if (from == to) return value;
  llvm::Type* type = type_of(to);
  if (!from.is_float()) {
    if (to.is_bool()) return builder_.CreateIsNotNull(value);
    if (!to.is_float()) return builder_.CreateIntCast(value, type, from.is_signed());
    // The integer must reach a 16-bit float through a type that holds it exactly.
    const DType via =
        to.bits > 16 ? to : (from.bits <= 16 ? kFloat32 : kFloat64).with_lanes(to.lanes);
    return convert(from.is_signed() ? builder_.CreateSIToFP(value, type_of(via))
                                    : builder_.CreateUIToFP(value, type_of(via)),
                   via, to);
  }
  value = widen(value, from);
  if (to.is_bool())
    return builder_.CreateFCmpUNE(value, llvm::Constant::getNullValue(value->getType()));
  if (!to.is_float()) {
    return builder_.CreateIntrinsic(
        to.is_signed() ? llvm::Intrinsic::fptosi_sat : llvm::Intrinsic::fptoui_sat,
        {type, value->getType()}, {value});
  }
  if (to.bits > 16) return builder_.CreateFPCast(value, type);
  if (from.bits < 64) return narrow(value, to);
  // Rounding twice is harmless if the first rounding goes to the odd neighbour.
  llvm::Type* word = type_of(kUInt32.with_lanes(to.lanes));
  Value* nearest = builder_.CreateFPTrunc(value, type_of(kFloat32.with_lanes(to.lanes)));
  Value* back = builder_.CreateFPExt(nearest, value->getType());
  Value* overshot =
      builder_.CreateFCmpOGT(emit_maths(Op::kAbs, {back}), emit_maths(Op::kAbs, {value}));
  Value* bits = builder_.CreateSub(builder_.CreateBitCast(nearest, word),
                                   builder_.CreateZExt(overshot, word));
  bits = builder_.CreateOr(bits, builder_.CreateZExt(builder_.CreateFCmpONE(back, value), word));
  return narrow(builder_.CreateBitCast(bits, nearest->getType()), to);
}

}  // namespace tilewright::cpu
