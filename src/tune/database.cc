#include "tilewright/tune/database.h"

#include <cmath>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <sstream>

#include <sqlite3.h>

#include "tilewright/ir/equal.h"
#include "tilewright/runtime/cache.h"
#include "tilewright/schedule/translate.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

constexpr int64_t kApplicationId = 0x54575254;  // "TWRT"
constexpr int64_t kSchemaVersion = 1;
constexpr int kBusyMilliseconds = 20'000;

constexpr const char* kSchema[] = {
    "CREATE TABLE programs (id INTEGER PRIMARY KEY, hash INTEGER NOT NULL, script TEXT NOT NULL)",
    "CREATE INDEX programs_by_hash ON programs (hash)",
    "CREATE TABLE records (id INTEGER PRIMARY KEY AUTOINCREMENT,"
    " program INTEGER NOT NULL REFERENCES programs, constants TEXT NOT NULL, target TEXT NOT NULL,"
    " threads INTEGER NOT NULL, trace TEXT NOT NULL, timings TEXT NOT NULL, seconds REAL NOT NULL,"
    " failure TEXT NOT NULL, beaten INTEGER NOT NULL, origin TEXT NOT NULL, notes TEXT NOT NULL,"
    " created INTEGER NOT NULL)",
    "CREATE INDEX records_by_key ON records (program, constants, target, threads)"};

const std::string kKey = "program, constants, target, threads";
const std::string kHasKey = "program = ? AND constants = ? AND target = ? AND threads = ?";
const std::string kFields =
    kKey + ", trace, timings, seconds, failure, beaten, origin, notes, created";
const std::string kSelect = "SELECT id, " + kFields + " FROM records ";
const std::string kRank = "failure != '', beaten, seconds, id";

[[noreturn]] void complain(sqlite3* connection) {
  const int code = sqlite3_errcode(connection);
  const bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
  fail(ErrorKind::kRuntime, "the tuning database {} {}: {}. Set TILEWRIGHT_DB to use another",
       sqlite3_db_filename(connection, "main"), is_damaged ? "is damaged" : "cannot be used",
       sqlite3_errmsg(connection));
}

/// A statement with its parameters, and then its rows.
class Query {
 public:
  template <class... Values>
  Query(const std::shared_ptr<sqlite3>& connection, const std::string& sql, const Values&... values)
      : connection_(connection.get()) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v2(connection_, sql.c_str(), -1, &prepared, nullptr));
    statement_.reset(prepared);
    (bind(values), ...);
  }

  /// Moves to the next row, if there is one.
  bool step() {
    const int code = sqlite3_step(statement_.get());
    if (code != SQLITE_ROW && code != SQLITE_DONE) complain(connection_);
    column_ = 0;
    return code == SQLITE_ROW;
  }

  // These read the row's columns in turn.
  int64_t integer() { return sqlite3_column_int64(statement_.get(), column_++); }
  double real() { return sqlite3_column_double(statement_.get(), column_++); }
  std::string text() {
    const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.get(), column_));
    const auto size = static_cast<size_t>(sqlite3_column_bytes(statement_.get(), column_++));
    return bytes ? std::string(bytes, size) : "";
  }

 private:
  void check(int code) const {
    if (code != SQLITE_OK) complain(connection_);
  }
  void bind(std::integral auto value) {
    check(sqlite3_bind_int64(statement_.get(), ++bound_, value));
  }
  void bind(double value) { check(sqlite3_bind_double(statement_.get(), ++bound_, value)); }
  void bind(const std::string& value) {
    check(sqlite3_bind_text64(statement_.get(), ++bound_, value.data(), value.size(),
                              SQLITE_TRANSIENT, SQLITE_UTF8));
  }
  void bind(const RecordKey& key) {
    bind(key.program);
    bind(key.constants);
    bind(key.target);
    bind(key.threads);
  }

  sqlite3* connection_;
  std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> statement_{nullptr, sqlite3_finalize};
  int bound_ = 0;
  int column_ = 0;
};

/// Runs `edits` as one transaction, or as part of the one that is open.
template <class Edits>
void transact(const std::shared_ptr<sqlite3>& connection, const Edits& edits) {
  if (sqlite3_get_autocommit(connection.get()) == 0) return edits();
  Query(connection, "BEGIN IMMEDIATE").step();
  try {
    edits();
    Query(connection, "COMMIT").step();
  } catch (...) {
    sqlite3_exec(connection.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

std::string text_of(const std::vector<double>& timings) {
  std::string text;
  for (const double seconds : timings) text += fmt::format("{} ", seconds);
  return text;
}

std::vector<Record> records_of(Query query) {
  std::vector<Record> records;
  while (query.step()) {
    Record& record = records.emplace_back();
    record.id = query.integer();
    record.key = {query.integer(), query.text(), query.text(), static_cast<int>(query.integer())};
    record.trace = query.text();
    std::istringstream timings(query.text());
    for (double seconds = 0; timings >> seconds;) record.timings.push_back(seconds);
    record.seconds = query.real();
    record.failure = query.text();
    record.is_beaten = query.integer() != 0;
    record.origin = query.text();
    record.notes = query.text();
    record.created = query.integer();
  }
  return records;
}

/// A trace that does not replay is kept as it is.
std::string translated(const std::string& json, const Module& from, const Module& to) {
  try {
    return (*translate_trace(Trace::from_json(json), from, to)).json();
  } catch (const std::exception&) {
    return json;
  }
}

}  // namespace

std::string target_key(const Target& target) {
  if (target.gpu) return fmt::format("{} x{}", target.gpu->arch, target.gpu->multiprocessors);
  return fmt::format("{} {:08x}", target.cpu, runtime::checksum(target.features) >> 32);
}

std::string Database::default_path() {
  if (const char* path = std::getenv("TILEWRIGHT_DB")) return path;
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache && *cache == '/') return std::string(cache) + "/tilewright/tuning.db";
  return home && *home ? std::string(home) + "/.cache/tilewright/tuning.db" : "";
}

Database::Database(std::string path) : Database(std::move(path), true) {}

std::optional<Database> Database::open_existing(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return std::nullopt;
  Database database(path, false);
  return database.has_tables() ? std::optional(database) : std::nullopt;
}

Database::Database(std::string path, bool creates) : path_(std::move(path)) {
  if (path_.empty())
    fail(ErrorKind::kArgument, "there is no tuning database, since its path is empty");
  // SQLite gives meanings of its own to some names, but to none that starts with a slash.
  std::error_code error;
  const std::filesystem::path file = std::filesystem::absolute(path_, error);
  if (creates && !error) std::filesystem::create_directories(file.parent_path(), error);
  sqlite3* opened = nullptr;
  const int code =
      error ? SQLITE_CANTOPEN
            : sqlite3_open_v2(file.c_str(), &opened,
                              SQLITE_OPEN_READWRITE | (creates ? SQLITE_OPEN_CREATE : 0), nullptr);
  connection_.reset(opened, sqlite3_close_v2);
  if (code != SQLITE_OK) {
    fail(ErrorKind::kRuntime,
         "cannot open the tuning database {}: {}. Set TILEWRIGHT_DB to use another", path_,
         error ? error.message() : sqlite3_errstr(code));
  }
  sqlite3_busy_timeout(opened, kBusyMilliseconds);
  if (!creates) return;
  transact(connection_, [&] {
    if (has_tables()) {
      // Writing to a damaged file could destroy what can still be recovered from it.
      Query check(connection_, "PRAGMA quick_check(1)");
      if (const std::string verdict = check.step() ? check.text() : ""; verdict != "ok")
        fail(ErrorKind::kRuntime, "the tuning database {} is damaged: {}", path_, verdict);
      return;
    }
    for (const char* statement : kSchema) Query(connection_, statement).step();
    Query(connection_, fmt::format("PRAGMA application_id = {}", kApplicationId)).step();
    Query(connection_, fmt::format("PRAGMA user_version = {}", kSchemaVersion)).step();
  });
}

bool Database::has_tables() const {
  Query query(connection_,
              "SELECT (SELECT count(*) FROM sqlite_master), application_id, user_version"
              " FROM pragma_application_id, pragma_user_version");
  query.step();
  const int64_t tables = query.integer();
  const int64_t application = query.integer();
  const int64_t version = query.integer();
  if (version > kSchemaVersion && application == kApplicationId) {
    fail(ErrorKind::kRuntime,
         "the tuning database {} is from a newer Tilewright: its version is {}, and this one reads "
         "{}",
         path_, version, kSchemaVersion);
  }
  if (tables == 0 && application == 0 && version == 0) return false;
  if (application != kApplicationId || version != kSchemaVersion)
    fail(ErrorKind::kRuntime, "{} is a database, but not one of Tilewright's", path_);
  return true;
}

std::optional<int64_t> Database::find_program(const Module& program) const {
  Query query(connection_, "SELECT id, script FROM programs WHERE hash = ?",
              static_cast<int64_t>(structural_hash(program)));
  while (query.step()) {
    const int64_t id = query.integer();
    try {
      if (structural_equal(parse_module(query.text()), program)) return id;
    } catch (const Error&) {
      continue;  // A text that no longer parses is some other program's.
    }
  }
  return std::nullopt;
}

int64_t Database::add_program(const Module& program) {
  std::optional<int64_t> id;
  transact(connection_, [&] {
    id = find_program(program);
    if (id) return;
    Query(connection_, "INSERT INTO programs (hash, script) VALUES (?, ?)",
          static_cast<int64_t>(structural_hash(program)), to_script(program))
        .step();
    id = sqlite3_last_insert_rowid(connection_.get());
  });
  return id.value_or(0);
}

std::string Database::program_text(int64_t program) const {
  Query query(connection_, "SELECT script FROM programs WHERE id = ?", program);
  if (!query.step()) fail(ErrorKind::kRuntime, "{} has no program {}", path_, program);
  return query.text();
}

Module Database::program(int64_t program) const {
  return parse_module(program_text(program), fmt::format("<program {} of {}>", program, path_));
}

int64_t Database::add(const Record& record) {
  for (const double seconds : record.timings) {
    if (!(seconds >= 0 && std::isfinite(seconds)))
      fail(ErrorKind::kArgument, "a record cannot take {} seconds", seconds);
  }
  Query(connection_, "INSERT INTO records (" + kFields + ") VALUES (?,?,?,?,?,?,?,?,?,?,?,?)",
        record.key, record.trace, text_of(record.timings), record.seconds, record.failure,
        record.is_beaten, record.origin, record.notes,
        record.created != 0 ? record.created : std::time(nullptr))
      .step();
  return sqlite3_last_insert_rowid(connection_.get());
}

void Database::add_timing(int64_t id, double seconds) {
  Query(connection_, "UPDATE records SET seconds = ?, timings = timings || ? WHERE id = ?", seconds,
        text_of({seconds}), id)
      .step();
}

void Database::set_failure(int64_t id, const std::string& failure) {
  Query(connection_, "UPDATE records SET failure = ? WHERE id = ?", failure, id).step();
}

void Database::settle(int64_t winner, const std::vector<int64_t>& losers,
                      const std::vector<std::pair<int64_t, double>>& times) {
  transact(connection_, [&] {
    for (const auto& [id, seconds] : times) add_timing(id, seconds);
    for (const int64_t id : losers)
      Query(connection_, "UPDATE records SET beaten = 1 WHERE id = ?", id).step();
    Query(connection_, "UPDATE records SET beaten = 0 WHERE id = ?", winner).step();
  });
}

std::vector<Record> Database::records(const RecordKey& key, int64_t limit) const {
  return records_of(
      {connection_, kSelect + "WHERE " + kHasKey + " ORDER BY " + kRank + " LIMIT ?", key, limit});
}

std::vector<Record> Database::records() const {
  return records_of({connection_, kSelect + "ORDER BY " + kKey + ", " + kRank});
}

std::optional<Record> Database::record(int64_t id) const {
  std::vector<Record> found = records_of({connection_, kSelect + "WHERE id = ?", id});
  return found.empty() ? std::nullopt : std::optional(std::move(found[0]));
}

int64_t Database::merge(const Database& other) {
  std::vector<Record> theirs = other.records();
  std::map<int64_t, std::string> texts;
  for (const Record& record : theirs) {
    if (!texts.contains(record.key.program))
      texts[record.key.program] = other.program_text(record.key.program);
  }
  int64_t added = 0;
  transact(connection_, [&] {
    std::map<int64_t, std::pair<int64_t, Module>> programs;
    for (const auto& [id, text] : texts) {
      Module program = parse_module(text, other.path());
      programs[id] = {add_program(program), std::move(program)};
    }
    for (Record& record : theirs) {
      const auto& [id, written_for] = programs.at(record.key.program);
      if (program_text(id) != texts.at(record.key.program))
        record.trace = translated(record.trace, written_for, program(id));
      record.key.program = id;
      if (Query(connection_, "SELECT 1 FROM records WHERE " + kHasKey + " AND trace = ?",
                record.key, record.trace)
              .step()) {
        continue;
      }
      add(record);
      ++added;
    }
  });
  return added;
}

int64_t Database::prune(int64_t count) {
  if (count < 0) fail(ErrorKind::kArgument, "cannot keep {} records", count);
  Query(connection_,
        "DELETE FROM records WHERE failure != '' OR id IN (SELECT id FROM (SELECT id, row_number()"
        " OVER (PARTITION BY " +
            kKey + " ORDER BY " + kRank +
            ") AS place FROM records)"
            " WHERE place > ?)",
        count)
      .step();
  const int64_t removed = sqlite3_changes(connection_.get());
  Query(connection_, "VACUUM").step();
  return removed;
}

}  // namespace tilewright
