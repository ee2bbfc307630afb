#include "tilewright/script/value.h"

#include <algorithm>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"

namespace tilewright::script {
namespace {

Expr vector_load(const BufferRegion& region) {
  std::vector<Expr> indices;
  for (const Range& range : region.ranges) {
    const std::optional<int64_t> lanes = as_int(range.extent);
    const int64_t most = &range == &region.ranges.back() ? kMaxLanes : 1;
    if (!lanes || *lanes < 1 || *lanes > most) {
      fail(ErrorKind::kProgram,
           "a slice of `{}` is a value only on the last axis, with a constant length of 1 to {}",
           region.buffer->name.c_str(), kMaxLanes);
    }
    indices.push_back(ramp(range.min, literal_like(range.min, 1), static_cast<int>(*lanes)));
  }
  return load(region.buffer, std::move(indices));
}

Range range_of_index(const Expr& index) {
  if (const auto* lanes = index.as<Ramp>()) {
    return {lanes->base, lanes->stride * (index.dtype().lanes - 1) + 1};
  }
  return {to_index(index), constant(index.dtype(), 1)};
}

}  // namespace

std::string describe(const Value& value) {
  return std::visit<std::string>(
      Overloaded{
          [](std::monostate) { return "None"; }, [](bool flag) { return flag ? "True" : "False"; },
          [](int64_t number) { return fmt::format("the integer {}", number); },
          [](double number) { return fmt::format("the float {}", number); },
          [](const std::string& text) { return fmt::format("the string \"{:.40}\"", text); },
          [](const Expr& expr) { return "an expression of type " + expr.dtype().name(); },
          [](const Buffer& buffer) { return "the buffer `" + buffer->name + "`"; },
          [](const Range&) { return "a range"; },
          [](const BufferRegion& region) { return "a region of `" + region.buffer->name + "`"; },
          [](const Sequence& sequence) {
            return fmt::format("a {} of {}", sequence.is_tuple ? "tuple" : "list",
                               sequence.items.size());
          },
          [](const Dictionary&) { return "a dictionary"; }, [](const Slice&) { return "a slice"; },
          [](const Builtin& builtin) {
            return builtin.name.empty() ? "`T`" : "`T." + builtin.name + "`";
          },
          [](const Shared<Directive>& directive) { return "`T." + directive->name + "(...)`"; },
          [](const std::shared_ptr<const Macro>&) { return "a macro"; },
          [](const PrimFunc&) { return "a function"; },
          [](const Shared<Module>&) { return "a module"; },
          [](const Shared<Foreign>& foreign) { return "a Python " + foreign->type_name; }},
      value.data);
}

void expected(std::string_view what, const Value& found) {
  fail(ErrorKind::kProgram, "expected {}, not {}", what, describe(found));
}

Expr to_expr(const Value& value) {
  if (const auto* expr = value.as<Expr>()) return *expr;
  if (const auto* number = value.as<int64_t>()) return integer(*number);
  if (const auto* number = value.as<double>()) return float_constant(kFloat32, *number);
  if (const auto* flag = value.as<bool>()) return boolean(*flag);
  if (const auto* text = value.as<std::string>()) return string_constant(*text);
  if (const auto* region = value.as<BufferRegion>()) return vector_load(*region);
  if (const auto* buffer = value.as<Buffer>(); buffer && (*buffer)->producer) {
    if ((*buffer)->shape.empty()) return load(*buffer, {});
  }
  expected("an expression", value);
}

Expr to_expr(const Value& value, DType like) {
  if (const auto* number = value.as<int64_t>(); number && (like.is_float() || like.is_integer())) {
    return like == kInt32 ? integer(*number) : literal_like(constant(like.element(), 0), *number);
  }
  if (const auto* number = value.as<double>(); number && like.is_float()) {
    return float_constant(like.element(), *number);
  }
  return to_expr(value);
}

std::vector<Expr> to_operands(const std::vector<Value>& values) {
  std::vector<Expr> operands(values.size());
  DType like = kVoid;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].is_plain_number()) continue;
    operands[i] = to_expr(values[i]);
    like = like.is_void() ? operands[i].dtype() : common_type(like, operands[i].dtype());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!operands[i]) operands[i] = to_expr(values[i], like);
  }
  return operands;
}

Expr to_index(const Value& value) {
  Expr index = value.as<int64_t>() || value.as<Expr>() ? to_expr(value) : Expr();
  if (!index || !index.dtype().is_integer() || index.dtype().is_vector()) {
    expected("an integer", value);
  }
  return index;
}

Expr to_condition(const Value& value) {
  Expr condition = to_expr(value);
  if (condition.dtype().is_handle() || condition.dtype().is_void()) expected("a condition", value);
  return condition.dtype().is_bool() ? condition : ne(condition, 0);
}

int64_t to_integer(const Value& value) {
  if (const auto* number = value.as<int64_t>()) return *number;
  if (const auto* flag = value.as<bool>()) return *flag ? 1 : 0;
  if (const auto* expr = value.as<Expr>()) {
    if (const auto number = as_int(*expr)) return *number;
  }
  expected("a constant integer", value);
}

std::string to_string(const Value& value) {
  if (const auto* text = value.as<std::string>()) return *text;
  if (const auto* expr = value.as<Expr>(); expr && expr->as<StringImm>()) {
    return expr->as<StringImm>()->value;
  }
  expected("a string", value);
}

std::optional<DType> as_dtype(const Value& value) {
  if (const auto* builtin = value.as<Builtin>()) return DType::parse(builtin->name);
  const auto* text = value.as<std::string>();
  if (!text) return std::nullopt;
  if (text->empty()) return kVoid;
  if (*text == "int" || *text == "uint" || *text == "float") return DType::parse(*text + "32");
  if (*text == "uint1" || *text == "int1") return kBool;
  return DType::parse(*text);
}

DType to_dtype(const Value& value) {
  const std::optional<DType> dtype = as_dtype(value);
  if (!dtype) expected("a type such as \"float32\"", value);
  return *dtype;
}

std::vector<Value> to_items(const Value& value) {
  if (const auto* sequence = value.as<Sequence>()) return sequence->items;
  if (value.is_none()) return {};
  return {value};
}

BufferRegion to_region(const Value& value) {
  if (const auto* region = value.as<BufferRegion>()) return *region;
  if (const auto* buffer = value.as<Buffer>()) return whole_region(*buffer);
  const Load* element = value.as<Expr>() ? value.as<Expr>()->as<Load>() : nullptr;
  if (!element) expected("a region of a buffer", value);
  BufferRegion region{element->buffer};
  for (const Expr& index : element->indices) region.ranges.push_back(range_of_index(index));
  return region;
}

Attribute to_attribute(const Value& value) {
  if (const auto* number = value.as<double>()) return {float_constant(kFloat64, *number)};
  if (const auto* buffer = value.as<Buffer>()) return {Expr((*buffer)->data)};
  if (value.as<Dictionary>()) return {to_attributes(value)};
  const auto* sequence = value.as<Sequence>();
  if (!sequence) return {to_expr(value)};
  std::vector<Attribute> items;
  for (const Value& item : sequence->items) {
    if (!item.is_none()) items.push_back(to_attribute(item));
  }
  return {std::move(items)};
}

Attributes to_attributes(const Value& value) {
  if (value.is_none()) return {};
  const auto* dictionary = value.as<Dictionary>();
  if (!dictionary) expected("a dictionary", value);
  Attributes attributes;
  for (size_t i = 0; i < dictionary->keys.size(); ++i) {
    if (dictionary->values[i].is_none()) continue;
    attributes[to_string(dictionary->keys[i])] = to_attribute(dictionary->values[i]);
  }
  return attributes;
}

std::optional<bool> truth(const Value& value) {
  if (value.as<Expr>() || value.as<BufferRegion>()) return std::nullopt;
  if (const auto* number = value.as<double>()) return *number != 0;
  if (const auto* text = value.as<std::string>()) return !text->empty();
  if (const auto* sequence = value.as<Sequence>()) return !sequence->items.empty();
  if (const auto* dictionary = value.as<Dictionary>()) return !dictionary->keys.empty();
  if (value.as<Shared<Foreign>>()) expected("a condition", value);
  return value.is_plain_number() ? to_integer(value) != 0 : !value.is_none();
}

Value tuple_of(const std::vector<Expr>& exprs) { return Sequence{{exprs.begin(), exprs.end()}}; }

Range range_between(const Value& start, const Value& stop) {
  Expr first = to_index(start);
  Expr last = to_index(stop);
  if (start.is_plain_number()) first = to_expr(start, last.dtype());
  if (stop.is_plain_number()) last = to_expr(stop, first.dtype());
  const DType dtype = common_type(first.dtype(), last.dtype());
  first = cast(dtype, first);
  last = cast(dtype, last);
  if (const Binary* sum = as_binary(last, BinaryOp::kAdd); sum && identical(sum->a, first)) {
    return {first, sum->b};
  }
  if (is_int(first, 0) || !dtype.is_index() || (as_int(first) && as_int(last))) {
    return {first, last - first};
  }
  return {first, arith::Analyzer().simplify(last - first)};
}

Range to_range(const Value& value) {
  if (const auto* given = value.as<Range>()) return *given;
  const auto* pair = value.as<Sequence>();
  if (!pair) return range_between(int64_t{0}, value);
  if (pair->items.size() != 2) expected("an extent or a (start, stop) pair", value);
  return range_between(pair->items[0], pair->items[1]);
}

Parameters::Parameters(std::string_view callee, const Arguments& arguments, size_t required,
                       std::initializer_list<std::string_view> names) {
  if (arguments.positional.size() > names.size()) {
    fail(ErrorKind::kProgram, "`{}` takes at most {} argument{}, not {}", callee, names.size(),
         names.size() == 1 ? "" : "s", arguments.positional.size());
  }
  slots_.reserve(names.size());
  for (const std::string_view name : names) {
    const size_t i = slots_.size();
    slots_.emplace_back(name, i < arguments.positional.size() ? &arguments.positional[i] : nullptr);
  }
  for (const Keyword& keyword : arguments.keywords) {
    const auto slot = std::ranges::find(slots_, keyword.name, &decltype(slots_)::value_type::first);
    if (slot == slots_.end()) {
      fail(ErrorKind::kProgram, "`{}` has no parameter `{}`", callee, keyword.name);
    }
    if (slot->second) fail(ErrorKind::kProgram, "`{}` is given `{}` twice", callee, keyword.name);
    slot->second = &keyword.value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!slots_[i].second) fail(ErrorKind::kProgram, "`{}` needs `{}`", callee, slots_[i].first);
  }
}

const Value& Parameters::operator[](std::string_view name) const {
  static const Value kNone;
  const auto slot = std::ranges::find(slots_, name, &decltype(slots_)::value_type::first);
  return slot != slots_.end() && slot->second ? *slot->second : kNone;
}

}  // namespace tilewright::script
