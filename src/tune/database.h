// What tuning has measured, in an SQLite file that any number of processes may share.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/codegen/target.h"
#include "tilewright/ir/ir.h"

struct sqlite3;

namespace tilewright {

/// What must be the same for two timings to be compared.
struct RecordKey {
  int64_t program = 0;    // Its number in the database.
  std::string constants;  // The positions of the parameters that are bound, such as "1,2".
  std::string target;     // See `target_key`.
  int threads = 0;

  bool operator==(const RecordKey&) const = default;
};

/// Names the hardware, apart from the number of threads.
std::string target_key(const Target& target);

struct Record {
  int64_t id = 0;
  RecordKey key;
  std::string trace;            // As JSON, for the stored program.
  std::vector<double> timings;  // Of one call, in seconds.
  double seconds = 0;           // The time that it is ranked by.
  std::string failure;          // Why it is of no use, or empty.
  /// Whether a search has since raced it, or one ahead of it, and chosen another.
  bool is_beaten = false;
  std::string origin;   // Who proposed it.
  std::string notes;    // JSON that is kept for whoever stored it.
  int64_t created = 0;  // In seconds since 1970.
};

/// Every method throws a kRuntime error that names the file if it is damaged, newer or locked for
/// long, and then leaves the file as it was. One object is for one thread at a time.
class Database {
 public:
  /// TILEWRIGHT_DB, or else a file under the user's cache folder. Empty means no database.
  static std::string default_path();
  /// Makes the file and its folders if they are missing.
  explicit Database(std::string path);
  /// Nothing if there is no such file yet.
  static std::optional<Database> open_existing(const std::string& path);

  const std::string& path() const { return path_; }

  /// Programs are the same if they are equal up to names.
  std::optional<int64_t> find_program(const Module& program) const;
  int64_t add_program(const Module& program);
  std::string program_text(int64_t program) const;
  Module program(int64_t program) const;

  /// It is on the disk when this returns its id.
  int64_t add(const Record& record);
  /// The record is ranked by this time from now on.
  void add_timing(int64_t id, double seconds);
  void set_failure(int64_t id, const std::string& failure);
  /// Notes the times of a final race. All of `losers` now rank behind `winner`.
  void settle(int64_t winner, const std::vector<int64_t>& losers,
              const std::vector<std::pair<int64_t, double>>& times);

  /// The best first, and the failures last.
  std::vector<Record> records(const RecordKey& key, int64_t limit = -1) const;
  /// Key by key, and in that order within each.
  std::vector<Record> records() const;
  std::optional<Record> record(int64_t id) const;

  /// Adds the records that it lacks, all or none, and returns how many.
  int64_t merge(const Database& other);
  /// Keeps the best `count` records of each key, and returns how many it removed.
  int64_t prune(int64_t count);

 private:
  Database(std::string path, bool creates);
  bool has_tables() const;

  std::string path_;
  std::shared_ptr<sqlite3> connection_;
};

}  // namespace tilewright
