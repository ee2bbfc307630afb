// Makes a handler of a function from each lane's operands to its result.
#pragma once

#include <type_traits>

#include "tilewright/simulator/decoder.h"
#include "tilewright/simulator/machine.h"

namespace tilewright::simulator {

/// Short names for the parameters of such functions.
using I = const Instruction&;
using V = uint64_t;

template <class Function, size_t... kOperand>
[[gnu::always_inline]] inline void map_lanes(Warp& warp, const Instruction& instruction,
                                             Lanes lanes, std::index_sequence<kOperand...>) {
  const uint64_t* sources[] = {warp.reg(instruction, kOperand + 1).data()...};
  Register& result = warp.reg(instruction, 0);
  if (lanes == kAllLanes) {
    // A result that nothing aliases lets the loop be vectorised.
    Register all;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      all[lane] = Function{}(instruction, sources[kOperand][lane]...);
    }
    result = all;
    return;
  }
  for_lanes(lanes,
            [&](int lane) { result[lane] = Function{}(instruction, sources[kOperand][lane]...); });
}

template <class Function>
constexpr size_t arity_of() {
  return std::is_invocable_v<Function, I, V>         ? 1
         : std::is_invocable_v<Function, I, V, V>    ? 2
         : std::is_invocable_v<Function, I, V, V, V> ? 3
                                                     : 4;
}

template <class Function>
Handler lanewise(Function /*unused*/) {
  return [](Warp& warp, const Instruction& instruction, Lanes lanes) {
    map_lanes<Function>(warp, instruction, lanes, std::make_index_sequence<arity_of<Function>()>());
  };
}

template <class Function>
bool emit_lanewise(Decoder& decoder, Function function) {
  decoder.emit_simple(lanewise(function), arity_of<Function>());
  return true;
}

}  // namespace tilewright::simulator
