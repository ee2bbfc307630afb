// Loads, stores and atomics.
#include <cmath>

#include "tilewright/simulator/instructions/lanewise.h"

namespace tilewright::simulator {
namespace {

V load_bits(const std::byte* from, int bytes) {
  const auto load = [&](auto value) -> V {
    std::memcpy(&value, from, sizeof value);
    return value;
  };
  return bytes == 4   ? load(uint32_t{})
         : bytes == 2 ? load(uint16_t{})
         : bytes == 8 ? load(V{})
                      : load(uint8_t{});
}

// In these, `count` is the number of elements and `mode` the `Use`.

/// The compiler widens a load of three neighbours to four, so only what is used can be at fault.
void load_each(const Access& access, V address) {
  Warp& warp = access.warp;
  I instruction = access.instruction;
  const int width = instruction.type.bytes();
  warp.machine->locate(access, instruction.space, address, width, instruction.count * width);
  for (int k = 0; k < instruction.count; ++k, address += width) {
    if ((instruction.unused >> k & 1) != 0) continue;
    const Place place = warp.machine->locate(access, instruction.space, address, width, width);
    warp.reg(instruction, k)[access.lane] = instruction.type.extend(load_bits(place.data, width));
    if (warp.machine->track(access, place, width) != Unwritten::kAll) continue;
    warp.undefined.resize(warp.registers.size());
    warp.undefined[instruction.slots[k]] |= Lanes{1} << access.lane;
  }
}

void run_load(Warp& warp, I instruction, Lanes lanes) {
  const int count = instruction.count, width = instruction.type.bytes();
  const auto use = static_cast<Use>(instruction.mode);
  const bool may_be_local =
      instruction.space == Space::kGeneric || instruction.space == Space::kLocal;
  Machine& machine = *warp.machine;
  machine.has_acquired |= use == Use::kAtomicRead;
  const std::byte* data = nullptr;
  V last = 0;
  int repeats = 0;
  for_lanes(lanes, [&](int lane) {
    const Access access{warp, instruction, lane, use};
    const V address = warp.address(instruction, count, lane);
    if (instruction.unused != 0) return load_each(access, address);
    // Two lanes of a broadcast show any race that more would.
    repeats = data != nullptr && address == last && !may_be_local ? repeats + 1 : 0;
    last = address;
    if (repeats < 2) {
      const Place place =
          machine.locate(access, instruction.space, address, count * width, count * width);
      data = machine.track(access, place, count * width) == Unwritten::kNone ? place.data : nullptr;
      if (data == nullptr) return load_each(access, address);
    }
    for (int k = 0; k < count; ++k) {
      const V bits = load_bits(data + ptrdiff_t{k} * width, width);
      warp.reg(instruction, k)[lane] =
          instruction.type.is_signed() ? instruction.type.extend(bits) : bits;
    }
  });
}

void run_store(Warp& warp, I instruction, Lanes lanes) {
  const int count = instruction.count, width = instruction.type.bytes();
  for_lanes(lanes, [&](int lane) {
    std::array<std::byte, 40> bytes;
    for (int k = 0; k < count; ++k) {
      std::memcpy(bytes.data() + ptrdiff_t{k} * width, &warp.reg(instruction, k + 1)[lane],
                  sizeof(V));
    }
    warp.machine->write({warp, instruction, lane, static_cast<Use>(instruction.mode)},
                        instruction.space, warp.address(instruction, 0, lane), count * width,
                        bytes.data());
    if (instruction.space != Space::kLocal) warp.threads[lane].last_store = &instruction;
  });
}

enum Atomic { kAdd, kMin, kMax, kAnd, kOr, kXor, kExchange, kIncrement, kDecrement, kCompare };

/// `mode` is the `Atomic`.
void run_atomic(Warp& warp, I instruction, Lanes lanes) {
  const int count = instruction.count, width = instruction.type.bytes();
  Machine& machine = *warp.machine;
  machine.has_acquired = true;
  for_lanes(lanes, [&](int lane) {
    const Access access{warp, instruction, lane, Use::kAtomic};
    const Place place =
        machine.locate(access, instruction.space, warp.address(instruction, count, lane),
                       count * width, count * width);
    machine.track(access, place, count * width);
    for (int k = 0; k < count; ++k) {
      std::byte* data = place.data + ptrdiff_t{k} * width;
      const V old = load_bits(data, width);
      const V updated = combine(instruction, old, warp.reg(instruction, count + 1 + k)[lane],
                                warp.registers[instruction.slots.back()][lane]);
      std::memcpy(data, &updated, width);
      warp.reg(instruction, k)[lane] = old;
    }
  });
}

std::string read_text(const Access& access, V address) {
  std::string text;
  while (const char next =
             static_cast<char>(*access.warp.machine->read(access, Space::kGeneric, address++, 1))) {
    text += next;
  }
  return text;
}

}  // namespace

int take_combination(Decoder& decoder) {
  return decoder.take_one({"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"});
}

V combine(I i, V old, V a, V b) {
  const Type type = i.type;
  if (type.is_float()) {
    V result = 0;
    for (int k = 0; k < type.lanes; ++k) {
      const double x = value_of(old >> 16 * k, type), y = value_of(a >> 16 * k, type);
      const double z = i.mode == kAdd ? x + y : i.mode == kMin ? std::fmin(x, y) : std::fmax(x, y);
      result |= round_to(type, Rounding::kNearest, z) << 16 * k;
    }
    return result;
  }
  const V x = type.order(old), y = type.order(a);
  switch (i.mode) {
    case kAdd: return old + a;
    case kMin: return x < y ? old : a;
    case kMax: return x > y ? old : a;
    case kAnd: return old & a;
    case kOr: return old | a;
    case kXor: return old ^ a;
    case kExchange: return a;
    case kIncrement: return x >= y ? 0 : old + 1;
    case kDecrement: return x == 0 || x > y ? a : old - 1;
    default: return x == y ? b : old;
  }
}

void run_assertion(Warp& warp, I instruction, Lanes lanes) {
  const int lane = std::countr_zero(lanes);
  const Access access{warp, instruction, lane, Use::kConstantRead};
  const auto argument = [&](int index, int bytes) {
    return load_bits(
        warp.machine->read(access, Space::kLocal, warp.reg(instruction, index)[lane], bytes),
        bytes);
  };
  fault(warp, instruction, lane, "assertion failed at {}:{}: {}", read_text(access, argument(1, 8)),
        argument(2, 4), read_text(access, argument(0, 8)));
}

bool decode_access(Decoder& decoder) {
  const std::string_view name = decoder.name();
  const bool loads = name == "ld" || name == "ldu";
  if (!loads && name != "st" && name != "atom" && name != "red") return false;
  Instruction& next = decoder.next;
  next.space = decoder.take_space();
  next.type = decoder.take_type();
  next.count = 1 << (decoder.take_one({"v2", "v4", "v8"}) + 1);
  const int bytes = next.count * next.type.bytes();
  decoder.require(bytes > 0 && bytes <= 16);
  const int order = decoder.take_one({"relaxed", "acquire", "release", "acq_rel"});
  if (order >= 2) decoder.emit(run_device_fence, {}, {});
  decoder.take_one({"cta", "cluster", "gpu", "sys"});
  decoder.take_one({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.ignore({"weak", "volatile", "noftz", "L1::", "L2::"});
  const size_t where = loads || name == "atom" ? 1 : 0;
  if (next.space == Space::kParameter && decoder.is_call_parameter(where))
    next.space = Space::kLocal;
  const Slot address = decoder.address(where);

  if (loads) {
    const bool constant = decoder.take("nc") || name == "ldu";
    next.mode = static_cast<int>(order >= 0 ? Use::kAtomicRead
                                 : constant ? Use::kConstantRead
                                            : Use::kLoad);
    const Slots results = decoder.values(0);
    decoder.require(std::ssize(results) == next.count);
    decoder.emit(run_load, results, {address});
    return true;
  }
  decoder.stores(next.space, bytes);
  Slots sources = decoder.values(where + 1);
  decoder.require(std::ssize(sources) == next.count);
  sources.insert(sources.begin(), address);
  if (name == "st") {
    next.mode = static_cast<int>(order >= 0 ? Use::kAtomicWrite : Use::kWrite);
    decoder.emit(run_store, {}, sources);
    return true;
  }
  next.mode = take_combination(decoder);
  if (next.mode == kCompare) sources.push_back(decoder.value(where + 2));
  const Slots results = name == "atom" ? decoder.values(0) : Slots(next.count, decoder.temporary());
  decoder.require(next.mode >= 0 && std::ssize(results) == next.count);
  decoder.emit(run_atomic, results, sources);
  return true;
}

}  // namespace tilewright::simulator
