// The reference interpreter. It defines what a program means.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "tilewright/ir/ir.h"
#include "tilewright/runtime/signature.h"

namespace tilewright {

/// Called now and then during a long computation, which it may end by throwing.
using Poll = std::function<void()>;

/// Runs a function, with every loop in order, and returns its result. Arguments are checked as a
/// kernel checks them. An access out of bounds is a kProgram error, and a failed assertion a
/// kRuntime one. A temporary starts out poisoned: with NaN if it holds floats.
runtime::Slot interpret(const Module& module, const std::string& entry,
                        std::span<const runtime::Argument> arguments, const Poll& poll = {});
runtime::Slot interpret(const PrimFunc& func, std::span<const runtime::Argument> arguments);

inline runtime::Slot interpret(const PrimFunc& func,
                               std::initializer_list<runtime::Argument> arguments) {
  return interpret(func, std::span(arguments.begin(), arguments.size()));
}

}  // namespace tilewright
