// Converts between Python objects and a script's values.
#pragma once

#include "casters.h"
#include "tilewright/script/value.h"

namespace tilewright::python {

/// An object that has no counterpart is kept as it is, in a `script::Foreign`.
script::Value value_from(nb::handle object);
script::Arguments arguments_from(const nb::args& positional, const nb::kwargs& keywords);
nb::object value_to_python(const script::Value& value);

/// A macro, as Python holds it.
struct MacroObject {
  std::shared_ptr<const script::Macro> macro;
};

}  // namespace tilewright::python
