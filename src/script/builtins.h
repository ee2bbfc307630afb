// The functions that `T` provides. Scripts and Python reach the same ones.
#pragma once

#include <optional>
#include <string_view>

#include "tilewright/script/value.h"

namespace tilewright::script {

/// `parent.name`, under its own name if that is an older spelling.
std::optional<Builtin> member_of(const Builtin& parent, std::string_view name);
/// What a name means when nothing defines it: `T`, `I`, `range` and a few more.
std::optional<Builtin> predefined(std::string_view name);

Value call_builtin(const Builtin& callee, Arguments arguments, const Span& span = {});
/// `object.name(arguments)`, or nothing if the object has no such built-in method.
std::optional<Value> call_method(const Value& object, std::string_view name,
                                 const Arguments& arguments, const Span& span = {});
bool is_method(const Value& object, std::string_view name);

/// The name of the node that applies `op` without folding, such as "FloorDiv".
std::string_view node_name(BinaryOp op);

}  // namespace tilewright::script
