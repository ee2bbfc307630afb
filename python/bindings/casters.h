// How the IR crosses into Python. Include this in every file that binds a function over it.
//
// `Expr`, `Var`, `Stmt`, `Buffer`, `BufferRegion`, `Range`, `PrimFunc` and `Module` are bound
// classes, and a node arrives as the subclass for its type. A `DType` is a string.
#pragma once

#include <nanobind/stl/string.h>

#include "bindings.h"
#include "tilewright/ir/ir.h"

namespace tilewright::python {

/// These accept what a script would: a number is a constant, and a list holds attributes.
Expr expr_from(nb::handle object);
Attribute attribute_from(nb::handle object);
DType dtype_from(nb::handle object);
/// Constants become plain numbers and strings.
nb::object to_python(const Attribute& attribute);

/// The C++ type that stands for the node's Python class.
const std::type_info* node_class(const Expr& expr);
const std::type_info* node_class(const Stmt& stmt);

}  // namespace tilewright::python

namespace nanobind::detail {

template <>
struct type_hook<tilewright::Expr> {
  static const std::type_info* get(const tilewright::Expr* expr) {
    return tilewright::python::node_class(*expr);
  }
};

template <>
struct type_hook<tilewright::Stmt> {
  static const std::type_info* get(const tilewright::Stmt* stmt) {
    return tilewright::python::node_class(*stmt);
  }
};

template <>
struct type_caster<tilewright::DType> {
  NB_TYPE_CASTER(tilewright::DType, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      value = tilewright::python::dtype_from(source);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }
  static handle from_cpp(tilewright::DType dtype, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_FromString(dtype.name().c_str());
  }
};

}  // namespace nanobind::detail
