#include "tilewright/tune/kernel.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>

#include "arguments.h"
#include "casters.h"
#include "tilewright/runtime/threads.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

nb::object call(const Kernel& kernel, const nb::args& objects) {
  const Arguments arguments(objects, kernel.signature());
  runtime::Slot result{};
  {
    const nb::gil_scoped_release unlock;
    result = kernel.executable().call(arguments.get());
  }
  return result_to_python(result, kernel.signature().result);
}

double time(const Kernel& kernel, const nb::args& objects, double seconds) {
  const Arguments arguments(objects, kernel.signature());
  const nb::gil_scoped_release unlock;
  return kernel.time(arguments.get(), seconds).median;
}

}  // namespace

void bind_kernel(nb::module_& module) {
  nb::class_<TuningSummary>(module, "TuningSummary", "What a search did. Times are in seconds.")
      .def_ro("seconds", &TuningSummary::seconds, "How long the whole search took.")
      .def_ro("trials", &TuningSummary::trials, "How many candidates were measured.")
      .def_ro("initial_time", &TuningSummary::initial_time, "One call of the untuned kernel.")
      .def_ro("best_time", &TuningSummary::best_time, "One call of the tuned kernel.")
      .def_ro("flops", &TuningSummary::flops, "The floating-point operations in one call.")
      .def_ro("rejected", &TuningSummary::rejected, "How many candidates failed, by reason.")
      .def("__repr__", &TuningSummary::text);

  nb::class_<Kernel>(module, "Kernel", "A compiled program. `compile` and `tune` make one.")
      .def("__call__", call, nb::sig("def __call__(self, *args: object) -> typing.Any"),
           "Runs on arrays, which are checked and not copied, and numbers.")
      .def("time", time, "args"_a, "seconds"_a = 0.1,
           nb::sig("def time(self, *args: object, seconds: float = 0.1) -> float"),
           "The median seconds for one call, over calls that take about `seconds` in all.")
      .def("script", &Kernel::script, "The scheduled program, as TVMScript.")
      .def("source", &Kernel::source, nb::call_guard<nb::gil_scoped_release>(), "The assembly.")
      .def_prop_ro("trace", &Kernel::trace, "The schedule, as Python that replays it.")
      .def_prop_ro("summary", &Kernel::summary, "What tuning did, if the kernel was tuned.")
      .def("__repr__",
           [](const Kernel& kernel) { return "<Kernel " + kernel.signature().text() + ">"; });

  module.def("thread_count", runtime::thread_count, "How many threads share a parallel loop.");
}

}  // namespace tilewright::python
