#include "tilewright/tune/vetting.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include <fmt/ranges.h>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/tune/measure.h"

namespace tilewright {
namespace {

namespace cuda = runtime::cuda;

/// A spill costs little, so an option must be nearly as good to be taken in place of one.
constexpr double kMostLoss = 1.25;
constexpr size_t kMostAlternatives = 5;
constexpr double kCheckSeconds = 60;

/// Instructions that we spell out ourselves, and that only hardware can show to be spelt rightly.
struct Family {
  std::string_view name;
  std::string_view text;  // By which the source shows it.
  /// The compute capability of the devices on which its tests have passed, or 0.
  int proven_on;
};
constexpr Family kFamilies[] = {
    {"cp.async", "cp.async.c", 90},
    {"ldmatrix", "ldmatrix.sync", 90},
    {"mma.sync", "mma.sync", 90},
    {"wgmma", "wgmma.mma_async", 90},
    {"wgmma that overwrites its sums", "wgmma_overwrite", 0},
    {"tensor-map copies", "cp.async.bulk", 90},
    {"mbarriers", "mbarrier.", 90},
    {"clusters", "barrier.cluster", 90},
    {"ex2.approx", "ex2.approx", 0},
};

enum class Checking : uint8_t { kUnproven, kAlways, kNever };

Checking checking() {
  const char* setting = std::getenv("TILEWRIGHT_CUDA_CHECK");
  const std::string_view value = setting ? setting : "";
  if (value.empty() || value == "unproven") return Checking::kUnproven;
  if (value == "always") return Checking::kAlways;
  if (value == "never") return Checking::kNever;
  fail(ErrorKind::kArgument,
       "TILEWRIGHT_CUDA_CHECK is `{}`; expected `unproven`, `always` or `never`", value);
}

/// The device for which the target stands, if it is here and kernels are to be checked on it.
const cuda::Device* device_for(const Target& target) {
  if (!target.gpu || target.cuda_compiler == "none" || checking() == Checking::kNever)
    return nullptr;
  if (cuda::is_simulated()) return checking() == Checking::kAlways ? &cuda::device() : nullptr;
  if (cuda::device_count() == 0) return nullptr;
  const cuda::Device& device = cuda::device(cuda::current_ordinal());
  return device.gpu.capability == target.gpu->capability ? &device : nullptr;
}

struct Pick {
  Choice choice;
  Schedule schedule;
  runtime::Image image;
};

bool troubles_assembler(const Pick& pick) {
  return !pick.image.device.ptx.empty() &&
         std::ranges::any_of(cuda::resources_of(pick.image.device), [](const auto& kernel) {
           return kernel.spill_stores > 0 || kernel.is_serialised;
         });
}

/// A stage is judged by itself, among the other stages' plainest options.
class Vetter {
 public:
  Vetter(const Module& module, const Builder& builder, const Space& space,
         const CompileOptions& options)
      : module_(module), builder_(builder), space_(space), options_(options) {
    for (const rules::Stage& stage : space.stages()) plain_.push_back(stage.size() - 1);
    space.use_best_guess(
        [&](const Choice& choice, const Schedule& schedule) {
          pick_ = &*(built_[choice] = Pick{choice, schedule, builder.image(schedule.mod())});
        },
        [&](const std::string& message) {
          // The plain schedule is far slower than any other that compiles.
          const auto compiles = [](const Pick&) { return true; };
          const Pick* later =
              options.target.gpu ? build(first_that(compiles, space.best_guess())) : nullptr;
          if (!later || later->choice == plain_) return warn(options, message);
          pick_ = later;
        });
  }

  const Pick& pick() const { return *pick_; }

  void avoid_spills() {
    if (!troubles_assembler(*pick_)) return;
    Choice choice = pick_->choice;
    for (size_t stage = 0; stage < choice.size(); ++stage) {
      const rules::Stage& options = space_.stages()[stage];
      const size_t first = choice[stage];
      const size_t end = std::min(first + 1 + kMostAlternatives, plain_[stage]);
      for (size_t i = first; i < end && options[i].cycles <= kMostLoss * options[first].cycles;
           ++i) {
        const Pick* trial = alone(stage, i);
        if (!trial || troubles_assembler(*trial)) continue;
        choice[stage] = i;
        break;
      }
    }
    if (const Pick* better = build(choice)) pick_ = better;
  }

  void check_on(const cuda::Device& device) {
    const bool is_always = checking() == Checking::kAlways;
    const std::vector<std::string_view> families = unproven_in(*pick_, device);
    if (families.empty() && !is_always) return;
    const auto tell = [&](std::string_view what, const std::string& why) {
      const std::string untried = families.empty() ? ""
                                                   : fmt::format(", where {} had never been tried",
                                                                 fmt::join(families, ", "));
      warn(options_, fmt::format("the model's schedule for `{}` {} on {}{}: {}", builder_.entry(),
                                 what, device.name, untried, why));
    };
    try {
      measurer_.emplace(Workload{.module = reference_for(module_, builder_.entry()),
                                 .entry = builder_.entry(),
                                 .constants = options_.constants,
                                 .is_for_device = true});
      const std::optional<Failure> failure = failure_of(*pick_);
      if (!failure) return;
      // Random data does not suit a program that indexes by its inputs.
      const Pick* plain = build(plain_);
      if (!plain || failure_of(*plain)) return tell("could not be checked", failure->detail);
      const auto is_right = [&](const Pick& pick) { return !failure_of(pick); };
      const Pick* next = build(first_that(is_right, pick_->choice));
      pick_ = next && !failure_of(*next) ? next : plain;
      tell("failed its check", fmt::format("{}; {} is used instead", failure->detail,
                                           pick_ == plain ? "the plain one" : "a later one"));
    } catch (const Error& error) {
      tell("could not be checked", error.message());
    }
  }

 private:
  static std::vector<std::string_view> unproven_in(const Pick& pick, const cuda::Device& device) {
    std::vector<std::string_view> names;
    for (const Family& family : kFamilies) {
      if (family.proven_on != device.gpu.capability &&
          pick.image.device.source.find(family.text) != std::string::npos)
        names.push_back(family.name);
    }
    return names;
  }

  /// Null if a primitive or the compiler refuses.
  const Pick* build(const Choice& choice) {
    const auto [entry, is_new] = built_.try_emplace(choice);
    std::optional<Pick>& pick = entry->second;
    try {
      if (is_new) {
        if (const Result<Schedule> schedule = space_.build(choice))
          pick = Pick{choice, *schedule, builder_.image((*schedule).mod())};
      }
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kProgram) throw;
    }
    return pick ? &*pick : nullptr;
  }

  const Pick* alone(size_t stage, size_t option) {
    Choice choice = plain_;
    choice[stage] = option;
    return build(choice);
  }

  const std::optional<Failure>& failure_of(const Pick& pick) {
    const auto [entry, is_new] = failures_.try_emplace(pick.choice);
    if (is_new) entry->second = measurer_->check(pick.image, kCheckSeconds);
    return entry->second;
  }

  /// What spoils one option tends to spoil its like, so the stride doubles.
  Choice first_that(FunctionRef<bool(const Pick&)> passes, Choice choice) {
    for (size_t stage = 0; stage < choice.size(); ++stage) {
      size_t& option = choice[stage];
      for (size_t stride = 1; option < plain_[stage]; stride *= 2) {
        if (const Pick* trial = alone(stage, option); trial && passes(*trial)) break;
        option = std::min(option + stride, plain_[stage]);
      }
    }
    return choice;
  }

  const Module& module_;
  const Builder& builder_;
  const Space& space_;
  const CompileOptions& options_;
  Choice plain_;
  std::map<Choice, std::optional<Pick>> built_;
  std::map<Choice, std::optional<Failure>> failures_;
  std::optional<Measurer> measurer_;
  const Pick* pick_ = nullptr;
};

}  // namespace

Kernel vetted_pick(const Module& module, const Builder& builder, const Space& space,
                   const CompileOptions& options) {
  Vetter vetter(module, builder, space, options);
  vetter.avoid_spills();
  if (const cuda::Device* device = device_for(options.target)) vetter.check_on(*device);
  return builder.kernel(vetter.pick().schedule, vetter.pick().image);
}

std::string vetting_device(const Target& target) {
  const cuda::Device* device = device_for(target);
  if (!device) return "";
  return device->name + (checking() == Checking::kAlways ? ", always" : "");
}

}  // namespace tilewright
