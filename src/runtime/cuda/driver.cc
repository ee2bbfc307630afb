#include "tilewright/runtime/cuda/driver.h"

#include <dlfcn.h>

#include "tilewright/support/error.h"

namespace tilewright::runtime::cuda {
namespace {

std::string describe(const Driver& api, Result result) {
  const char* name = nullptr;
  const char* text = nullptr;
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &text);
  return name && text ? fmt::format("{} ({})", text, name) : fmt::format("error {}", +result);
}

/// Returns what is wrong, if anything.
std::string start(Driver& api) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) {
    return "there is no NVIDIA driver (libcuda.so.1): install the one for your GPU from your "
           "distribution or from nvidia.com/drivers";
  }
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (!function) missing = symbol;
  };
#define TW_FIND(name, suffix, ...) find(api.name, #name suffix);
  TW_DRIVER_FUNCTIONS(TW_FIND)
#undef TW_FIND
  if (missing) {
    return fmt::format("the NVIDIA driver is too old, and lacks {}: install release 525 or later",
                       missing);
  }
  Result result = api.cuDriverGetVersion(&api.version);
  if (result == kSuccess) result = api.cuInit(0);
  if (result == kSuccess) result = api.cuDeviceGetCount(&api.device_count);
  if (result != kSuccess && result != kNoDevice)
    return "the NVIDIA driver does not start: " + describe(api, result);
  return api.device_count > 0 ? ""
                              : "the NVIDIA driver finds no device: check `nvidia-smi` and "
                                "CUDA_VISIBLE_DEVICES";
}

}  // namespace

const Driver& driver() {
  static const Driver& instance = *[] {
    auto* api = new Driver;
    api->problem = start(*api);
    return api;
  }();
  return instance;
}

void check(Result result, const char* what) {
  if (result != kSuccess)
    fail(ErrorKind::kRuntime, "CUDA cannot {}: {}", what, describe(driver(), result));
}

}  // namespace tilewright::runtime::cuda
