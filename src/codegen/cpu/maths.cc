// The polynomials are minimax fits of the relative error, each good to a sixth of an ULP. Their
// coefficients are listed from the lowest power up.
#include "tilewright/codegen/cpu/maths.h"

#include <limits>
#include <numbers>

#include <llvm/IR/IntrinsicsX86.h>

namespace tilewright::cpu {
namespace {

using llvm::Value;

constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
/// ln 2 in two parts. The first is short, so that a small multiple of it is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

class Maths {
 public:
  Maths(llvm::IRBuilder<>& builder, const Target& target, llvm::Type* type)
      : b_(builder),
        target_(target),
        type_(type),
        word_(type->getWithNewType(builder.getInt32Ty())) {}

  Value* exp(Value* x) {
    // Past these the result is 0 or infinite.
    x = at_most(at_least(x, -104), 89);
    // A float32 this large has no fraction, so adding it rounds to an integer.
    Value* rounder = number(0x1.8p23);
    Value* shifted = madd(x, number(std::numbers::log2e), rounder);
    Value* n = b_.CreateFSub(shifted, rounder);
    Value* r = madd(n, number(-kLn2Low), madd(n, number(-kLn2High), x));
    Value* e =
        polynomial(r, {1, 1, 0.49999994, 0.166665167, 0.0416682847, 0.00836925022, 0.00138204684});
    if (target_.vector_bits == 512 && type_->getPrimitiveSizeInBits() == 512) {
      constexpr int kCurrentRounding = 4;
      return b_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
                                {e, n, e, b_.getInt16(0xffff), b_.getInt32(kCurrentRounding)});
    }
    // In two steps, since 2^n itself may not be a float32.
    Value* power = b_.CreateSub(bits(shifted), bits(rounder));
    Value* half = b_.CreateAShr(power, 1);
    return b_.CreateFMul(b_.CreateFMul(e, two_to(half)), two_to(b_.CreateSub(power, half)));
  }

  Value* log(Value* x) {
    Value* is_denormal = b_.CreateFCmpOLT(x, number(std::numeric_limits<float>::min()));
    Value* normal = bits(b_.CreateSelect(is_denormal, b_.CreateFMul(x, number(0x1p23)), x));
    // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    Value* power =
        b_.CreateAShr(b_.CreateSub(normal, bits(number(std::numbers::sqrt2 / 2))), kFractionBits);
    Value* f = b_.CreateFSub(
        b_.CreateBitCast(b_.CreateSub(normal, b_.CreateShl(power, kFractionBits)), type_),
        number(1));
    Value* n = b_.CreateFSub(b_.CreateSIToFP(power, type_),
                             b_.CreateSelect(is_denormal, number(kFractionBits), number(0)));
    Value* tail = polynomial(f, {-0.499999881, 0.333333254, -0.250016004, 0.20002, -0.166087627,
                                 0.14181219, -0.132446885, 0.129084989, -0.0762286186});
    Value* small = madd(b_.CreateFMul(f, f), tail, b_.CreateFMul(n, number(kLn2Low)));
    Value* result = madd(n, number(kLn2High), b_.CreateFAdd(f, small));
    Value* infinity = llvm::ConstantFP::getInfinity(type_);
    result = b_.CreateSelect(b_.CreateFCmpOEQ(x, infinity), x, result);
    result = b_.CreateSelect(b_.CreateFCmpOEQ(x, number(0)), b_.CreateFNeg(infinity), result);
    return b_.CreateSelect(b_.CreateFCmpULT(x, number(0)), llvm::ConstantFP::getNaN(type_), result);
  }

  Value* tanh(Value* x) {
    Value* a = magnitude(x);
    Value* square = b_.CreateFMul(a, a);
    Value* tail = polynomial(
        square, {-0.333332807, 0.133314088, -0.0537369177, 0.0206298362, -0.00569446804});
    Value* near = madd(b_.CreateFMul(square, tail), a, a);
    Value* far = b_.CreateFSub(
        number(1), b_.CreateFDiv(number(2), b_.CreateFAdd(exp(b_.CreateFAdd(a, a)), number(1))));
    return b_.CreateCopySign(b_.CreateSelect(b_.CreateFCmpOLT(a, number(0.625)), near, far), x);
  }

  Value* erf(Value* x) {
    Value* a = at_most(magnitude(x), 4);
    Value* near =
        madd(polynomial(b_.CreateFMul(a, a), {0.128379166, -0.37612626, 0.112835787, -0.0268533472,
                                              0.0051871622, -0.00079978531, 7.80690316e-05}),
             a, a);
    // The logarithm of 1 - erf.
    Value* gap = polynomial(b_.CreateFSub(a, number(1)),
                            {-1.84960556, -2.63896275, -0.843173623, -0.0412519723, 0.00942699891,
                             -0.00145654264, 8.23632436e-05});
    Value* far = b_.CreateFSub(number(1), exp(gap));
    return b_.CreateCopySign(b_.CreateSelect(b_.CreateFCmpOLT(a, number(1)), near, far), x);
  }

 private:
  Value* number(double value) { return llvm::ConstantFP::get(type_, value); }
  Value* bits(Value* x) { return b_.CreateBitCast(x, word_); }
  Value* magnitude(Value* x) { return b_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Value* madd(Value* x, Value* y, Value* z) {
    return b_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {type_}, {x, y, z});
  }

  // These keep a NaN, and are one instruction each.
  Value* at_least(Value* x, double least) {
    return b_.CreateSelect(b_.CreateFCmpOGT(number(least), x), number(least), x);
  }
  Value* at_most(Value* x, double most) {
    return b_.CreateSelect(b_.CreateFCmpOLT(number(most), x), number(most), x);
  }

  Value* two_to(Value* power) {
    return b_.CreateBitCast(
        b_.CreateShl(b_.CreateAdd(power, llvm::ConstantInt::get(word_, kExponentBias)),
                     kFractionBits),
        type_);
  }

  Value* polynomial(Value* x, llvm::ArrayRef<double> coefficients) {
    Value* sum = number(coefficients.back());
    for (const double coefficient : llvm::reverse(coefficients.drop_back()))
      sum = madd(sum, x, number(coefficient));
    return sum;
  }

  llvm::IRBuilder<>& b_;
  const Target& target_;
  llvm::Type* type_;
  llvm::Type* word_;
};

}  // namespace

Value* inline_maths(llvm::IRBuilder<>& builder, const Target& target, Op op, Value* x) {
  Maths maths(builder, target, x->getType());
  switch (op) {
    case Op::kExp: return maths.exp(x);
    case Op::kLog: return maths.log(x);
    case Op::kTanh: return maths.tanh(x);
    case Op::kErf: return maths.erf(x);
    default: return nullptr;
  }
}

}  // namespace tilewright::cpu
