#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "tilewright/ir/build.h"
#include "tilewright/script/builtins.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/elaborator.h"
#include "tilewright/script/lexer.h"
#include "tilewright/script/operators.h"

namespace tilewright::script {
namespace {

/// An integer that only a uint64 can hold is one.
Value number(std::string_view token) {
  std::string text(token);
  std::erase(text, '_');
  const size_t prefix = text.size() > 2 && text[0] == '0' ? std::string_view("bBoOxX").find(text[1])
                                                          : std::string_view::npos;
  const bool has_prefix = prefix != std::string_view::npos;
  const char* first = text.data() + (has_prefix ? 2 : 0);
  const char* last = text.data() + text.size();
  Value value;
  std::from_chars_result result{};
  if (!has_prefix && text.find_first_of(".eE") != std::string::npos) {
    double real = 0;
    result = std::from_chars(first, last, real);
    value = real;
  } else {
    uint64_t whole = 0;
    result = std::from_chars(first, last, whole,
                             !has_prefix  ? 10
                             : prefix < 2 ? 2
                             : prefix < 4 ? 8
                                          : 16);
    const auto bits = static_cast<int64_t>(whole);
    value = bits >= 0 ? Value(bits) : Value(Expr(kUInt64, IntImm{bits}));
  }
  if (result.ptr != last) fail(ErrorKind::kScript, "this is not a number");
  if (result.ec != std::errc{}) fail(ErrorKind::kScript, "this number does not fit in 64 bits");
  return value;
}

Value read(const Binding& binding) {
  return binding.is_scalar ? load(*binding.value.as<Buffer>(), {integer(0)}) : binding.value;
}

}  // namespace

Value Elaborator::evaluate(const Syntax& node) {
  const Level level(*this, node);
  switch (node.form) {
    case Form::kName: return name(node);
    case Form::kNumber: return number(node.text);
    case Form::kString: return string(node);
    case Form::kAttribute: return attribute(node, evaluate(node[0]));
    case Form::kIndex: return index(node);
    case Form::kCall: return call(node);
    case Form::kUnary: return unary(node);
    case Form::kBinary:
      return node.text == "and" || node.text == "or" ? logical(node) : binary(node);
    case Form::kChain: return logical(node);
    case Form::kConditional: return conditional(node);
    default: return collection(node);
  }
}

Value Elaborator::name(const Syntax& node) {
  const std::string_view text = node.text;
  if (const Binding* binding = frame_.names->find(text)) {
    spend(node, binding->weight);
    return read(*binding);
  }
  if (text == "True" || text == "False") return text == "True";
  if (text == "None") return {};
  if (std::optional<Value> found = host() ? host()->look_up(text) : std::nullopt)
    return std::move(*found);
  if (const Var symbol = builder_ ? builder_->find_symbol(std::string(text)) : Var())
    return Expr(symbol);
  if (std::optional<Builtin> builtin = predefined(text)) return std::move(*builtin);
  if (text == "__name__") return std::string();
  if (std::optional<Value> found = ask_host(node)) return std::move(*found);
  reject(node, fmt::format("`{}` is not defined", text));
}

Value Elaborator::string(const Syntax& node) {
  std::string text = decode_string(node.text);
  for (const Syntax* next : node.parts) text += decode_string(next->text);
  spend(node, std::ssize(text) / 16);
  return text;
}

Value Elaborator::attribute(const Syntax& node, const Value& object) {
  at_ = &node;
  if (std::optional<Value> found = attribute_of(object, node.text)) {
    if (const auto* items = found->as<Sequence>()) spend(node, std::ssize(items->items));
    return std::move(*found);
  }
  if (host() && !object.as<Builtin>()) return host()->attribute(object, node.text);
  reject(node, fmt::format("{} has no `{}`", describe(object), node.text));
}

Value Elaborator::index(const Syntax& node) {
  const bool is_region = std::exchange(wants_regions_, false);
  const Value object = evaluate(node[0]);
  Value position = evaluate(node[1]);
  wants_regions_ = is_region;
  if (const auto* buffer = object.as<Buffer>(); buffer && is_region) {
    Sequence axes{to_items(position)};
    axes.items.resize(std::max(axes.items.size(), (*buffer)->shape.size()),
                      Slice{std::vector<Value>(3)});
    position = std::move(axes);
  }
  at_ = &node;
  if (std::optional<Value> found = subscript(object, position, span(node)))
    return std::move(*found);
  if (!host()) reject(node, fmt::format("{} cannot be subscripted", describe(object)));
  return host()->index(object, position);
}

std::vector<Value> Elaborator::items_of(const Value& value) {
  if (const auto* sequence = value.as<Sequence>()) return sequence->items;
  if (!value.as<Shared<Foreign>>() || !host()) expected("a sequence", value);
  return host()->items(value);
}

void Elaborator::append_item(const Syntax& node, std::vector<Value>& items) {
  if (node.form != Form::kUnpack) return items.push_back(evaluate(node));
  const Value packed = evaluate(node[0]);
  at_ = &node;
  for (Value& item : items_of(packed)) items.push_back(std::move(item));
}

Arguments Elaborator::arguments(const Syntax& node) {
  Arguments given;
  given.positional.reserve(node.parts.size() - 1);
  for (const Syntax* part : node.parts.subspan(1)) {
    if (part->form == Form::kKeyword) {
      given.keywords.push_back({std::string(part->text), evaluate((*part)[0])});
    } else if (part->form == Form::kUnpack && part->text == "**") {
      const Value packed = evaluate((*part)[0]);
      const auto* dictionary = packed.as<Dictionary>();
      if (!dictionary) expected("a dictionary", packed);
      for (size_t i = 0; i < dictionary->keys.size(); ++i) {
        given.keywords.push_back({to_string(dictionary->keys[i]), dictionary->values[i]});
      }
    } else {
      append_item(*part, given.positional);
    }
  }
  return given;
}

Value Elaborator::call(const Syntax& node) {
  const Level level(*this, node);
  const Syntax& head = node[0];
  const int64_t before = spent_;
  Value callee = evaluate(head.form == Form::kAttribute ? head[0] : head);
  const bool on_object = head.form == Form::kAttribute && is_method(callee, head.text);
  if (head.form == Form::kAttribute && !on_object) callee = attribute(head, callee);
  const std::string_view title =
      callee.as<Builtin>() ? std::string_view(callee.as<Builtin>()->name) : "";
  const bool outer = std::exchange(
      wants_regions_, title == "reads" || title == "writes" || title == "match_buffer");
  Arguments given = arguments(node);
  wants_regions_ = outer;
  at_ = &node;
  if (on_object) return *call_method(callee, head.text, given, span(node));
  if (const auto* builtin = callee.as<Builtin>()) {
    const bool is_tirx = builtin->is_tirx || (builder_ && builder_->is_tirx());
    // The magnitude of an integer mentions it three times.
    if (builtin->name.ends_with("abs")) spend(node, 2 * (spent_ - before));
    return call_builtin({builtin->name, is_tirx}, std::move(given), span(node));
  }
  if (const auto* macro = callee.as<std::shared_ptr<const Macro>>()) {
    return expand(**macro, given, node, spent_ - before);
  }
  if (const auto* func = callee.as<PrimFunc>()) {
    calls_functions_ = true;
    return call_function(*func, given, span(node));
  }
  if (!host()) reject(head, fmt::format("{} cannot be called", describe(callee)));
  return host()->call(callee, given);
}

Value Elaborator::unary(const Syntax& node) {
  const Value operand = evaluate(node[0]);
  at_ = &node;
  if (node.text == "-" && node[0].text == "9223372036854775808") {
    return std::numeric_limits<int64_t>::min();
  }
  std::optional<Value> result = apply_unary(node.text, operand);
  if (!result) result = ask_host(node);
  if (!result) reject(node, fmt::format("`{}` does not apply to {}", node.text, describe(operand)));
  return std::move(*result);
}

Value Elaborator::binary(const Syntax& node) {
  const Value a = evaluate(node[0]);
  const Value b = evaluate(node[1]);
  at_ = &node;
  std::optional<Value> result = apply_binary(node.text, a, b);
  if (!result) result = ask_host(node);
  if (!result) {
    reject(node,
           fmt::format("`{}` does not apply to {} and {}", node.text, describe(a), describe(b)));
  }
  if (const auto* items = result->as<Sequence>()) spend(node, std::ssize(items->items));
  return std::move(*result);
}

Value Elaborator::logical(const Syntax& node) {
  const bool is_or = node.text == "or";
  Value a = evaluate(node[0]);
  if (const std::optional<bool> known = truth(a)) return *known == is_or ? a : evaluate(node[1]);
  const Value b = evaluate(node[1]);
  at_ = &node;
  return tilewright::binary(is_or ? BinaryOp::kOr : BinaryOp::kAnd, to_condition(a),
                            to_condition(b));
}

Value Elaborator::conditional(const Syntax& node) {
  const Value condition = evaluate(node[0]);
  if (const std::optional<bool> known = truth(condition)) return evaluate(node[*known ? 1 : 2]);
  const std::vector<Value> given{evaluate(node[1]), evaluate(node[2])};
  at_ = &node;
  const std::vector<Expr> arms = to_operands(given);
  return if_then_else(to_condition(condition), arms[0], arms[1], span(node));
}

Value Elaborator::collection(const Syntax& node) {
  if (node.form == Form::kSlice) {
    return Slice{{evaluate(node.parts[0]), evaluate(node.parts[1]), evaluate(node.parts[2])}};
  }
  if (node.form == Form::kDict) {
    Dictionary dictionary;
    for (size_t i = 0; i < node.parts.size(); ++i) {
      (i % 2 == 0 ? dictionary.keys : dictionary.values).push_back(evaluate(node[i]));
    }
    return dictionary;
  }
  if (node.form == Form::kTuple || node.form == Form::kList) {
    Sequence sequence{{}, node.form == Form::kTuple};
    sequence.items.reserve(node.parts.size());
    for (const Syntax* part : node.parts) append_item(*part, sequence.items);
    return sequence;
  }
  if (node.form != Form::kPython) reject(node, "this does not belong here");
  if (std::optional<Value> result = ask_host(node)) return std::move(*result);
  reject(node, fmt::format("{} needs Python, and this text is read as data", node.text));
}

std::optional<Value> Elaborator::ask_host(const Syntax& node) {
  if (!host()) return std::nullopt;
  const std::string_view source = frame_.tree->text(node);
  std::vector<Keyword> names;
  for (const Binding* binding : frame_.names->all()) {
    if (source.find(binding->name) == std::string_view::npos) continue;
    names.push_back({std::string(binding->name), read(*binding)});
  }
  at_ = &node;
  return host()->evaluate(source, names);
}

}  // namespace tilewright::script
