// The steps that made a schedule, as data that prints, stores and replays.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tilewright/schedule/primitive.h"
#include "tilewright/schedule/value.h"

namespace tilewright {

/// One call of a primitive.
struct InstructionFields {
  const Primitive* primitive = nullptr;
  std::vector<Value> arguments;  // One for each parameter, but for a sampler's decision.
  std::vector<Value> outputs;    // Handles and sampled variables.

  /// The arguments as TVM sorts them.
  std::vector<Value> inputs() const;
  std::vector<Value> attrs() const;
  static InstructionFields from_parts(const Primitive& primitive, const std::vector<Value>& inputs,
                                      const std::vector<Value>& attrs, std::vector<Value> outputs);
  /// A line of Python, with `_` for each handle.
  std::string python() const;
};
using Instruction = Shared<InstructionFields>;

struct Step {
  Instruction instruction;
  Value decision;  // What a sampler chose. With none, a replay samples afresh.
};

struct Trace {
  std::vector<Step> steps;

  /// The steps before `enter_postproc`.
  Trace without_postproc() const;
  /// Without the queries and samplers whose results are not used.
  Trace simplified() const;
  Trace with_decision(size_t step, Value decision) const;

  /// One statement for each step, over a schedule named `sch`.
  std::vector<std::string> python_lines() const;
  /// The definition of `apply_trace(sch)`.
  std::string python() const;

  /// TVM's form: `[instructions, decisions]`.
  std::string json() const;
  /// Fails with a kArgument error that names the step at fault.
  static Trace from_json(std::string_view text);
};

}  // namespace tilewright
