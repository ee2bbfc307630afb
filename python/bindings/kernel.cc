#include "tilewright/tune/kernel.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "casters.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/saved.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

nb::object call(const Kernel& kernel, const nb::args& objects, std::optional<uintptr_t> stream) {
  const runtime::Executable& executable = kernel.executable();
  const Arguments arguments(objects, kernel.signature(), executable.image().is_for_device(),
                            stream);
  runtime::Slot result{};
  {
    const nb::gil_scoped_release unlock;
    result = executable.call(arguments.get(), arguments.stream());
  }
  return result_to_python(result, kernel.signature().result);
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
      .def("__repr__", &TuningSummary::text);

  nb::class_<Kernel>(module, "Kernel", "A compiled program. `compile` and `tune` make one.")
      .def(
          "__call__", call, "args"_a, "stream"_a = nb::none(),
          nb::sig("def __call__(self, *args: object, stream: int | None = None) -> typing.Any"),
          "Runs on arrays, which are checked and not copied, and numbers.\n\n"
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
      .def("to_bytes", bytes_of, "What `save` writes.")
      .def_static("from_bytes", from_bytes, "data"_a)
      .def("__getstate__", bytes_of)
      .def("__setstate__",
           [](Kernel& self, const nb::bytes& bytes) { new (&self) Kernel(from_bytes(bytes)); })
      .def_prop_ro(
          "device", [](const Kernel& kernel) { return kernel.target().gpu ? "cuda" : "cpu"; },
          R"(Where it runs: "cpu" or "cuda".)")
      .def_prop_ro("trace", &Kernel::trace, "The schedule, as Python that replays it.")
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
