#include "tilewright/runtime/cuda/device.h"

#include <cstdlib>
#include <map>
#include <mutex>

#include "tilewright/runtime/cuda/backends.h"
#include "tilewright/runtime/cuda/driver.h"
#include "tilewright/support/error.h"

namespace tilewright::runtime::cuda {
namespace {

struct Opened {
  std::recursive_mutex mutex;
  std::map<int, std::unique_ptr<Device>> devices;
  bool is_simulated = false;
};

/// It is never destroyed, since arrays and kernels may outlive any static object.
Opened& opened() {
  static Opened& instance = *new Opened;
  return instance;
}

}  // namespace

bool is_simulated() {
  const std::scoped_lock lock(opened().mutex);
  if (!opened().devices.empty()) return opened().is_simulated;
  const char* setting = std::getenv("TILEWRIGHT_CUDA");
  if (!setting || !*setting) return false;
  if (std::string_view(setting) != "simulate")
    fail(ErrorKind::kArgument, "TILEWRIGHT_CUDA is `{}`; expected `simulate` or nothing", setting);
  return true;
}

int device_count() { return is_simulated() ? 1 : driver().device_count; }

Device& device(int ordinal) {
  Opened& all = opened();
  const std::scoped_lock lock(all.mutex);
  if (const auto found = all.devices.find(ordinal); found != all.devices.end())
    return *found->second;
  const int count = device_count();
  if (count == 0) {
    fail(ErrorKind::kRuntime, "{}. To run on the simulator instead, set TILEWRIGHT_CUDA=simulate",
         driver().problem);
  }
  if (ordinal < 0 || ordinal >= count)
    fail(ErrorKind::kArgument, "there is no CUDA device {}: the last is {}", ordinal, count - 1);
  all.is_simulated = is_simulated();
  return *all.devices
              .emplace(ordinal, all.is_simulated ? open_simulator() : open_real_device(ordinal))
              .first->second;
}

int current_ordinal() {
  int ordinal = 0;
  return !is_simulated() && device_count() > 1 && driver().cuCtxGetDevice(&ordinal) == 0 ? ordinal
                                                                                         : 0;
}

std::string driver_version() {
  const int version = driver().version;
  return version == 0 ? "" : fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace tilewright::runtime::cuda
