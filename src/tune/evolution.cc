#include <algorithm>
#include <chrono>
#include <cmath>
#include <mutex>
#include <unordered_set>

#include "tilewright/ir/equal.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/strategy.h"

namespace tilewright {
namespace {

/// A sample costs a small part of a trial, so each candidate is the best of several by the model.
constexpr int kSamplesPerSeed = 12;
constexpr int kSamplesPerChild = 2;
/// Drawing stops at any of these limits. The last keeps the search quick to interrupt.
constexpr int kMaxAttempts = 1000;
constexpr int kMaxRepeats = 64;
constexpr std::chrono::milliseconds kMaxTime{250};
/// The first proposals are all seeds. After them, one in this many is.
constexpr int64_t kOpening = 16;
constexpr int64_t kSeedPeriod = 5;
constexpr size_t kPopulation = 16;
/// The space counts as spent once this many proposals in a row have found nothing new.
constexpr int kMaxBarren = 8;

class Evolution final : public Strategy {
 public:
  Evolution(meta::DesignSpace space, const Schedule& start, Target target, uint64_t seed)
      : space_(std::move(space)), start_(start), target_(std::move(target)), seed_(seed) {
    start_.seed(seed);
    for (const Schedule& sketch : meta::generate_sketches(space_, start_, target_))
      sketches_.push_back(meta::without_decisions(sketch.trace().simplified()));
  }

  std::optional<Candidate> next() override {
    if (sketches_.empty() || barren_ >= kMaxBarren) return std::nullopt;
    const uint64_t seed = hash_combine(seed_, ++proposed_);
    if (population_.empty() || space_.mutators.empty() || proposed_ <= kOpening ||
        proposed_ % kSeedPeriod == 0 || barren_ > 0) {
      return Candidate{[this, seed] { return best_of(seed, nullptr, 0); }, this, "sample"};
    }
    // Every other child is one step from the best. The rest go further, from any of the fast ones.
    const bool descends = proposed_ % 2 == 0;
    const size_t parent =
        descends ? 0 : std::min(seed % population_.size(), (seed >> 32) % population_.size());
    const int steps = descends ? 1 : 1 + static_cast<int>((seed >> 16) % 3);
    return Candidate{[this, seed, steps, trace = population_[parent].trace] {
                       return best_of(seed, &trace, steps);
                     },
                     this, "mutation"};
  }

  void observe(const Candidate& candidate) override {
    barren_ = candidate.schedule ? 0 : barren_ + 1;
    if (!candidate.schedule || !std::isfinite(candidate.seconds)) return;
    population_.insert(
        std::ranges::upper_bound(population_, candidate.seconds, {}, &Member::seconds),
        {candidate.schedule->trace().without_postproc(), candidate.seconds});
    if (population_.size() > kPopulation) population_.pop_back();
  }

 private:
  struct Member {
    Trace trace;
    double seconds;
  };

  Trace mutated(Trace trace, int steps, Schedule& random) const {
    double total = 0;
    for (const auto& [mutator, weight] : space_.mutators) total += weight;
    for (; steps > 0; --steps) {
      double left = std::ldexp(static_cast<double>(random.fork_seed() >> 10), -53) * total;
      const auto chosen = std::ranges::find_if(
          space_.mutators, [&](const auto& entry) { return (left -= entry.second) < 0; });
      if (chosen == space_.mutators.end()) continue;
      if (auto next = chosen->first.apply(trace, random, target_)) trace = *std::move(next);
    }
    return trace;
  }

  bool is_new(uint64_t hash, bool claims) {
    const std::scoped_lock lock(mutex_);
    return claims ? seen_.insert(hash).second : !seen_.contains(hash);
  }

  /// The best of a few new candidates: children of `parent`, or without one, fresh samples. If all
  /// that it tries are refused, it throws the last refusal.
  std::optional<Schedule> best_of(uint64_t seed, const Trace* parent, int steps) {
    Schedule random = start_;
    random.seed(seed);
    std::optional<Schedule> best;
    double least = 0;
    std::optional<Refusal> refusal;
    int repeats = 0;
    const auto deadline = std::chrono::steady_clock::now() + kMaxTime;
    int wanted = parent ? kSamplesPerChild : kSamplesPerSeed;
    for (int attempt = 0; attempt < kMaxAttempts && wanted > 0 && repeats < kMaxRepeats;
         ++attempt) {
      if (attempt > 0 && std::chrono::steady_clock::now() > deadline) break;
      const Trace trace = parent ? mutated(*parent, steps + std::min(attempt / 16, 4), random)
                                 : sketches_[random.fork_seed() % sketches_.size()];
      Schedule start = start_;
      start.seed(random.fork_seed());
      Result<Schedule> made = meta::make_candidate(space_, std::move(start), trace, target_);
      if (!made) {
        refusal = made.refusal();
        continue;
      }
      Schedule sch = *std::move(made);
      if (!is_new(structural_hash(sch.func()), false)) {
        ++repeats;
        continue;
      }
      --wanted;
      const double cycles = meta::estimate_cycles(sch.func(), target_);
      if (best && cycles >= least) continue;
      best = std::move(sch);
      least = cycles;
    }
    if (!best && repeats == 0 && refusal) throw Refusal(*refusal);
    return best && is_new(structural_hash(best->func()), true) ? best : std::nullopt;
  }

  const meta::DesignSpace space_;
  Schedule start_;
  const Target target_;
  const uint64_t seed_;
  std::vector<Trace> sketches_;
  std::mutex mutex_;
  std::unordered_set<uint64_t> seen_;  // The hashes of the programs that were proposed.

  std::vector<Member> population_;  // The fastest first.
  int64_t proposed_ = 0;
  int barren_ = 0;
};

}  // namespace

std::unique_ptr<Strategy> evolution(const meta::DesignSpace& space, const Schedule& start,
                                    const Target& target, uint64_t seed) {
  return std::make_unique<Evolution>(space, start, target, seed);
}

}  // namespace tilewright
