#include "tilewright/tune/compile.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "tilewright/ir/interface.h"
#include "tilewright/meta/meta.h"
#include "tilewright/tune/ceiling.h"
#include "tuning.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

/// True stands for the default file, and False for none.
std::optional<std::string> database_from(nb::handle database) {
  if (database.is_none() || database.is(nb::bool_(true))) return std::nullopt;
  return database.is(nb::bool_(false)) ? "" : path_from(database);
}

void warn_in_python(const std::string& message) {
  const nb::gil_scoped_acquire lock;
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", message.c_str()) != 0)
    throw nb::python_error();
}

runtime::NamedArrays arrays_from(nb::handle mapping, const char* keyword) {
  if (mapping.is_none()) return {};
  if (!nb::hasattr(mapping, "keys")) {
    fail(ErrorKind::kArgument, "`{}` must map the names of parameters to arrays, and is a {}",
         keyword, nb::inst_name(mapping).c_str());
  }
  return copy_arrays(mapping);
}

/// A size stands for a range of one.
SizeRanges ranges_from(nb::handle mapping) {
  if (mapping.is_none()) return {};
  if (!nb::hasattr(mapping, "keys")) {
    fail(ErrorKind::kArgument, "`shapes` must map the names of symbols to ranges, and is a {}",
         nb::inst_name(mapping).c_str());
  }
  SizeRanges ranges;
  for (const nb::handle key : mapping.attr("keys")()) {
    const std::string name = nb::str(key).c_str();
    const nb::object value = mapping[key];
    std::pair<int64_t, int64_t> ends;
    if (nb::try_cast(value, ends.first)) {
      ends.second = ends.first;
    } else if (PyRange_Check(value.ptr()) || !nb::try_cast(value, ends)) {
      fail(ErrorKind::kArgument,
           "`shapes` must give `{}` a size or a pair (least, greatest), not {}", name,
           nb::repr(value).c_str());
    }
    ranges[name] = {ends.first, ends.second};
  }
  return ranges;
}

Kernel compile_program(nb::handle program, nb::handle target, nb::handle constants,
                       const std::string& schedule, nb::handle database, bool algebraic,
                       nb::handle shapes) {
  if (schedule != "auto" && schedule != "none") {
    fail(ErrorKind::kArgument, R"(`schedule` must be "auto" or "none", not "{}")", schedule);
  }
  const CompileOptions options{.target = target_from(target),
                               .constants = arrays_from(constants, "constants"),
                               .schedule = schedule == "auto",
                               .database = database_from(database),
                               .algebraic = algebraic,
                               .shapes = ranges_from(shapes),
                               .warn = warn_in_python};
  // It takes a copy, since another thread may edit the original once the lock is released.
  const auto run = [&](const auto copy) {
    const nb::gil_scoped_release unlock;
    return compile(copy, options);
  };
  return nb::isinstance<Schedule>(program) ? run(nb::cast<const Schedule&>(program))
                                           : run(module_from(program));
}

void choose_rules(nb::handle rules, TuneOptions& options) {
  if (nb::isinstance<meta::DesignSpace>(rules)) {
    options.space = std::make_shared<meta::DesignSpace>(nb::cast<const meta::DesignSpace&>(rules));
  } else {
    options.rules = rules_named(nb::str(rules).c_str());
  }
}

/// With no list of functions, it tunes the module's entry.
std::map<std::string, Kernel> tune_program(
    nb::handle program, nb::handle target, const std::optional<std::vector<std::string>>& functions,
    std::optional<double> seconds, std::optional<int64_t> trials, nb::handle constants,
    nb::handle inputs, uint64_t seed, nb::handle progress, nb::handle rules, nb::handle database,
    bool is_confined, bool keeps_all, std::optional<int64_t> trials_per_function, nb::handle runner,
    bool algebraic, nb::handle shapes) {
  const Module module = module_from(program);
  TuneOptions options{.compile = {.target = target_from(target),
                                  .constants = arrays_from(constants, "constants"),
                                  .database = database_from(database),
                                  .algebraic = algebraic,
                                  .shapes = ranges_from(shapes),
                                  .warn = warn_in_python},
                      .seconds = seconds,
                      .trials = trials,
                      .inputs = arrays_from(inputs, "inputs"),
                      .seed = seed,
                      .progress =
                          [progress](const TuneProgress& state) {
                            const nb::gil_scoped_acquire lock;
                            check_signals();
                            if (!progress.is_none()) progress(nb::cast(state, nb::rv_policy::copy));
                          },
                      .is_confined = is_confined,
                      .keeps_all = keeps_all,
                      .trials_per_function = trials_per_function};
  choose_rules(rules, options);
  choose_runner(runner, options);
  const nb::gil_scoped_release unlock;
  return tune_all(module, functions ? *functions : std::vector{entry_of(module)}, options);
}

double peak_flops(nb::handle target) {
  const Target parsed = target_from(target);
  const nb::gil_scoped_release unlock;
  return measure_peak_flops(parsed);
}

}  // namespace

Target target_from(nb::handle target) {
  const nb::object text = nb::isinstance<nb::dict>(target)
                              ? nb::module_::import_("json").attr("dumps")(target)
                              : nb::str(target);
  return Target::parse(nb::cast<std::string>(text));
}

void bind_compiler(nb::module_& module) {
  nb::class_<TuneProgress>(module, "TuneProgress", "How far a search has come.")
      .def_ro("fraction", &TuneProgress::fraction, "How much of the budget is spent, from 0 to 1.")
      .def_ro("trials", &TuneProgress::trials, "How many candidates have been measured.")
      .def_ro("best_time", &TuneProgress::best_time, "The seconds for one call of the leader.")
      .def_ro("flops", &TuneProgress::flops, "The floating-point operations in one call.");

  module.def(
      "compile", compile_program, "program"_a.none(), "target"_a = "cpu", nb::kw_only(),
      "constants"_a = nb::none(), "schedule"_a = "auto", "database"_a = true, "algebraic"_a = false,
      "shapes"_a = nb::none(),
      nb::sig(
          "def compile(program: PrimFunc | IRModule | Schedule, target: object = 'cpu', *, "
          "constants: collections.abc.Mapping[str, object] | None = None, "
          "schedule: typing.Literal['auto', 'none'] = 'auto', "
          "database: bool | str | os.PathLike[str] = True, algebraic: bool = False, "
          "shapes: collections.abc.Mapping[str, int | tuple[int, int]] | None = None) -> Kernel"),
      "Compiles a program, without measuring anything.\n\n"
      "A `Schedule`, or a program with a marked or bound loop, is kept as written. Any other\n"
      "gets the best schedule in the tuning database, or else the one that the model ranks\n"
      "first, unless `schedule` is \"none\". `database` may name another file, or be False.\n"
      "`constants` binds arrays by name. They are copied, and calls leave them out.\n"
      "`algebraic` allows rewrites that round differently, such as Winograd's convolution.\n"
      "`shapes` gives symbols their least and greatest sizes, as in {\"m\": (1, 4096)}. The "
      "kernel\n"
      "then chooses among a few variants on each call, and is still right for any other size.");
  module.def("tune", tune_program, "program"_a.none(), "target"_a, "functions"_a.none(),
             nb::kw_only(), "seconds"_a = nb::none(), "trials"_a = nb::none(),
             "constants"_a = nb::none(), "inputs"_a = nb::none(), "seed"_a = 0,
             "progress"_a = nb::none(), "rules"_a = "auto", "database"_a = true,
             "is_confined"_a = false, "keeps_all"_a = false, "trials_per_function"_a = nb::none(),
             "runner"_a = nb::none(), "algebraic"_a = false, "shapes"_a = nb::none());
  module.def("peak_flops", peak_flops, "target"_a = "cpu",
             "Measures the most float32 operations that this machine can do in a second.");
}

}  // namespace tilewright::python
