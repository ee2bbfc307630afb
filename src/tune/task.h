// The search for one function: what it has tried, what leads, and what to try next.
#pragma once

#include <set>

#include "tilewright/tune/build.h"
#include "tilewright/tune/build_pool.h"
#include "tilewright/tune/runner.h"
#include "tilewright/tune/shelf.h"

namespace tilewright {

class Task {
 public:
  /// `now` gives the seconds since the search began. It is called often, and may throw.
  Task(const Module& module, const std::string& entry, const TuneOptions& options,
       std::function<double()> now);

  /// Measures the kernel that `compile` would pick, and those that earlier searches found.
  void start();
  /// Nothing once the function has no more to gain.
  std::optional<Candidate> propose();
  BuildPool::Compiler compiler() const;
  /// Times, checks and stores candidates of its own, at most `runner().width()` of them.
  void measure(std::span<Candidate> candidates);
  /// Races the leaders for about `seconds`, and returns the winner.
  Kernel finish(double seconds);

  const std::string& entry() const;
  const Runner& runner() const { return *runner_; }
  const TuningSummary& summary() const { return summary_; }
  /// Infinite until a candidate has passed.
  double best_time() const;
  /// The least that the final race needs.
  double final_seconds() const;
  /// The time that its next trial can be expected to save.
  double promise() const;
  bool is_done() const { return !summary_.ending.empty(); }

 private:
  struct Compiler;

  void recall(const std::vector<Record>& stored);
  /// The record that an earlier search left of the same schedule, or null.
  const Record* known(const Candidate& candidate) const;
  Strategy* choose_strategy();
  bool is_at_ceiling();
  double timeout() const;
  void note(const Candidate& candidate);
  bool passes_check(Candidate& candidate);
  void reject(Candidate& candidate, const Failure& failure);
  void admit(Candidate& candidate);
  void store(Candidate& candidate);
  /// A database that fails in the middle of a search gets one warning, and no more records.
  void write(FunctionRef<void(Shelf&)> edit);

  Module module_;
  const TuneOptions& options_;
  std::function<double()> now_;
  std::shared_ptr<const Compiler> compiler_;
  std::optional<Shelf> shelf_;
  std::unique_ptr<Runner> runner_;
  std::optional<Space> space_;
  std::unique_ptr<Strategy> ours_;
  std::unique_ptr<Strategy> theirs_;
  bool may_add_theirs_ = false;
  std::set<const Strategy*> spent_;

  TuningSummary summary_;
  std::vector<Candidate> leaders_;  // The fastest first.
  /// The model's pick and the best stored one, which are in the final whatever their first times.
  std::optional<Candidate> baseline_;
  std::optional<Candidate> recalled_;
  std::vector<int64_t> records_;         // Those that the winner will have beaten.
  std::map<std::string, Record> known_;  // Of earlier searches, by trace.
  int64_t proposed_ = 0;
  int64_t last_gain_ = 0;  // The trial that last made a real difference.
  double time_at_last_gain_ = std::numeric_limits<double>::infinity();
  std::optional<double> floor_;
  std::string last_failure_;
};

}  // namespace tilewright
