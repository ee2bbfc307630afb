// Writes IR as TVMScript.
#pragma once

#include <string>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright {

/// A function or module parses back equal, with no host. The other forms are for people: they use
/// their free variables and buffers without declaring them.
std::string to_script(const Expr& expr);
std::string to_script(const Stmt& stmt);
std::string to_script(const BufferRegion& region);
std::string to_script(const Attribute& attribute);
std::string to_script(const PrimFunc& func);
std::string to_script(const Module& module);

/// `text` as a Python string literal.
std::string quote(std::string_view text);

}  // namespace tilewright
