// The primitives that only look.
#include "tilewright/schedule/dataflow.h"
#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

std::vector<Id> ids_of(const std::vector<const Stage*>& stages) {
  std::vector<Id> ids;
  for (const Stage* stage : stages) {
    if (stage->block()) ids.push_back(stage->block()->id);
  }
  return ids;
}

void find_named(const Stmt& stmt, Text name, std::vector<Id>& found) {
  const auto* block = stmt.as<Block>();
  if (block && block->name == name) found.push_back(block->id);
  for_each_child(stmt, [&](const Stmt& child) { find_named(child, name, found); });
}

}  // namespace

Id get_sblock(State& state, Text name, Text func_name) {
  const auto func = state.module().functions.find(func_name);
  if (func == state.module().functions.end())
    refuse_lookup("there is no function named `{}`", func_name);
  std::vector<Id> found;
  find_named(func->second->body, name, found);
  if (found.size() == 1) return found[0];
  if (!found.empty()) refuse("{} blocks are named `{}`", found.size(), name);
  std::string names;
  for_each<Block>(func->second->body,
                  [&](const Block& block) { names += (names.empty() ? "" : ", ") + block.name; });
  refuse("Cannot find a block with the name: {} (`{}` has: {})", name, func_name, names);
}

std::vector<Var> get_loops(State& /*state*/, const BlockAt& block) {
  std::vector<Var> loops;
  for (const LoopAt& loop : block.loops()) loops.push_back(loop->var);
  return loops;
}

std::vector<Id> get_child_blocks(State& /*state*/, const Place& parent) {
  std::vector<Id> ids;
  for (const BlockAt& block : child_blocks(parent)) {
    if (block.is_within(body_of(parent.stmt()))) ids.push_back(block->id);
  }
  return ids;
}

std::vector<Id> get_producers(State& /*state*/, const BlockAt& block) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  // An update follows its init through what both write.
  std::vector<const Stage*> found = flow.producers(stage);
  for (const Buffer& buffer : stage.touches.writes) {
    for (const Stage* writer : flow.writers(buffer)) {
      if (writer < &stage && !contains(found, writer)) found.push_back(writer);
    }
  }
  return ids_of(found);
}

std::vector<Id> get_consumers(State& /*state*/, const BlockAt& block) {
  const Dataflow flow(block.scope());
  const Stage& stage = flow.stage(block);
  std::vector<const Stage*> found = flow.consumers(stage);
  for (const Buffer& buffer : stage.touches.writes) {
    for (const Stage* writer : flow.writers(buffer)) {
      if (writer > &stage && !contains(found, writer)) found.push_back(writer);
    }
  }
  return ids_of(found);
}

std::vector<Id> get_output_blocks(State& /*state*/, const BlockAt& scope) {
  const Dataflow flow(scope);
  std::vector<const Stage*> outputs;
  for (const Stage& stage : flow.stages()) {
    if (flow.is_output(stage)) outputs.push_back(&stage);
  }
  return ids_of(outputs);
}

}  // namespace tilewright::schedule
