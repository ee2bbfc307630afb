// Decides which schedule to measure next.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tilewright/tune/space.h"

namespace tilewright {

/// Changes one stage of the best choice so far at a time. It alternates between the model's
/// favourites, preferring decisions that it has not seen yet, and the neighbours of the best.
class Proposer {
 public:
  Proposer(const Space& space, Choice start);

  /// Nothing once every option has been tried.
  std::optional<Choice> next();
  void set_best(const Choice& choice) { best_ = choice; }

 private:
  struct History {
    std::vector<bool> tried;
    size_t count = 0;
    std::map<std::pair<size_t, int64_t>, int> uses;  // Of each value of each knob.
  };

  void mark(size_t stage, size_t option);
  size_t pick(size_t stage) const;

  const std::vector<rules::Stage>& stages_;
  Choice best_;
  std::vector<History> histories_;
};

}  // namespace tilewright
