// The tuning loop: functions take turns to propose, threads build, and a runner measures.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "tilewright/ir/interface.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/tune/task.h"
#include "tilewright/tune/variants.h"

namespace tilewright {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kDefaultSeconds = 5;
constexpr double kFinalShare = 0.08;  // Of the budget.

class Search {
 public:
  Search(const Module& module, const std::vector<std::string>& entries, const TuneOptions& options)
      : options_(options),
        seconds_(seconds_for(options).value_or(std::numeric_limits<double>::infinity())) {
    for (const std::string& entry : entries)
      tasks_.push_back(std::make_unique<Task>(module, entry, options, [this] { return report(); }));
  }

  std::map<std::string, Kernel> run() {
    for (const auto& task : tasks_) task->start();
    if (!tasks_.empty()) explore();
    std::map<std::string, Kernel> kernels;
    for (const auto& task : tasks_) {
      const auto left = static_cast<double>(tasks_.size() - kernels.size());
      kernels.emplace(task->entry(), task->finish((seconds_ - elapsed()) / left));
    }
    report(1);
    return kernels;
  }

 private:
  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  int64_t trials() const {
    int64_t count = 0;
    for (const auto& task : tasks_) count += task->summary().trials;
    return count;
  }

  /// Returns the time that has passed.
  double report(double at_least = 0) const {
    if (!options_.progress) return elapsed();
    TuneProgress state{.trials = trials()};
    for (const auto& task : tasks_) {
      state.best_time += std::isfinite(task->best_time()) ? task->best_time() : 0;
      state.flops += task->summary().flops;
    }
    const double by_trials = static_cast<double>(state.trials) /
                             static_cast<double>(options_.trials.value_or(INT64_MAX));
    state.fraction = std::min(std::max({elapsed() / seconds_, by_trials, at_least}), 1.0);
    options_.progress(state);
    return elapsed();
  }

  /// Whether there is time for candidates, once the finals have what they need. A function that has
  /// had no trial yet gets one whatever the time.
  bool has_time() const {
    double needed = 0;
    for (const auto& task : tasks_) {
      if (task->summary().trials == 0 && !task->is_done()) return true;
      needed += task->final_seconds();
    }
    return seconds_ * (1 - kFinalShare) - needed > elapsed();
  }

  /// Queues a candidate of the function that has most to gain.
  bool submit(BuildPool& pool) {
    while (true) {
      Task* neediest = nullptr;
      for (const auto& task : tasks_) {
        const bool has_room = task->summary().trials + in_flight_[task.get()] <
                              options_.trials_per_function.value_or(INT64_MAX);
        const auto need = [&](Task* t) {
          return std::pair(t->promise(), -t->summary().trials - in_flight_[t]);
        };
        if (!task->is_done() && has_room && (!neediest || need(task.get()) > need(neediest)))
          neediest = task.get();
      }
      if (!neediest) return false;
      std::optional<Candidate> candidate = neediest->propose();
      if (!candidate) continue;
      owners_[candidate->strategy] = neediest;
      ++in_flight_[neediest];
      pool.submit(*std::move(candidate), neediest->compiler());
      return true;
    }
  }

  void measure(std::vector<Candidate> built) {
    const auto owner = [&](const Candidate& candidate) { return owners_.at(candidate.strategy); };
    for (std::span rest(built); !rest.empty() && has_time();) {
      Task* task = owner(rest[0]);
      size_t count = 1;
      while (count < std::min(rest.size(), task->runner().width()) && owner(rest[count]) == task)
        ++count;
      task->measure(rest.first(count));
      in_flight_[task] -= static_cast<int64_t>(count);
      rest = rest.subspan(count);
    }
  }

  /// Where candidates are timed on the processors that build them, a whole batch is built first.
  /// Otherwise each is timed as it comes, and the threads never rest.
  void explore() {
    const Runner& runner = tasks_[0]->runner();
    const int threads = runtime::thread_count();
    const size_t depth = runner.needs_quiet() ? size_t{2} * threads : threads + runner.width();
    BuildPool pool(threads);
    while (has_time()) {
      if (!runner.needs_quiet() || pool.pending() == 0) {
        while (pool.pending() < depth &&
               trials() + static_cast<int64_t>(pool.pending()) <
                   options_.trials.value_or(INT64_MAX) &&
               submit(pool)) {
        }
      }
      if (pool.pending() == 0) return;
      measure(pool.take(runner.needs_quiet() ? pool.pending() : 1));
      report();
    }
  }

  Clock::time_point start_ = Clock::now();
  const TuneOptions& options_;
  double seconds_;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::map<const Strategy*, Task*> owners_;
  std::map<const Task*, int64_t> in_flight_;
};

}  // namespace

std::optional<double> seconds_for(const TuneOptions& options) {
  if (options.seconds && !(*options.seconds > 0 && std::isfinite(*options.seconds)))
    fail(ErrorKind::kArgument, "`seconds` must be a positive number, not {}", *options.seconds);
  if (options.trials && *options.trials < 1)
    fail(ErrorKind::kArgument, "`trials` must be at least 1, not {}", *options.trials);
  return options.seconds || options.trials ? options.seconds : kDefaultSeconds;
}

Rules rules_named(const std::string& name) {
  if (name != "auto" && name != "tilewright" && name != "tvm")
    fail(ErrorKind::kArgument, R"(`rules` must be "auto", "tilewright" or "tvm", not "{}")", name);
  return name == "auto" ? Rules::kAuto : name == "tvm" ? Rules::kTvm : Rules::kTilewright;
}

Kernel tune(const Module& module, const TuneOptions& options) {
  return tune_all(module, {options.compile.entry}, options).begin()->second;
}

Kernel tune(const PrimFunc& func, const TuneOptions& options) {
  return tune(module_of(func), options);
}

std::map<std::string, Kernel> tune_all(const Module& module, std::vector<std::string> entries,
                                       const TuneOptions& options) {
  if (entries.empty()) {
    for (const auto& [name, func] : module.functions) {
      if (module.functions.size() == 1 || func->attributes.contains("global_symbol"))
        entries.push_back(name);
    }
  }
  if (entries.empty()) fail(ErrorKind::kArgument, "the module has no public function to tune");
  if (!options.compile.shapes.empty()) return tune_variants(module, entries, options);
  return Search(module, entries, options).run();
}

}  // namespace tilewright
