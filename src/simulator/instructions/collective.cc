// What the lanes of a warp do together.
#include "tilewright/simulator/instructions/lanewise.h"

namespace tilewright::simulator {
namespace {

/// The lanes that `lane` names in the instruction's last operand.
Lanes members(Warp& warp, I instruction, int lane) {
  return static_cast<Lanes>(warp.registers[instruction.slots.back()][lane]) & warp.live;
}

enum Shuffle { kUp, kDown, kButterfly, kIndex };

void run_shuffle(Warp& warp, I instruction, Lanes lanes) {
  const Register values = warp.reg(instruction, 2);
  for_lanes(lanes, [&](int lane) {
    const int step = static_cast<int>(warp.reg(instruction, 3)[lane] & 31);
    const V control = warp.reg(instruction, 4)[lane];
    const int segment = static_cast<int>(control >> 8 & 31);
    const int limit = (lane & segment) | static_cast<int>(control & 31 & ~segment);
    const int mode = instruction.mode;
    int from = mode == kUp          ? lane - step
               : mode == kDown      ? lane + step
               : mode == kButterfly ? lane ^ step
                                    : (lane & segment) | (step & ~segment);
    const bool inside = mode == kUp ? from >= limit : from <= limit;
    if (!inside) from = lane;
    // What comes from a lane that takes no part is undefined: this is a NaN, or a large integer.
    const bool takes_part = (members(warp, instruction, lane) >> from & 1) != 0;
    warp.reg(instruction, 0)[lane] = takes_part ? values[from] : 0x7ffd7ffd;
    warp.reg(instruction, 1)[lane] = inside;
  });
}

enum Vote { kAll, kAny, kUniform, kBallot };

void run_vote(Warp& warp, I instruction, Lanes lanes) {
  const Lanes set = lanes_where(warp.reg(instruction, 1));
  for_lanes(lanes, [&](int lane) {
    const Lanes voters = members(warp, instruction, lane), ayes = set & voters;
    const int mode = instruction.mode;
    warp.reg(instruction, 0)[lane] = mode == kBallot ? ayes
                                     : mode == kAny
                                         ? ayes != 0
                                         : ayes == voters || (mode == kUniform && ayes == 0);
  });
}

void run_match(Warp& warp, I instruction, Lanes lanes) {
  const Register values = warp.reg(instruction, 2);
  for_lanes(lanes, [&](int lane) {
    const Lanes voters = members(warp, instruction, lane);
    Lanes same = 0;
    for_lanes(voters, [&](int other) {
      if (instruction.type.extend(values[other] ^ values[lane]) == 0) same |= Lanes{1} << other;
    });
    warp.reg(instruction, 0)[lane] = instruction.mode == kAny || same == voters ? same : 0;
    warp.reg(instruction, 1)[lane] = same == voters;
  });
}

void run_reduce(Warp& warp, I instruction, Lanes lanes) {
  const Register values = warp.reg(instruction, 1);
  for_lanes(lanes, [&](int lane) {
    V total = values[lane];
    for_lanes(members(warp, instruction, lane) & ~(Lanes{1} << lane),
              [&](int other) { total = combine(instruction, total, values[other], 0); });
    warp.reg(instruction, 0)[lane] = total;
  });
}

void run_elect(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) {
    const int leader = std::countr_zero(members(warp, instruction, lane));
    warp.reg(instruction, 0)[lane] = leader;
    warp.reg(instruction, 1)[lane] = lane == leader;
  });
}

void run_active_mask(Warp& warp, I instruction, Lanes lanes) {
  for_lanes(lanes, [&](int lane) { warp.reg(instruction, 0)[lane] = lanes; });
}

void run_synchronize(Warp& warp, I instruction, Lanes lanes) {
  while (lanes != 0) {
    const Lanes group = members(warp, instruction, std::countr_zero(lanes));
    warp.synchronize(group);
    lanes &= ~group;
  }
}

void run_trap(Warp& warp, I instruction, Lanes lanes) {
  fault(warp, instruction, std::countr_zero(lanes), "the kernel trapped");
}

/// A value, and a predicate that may be left out.
void emit_with_predicate(Decoder& decoder, Handler handler, size_t arity) {
  Slots results = decoder.values(0);
  if (results.size() == 1) results.push_back(decoder.temporary());
  const Slots sources = decoder.values_from(1);
  decoder.require(results.size() == 2 && sources.size() == arity);
  decoder.emit(handler, results, sources);
}

}  // namespace

bool decode_collective(Decoder& decoder) {
  const std::string_view name = decoder.name();
  Instruction& next = decoder.next;
  const auto synchronizes = [&] {
    decoder.require(decoder.take("sync"));
    next.gather = Gather::kMaskInLastSlot;
    if (decoder.peek_type()) next.type = decoder.take_type();
  };
  if (name == "shfl") {
    synchronizes();
    next.mode = decoder.take_one({"up", "down", "bfly", "idx"});
    emit_with_predicate(decoder, run_shuffle, 4);
  } else if (name == "vote") {
    synchronizes();
    next.mode = decoder.take_one({"all", "any", "uni", "ballot"});
    decoder.emit_simple(run_vote, 2);
  } else if (name == "match") {
    synchronizes();
    next.mode = decoder.take_one({"all", "any"});
    emit_with_predicate(decoder, run_match, 2);
  } else if (name == "redux") {
    synchronizes();
    next.mode = take_combination(decoder);
    decoder.emit_simple(run_reduce, 2);
  } else if (name == "elect") {
    synchronizes();
    emit_with_predicate(decoder, run_elect, 1);
  } else if (name == "bar" && decoder.take("warp")) {
    synchronizes();
    decoder.emit(run_synchronize, {}, {decoder.value(0)});
  } else if (name == "activemask") {
    decoder.take_type();
    decoder.emit_simple(run_active_mask, 0);
  } else if (name == "trap" || name == "brkpt") {
    decoder.emit(run_trap, {}, {});
  } else if (name == "prefetch" || name == "prefetchu" || name == "nanosleep" ||
             name == "griddepcontrol" || name == "setmaxnreg" || name == "createpolicy") {
    // These change only how fast a kernel runs.
    decoder.ignore({""});
  } else {
    return false;
  }
  return true;
}

}  // namespace tilewright::simulator
