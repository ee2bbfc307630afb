// The tuning database.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "casters.h"
#include "tilewright/ir/interface.h"
#include "tilewright/tune/shelf.h"
#include "tuning.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

std::optional<Target> optional_target(nb::handle target) {
  return target.is_none() ? std::nullopt : std::optional(target_from(target));
}

void bind_record(nb::module_& module) {
  nb::class_<Record>(module, "Record", "One schedule that was measured.")
      .def_ro("id", &Record::id)
      .def_prop_ro("program", [](const Record& self) { return self.key.program; })
      .def_prop_ro("constants", [](const Record& self) { return self.key.constants; })
      .def_prop_ro("target", [](const Record& self) { return self.key.target; })
      .def_prop_ro("threads", [](const Record& self) { return self.key.threads; })
      .def_ro("trace", &Record::trace, "As JSON, for the stored program.")
      .def_ro("timings", &Record::timings, "Each time that one call was measured to take.")
      .def_ro("seconds", &Record::seconds, "The time that it is ranked by.")
      .def_ro("failure", &Record::failure, "Why it is of no use, or empty.")
      .def_ro("origin", &Record::origin)
      .def_ro("notes", &Record::notes);
}

void bind_shelf(nb::module_& module) {
  nb::class_<Shelf>(module, "Shelf", "A database's records of one function, on one target.")
      .def(
          "__init__",
          [](Shelf* self, const Database& database, nb::handle program, nb::handle target) {
            const Module functions = module_from(program);
            new (self) Shelf(database, functions, entry_of(functions), optional_target(target));
          },
          "database"_a, "program"_a, "target"_a.none())
      .def_prop_ro("program", &Shelf::program, "Its number in the database, or 0.")
      .def("add_program", &Shelf::add_program)
      .def("records", &Shelf::records, "limit"_a = -1)
      .def("trace", &Shelf::trace_of)
      .def("replay", &Shelf::replay)
      .def("add", [](Shelf& self, const Trace& trace, const std::vector<double>& timings,
                     double seconds, const std::string& failure, const std::string& notes) {
        return self.add(trace, {.timings = timings,
                                .seconds = seconds,
                                .failure = failure,
                                .origin = "user",
                                .notes = notes});
      });
}

}  // namespace

void bind_database(nb::module_& module) {
  bind_record(module);
  nb::class_<Database>(module, "Database", "What tuning has measured, in an SQLite file.")
      .def(
          "__init__",
          [](Database* self, nb::handle path) {
            new (self) Database(path.is_none() ? Database::default_path() : path_from(path));
          },
          "path"_a = nb::none(),
          "Opens or makes the file. By default it is the one that `tune` uses.")
      .def_prop_ro("path", &Database::path)
      .def("records", nb::overload_cast<>(&Database::records, nb::const_),
           "All of them, the best first within each key.")
      .def("program", &Database::program, "number"_a, "The program that a record is for.")
      .def("merge", &Database::merge, "other"_a, "Adds the records that it lacks, and counts them.")
      .def("prune", &Database::prune, "keep"_a = 1,
           "Keeps the best of each key, and counts those that it removed.")
      .def(
          "import_tvm",
          [](Database& self, nb::handle path, nb::handle program, nb::handle target) {
            const Module functions = module_from(program);
            return import_tvm_records(self, path_from(path), functions, entry_of(functions),
                                      optional_target(target))
                .imported;
          },
          "path"_a, "program"_a, "target"_a = nb::none(),
          "Adds the lines of a database_tuning_record.json that fit a program, and counts them.");
  bind_shelf(module);
  module.def("stored_form", [](const Module& of) { return stored_form(of, entry_of(of)); });
}

}  // namespace tilewright::python
