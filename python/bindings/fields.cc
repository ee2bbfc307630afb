#include "fields.h"

#include "tilewright/tune/html.h"

namespace tilewright::python {

void define_property(nb::handle type, const std::string& name, nb::object (*get)(nb::handle)) {
  if (nb::cast<bool>(type.attr("__dict__").attr("__contains__")(name))) return;
  const nb::handle property(reinterpret_cast<PyObject*>(&PyProperty_Type));
  const std::string signature = "def " + name + "(self, /) -> typing.Any";
  type.attr(name.c_str()) =
      property(nb::cpp_function(get, nb::is_method(), nb::is_getter(), nb::sig(signature.c_str())));
}

void bind_printing(nb::handle type, std::string (*print)(nb::handle)) {
  const auto method = [&](const char* name, auto function, auto... extra) {
    nb::cpp_function_def(function, nb::scope(type), nb::name(name), nb::is_method(), extra...);
  };
  // TVM's printing options are accepted, and change nothing.
  method(
      "script", [print](nb::handle self, const nb::kwargs&) { return print(self); },
      "This, written as TVMScript.");
  method("show", [print](nb::handle self, const nb::args&, const nb::kwargs&) {
    nb::print(print(self).c_str());
  });
  method("__repr__", print);
  method("_repr_html_", [print](nb::handle self) { return html::code(print(self)); });
  method("__copy__", [](nb::object self) { return self; });
  method("__deepcopy__", [](nb::object self, nb::handle) { return self; });
}

void bind_names(nb::module_& module) {
  const nb::object text = nb::builtins()["str"];
  nb::dict members;
  members["__module__"] = module.attr("__name__");
  members["__doc__"] = "A name. It is a string that also has TVM's fields for it.";
  const nb::object type = nb::builtins()["type"]("GlobalVar", nb::make_tuple(text), members);
  for (const char* field : {"name", "name_hint", "thread_tag"}) {
    define_property(type, field, [](nb::handle self) -> nb::object { return nb::str(self); });
  }
  module.attr("GlobalVar") = type;
}

nb::object named(const std::string& name) {
  return nb::module_::import_("tilewright._core").attr("GlobalVar")(name);
}

}  // namespace tilewright::python
