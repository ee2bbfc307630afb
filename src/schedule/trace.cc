#include "tilewright/schedule/trace.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "tilewright/schedule/naming.h"
#include "tilewright/schedule/tree.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

using Role = Parameter::Role;
using schedule::Naming;

std::string joined(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : ", ") + part;
  return text;
}

std::string python_float(double value) {
  std::string text = fmt::format("{}", value);
  if (!std::isfinite(value)) return "float(\"" + text + "\")";
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string python_of(const Value& value, const Naming& names, bool as_ranges = false) {
  if (value.is_none()) return "None";
  if (const auto* flag = value.as<bool>()) return *flag ? "True" : "False";
  if (const auto* number = value.as<int64_t>()) return std::to_string(*number);
  if (const auto* number = value.as<double>()) return python_float(*number);
  if (const auto* text = value.as<std::string>()) return quote(*text);
  if (const auto* buffer = value.as<Buffer>()) return quote((*buffer)->name);
  if (const auto* expr = value.as<Expr>()) return to_script(names.rename(*expr));
  if (const auto* map = value.as<IndexMap>()) {
    const auto lambda = [&](IndexMap named) {
      for (Expr& output : named.outputs) output = names.rename(output);
      return named.python(as_ranges);
    };
    if (!map->given_inverse) return lambda(*map);
    return fmt::format("IndexMap.from_func({}, inverse_index_map={})", lambda(*map),
                       lambda(*map->given_inverse));
  }
  std::vector<std::string> parts;
  if (const auto* list = value.as<Value::List>()) {
    for (const Value& item : *list) parts.push_back(python_of(item, names));
    return "[" + joined(parts) + "]";
  }
  if (const auto* dict = value.as<Value::Dict>()) {
    for (const auto& [key, item] : *dict)
      parts.push_back(quote(key) + ": " + python_of(item, names));
    return "{" + joined(parts) + "}";
  }
  return names.of(value);
}

bool is_left_out(const Parameter& parameter, const Value& value) {
  return parameter.is_extension && value.as<bool>() && !*value.as<bool>();
}

std::string python_of(const InstructionFields& instruction, const Value& decision, Naming& names) {
  const Primitive& primitive = *instruction.primitive;
  std::vector<std::string> parts;
  for (size_t i = 0; i < instruction.arguments.size(); ++i) {
    const Parameter& parameter = primitive.parameters[i];
    const Value& value = instruction.arguments[i];
    if (is_left_out(parameter, value)) continue;
    const auto* list = value.as<Value::List>();
    if (list && list->empty() && (parameter.fallback || parameter.role == Role::kVariadic))
      continue;
    std::string text = python_of(value, names, parameter.gives_ranges);
    if (parameter.role == Role::kVariadic) {
      parts.push_back(text.substr(1, text.size() - 2));
      continue;
    }
    if (list && parameter.role == Role::kBuffer) text = "(" + text.substr(1, text.size() - 2) + ")";
    parts.push_back(parameter.is_positional ? text : std::string(parameter.name) + "=" + text);
  }
  if (!decision.is_none()) parts.push_back("decision=" + python_of(decision, names));

  std::vector<std::string> targets;
  for (const Value& output : instruction.outputs) targets.push_back(names.define(output));
  std::string line = joined(targets);
  if (primitive.returns_list && targets.size() == 1) line += ",";
  if (!targets.empty()) line += " = ";
  return fmt::format("{}sch.{}({})", line, primitive.name, joined(parts));
}

void collect_uses(const Value& value, std::unordered_set<Id>& used) {
  const auto add_vars = [&](const Expr& expr) {
    for (const Var& var : vars_in(expr)) used.insert(var.id());
  };
  if (const auto* expr = value.as<Expr>()) {
    add_vars(*expr);
  } else if (const auto* map = value.as<IndexMap>()) {
    std::ranges::for_each(map->outputs, add_vars);
  } else if (const auto* list = value.as<Value::List>()) {
    for (const Value& item : *list) collect_uses(item, used);
  } else if (const auto* dict = value.as<Value::Dict>()) {
    for (const auto& [key, item] : *dict) collect_uses(item, used);
  } else {
    used.insert(schedule::identity_of(value));
  }
}

}  // namespace

std::vector<Value> InstructionFields::inputs() const {
  std::vector<Value> result;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Role role = primitive->parameters[i].role;
    const auto* list = arguments[i].as<Value::List>();
    if (role == Role::kInput) {
      result.push_back(arguments[i]);
    } else if (list && (role == Role::kInputs || role == Role::kVariadic)) {
      result.insert(result.end(), list->begin(), list->end());
    }
  }
  return result;
}

std::vector<Value> InstructionFields::attrs() const {
  std::vector<Value> result;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Role role = primitive->parameters[i].role;
    if (role == Role::kAttr && !is_left_out(primitive->parameters[i], arguments[i]))
      result.push_back(arguments[i]);
    if (role == Role::kBuffer) {
      const Value::List& pair = *arguments[i].as<Value::List>();
      result.push_back(pair[1]);
      result.emplace_back(*pair[0].as<std::string>() == "write" ? 1 : 0);
    }
  }
  return result;
}

InstructionFields InstructionFields::from_parts(const Primitive& primitive,
                                                const std::vector<Value>& inputs,
                                                const std::vector<Value>& attrs,
                                                std::vector<Value> outputs) {
  InstructionFields result{&primitive, {}, std::move(outputs)};
  auto input = inputs.begin();
  auto attr = attrs.begin();
  for (const Parameter& parameter : primitive.parameters) {
    // Earlier generations had fewer parameters, so those with defaults may be absent.
    const auto take = [&](auto& next, const std::vector<Value>& from) {
      if (next != from.end()) return *next++;
      if (parameter.fallback) return *parameter.fallback;
      fail(ErrorKind::kArgument, "{} lacks `{}`", primitive.kind, parameter.name);
    };
    if (parameter.role == Role::kInput) {
      result.arguments.push_back(take(input, inputs));
    } else if (parameter.role == Role::kAttr) {
      Value value = take(attr, attrs);
      const auto* number = value.as<int64_t>();
      const bool is_flag = number && parameter.fallback && parameter.fallback->as<bool>();
      result.arguments.push_back(is_flag ? Value(*number != 0) : value);
    } else if (parameter.role == Role::kBuffer) {
      const Value index = take(attr, attrs);
      const Value side = take(attr, attrs);
      if (!side.as<int64_t>())
        fail(ErrorKind::kArgument, "{} needs 0 or 1 for a buffer's side", primitive.kind);
      result.arguments.emplace_back(Value::List{*side.as<int64_t>() ? "write" : "read", index});
    } else if (parameter.role != Role::kDecision) {
      result.arguments.emplace_back(Value::List(std::exchange(input, inputs.end()), inputs.end()));
    }
  }
  if (input != inputs.end() || attr != attrs.end()) {
    fail(ErrorKind::kArgument, "{} has too many inputs or attributes", primitive.kind);
  }
  return result;
}

std::string InstructionFields::python() const {
  Naming names(/*is_anonymous=*/true);
  return python_of(*this, {}, names);
}

Trace Trace::without_postproc() const {
  const auto end = std::ranges::find_if(steps, [](const Step& step) {
    return step.instruction->primitive->name == "enter_postproc";
  });
  return {{steps.begin(), end}};
}

Trace Trace::simplified() const {
  Trace result;
  std::unordered_set<Id> used;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const InstructionFields& instruction = *step->instruction;
    const auto is_used = [&](const Value& out) {
      return !out.is_none() && used.contains(schedule::identity_of(out));
    };
    if (instruction.primitive->is_pure && std::ranges::none_of(instruction.outputs, is_used))
      continue;
    for (const Value& argument : instruction.arguments) collect_uses(argument, used);
    result.steps.push_back(*step);
  }
  std::ranges::reverse(result.steps);
  return result;
}

Trace Trace::with_decision(size_t step, Value decision) const {
  if (step >= steps.size() || !steps[step].instruction->primitive->is_sampler()) {
    fail(ErrorKind::kArgument, "step {} of the trace is not a sampler", step);
  }
  Trace result = *this;
  result.steps[step].decision = std::move(decision);
  return result;
}

std::vector<std::string> Trace::python_lines() const {
  Naming names;
  std::vector<std::string> lines;
  for (const Step& step : steps)
    lines.push_back(python_of(*step.instruction, step.decision, names));
  return lines;
}

std::string Trace::python() const {
  std::string text = "# from tvm import s_tir\ndef apply_trace(sch: s_tir.Schedule) -> None:";
  for (const std::string& line : python_lines()) text += "\n  " + line;
  return steps.empty() ? text + "\n  pass" : text;
}

}  // namespace tilewright
