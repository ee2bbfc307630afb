// The schedules that the rules propose for a function.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilewright/tune/rules/stage.h"

namespace tilewright {

using rules::Choice;

class Space {
 public:
  /// `constants` names the parameters that are bound ahead of the calls.
  Space(const Module& module, const std::string& entry, const Target& target,
        const std::vector<std::string>& constants);

  const std::vector<rules::Stage>& stages() const { return stages_; }
  Result<Schedule> build(const Choice& choice) const;
  Choice best_guess() const { return rules::best_guess(start_, stages_); }
  /// Gives `use` the best guess and its schedule. If that cannot be compiled, as when the assembler
  /// runs out of registers, it gives it each stage's last and plainest option, and tells `warn`.
  void use_best_guess(FunctionRef<void(const Choice&, const Schedule&)> use,
                      FunctionRef<void(const std::string&)> warn) const;

 private:
  Schedule start_;
  std::vector<rules::Stage> stages_;
};

/// Whether the function has a marked or bound loop, and so is to be kept as it is written.
bool is_scheduled(const PrimFunc& func);

}  // namespace tilewright
