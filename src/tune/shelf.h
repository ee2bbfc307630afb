// The part of a database that belongs to one function, compiled in one way.
#pragma once

#include "tilewright/schedule/schedule.h"
#include "tilewright/tune/database.h"

namespace tilewright {

/// A function and those that it calls, as a database knows them: called "main", and without the
/// attributes that no schedule depends on.
Module stored_form(const Module& module, const std::string& entry);

/// Translates traces between the caller's names and those of the stored program.
class Shelf {
 public:
  /// `constants` names the bound parameters.
  Shelf(Database database, Module module, std::string entry, const std::optional<Target>& target,
        const std::vector<std::string>& constants = {});

  Database& database() { return database_; }
  /// The program's number, or 0 if it is not stored yet.
  int64_t program() const { return key_.program; }
  void add_program();
  /// The best first, and the failures last.
  std::vector<Record> records(int64_t limit = -1) const;
  /// These give nothing if the record can no longer be read, or no longer replays.
  std::optional<Trace> trace_of(const Record& record) const;
  std::optional<Schedule> replay(const Record& record) const;
  /// The trace as a record would hold it.
  std::string stored_trace(const Trace& trace) const;
  /// Fills in the record's key and trace, stores it and returns its id.
  int64_t add(const Trace& trace, Record record);

 private:
  void use_program(int64_t id);

  Database database_;
  Module module_;
  std::string entry_;
  Module ours_;
  std::optional<Module> theirs_;  // The stored program, if its names are others.
  RecordKey key_;
};

struct ImportCounts {
  int64_t imported = 0;
  int64_t skipped = 0;  // Those of other programs, those that failed, and those already there.
};
/// Adds the lines of a `database_tuning_record.json` that fit a function. Without a `target` each
/// keeps its own. TVM's times are not ours, so they rank behind what was measured here.
ImportCounts import_tvm_records(Database& database, const std::string& path, const Module& module,
                                const std::string& entry, const std::optional<Target>& target);
/// One line of JSON, with the record's program.
std::string record_json(const Database& database, const Record& record);

}  // namespace tilewright
