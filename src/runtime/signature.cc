// Evaluates and prints the parts of a signature. `binding.cc` checks calls against it.
#include "tilewright/runtime/signature.h"

#include <algorithm>
#include <array>
#include <limits>

#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"
#include "tilewright/support/small_array.h"

namespace tilewright::runtime {
namespace {

using Op = Formula::Op;

constexpr int64_t kOverflow = std::numeric_limits<int64_t>::min();

int64_t apply(Op op, int64_t a, int64_t b) {
  if (a == kOverflow || b == kOverflow) return kOverflow;
  int64_t result = 0;
  switch (op) {
    case Op::kAdd: return __builtin_add_overflow(a, b, &result) ? kOverflow : result;
    case Op::kSub: return __builtin_sub_overflow(a, b, &result) ? kOverflow : result;
    case Op::kMul: return __builtin_mul_overflow(a, b, &result) ? kOverflow : result;
    case Op::kDiv: return b == 0 ? 0 : a / b;
    case Op::kMod: return b == 0 ? 0 : a % b;
    case Op::kFloorDiv: return b == 0 ? 0 : floor_div(a, b);
    case Op::kFloorMod: return b == 0 ? 0 : floor_mod(a, b);
    case Op::kMin: return std::min(a, b);
    default: return std::max(a, b);
  }
}

std::string write(Op op, const std::string& a, const std::string& b) {
  switch (op) {
    case Op::kAdd: return fmt::format("({} + {})", a, b);
    case Op::kSub: return fmt::format("({} - {})", a, b);
    case Op::kMul: return fmt::format("({} * {})", a, b);
    case Op::kDiv: return fmt::format("truncdiv({}, {})", a, b);
    case Op::kMod: return fmt::format("truncmod({}, {})", a, b);
    case Op::kFloorDiv: return fmt::format("({} // {})", a, b);
    case Op::kFloorMod: return fmt::format("({} % {})", a, b);
    case Op::kMin: return fmt::format("min({}, {})", a, b);
    default: return fmt::format("max({}, {})", a, b);
  }
}

/// Reduces a formula that has steps to one `T`.
template <class T, class Leaf, class Combine>
T fold(const Formula& formula, const Leaf& leaf, const Combine& combine) {
  if (formula.steps.size() == 1) return leaf(formula.steps.front());
  SmallArray<T> stack(formula.steps.size());
  size_t depth = 0;
  for (const Formula::Step& step : formula.steps) {
    if (step.op == Op::kConstant || step.op == Op::kSymbol) {
      stack[depth++] = leaf(step);
    } else {
      --depth;
      stack[depth - 1] = combine(step.op, stack[depth - 1], stack[depth]);
    }
  }
  return stack[0];
}

}  // namespace

int64_t Formula::evaluate(const Slot* symbols) const {
  const auto leaf = [&](const Step& step) {
    return step.op == Op::kConstant ? step.value : symbols[step.value].integer;
  };
  return steps.empty() ? 0 : fold<int64_t>(*this, leaf, apply);
}

std::string Signature::text(const Formula& formula) const {
  if (formula.steps.empty()) return "0";
  const auto leaf = [&](const Formula::Step& step) {
    return step.op == Op::kConstant ? std::to_string(step.value) : symbols[step.value].name;
  };
  const auto whole = fold<std::string>(formula, leaf, write);
  return whole.starts_with('(') ? whole.substr(1, whole.size() - 2) : whole;
}

bool Formula::mentions(int64_t symbol) const {
  return std::ranges::any_of(
      steps, [&](const Step& step) { return step.op == Op::kSymbol && step.value == symbol; });
}

Parameter output_parameter(std::string name, const Layout& layout) {
  Parameter parameter{
      .name = std::move(name), .dtype = layout.dtype, .is_array = true, .is_written = true};
  for (const int64_t extent : layout.shape) parameter.shape.push_back({{{Op::kConstant, extent}}});
  return parameter;
}

size_t Signature::input_count() const {
  return std::ranges::count_if(
      parameters, [](const Parameter& it) { return !it.is_constant && !it.is_written; });
}

std::string Signature::text(const Parameter& parameter) const {
  std::string shape;
  for (const Formula& extent : parameter.shape) shape += (shape.empty() ? "" : ", ") + text(extent);
  return fmt::format("{}{}: {}{}", parameter.is_written ? "out " : "", parameter.name,
                     parameter.dtype.name(), parameter.is_array ? "[" + shape + "]" : "");
}

std::string Signature::text() const {
  std::string list;
  for (const Parameter& parameter : parameters) {
    if (!parameter.is_constant) list += (list.empty() ? "" : ", ") + text(parameter);
  }
  return fmt::format("{}({}){}", name, list, result.is_void() ? "" : " -> " + result.name());
}

}  // namespace tilewright::runtime
