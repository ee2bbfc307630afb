#include "tilewright/tune/compile.h"

#include <future>
#include <mutex>

#include "tilewright/ir/interface.h"
#include "tilewright/tune/build.h"
#include "tilewright/tune/kernel_cache.h"
#include "tilewright/tune/shelf.h"
#include "tilewright/tune/variants.h"
#include "tilewright/tune/vetting.h"

namespace tilewright {
namespace {

std::optional<Kernel> built(const Builder& builder, const std::optional<Schedule>& schedule) {
  if (!schedule) return std::nullopt;
  return builder.kernel(*schedule, builder.image(schedule->mod()));
}

/// The best stored schedule that still replays and compiles.
std::optional<Kernel> stored_best(const Module& module, const Builder& builder,
                                  const CompileOptions& options, const KernelCache& cache) {
  std::optional<Shelf> shelf;
  std::vector<Record> records;
  try {
    std::optional<Database> database =
        Database::open_existing(options.database.value_or(Database::default_path()));
    if (!database) return std::nullopt;
    shelf.emplace(*database, module, builder.entry(), options.target, builder.constant_names());
    constexpr int64_t kMostTried = 32;
    records = shelf->records(kMostTried);
  } catch (const Error& error) {
    warn(options, error.message());
    return std::nullopt;
  }
  for (const Record& record : records) {
    if (!record.failure.empty()) continue;
    try {
      if (auto kernel =
              cache.get(record.trace, [&] { return built(builder, shelf->replay(record)); }))
        return kernel;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

/// The model's pick, as text. If algebra does not change it, what was tuned without algebra stands.
std::string guess_for(const Module& module, const Builder& builder, const CompileOptions& options) {
  const Space space(module, builder.entry(), options.target, builder.constant_names());
  return (*space.build(space.best_guess())).trace().simplified().json();
}

Kernel compile_variants(const Module& program, const CompileOptions& options) {
  check_ranges(program, {options.entry}, options.shapes);
  const Variants variants(program, options);
  // A GPU's kernels may be tried on the device that is current in this thread.
  const std::launch when = options.target.gpu ? std::launch::deferred : std::launch::async;
  std::mutex turn;
  CompileOptions each = variants.options();
  each.warn = [&](const std::string& message) {
    const std::scoped_lock lock(turn);
    warn(options, message);
  };
  std::vector<std::future<Kernel>> pending;
  for (size_t i = 0; i < variants.size(); ++i)
    pending.push_back(std::async(when, [&, i] { return compile(variants.program(i), each); }));
  std::vector<Kernel> kernels;
  for (std::future<Kernel>& kernel : pending) kernels.push_back(kernel.get());
  return variants.join(kernels);
}

}  // namespace

void warn(const CompileOptions& options, const std::string& message) {
  options.warn ? options.warn(message) : fmt::print(stderr, "tilewright: warning: {}\n", message);
}

Kernel compile(const Module& program, const CompileOptions& options) {
  if (!options.shapes.empty()) return compile_variants(program, options);
  const Module module = with_hints(program, options.entry, options);
  const Builder builder(module, options);
  const KernelCache cache(module, builder, options.target);
  if (!options.schedule || is_scheduled(module.functions.at(builder.entry())))
    return *cache.get("as written", [&] { return built(builder, Schedule(module)); });
  if (std::optional<Kernel> kernel = stored_best(module, builder, options, cache)) return *kernel;
  if (options.algebraic) {
    std::optional<Kernel> kernel = stored_best(program, builder, options, cache);
    if (kernel && guess_for(program, builder, options) == guess_for(module, builder, options))
      return *kernel;
  }
  return *cache.get("the model's pick" + vetting_device(options.target), [&] {
    const Space space(module, builder.entry(), options.target, builder.constant_names());
    return std::optional(vetted_pick(module, builder, space, options));
  });
}

Kernel compile(const PrimFunc& func, const CompileOptions& options) {
  return compile(module_of(func), options);
}

Kernel compile(const Schedule& schedule, const CompileOptions& options) {
  const Builder builder(schedule.mod(), options);
  check_ranges(schedule.mod(), {options.entry}, options.shapes);
  return builder.kernel(schedule, KernelCache(schedule.mod(), builder, options.target).image());
}

}  // namespace tilewright
