// Decides which of our rules' options to measure next.
#include <cmath>
#include <limits>
#include <map>

#include "tilewright/tune/strategy.h"

namespace tilewright {
namespace {

// Each of these is added to the logarithm of an option's estimate.
constexpr double kNoveltyBonus = 0.08;    // Taken off for a decision that has not been tried.
constexpr double kDistancePenalty = 0.1;  // For each decision that differs from the best's.
/// The first proposals all explore. After them, one in three does.
constexpr size_t kOpening = 10;

/// Changes one stage of the best choice so far at a time. It alternates between the model's
/// favourites, preferring decisions that it has not seen yet, and the neighbours of the best.
class Proposer final : public Strategy {
 public:
  Proposer(const Space& space, Choice start);

  std::optional<Candidate> next() override;
  void observe(const Candidate& candidate) override {
    if (candidate.seconds >= best_time_) return;
    best_ = candidate.choice;
    best_time_ = candidate.seconds;
  }

 private:
  struct History {
    std::vector<bool> tried;
    size_t count = 0;
    std::map<std::pair<size_t, int64_t>, int> uses;  // Of each value of each knob.
  };

  void mark(size_t stage, size_t option);
  size_t pick(size_t stage) const;

  const Space& space_;
  const std::vector<rules::Stage>& stages_;
  Choice best_;
  double best_time_ = std::numeric_limits<double>::infinity();
  std::vector<History> histories_;
};

Proposer::Proposer(const Space& space, Choice start)
    : space_(space), stages_(space.stages()), best_(std::move(start)) {
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    histories_.push_back({std::vector(stages_[stage].size(), false)});
    mark(stage, best_[stage]);
  }
}

void Proposer::mark(size_t stage, size_t option) {
  History& history = histories_[stage];
  history.tried[option] = true;
  ++history.count;
  const std::vector<int64_t>& knobs = stages_[stage][option].knobs;
  for (size_t knob = 0; knob < knobs.size(); ++knob) ++history.uses[{knob, knobs[knob]}];
}

size_t Proposer::pick(size_t stage) const {
  const History& history = histories_[stage];
  const std::vector<int64_t>& leader = stages_[stage][best_[stage]].knobs;
  const bool explores = history.count < kOpening || history.count % 3 == 0;
  size_t chosen = 0;
  double lowest = std::numeric_limits<double>::infinity();
  for (size_t option = 0; option < stages_[stage].size(); ++option) {
    if (history.tried[option]) continue;
    const std::vector<int64_t>& knobs = stages_[stage][option].knobs;
    double score = std::log(stages_[stage][option].cycles);
    for (size_t knob = 0; knob < knobs.size(); ++knob) {
      if (explores) {
        const auto uses = history.uses.find({knob, knobs[knob]});
        score += kNoveltyBonus * (1 - 1.0 / (1 + (uses == history.uses.end() ? 0 : uses->second)));
      } else if (knobs.size() != leader.size() || knobs[knob] != leader[knob]) {
        score += kDistancePenalty;
      }
    }
    if (explores)
      score += kNoveltyBonus *
               (static_cast<double>(leader.size()) - static_cast<double>(knobs.size())) * 0.75;
    if (score < lowest) {
      lowest = score;
      chosen = option;
    }
  }
  return chosen;
}

std::optional<Candidate> Proposer::next() {
  // A stage gets trials in proportion to the time that it takes.
  std::optional<size_t> neediest;
  const auto need = [&](size_t stage) {
    return stages_[stage][0].cycles / static_cast<double>(histories_[stage].count);
  };
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    if (histories_[stage].count < stages_[stage].size() &&
        (!neediest || need(stage) > need(*neediest)))
      neediest = stage;
  }
  if (!neediest) return std::nullopt;
  Choice choice = best_;
  choice[*neediest] = pick(*neediest);
  mark(*neediest, choice[*neediest]);
  return Candidate{[this, choice] { return *space_.build(choice); }, this, "rules", choice};
}

}  // namespace

std::unique_ptr<Strategy> ranked_options(const Space& space, const Choice& start) {
  return std::make_unique<Proposer>(space, start);
}

}  // namespace tilewright
