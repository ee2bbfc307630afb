// One exception class for each kind of error.
#include <array>

#include "bindings.h"
#include "tilewright/support/error.h"

namespace tilewright::python {
namespace {

/// The module owns them.
std::array<nb::handle, static_cast<size_t>(ErrorKind::kInternal) + 1> classes;

nb::handle define(nb::module_& module, const char* name, nb::handle bases, const char* doc) {
  const std::string qualified = std::string("tilewright.") + name;
  const nb::object type =
      nb::steal(PyErr_NewExceptionWithDoc(qualified.c_str(), doc, bases.ptr(), nullptr));
  if (!type) throw nb::python_error();
  module.attr(name) = type;
  return type;
}

nb::handle& class_of(ErrorKind kind) { return classes.at(static_cast<size_t>(kind)); }

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a source line that is not UTF-8.
    const std::string_view text = error.what();
    const nb::object message = nb::steal(
        PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
    PyErr_SetObject(class_of(error.kind()).ptr(), message.ptr());
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  const nb::handle base = define(module, "Error", PyExc_RuntimeError,
                                 "The base of every error that Tilewright raises.");
  class_of(ErrorKind::kProgram) =
      define(module, "ProgramError", base, "The program is wrong: a type, a bound or a scope.");
  class_of(ErrorKind::kScript) =
      define(module, "ScriptError", class_of(ErrorKind::kProgram),
             "The text is not a program: its syntax is wrong, or a name is unknown.");
  class_of(ErrorKind::kSchedule) =
      define(module, "ScheduleError", base, "A primitive refused. The schedule is as it was.");
  class_of(ErrorKind::kArgument) =
      define(module, "ArgumentError",
             nb::make_tuple(base, nb::handle(PyExc_ValueError), nb::handle(PyExc_TypeError)),
             "A call got the wrong arguments or options.");
  class_of(ErrorKind::kRuntime) = define(
      module, "RunError", base, "A kernel's assertion failed, or the system refused something.");
  class_of(ErrorKind::kInternal) =
      define(module, "InternalError", base, "A fault in Tilewright itself.");
  nb::register_exception_translator(translate);
}

}  // namespace tilewright::python
