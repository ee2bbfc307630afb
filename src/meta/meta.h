// Design spaces in the manner of TVM's MetaSchedule.
//
// Rules turn a program into a few *sketches*: schedules whose decisions are samples. A candidate is
// a sketch replayed with other decisions and then finished by the postprocessors. Mutators change
// one decision of a trace. All three are plain functions, so users can write their own:
//
//   DesignSpace space = default_space(target);
//   space.rules.push_back({"Mine", [](Schedule& sch, const BlockRV& block, const Target&) {
//     Schedule other = sch;
//     *other.unroll((*other.get_loops(block)).back());
//     return Sketches{sch, other};
//   }});
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/codegen/target.h"
#include "tilewright/schedule/schedule.h"

namespace tilewright::meta {

using Sketches = std::vector<Schedule>;

struct Rule {
  std::string name;
  /// The ways to go on from `sch`, which it may edit. If it throws a `Refusal`, it does not apply.
  std::function<Sketches(Schedule& sch, const BlockRV& block, const Target& target)> apply;
};

/// Postprocessors and mutators are called from several threads at once.
struct Postproc {
  std::string name;
  /// False or a `Refusal` drops the candidate.
  std::function<bool(Schedule& sch, const Target& target)> apply;
};

struct Mutator {
  std::string name;
  /// A neighbour of `trace`, if it has one. `start` is the schedule that the trace applies to, and
  /// the source of random numbers.
  std::function<std::optional<Trace>(const Trace& trace, Schedule& start, const Target& target)>
      apply;
};

struct DesignSpace {
  std::vector<Rule> rules;
  std::vector<Postproc> postprocs;
  std::vector<std::pair<Mutator, double>> mutators;  // Each with its weight.
  /// If set, rules see only the blocks that it accepts.
  std::function<bool(const Stmt& block)> filter;
  /// If set, it makes the sketches in place of the rules.
  std::function<Sketches(Schedule start, const Target& target)> generator;
};

/// TVM's defaults for "llvm", "vnni", "avx512", "cuda" or "cuda-tensorcore".
DesignSpace default_space(const std::string& kind);
DesignSpace default_space(const Target& target);
std::string space_kind(const Target& target);

/// Applies each rule in turn to every block of the function that `start` works on, or else of all
/// its functions, consumers first.
Sketches generate_sketches(const DesignSpace& space, Schedule start, const Target& target);

/// Replays `trace` on `start`, and postprocesses it. Steps with no decision draw one.
Result<Schedule> make_candidate(const DesignSpace& space, Schedule start, const Trace& trace,
                                const Target& target);
Trace without_decisions(Trace trace);

/// A rough guess at a candidate's time, from its loops alone. It serves only to rank candidates.
double estimate_cycles(const PrimFunc& func, const Target& target);

}  // namespace tilewright::meta
