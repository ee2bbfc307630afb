#include "db.h"

#include <tuple>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "tilewright/ir/interface.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"
#include "tilewright/tune/kernel.h"
#include "tilewright/tune/rules/hints.h"
#include "tilewright/tune/shelf.h"

namespace tilewright::cli {
namespace {

struct DbOptions {
  std::string path = Database::default_path();
  bool all = false;
  int64_t id = 0;
  int64_t keep = 1;
  std::vector<std::string> sources;
  std::string records;
  std::string program;
  std::string function;
  std::string target;
};

Database existing(const std::string& path) {
  std::optional<Database> database = Database::open_existing(path);
  if (!database) fail(ErrorKind::kArgument, "there is no tuning database at `{}`", path);
  return *database;
}

/// Calls `f` on the records that the options choose: all, or the best of each key.
void for_each_record(const DbOptions& options,
                     FunctionRef<void(const Database&, const Record&)> f) {
  const std::optional<Database> database = Database::open_existing(options.path);
  std::optional<RecordKey> last;
  for (const Record& record : database ? database->records() : std::vector<Record>{}) {
    if (options.all || (record.key != last && record.failure.empty())) f(*database, record);
    last = record.key;
  }
}

std::string machine_of(const Record& record) {
  const RecordKey& key = record.key;
  return key.target + (key.threads > 0 ? fmt::format(", {} threads", key.threads) : "") +
         (key.constants.empty() ? "" : ", constants " + key.constants);
}

std::string outcome_of(const Record& record) {
  return record.failure.empty() ? duration_text(record.seconds) : record.failure;
}

std::string heading_of(const Database& database, int64_t program) {
  try {
    const Module module = database.program(program);
    const PrimFunc& func = module.functions.at(entry_of(module));
    std::string sizes;
    const VarMap typical = rules::typical_sizes(func);
    for (const Var& symbol : symbols_of(func)) {
      if (typical.contains(symbol))
        sizes += fmt::format(", {} = {}", symbol.name(), to_script(typical.at(symbol)));
    }
    return signature_of(func).text() + sizes + (rules::allows_algebra(func) ? ", algebraic" : "");
  } catch (const Error&) {
    return "(its text cannot be read)";
  }
}

void list(const DbOptions& options) {
  int64_t program = 0;
  for_each_record(options, [&](const Database& database, const Record& record) {
    if (std::exchange(program, record.key.program) != record.key.program)
      print_text(heading_of(database, program));
    print_text(fmt::format("{:>8}  {:<10}  {}  ({})", record.id, outcome_of(record),
                           machine_of(record), record.origin));
  });
  if (program == 0) fmt::print(stderr, "`{}` has no records\n", options.path);
}

void show(const DbOptions& options) {
  const Database database = existing(options.path);
  const std::optional<Record> record = database.record(options.id);
  if (!record) fail(ErrorKind::kArgument, "`{}` has no record {}", options.path, options.id);
  std::string outcome = outcome_of(*record) + " on " + machine_of(*record);
  std::ranges::replace(outcome, '\n', ' ');
  print_text(fmt::format("# {}\n{}", outcome, database.program_text(record->key.program)));
  print_text("\n" + Trace::from_json(record->trace).python());
}

void merge(const DbOptions& options) {
  std::vector<Database> sources;
  for (const std::string& path : options.sources) sources.push_back(existing(path));
  Database database(options.path);
  for (const Database& source : sources)
    print_text(fmt::format("{} records added from {}", database.merge(source), source.path()));
}

void write_out(const DbOptions& options) {
  for_each_record(options, [](const Database& database, const Record& record) {
    print_text(record_json(database, record));
  });
}

void prune(const DbOptions& options) {
  existing(options.path);
  print_text(fmt::format("{} records removed", Database(options.path).prune(options.keep)));
}

void import_tvm(const DbOptions& options) {
  const Module module = parse_module_file(options.program);
  const auto target =
      options.target.empty() ? std::nullopt : std::optional(Target::parse(options.target));
  Database database(options.path);
  const ImportCounts counts =
      import_tvm_records(database, options.records, module,
                         options.function.empty() ? entry_of(module) : options.function, target);
  print_text(fmt::format("{} records imported, {} skipped", counts.imported, counts.skipped));
}

}  // namespace

void add_db_command(CLI::App& app) {
  const auto options = std::make_shared<DbOptions>();
  CLI::App& db = *app.add_subcommand("db", "Look after the tuning database");
  db.require_subcommand(1)->fallthrough();
  db.add_option("--db", options->path, "Its file, in place of TILEWRIGHT_DB or the default one");
  const auto add = [&](const char* name, const char* help, void (*run)(const DbOptions&)) {
    return db.add_subcommand(name, help)->callback([options, run] { run(*options); });
  };
  constexpr const char* kAll = "Every record, and not only the best for each program and machine";
  add("list", "List the records", list)->add_flag("--all", options->all, kAll);
  add("show", "Print a record's program and schedule", show)
      ->add_option("id", options->id, "Its number in the list")
      ->required();
  add("merge", "Add the records of other databases", merge)
      ->add_option("files", options->sources)
      ->required();
  add("export", "Print the records as lines of JSON", write_out)
      ->add_flag("--all", options->all, kAll);
  add("prune", "Remove all but the best records", prune)
      ->add_option("--keep", options->keep, "How many to keep for each program and machine");
  CLI::App& from_tvm = *add("import", "Add TVM's records of a program", import_tvm);
  from_tvm.add_option("records", options->records, "A database_tuning_record.json")->required();
  from_tvm.add_option("program", options->program, "A TVMScript file")->required();
  from_tvm.add_option("--function", options->function, "The function, if the file has several");
  from_tvm.add_option("--target", options->target,
                      "The target to file them under, if not their own");
}

}  // namespace tilewright::cli
