// Integer arithmetic, logic and bit fields.
#include "tilewright/simulator/instructions/lanewise.h"

namespace tilewright::simulator {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

int64_t signed_value(Type type, V a) { return static_cast<int64_t>(type.extend(a)); }
Wide wide_value(Type type, V a) {
  return type.is_signed() ? Wide{signed_value(type, a)} : Wide{type.extend(a)};
}

V high_product(Type type, V a, V b) {
  return static_cast<UnsignedWide>(wide_value(type, a)) * wide_value(type, b) >> type.bits;
}

V saturate(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }
V low_bits(V count) { return count >= 64 ? ~V{0} : (V{1} << count) - 1; }

V shift_right(I i, V a, V b) {
  const V count = static_cast<uint32_t>(b);
  if (i.type.is_signed()) return signed_value(i.type, a) >> std::min<V>(count, 63);
  return count >= 64 ? 0 : i.type.extend(a) >> count;
}

/// Division by zero gives all ones, as on a device.
V divide(I i, V a, V b) {
  if (i.type.extend(b) == 0) return ~V{0};
  if (!i.type.is_signed()) return i.type.extend(a) / i.type.extend(b);
  return signed_value(i.type, b) == -1 ? -a : signed_value(i.type, a) / signed_value(i.type, b);
}

V extract_field(I i, V a, V start, V length) {
  start &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  const V field = shift_right(i, a, start) & low_bits(length);
  const bool negative = i.type.is_signed() && length < 64 && (field >> (length - 1) & 1) != 0;
  return negative ? field | ~low_bits(length) : field;
}

V insert_field(V field, V into, V start, V length) {
  start &= 0xff;
  if (start >= 64) return into;
  const V mask = low_bits(length & 0xff) << start;
  return (into & ~mask) | (field << start & mask);
}

V permute_bytes(V a, V b, V selectors) {
  const V bytes = b << 32 | static_cast<uint32_t>(a);
  V result = 0;
  for (int k = 0; k < 4; ++k, selectors >>= 4) {
    const V byte = bytes >> (selectors & 7) * 8 & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << k * 8;
  }
  return result;
}

/// `count` is the number of products, and `mode` the first byte of `b`.
V dot(I i, V a, V b, V sum) {
  const Type left{i.type.kind, static_cast<uint8_t>(32 / i.count)}, right{i.source.kind, 8};
  for (int k = 0; k < i.count; ++k) {
    sum += left.extend(a >> k * left.bits) * right.extend(b >> (i.mode + k) * 8);
  }
  return sum;
}

/// Writes the sum and the carry of three sources. `mode` is 1 to subtract.
void run_with_carry(Warp& warp, I instruction, Lanes lanes) {
  const Type type{Type::kUnsigned, instruction.type.bits};
  for_lanes(lanes, [&](int lane) {
    const Wide first = type.extend(warp.reg(instruction, 2)[lane]);
    const Wide rest =
        Wide{type.extend(warp.reg(instruction, 3)[lane])} + (warp.reg(instruction, 4)[lane] & 1);
    const Wide total = instruction.mode == 1 ? first - rest : first + rest;
    warp.reg(instruction, 0)[lane] = total;
    warp.reg(instruction, 1)[lane] = total >> type.bits;
  });
}

Handler product(Decoder& decoder) {
  const int part = decoder.take_one({"lo", "hi", "wide"});
  if (decoder.name().ends_with("24")) {
    decoder.next.type.bits = 24;
    decoder.next.count = part == 1 ? 16 : 0;
    return lanewise([](I i, V a, V b) { return i.type.extend(a) * i.type.extend(b) >> i.count; });
  }
  if (part == 1) return lanewise([](I i, V a, V b) { return high_product(i.type, a, b); });
  if (part == 2) return lanewise([](I i, V a, V b) { return i.type.extend(a) * i.type.extend(b); });
  return lanewise([](I, V a, V b) { return a * b; });
}

bool decode_sum(Decoder& decoder) {
  const std::string_view name = decoder.name();
  const bool subtracts = name.starts_with("sub"), multiplies = name.starts_with("mad");
  const bool carry_in = name.ends_with('c'), carry_out = decoder.take("cc");
  if (decoder.take("sat")) {
    decoder.require(!multiplies);
    decoder.next.mode = subtracts ? -1 : 1;
    return emit_lanewise(decoder, [](I i, V a, V b) {
      return saturate(signed_value(i.type, a) + i.mode * signed_value(i.type, b));
    });
  }
  if (name == "mad" && !carry_out && decoder.take("lo")) {
    return emit_lanewise(decoder, [](I, V a, V b, V c) { return a * b + c; });
  }
  Slot first = decoder.value(1);
  const Slot second = decoder.value(multiplies ? 3 : 2);
  if (multiplies) {
    const Slot factor = std::exchange(first, decoder.temporary());
    decoder.emit(product(decoder), {first}, {factor, decoder.value(2)});
  }
  if (carry_in || carry_out) {
    decoder.next.mode = subtracts;
    decoder.emit(run_with_carry,
                 {decoder.value(0), carry_out ? decoder.carry() : decoder.temporary()},
                 {first, second, carry_in ? decoder.carry() : decoder.constant(0)});
  } else {
    decoder.emit(subtracts ? lanewise([](I, V a, V b) { return a - b; }) : run_add,
                 {decoder.value(0)}, {first, second});
  }
  return true;
}

bool decode_arithmetic(Decoder& decoder) {
  const std::string_view name = decoder.name();
  const auto emit = [&](auto function) { return emit_lanewise(decoder, function); };
  if (name == "add" || name == "sub" || name == "mad" || name == "addc" || name == "subc" ||
      name == "madc" || name == "mad24") {
    return decode_sum(decoder);
  }
  if (name == "mul" || name == "mul24") {
    decoder.emit_simple(product(decoder), 2);
    return true;
  }
  if (name == "div") return emit([](I i, V a, V b) { return divide(i, a, b); });
  if (name == "rem") {
    return emit(
        [](I i, V a, V b) { return i.type.extend(b) == 0 ? ~V{0} : a - divide(i, a, b) * b; });
  }
  if (name == "neg") return emit([](I, V a) { return -a; });
  if (name == "abs") return emit([](I i, V a) { return signed_value(i.type, a) < 0 ? -a : a; });
  if (name == "min" || name == "max") {
    decoder.next.mode = name == "max";
    decoder.next.saturate = decoder.take("relu");
    return emit([](I i, V a, V b) {
      const V chosen = (i.type.order(a) < i.type.order(b)) == (i.mode == 0) ? a : b;
      return i.saturate && signed_value(i.type, chosen) < 0 ? 0 : chosen;
    });
  }
  if (name == "sad") {
    return emit(
        [](I i, V a, V b, V c) { return c + (i.type.order(a) < i.type.order(b) ? b - a : a - b); });
  }
  if (name == "dp4a" || name == "dp2a") {
    decoder.next.source = decoder.take_type();
    decoder.next.count = name == "dp4a" ? 4 : 2;
    decoder.next.mode = decoder.take_one({"lo", "hi"}) == 1 ? 2 : 0;
    return emit([](I i, V a, V b, V c) { return dot(i, a, b, c); });
  }
  return false;
}

bool decode_bits(Decoder& decoder) {
  const std::string_view name = decoder.name();
  const auto emit = [&](auto function) { return emit_lanewise(decoder, function); };
  if (name == "and") return emit([](I, V a, V b) { return a & b; });
  if (name == "or") return emit([](I, V a, V b) { return a | b; });
  if (name == "xor") return emit([](I, V a, V b) { return a ^ b; });
  if (name == "not") return emit([](I, V a) { return ~a; });
  if (name == "cnot") return emit([](I i, V a) -> V { return i.type.extend(a) == 0; });
  if (name == "shl") {
    return emit([](I, V a, V b) { return static_cast<uint32_t>(b) >= 64 ? 0 : a << (b & 63); });
  }
  if (name == "shr") return emit([](I i, V a, V b) { return shift_right(i, a, b); });
  if (name == "shf") {
    decoder.next.mode = decoder.take_one({"l", "r"});
    decoder.next.saturate = decoder.take_one({"wrap", "clamp"}) == 1;
    return emit([](I i, V low, V high, V by) {
      const V count = i.saturate ? std::min<uint32_t>(by, 32) : by & 31;
      return (high << 32 | static_cast<uint32_t>(low)) >> (i.mode == 0 ? 32 - count : count);
    });
  }
  if (name == "lop3") {
    return emit([](I, V a, V b, V c, V table) {
      V result = 0;
      for (int row = 0; row < 8; ++row) {
        if ((table >> row & 1) == 0) continue;
        result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
      }
      return result;
    });
  }
  if (name == "popc") return emit([](I i, V a) -> V { return std::popcount(i.type.extend(a)); });
  if (name == "clz")
    return emit([](I i, V a) -> V { return i.type.bits - std::bit_width(i.type.extend(a)); });
  if (name == "bfind") {
    decoder.next.mode = decoder.take("shiftamt");
    return emit([](I i, V a) -> V {
      const bool negative = i.type.is_signed() && signed_value(i.type, a) < 0;
      const V width = std::bit_width(negative ? ~i.type.extend(a) : i.type.extend(a));
      return i.mode == 1 && width != 0 ? i.type.bits - width : width - 1;
    });
  }
  if (name == "brev") {
    return emit([](I i, V a) {
      V reversed = 0;
      for (int k = 0; k < i.type.bits; ++k) reversed = reversed << 1 | (a >> k & 1);
      return reversed;
    });
  }
  if (name == "bfe") return emit([](I i, V a, V b, V c) { return extract_field(i, a, b, c); });
  if (name == "bfi") return emit([](I, V a, V b, V c, V d) { return insert_field(a, b, c, d); });
  if (name == "prmt") return emit([](I, V a, V b, V c) { return permute_bytes(a, b, c); });
  return false;
}

}  // namespace

void run_add(Warp& warp, I instruction, Lanes lanes) {
  lanewise([](I, V a, V b) { return a + b; })(warp, instruction, lanes);
}

bool decode_integer(Decoder& decoder) {
  if (!decoder.peek_type()) return false;
  Decoder attempt = decoder;
  attempt.next.type = attempt.take_type();
  if (attempt.next.type.is_float() || !(decode_arithmetic(attempt) || decode_bits(attempt))) {
    return false;
  }
  attempt.finish();
  decoder.ignore({""});
  return true;
}

}  // namespace tilewright::simulator
