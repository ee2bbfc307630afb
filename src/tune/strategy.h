// Where the search's candidates come from.
#pragma once

#include <functional>
#include <limits>
#include <memory>

#include "tilewright/meta/meta.h"
#include "tilewright/runtime/executable.h"
#include "tilewright/tune/space.h"

namespace tilewright {

class Strategy;

struct Candidate {
  /// It runs on some other thread, and gives nothing if it finds only what was proposed before.
  std::function<std::optional<Schedule>()> make;
  Strategy* strategy = nullptr;
  std::string origin;
  Choice choice;  // Its place in a `Space`, if it is from one.

  std::optional<Schedule> schedule;
  runtime::Image image;
  /// Why it has no image, as a reason that the summary counts and in full.
  std::string problem;
  std::string detail;

  double seconds = std::numeric_limits<double>::infinity();
  bool is_checked = false;
  double error = 0;    // What the check found.
  int64_t record = 0;  // Its id in the database, once it is there.
};

/// Only the search's own thread calls these, and the strategy outlives its candidates' `make`.
class Strategy {
 public:
  virtual ~Strategy() = default;
  /// Nothing once it has run out.
  virtual std::optional<Candidate> next() = 0;
  /// Hears how a candidate of its own did. One that failed has no finite time.
  virtual void observe(const Candidate& candidate) = 0;
};

/// The options of our rules: the model's favourites, and the neighbours of the best.
std::unique_ptr<Strategy> ranked_options(const Space& space, const Choice& start);

/// Samples of a design space that the model ranks well, and then mutations of the fastest.
/// `start` works on the function to be scheduled.
std::unique_ptr<Strategy> evolution(const meta::DesignSpace& space, const Schedule& start,
                                    const Target& target, uint64_t seed);

}  // namespace tilewright
