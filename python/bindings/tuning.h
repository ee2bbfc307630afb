// What the bindings of compiling, tuning and the database share.
#pragma once

#include "bindings.h"
#include "tilewright/codegen/target.h"

namespace tilewright::python {

/// A string, a dictionary, or anything that prints as a target.
Target target_from(nb::handle target);

}  // namespace tilewright::python
