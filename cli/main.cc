// The `tilewright` command.
#include <cstdio>
#include <exception>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "db.h"

namespace tilewright::cli {
namespace {

void add_pairs(CLI::App& command, const char* names, std::vector<std::string>& pairs,
               const char* form, const char* help) {
  command.add_option(names, pairs, help)->type_name(form)->allow_extra_args(false);
}

void add_json(CLI::App& command, Options& options) {
  command.add_flag("--json", options.json, "Print one JSON object");
}

CLI::Option* add_tune(CLI::App& command, Options& options) {
  return command.add_option("--tune", options.seconds, "Tune first")->type_name("SECONDS");
}

void add_real_data(CLI::App& command, Options& options) {
  add_pairs(command, "-i,--input", options.inputs, "NAME=VALUE",
            "Real data: a .npy file or a number");
}

/// A subcommand that works on a program.
CLI::App& add_command(CLI::App& app, const char* name, const char* help, Options& options,
                      void (*run)(const Options&)) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("file", options.file, "A TVMScript file, which is read and never executed")
      ->required();
  command.add_option("--function", options.function, "The function, if the file has several");
  command.add_option("--target", options.target, "cpu, cuda, or one of TVM's strings or tags");
  add_pairs(command, "--constant", options.constants, "NAME=FILE", "Bind an array ahead of time");
  add_pairs(command, "--shape", options.shapes, "NAME=LEAST:MOST", "The range of a symbolic size");
  command.add_flag("--algebraic", options.algebraic,
                   "Allow rewrites that round differently, and report the error");
  add_json(command, options);
  command.callback([&options, run] { run(options); });
  return command;
}

void describe(CLI::App& app, Options& options) {
  app.set_version_flag("--version", TILEWRIGHT_VERSION);
  app.require_subcommand(1);

  CLI::App& tune =
      add_command(app, "tune", "Search for the fastest schedule", options, tune_command);
  tune.add_option("--seconds", options.seconds, "How long to search");
  tune.add_option("--trials", options.trials, "How many candidates to measure");
  tune.add_option("--rules", options.rules, "Whose rules propose candidates")
      ->check(CLI::IsMember({"auto", "tilewright", "tvm"}));
  tune.add_option("--seed", options.seed, "The seed of the search and of its data");
  tune.add_option("--report", options.report, "Write a page about the search")->type_name("FILE");
  add_real_data(tune, options);

  CLI::App& run = add_command(app, "run", "Run a program on .npy files", options, run_command);
  add_pairs(run, "-i,--input", options.inputs, "NAME=VALUE",
            "An argument: a .npy file or a number");
  add_pairs(run, "-o,--output", options.outputs, "NAME=FILE", "Where to save an output");
  CLI::Option* tuned = add_tune(run, options);
  run.add_flag("--interpret", options.interpret, "Use the reference interpreter")->excludes(tuned);

  CLI::App& show =
      add_command(app, "show", "Print a program as it is scheduled", options, show_command);
  CLI::App& form = *show.add_option_group("In its place")->require_option(0, 1);
  form.add_flag("--trace", options.trace, "Print the schedule");
  form.add_flag("--lowered", options.lowered, "Print the flat loops that code is made from");
  form.add_flag("--source,--assembly", options.assembly, "Print the assembly or the CUDA source");
  form.add_flag("--ptx", options.ptx, "Print a GPU kernel's PTX");
  form.add_flag("--resources", options.resources, "Print a GPU kernel's registers and spills");

  CLI::App& bench =
      add_command(app, "bench", "Time a program, and compare it with the machine's ceiling",
                  options, bench_command);
  bench.add_option("--seconds", options.timing, "How long to time it for");
  add_tune(bench, options);
  add_real_data(bench, options);

  CLI::App& library =
      add_command(app, "export", "Write a C header and libraries", options, export_command);
  library
      .add_option("-o,--output", options.library,
                  "Such as build/conv, for conv.h, libconv.a and libconv.so")
      ->type_name("PATH")
      ->required();
  library.add_flag("--no-shared", options.no_shared,
                   "Leave out the shared library, which takes `cc` to link");
  add_tune(library, options);
  add_real_data(library, options);

  add_db_command(app);
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Describe this machine and check the installation");
  add_json(doctor, options);
  doctor.callback([&options] { doctor_command(options); });
}

}  // namespace
}  // namespace tilewright::cli

int main(int argc, char** argv) {
  CLI::App app("Compiles and tunes tensor programs.", "tilewright");
  tilewright::cli::Options options;
  try {
    tilewright::cli::describe(app, options);
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright: %s\n", error.what());
    return 1;
  }
}
