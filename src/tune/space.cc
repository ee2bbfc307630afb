#include "tilewright/tune/space.h"

#include <algorithm>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/plain_loops.h"
#include "tilewright/tune/rules/cpu_stages.h"
#include "tilewright/tune/rules/gpu/stages.h"

namespace tilewright {
Space::Space(const Module& module, const std::string& entry, const Target& target,
             const std::vector<std::string>& constants)
    : start_(module) {
  start_.work_on(entry);
  if (schedule::has_plain_loops(start_.func())) *start_.run("make_blocks");
  const auto* top = start_.func()->body.as<Block>();
  if (!top) return;
  const Result<BlockRV> root = start_.get_sblock(top->name);
  if (!root) return;
  rules::inline_cheap_blocks(start_, *start_.get_child_blocks(*root));
  stages_ = (target.gpu ? rules::gpu::stages : rules::cpu_stages)(start_, *root, target, constants);
}

Result<Schedule> Space::build(const Choice& choice) const {
  Schedule sch = start_;
  const Result<> outcome = sch.attempt([&] {
    for (size_t i = 0; i < stages_.size(); ++i) stages_[i][choice[i]].apply(sch);
  });
  if (!outcome) return outcome.refusal();
  return sch;
}

void Space::use_best_guess(FunctionRef<void(const Choice&, const Schedule&)> use,
                           FunctionRef<void(const std::string&)> warn) const {
  Choice choice = best_guess();
  try {
    use(choice, *build(choice));
  } catch (const Error& error) {
    for (size_t i = 0; i < choice.size(); ++i) choice[i] = stages_[i].size() - 1;
    const Result<Schedule> plainest = build(choice);
    if (error.kind() != ErrorKind::kProgram || !plainest) throw;
    use(choice, *plainest);
    warn("the model's schedule does not compile, so a plainer one is used: " + error.message());
  }
}

bool is_scheduled(const PrimFunc& func) {
  bool found = false;
  for_each<For>(func->body, [&](const For& loop) { found |= loop.kind != LoopKind::kSerial; });
  return found;
}

}  // namespace tilewright
