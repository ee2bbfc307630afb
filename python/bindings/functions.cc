// Functions and modules in Python, and the comparisons and traversals of any part of one.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>

#include "fields.h"
#include "tilewright/arith/analyzer.h"
#include "tilewright/arith/equivalent.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/verify.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"
#include "tilewright/script/specialize.h"
#include "values.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

/// `key` is a name, or a dictionary of several attributes.
template <class Fields>
Fields with_attribute(Fields fields, nb::handle key, nb::handle value) {
  if (nb::isinstance<nb::str>(key)) {
    fields.attributes[nb::cast<std::string>(key)] = attribute_from(value);
  } else {
    for (auto& [name, added] : script::to_attributes(value_from(key)))
      fields.attributes[name] = std::move(added);
  }
  return fields;
}

template <class Fields>
Fields without_attribute(Fields fields, const std::string& key) {
  fields.attributes.erase(key);
  return fields;
}

void construct_function(PrimFunc* self, const nb::iterable& params, const Stmt& body,
                        nb::handle result, const std::optional<nb::dict>& buffers,
                        nb::handle attributes) {
  FunctionFields fields{.name = "main",
                        .result = result.is_none() ? kVoid : dtype_from(result),
                        .attributes = script::to_attributes(value_from(attributes)),
                        .body = body};
  for (const nb::handle param : params) {
    const script::Value value = value_from(param);
    if (const auto* buffer = value.as<Buffer>()) {
      fields.params.push_back({Var((*buffer)->name + "_handle", kHandle), *buffer});
    } else {
      const bool is_array = buffers && buffers->contains(param);
      fields.params.push_back(
          {script::to_var(value), is_array ? nb::cast<Buffer>((*buffers)[param]) : Buffer()});
    }
  }
  new (self) PrimFunc(std::move(fields));
}

PrimFunc specialize_function(const PrimFunc& func, const nb::dict& mapping) {
  VarMap values;
  BufferMap layouts;
  for (const auto [key, value] : mapping) {
    if (nb::isinstance<Buffer>(key) && nb::isinstance<Buffer>(value)) {
      layouts[nb::cast<Buffer>(key)] = nb::cast<Buffer>(value);
    } else {
      const Var var = script::to_var(value_from(key));
      values[var] = script::to_expr(value_from(value), var.dtype());
    }
  }
  return specialize(func, std::move(values), layouts);
}

void bind_function(nb::module_& module) {
  nb::class_<PrimFunc> type(module, "PrimFunc", "A function over arrays. It is immutable.");
  type.def("__init__", construct_function, "params"_a, "body"_a, "ret_type"_a = nb::none(),
           "buffer_map"_a = nb::none(), "attrs"_a = nb::none())
      .def_prop_ro(
          "params",
          [](const PrimFunc& self) {
            nb::typed<nb::list, nb::any> params;
            for (const Param& param : self->params)
              params.append(param.buffer ? nb::cast(param.buffer) : nb::cast(param.var));
            return params;
          },
          "A buffer for each array, and a variable for each scalar.")
      .def_prop_ro("buffer_map",
                   [](const PrimFunc& self) {
                     nb::typed<nb::dict, Buffer, Buffer> buffers;
                     for (const Param& param : self->params) {
                       if (param.buffer) buffers[nb::cast(param.buffer)] = nb::cast(param.buffer);
                     }
                     return buffers;
                   })
      .def(
          "with_attr",
          [](const PrimFunc& self, nb::handle key, nb::handle value) {
            return PrimFunc(with_attribute(*self, key, value));
          },
          "attr_key_or_dict"_a, "attr_value"_a = nb::none())
      .def(
          "without_attr",
          [](const PrimFunc& self, const std::string& key) {
            return PrimFunc(without_attribute(*self, key));
          },
          "attr_key"_a)
      .def("with_body", with_body, "new_body"_a)
      .def("specialize", specialize_function, "param_map"_a,
           "Fixes symbols and scalar parameters to values, and array parameters to the layouts of "
           "buffers.")
      .def(
          "same_as",
          [](const PrimFunc& self, nb::handle other) {
            return nb::isinstance<PrimFunc>(other) && self == nb::cast<const PrimFunc&>(other);
          },
          "other"_a.none())
      .def("__hash__", [](const PrimFunc& self) { return std::hash<PrimFunc>()(self); })
      .def("__getstate__", [](const PrimFunc& self) { return to_script(self); })
      .def("__setstate__", [](PrimFunc* self, const std::string& text) {
        new (self) PrimFunc(parse_function(text));
      });
  bind_fields<PrimFunc, FunctionFields, contents>(type, {{"attrs", "attributes"},
                                                         {"ret_type", "result"},
                                                         {"with_attrs", "with_attr"},
                                                         {"__eq__", "same_as"}});
  bind_printing(type, [](nb::handle self) { return to_script(nb::cast<const PrimFunc&>(self)); });
}

const PrimFunc& function_in(const Module& module, const std::string& name) {
  const auto found = module.functions.find(name);
  if (found != module.functions.end()) return found->second;
  std::string names;
  for (const auto& [other, func] : module.functions)
    names += fmt::format("{}`{}`", names.empty() ? "" : ", ", other);
  throw nb::key_error(
      fmt::format("the module has no function `{}`, only: {}", name, names).c_str());
}

nb::dict functions_of(const Module& module) {
  nb::dict functions;
  for (const auto& [name, func] : module.functions) functions[named(name)] = nb::cast(func);
  return functions;
}

void bind_module(nb::module_& module) {
  using Functions = std::map<std::string, PrimFunc>;
  nb::class_<Module> type(module, "IRModule", "Functions, by name.");
  type.def(
          "__init__",
          [](Module* self, const std::optional<Functions>& functions, nb::handle attributes) {
            new (self) Module{functions.value_or(Functions()),
                              script::to_attributes(value_from(attributes))};
          },
          "functions"_a = nb::none(), "attrs"_a = nb::none())
      .def_static(
          "from_expr",
          [](const PrimFunc& func) {
            const auto symbol = func->attributes.find("global_symbol");
            const bool is_named = symbol != func->attributes.end();
            return Module{
                {{is_named ? nb::cast<std::string>(nb::str(to_python(symbol->second))) : "main",
                  func}}};
          },
          "expr"_a)
      .def("__getitem__", function_in, nb::rv_policy::copy)
      .def("__setitem__", [](Module& self, const std::string& name,
                             const PrimFunc& func) { self.functions[name] = func; })
      .def("__delitem__",
           [](Module& self, const std::string& name) {
             function_in(self, name);
             self.functions.erase(name);
           })
      .def("__contains__", [](const Module& self,
                              const std::string& name) { return self.functions.contains(name); })
      .def("__iter__", [](const Module& self) { return nb::iter(functions_of(self)); })
      .def(
          "update",
          [](Module& self, Module other) {
            other.functions.merge(self.functions);
            self.functions = std::move(other.functions);
          },
          "other"_a)
      .def_prop_ro("functions", functions_of)
      .def("functions_items", [](const Module& self) { return functions_of(self).items(); })
      .def("get_global_vars", [](const Module& self) { return functions_of(self).keys(); })
      .def(
          "get_global_var",
          [](const Module& self, const std::string& name) {
            function_in(self, name);
            return named(name);
          },
          "name"_a)
      .def_prop_ro("attrs",
                   [](const Module& self) { return to_python(Attribute{self.attributes}); })
      .def("with_attr", with_attribute<Module>, "attr_key"_a, "attr_value"_a = nb::none())
      .def("without_attr", without_attribute<Module>, "attr_key"_a)
      .def(
          "same_as",
          [](const Module& self, const Module& other) { return self.functions == other.functions; },
          "other"_a)
      .def("__getstate__", [](const Module& self) { return to_script(self); })
      .def("__setstate__",
           [](Module* self, const std::string& text) { new (self) Module(parse_module(text)); });
  bind_printing(type, [](nb::handle self) { return to_script(nb::cast<const Module&>(self)); });
  // Unlike the nodes, a module can be changed in place.
  type.attr("clone") = type.attr("__copy__") = type.attr("__deepcopy__") =
      nb::cpp_function([](const Module& self, const nb::args&) { return self; }, nb::is_method());
  type.attr("update_func") = type.attr("__setitem__");
  type.attr("with_attrs") = type.attr("with_attr");
}

template <class T>
void bind_comparisons(nb::module_& module) {
  module.def(
      "first_difference", [](const T& a, const T& b) { return first_difference(a, b); }, "a"_a,
      "b"_a);
  module.def(
      "first_inequivalence",
      [](const T& a, const T& b) { return arith::first_inequivalence(a, b); }, "a"_a, "b"_a);
  module.def("structural_hash", [](const T& node) { return structural_hash(node); }, "node"_a);
}

/// Calls Python on each node. `before` may return False to skip the children.
class Traversal : public Visitor {
 public:
  Traversal(nb::handle before, nb::handle after) : before_(before), after_(after) {}
  using Visitor::visit;
  void visit(const Expr& expr) override { around(expr); }
  void visit(const Stmt& stmt) override { around(stmt); }

 private:
  template <class Node>
  void around(const Node& node) {
    const nb::object object = nb::cast(node, nb::rv_policy::copy);
    if (!before_.is_none() && before_(object).is(Py_False)) return;
    descend(node);
    if (!after_.is_none()) after_(object);
  }

  nb::handle before_;
  nb::handle after_;
};

/// Replaces each node by what Python returns for it, children first.
class Rewriting : public Mutator {
 public:
  explicit Rewriting(nb::handle function) : function_(function) {}
  using Mutator::mutate;
  Expr mutate(const Expr& expr) override { return expr_from(function_(descend(expr))); }
  Stmt mutate(const Stmt& stmt) override {
    const nb::object result = function_(descend(stmt));
    if (!nb::isinstance<Stmt>(result))
      fail(ErrorKind::kArgument, "a statement can only be replaced by a statement");
    return nb::cast<Stmt>(result);
  }

 private:
  nb::handle function_;
};

template <class Node>
void bind_traversals(nb::module_& module) {
  module.def(
      "traverse",
      [](const Node& root, nb::handle before, nb::handle after) {
        Traversal(before, after).visit(root);
      },
      "root"_a, "before"_a = nb::none(), "after"_a = nb::none());
  module.def(
      "rewrite",
      [](const Node& root, nb::handle function) { return Rewriting(function).mutate(root); },
      "root"_a, "function"_a);
  module.def(
      "substitute",
      [](const Node& root, const nb::dict& mapping) {
        VarMap values;
        for (const auto [key, value] : mapping)
          values[script::to_var(value_from(key))] = expr_from(value);
        return substitute(root, values);
      },
      "node"_a, "vmap"_a);
}

void bind_analyzer(nb::module_& module) {
  using arith::Analyzer;
  nb::class_<Analyzer>(module, "Analyzer", "Simplifies indices and proves facts about them.")
      .def(nb::init<>())
      .def(
          "bind", [](Analyzer& self, const Var& var, const Range& range) { self.bind(var, range); },
          "var"_a, "expr"_a)
      .def(
          "simplify",
          [](Analyzer& self, nb::handle expr) { return self.simplify(expr_from(expr)); }, "expr"_a)
      .def(
          "can_prove",
          [](Analyzer& self, nb::handle condition) {
            return self.proves(script::to_condition(value_from(condition)));
          },
          "expr"_a)
      .def(
          "can_prove_equal",
          [](Analyzer& self, nb::handle a, nb::handle b) {
            return self.proves_equal(script::to_index(value_from(a)),
                                     script::to_index(value_from(b)));
          },
          "lhs"_a, "rhs"_a);
}

}  // namespace

void bind_ir(nb::module_& module) {
  bind_names(module);
  bind_exprs(module);
  bind_stmts(module);
  bind_function(module);
  bind_module(module);
  bind_comparisons<PrimFunc>(module);
  bind_comparisons<Module>(module);
  bind_comparisons<Stmt>(module);
  bind_comparisons<Expr>(module);
  module.def("first_inequivalence",
             nb::overload_cast<const Expr&, const Expr&, bool>(arith::first_inequivalence), "a"_a,
             "b"_a, "pair_free_vars"_a);
  module.def(
      "first_difference", [](const Buffer& a, const Buffer& b) { return first_difference(a, b); },
      "a"_a, "b"_a);
  bind_traversals<Stmt>(module);
  bind_traversals<Expr>(module);
  module.def("verify", [](const PrimFunc& func) { verify(func); }, "program"_a);
  module.def("verify", [](const Module& program) { verify(program); }, "program"_a);
  bind_analyzer(module);
}

}  // namespace tilewright::python
