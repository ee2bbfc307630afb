// Gives a Python class one read-only property for each field that a node lists.
#pragma once

#include <map>
#include <string>
#include <utility>

#include <nanobind/stl/vector.h>

#include "casters.h"
#include "tilewright/ir/fields.h"

namespace tilewright::python {

/// Other names for a class's fields, and the fields that they stand for.
using Aliases = std::initializer_list<std::pair<const char*, const char*>>;

template <class T>
nb::object field_to_python(const T& field) {
  if constexpr (std::is_same_v<T, Attributes>) {
    return to_python(Attribute{field});
  } else if constexpr (std::is_base_of_v<std::string, T>) {
    return nb::str(field.data(), field.size());
  } else if constexpr (std::is_base_of_v<Expr, T> || std::is_same_v<T, Stmt> || kIsA<T, Shared>) {
    return field ? nb::cast(field, nb::rv_policy::copy) : nb::none();
  } else {
    return nb::cast(field, nb::rv_policy::copy);
  }
}

/// Defines a property, unless the class has one of that name already. It is not a template, so that
/// a hundred fields share one piece of code.
void define_property(nb::handle type, const std::string& name, nb::object (*get)(nb::handle));

/// `kGet` finds the `Fields` in a `Bound`.
template <class Bound, class Fields, const Fields& (*kGet)(const Bound&)>
void bind_fields(nb::handle type, Aliases aliases = {}) {
  using Tuple = decltype(std::declval<const Fields&>().fields());
  const auto bind = [&]<size_t kPosition>() {
    using Field = std::remove_cvref_t<std::tuple_element_t<kPosition, Tuple>>;
    if constexpr ((!Incidental<Field> || std::is_same_v<Field, Name>) &&
                  !std::is_same_v<Field, Op> && !std::is_same_v<Field, BinaryOp> &&
                  !std::is_same_v<Field, JumpKind> && !std::is_same_v<Field, std::vector<Param>>) {
      define_property(type, field_name(Fields::kFieldNames, kPosition), [](nb::handle self) {
        return field_to_python(std::get<kPosition>(kGet(nb::cast<const Bound&>(self)).fields()));
      });
    }
  };
  [&]<size_t... kPositions>(std::index_sequence<kPositions...>) {
    (bind.template operator()<kPositions>(), ...);
  }(std::make_index_sequence<std::tuple_size_v<Tuple>>());
  for (const auto& [alias, name] : aliases) type.attr(alias) = type.attr(name);
}

template <class T>
const T& itself(const T& fields) {
  return fields;
}
template <class T>
const T& contents(const Shared<T>& shared) {
  return *shared;
}
template <class Tree, class T>
const T& fields_of(const Tree& node) {
  TW_ASSERT(node.template as<T>());
  return *node.template as<T>();
}

/// A function's, a thread's or an operation's name.
nb::object named(const std::string& name);

// The parts of `bind_ir`.
void bind_names(nb::module_& module);
void bind_exprs(nb::module_& module);
void bind_stmts(nb::module_& module);

/// Adds `script`, `show`, `__repr__` and copying, for a class of immutable objects.
void bind_printing(nb::handle type, std::string (*print)(nb::handle));
/// Adds Python's operators, for a class whose objects can stand in an expression.
void bind_operators(nb::handle type);

}  // namespace tilewright::python
