// Small changes to a trace's decisions.
#include <set>

#include "tilewright/meta/facts.h"

namespace tilewright::meta {
namespace {

using Steps = std::vector<size_t>;

/// How often a random change is tried before there is taken to be none.
constexpr int kAttempts = 32;

template <class T>
T pick(Schedule& random, const std::vector<T>& items) {
  return items[random.fork_seed() % items.size()];
}

Steps steps_where(const Trace& trace, std::string_view primitive,
                  FunctionRef<bool(const Step&)> test) {
  Steps found;
  for (size_t i = 0; i < trace.steps.size(); ++i) {
    if (trace.steps[i].instruction->primitive->name == primitive && test(trace.steps[i]))
      found.push_back(i);
  }
  return found;
}

bool is_same_sample(const Value& a, const Value& b) {
  return a.as<Expr>() && b.as<Expr>() && a.as<Expr>()->is(*b.as<Expr>());
}

bool annotates(const Step& step, std::string_view key) {
  const auto* name = step.instruction->arguments[1].as<std::string>();
  return name && *name == key;
}

/// The categorical samplers that have another choice, and whose result `is_wanted`.
Steps choices_where(const Trace& trace, FunctionRef<bool(const Value&)> is_wanted) {
  return steps_where(trace, "sample_categorical", [&](const Step& step) {
    const auto* candidates = step.instruction->arguments[0].as<Value::List>();
    return candidates && candidates->size() > 1 && step.decision.as<int64_t>() &&
           is_wanted(step.instruction->outputs.at(0));
  });
}

Steps choices_annotated_as(const Trace& trace, std::initializer_list<std::string_view> keys) {
  return choices_where(trace, [&](const Value& sample) {
    return !steps_where(trace, "annotate", [&](const Step& step) {
              return is_same_sample(step.instruction->arguments[2], sample) &&
                     std::ranges::any_of(keys, [&](auto key) { return annotates(step, key); });
            }).empty();
  });
}

std::optional<Trace> choose_again(const Trace& trace, const Steps& choices, Schedule& random) {
  if (choices.empty()) return std::nullopt;
  const size_t at = pick(random, choices);
  const Step& step = trace.steps[at];
  const size_t count = step.instruction->arguments[0].as<Value::List>()->size();
  const size_t offset = 1 + random.fork_seed() % (count - 1);
  return trace.with_decision(at, (*step.decision.as<int64_t>() + offset) % count);
}

Ints tiles_of(const Step& step) {
  Ints tiles;
  if (const auto* list = step.decision.as<Value::List>()) {
    for (const Value& item : *list) tiles.push_back(item.as<int64_t>() ? *item.as<int64_t>() : 1);
  }
  return tiles;
}

/// Moves a factor from one tile of a loop to another.
std::optional<Trace> move_factor(const Trace& trace, size_t at, Schedule& random) {
  const InstructionFields& sampler = *trace.steps[at].instruction;
  const auto* limit = sampler.primitive->name == "sample_perfect_tile"
                          ? sampler.arguments[2].as<int64_t>()
                          : nullptr;
  Ints tiles = tiles_of(trace.steps[at]);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const size_t from = random.fork_seed() % tiles.size();
    const size_t to = (from + 1 + random.fork_seed() % (tiles.size() - 1)) % tiles.size();
    const bool is_limited = to + 1 == tiles.size() && limit && *limit > 0;
    Ints factors;
    for (int64_t d = 1; d <= tiles[from] / d; ++d) {
      if (tiles[from] % d != 0) continue;
      for (const int64_t factor : std::set{d, tiles[from] / d}) {
        if (factor > 1 && (!is_limited || tiles[to] <= *limit / factor)) factors.push_back(factor);
      }
    }
    if (factors.empty()) continue;
    const int64_t factor = pick(random, factors);
    tiles[from] /= factor;
    tiles[to] *= factor;
    return trace.with_decision(at, tiles);
  }
  return std::nullopt;
}

/// Adds the numbers of jobs that the outer loops of a nest can be fused into.
void add_job_counts(const BlockAt& block, int64_t limit, std::set<int64_t>& counts) {
  int64_t jobs = 1;
  for (const LoopAt& loop : block.loops()) {
    if (!as_int(loop->extent) || kind_of(loop) != IterKind::kSpatial) return;
    jobs *= as_int(loop->extent).value_or(1);
    if (jobs > limit) return;
    if (jobs > 1) counts.insert(jobs);
  }
}

}  // namespace

Mutator mutate_tile_size() {
  return {"MutateTileSize",
          [](const Trace& whole, Schedule& random, const Target&) -> std::optional<Trace> {
            const Trace trace = whole.without_postproc();
            const auto can_change = [](const Step& step) {
              const Ints tiles = tiles_of(step);
              return tiles.size() > 1 && std::ranges::min(tiles) > 0 && std::ranges::max(tiles) > 1;
            };
            Steps tilings = steps_where(trace, "sample_perfect_tile", can_change);
            for (const size_t at : steps_where(trace, "sample_partitioned_tile", can_change))
              tilings.push_back(at);
            const Steps vectors = choices_annotated_as(trace, {kCooperativeFetch});
            const size_t count = tilings.size() + vectors.size();
            if (count == 0 || random.fork_seed() % count < vectors.size())
              return choose_again(trace, vectors, random);
            return move_factor(trace, pick(random, tilings), random);
          }};
}

Mutator mutate_compute_location() {
  return {"MutateComputeLocation",
          [](const Trace& whole, Schedule& start, const Target&) -> std::optional<Trace> {
            const Trace trace = whole.without_postproc();
            const Steps places = steps_where(
                trace, "sample_compute_location",
                [](const Step& step) { return step.decision.as<int64_t>() != nullptr; });
            for (int attempt = 0; !places.empty() && attempt < kAttempts; ++attempt) {
              const size_t at = pick(start, places);
              Trace prefix = trace.with_decision(at, {});
              prefix.steps.resize(at + 1);
              Schedule trial = start;
              trial.seed(start.fork_seed());
              if (!trial.replay(prefix)) break;
              const Value& drawn = trial.trace().steps.back().decision;
              if (*drawn.as<int64_t>() != *trace.steps[at].decision.as<int64_t>())
                return trace.with_decision(at, drawn);
            }
            return std::nullopt;
          }};
}

Mutator mutate_unroll() {
  return {"MutateUnroll", [](const Trace& whole, Schedule& random, const Target&) {
            const Trace trace = whole.without_postproc();
            return choose_again(
                trace, choices_annotated_as(trace, {kUnrollExplicit, kUnrollImplicit}), random);
          }};
}

Mutator mutate_parallel(int64_t max_jobs_per_core) {
  return {"MutateParallel",
          [=](const Trace& whole, Schedule& start, const Target& target) -> std::optional<Trace> {
            Trace trace = whole.without_postproc();
            const Steps marks = steps_where(trace, "annotate",
                                            [](const Step& s) { return annotates(s, kParallel); });
            Schedule sch = start;
            if (marks.empty() || !sch.replay(trace)) return std::nullopt;
            std::set<int64_t> counts;
            for (const BlockRV& block : inner_blocks(sch))
              add_job_counts(at(sch, block), target.threads * max_jobs_per_core, counts);
            Instruction& mark = trace.steps[pick(start, marks)].instruction;
            // The counts that lead to the same loops as the present one are no change.
            if (const auto* now = mark->arguments[2].as<int64_t>()) {
              if (const auto same = counts.upper_bound(*now); same != counts.begin())
                counts.erase(std::prev(same));
            }
            if (counts.empty()) return std::nullopt;
            InstructionFields edited = *mark;
            edited.arguments[2] = pick(start, Ints(counts.begin(), counts.end()));
            mark = Instruction(std::move(edited));
            return trace;
          }};
}

Mutator mutate_thread_binding() {
  return {"MutateThreadBinding", [](const Trace& whole, Schedule& random, const Target&) {
            const Trace trace = whole.without_postproc();
            const auto is_bound = [&](const Value& loop) {
              return !steps_where(trace, "bind", [&](const Step& step) {
                        const auto* bound = step.instruction->arguments[0].as<LoopRV>();
                        const auto* axis = step.instruction->arguments[1].as<std::string>();
                        return bound && loop.as<LoopRV>() && axis && *axis == "threadIdx.x" &&
                               bound->name == loop.as<LoopRV>()->name;
                      }).empty();
            };
            const Steps choices = choices_where(trace, [&](const Value& sample) {
              return !steps_where(trace, "split", [&](const Step& step) {
                        const auto* factors = step.instruction->arguments[1].as<Value::List>();
                        const std::vector<Value>& loops = step.instruction->outputs;
                        return factors && !factors->empty() && !loops.empty() &&
                               is_same_sample(factors->back(), sample) && is_bound(loops.back());
                      }).empty();
            });
            return choose_again(trace, choices, random);
          }};
}

}  // namespace tilewright::meta
