// `Schedule`, with one method for each row of the table of primitives.
#include "schedule.h"

#include <algorithm>
#include <random>

#include <nanobind/stl/optional.h>

#include "arguments.h"
#include "tilewright/ir/verify.h"
#include "tilewright/schedule/intrinsic.h"
#include "tilewright/schedule/schedule.h"
#include "tilewright/script/print.h"
#include "tilewright/tune/html.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using Role = Parameter::Role;

/// Sorts a call's arguments into the order of the primitive's parameters. Null means not given.
std::vector<nb::object> sort_arguments(const Primitive& primitive, const nb::args& args,
                                       const nb::kwargs& kwargs) {
  const std::vector<Parameter>& parameters = primitive.parameters;
  std::vector<nb::object> sorted(parameters.size());
  if (!parameters.empty() && parameters[0].role == Role::kVariadic) {
    sorted[0] = args;
  } else if (args.size() > parameters.size()) {
    fail(ErrorKind::kArgument, "{} takes {} arguments at most, but got {}", primitive.name,
         parameters.size(), args.size());
  } else {
    for (size_t i = 0; i < args.size(); ++i) sorted[i] = args[i];
  }
  for (const auto [key, value] : kwargs) {
    const auto name = nb::cast<std::string>(key);
    const size_t i = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (i == parameters.size())
      fail(ErrorKind::kArgument, "{} has no parameter `{}`", primitive.name, name);
    if (sorted[i]) fail(ErrorKind::kArgument, "{} got `{}` twice", primitive.name, name);
    sorted[i] = nb::borrow(value);
  }
  return sorted;
}

std::vector<Value> arguments_of(const Schedule& schedule, const Primitive& primitive,
                                const nb::args& args, const nb::kwargs& kwargs) {
  std::vector<Value> values;
  for (const nb::object& object : sort_arguments(primitive, args, kwargs)) {
    const Parameter& parameter = primitive.parameters[values.size()];
    if (!object && !parameter.fallback)
      fail(ErrorKind::kArgument, "{} needs `{}`", primitive.name, parameter.name);
    if (object && PyCallable_Check(object.ptr()) != 0 && !nb::inst_check(object)) {
      const auto count = [&] { return schedule.index_count(primitive, values); };
      values.emplace_back(index_map_from(object, kInt32, count, parameter.gives_ranges));
    } else {
      values.push_back(object ? argument_from(object) : *parameter.fallback);
    }
  }
  return values;
}

std::string signature_of(const Primitive& primitive, std::string_view name) {
  std::string text = fmt::format("def {}(self", name);
  for (const Parameter& parameter : primitive.parameters) {
    text += fmt::format(", {}{}: typing.Any", parameter.role == Role::kVariadic ? "*" : "",
                        parameter.name);
    if (!parameter.fallback) continue;
    text += " = ";
    text += parameter.fallback->as<Value::List>()
                ? "None"
                : nb::repr(to_python(*parameter.fallback)).c_str();
  }
  return text + ") -> typing.Any";
}

void bind_primitive(nb::class_<Schedule>& type, const Primitive& primitive,
                    const std::string& name) {
  type.def(
      name.c_str(),
      [&primitive](Schedule& self, const nb::args& args, const nb::kwargs& kwargs) {
        return to_python(*self.apply(primitive, arguments_of(self, primitive, args, kwargs)));
      },
      nb::sig(signature_of(primitive, name).c_str()), std::string(primitive.summary).c_str());
}

uint64_t seed_from(std::optional<int64_t> seed) {
  if (!seed || seed == -1) return std::random_device()();
  if (*seed < 0) fail(ErrorKind::kArgument, "the seed is {}, but must not be negative", *seed);
  return *seed;
}

void construct(Schedule* self, nb::handle program, std::optional<int64_t> seed,
               nb::handle debug_mask, const std::string& level, bool /*enable_check*/) {
  const std::string mask = nb::str(debug_mask).c_str();
  if (nb::isinstance<nb::str>(debug_mask) && mask != "all" && mask != "none") {
    fail(ErrorKind::kArgument, R"(debug_mask is `{}`, but must be "all", "none" or an integer)",
         mask);
  }
  if (level != "detail" && level != "fast" && level != "none") {
    fail(ErrorKind::kArgument,
         R"(error_render_level is `{}`, but must be "detail", "fast" or "none")", level);
  }
  Module module = nb::isinstance<PrimFunc>(program)
                      ? Module{{{"main", nb::cast<PrimFunc>(program)}}}
                      : module_from(program);
  verify(module);
  new (self) Schedule(std::move(module), seed_from(seed));
  self->verify_each_step(mask != "none" && mask != "0" && mask != "False");
}

void translate_refusal(const std::exception_ptr& thrown, void* lookup_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Refusal& refusal) {
    if (!refusal.is_lookup()) throw refusal.error();
    PyErr_Format(static_cast<PyObject*>(lookup_error), "%s", refusal.what());
  }
}

void bind_refusals(nb::module_& module) {
  const nb::tuple bases = nb::make_tuple(module.attr("ScheduleError"), nb::handle(PyExc_IndexError),
                                         nb::handle(PyExc_ValueError));
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "tilewright.ScheduleLookupError", "A handle or a name stands for nothing in this schedule.",
      bases.ptr(), nullptr));
  module.attr("ScheduleLookupError") = type;
  nb::register_exception_translator(translate_refusal, type.ptr());
}

void bind_intrinsics(nb::module_& module) {
  nb::class_<TensorIntrin>(module, "TensorIntrin",
                           "Loops that `tensorize` looks for, and what it runs instead.")
      .def(nb::init<PrimFunc, PrimFunc>(), "desc"_a, "impl"_a)
      .def_ro("desc", &TensorIntrin::desc)
      .def_ro("impl", &TensorIntrin::impl)
      .def_static(
          "register",
          [](const std::string& name, const PrimFunc& desc, const PrimFunc& impl, bool overrides) {
            register_intrinsic(name, {desc, impl}, overrides);
          },
          "name"_a, "desc"_a, "impl"_a, "override"_a = false)
      .def_static(
          "get",
          [](const std::string& name, bool allow_missing) {
            std::optional<TensorIntrin> found = find_intrinsic(name);
            if (!found && !allow_missing)
              fail(ErrorKind::kArgument, "no intrinsic is registered as `{}`", name);
            return found;
          },
          "name"_a, "allow_missing"_a = false);
}

}  // namespace

void bind_schedule(nb::module_& module) {
  bind_refusals(module);
  nb::class_<Schedule> type(module, "Schedule",
                            "Rewrites a program step by step, without changing what it computes.");
  bind_index_map(module);
  bind_trace(module);
  bind_intrinsics(module);

  bind_places(module, type);
  bind_schedule_analysis(module);

  type.def("__init__", construct, "mod"_a, nb::kw_only(), "seed"_a = nb::none(),
           "debug_mask"_a = "none", "error_render_level"_a = "detail", "enable_check"_a = true,
           "With `debug_mask=\"all\"` the verifier runs after each step. Legality is always "
           "checked.")
      .def_prop_ro("mod", [](const Schedule& self) { return self.mod(); })
      .def_prop_ro("trace", [](const Schedule& self) { return self.trace(); })
      .def_prop_ro(
          "state", [](nb::handle_t<Schedule> self) { return nb::borrow(self); },
          "The schedule itself, which has `mod` and `get_sref`.")
      .def_prop_ro("func_working_on",
                   [](const Schedule& self) {
                     return self.func_working_on().empty() ? std::nullopt
                                                           : std::optional(self.func_working_on());
                   })
      .def("work_on", &Schedule::work_on, "func_name"_a,
           "Chooses the function in which names are looked up.")
      .def(
          "copy",
          [](Schedule& self) {
            Schedule copy = self;
            copy.seed(self.fork_seed());
            return copy;
          },
          "An independent schedule, in which the same handles hold.")
      .def(
          "seed", [](Schedule& self, int64_t seed) { self.seed(seed_from(seed)); }, "seed"_a)
      .def("fork_seed", &Schedule::fork_seed)
      .def(
          "remove_rv",
          [](Schedule& self, nb::handle handle) { self.forget(argument_from(handle)); },
          "rand_var"_a, "Makes a handle invalid in this schedule.")
      .def(
          "can_decompose_padding",
          [](Schedule copy, nb::handle block, nb::handle loop) {
            return static_cast<bool>(
                copy.run("decompose_padding", argument_from(block), argument_from(loop)));
          },
          "block"_a, "loop"_a)
      .def("_repr_html_",
           [](const Schedule& self) {
             return html::code(to_script(self.mod()) + "\n" + self.trace().python());
           })
      .def("show", [](const Schedule& self, const nb::args&, const nb::kwargs&) {
        nb::print((to_script(self.mod()) + "\n" + self.trace().python()).c_str());
      });
  for (const Primitive& primitive : all_primitives())
    bind_primitive(type, primitive, std::string(primitive.name));
  bind_primitive(type, *find_primitive("get_block"), "get_block");
}

}  // namespace tilewright::python
