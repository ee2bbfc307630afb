// Values and index maps.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "schedule.h"
#include "tilewright/ir/build.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

bool is_sequence(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

/// A shape, or a list of ranges.
std::vector<Range> ranges_from(nb::handle items) {
  std::vector<Range> ranges;
  for (const nb::handle item : items)
    ranges.push_back(nb::isinstance<Range>(item) ? nb::cast<Range>(item) : range(expr_from(item)));
  return ranges;
}

IndexMap from_func(nb::handle function, std::optional<size_t> ndim, nb::handle inverse,
                   DType dtype) {
  IndexMap map = index_map_from(function, dtype, [&] {
    if (!ndim) fail(ErrorKind::kArgument, "a function of *args needs `ndim`");
    return *ndim;
  });
  if (!inverse.is_none()) {
    map.given_inverse = std::make_shared<IndexMap>(
        index_map_from(inverse, dtype, [&] { return map.outputs.size(); }));
  }
  return map;
}

}  // namespace

std::vector<Expr> exprs_from(nb::handle items) {
  std::vector<Expr> exprs;
  for (const nb::handle item : items) exprs.push_back(expr_from(item));
  return exprs;
}

Value argument_from(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<LoopRV>(object)) return nb::cast<LoopRV>(object);
  if (nb::isinstance<BlockRV>(object)) return nb::cast<BlockRV>(object);
  if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
  if (nb::isinstance<IndexMap>(object)) return nb::cast<IndexMap>(object);
  if (nb::isinstance<Buffer>(object)) return nb::cast<Buffer>(object);
  if (nb::isinstance<Expr>(object)) return nb::cast<Expr>(object);
  if (nb::isinstance<nb::dict>(object)) {
    Value::Dict entries;
    for (const auto [key, item] : nb::borrow<nb::dict>(object))
      entries.emplace(nb::str(key).c_str(), argument_from(item));
    return entries;
  }
  if (nb::isinstance<nb::sequence>(object)) {
    if (Py_EnterRecursiveCall(" in a primitive's argument") != 0) throw nb::python_error();
    const std::shared_ptr<void> leave(nullptr, [](void*) { Py_LeaveRecursiveCall(); });
    Value::List items;
    for (const nb::handle item : object) items.push_back(argument_from(item));
    return items;
  }
  if (int64_t number = 0; nb::try_cast(object, number)) return number;
  return expr_from(object);
}

nb::object to_python(const Value& value) {
  if (const auto* list = value.as<Value::List>()) {
    nb::list items;
    for (const Value& item : *list) items.append(to_python(item));
    return std::move(items);
  }
  if (const auto* dict = value.as<Value::Dict>()) {
    nb::dict entries;
    for (const auto& [key, item] : *dict) entries[key.c_str()] = to_python(item);
    return std::move(entries);
  }
  nb::object result = nb::none();
  const auto convert = [&](const auto*... held) {
    ((held ? void(result = nb::cast(*held, nb::rv_policy::copy)) : void()), ...);
  };
  convert(value.as<bool>(), value.as<int64_t>(), value.as<double>(), value.as<std::string>(),
          value.as<Expr>(), value.as<Buffer>(), value.as<LoopRV>(), value.as<BlockRV>(),
          value.as<IndexMap>());
  return result;
}

IndexMap index_map_from(nb::handle function, DType dtype, FunctionRef<size_t()> count,
                        bool gives_ranges) {
  if (nb::isinstance<IndexMap>(function)) return nb::cast<IndexMap>(function);
  const nb::object spec = nb::module_::import_("inspect").attr("getfullargspec")(function);
  auto names = nb::cast<std::vector<std::string>>(spec.attr("args"));
  const auto keywords = nb::cast<std::vector<std::string>>(spec.attr("kwonlyargs"));
  if (!spec.attr("varargs").is_none()) {
    const std::string stem = nb::cast<std::string>(spec.attr("varargs")) + "_";
    for (size_t i = 0, total = count(); names.size() + keywords.size() < total; ++i)
      names.push_back(stem + std::to_string(i));
  }
  IndexMap map;
  nb::list positional;
  nb::dict named;
  for (const std::string& name : names)
    positional.append(Expr(map.inputs.emplace_back(name, dtype)));
  for (const std::string& name : keywords)
    named[name.c_str()] = Expr(map.inputs.emplace_back(name, dtype));
  const nb::object result = function(*positional, **named);
  for (const nb::handle item : is_sequence(result) ? result : nb::make_tuple(result)) {
    if (is_sequence(item)) {
      for (const nb::handle end : item) map.outputs.push_back(expr_from(end));
      continue;
    }
    map.outputs.push_back(expr_from(item));
    if (gives_ranges) map.outputs.push_back(map.outputs.back() + 1);
  }
  return map;
}

void bind_index_map(nb::module_& module) {
  nb::class_<IndexMap>(module, "IndexMap", "A function from one tuple of indices to another.")
      .def(
          "__init__",
          [](IndexMap* self, std::vector<Var> inputs, nb::handle outputs,
             std::optional<IndexMap> inverse) {
            new (self) IndexMap{std::move(inputs), exprs_from(outputs),
                                inverse ? std::make_shared<IndexMap>(*inverse) : nullptr};
          },
          "initial_indices"_a, "final_indices"_a, "inverse_index_map"_a = nb::none())
      .def_static("from_func", from_func, "mapping_function"_a, "ndim"_a = nb::none(),
                  "inverse_index_map"_a = nb::none(), nb::kw_only(), "index_dtype"_a = "int64",
                  "The map that a function of indices computes.")
      .def_ro("initial_indices", &IndexMap::inputs)
      .def_ro("final_indices", &IndexMap::outputs)
      .def_prop_ro("inverse_index_map",
                   [](const IndexMap& map) {
                     return map.given_inverse ? std::optional(*map.given_inverse) : std::nullopt;
                   })
      .def(
          "map_indices",
          [](const IndexMap& map, nb::handle indices) {
            return map.map_indices(exprs_from(indices));
          },
          "indices"_a)
      .def(
          "map_shape",
          [](const IndexMap& map, nb::handle shape) { return map.map_shape(exprs_from(shape)); },
          "shape"_a, "The least shape that holds the image of `shape`.")
      .def(
          "inverse",
          [](const IndexMap& map, nb::handle shape) { return map.inverse(ranges_from(shape)); },
          "shape"_a, "The inverse of a map that is one to one and leaves no padding.")
      .def(
          "non_surjective_inverse",
          [](const IndexMap& map, nb::handle shape) {
            return map.padded_inverse(ranges_from(shape));
          },
          "shape"_a, "The inverse, and the condition under which its argument is padding.")
      .def("is_equivalent_to", &IndexMap::is_equivalent_to, "other_map"_a)
      .def("__repr__", [](const IndexMap& map) { return "T.index_map(" + map.python() + ")"; });
}

}  // namespace tilewright::python
