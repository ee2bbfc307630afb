// Carries a trace over to a program that differs only in its names.
#pragma once

#include "tilewright/schedule/schedule.h"

namespace tilewright {

/// Each block that `trace` looks up in `from` is looked up at the same position in `to`.
Result<Trace> translate_trace(Trace trace, const Module& from, const Module& to);
/// The same trace, for a module in which the function `from` is called `to`.
Trace rename_function(Trace trace, const std::string& from, const std::string& to);

}  // namespace tilewright
