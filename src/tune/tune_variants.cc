// Tunes each variant at its own sizes, with an equal share of the budget.
#include <algorithm>
#include <chrono>

#include "tilewright/tune/runner.h"
#include "tilewright/tune/variants.h"

namespace tilewright {
namespace {

/// This share of the time is kept for joining the variants, and for checking the result.
constexpr double kJoiningShare = 0.12;
/// A search with no time left still measures the model's pick.
constexpr double kMoment = 1e-3;

/// The kernel that callers get is compiled afresh, so it is checked at each variant's sizes.
void check_joined(const Kernel& kernel, const Variants& variants, const TuneOptions& options,
                  const Poll& poll) {
  const Target& target = kernel.target();
  for (size_t i = 0; i < variants.size(); ++i) {
    const auto runner = (options.runner ? options.runner : local_runner)(
        {reference_for(variants.program(i), kernel.entry()), kernel.entry(),
         options.compile.constants, options.inputs, options.seed, poll, target.gpu.has_value()},
        target);
    constexpr double kPatience = 600;
    if (const auto failure = runner->check(kernel.executable().image(), kPatience).failure) {
      fail(ErrorKind::kRuntime, "the variants of `{}` failed once they were joined: {}: {}",
           kernel.entry(), spelling(failure->reason), failure->detail);
    }
  }
}

/// It has the times and the history of the last variant, and the counts of them all.
TuningSummary summary_of(const std::vector<Kernel>& kernels) {
  TuningSummary all;
  for (const Kernel& kernel : kernels) {
    TuningSummary next = kernel.summary().value_or(TuningSummary{});
    for (Trial& trial : next.history) trial.at += all.seconds;
    next.seconds += all.seconds;
    next.trials += all.trials;
    for (const auto& [reason, count] : all.rejected) next.rejected[reason] += count;
    next.error = std::max(next.error, all.error);
    all = std::move(next);
  }
  return all;
}

}  // namespace

std::map<std::string, Kernel> tune_variants(const Module& module,
                                            const std::vector<std::string>& entries,
                                            const TuneOptions& options) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const std::optional<double> seconds = seconds_for(options);
  check_ranges(module, entries, options.compile.shapes);
  std::vector<Variants> functions;
  int64_t count = 0;
  for (const std::string& entry : entries) {
    CompileOptions own = options.compile;
    own.entry = entry;
    count += std::ssize(functions.emplace_back(module, std::move(own), options.inputs));
  }

  std::map<std::string, Kernel> joined;
  int64_t done = 0;
  TuneProgress past;
  const auto report = [&](TuneProgress state) {
    state.fraction = (static_cast<double>(done) + state.fraction) / static_cast<double>(count);
    state.trials += past.trials;
    if (options.progress) options.progress(state);
  };
  for (const Variants& variants : functions) {
    std::vector<Kernel> kernels;
    for (size_t i = 0; i < variants.size(); ++i, ++done) {
      TuneOptions own = options;
      own.compile = variants.options();
      own.progress = report;
      const double spent = std::chrono::duration<double>(Clock::now() - start).count();
      if (seconds) {
        own.seconds = std::max(*seconds * (1 - kJoiningShare) - spent, kMoment) /
                      static_cast<double>(count - done);
      }
      if (options.trials)
        own.trials = std::max<int64_t>((*options.trials - past.trials) / (count - done), 1);
      const TuningSummary summary =
          kernels.emplace_back(tune(variants.program(i), own)).summary().value_or(TuningSummary{});
      past = {0, past.trials + summary.trials, summary.best_time, summary.flops};
    }
    const Kernel kernel = variants.join(kernels, summary_of(kernels));
    check_joined(kernel, variants, options, [&] { report({0, 0, past.best_time, past.flops}); });
    joined.emplace(kernel.entry(), kernel);
  }
  return joined;
}

}  // namespace tilewright
