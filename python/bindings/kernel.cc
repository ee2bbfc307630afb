#include "tilewright/tune/kernel.h"

#include <algorithm>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "casters.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/export.h"
#include "tilewright/tune/report.h"
#include "tilewright/tune/saved.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;
using runtime::Argument;

/// Returns the new outputs, and then the function's result if it has one.
nb::object call_without_outputs(const Kernel& kernel, const nb::args& objects, size_t outputs) {
  const runtime::Signature& signature = kernel.signature();
  const bool is_for_device = kernel.executable().image().is_for_device();
  Framework::refuse_gradients(objects, signature.name);
  Arguments arguments(objects, signature, is_for_device, {}, outputs);
  const std::span<const Argument> inputs = arguments.get().first(objects.size());
  const std::vector<runtime::Layout> layouts = kernel.executable().output_layouts(inputs);
  const DLDevice device = is_for_device ? runtime::cuda_device_of(inputs) : runtime::kHost;
  nb::handle like;
  for (size_t i = 0; !like && i < inputs.size(); ++i) {
    if (inputs[i].kind == Argument::Kind::kArray && runtime::is_on(inputs[i].tensor, device) &&
        (inputs[i].tensor.ndim > 0 || !PyObject_CheckBuffer(objects[i].ptr())))
      like = objects[i];
  }

  SmallArray<nb::object, 4> results(outputs);
  SmallArray<Argument, 8> ordered(inputs.size() + outputs);
  for (size_t taken = 0, made = 0; const runtime::Parameter& parameter : signature.parameters) {
    if (parameter.is_constant) continue;
    Argument& next = ordered[taken + made];
    if (parameter.is_written) {
      results[made] = Framework::allocate(like, device, layouts[made], !parameter.is_overwritten);
      arguments.take(inputs.size() + made, results[made]);
    }
    next = arguments[parameter.is_written ? inputs.size() + made++ : taken++];
  }
  const runtime::Slot result = arguments.run(kernel.executable(), ordered);
  if (outputs == 1 && signature.result.is_void()) return results[0];
  nb::list all;
  for (const nb::object& output : results) all.append(output);
  if (!signature.result.is_void()) all.append(result_to_python(result, signature.result));
  return nb::tuple(all);
}

nb::object call(const Kernel& kernel, const nb::args& objects, std::optional<uintptr_t> stream) {
  const runtime::Signature& signature = kernel.signature();
  const size_t outputs =
      std::ranges::count(signature.parameters, true, &runtime::Parameter::is_written);
  if (outputs > 0 && !stream && objects.size() == signature.input_count())
    return call_without_outputs(kernel, objects, outputs);
  const Arguments arguments(objects, signature, kernel.executable().image().is_for_device(),
                            stream);
  return result_to_python(arguments.run(kernel.executable(), arguments.get()), signature.result);
}

/// A parameter, with what it takes to print it.
struct ParameterView {
  runtime::Parameter parameter;
  nb::tuple shape;
  std::string text;
};

std::vector<ParameterView> parameters_of(const Kernel& kernel) {
  const runtime::Signature& signature = kernel.signature();
  std::vector<ParameterView> views;
  for (const runtime::Parameter& parameter : signature.parameters) {
    nb::list shape;
    for (const runtime::Formula& extent : parameter.shape) {
      const bool is_fixed = std::ranges::count(extent.steps, runtime::Formula::Op::kSymbol,
                                               &runtime::Formula::Step::op) == 0;
      is_fixed ? shape.append(extent.evaluate(nullptr)) : shape.append(signature.text(extent));
    }
    if (parameter.dtype.is_vector()) shape.append(parameter.dtype.lanes);
    if (!parameter.is_constant)
      views.push_back({parameter, nb::tuple(shape), signature.text(parameter)});
  }
  return views;
}

std::vector<std::vector<int64_t>> output_shapes(const Kernel& kernel, const nb::args& inputs) {
  runtime::Signature signature = kernel.signature();
  std::vector<runtime::Layout> layouts(inputs.size());
  std::vector<Argument> arguments(inputs.size());
  alignas(64) std::byte nowhere{};
  for (size_t i = 0; runtime::Parameter& parameter : signature.parameters) {
    parameter.strides.clear();
    if (parameter.is_constant || parameter.is_written || i == inputs.size()) continue;
    if (parameter.is_array) {
      layouts[i] = {parameter.dtype.element(), nb::cast<std::vector<int64_t>>(inputs[i])};
      arguments[i] = layouts[i].tensor_at(&nowhere);
    } else if (parameter.symbol >= 0) {
      arguments[i] = nb::cast<int64_t>(inputs[i]);
    }
    ++i;
  }
  const std::vector<runtime::Array> constants =
      runtime::ordered_constants(signature, kernel.executable().constants());
  std::vector<std::vector<int64_t>> shapes;
  for (const runtime::Layout& layout : runtime::output_layouts(signature, arguments, constants))
    shapes.push_back(layout.shape);
  return shapes;
}

double time(const Kernel& kernel, const nb::args& objects, double seconds) {
  const Arguments arguments(objects, kernel.signature());
  const nb::gil_scoped_release unlock;
  return kernel.time(arguments.get(), seconds).median;
}

nb::bytes bytes_of(const Kernel& kernel) {
  const std::string bytes = to_bytes(kernel);
  return nb::bytes(bytes.data(), bytes.size());
}

Kernel from_bytes(const nb::bytes& bytes) {
  return kernel_from_bytes({bytes.c_str(), bytes.size()});
}

}  // namespace

void bind_kernel(nb::module_& module) {
  nb::class_<Trial>(module, "Trial", "One candidate of a search.")
      .def_ro("at", &Trial::at, "The seconds since the search began.")
      .def_ro("seconds", &Trial::seconds, "One call of it. Infinite if it failed.")
      .def_ro("origin", &Trial::origin, "Who proposed it.")
      .def_ro("failure", &Trial::failure, "The reason that it was rejected for, or empty.")
      .def_ro("detail", &Trial::detail, "What went wrong, in full.");
  nb::class_<TuningSummary>(module, "TuningSummary", "What a search did. Times are in seconds.")
      .def_ro("seconds", &TuningSummary::seconds, "How long the whole search took.")
      .def_ro("trials", &TuningSummary::trials, "How many candidates were measured.")
      .def_ro("initial_time", &TuningSummary::initial_time, "One call of the untuned kernel.")
      .def_ro("best_time", &TuningSummary::best_time, "One call of the tuned kernel.")
      .def_ro("flops", &TuningSummary::flops, "The floating-point operations in one call.")
      .def_ro("rejected", &TuningSummary::rejected, "How many candidates failed, by reason.")
      .def_ro("history", &TuningSummary::history, "Every trial, in order.")
      .def_ro("ending", &TuningSummary::ending, R"(What ended it: "budget", "ceiling" or "space".)")
      .def_ro("error", &TuningSummary::error, "The winner's `Kernel.error`.")
      .def("__repr__", &TuningSummary::text);

  nb::class_<Variant>(module, "Variant", "One of the schedules of a kernel for ranges of sizes.")
      .def_ro("condition", &Variant::condition,
              "A call runs the first variant whose condition holds. The last has none.")
      .def_ro("sizes", &Variant::sizes, "The sizes that it was scheduled for.")
      .def_ro("trace", &Variant::trace, "Its schedule, as Python that replays it.")
      .def_ro("summary", &Variant::summary, "What tuning did at those sizes, if it was tuned.")
      .def("__repr__", &Variant::text);

  nb::class_<ParameterView>(module, "Parameter", "What a kernel takes.")
      .def_prop_ro("name", [](const ParameterView& it) { return it.parameter.name; })
      .def_prop_ro("dtype",
                   [](const ParameterView& it) { return it.parameter.dtype.element().name(); })
      .def_ro("shape", &ParameterView::shape, "Integers, and the text of symbolic extents.")
      .def_prop_ro("is_array", [](const ParameterView& it) { return it.parameter.is_array; })
      .def_prop_ro("is_output", [](const ParameterView& it) { return it.parameter.is_written; })
      .def_prop_ro("is_compact",
                   [](const ParameterView& it) { return it.parameter.strides.empty(); })
      .def("__repr__", [](const ParameterView& it) { return it.text; });

  nb::class_<Kernel>(module, "Kernel", "A compiled program. `compile` and `tune` make one.")
      .def(
          "__call__", call, "args"_a, "stream"_a = nb::none(),
          nb::sig("def __call__(self, *args: object, stream: int | None = None) -> typing.Any"),
          "Runs on arrays, which are checked and not copied, and numbers.\n\n"
          "Called without its outputs, it makes and returns them, as arrays of the first's kind.\n"
          "On a GPU it is queued on `stream`, or else on the current one of the arrays' framework.")
      .def("time", time, "args"_a, "seconds"_a = 0.1,
           nb::sig("def time(self, *args: object, seconds: float = 0.1) -> float"),
           "The median seconds for one call, over calls that take about `seconds` in all.")
      .def("script", &Kernel::script, "The scheduled program, as TVMScript.")
      .def("source", &Kernel::source, nb::call_guard<nb::gil_scoped_release>(),
           "The assembly, or the CUDA source.")
      .def("ptx", &Kernel::ptx, nb::call_guard<nb::gil_scoped_release>(), "A GPU kernel's PTX.")
      .def("resources", &Kernel::resources, nb::call_guard<nb::gil_scoped_release>(),
           "The registers, shared memory and spills of each CUDA kernel in it.")
      .def(
          "with_device_binary",
          [](const Kernel& kernel, const nb::bytes& binary) {
            return kernel.with_device_binary({binary.c_str(), binary.size()});
          },
          "binary"_a, "The same, with your own cubin, fatbin or PTX for `source()`.")
      .def(
          "save", [](const Kernel& kernel, nb::handle path) { save(kernel, path_from(path)); },
          "path"_a, "Writes it, with its constants, to one file for `load`.")
      .def(
          "export",
          [](const Kernel& kernel, nb::handle path, bool shared) {
            const std::string stem = path_from(path);
            const nb::gil_scoped_release unlock;
            return export_kernel(kernel, stem, shared);
          },
          "path"_a, nb::kw_only(), "shared"_a = true,
          "For \"build/conv\", writes conv.h, libconv.a and libconv.so there, and returns their "
          "paths.")
      .def(
          "as_torch_op",
          [](nb::pointer_and_handle<Kernel> self, const std::string& name, nb::handle backward) {
            return nb::module_::import_("tilewright._torch")
                .attr("as_torch_op")(self.h, name, backward);
          },
          "name"_a, "backward"_a = nb::none(),
          nb::sig("def as_torch_op(self, name: str, backward: Kernel | None = None) -> typing.Any"),
          "A `torch.library` operator that takes the inputs and returns the outputs.")
      .def(
          "report",
          [](const Kernel& kernel, nb::handle path, nb::handle inputs) {
            const std::string file = path_from(path);
            const runtime::NamedArrays arrays =
                inputs.is_none() ? runtime::NamedArrays() : copy_arrays(inputs);
            const nb::gil_scoped_release unlock;
            write_file(file, report_html(kernel, arrays));
          },
          "path"_a, nb::kw_only(), "inputs"_a = nb::none(),
          "Writes a page with the search, the roofline, the schedule and the code. `inputs` is as "
          "for `tune`.")
      .def("_repr_html_", summary_html)
      .def_prop_ro("parameters", parameters_of, "Those that calls pass, in order.")
      .def("output_shapes", output_shapes, "Given the shape of each input array, and each number.")
      .def_prop_ro("notes", &Kernel::notes, "The loops that had to stay as written, and why.")
      .def("to_bytes", bytes_of, "What `save` writes.")
      .def_static("from_bytes", from_bytes, "data"_a)
      .def("__getstate__", bytes_of)
      .def("__setstate__",
           [](Kernel& self, const nb::bytes& bytes) { new (&self) Kernel(from_bytes(bytes)); })
      .def_prop_ro(
          "device", [](const Kernel& kernel) { return kernel.target().gpu ? "cuda" : "cpu"; },
          R"(Where it runs: "cpu" or "cuda".)")
      .def_prop_ro("trace", &Kernel::trace, "The schedule, as Python that replays it.")
      .def_prop_ro(
          "error",
          [](const Kernel& kernel) {
            const nb::gil_scoped_release unlock;
            return kernel.error();
          },
          "With `algebraic=True`, its largest difference from float64, as a share of the largest\n"
          "output. A kernel that was not tuned is run on random data to find it.")
      .def_prop_ro("variants", &Kernel::variants, nb::rv_policy::copy,
                   "What it chooses among, if it has `shapes`.")
      .def_prop_ro("summary", &Kernel::summary, "What tuning did, if the kernel was tuned.")
      .def("__repr__",
           [](const Kernel& kernel) { return "<Kernel " + kernel.signature().text() + ">"; });

  module.def(
      "load", [](nb::handle path) { return load_kernel(path_from(path)); }, "path"_a,
      "Reads what `Kernel.save` wrote. It holds machine code: load only files that you trust.");
  module.def("write_file", [](nb::handle path, const nb::bytes& bytes) {
    write_file(path_from(path), {bytes.c_str(), bytes.size()});
  });
  module.def("thread_count", runtime::thread_count, "How many threads share a parallel loop.");
}

}  // namespace tilewright::python
