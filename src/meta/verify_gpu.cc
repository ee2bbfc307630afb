// Drops the candidates that a GPU could not launch, or that would waste it.
#include "tilewright/lower/lower.h"
#include "tilewright/meta/facts.h"

namespace tilewright::meta {
namespace {

constexpr int64_t kMaxVirtualThreads = 8;

/// Whether the threads of one kernel are consistent, and as many as its blocks ask for.
bool has_fit_threads(const Stmt& kernel, const Gpu& gpu) {
  std::map<std::string, int64_t> extents;
  bool is_fit = true;
  for_each<For>(kernel, [&](const For& loop) {
    const int64_t extent = as_int(loop.extent).value_or(1);
    if (loop.thread.starts_with("vthread")) is_fit &= extent <= kMaxVirtualThreads;
    if (loop.thread.starts_with("threadIdx"))
      is_fit &= extents.emplace(loop.thread, extent).first->second == extent;
  });
  for_each<Block>(kernel, [&](const Block& block) {
    if (block.annotations.contains(kWarpExecution)) extents.emplace("threadIdx.x", gpu.warp_size);
  });
  int64_t threads = 1;
  for (const auto& [axis, extent] : extents) threads *= std::min<int64_t>(extent, 1 << 16);
  for_each<Block>(kernel, [&](const Block& block) {
    is_fit &= threads >= int_annotation(block.annotations, kFewestThreads).value_or(1) &&
              threads <= int_annotation(block.annotations, kMostThreads).value_or(threads);
  });
  return is_fit && threads <= gpu.threads_per_block;
}

/// Whether lowering finds room for the program's shared memory, and nothing else wrong with it.
bool can_lower(Schedule sch, const Target& target) {
  if (!rewrite_tensorize(false).apply(sch, target)) return false;
  try {
    for (const auto& [name, func] : sch.mod().functions) {
      if (sch.func_working_on().empty() || sch.func_working_on() == name)
        lower(sch.mod(), name, {.gpu = target.gpu});
    }
  } catch (const Error& error) {
    refuse("{}", error.message());
  }
  return true;
}

}  // namespace

Postproc verify_gpu_code() {
  return {"VerifyGPUCode", [](Schedule& sch, const Target& target) {
            const Gpu& gpu = gpu_of(target, "VerifyGPUCode");
            bool is_fit = true;
            for (const auto& [name, func] : sch.mod().functions) {
              walk(func->body, [&](const Stmt& stmt) {
                const bool is_kernel = stmt.as<For>() && !stmt.as<For>()->thread.empty();
                is_fit = is_fit && (!is_kernel || has_fit_threads(stmt, gpu));
                return !is_kernel;
              });
            }
            return is_fit && can_lower(sch, target);
          }};
}

}  // namespace tilewright::meta
