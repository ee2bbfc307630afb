#include "values.h"

#include "tilewright/ir/build.h"

namespace tilewright::python {
namespace {

using script::Value;

/// A list may hold itself.
constexpr int kMaxNesting = 200;

Value foreign(nb::handle object) {
  const std::shared_ptr<void> held = std::make_shared<nb::object>(nb::borrow(object));
  return Shared<script::Foreign>({held, Py_TYPE(object.ptr())->tp_name});
}

Value integer_from(nb::handle object) {
  if (int64_t small = 0; nb::try_cast(object, small)) return small;
  if (uint64_t large = 0; nb::try_cast(object, large))
    return Expr(kUInt64, IntImm{static_cast<int64_t>(large)});
  fail(ErrorKind::kProgram, "this integer does not fit in 64 bits");
}

template <class... Types>
bool from_bound_class(nb::handle object, Value& value) {
  return ((nb::isinstance<Types>(object) && (value = nb::cast<const Types&>(object), true)) || ...);
}

Value convert(nb::handle object, int depth);

/// NumPy's scalars and types, and the decorators and modules that stand for parts of `T`.
Value convert_other(nb::handle object, int depth) {
  if (const nb::object builtin = nb::getattr(object, "__tilewright_value__", nb::none());
      !builtin.is_none()) {
    return convert(builtin, depth + 1);
  }
  const std::string_view type = Py_TYPE(object.ptr())->tp_name;
  if (type.starts_with("numpy.") && type != "numpy.ndarray") {
    if (nb::hasattr(object, "item")) return convert(object.attr("item")(), depth + 1);
    if (nb::hasattr(object, "kind")) return nb::cast<std::string>(object.attr("name"));
  }
  return foreign(object);
}

Value convert(nb::handle object, int depth) {
  PyObject* raw = object.ptr();
  if (depth > kMaxNesting)
    fail(ErrorKind::kArgument, "this nests deeper than the limit of {}", kMaxNesting);
  if (object.is_none()) return {};
  if (PyBool_Check(raw)) return raw == Py_True;
  if (PyLong_Check(raw)) return integer_from(object);
  if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
  if (PyUnicode_Check(raw)) return nb::cast<std::string>(object);
  if (nb::type_check(object.type())) {
    Value value;
    if (from_bound_class<Expr, Buffer, script::Builtin, Shared<script::Directive>, Range,
                         BufferRegion, PrimFunc>(object, value)) {
      return value;
    }
    if (nb::isinstance<IterVar>(object)) return Expr(nb::cast<const IterVar&>(object).var);
    if (nb::isinstance<Module>(object)) return Shared(nb::cast<Module>(object));
    if (nb::isinstance<MacroObject>(object)) return nb::cast<const MacroObject&>(object).macro;
  }
  if (PyList_Check(raw) || PyTuple_CheckExact(raw) ||
      (PyTuple_Check(raw) && !nb::hasattr(object, "_fields"))) {
    script::Sequence sequence{{}, !PyList_Check(raw)};
    for (const nb::handle item : object) sequence.items.push_back(convert(item, depth + 1));
    return sequence;
  }
  if (PyDict_Check(raw)) {
    script::Dictionary dictionary;
    for (const auto [key, item] : nb::borrow<nb::dict>(object)) {
      dictionary.keys.push_back(convert(key, depth + 1));
      dictionary.values.push_back(convert(item, depth + 1));
    }
    return dictionary;
  }
  if (PySlice_Check(raw)) {
    script::Slice slice;
    for (const char* part : {"start", "stop", "step"})
      slice.parts.push_back(convert(object.attr(part), depth + 1));
    return slice;
  }
  return convert_other(object, depth);
}

nb::object constant_to_python(const Expr& expr) {
  if (const auto* text = expr.as<StringImm>()) return nb::cast(text->value);
  if (const auto* real = expr.as<FloatImm>()) return nb::float_(real->value);
  const std::optional<int64_t> number = as_int(expr);
  if (!number || expr.dtype() == kUInt64) return nb::cast(expr);
  return expr.dtype().is_bool() ? nb::cast(*number != 0) : nb::cast(*number);
}

}  // namespace

Value value_from(nb::handle object) { return convert(object, 0); }

script::Arguments arguments_from(const nb::args& positional, const nb::kwargs& keywords) {
  script::Arguments arguments;
  for (const nb::handle item : positional) arguments.positional.push_back(value_from(item));
  for (const auto [key, item] : keywords) {
    std::string name = nb::cast<std::string>(key);
    if (name != "span") arguments.keywords.push_back({std::move(name), value_from(item)});
  }
  return arguments;
}

nb::object value_to_python(const Value& value) {
  return std::visit<nb::object>(
      Overloaded{[](std::monostate) { return nb::none(); },
                 [](const script::Sequence& sequence) -> nb::object {
                   nb::list items;
                   for (const Value& item : sequence.items) items.append(value_to_python(item));
                   if (sequence.is_tuple) return nb::tuple(items);
                   return items;
                 },
                 [](const script::Dictionary& dictionary) {
                   nb::dict entries;
                   for (size_t i = 0; i < dictionary.keys.size(); ++i) {
                     entries[value_to_python(dictionary.keys[i])] =
                         value_to_python(dictionary.values[i]);
                   }
                   return entries;
                 },
                 [](const script::Slice& slice) {
                   const nb::handle type(reinterpret_cast<PyObject*>(&PySlice_Type));
                   return type(*value_to_python(script::Sequence{slice.parts}));
                 },
                 [](const std::shared_ptr<const script::Macro>& macro) {
                   return nb::cast(MacroObject{macro});
                 },
                 [](const Shared<Module>& module) { return nb::cast(*module); },
                 [](const Shared<script::Foreign>& held) {
                   return *static_cast<nb::object*>(held->object.get());
                 },
                 [](const auto& other) { return nb::cast(other, nb::rv_policy::copy); }},
      value.data);
}

Expr expr_from(nb::handle object) { return script::to_expr(value_from(object)); }
Attribute attribute_from(nb::handle object) { return script::to_attribute(value_from(object)); }
DType dtype_from(nb::handle object) { return script::to_dtype(value_from(object)); }

nb::object to_python(const Attribute& attribute) {
  return std::visit<nb::object>(
      Overloaded{[](const Expr& expr) { return constant_to_python(expr); },
                 [](const std::vector<Attribute>& items) {
                   nb::list list;
                   for (const Attribute& item : items) list.append(to_python(item));
                   return list;
                 },
                 [](const Attributes& entries) {
                   nb::dict dict;
                   for (const auto& [key, item] : entries) dict[nb::cast(key)] = to_python(item);
                   return dict;
                 }},
      attribute.value);
}

}  // namespace tilewright::python
