// Reads TVMScript. The text is data: nothing in it is executed, and its imports are ignored.
#pragma once

#include <string>

#include "tilewright/ir/ir.h"

namespace tilewright {

/// The text's one `@I.ir_module` class or, if it has none, a module of its `@T.prim_func`s.
/// `path` names the text in errors.
Module parse_module(std::string text, std::string path = "<string>");
/// The text's only function, or the one named "main".
PrimFunc parse_function(std::string text, std::string path = "<string>");

Module parse_module_file(const std::string& path);
PrimFunc parse_function_file(const std::string& path);

}  // namespace tilewright
