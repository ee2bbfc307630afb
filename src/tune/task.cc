#include "tilewright/tune/task.h"

#include <algorithm>
#include <cmath>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/script/specialize.h"
#include "tilewright/tune/ceiling.h"
#include "tilewright/tune/rules/hints.h"

namespace tilewright {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The fastest few are timed again at the end, in turn, since one short timing can flatter.
constexpr size_t kFinalists = 5;
/// How many of an earlier search's leaders are measured again.
constexpr size_t kRecalled = 2;
/// A candidate that takes this many times as long as the best is stopped.
constexpr double kTimeoutFactor = 20;
/// With nothing to compare with, a kernel may simply be a long one.
constexpr double kPatience = 600;
constexpr double kSamplePatience = 30;
/// A time must fall to this share of the last to count as a gain, and not as noise.
constexpr double kGain = 0.98;
/// At this share of the machine's peak there is nothing left to win.
constexpr double kNearPeak = 0.98;
/// The ceiling takes as long to measure as a few trials, so a short search does without.
constexpr int64_t kTrialsBeforeCeiling = 12;

/// TVM's rules need many trials. With a budget of this size, they join ours once those have gone
/// `kStall` trials without a gain, and get one trial in `kTheirTurn`.
constexpr double kAmpleSeconds = 20;
constexpr int64_t kAmpleTrials = 500;
constexpr int64_t kStall = 100;
constexpr int64_t kTheirTurn = 2;

/// Tells the model the sizes that candidates will be timed at, if real data fix some.
Module with_sizes_of(const runtime::NamedArrays& inputs, Module module, const std::string& entry) {
  PrimFunc& func = module.functions.at(entry);
  const VarMap fixed = sizes_fixed_by(inputs, func);
  if (fixed.empty() || !rules::typical_sizes(func).empty()) return module;
  std::vector<int64_t> sizes;
  for (const Var& symbol : symbols_of(func))
    sizes.push_back(fixed.contains(symbol) ? std::abs(as_int(fixed.at(symbol)).value_or(0))
                                           : kDefaultSymbolValue);
  func = rules::with_typical_sizes(func, sizes);
  return module;
}

}  // namespace

/// What compiles candidates, with its own copy of what that needs.
struct Task::Compiler {
  Compiler(const Module& module, const std::string& entry, const CompileOptions& given)
      : options{.target = given.target, .entry = entry, .constants = given.constants},
        builder(module, options) {}
  CompileOptions options;
  Builder builder;
};

Task::Task(const Module& module, const std::string& entry, const TuneOptions& options,
           std::function<double()> now)
    : module_(with_hints(module, entry, options.compile)),
      options_(options),
      now_(std::move(now)),
      compiler_(std::make_shared<Compiler>(module_, entry, options.compile)) {
  const Target& target = options.compile.target;
  if (const std::optional<std::string> obstacle = target.why_not_here())
    fail(ErrorKind::kArgument, "cannot tune here: {}", *obstacle);
  const std::vector<std::string>& constants = compiler_->builder.constant_names();
  const PrimFunc& func = module_.functions.at(this->entry());
  summary_.flops = rules::count_flops(specialize(func, rules::typical_sizes(func)));
  const bool schedules = options.space || (options.compile.schedule && !is_scheduled(func));
  const std::string path = options.compile.database.value_or(Database::default_path());
  if (schedules && !path.empty())
    shelf_.emplace(Database(path), module_, this->entry(), target, constants);
  runner_ = (options.runner ? options.runner : local_runner)(
      {reference_for(module_, this->entry()), this->entry(), options.compile.constants,
       options.inputs, options.seed, [this] { now_(); }, target.gpu.has_value()},
      target);
  if (!schedules) return;
  if (!options.is_confined)
    space_.emplace(with_sizes_of(options.inputs, module_, this->entry()), this->entry(), target,
                   constants);
  may_add_theirs_ = options.rules == Rules::kAuto && !options.space &&
                    options.seconds.value_or(options.trials ? kInfinity : 0) >= kAmpleSeconds &&
                    options.trials.value_or(kAmpleTrials) >= kAmpleTrials;
  if (options.space || options.rules == Rules::kTvm || options.is_confined) {
    Schedule start(module_);
    start.work_on(this->entry());
    theirs_ = evolution(options.space ? *options.space : meta::default_space(target), start, target,
                        options.seed);
  }
}

const std::string& Task::entry() const { return compiler_->builder.entry(); }

BuildPool::Compiler Task::compiler() const {
  return [owner = compiler_](const Module& scheduled) { return owner->builder.image(scheduled); };
}

void Task::start() {
  std::vector<Record> stored;
  write([&](Shelf& shelf) { stored = shelf.records(); });
  for (const Record& record : stored) {
    Record& entry = known_[record.trace];
    if (entry.id == 0 || !record.failure.empty())
      entry = {.id = record.id, .failure = record.failure};
  }
  if (!options_.is_confined) {
    Candidate first{.origin = "model"};
    const auto build = [&](const Choice& choice, const Schedule& schedule) {
      first.choice = choice;
      first.schedule = schedule;
      first.image = compiler_->builder.image(schedule.mod());
    };
    const bool is_written = !space_ || is_scheduled(module_.functions.at(entry()));
    is_written ? build({}, Schedule(module_))
               : space_->use_best_guess(
                     build, [&](const std::string& text) { warn(options_.compile, text); });
    if (!is_written && !theirs_) ours_ = ranked_options(*space_, first.choice);
    first.strategy = ours_.get();
    measure({&first, 1});
    if (!leaders_.empty()) baseline_ = leaders_[0];
  }
  if (!options_.is_confined) recall(stored);
}

void Task::recall(const std::vector<Record>& stored) {
  size_t recalled = 0;
  for (const Record& record : stored) {
    if (!record.failure.empty() || !shelf_) return;
    if (recalled < kRecalled) {
      Candidate candidate{.origin = "database", .schedule = shelf_->replay(record)};
      if (!candidate.schedule) continue;
      ++recalled;
      const auto is_same = [&](const Candidate& leader) {
        return structural_equal(leader.schedule->mod(), candidate.schedule->mod());
      };
      if (std::ranges::none_of(leaders_, is_same)) {
        try {
          candidate.image = compiler_->builder.image(candidate.schedule->mod());
        } catch (const Error&) {
          continue;
        }
        candidate.record = record.id;
        measure({&candidate, 1});
        if (!recalled_ && candidate.problem.empty()) recalled_ = candidate;
        --summary_.trials;  // It is no new candidate, and takes none of the budget for those.
      }
    }
    records_.push_back(record.id);
  }
}

const Record* Task::known(const Candidate& candidate) const {
  if (known_.empty() || !shelf_) return nullptr;
  const auto found = known_.find(shelf_->stored_trace(candidate.schedule->trace().simplified()));
  return found == known_.end() ? nullptr : &found->second;
}

double Task::best_time() const { return leaders_.empty() ? kInfinity : leaders_[0].seconds; }

double Task::timeout() const {
  // In a confined search the first candidate is a random one, which may never end.
  const double patience = options_.is_confined ? kSamplePatience : kPatience;
  return leaders_.empty() ? patience : 1 + kTimeoutFactor * best_time();
}

double Task::final_seconds() const {
  return leaders_.empty() ? 0 : 4 * best_time() * static_cast<double>(leaders_.size() + 1);
}

double Task::promise() const {
  if (leaders_.empty()) return kInfinity;
  constexpr double kMemory = 8;  // In trials: how soon a lack of gains counts against it.
  return std::max(best_time() - floor_.value_or(0), 0.0) /
         (kMemory + static_cast<double>(proposed_ - std::min(last_gain_ / 2, proposed_)));
}

bool Task::is_at_ceiling() {
  if (!floor_ && summary_.trials >= kTrialsBeforeCeiling) {
    const auto is_single = [](const Param& p) { return !p.buffer || p.buffer->dtype == kFloat32; };
    const Target& target = options_.compile.target;
    const PrimFunc& func = module_.functions.at(entry());
    const bool has_ceiling = runner_->needs_quiet() && !target.gpu && summary_.flops > 0 &&
                             !rules::allows_algebra(func) &&
                             std::ranges::all_of(func->params, is_single);
    floor_ = has_ceiling ? summary_.flops / measure_peak_flops(target, 0.02) : 0;
  }
  // A kernel that beats the peak does less than was counted, so the floor says nothing about it.
  return floor_ && best_time() * kNearPeak <= *floor_ && best_time() >= *floor_ * kNearPeak;
}

Strategy* Task::choose_strategy() {
  const bool has_ours = ours_ && !spent_.contains(ours_.get());
  if (may_add_theirs_ && (!has_ours || summary_.trials - last_gain_ >= kStall)) {
    may_add_theirs_ = false;
    Schedule start(module_);
    start.work_on(entry());
    try {
      const Target& target = options_.compile.target;
      theirs_ = evolution(meta::default_space(target), start, target, options_.seed);
    } catch (const Error&) {
      // Nobody asked for these rules, so a program that they cannot take is no error.
      theirs_ = nullptr;
    }
  }
  const bool has_theirs = theirs_ && !spent_.contains(theirs_.get());
  if (has_theirs && (!has_ours || proposed_ % kTheirTurn == 0)) return theirs_.get();
  return has_ours ? ours_.get() : nullptr;
}

std::optional<Candidate> Task::propose() {
  if (is_done()) return std::nullopt;
  if (is_at_ceiling()) {
    summary_.ending = "ceiling";
    return std::nullopt;
  }
  while (Strategy* strategy = choose_strategy()) {
    if (std::optional<Candidate> candidate = strategy->next()) {
      ++proposed_;
      return candidate;
    }
    spent_.insert(strategy);
  }
  summary_.ending = "space";
  return std::nullopt;
}

void Task::write(FunctionRef<void(Shelf&)> edit) {
  try {
    if (shelf_) edit(*shelf_);
  } catch (const Error& error) {
    shelf_.reset();
    warn(options_.compile, error.message() + ". The search goes on, and stores nothing more");
  }
}

void Task::store(Candidate& candidate) {
  write([&](Shelf& shelf) {
    const Record* earlier = candidate.record == 0 ? known(candidate) : nullptr;
    if (earlier && earlier->failure.empty()) candidate.record = earlier->id;
    const std::string failure =
        candidate.problem.empty() ? "" : candidate.problem + ": " + candidate.detail;
    if (candidate.record != 0 && failure.empty()) {
      shelf.database().add_timing(candidate.record, candidate.seconds);
    } else if (candidate.record != 0) {
      // One timeout does not undo what was measured before.
      if (!failure.starts_with("timeout")) shelf.database().set_failure(candidate.record, failure);
    } else {
      Record record{.failure = failure, .origin = candidate.origin};
      if (failure.empty()) record.timings = {record.seconds = candidate.seconds};
      candidate.record = shelf.add(candidate.schedule->trace().simplified(), record);
    }
    records_.push_back(candidate.record);
  });
}

void Task::reject(Candidate& candidate, const Failure& failure) {
  candidate.problem = spelling(failure.reason);
  candidate.detail = failure.detail;
  candidate.seconds = kInfinity;
  store(candidate);
}

bool Task::passes_check(Candidate& candidate) {
  if (candidate.is_checked) return true;
  const Measurement verdict = runner_->check(candidate.image, timeout());
  if (verdict.failure) {
    reject(candidate, *verdict.failure);
    return false;
  }
  candidate.error = verdict.error;
  return candidate.is_checked = true;
}

void Task::admit(Candidate& candidate) {
  if (!options_.keeps_all && candidate.record == 0 && candidate.seconds >= best_time()) return;
  if (!passes_check(candidate)) return;
  store(candidate);
  if (candidate.seconds < kGain * time_at_last_gain_) {
    time_at_last_gain_ = candidate.seconds;
    last_gain_ = summary_.trials;
  }
}

void Task::note(const Candidate& candidate) {
  ++summary_.trials;
  if (!candidate.problem.empty()) {
    ++summary_.rejected[candidate.problem];
    last_failure_ = candidate.problem + ": " + candidate.detail;
  }
  summary_.history.push_back(
      {now_(), candidate.seconds, candidate.origin, candidate.problem, candidate.detail});
}

void Task::measure(std::span<Candidate> candidates) {
  std::vector<runtime::Image> images;
  for (Candidate& candidate : candidates) {
    if (!candidate.schedule || !candidate.problem.empty()) continue;
    // A timeout may have been the fault of a busy machine, and the model's pick is always tried.
    const Record* earlier = candidate.origin == "model" ? nullptr : known(candidate);
    if (!earlier || earlier->failure.empty() || earlier->failure.starts_with("timeout")) {
      images.push_back(candidate.image);
    } else {
      candidate.problem = "failed before";
      candidate.detail = earlier->failure;
    }
  }
  const std::vector<Measurement> results =
      images.empty() ? std::vector<Measurement>{}
                     : runner_->measure(images, {.bound = best_time(), .timeout = timeout()});
  TW_ASSERT(results.size() == images.size());
  auto result = results.begin();
  for (Candidate& candidate : candidates) {
    if (candidate.schedule && candidate.problem.empty()) {
      const Measurement& measured = *result++;
      candidate.seconds = measured.seconds;
      measured.failure ? reject(candidate, *measured.failure) : admit(candidate);
    }
    if (candidate.strategy) candidate.strategy->observe(candidate);
    if (std::isfinite(candidate.seconds)) {
      leaders_.insert(
          std::ranges::upper_bound(leaders_, candidate.seconds, {}, &Candidate::seconds),
          candidate);
      if (leaders_.size() > kFinalists) leaders_.pop_back();
    }
    if (candidate.schedule || !candidate.problem.empty()) note(candidate);
  }
}

/// The model's pick takes part, so that tuning never returns anything slower.
Kernel Task::finish(double seconds) {
  const auto is_baseline = [](const Candidate& candidate) { return candidate.origin == "model"; };
  std::vector<Candidate> field = leaders_;
  if (baseline_ && std::ranges::none_of(field, is_baseline)) field.push_back(*baseline_);
  if (recalled_ && std::ranges::count(field, recalled_->record, &Candidate::record) == 0)
    field.push_back(*recalled_);
  std::vector<std::pair<int64_t, double>> times;
  if (field.size() > 1) {
    std::vector<runtime::Image> images;
    for (const Candidate& finalist : field) images.push_back(finalist.image);
    constexpr double kLongestRace = 0.1;
    const double each =
        std::clamp(seconds * 0.6 / static_cast<double>(field.size()), 0.002, kLongestRace);
    const std::vector<Measurement> results =
        runner_->race(images, {.seconds = each, .timeout = timeout() * kFinalists});
    for (size_t i = 0; i < field.size(); ++i) {
      field[i].seconds = results.at(i).seconds;
      if (const auto& failure = results[i].failure) {
        reject(field[i], *failure);
      } else if (field[i].record != 0) {
        times.emplace_back(field[i].record, field[i].seconds);
      }
    }
    std::ranges::stable_sort(field, {}, &Candidate::seconds);
  }
  const auto winner = std::ranges::find_if(field, [&](Candidate& finalist) {
    if (finalist.problem.empty() && passes_check(finalist)) return true;
    ++summary_.rejected[finalist.problem];
    last_failure_ = finalist.problem + ": " + finalist.detail;
    return false;
  });
  if (winner == field.end()) {
    fail(ErrorKind::kRuntime, "no candidate for `{}` passed, of {} tried{}{}", entry(),
         summary_.trials, last_failure_.empty() ? "" : "; the last failure was ", last_failure_);
  }
  if (winner->record == 0) store(*winner);
  write([&](Shelf& shelf) { shelf.database().settle(winner->record, records_, times); });

  const auto start = std::ranges::find_if(field, is_baseline);
  const auto first = std::ranges::find(summary_.history, "", &Trial::failure);
  summary_.initial_time = start != field.end() && std::isfinite(start->seconds) ? start->seconds
                          : first != summary_.history.end()                     ? first->seconds
                                                                                : winner->seconds;
  summary_.best_time = winner->seconds;
  if (rules::allows_algebra(module_.functions.at(entry()))) summary_.error = winner->error;
  summary_.seconds = now_();
  if (!is_done()) summary_.ending = "budget";
  return compiler_->builder.kernel(*winner->schedule, winner->image, summary_);
}

}  // namespace tilewright
