// The parser in Python, with the interpreter as its host.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "tilewright/script/builtins.h"
#include "tilewright/script/host.h"
#include "tilewright/script/operators.h"
#include "tilewright/script/parse.h"
#include "values.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using script::Value;

/// Runs `f`, and turns what Python raises into an error that can be given a place in the script.
template <class F>
auto calling_python(F f) {
  try {
    return f();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const nb::str message(error.value());
    fail(ErrorKind::kProgram, "{}: {}", nb::str(error.type().attr("__name__")).c_str(),
         message.c_str());
  }
}

class PythonHost : public script::Host {
 public:
  /// `scopes` are searched in order. Text that came from elsewhere is not `trusted`: none of it is
  /// evaluated, and it reaches only the public attributes of what it is given.
  PythonHost(std::vector<nb::dict> scopes, bool trusted)
      : scopes_(std::move(scopes)), trusted_(trusted) {}

  std::optional<Value> look_up(std::string_view name) override {
    const nb::str key(name.data(), name.size());
    for (const nb::dict& scope : scopes_) {
      if (PyObject* found = PyDict_GetItem(scope.ptr(), key.ptr())) {
        return calling_python([&] { return value_from(found); });
      }
    }
    return std::nullopt;
  }

  Value attribute(const Value& object, std::string_view name) override {
    if (!trusted_ && name.starts_with('_')) fail(ErrorKind::kScript, "`{}` is private", name);
    return calling_python([&] {
      return value_from(value_to_python(object).attr(nb::str(name.data(), name.size())));
    });
  }

  Value index(const Value& object, const Value& index) override {
    return calling_python(
        [&] { return value_from(value_to_python(object)[value_to_python(index)]); });
  }

  Value call(const Value& callee, const script::Arguments& arguments) override {
    return calling_python([&] {
      nb::dict keywords;
      for (const auto& [name, value] : arguments.keywords)
        keywords[name.c_str()] = value_to_python(value);
      return value_from(value_to_python(callee)(
          *value_to_python(script::Sequence{arguments.positional}), **keywords));
    });
  }

  std::vector<Value> items(const Value& object) override {
    return calling_python(
        [&] { return script::to_items(value_from(nb::list(value_to_python(object)))); });
  }

  std::optional<Value> evaluate(std::string_view source,
                                const std::vector<script::Keyword>& names) override {
    if (!trusted_) return std::nullopt;
    return calling_python([&]() -> std::optional<Value> {
      nb::dict globals;
      for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) globals.update(*scope);
      for (const auto& [name, value] : names) globals[name.c_str()] = value_to_python(value);
      const nb::str text(source.data(), source.size());
      if (nb::cast<bool>(text.attr("isidentifier")()) && !nb::builtins().contains(text))
        return std::nullopt;
      return value_from(nb::builtins()["eval"](nb::str("({})").format(text), globals));
    });
  }

 private:
  std::vector<nb::dict> scopes_;
  bool trusted_;
};

struct SourceFile {
  std::shared_ptr<const Source> source;
};

void bind_builtin(nb::module_& module) {
  using script::Builtin;
  nb::class_<Shared<script::Directive>>(module, "Directive",
                                        "A call that has a meaning only inside a script.")
      .def("__repr__",
           [](const Shared<script::Directive>& self) { return "T." + self->name + "(...)"; });
  nb::class_<MacroObject>(module, "Macro").doc() =
      "Statements that a script includes by calling this.";
  nb::class_<Builtin>(module, "Builtin", "`T`, or something that it provides.")
      .def(
          "__init__", [](Builtin* self, bool is_tirx) { new (self) Builtin{"", is_tirx}; },
          "is_tirx"_a = false)
      .def("__repr__",
           [](const Builtin& self) { return self.name.empty() ? "T" : "T." + self.name; })
      .def(
          "__call__",
          [](const Builtin& self, const nb::args& args, const nb::kwargs& kwargs) {
            return value_to_python(script::call_builtin(self, arguments_from(args, kwargs)));
          },
          nb::sig("def __call__(self, *args: object, **kwargs: object) -> typing.Any"))
      .def("__getitem__",
           [](const Builtin& self, nb::handle index) {
             const std::optional<Value> result = script::subscript(self, value_from(index));
             if (!result) fail(ErrorKind::kProgram, "`T.{}` cannot be subscripted", self.name);
             return value_to_python(*result);
           })
      .def("__getattr__", [](const Builtin& self, const std::string& name) {
        if (name == "__name__") return nb::cast(self.name);
        std::optional<Builtin> member = script::member_of(self, name);
        if (!member)
          throw nb::attribute_error(
              fmt::format("{} has no `{}`", script::describe(self), name).c_str());
        return nb::cast(std::move(*member));
      });
}

nb::object from_source(std::string text, const std::optional<nb::dict>& names, std::string path) {
  const auto source = std::make_shared<const Source>(Source{std::move(path), std::move(text)});
  const auto host = names ? std::make_shared<PythonHost>(std::vector{*names}, false) : nullptr;
  const std::vector<Value> definitions = script::parse_definitions(source, host);
  if (definitions.size() == 1) return value_to_python(definitions[0]);
  return nb::cast(script::module_of(definitions, source->path));
}

}  // namespace

void bind_script(nb::module_& module) {
  // A macro holds its module's globals, which hold the macro, and Python cannot see that cycle.
  nb::set_leak_warnings(false);
  bind_builtin(module);
  nb::class_<SourceFile>(module, "SourceFile",
                         "The text of a Python file, shared by its definitions.")
      .def(
          "__init__",
          [](SourceFile* self, std::string path, std::string text) {
            new (self) SourceFile{
                std::make_shared<const Source>(Source{std::move(path), std::move(text)})};
          },
          "path"_a, "text"_a)
      .def(
          "parse",
          [](const SourceFile& self, int line, nb::handle decorator, std::vector<nb::dict> scopes) {
            const auto host = std::make_shared<PythonHost>(std::move(scopes), true);
            return value_to_python(
                script::parse_definition(self.source, line, value_from(decorator), host));
          },
          "line"_a, "decorator"_a, "scopes"_a);
  module.def("from_source", from_source, "text"_a, "extra_vars"_a = nb::none(),
             "path"_a = "<string>",
             nb::sig("def from_source(text: str, extra_vars: dict[str, typing.Any] | None = None, "
                     "path: str = '<string>') -> typing.Any"));
  module.def("parse_module_file", parse_module_file, "path"_a);
}

}  // namespace tilewright::python
