// Moves, selections, comparisons and conversions.
#include <cmath>

#include "tilewright/simulator/instructions/lanewise.h"

namespace tilewright::simulator {
namespace {

Handler copy() {
  return lanewise([](I, V a) { return a; });
}

void run_pack(Warp& warp, I instruction, Lanes lanes) {
  const int parts = static_cast<int>(instruction.slots.size()) - 1;
  const Type part{Type::kBits, static_cast<uint8_t>(instruction.type.bits / parts)};
  for_lanes(lanes, [&](int lane) {
    V whole = 0;
    for (int i = 0; i < parts; ++i) {
      whole |= part.extend(warp.reg(instruction, i + 1)[lane]) << (i * part.bits);
    }
    warp.reg(instruction, 0)[lane] = whole;
  });
}

void run_unpack(Warp& warp, I instruction, Lanes lanes) {
  const uint32_t parts = instruction.results;
  for_lanes(lanes, [&](int lane) {
    const V whole = warp.reg(instruction, parts)[lane];
    for (uint32_t i = 0; i < parts; ++i) {
      warp.reg(instruction, i)[lane] = whole >> (i * instruction.type.bits / parts);
    }
  });
}

void decode_mov(Decoder& decoder) {
  decoder.next.type = decoder.take_type();
  decoder.next.is_move = true;
  const Slots results = decoder.values(0), sources = decoder.values(1);
  decoder.require(std::min(results.size(), sources.size()) == 1 &&
                  results.size() + sources.size() <= 5);
  decoder.emit(results.size() > 1   ? run_unpack
               : sources.size() > 1 ? run_pack
                                    : copy(),
               results, sources);
}

// A comparison's `mode` is the set of outcomes for which it holds.
enum Outcome { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

template <class Number>
V holds(int outcomes, Number a, Number b) {
  return (outcomes & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered)) != 0;
}

double input(I instruction, V bits, Type type) {
  return value_of(instruction.flush && type.bits != 64 ? flush_subnormal(bits, type) : bits, type);
}

/// Compares element `half` of the operands.
void emit_comparison(Decoder& decoder, Slot result, int half) {
  decoder.next.count = 16 * half;
  const Handler handler =
      decoder.next.type.is_float()
          ? lanewise([](I i, V a, V b) {
              return holds(i.mode, input(i, a >> i.count, i.type), input(i, b >> i.count, i.type));
            })
          : lanewise([](I i, V a, V b) { return holds(i.mode, i.type.order(a), i.type.order(b)); });
  decoder.emit(handler, {result}, {decoder.value(1), decoder.value(2)});
}

Handler select() {
  return lanewise([](I, V a, V b, V chosen) { return (chosen & 1) != 0 ? a : b; });
}

void decode_comparison(Decoder& decoder) {
  Instruction& next = decoder.next;
  // The position of each name is its set of outcomes.
  next.mode = decoder.take_one({"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                                "leu", "gtu", "neu", "geu"});
  if (next.mode < 0) next.mode = decoder.take_one({"", "lo", "", "ls", "hi", "", "hs"});
  decoder.require(next.mode > 0);
  next.flush = decoder.take("ftz");
  const int logic = decoder.take_one({"and", "or", "xor"});
  const bool is_set = decoder.name() == "set";
  const Type result_type = is_set ? decoder.take_type() : Type{};
  next.type = decoder.take_type();
  const Slots results = decoder.values(0);
  decoder.require(results.size() <= 2 && !(is_set && next.type.lanes == 2));
  if (logic < 0 && !is_set && results.size() == 1) return emit_comparison(decoder, results[0], 0);

  Slots outcomes;
  for (size_t k = 0; k < results.size(); ++k) {
    if (k == 1 && next.type.lanes == 1) next.mode ^= 15;
    const Slot outcome = outcomes.emplace_back(decoder.temporary());
    emit_comparison(decoder, outcome, next.type.lanes == 2 ? static_cast<int>(k) : 0);
    if (logic < 0) continue;
    next.count = logic;
    decoder.emit(lanewise([](I i, V a, V b) {
                   return i.count == 0 ? a & b : i.count == 1 ? a | b : a ^ b;
                 }),
                 {outcome}, {outcome, decoder.value(3)});
  }
  const V truth = result_type.is_float() ? round_to(result_type, Rounding::kNearest, 1.0) : ~V{0};
  for (size_t k = 0; k < results.size(); ++k) {
    decoder.emit(select(), {results[k]},
                 {decoder.constant(truth), decoder.constant(0), outcomes[k]});
  }
}

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::kZero: return std::trunc(value);
    case Rounding::kDown: return std::floor(value);
    case Rounding::kUp: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

V lowest(Type type) { return type.is_signed() ? -type.top_bit() : 0; }
V highest(Type type) { return type.is_signed() ? type.top_bit() - 1 : type.mask(); }

V clamp_integer(V bits, Type from, Type to) {
  const V value = from.extend(bits);
  if (from.is_signed() && static_cast<int64_t>(value) < 0) {
    return std::max(static_cast<int64_t>(value), static_cast<int64_t>(lowest(to)));
  }
  return std::min(value, highest(to));
}

V float_to_integer(I i, V bits) {
  const double value = round_to_integer(input(i, bits, i.source), i.rounding);
  if (std::isnan(value)) {
    return i.source.bits == 64 || i.type.bits == 64 ? i.type.extend(i.type.top_bit()) : 0;
  }
  if (value >= static_cast<double>(highest(i.type))) return highest(i.type);
  if (value <= static_cast<double>(static_cast<int64_t>(lowest(i.type)))) return lowest(i.type);
  return value < 0 ? static_cast<int64_t>(value) : static_cast<V>(value);
}

V integer_to_float(I i, V bits) {
  const V value = i.source.extend(bits);
  const bool negative = i.source.is_signed() && static_cast<int64_t>(value) < 0;
  if (i.saturate) return round_to(i.type, i.rounding, negative || value == 0 ? 0.0 : 1.0);
  return round_to(i.type, i.rounding, negative, negative ? -value : value, 0);
}

enum Conversion { kToIntegral = 1, kRelu = 2, kFinite = 4 };

V float_to_float(I i, V bits) {
  double value = i.source.bits == 32 ? input(i, bits, i.source) : value_of(bits, i.source);
  if ((i.mode & kToIntegral) != 0) value = round_to_integer(value, i.rounding);
  if (i.saturate) value = value > 0 ? std::min(value, 1.0) : 0;
  if ((i.mode & kRelu) != 0 && value <= 0) value = 0;
  V result = round_to(i.type, i.rounding, value);
  // These conversions keep the top of a NaN's payload. The others give the type's one NaN.
  if (std::isnan(value) && (i.source.bits == 64 || i.rounding == Rounding::kAway) &&
      i.type.bits < 64) {
    const V infinity = round_to(i.type, Rounding::kNearest, std::copysign(INFINITY, value));
    const int fraction = std::countr_zero(infinity);
    result = infinity | (std::bit_cast<V>(value) << 12 | V{1} << 63) >> (64 - fraction);
  }
  if (i.type.kind == Type::kTensorFloat) result &= ~V{0x1fff};
  if ((i.mode & kFinite) != 0 && std::isinf(value_of(result, i.type))) {
    result -= i.type.kind == Type::kTensorFloat ? 1 << 13 : 1;
  }
  return i.flush && i.type.bits == 32 ? flush_subnormal(result, i.type) : result;
}

bool decode_cvt(Decoder& decoder) {
  Instruction& next = decoder.next;
  decoder.take_rounding();
  if (const int integral = decoder.take_one({"rni", "rzi", "rmi", "rpi"}); integral >= 0) {
    next.rounding = static_cast<Rounding>(integral);
    next.mode = kToIntegral;
  }
  next.mode |= (decoder.take("relu") ? kRelu : 0) | (decoder.take("satfinite") ? kFinite : 0);
  next.type = decoder.take_type();
  next.source = decoder.take_type();
  if (next.type.lanes == 2) {
    return emit_lanewise(
        decoder, [](I i, V a, V b) { return float_to_float(i, a) << 16 | float_to_float(i, b); });
  }
  if (next.source.is_float()) {
    return next.type.is_float()
               ? emit_lanewise(decoder, [](I i, V a) { return float_to_float(i, a); })
               : emit_lanewise(decoder, [](I i, V a) { return float_to_integer(i, a); });
  }
  if (next.type.is_float()) {
    return emit_lanewise(decoder, [](I i, V a) { return integer_to_float(i, a); });
  }
  if (next.saturate) {
    return emit_lanewise(decoder, [](I i, V a) { return clamp_integer(a, i.source, i.type); });
  }
  return emit_lanewise(decoder, [](I i, V a) { return i.type.extend(i.source.extend(a)); });
}

bool decode_address(Decoder& decoder) {
  const bool to_space = decoder.take("to");
  decoder.next.space = decoder.take_space();
  if (decoder.name() == "isspacep") {
    return emit_lanewise(decoder,
                         [](I i, V a) -> V { return a >> 56 == window_of(i.space) >> 56; });
  }
  decoder.take_type();
  if (decoder.name() == "mapa") {
    return emit_lanewise(decoder, [](I, V a, V rank) {
      return (a & ~(V{0xff} << kRankShift)) | ((rank + 1) & 0xff) << kRankShift;
    });
  }
  if (decoder.next.space == Space::kGlobal) return emit_lanewise(decoder, [](I, V a) { return a; });
  if (to_space) return emit_lanewise(decoder, [](I i, V a) { return a - window_of(i.space); });
  // An address may be formed below its variable, and brought back by an offset.
  return emit_lanewise(decoder, [](I i, V a) { return kS32.extend(a) + window_of(i.space); });
}

}  // namespace

void run_equal(Warp& warp, I instruction, Lanes lanes) {
  lanewise([](I, V a, V b) -> V { return kS32.extend(a) == b; })(warp, instruction, lanes);
}

bool decode_move(Decoder& decoder) {
  const std::string_view name = decoder.name();
  if (name == "cvt") return decode_cvt(decoder);
  if (name == "cvta" || name == "isspacep" || name == "mapa") return decode_address(decoder);
  if (name == "mov") {
    decode_mov(decoder);
  } else if (name == "setp" || name == "set") {
    decode_comparison(decoder);
  } else if (name == "selp") {
    decoder.next.type = decoder.take_type();
    decoder.next.is_select = true;
    decoder.emit_simple(select(), 3);
  } else if (name == "slct") {
    decoder.next.flush = decoder.take("ftz");
    decoder.next.type = decoder.take_type();
    decoder.next.source = decoder.take_type();
    emit_lanewise(decoder, [](I i, V a, V b, V c) {
      return (i.source.is_float() ? input(i, c, i.source) >= 0 : (c >> 31 & 1) == 0) ? a : b;
    });
  } else {
    return false;
  }
  return true;
}

}  // namespace tilewright::simulator
