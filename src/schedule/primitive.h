// The table of primitives. Recording, replay, printing, JSON and the Python methods all read it.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tilewright/schedule/value.h"

namespace tilewright {

namespace schedule {
class State;
}

struct Parameter {
  /// Where the argument goes in the JSON form of a step.
  enum class Role : uint8_t {
    kInput,     // One of the inputs.
    kInputs,    // A list, spread over the rest of the inputs.
    kVariadic,  // The same, and in Python it is `*args`.
    kAttr,      // One of the attributes.
    kBuffer,    // A read or write of the step's block: two attributes, its index and its side.
    kDecision,  // What a sampler chose. It is kept beside the step, and not in it.
  };

  /// What a name stands for. It is looked up before the step is recorded.
  enum class Names : uint8_t { kNothing, kBlocks, kReadBuffer, kWriteBuffer, kFunction };

  std::string_view name;
  Role role = Role::kAttr;
  std::optional<Value> fallback;  // Nothing if the argument is required.
  Names names = Names::kNothing;
  bool is_positional = false;  // A trace prints it without its keyword.
  bool gives_ranges = false;   // It is an index map whose outputs are starts and ends, in turn.
  bool is_extension = false;   // TVM lacks it, so a trace leaves it out unless it is true.
};

struct Primitive {
  std::string_view name;  // Such as "compute_at".
  std::string_view kind;  // Such as "ComputeAt".
  std::string_view summary;
  std::vector<Parameter> parameters;
  bool is_pure = false;  // It leaves the program as it is.
  bool returns_list = false;
  /// Takes one argument for each parameter. It throws a `Refusal` or returns the step's result.
  Value (*apply)(schedule::State& state, std::span<const Value> arguments) = nullptr;

  bool is_sampler() const {
    return !parameters.empty() && parameters.back().role == Parameter::Role::kDecision;
  }
};

std::span<const Primitive> all_primitives();
/// Finds a primitive by its name or its kind, in any generation's spelling. Null if there is none.
const Primitive* find_primitive(std::string_view name);

}  // namespace tilewright
