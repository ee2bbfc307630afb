// The float32 polynomials are minimax fits of the relative error, each good to a quarter of an ULP.
// The float64 ones are Taylor series. Coefficients are listed from the lowest power up.
#include "tilewright/codegen/cpu/maths.h"

#include <cmath>
#include <limits>
#include <numbers>

#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>

namespace tilewright::cpu {
namespace {

using llvm::Value;

using std::numbers::pi;

constexpr int kCurrentRounding = 4;
/// ln 2 in two parts. The first is short, so that a small multiple of it is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = -2.1219444005469058e-4;
/// How many terms make `exp` and `log` good to a float64's last place, and to 32 bits.
constexpr int kExpTerms = 14;
constexpr int kLogTerms = 10;
constexpr int kShortExpTerms = 9;
constexpr int kShortLogTerms = 5;

/// erf in 16 pieces, centred on the multiples of `kErfStep`. `[power][piece]` is a coefficient.
constexpr double kErfStep = 67.0 / 256;
using Pieces = std::array<std::array<float, 16>, 6>;

/// Interpolates each piece at its centre and near Chebyshev's points. The first is of erf(x) - x.
Pieces fit_erf() {
  Pieces table{};
  constexpr int kPoints = std::tuple_size_v<Pieces> - 1;
  for (int piece = 0; piece < 16; ++piece) {
    const double centre = piece * kErfStep;
    table[0][piece] = static_cast<float>(std::erf(centre));
    std::array<double, kPoints> at{};
    std::array<double, kPoints> slopes{};
    for (int i = 0; i < kPoints; ++i) {
      at[i] = kErfStep / 2 * std::cos(pi * (i + 0.5) / kPoints) + 1e-5;
      slopes[i] = (std::erf(centre + at[i]) - std::erf(centre)) / at[i];
    }
    // Newton's divided differences, and then their powers.
    for (int k = 1; k < kPoints; ++k) {
      for (int i = kPoints - 1; i >= k; --i)
        slopes[i] = (slopes[i] - slopes[i - 1]) / (at[i] - at[i - k]);
    }
    for (int k = kPoints - 2; k >= 0; --k) {
      for (int i = k; i < kPoints - 1; ++i) slopes[i] -= at[k] * slopes[i + 1];
    }
    if (piece == 0) slopes[0] -= 1;
    for (int i = 0; i < kPoints; ++i) table[i + 1][piece] = static_cast<float>(slopes[i]);
  }
  return table;
}

class Maths {
 public:
  Maths(llvm::IRBuilder<>& builder, const Target& target, llvm::Type* type)
      : b_(builder),
        target_(target),
        type_(type),
        word_(type->getWithNewType(builder.getIntNTy(type->getScalarSizeInBits()))),
        is_single_(type->getScalarType()->isFloatTy()),
        fraction_bits_(is_single_ ? 23 : 52) {}

  Value* exp(Value* x, int terms = kExpTerms) {
    // Past these the result is 0 or infinite.
    x = is_single_ ? at_most(at_least(x, -104), 89) : at_most(at_least(x, -746), 710);
    Value* shifted = madd(x, number(std::numbers::log2e), rounder());
    Value* n = b_.CreateFSub(shifted, rounder());
    Value* r = madd(n, number(-kLn2Low), madd(n, number(-kLn2High), x));
    return scaled(small_exp(r, terms), n, shifted);
  }

  Value* exp2(Value* x) {
    x = at_most(at_least(x, -151), 129);
    Value* shifted = b_.CreateFAdd(x, rounder());
    Value* n = b_.CreateFSub(shifted, rounder());
    return scaled(small_exp(b_.CreateFMul(b_.CreateFSub(x, n), number(std::numbers::ln2))), n,
                  shifted);
  }

  Value* log(Value* x, int terms = kLogTerms) {
    const auto [n, f] = exponent_and_rest(x);
    Value* small = madd(b_.CreateFMul(f, f), log_tail(f, terms), b_.CreateFMul(n, number(kLn2Low)));
    return with_log_edges(x, madd(n, number(kLn2High), b_.CreateFAdd(f, small)));
  }

  Value* log2(Value* x) {
    const auto [n, f] = exponent_and_rest(x);
    Value* natural = madd(b_.CreateFMul(f, f), log_tail(f), f);
    return with_log_edges(x, madd(natural, number(std::numbers::log2e), n));
  }

  Value* log1p(Value* x) {
    Value* sum = b_.CreateFAdd(x, number(1));
    // What the addition lost. It is NaN where the logarithm is infinite.
    Value* lost = b_.CreateFDiv(b_.CreateFSub(x, b_.CreateFSub(sum, number(1))), sum);
    lost = b_.CreateSelect(b_.CreateFCmpORD(lost, lost), lost, number(0));
    return b_.CreateCopySign(b_.CreateFAdd(log(sum), lost), x);
  }

  Value* pow(Value* x, Value* y) {
    if (y == number(2)) return b_.CreateFMul(x, x);
    if (y == number(3)) return b_.CreateFMul(b_.CreateFMul(x, x), x);
    Maths wide = widened();
    Value* a = magnitude(x);
    Value* power = b_.CreateFMul(wide.from(y), wide.log(wide.from(a), kShortLogTerms));
    // Nothing times infinity is what 1^inf and inf^0 come to. 1^NaN and NaN^0 are 1 as well.
    Value* is_one =
        b_.CreateOr(b_.CreateOr(b_.CreateFCmpOEQ(x, number(1)), b_.CreateFCmpOEQ(y, number(0))),
                    b_.CreateAnd(b_.CreateFCmpOEQ(a, number(1)), b_.CreateFCmpORD(y, y)));
    Value* result = b_.CreateSelect(is_one, number(1), from(wide.exp(power, kShortExpTerms)));
    Value* is_odd =
        b_.CreateAnd(is_whole(y), b_.CreateNot(is_whole(b_.CreateFMul(y, number(0.5)))));
    result = b_.CreateSelect(is_odd, b_.CreateCopySign(result, x), result);
    Value* is_complex =
        b_.CreateAnd(b_.CreateAnd(b_.CreateFCmpOLT(x, number(0)), b_.CreateFCmpONE(a, infinity())),
                     b_.CreateNot(is_whole(y)));
    return b_.CreateSelect(is_complex, llvm::ConstantFP::getNaN(type_), result);
  }

  /// The sine of `x` plus `half_turns` times pi.
  Value* sine(Value* x, double half_turns, llvm::function_ref<Value*()> exactly) {
    // With `kPiHigh`'s 33 bits, a multiple below `kReach` is exact in a float64.
    constexpr double kReach = 0x1p20;
    constexpr double kPiHigh = 0x1.921fb544p1;
    constexpr double kPiLow = 0x1.0b4611a626331p-33;
    Value* shifted = b_.CreateFAdd(madd(x, number(1 / pi), number(half_turns)), rounder());
    Maths wide = widened();
    Value* n = wide.from(b_.CreateFSub(b_.CreateFSub(shifted, rounder()), number(half_turns)));
    Value* r =
        from(wide.madd(n, wide.number(-kPiLow), wide.madd(n, wide.number(-kPiHigh), wide.from(x))));
    Value* square = b_.CreateFMul(r, r);
    Value* tail = polynomial(
        square, {-0.166666672, 0.00833332911, -0.000198406182, 2.75133175e-06, -2.36889903e-08});
    Value* near = madd(b_.CreateFMul(square, tail), r, r);
    Value* result =
        b_.CreateBitCast(b_.CreateXor(bits(near), b_.CreateShl(bits(shifted), 31)), type_);
    if (half_turns == 0) result = b_.CreateSelect(b_.CreateFCmpOEQ(x, number(0)), x, result);
    return rarely(b_.CreateFCmpOGT(magnitude(x), number(kReach)), exactly, result);
  }

  Value* atan2(Value* y, Value* x) {
    Value* across = magnitude(x);
    Value* up = magnitude(y);
    Value* is_steep = b_.CreateFCmpOGT(up, across);
    Value* t =
        b_.CreateFDiv(b_.CreateSelect(is_steep, across, up), b_.CreateSelect(is_steep, up, across));
    t = b_.CreateSelect(b_.CreateFCmpOEQ(up, across),
                        b_.CreateSelect(b_.CreateFCmpOEQ(up, number(0)), number(0), number(1)), t);
    Value* square = b_.CreateFMul(t, t);
    Value* tail =
        polynomial(square, {-0.333332986, 0.199985489, -0.142642424, 0.109521858, -0.0840345025,
                            0.0579575934, -0.0311778467, 0.010914606, -0.00179362181});
    Value* angle = madd(b_.CreateFMul(square, tail), t, t);
    angle = b_.CreateSelect(is_steep, b_.CreateFSub(number(pi / 2), angle), angle);
    angle = b_.CreateSelect(b_.CreateIsNeg(bits(x)), b_.CreateFSub(number(pi), angle), angle);
    return b_.CreateCopySign(angle, y);
  }

  Value* hypot(Value* x, Value* y) {
    Maths wide = widened();
    Value* squares =
        wide.madd(wide.from(x), wide.from(x), b_.CreateFMul(wide.from(y), wide.from(y)));
    Value* is_infinite = b_.CreateOr(b_.CreateFCmpOEQ(magnitude(x), infinity()),
                                     b_.CreateFCmpOEQ(magnitude(y), infinity()));
    return b_.CreateSelect(is_infinite, infinity(),
                           from(b_.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, squares)));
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
    if (is_avx512()) return b_.CreateCopySign(erf_by_pieces(a), x);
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

  Value* number(double value) { return llvm::ConstantFP::get(type_, value); }

 private:
  bool is_avx512() const {
    return is_single_ && target_.has_feature("avx512f") && type_->getPrimitiveSizeInBits() == 512;
  }
  Maths widened() { return {b_, target_, type_->getWithNewType(b_.getDoubleTy())}; }
  Value* from(Value* x) { return b_.CreateFPCast(x, type_); }
  Value* infinity() { return llvm::ConstantFP::getInfinity(type_); }
  /// A number this large has no fraction, so adding it rounds to an integer, held in the low bits.
  Value* rounder() { return number(std::ldexp(1.5, fraction_bits_)); }
  Value* is_whole(Value* x) {
    return b_.CreateFCmpOEQ(b_.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, x), x);
  }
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
    return b_.CreateBitCast(b_.CreateAdd(b_.CreateShl(power, fraction_bits_), bits(number(1))),
                            type_);
  }

  /// For `r` within ln 2 / 2 of 0.
  Value* small_exp(Value* r, int terms = kExpTerms) {
    if (is_single_) {
      return polynomial(
          r, {1, 1, 0.49999994, 0.166665167, 0.0416682847, 0.00836925022, 0.00138204684});
    }
    std::vector<double> series{1};
    for (int power = 1; power < terms; ++power) series.push_back(series.back() / power);
    return polynomial(r, series);
  }

  /// `x` times 2^n. `shifted` is `n` plus the rounder.
  Value* scaled(Value* x, Value* n, Value* shifted) {
    if (is_avx512()) {
      return b_.CreateIntrinsic(llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
                                {x, n, x, b_.getInt16(0xffff), b_.getInt32(kCurrentRounding)});
    }
    // In two steps, since 2^n itself may be out of range.
    Value* power = b_.CreateSub(bits(shifted), bits(rounder()));
    Value* half = b_.CreateAShr(power, 1);
    return b_.CreateFMul(b_.CreateFMul(x, two_to(half)), two_to(b_.CreateSub(power, half)));
  }

  /// n and f, where x = 2^n * (1 + f) and 1 + f is between the square roots of 1/2 and 2.
  std::pair<Value*, Value*> exponent_and_rest(Value* x) {
    Value* is_denormal = b_.CreateFCmpOLT(x, number(is_single_ ? 0x1p-126 : 0x1p-1022));
    Value* normal = bits(
        b_.CreateSelect(is_denormal, b_.CreateFMul(x, number(std::ldexp(1, fraction_bits_))), x));
    Value* power =
        b_.CreateAShr(b_.CreateSub(normal, bits(number(std::numbers::sqrt2 / 2))), fraction_bits_);
    Value* rest =
        b_.CreateBitCast(b_.CreateSub(normal, b_.CreateShl(power, fraction_bits_)), type_);
    Value* shifted = b_.CreateBitCast(b_.CreateAdd(power, bits(rounder())), type_);
    Value* excess =
        b_.CreateSelect(is_denormal, b_.CreateFAdd(rounder(), number(fraction_bits_)), rounder());
    return {b_.CreateFSub(shifted, excess), b_.CreateFSub(rest, number(1))};
  }

  /// (log(1 + f) - f) / f^2.
  Value* log_tail(Value* f, int terms = kLogTerms) {
    if (is_single_) {
      return polynomial(f, {-0.499999881, 0.333333254, -0.250016004, 0.20002, -0.166087627,
                            0.14181219, -0.132446885, 0.129084989, -0.0762286186});
    }
    // With q = 1 / (2 + f) and s = fq, the logarithm is 2 atanh(s), and 2s is f - f^2 q.
    Value* q = b_.CreateFDiv(number(1), b_.CreateFAdd(f, number(2)));
    Value* s = b_.CreateFMul(f, q);
    std::vector<double> series;
    for (int term = 1; term <= terms; ++term) series.push_back(2.0 / (2 * term + 1));
    Value* rest = b_.CreateFMul(b_.CreateFMul(s, q), polynomial(b_.CreateFMul(s, s), series));
    return madd(rest, q, b_.CreateFNeg(q));
  }

  Value* with_log_edges(Value* x, Value* result) {
    result = b_.CreateSelect(b_.CreateFCmpOEQ(x, infinity()), x, result);
    result = b_.CreateSelect(b_.CreateFCmpOEQ(x, number(0)), b_.CreateFNeg(infinity()), result);
    return b_.CreateSelect(b_.CreateFCmpULT(x, number(0)), llvm::ConstantFP::getNaN(type_), result);
  }

  /// Each coefficient is looked up in a register, by one instruction.
  Value* erf_by_pieces(Value* a) {
    static const Pieces kTable = fit_erf();
    Value* shifted = madd(a, number(1 / kErfStep), rounder());
    Value* n = b_.CreateFSub(shifted, rounder());
    Value* r = madd(n, number(-kErfStep), a);
    Value* sum = nullptr;
    for (const auto& row : llvm::reverse(kTable)) {
      Value* coefficient = b_.CreateIntrinsic(
          llvm::Intrinsic::x86_avx512_permvar_sf_512,
          {llvm::ConstantDataVector::get(b_.getContext(), llvm::ArrayRef<float>(row)),
           bits(shifted)});
      if (&row == kTable.data())
        coefficient = b_.CreateSelect(b_.CreateFCmpOEQ(n, number(0)), a, coefficient);
      sum = sum ? madd(sum, r, coefficient) : coefficient;
    }
    return sum;
  }

  /// `usual`, but with `other` in the lanes where `mask` holds. That is computed only if one does.
  Value* rarely(Value* mask, llvm::function_ref<Value*()> other, Value* usual) {
    llvm::BasicBlock* start = b_.GetInsertBlock();
    auto* slow = llvm::BasicBlock::Create(b_.getContext(), "slow", start->getParent());
    auto* join = llvm::BasicBlock::Create(b_.getContext(), "join", start->getParent());
    b_.CreateCondBr(type_->isVectorTy() ? b_.CreateOrReduce(mask) : mask, slow, join,
                    llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights());
    b_.SetInsertPoint(slow);
    Value* mixed = b_.CreateSelect(mask, other(), usual);
    b_.CreateBr(join);
    b_.SetInsertPoint(join);
    llvm::PHINode* result = b_.CreatePHI(type_, 2);
    result->addIncoming(usual, start);
    result->addIncoming(mixed, slow);
    return result;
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
  bool is_single_;
  int fraction_bits_;
};

}  // namespace

Value* inline_maths(llvm::IRBuilder<>& builder, const Target& target, Op op,
                    llvm::ArrayRef<Value*> args, llvm::function_ref<Value*()> exactly) {
  Value* x = args[0];
  Maths maths(builder, target, x->getType());
  if (op == Op::kExp) return maths.exp(x);
  if (op == Op::kLog) return maths.log(x);
  if (op == Op::kLog1p) return maths.log1p(x);
  if (!x->getType()->getScalarType()->isFloatTy()) return nullptr;
  switch (op) {
    case Op::kExp2: return maths.exp2(x);
    case Op::kLog2: return maths.log2(x);
    case Op::kPow: return maths.pow(x, args[1]);
    case Op::kTanh: return maths.tanh(x);
    case Op::kErf: return maths.erf(x);
    case Op::kSin: return maths.sine(x, 0, exactly);
    case Op::kCos: return maths.sine(x, 0.5, exactly);
    case Op::kAtan: return maths.atan2(x, maths.number(1));
    case Op::kAtan2: return maths.atan2(x, args[1]);
    case Op::kHypot: return maths.hypot(x, args[1]);
    default: return nullptr;
  }
}

Value* extremum(llvm::IRBuilder<>& builder, const Target& target, bool is_max, Value* a, Value* b) {
  llvm::Type* type = a->getType();
  const auto is_fixed = [](const Value* value) { return llvm::isa<llvm::Constant>(value); };
  if (!target.has_feature("avx512dq") || type->getPrimitiveSizeInBits() != 512 || is_fixed(a) ||
      is_fixed(b))
    return is_max ? builder.CreateMaximum(a, b) : builder.CreateMinimum(a, b);
  // `vrange` orders zeros, but passes over a NaN. With a mask that is two instructions; LLVM's is
  // six.
  constexpr int kKeepSign = 4;
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(type)->getNumElements();
  return builder.CreateIntrinsic(
      lanes == 16 ? llvm::Intrinsic::x86_avx512_mask_range_ps_512
                  : llvm::Intrinsic::x86_avx512_mask_range_pd_512,
      {a, b, builder.getInt32(kKeepSign + (is_max ? 1 : 0)), llvm::ConstantFP::getNaN(type),
       builder.CreateBitCast(builder.CreateFCmpORD(a, b), builder.getIntNTy(lanes)),
       builder.getInt32(kCurrentRounding)});
}

}  // namespace tilewright::cpu
