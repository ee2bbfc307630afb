#include "tilewright/schedule/translate.h"

#include "tilewright/schedule/tree.h"

namespace tilewright {
namespace {

bool is_lookup(const Step& step) { return step.instruction->primitive->name == "get_sblock"; }

void set_argument(Step& step, size_t position, Value value) {
  InstructionFields fields = *step.instruction;
  fields.arguments[position] = std::move(value);
  step.instruction = Instruction(std::move(fields));
}

/// The names of the blocks that the step at `position` chooses from.
std::vector<std::string> names_before(Trace trace, size_t position, const Module& module) {
  const auto* function = trace.steps[position].instruction->arguments[1].as<std::string>();
  Schedule sch(module);
  const auto found = module.functions.find(function ? *function : sch.func_working_on());
  if (found == module.functions.end()) schedule::refuse("the trace names another function");
  trace.steps.resize(position);
  *sch.replay(trace);
  std::vector<std::string> names;
  for_each<Block>(sch.mod().functions.at(found->first)->body,
                  [&](const Block& block) { names.push_back(block.name); });
  return names;
}

}  // namespace

Result<Trace> translate_trace(Trace trace, const Module& from, const Module& to) {
  const Trace original = trace;
  try {
    for (size_t i = 0; i < trace.steps.size(); ++i) {
      if (!is_lookup(trace.steps[i])) continue;
      const auto* name = original.steps[i].instruction->arguments[0].as<std::string>();
      const std::vector<std::string> old = names_before(original, i, from);
      const std::vector<std::string> now = names_before(trace, i, to);
      const size_t at = name ? std::ranges::find(old, *name) - old.begin() : old.size();
      if (at >= std::min(old.size(), now.size())) schedule::refuse("step {} finds no block", i);
      set_argument(trace.steps[i], 0, now[at]);
    }
  } catch (const Refusal& refusal) {
    return refusal;
  }
  return trace;
}

Trace rename_function(Trace trace, const std::string& from, const std::string& to) {
  for (Step& step : trace.steps) {
    const auto* function =
        is_lookup(step) ? step.instruction->arguments[1].as<std::string>() : nullptr;
    if (function && *function == from) set_argument(step, 1, to);
  }
  return trace;
}

}  // namespace tilewright
