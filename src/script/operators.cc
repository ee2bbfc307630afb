#include "tilewright/script/operators.h"

#include <algorithm>
#include <cmath>

#include "tilewright/ir/build.h"
#include "tilewright/ir/scalar.h"
#include "tilewright/script/builtins.h"
#include "tilewright/script/limits.h"

namespace tilewright::script {
namespace {

std::optional<BinaryOp> find_operator(std::string_view op) {
  for (int i = 0; i <= static_cast<int>(BinaryOp::kOr); ++i) {
    const auto candidate = static_cast<BinaryOp>(i);
    if (candidate != BinaryOp::kMod && spelling(candidate) == op) return candidate;
  }
  return std::nullopt;
}

[[noreturn]] void overflow() { fail(ErrorKind::kProgram, "this integer does not fit in 64 bits"); }

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) overflow();
  return product;
}

int64_t checked_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = checked_product(result, base);
    if (exponent > 1) base = checked_product(base, base);
  }
  return result;
}

double to_double(const Value& number) {
  return number.as<double>() ? *number.as<double>() : static_cast<double>(to_integer(number));
}

Value on_integers(BinaryOp op, int64_t a, int64_t b) {
  int64_t result = 0;
  if (op == BinaryOp::kAdd && __builtin_add_overflow(a, b, &result)) overflow();
  if (op == BinaryOp::kSub && __builtin_sub_overflow(a, b, &result)) overflow();
  if (op == BinaryOp::kMul || (op == BinaryOp::kFloorDiv && b == -1)) return checked_product(a, b);
  if (op == BinaryOp::kShiftLeft || op == BinaryOp::kShiftRight) {
    if (b < 0) fail(ErrorKind::kProgram, "the shift count is negative");
    if (op == BinaryOp::kShiftLeft) return checked_product(a, checked_power(2, b));
  }
  result = apply(op, kInt64, {.i = a}, {.i = b}).i;
  return is_comparison(op) ? Value(result != 0) : Value(result);
}

std::optional<Value> on_numbers(BinaryOp op, const Value& a, const Value& b) {
  const bool divides = op >= BinaryOp::kDiv && op <= BinaryOp::kFloorMod;
  if (divides && to_double(b) == 0) fail(ErrorKind::kProgram, "division by zero");
  const bool is_bitwise = op >= BinaryOp::kBitAnd && op <= BinaryOp::kShiftRight;
  if (!a.as<double>() && !b.as<double>() && op != BinaryOp::kDiv) {
    const Value result = on_integers(op, to_integer(a), to_integer(b));
    const bool keeps_bool = is_bitwise && op <= BinaryOp::kBitXor && a.as<bool>() && b.as<bool>();
    return keeps_bool ? Value(to_integer(result) != 0) : result;
  }
  if (is_bitwise) return std::nullopt;
  const Scalar result = apply(op, kFloat64, {.f = to_double(a)}, {.f = to_double(b)});
  return is_comparison(op) ? Value(result.i != 0) : Value(result.f);
}

bool is_operand(const Value& value) {
  const auto* buffer = value.as<Buffer>();
  return value.is_plain_number() || value.as<Expr>() || value.as<BufferRegion>() ||
         (buffer && (*buffer)->producer && (*buffer)->shape.empty());
}

Expr on_exprs(BinaryOp op, const Value& a, const Value& b) {
  Expr x = a.is_plain_number() ? Expr() : to_expr(a);
  Expr y = x ? to_expr(b, x.dtype()) : to_expr(b);
  if (!x) x = to_expr(a, y.dtype());
  if (op == BinaryOp::kDiv && !x.dtype().is_float() && !y.dtype().is_float()) {
    fail(ErrorKind::kProgram, "`/` on integers is ambiguous: use `//`, T.truncdiv or a cast");
  }
  const bool on_bools = x.dtype().is_bool() && y.dtype().is_bool();
  if (on_bools && op == BinaryOp::kAdd) x = cast(kInt32.with_lanes(x.dtype().lanes), x);
  return binary(op, std::move(x), std::move(y));
}

Value power(const Value& a, const Value& b) {
  if (!a.is_plain_number() || !b.is_plain_number()) return call(Op::kPow, to_operands({a, b}));
  if (a.as<double>() || b.as<double>() || to_integer(b) < 0) {
    return std::pow(to_double(a), to_double(b));
  }
  return checked_power(to_integer(a), to_integer(b));
}

/// Python's `==`, between values that are known now.
std::optional<bool> same(const Value& a, const Value& b) {
  if (a.is_plain_number() && b.is_plain_number()) return truth(*on_numbers(BinaryOp::kEq, a, b));
  if (a.is_none() || b.is_none()) return a.is_none() && b.is_none();
  const auto* x = a.as<std::string>();
  const auto* y = b.as<std::string>();
  return x && y ? std::optional(*x == *y) : std::nullopt;
}

std::optional<Value> on_others(std::string_view op, const Value& a, const Value& b) {
  const bool negated = op == "!=" || op == "is not" || op == "not in";
  if (op == "==" || op == "!=" || op.starts_with("is")) {
    const std::optional<bool> equal = same(a, b);
    return equal ? std::optional<Value>(*equal != negated) : std::nullopt;
  }
  const auto* left = a.as<Sequence>();
  const auto* right = b.as<Sequence>();
  if (op.ends_with("in") && right) {
    for (const Value& item : right->items) {
      const std::optional<bool> equal = same(a, item);
      if (!equal) return std::nullopt;
      if (*equal) return !negated;
    }
    return negated;
  }
  if (op == "+" && a.as<std::string>() && b.as<std::string>()) return to_string(a) + to_string(b);
  if (op == "+" && left && right) {
    Sequence joined = *left;
    joined.items.insert(joined.items.end(), right->items.begin(), right->items.end());
    return joined;
  }
  if (op == "*" && left && b.as<int64_t>() &&
      std::ranges::all_of(left->items, &Value::is_plain_number) && to_integer(b) <= kMaxLanes &&
      std::ssize(left->items) * to_integer(b) <= kMaxLanes) {
    Sequence repeated{{}, left->is_tuple};
    for (int64_t i = 0; i < to_integer(b); ++i) {
      repeated.items.insert(repeated.items.end(), left->items.begin(), left->items.end());
    }
    return repeated;
  }
  return std::nullopt;
}

Range slice_range(const Slice& slice, const Expr& extent) {
  return range_between(slice.parts[0].is_none() ? Value(int64_t{0}) : slice.parts[0],
                       slice.parts[1].is_none() ? Value(extent) : slice.parts[1]);
}

Expr slice_lanes(const Slice& slice, const Expr& extent) {
  const Range range = slice_range(slice, extent);
  const int64_t step = slice.parts[2].is_none() ? 1 : to_integer(slice.parts[2]);
  const std::optional<int64_t> length = as_int(range.extent);
  if (!length || *length < 1 || step < 1 || (*length - 1) / step >= kMaxLanes) {
    fail(ErrorKind::kProgram, "this slice must have a constant length of 1 to {}", kMaxLanes);
  }
  return ramp(range.min, literal_like(range.min, step), static_cast<int>((*length - 1) / step + 1));
}

std::span<const Value> subscripts(const Buffer& buffer, const Value& index) {
  const auto* tuple = index.as<Sequence>();
  const std::span<const Value> items = tuple ? std::span(tuple->items) : std::span(&index, 1);
  if (items.size() != buffer->shape.size()) {
    fail(ErrorKind::kProgram, "`{}` has {} ax{}s, but is given {} ind{}", buffer->name.c_str(),
         buffer->shape.size(), buffer->shape.size() == 1 ? "i" : "e", items.size(),
         items.size() == 1 ? "ex" : "ices");
  }
  return items;
}

std::vector<Expr> to_indices(const Buffer& buffer, std::span<const Value> items) {
  std::vector<Expr> indices;
  indices.reserve(items.size());
  for (const Value& item : items) {
    const auto* slice = item.as<Slice>();
    indices.push_back(slice ? slice_lanes(*slice, buffer->shape[indices.size()]) : to_expr(item));
  }
  return indices;
}

Value subscript_buffer(const Buffer& buffer, const Value& index, const Span& span) {
  const std::span<const Value> items = subscripts(buffer, index);
  const auto is_range = [](const Value& item) {
    return item.as<Range>() || (item.as<Slice>() && item.as<Slice>()->parts[2].is_none());
  };
  if (std::ranges::none_of(items, is_range)) {
    return load(buffer, to_indices(buffer, items), {}, span);
  }
  BufferRegion region{buffer};
  for (const Value& item : items) {
    if (item.as<Range>()) {
      region.ranges.push_back(*item.as<Range>());
    } else if (is_range(item)) {
      region.ranges.push_back(slice_range(*item.as<Slice>(), buffer->shape[region.ranges.size()]));
    } else {
      const Expr point = to_index(item);
      region.ranges.push_back({point, constant(point.dtype(), 1)});
    }
  }
  return region;
}

std::optional<Value> subscript_sequence(const Sequence& sequence, const Value& index) {
  const int64_t size = std::ssize(sequence.items);
  const auto position = [&](const Value& given) {
    return to_integer(given) < 0 ? to_integer(given) + size : to_integer(given);
  };
  if (const auto* slice = index.as<Slice>()) {
    if (!slice->parts[2].is_none()) return std::nullopt;
    const auto bound = [&](const Value& given, int64_t least, int64_t otherwise) {
      return std::clamp(given.is_none() ? otherwise : position(given), least, size);
    };
    const int64_t start = bound(slice->parts[0], 0, 0);
    const auto first = sequence.items.begin();
    return Sequence{{first + start, first + bound(slice->parts[1], start, size)},
                    sequence.is_tuple};
  }
  const int64_t at = position(index);
  if (at < 0 || at >= size) {
    fail(ErrorKind::kProgram, "there is no item {} among {}", to_integer(index), size);
  }
  return sequence.items[at];
}

std::optional<Value> buffer_attribute(const Buffer& buffer, std::string_view name) {
  if (name == "data") return Expr(buffer->data);
  if (name == "shape") return tuple_of(buffer->shape);
  if (name == "strides") return tuple_of(strides_of(buffer));
  if (name == "elem_offset") return buffer->elem_offset ? buffer->elem_offset : integer(0);
  if (name == "dtype") return buffer->dtype.name();
  if (name == "name") return std::string(buffer->name);
  return std::nullopt;
}

}  // namespace

std::optional<Value> apply_binary(std::string_view op, const Value& a, const Value& b) {
  if (!is_operand(a) || !is_operand(b)) return on_others(op, a, b);
  if (op == "**") return power(a, b);
  const std::optional<BinaryOp> found = find_operator(op);
  if (!found) return on_others(op, a, b);
  if (a.is_plain_number() && b.is_plain_number()) return on_numbers(*found, a, b);
  return on_exprs(*found, a, b);
}

std::optional<Value> apply_unary(std::string_view op, const Value& a) {
  if (op == "not") {
    const std::optional<bool> known = truth(a);
    return known ? Value(!*known) : Value(logical_not(to_condition(a)));
  }
  if (!is_operand(a)) return std::nullopt;
  if (op == "+") return a;
  if (const auto* number = a.as<double>()) {
    return op == "-" ? std::optional<Value>(-*number) : std::nullopt;
  }
  if (a.is_plain_number()) return op == "-" ? checked_product(to_integer(a), -1) : ~to_integer(a);
  return op == "-" ? -to_expr(a) : call(Op::kBitNot, {to_expr(a)});
}

std::optional<Value> subscript(const Value& object, const Value& index, const Span& span) {
  if (const auto* buffer = object.as<Buffer>()) return subscript_buffer(*buffer, index, span);
  if (const auto* sequence = object.as<Sequence>()) return subscript_sequence(*sequence, index);
  if (const auto* dictionary = object.as<Dictionary>()) {
    for (size_t i = dictionary->keys.size(); i-- > 0;) {
      if (same(dictionary->keys[i], index).value_or(false)) return dictionary->values[i];
    }
    fail(ErrorKind::kProgram, "{} is not among the keys", describe(index));
  }
  const auto* builtin = object.as<Builtin>();
  if (builtin && builtin->name == "let") return index;
  if (builtin && builtin->name == "Ptr") return Builtin{"handle"};
  if (builtin && builtin->name == "Buffer") {
    // Without a type, the subscript is the shape.
    const std::vector<Value> items = to_items(index);
    const bool has_type = items.size() == 2 && as_dtype(items[1]);
    return call_builtin(*builtin, {has_type ? items : std::vector{index}});
  }
  return std::nullopt;
}

std::optional<Value> attribute_of(const Value& object, std::string_view name) {
  if (const auto* builtin = object.as<Builtin>()) return member_of(*builtin, name);
  if (const auto* buffer = object.as<Buffer>()) return buffer_attribute(*buffer, name);
  if (const auto* expr = object.as<Expr>(); expr && name == "dtype") return expr->dtype().name();
  if (const auto* module = object.as<Shared<Module>>()) {
    const auto found = (*module)->functions.find(std::string(name));
    if (found != (*module)->functions.end()) return found->second;
  }
  return std::nullopt;
}

Stmt assign_element(const Buffer& buffer, const Value& index, const Value& value,
                    const Span& span) {
  return store(buffer, to_indices(buffer, subscripts(buffer, index)), to_expr(value, buffer->dtype),
               {}, span);
}

}  // namespace tilewright::script
