// Checks random schedules of random programs, and the rules' schedules of the same programs.
#include <chrono>
#include <csignal>
#include <optional>

#include <CLI/CLI.hpp>
#include <unistd.h>

#include "dice.h"
#include "oracle.h"
#include "steps.h"
#include "tilewright/meta/meta.h"
#include "tilewright/script/print.h"
#include "tilewright/tune/space.h"

namespace tilewright::random {
namespace {

/// Seeds that differ only in their last decimal digit share a program. The first three digits also
/// try the rules, one for each target.
constexpr uint64_t kSchedulesPerProgram = 10;

/// Everything that a schedule is made from. Shrinking takes stages and steps away.
struct Case {
  uint64_t seed = 0;
  int stages = 0;
  std::vector<uint64_t> steps;
  bool uses_rules = false;

  uint64_t program_seed() const { return Dice(seed / kSchedulesPerProgram).next(); }
  Program program() const { return random_program(program_seed(), stages); }
};

Case draw_case(uint64_t seed) {
  Case drawn{seed};
  drawn.stages = 1 + static_cast<int>(drawn.program_seed() % 5);
  Dice dice(Dice(~seed).next());
  drawn.steps.resize(dice.between(2, 14));
  for (uint64_t& step : drawn.steps) step = dice.next();
  return drawn;
}

/// The host, and the older processors whose code it can run.
std::vector<Target> runnable_targets() {
  std::vector<Target> targets{Target::host(), Target::parse("llvm -mcpu=generic")};
  if (targets[0].has_feature("avx2")) targets.push_back(Target::parse("llvm -mcpu=haswell"));
  return targets;
}

std::vector<Target> arm_targets() {
  return {Target::parse("llvm -mtriple=aarch64-linux-gnu"),
          Target::parse("llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1")};
}

/// What to print if the process dies.
std::string crash_note;

class Runner {
 public:
  Runner(std::vector<Target> targets, std::vector<std::string> emulator)
      : targets_(std::move(targets)), emulator_(std::move(emulator)) {}

  /// Returns false, having printed a small reproducer, if something is wrong.
  bool run(Case test) {
    std::optional<std::string> report = failure(test, counts_);
    if (!report) return true;
    Counts ignored;
    const auto shrink_to = [&](const Case& smaller) {
      std::optional<std::string> found = failure(smaller, ignored);
      if (!found) return false;
      test = smaller;
      report = std::move(found);
      return true;
    };
    for (size_t size = 0; size != test.steps.size() + test.stages;) {
      size = test.steps.size() + test.stages;
      for (auto i = std::ssize(test.steps); i-- > 0;) {
        Case smaller = test;
        smaller.steps.erase(smaller.steps.begin() + i);
        shrink_to(smaller);
      }
      Case smaller = test;
      for (smaller.stages = 1; smaller.stages < test.stages && !shrink_to(smaller);)
        ++smaller.stages;
    }
    fmt::print("{}\n\n", *report);
    std::fflush(stdout);
    return false;
  }

  /// Prints the counts, and returns the fewest acceptances of any primitive.
  int64_t summarize() {
    int64_t fewest = INT64_MAX;
    for (const Primitive& primitive : all_primitives()) {
      const Tally& tally = counts_.tallies[primitive.name];
      fmt::print("{:28}{:9} accepted of {}\n", primitive.name, tally.accepted, tally.tried);
      fewest = std::min(fewest, tally.accepted);
    }
    fmt::print("{} random schedules and {} by the rules, of which {} were compiled\n",
               counts_.random, counts_.by_rules, counts_.compiled);
    return fewest;
  }

 private:
  struct Counts {
    Tallies tallies;
    int64_t random = 0;
    int64_t by_rules = 0;
    int64_t compiled = 0;
  };

  /// A random candidate of TVM's design space, if a few draws find one.
  static std::optional<Schedule> by_tvms_rules(const Module& module, const Target& target,
                                               Dice& dice) {
    const meta::DesignSpace space = meta::default_space(target);
    const meta::Sketches sketches = generate_sketches(space, Schedule(module, dice.next()), target);
    for (int draw = 0; draw < 5; ++draw) {
      const Trace trace = meta::without_decisions(sketches[dice.below(sketches.size())].trace());
      if (const auto made = make_candidate(space, Schedule(module, dice.next()), trace, target))
        return *made;
    }
    return std::nullopt;
  }

  /// A third each of the model's pick, random options, and candidates of TVM's rules.
  static Schedule by_rules(const Module& module, const Target& target, uint64_t seed) {
    const Space space(module, "main", target, {});
    Dice dice(seed);
    const bool is_pick = seed % kSchedulesPerProgram == seed / kSchedulesPerProgram % 3;
    if (seed % kSchedulesPerProgram == (seed / kSchedulesPerProgram + 1) % 3) {
      if (std::optional<Schedule> candidate = by_tvms_rules(module, target, dice))
        return *candidate;
    }
    for (int draw = 0; draw < 5 && !is_pick; ++draw) {
      Choice choice;
      for (const rules::Stage& stage : space.stages()) choice.push_back(dice.below(stage.size()));
      if (const Result<Schedule> built = space.build(choice)) return *built;
    }
    return *space.build(space.best_guess());
  }

  std::optional<std::string> failure(const Case& test, Counts& counts) const {
    const Program program = test.program();
    const Target& target = targets_[test.seed % kSchedulesPerProgram % targets_.size()];
    std::optional<Schedule> sch;
    const auto describe = [&](std::string_view problem) {
      return fmt::format("FAILED --seed {} on {}{}: {}\n\n{}\n{}\n", test.seed,
                         target.description(), test.uses_rules ? ", by the rules" : "", problem,
                         program.text, sch ? sch->trace().simplified().python() : "");
    };
    try {
      crash_note = describe("scheduling crashed or hung");
      const Oracle oracle(program, test.seed, target.gpu.has_value(), emulator_);
      sch = test.uses_rules ? by_rules(oracle.module(), target, test.seed)
                            : Schedule(oracle.module(), test.seed);
      sch->verify_each_step(true);
      for (const uint64_t step : test.steps)
        random_step(*sch, step, target.gpu.has_value(), counts.tallies);
      crash_note = describe("checking crashed or hung");
      ++(test.uses_rules ? counts.by_rules : counts.random);
      counts.compiled += oracle.check(*sch, target, test.uses_rules) ? 1 : 0;
      return std::nullopt;
    } catch (const std::exception& error) {
      return describe(error.what()) + (sch ? to_script(sch->func()) : "");
    }
  }

  std::vector<Target> targets_;
  std::vector<std::string> emulator_;
  Counts counts_;
};

void report_crashes() {
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGALRM}) {
    std::signal(number, [](int raised) {
      [[maybe_unused]] const auto written =
          write(STDOUT_FILENO, crash_note.data(), crash_note.size());
      std::signal(raised, SIG_DFL);
      std::raise(raised);
    });
  }
}

int main(int argc, char** argv) {
  setenv("TILEWRIGHT_CACHE", "off", 0);
  uint64_t first = 0;
  uint64_t count = 1000;
  double seconds = 1e9;
  int64_t min_accepted = 0;
  int max_failures = 1;
  unsigned hang_seconds = 60;
  bool skips_rules = false;
  bool uses_cuda = false;
  std::vector<std::string> emulator;
  CLI::App app("Checks random schedules of random programs.");
  app.add_option("--seed", first, "The first schedule's seed. The others follow it");
  app.add_option("--count", count, "How many random schedules to check");
  app.add_option("--seconds", seconds, "Stop after this long");
  app.add_option("--min-accepted", min_accepted, "Fail if a primitive is accepted less often");
  app.add_option("--max-failures", max_failures, "Stop after this many failures");
  app.add_option("--hang-seconds", hang_seconds, "Give up on a schedule that takes this long");
  app.add_flag("--no-rules", skips_rules, "Leave out the automatic scheduler");
  app.add_flag("--cuda", uses_cuda, "Bind loops to threads, and run on a device or the simulator");
  app.add_option("emulator", emulator, "After --: a command that calls code for AArch64")
      ->excludes("--cuda");
  CLI11_PARSE(app, argc, argv);

  Runner runner(uses_cuda          ? std::vector{Target::parse("cuda")}
                : emulator.empty() ? runnable_targets()
                                   : arm_targets(),
                emulator);
  register_intrinsics();
  report_crashes();
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  int failures = 0;
  uint64_t seed = first;
  for (; seed - first < count && failures < max_failures && std::chrono::steady_clock::now() < end;
       ++seed) {
    alarm(hang_seconds);
    const Case test = draw_case(seed);
    failures += runner.run(test) ? 0 : 1;
    if (!skips_rules && seed % kSchedulesPerProgram < 3)
      failures += runner.run({.seed = seed, .stages = test.stages, .uses_rules = true}) ? 0 : 1;
  }
  const int64_t fewest = runner.summarize();
  fmt::print("{} failures; the next seed is {}\n", failures, seed);
  if (fewest < min_accepted) fmt::print("a primitive was accepted only {} times\n", fewest);
  return failures == 0 && fewest >= min_accepted ? 0 : 1;
}

}  // namespace
}  // namespace tilewright::random

int main(int argc, char** argv) { return tilewright::random::main(argc, argv); }
