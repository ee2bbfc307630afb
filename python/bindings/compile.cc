#include "tilewright/tune/compile.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arguments.h"
#include "tilewright/tune/ceiling.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

Target target_from(nb::handle target) {
  const nb::object text = nb::isinstance<nb::dict>(target)
                              ? nb::module_::import_("json").attr("dumps")(target)
                              : nb::str(target);
  return Target::parse(nb::cast<std::string>(text));
}

runtime::NamedArrays arrays_from(nb::handle mapping, const char* keyword) {
  if (mapping.is_none()) return {};
  if (!nb::hasattr(mapping, "keys")) {
    fail(ErrorKind::kArgument, "`{}` must map the names of parameters to arrays, and is a {}",
         keyword, nb::inst_name(mapping).c_str());
  }
  return copy_arrays(mapping);
}

Kernel compile_program(nb::handle program, nb::handle target, nb::handle constants,
                       const std::string& schedule) {
  if (schedule != "auto" && schedule != "none") {
    fail(ErrorKind::kArgument, R"(`schedule` must be "auto" or "none", not "{}")", schedule);
  }
  const CompileOptions options{.target = target_from(target),
                               .constants = arrays_from(constants, "constants"),
                               .schedule = schedule == "auto"};
  // It takes a copy, since another thread may edit the original once the lock is released.
  const auto run = [&](const auto copy) {
    const nb::gil_scoped_release unlock;
    return compile(copy, options);
  };
  return nb::isinstance<Schedule>(program) ? run(nb::cast<const Schedule&>(program))
                                           : run(module_from(program));
}

Kernel tune_program(nb::handle program, nb::handle target, std::optional<double> seconds,
                    std::optional<int64_t> trials, nb::handle constants, nb::handle inputs,
                    uint64_t seed, nb::handle progress) {
  const Module module = module_from(program);
  const TuneOptions options{
      .compile = {.target = target_from(target), .constants = arrays_from(constants, "constants")},
      .seconds = seconds,
      .trials = trials,
      .inputs = arrays_from(inputs, "inputs"),
      .seed = seed,
      .progress = [progress](const TuneProgress& state) {
        const nb::gil_scoped_acquire lock;
        check_signals();
        if (!progress.is_none()) progress(nb::cast(state, nb::rv_policy::copy));
      }};
  const nb::gil_scoped_release unlock;
  return tune(module, options);
}

double peak_flops(nb::handle target) {
  const Target parsed = target_from(target);
  const nb::gil_scoped_release unlock;
  return measure_peak_flops(parsed);
}

}  // namespace

void bind_compiler(nb::module_& module) {
  nb::class_<TuneProgress>(module, "TuneProgress", "How far a search has come.")
      .def_ro("fraction", &TuneProgress::fraction, "How much of the budget is spent, from 0 to 1.")
      .def_ro("trials", &TuneProgress::trials, "How many candidates have been measured.")
      .def_ro("best_time", &TuneProgress::best_time, "The seconds for one call of the leader.")
      .def_ro("flops", &TuneProgress::flops, "The floating-point operations in one call.");

  module.def(
      "compile", compile_program, "program"_a.none(), "target"_a = "cpu", nb::kw_only(),
      "constants"_a = nb::none(), "schedule"_a = "auto",
      nb::sig("def compile(program: PrimFunc | IRModule | Schedule, target: object = 'cpu', *, "
              "constants: collections.abc.Mapping[str, object] | None = None, "
              "schedule: typing.Literal['auto', 'none'] = 'auto') -> Kernel"),
      "Compiles a program, without measuring anything.\n\n"
      "A `Schedule`, or a program with a marked or bound loop, is kept as written. Any other\n"
      "gets the schedule that the model ranks first, unless `schedule` is \"none\".\n"
      "`constants` binds arrays by name. They are copied, and calls leave them out.");
  module.def("tune", tune_program, "program"_a.none(), "target"_a, "seconds"_a.none(),
             "trials"_a.none(), "constants"_a.none(), "inputs"_a.none(), "seed"_a,
             "progress"_a.none());
  module.def("peak_flops", peak_flops, "target"_a = "cpu",
             "Measures the most float32 operations that this machine can do in a second.");
}

}  // namespace tilewright::python
