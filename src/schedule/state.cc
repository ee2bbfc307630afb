#include "tilewright/schedule/state.h"

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/naming.h"
#include "tilewright/support/integer.h"

namespace tilewright::schedule {

State::State(Module module, uint64_t first_seed) : seed(first_seed) {
  if (module.functions.contains("main")) {
    working_on = "main";
  } else if (module.functions.size() == 1) {
    working_on = module.functions.begin()->first;
  }
  auto first = std::make_shared<Version>();
  first->module = Shared<Module>(std::move(module));
  history_ = std::move(first);
}

// A long history is released in a loop, where recursion would overflow the stack.
State::Version::~Version() {
  while (previous && previous.use_count() == 1) {
    previous = std::shared_ptr<const Version>(previous->previous);
  }
}

void State::commit(const PrimFunc& old, PrimFunc edited) {
  Module next = module();
  for (auto& [name, func] : next.functions) {
    if (!func.is(old)) continue;
    func = std::move(edited);
    break;
  }
  auto version = std::make_shared<Version>();
  version->module = Shared<Module>(std::move(next));
  version->previous = std::move(history_);
  version->step = step;
  version->primitive = primitive;
  history_ = std::move(version);
}

Expr State::sampled(int64_t value) {
  return samples_.emplace_back(Var("v", integer(value).dtype()), value).first;
}

Expr State::evaluate(const Expr& expr) const {
  return rewrite(expr, [&](const Expr& node) {
    if (!node.as<Variable>()) return node;
    for (const auto& [var, value] : samples_) {
      if (var.is(node)) return integer(value);
    }
    return node;
  });
}

void State::forget(const Value& handle) {
  const Id name = identity_of(handle);
  std::erase_if(samples_, [&](const auto& sample) { return sample.first.id() == name; });
  if (name != Id{}) forgotten.push_back(name);
}

uint64_t State::random() {
  seed = hash_combine(seed, 0);
  return seed >> 1;
}

}  // namespace tilewright::schedule
