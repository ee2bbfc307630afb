// Records as JSON: TVM's to read, and ours to write.
#include <numeric>
#include <set>
#include <sstream>

#include <nlohmann/json.hpp>

#include "tilewright/ir/build.h"
#include "tilewright/support/files.h"
#include "tilewright/tune/shelf.h"

namespace tilewright {
namespace {

using Json = nlohmann::json;

/// What TVM writes as the time of a candidate that failed.
constexpr double kFailedSeconds = 1e9;
constexpr int kMaxNesting = 256;

/// The function's arrays, as TVM lists them.
Json arguments_of(const PrimFunc& func) {
  Json arguments = Json::array();
  for (const Param& param : func->params) {
    if (!param.buffer) continue;
    Json shape = Json::array();
    for (const Expr& extent : param.buffer->shape) shape.push_back(as_int(extent).value_or(-1));
    arguments.push_back({"TENSOR", param.buffer->dtype.name(), shape});
  }
  return arguments;
}

/// The record of each line. The whole file is read first, so that a bad one adds nothing.
std::vector<Json> read_records(const std::string& path) {
  std::vector<Json> records;
  std::istringstream lines(read_file(path));
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const auto is_shallow = [&](int depth, Json::parse_event_t, const Json&) {
      if (depth > kMaxNesting)
        fail(ErrorKind::kArgument, "{}:{}: it is nested too deeply", path, number);
      return true;
    };
    const Json json = Json::parse(line, is_shallow, false);
    if (!json.is_array() || json.size() != 2 || !json[1].is_array() || json[1].size() != 4) {
      fail(ErrorKind::kArgument, "{}:{}: expected [workload, [trace, times, target, arguments]]",
           path, number);
    }
    records.push_back(json[1]);
  }
  return records;
}

std::vector<double> timings_of(const Json& times) {
  std::vector<double> timings;
  for (const Json& seconds : times) {
    if (!seconds.is_number() || seconds < 0 || seconds >= kFailedSeconds) return {};
    timings.push_back(seconds.get<double>());
  }
  return timings;
}

}  // namespace

ImportCounts import_tvm_records(Database& database, const std::string& path, const Module& module,
                                const std::string& entry, const std::optional<Target>& target) {
  ImportCounts counts;
  const Module program = stored_form(module, entry);
  const Json arguments = arguments_of(module.functions.at(entry));
  std::map<std::string, std::pair<Shelf, std::set<std::string>>> shelves;  // With their traces.
  for (const Json& json : read_records(path)) {
    ++counts.skipped;
    const std::vector<double> timings = timings_of(json[1]);
    if (timings.empty() || (!json[3].is_null() && json[3] != arguments)) continue;
    Schedule sch(program);
    std::optional<Target> own = target;
    try {
      *sch.replay(Trace::from_json(json[0].dump()));
      if (!own) own = Target::parse(json[2].is_null() ? "cpu" : json[2].dump());
    } catch (const std::exception&) {
      continue;
    }
    const std::string name = own->description() + target_key(*own);
    if (!shelves.contains(name)) {
      Shelf shelf(database, program, sch.func_working_on(), *own);
      std::set<std::string> traces;
      for (const Record& record : shelf.records()) traces.insert(record.trace);
      shelves.emplace(name, std::pair(std::move(shelf), std::move(traces)));
    }
    auto& [shelf, traces] = shelves.at(name);
    if (!traces.insert(shelf.stored_trace(sch.trace())).second) continue;
    const double total = std::accumulate(timings.begin(), timings.end(), 0.0);
    shelf.add(sch.trace(), {.timings = timings,
                            .seconds = total / static_cast<double>(timings.size()),
                            .is_beaten = true,
                            .origin = "import"});
    --counts.skipped;
    ++counts.imported;
  }
  return counts;
}

std::string record_json(const Database& database, const Record& record) {
  const Json trace = Json::parse(record.trace, nullptr, false);
  const Json json = {{"version", 1},
                     {"id", record.id},
                     {"program", database.program_text(record.key.program)},
                     {"constants", record.key.constants},
                     {"target", record.key.target},
                     {"threads", record.key.threads},
                     {"trace", trace.is_discarded() ? Json(record.trace) : trace},
                     {"timings", record.timings},
                     {"seconds", record.seconds},
                     {"failure", record.failure},
                     {"origin", record.origin},
                     {"created", record.created}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tilewright
