#include "tilewright/runtime/processors.h"

#include <algorithm>
#include <array>
#include <fstream>

#include <sched.h>

#include "tilewright/support/integer.h"

namespace tilewright::runtime {
namespace {

std::optional<int> quota_in(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), 1 << 20));
}

}  // namespace

int allowed_processors() {
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(0, sizeof(sets), sets.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof(sets), sets.data());
}

std::optional<int> cgroup_quota(const std::string& membership, const std::string& root) {
  std::optional<int> tightest;
  std::ifstream file(membership);
  // Each line is "id:controllers:path". The one for version 2 names no controllers.
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!controllers.empty() && !has_cpu) continue;
    const std::string mount = has_cpu ? root + "/cpu" : root;
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      const std::optional<int> quota = quota_in(mount + path);
      if (quota && (!tightest || quota < tightest)) tightest = quota;
    }
  }
  return tightest;
}

}  // namespace tilewright::runtime
