#include "tilewright/codegen/known_gpus.h"

#include <algorithm>
#include <charconv>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/support/error.h"

namespace tilewright {
namespace {

struct Model {
  std::string_view tag;
  int capability;
  int multiprocessors;
  int l2_kb;
};

/// In order of capability. The first of each stands for its architecture.
constexpr Model kModels[] = {
    {"nvidia-v100", 70, 80, 6144},         {"geforce-rtx-2080", 75, 46, 4096},
    {"geforce-rtx-2070", 75, 36, 4096},    {"geforce-rtx-2080-ti", 75, 68, 5632},
    {"nvidia-t4", 75, 40, 4096},           {"nvidia-a100", 80, 108, 40960},
    {"nvidia-a30", 80, 56, 24576},         {"geforce-rtx-3090", 86, 82, 6144},
    {"geforce-rtx-3060", 86, 28, 3072},    {"geforce-rtx-3070", 86, 46, 4096},
    {"geforce-rtx-3080", 86, 68, 5120},    {"geforce-rtx-3080-ti", 86, 80, 6144},
    {"geforce-rtx-3090-ti", 86, 84, 6144}, {"nvidia-a10", 86, 72, 6144},
    {"nvidia-a40", 86, 84, 6144},          {"rtx-a6000", 86, 84, 6144},
    {"geforce-rtx-4090", 89, 128, 73728},  {"nvidia-h100", 90, 132, 51200},
    {"nvidia-b100", 100, 148, 129024},     {"geforce-rtx-5090", 120, 170, 98304},
};

Gpu gpu_of(const Model& model) {
  const int capability = model.capability;
  const bool is_large =
      capability == 70 || capability == 80 || capability == 90 || capability == 100;
  const int64_t shared_kb = capability == 70   ? 96
                            : capability == 75 ? 64
                            : capability == 80 ? 164
                            : is_large         ? 228
                                               : 100;
  return {.arch = fmt::format("sm_{}{}", capability, capability == 90 ? "a" : ""),
          .capability = capability,
          .multiprocessors = model.multiprocessors,
          .threads_per_multiprocessor = is_large           ? 2048
                                        : capability == 75 ? 1024
                                                           : 1536,
          // From sm_80 on, the system keeps a kilobyte of each block's.
          .shared_per_block = (shared_kb - (capability >= 80 ? 1 : 0)) << 10,
          .shared_per_multiprocessor = shared_kb << 10,
          .l2_bytes = int64_t{model.l2_kb} << 10};
}

Gpu tagged_gpu(const std::string& tag) {
  const auto* found = std::ranges::find(kModels, tag.substr(tag.find('/') + 1), &Model::tag);
  if (found != std::end(kModels)) return gpu_of(*found);
  fail(ErrorKind::kArgument,
       R"(the tag `{}` is unknown; name the architecture instead, as in "cuda -arch=sm_80")", tag);
}

Gpu this_gpu() {
  using namespace runtime::cuda;
  return device_count() > 0 ? device(current_ordinal()).gpu : Gpu{};
}

Gpu with_arch(Gpu gpu, const std::string& arch) {
  int capability = 0;
  const char* end = arch.data() + arch.size();
  const char* stop =
      arch.starts_with("sm_") ? std::from_chars(arch.data() + 3, end, capability).ptr : end;
  const std::string_view suffix(stop, end);
  if (capability < 50 || capability > 999 || !(suffix.empty() || suffix == "a" || suffix == "f"))
    fail(ErrorKind::kArgument, "the target's arch is `{}`; expected one such as sm_80", arch);
  if (capability != gpu.capability) {
    const Model* nearest = kModels;
    for (const Model& model : kModels) {
      if (model.capability <= capability && model.capability > nearest->capability)
        nearest = &model;
    }
    gpu = gpu_of(*nearest);
  }
  gpu.arch = arch;
  gpu.capability = capability;
  return gpu;
}

}  // namespace

Gpu gpu_for(const std::string& kind, const std::map<std::string, std::string>& options) {
  Gpu gpu = kind == "cuda" ? this_gpu() : tagged_gpu(kind);
  if (const auto arch = options.find("arch"); arch != options.end())
    gpu = with_arch(gpu, arch->second);
  const auto read = [&](const char* key, auto& limit) {
    const auto found = options.find(key);
    if (found == options.end()) return;
    const std::string& text = found->second;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), limit);
    if (error != std::errc{} || *stop != '\0' || limit < 1)
      fail(ErrorKind::kArgument, "the target's {} is `{}`; expected a positive integer", key, text);
  };
  read("max_num_threads", gpu.threads_per_block);
  read("max_threads_per_block", gpu.threads_per_block);
  read("max_shared_memory_per_block", gpu.shared_per_block);
  read("l2_cache_size_bytes", gpu.l2_bytes);
  read("multiprocessors", gpu.multiprocessors);
  return gpu;
}

}  // namespace tilewright
