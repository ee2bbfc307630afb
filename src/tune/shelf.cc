#include "tilewright/tune/shelf.h"

#include <algorithm>

#include "tilewright/ir/visit.h"
#include "tilewright/schedule/translate.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

void add_callees(const Module& module, const PrimFunc& caller, Module& kept) {
  for_each<Call>(caller->body, [&](const Call& call) {
    const auto callee = module.functions.find(call.name);
    if (callee != module.functions.end() && kept.functions.insert(*callee).second)
      add_callees(module, callee->second, kept);
  });
}

/// "main", unless the function calls one of that name.
std::string stored_name(const Module& module, const std::string& entry) {
  Module callees;
  add_callees(module, module.functions.at(entry), callees);
  return callees.functions.contains("main") ? entry : "main";
}

}  // namespace

Module stored_form(const Module& module, const std::string& entry) {
  const auto found = module.functions.find(entry);
  if (found == module.functions.end())
    fail(ErrorKind::kArgument, "the module has no function `{}`", entry);
  Module kept;
  add_callees(module, found->second, kept);
  FunctionFields fields = *found->second;
  fields.name = stored_name(module, entry);
  for (const char* key : {"global_symbol", "tir.noalias", "tirx.noalias"})
    fields.attributes.erase(key);
  kept.functions[fields.name] = PrimFunc(fields);
  return kept;
}

Shelf::Shelf(Database database, Module module, std::string entry,
             const std::optional<Target>& target, const std::vector<std::string>& constants)
    : database_(std::move(database)),
      module_(std::move(module)),
      entry_(std::move(entry)),
      ours_(stored_form(module_, entry_)) {
  if (target) key_ = {.target = target_key(*target), .threads = target->gpu ? 0 : target->threads};
  for (size_t position = 0; const Param& param : module_.functions.at(entry_)->params) {
    if (param.buffer && std::ranges::count(constants, std::string(param.buffer->name)) > 0)
      key_.constants += (key_.constants.empty() ? "" : ",") + std::to_string(position);
    ++position;
  }
  if (const std::optional<int64_t> id = database_.find_program(ours_)) use_program(*id);
}

void Shelf::use_program(int64_t id) {
  key_.program = id;
  if (database_.program_text(id) != to_script(ours_)) theirs_ = database_.program(id);
}

std::vector<Record> Shelf::records(int64_t limit) const {
  return key_.program == 0 ? std::vector<Record>{} : database_.records(key_, limit);
}

std::optional<Trace> Shelf::trace_of(const Record& record) const {
  try {
    Trace trace = Trace::from_json(record.trace);
    if (theirs_) trace = *translate_trace(std::move(trace), *theirs_, ours_);
    return rename_function(std::move(trace), stored_name(module_, entry_), entry_);
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::optional<Schedule> Shelf::replay(const Record& record) const {
  const std::optional<Trace> trace = trace_of(record);
  Schedule sch(module_);
  sch.work_on(entry_);
  try {
    return trace && sch.replay(*trace) ? std::optional(sch) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Shelf::add_program() {
  if (key_.program == 0) use_program(database_.add_program(ours_));
}

std::string Shelf::stored_trace(const Trace& trace) const {
  const Trace renamed = rename_function(trace, entry_, stored_name(module_, entry_));
  if (!theirs_) return renamed.json();
  const Result<Trace> translated = translate_trace(renamed, ours_, *theirs_);
  return (translated ? *translated : renamed).json();
}

int64_t Shelf::add(const Trace& trace, Record record) {
  add_program();
  record.key = key_;
  record.trace = stored_trace(trace);
  return database_.add(record);
}

}  // namespace tilewright
