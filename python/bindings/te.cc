// Tensor expressions in Python.
#include "tilewright/script/te.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>

#include "fields.h"
#include "values.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

std::vector<Expr> exprs_from(nb::handle object,
                             Expr (*convert)(const script::Value&) = script::to_expr) {
  std::vector<Expr> exprs;
  for (const script::Value& item : script::to_items(value_from(object)))
    exprs.push_back(convert(item));
  return exprs;
}

/// Plain numbers take the types of `like`.
std::vector<Expr> exprs_like(nb::handle object, const std::vector<Expr>& like) {
  std::vector<Expr> exprs;
  for (const script::Value& item : script::to_items(value_from(object))) {
    exprs.push_back(
        script::to_expr(item, exprs.size() < like.size() ? like[exprs.size()].dtype() : kVoid));
  }
  return exprs;
}

std::vector<Expr> reduce(const std::vector<Var>& lhs, const std::vector<Var>& rhs,
                         nb::handle result, nb::handle identity, nb::handle source,
                         std::vector<IterVar> axes, nb::handle where, nb::handle init) {
  const std::vector<Expr> sources = exprs_from(source);
  return te::reduce(
      {.reducer = {lhs, rhs, exprs_like(result, sources), exprs_like(identity, sources)},
       .axes = std::move(axes),
       .source = sources,
       .init = exprs_like(init, sources),
       .condition = where.is_none() ? Expr() : script::to_condition(value_from(where))});
}

void bind_operation(nb::module_& module) {
  using te::Producer;
  const auto operation = [](const Producer& self) -> const te::Operation& {
    return *self.operation;
  };
  nb::class_<Producer>(module, "Operation", "What computes a `te` tensor.")
      .def(
          "__eq__", [](const Producer& a, const Producer& b) { return a.operation == b.operation; },
          nb::is_operator(), nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__",
           [](const Producer& self) { return std::hash<const void*>()(self.operation.get()); })
      .def_prop_ro("name", [=](const Producer& self) { return operation(self).name; })
      .def_prop_ro("tag", [=](const Producer& self) { return operation(self).tag; })
      .def_prop_ro("axis", [=](const Producer& self) { return operation(self).axes; })
      .def_prop_ro("body", [=](const Producer& self) { return operation(self).body; })
      .def_prop_ro(
          "attrs",
          [=](const Producer& self) { return field_to_python(operation(self).attributes); })
      .def_prop_ro("input_tensors",
                   [=](const Producer& self) { return te::inputs_of(operation(self)); })
      .def_prop_ro("reduce_axis", [=](const Producer& self) {
        const std::vector<Expr>& body = operation(self).body;
        return !body.empty() && body[0].as<Reduce>() ? body[0].as<Reduce>()->axes
                                                     : std::vector<IterVar>();
      });
  nb::borrow<nb::class_<Buffer>>(nb::type<Buffer>())
      .def_prop_ro("op", [](const Buffer& self) { return te::producer_of(self); })
      .def_prop_ro("value_index", [](const Buffer& self) { return te::producer_of(self).output; });
}

}  // namespace

void bind_te(nb::module_& module) {
  bind_operation(module);
  module.def(
      "placeholder",
      [](nb::handle shape, nb::handle dtype, std::string name) {
        return te::placeholder(exprs_from(shape, script::to_index),
                               dtype.is_none() ? kFloat32 : dtype_from(dtype), std::move(name));
      },
      "shape"_a, "dtype"_a = nb::none(), "name"_a = "placeholder",
      "An input tensor. It holds float32 unless told otherwise.");
  module.def(
      "reduce_axis",
      [](nb::handle domain, std::string name) {
        return te::reduce_axis(script::to_range(value_from(domain)), std::move(name));
      },
      "dom"_a, "name"_a = "rv",
      "An axis to reduce over, from `dom[0]` up to but not including `dom[1]`.");
  module.def(
      "spatial_axis",
      [](nb::handle extent, std::string name) {
        return te::spatial_axis(script::to_index(value_from(extent)), std::move(name));
      },
      "extent"_a, "name"_a);
  module.def(
      "compute",
      [](std::string name, std::string tag, std::vector<IterVar> axes, nb::handle body,
         nb::handle attributes) {
        return te::compute({std::move(name), std::move(tag), std::move(axes), exprs_from(body),
                            script::to_attributes(value_from(attributes))});
      },
      "name"_a, "tag"_a, "axes"_a, "body"_a.none(), "attrs"_a.none());
  module.def(
      "external",
      [](std::string name, std::string tag, const Stmt& code, std::vector<Buffer> operands,
         std::vector<Buffer> results, nb::handle attributes) {
        return te::external({.name = std::move(name),
                             .tag = std::move(tag),
                             .attributes = script::to_attributes(value_from(attributes)),
                             .code = code,
                             .operands = std::move(operands),
                             .results = std::move(results)});
      },
      "name"_a, "tag"_a, "code"_a, "operands"_a, "results"_a, "attrs"_a.none());
  module.def("reduce", reduce, "lhs"_a, "rhs"_a, "result"_a, "identity"_a, "source"_a, "axes"_a,
             "where"_a.none(), "init"_a.none());
  module.def("create_prim_func", te::create_prim_func, "ops"_a,
             "index_dtype_override"_a = nb::none(),
             "The function that computes the tensors in `ops`, which become its parameters.");
}

}  // namespace tilewright::python
