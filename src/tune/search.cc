// The tuning loop: build a batch on all cores, then measure it with nothing else running.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "tilewright/ir/interface.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/tune/build.h"
#include "tilewright/tune/measure.h"
#include "tilewright/tune/proposer.h"

namespace tilewright {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kDefaultSeconds = 5;
/// The fastest few are timed again at the end, in turn, since one short timing can flatter.
constexpr size_t kFinalists = 5;
constexpr double kFinalShare = 0.08;  // Of the budget.
/// A candidate that takes this many times as long as the best is stopped.
constexpr double kTimeoutFactor = 20;

struct Candidate {
  Choice choice;
  std::optional<Schedule> schedule;
  runtime::Image image;
  std::string problem;  // Why it has no image.
  double seconds = std::numeric_limits<double>::infinity();
  bool is_checked = false;
};

/// `f` must not throw. Threads take the next item as they finish, since some take far longer.
void for_each_in_parallel(int64_t count, FunctionRef<void(int64_t)> f) {
  struct Work {
    FunctionRef<void(int64_t)> f;
    int64_t count;
    mutable std::atomic<int64_t> next;
  };
  const Work work{f, count, 0};
  const runtime::Task task = [](const void* closure, const runtime::Services*, int64_t, int64_t) {
    const Work& shared = *static_cast<const Work*>(closure);
    for (int64_t i = shared.next++; i < shared.count; i = shared.next++) shared.f(i);
    return runtime::Status{0};
  };
  runtime::parallel_for(task, &work, runtime::services(), count);
}

class Search {
 public:
  Search(const Module& module, const TuneOptions& options)
      : options_(options),
        builder_(module, options.compile),
        module_(module),
        seconds_(options.seconds.value_or(options.trials ? std::numeric_limits<double>::infinity()
                                                         : kDefaultSeconds)),
        measurer_({module, builder_.entry(), options.compile.constants, options.inputs,
                   options.seed, [this] { report(); }}) {
    summary_.flops = rules::count_flops(module.functions.at(builder_.entry()));
    if (options.compile.schedule && !is_scheduled(module.functions.at(builder_.entry()))) {
      space_.emplace(module, builder_.entry(), options.compile.target, builder_.constant_names());
    }
  }

  Kernel run() {
    Candidate first{space_ ? space_->best_guess() : Choice{}};
    first.schedule = space_ ? *space_->build(first.choice) : Schedule(module_);
    first.image = builder_.image(first.schedule->mod());
    if (space_) proposer_.emplace(*space_, first.choice);
    measure(first);
    if (!leaders_.empty()) baseline_ = leaders_[0];
    while (proposer_ && run_batch()) {
    }
    const Candidate& winner = hold_final();
    summary_.best_time = winner.seconds;
    summary_.seconds = elapsed();
    report(1);
    return builder_.kernel(*winner.schedule, winner.image, summary_);
  }

 private:
  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  double best_time() const {
    return leaders_.empty() ? std::numeric_limits<double>::infinity() : leaders_[0].seconds;
  }

  void report(double at_least = 0) const {
    if (!options_.progress) return;
    const double by_trials = options_.trials ? static_cast<double>(summary_.trials) /
                                                   static_cast<double>(*options_.trials)
                                             : 0;
    options_.progress({std::min(std::max({elapsed() / seconds_, by_trials, at_least}), 1.0),
                       summary_.trials, leaders_.empty() ? 0 : best_time(), summary_.flops});
  }

  /// The time left for candidates, once the final has what it needs.
  double time_left() const {
    const double calls =
        leaders_.empty() ? 0 : 4 * best_time() * static_cast<double>(leaders_.size() + 1);
    return seconds_ * (1 - kFinalShare) - calls - elapsed();
  }

  void build(Candidate& candidate) const {
    Result<Schedule> schedule = space_->build(candidate.choice);
    if (!schedule) {
      candidate.problem = "refused";
      return;
    }
    try {
      candidate.schedule = *std::move(schedule);
      candidate.image = builder_.image(candidate.schedule->mod());
    } catch (const std::exception&) {
      candidate.problem = "not compiled";
    }
  }

  /// Whether to go on.
  bool run_batch() {
    const double began = elapsed();
    const int64_t room =
        options_.trials ? *options_.trials - summary_.trials : std::numeric_limits<int64_t>::max();
    std::vector<Candidate> batch;
    while (time_left() > batch_seconds_ &&
           std::ssize(batch) < std::min<int64_t>(room, int64_t{2} * runtime::thread_count())) {
      std::optional<Choice> choice = proposer_->next();
      if (!choice) break;
      batch.push_back({std::move(*choice)});
    }
    for_each_in_parallel(std::ssize(batch), [&](int64_t i) { build(batch[i]); });
    for (Candidate& candidate : batch) {
      if (time_left() > 0) measure(candidate);
    }
    batch_seconds_ = (elapsed() - began) / 2;
    return !batch.empty();
  }

  void reject(const Failure& failure) {
    ++summary_.rejected[std::string(spelling(failure.reason))];
    last_failure_ = failure.detail;
  }

  bool passes_check(Candidate& candidate) {
    const std::optional<Failure> failure =
        candidate.is_checked ? std::nullopt : measurer_.check(candidate.image, timeout());
    if (failure) reject(*failure);
    candidate.is_checked = !failure;
    return !failure;
  }

  /// With nothing to compare with, a kernel may simply be a long one.
  double timeout() const {
    constexpr double kPatience = 600;
    return leaders_.empty() ? kPatience : 1 + kTimeoutFactor * best_time();
  }

  void measure(Candidate& candidate) {
    ++summary_.trials;
    report();
    if (!candidate.problem.empty()) {
      ++summary_.rejected[candidate.problem];
      return;
    }
    const Measurement measurement =
        measurer_.measure(candidate.image, {.bound = best_time(), .timeout = timeout()});
    if (measurement.failure) return reject(*measurement.failure);
    candidate.seconds = measurement.seconds;
    if (candidate.seconds < best_time()) {
      if (!passes_check(candidate)) return;
      if (proposer_) proposer_->set_best(candidate.choice);
    }
    leaders_.insert(std::ranges::upper_bound(leaders_, candidate.seconds, {}, &Candidate::seconds),
                    std::move(candidate));
    if (leaders_.size() > kFinalists) leaders_.pop_back();
  }

  /// The model's pick takes part, so that tuning never returns anything slower.
  const Candidate& hold_final() {
    const auto is_baseline = [&](const Candidate& candidate) {
      return baseline_ && candidate.choice == baseline_->choice;
    };
    if (baseline_ && std::ranges::none_of(leaders_, is_baseline)) leaders_.push_back(*baseline_);
    std::vector<runtime::Image> images;
    for (const Candidate& leader : leaders_) images.push_back(leader.image);
    if (images.size() > 1) {
      constexpr double kLongestRace = 0.1;
      const double each = std::clamp(
          (seconds_ - elapsed()) * 0.6 / static_cast<double>(images.size()), 0.002, kLongestRace);
      const std::vector<Measurement> results =
          measurer_.race(images, {.seconds = each, .timeout = timeout() * kFinalists});
      for (size_t i = 0; i < results.size(); ++i) {
        if (!results[i].failure) leaders_[i].seconds = results[i].seconds;
      }
      std::ranges::stable_sort(leaders_, {}, &Candidate::seconds);
    }
    if (baseline_) summary_.initial_time = std::ranges::find_if(leaders_, is_baseline)->seconds;
    for (Candidate& leader : leaders_) {
      if (passes_check(leader)) return leader;
    }
    fail(ErrorKind::kRuntime, "no candidate passed, of {} tried; the last failure was: {}",
         summary_.trials, last_failure_);
  }

  Clock::time_point start_ = Clock::now();
  const TuneOptions& options_;
  Builder builder_;
  const Module& module_;
  double seconds_;
  TuningSummary summary_;
  std::vector<Candidate> leaders_;  // The fastest first.
  Measurer measurer_;
  std::optional<Space> space_;
  std::optional<Proposer> proposer_;
  std::optional<Candidate> baseline_;
  double batch_seconds_ = 0;
  std::string last_failure_;
};

}  // namespace

Kernel tune(const Module& module, const TuneOptions& options) {
  if (options.seconds && !(*options.seconds > 0 && std::isfinite(*options.seconds))) {
    fail(ErrorKind::kArgument, "`seconds` must be a positive number, not {}", *options.seconds);
  }
  if (options.trials && *options.trials < 1)
    fail(ErrorKind::kArgument, "`trials` must be at least 1, not {}", *options.trials);
  return Search(module, options).run();
}

Kernel tune(const PrimFunc& func, const TuneOptions& options) {
  return tune(module_of(func), options);
}

}  // namespace tilewright
