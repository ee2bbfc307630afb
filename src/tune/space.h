// The schedules that the rules propose for a function.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilewright/tune/rules/stage.h"

namespace tilewright {

/// An option's position in each stage. All zeros is the model's pick.
using Choice = std::vector<size_t>;

class Space {
 public:
  /// `constants` names the parameters that are bound ahead of the calls.
  Space(const Module& module, const std::string& entry, const Target& target,
        const std::vector<std::string>& constants);

  const std::vector<rules::Stage>& stages() const { return stages_; }
  Result<Schedule> build(const Choice& choice) const;
  /// For each stage, the best option that the primitives accept. There always is one.
  Choice best_guess() const;

 private:
  Schedule start_;
  std::vector<rules::Stage> stages_;
};

/// Whether the function has a marked or bound loop, and so is to be kept as it is written.
bool is_scheduled(const PrimFunc& func);

}  // namespace tilewright
