// Floating-point arithmetic. An approximate instruction gives the rounded exact result.
#include <cfenv>
#include <cmath>

#include "tilewright/simulator/instructions/lanewise.h"

namespace tilewright::simulator {
namespace {

enum Operation {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kCopySign,
  kFma,
  kMad,
  kAbs,
  kNeg,
  kRcp,
  kSqrt,
  kRsqrt,
  kEx2,
  kLg2,
  kSin,
  kCos,
  kTanh,
};
constexpr std::string_view kNames[] = {"add", "sub", "mul", "div", "min", "max",  "copysign",
                                       "fma", "mad", "abs", "neg", "rcp", "sqrt", "rsqrt",
                                       "ex2", "lg2", "sin", "cos", "tanh"};

/// The flags in `count`. `mode` is the operation.
enum Flag { kPropagateNan = 1, kRelu = 2, kUpperHalf = 4 };

template <class Number>
Number extreme(I i, Number a, Number b) {
  if (std::isnan(a) || std::isnan(b)) {
    return (i.count & kPropagateNan) != 0 ? a + b : std::isnan(a) ? b : a;
  }
  const bool less = a < b || (a == b && std::signbit(a));
  return less == (i.mode == kMin) ? a : b;
}

template <class Number>
Number compute(I i, Number a, Number b, Number c) {
  const double wide = a;
  switch (i.mode) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kMin:
    case kMax: return extreme(i, a, b);
    case kFma:
    case kMad: return std::fma(a, b, c);
    case kRcp: return 1 / a;
    case kSqrt: return std::sqrt(a);
    case kRsqrt: return static_cast<Number>(1 / std::sqrt(wide));
    case kEx2: return static_cast<Number>(std::exp2(wide));
    case kLg2: return static_cast<Number>(std::log2(wide));
    case kSin: return static_cast<Number>(std::sin(wide));
    case kCos: return static_cast<Number>(std::cos(wide));
    default: return static_cast<Number>(std::tanh(wide));
  }
}

/// `a * b + c` for a product that is exact, rounded to odd, so that rounding it again is as if
/// once.
double sticky_fma(double a, double b, double c) {
  const double product = a * b, sum = product + c, part = sum - product;
  const double error = (product - (sum - part)) + (c - part);
  const bool is_settled = error == 0 || !std::isfinite(sum) || std::bit_cast<V>(sum) % 2 == 1;
  return is_settled ? sum : std::nextafter(sum, error * INFINITY);
}

/// One element. The 16-bit formats are computed in double, which rounds them as if once.
V element(I i, V a, V b, V c) {
  const Type type = i.type;
  if (i.flush) {
    for (V* bits : {&a, &b, &c}) *bits = flush_subnormal(*bits, type);
  }
  const V sign = type.top_bit();
  if (i.mode == kAbs) return a & (sign - 1);
  if (i.mode == kNeg) return type.extend(a ^ sign);
  if (i.mode == kCopySign) return (a & sign) | (b & (sign - 1));
  const V kept = (i.count & kUpperHalf) != 0 ? ~V{0} << 32 : ~V{0};
  double value = type.bits == 32
                     ? compute(i, as_float(a), as_float(b), as_float(c))
                     : compute(i, value_of(a & kept, type), value_of(b, type), value_of(c, type));
  if (type.bits == 16 && i.mode == kFma)
    value = sticky_fma(value_of(a, type), value_of(b, type), value_of(c, type));
  if (i.saturate) value = value > 0 ? std::min(value, 1.0) : 0;
  if ((i.count & kRelu) != 0 && value <= 0) value = 0;
  const V result = type.bits == 32 ? bits_of(static_cast<float>(value))
                                   : round_to(type, i.rounding, value) & kept;
  return i.flush ? flush_subnormal(result, type) : result;
}

void run_rounded(Warp& warp, I instruction, Lanes lanes) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kModes[static_cast<int>(instruction.rounding)]);
  instruction.inner(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
}

struct Fma {
  V operator()(I /*unused*/, V a, V b, V c) const {
    return bits_of(std::fma(as_float(a), as_float(b), as_float(c)));
  }
};

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] void run_vector_fma(Warp& warp, I instruction, Lanes lanes) {
  map_lanes<Fma>(warp, instruction, lanes, std::make_index_sequence<3>());
}
#endif

/// The instructions in which kernels spend their time, with no flags to test.
Handler plain_float32(int operation) {
  switch (operation) {
    case kAdd: return lanewise([](I, V a, V b) { return bits_of(as_float(a) + as_float(b)); });
    case kSub: return lanewise([](I, V a, V b) { return bits_of(as_float(a) - as_float(b)); });
    case kMul: return lanewise([](I, V a, V b) { return bits_of(as_float(a) * as_float(b)); });
    case kFma:
#ifdef __x86_64__
      if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_vector_fma;
#endif
      return lanewise(Fma{});
    default: return nullptr;
  }
}

bool decode_test(Decoder& decoder) {
  decoder.next.mode =
      decoder.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  decoder.next.type = decoder.take_type();
  return emit_lanewise(decoder, [](I i, V a) -> V {
    const double value = value_of(a, i.type);
    const bool subnormal = value != 0 && flush_subnormal(a, i.type) == (a & i.type.top_bit());
    switch (i.mode) {
      case 0: return std::isfinite(value);
      case 1: return std::isinf(value);
      case 2: return !std::isnan(value);
      case 3: return std::isnan(value);
      case 4: return std::isfinite(value) && !subnormal;
      default: return subnormal;
    }
  });
}

}  // namespace

bool decode_floating(Decoder& decoder) {
  if (decoder.name() == "testp") return decode_test(decoder);
  const auto* name = std::ranges::find(kNames, decoder.name());
  if (name == std::end(kNames) || !decoder.peek_type().value_or(Type{}).is_float()) return false;
  Instruction& next = decoder.next;
  next.mode = static_cast<int>(name - kNames);
  next.type = decoder.take_type();
  decoder.take_rounding();
  decoder.require(next.rounding != Rounding::kAway);
  const bool approximate = decoder.take_one({"approx", "full"}) >= 0;
  next.count = (decoder.take("NaN") ? kPropagateNan : 0) | (decoder.take("relu") ? kRelu : 0) |
               (approximate && next.flush && next.type == kF64 ? kUpperHalf : 0);

  Slots sources = decoder.values_from(1);
  decoder.require(sources.size() == (next.mode <= kCopySign ? 2U : next.mode <= kMad ? 3U : 1U));
  const bool plain = next.type == kF32 && !next.flush && !next.saturate;
  next.inner = plain ? plain_float32(next.mode) : nullptr;
  if (next.inner == nullptr) {
    sources.resize(3, sources[0]);
    next.inner = lanewise([](I i, V a, V b, V c) {
      const V low = element(i, a, b, c);
      return i.type.lanes == 1 ? low : low | element(i, a >> 16, b >> 16, c >> 16) << 16;
    });
  }
  decoder.emit(next.rounding == Rounding::kNearest ? next.inner : run_rounded, {decoder.value(0)},
               sources);
  return true;
}

}  // namespace tilewright::simulator
