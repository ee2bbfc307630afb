// Python's operators, subscripts and attributes on a script's values.
//
// Each gives nothing where the operands are not its kind, so that the host can have a turn.
#pragma once

#include <optional>
#include <string_view>

#include "tilewright/script/value.h"

namespace tilewright::script {

/// `op` is spelled as in Python. Plain numbers give plain numbers.
std::optional<Value> apply_binary(std::string_view op, const Value& a, const Value& b);
std::optional<Value> apply_unary(std::string_view op, const Value& a);
/// Of a buffer, this is a load, or a region if the subscript has slices.
std::optional<Value> subscript(const Value& object, const Value& index, const Span& span = {});
std::optional<Value> attribute_of(const Value& object, std::string_view name);

/// `buffer[index] = value`.
Stmt assign_element(const Buffer& buffer, const Value& index, const Value& value, const Span& span);

}  // namespace tilewright::script
