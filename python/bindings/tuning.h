// What the bindings of compiling, tuning and the database share.
#pragma once

#include "bindings.h"
#include "tilewright/tune/compile.h"

namespace tilewright::python {

/// A string, a dictionary, or anything that prints as a target.
Target target_from(nb::handle target);
/// None, or a `RayRunner`, which must outlive the options.
void choose_runner(nb::handle runner, TuneOptions& options);

}  // namespace tilewright::python
