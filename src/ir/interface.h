// What a function looks like from outside.
#pragma once

#include <string>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/runtime/signature.h"

namespace tilewright {

/// An array counts as written if it is stored to, also through a view, or if its address escapes.
/// `constants` names the arrays that are bound ahead of the calls. None may be stored to.
runtime::Signature signature_of(const PrimFunc& func,
                                const std::vector<std::string>& constants = {});

/// The function that a module is called through: its only public one, or else "main".
std::string entry_of(const Module& module);
/// The module of one function, under the name "main".
Module module_of(const PrimFunc& func);

}  // namespace tilewright
