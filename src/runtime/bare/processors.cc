#include "tilewright/runtime/processors.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include <sched.h>

#include "tilewright/support/integer.h"

namespace tilewright::runtime {
namespace {

using Path = std::array<char, 4096>;

/// The first two numbers in a file, with 0 for any that it lacks.
std::array<int64_t, 2> numbers_in(const Path& folder, const char* name) {
  Path path{};
  Path line{};
  const bool fits =
      std::snprintf(path.data(), path.size(), "%s/%s", folder.data(), name) < std::ssize(path);
  if (FILE* file = fits ? std::fopen(path.data(), "re") : nullptr) {
    std::fread(line.data(), 1, line.size() - 1, file);
    std::fclose(file);
  }
  char* rest = nullptr;
  const int64_t first = std::strtoimax(line.data(), &rest, 10);
  return {first, std::strtoimax(rest, nullptr, 10)};
}

std::optional<int> quota_in(const Path& folder) {
  auto [quota, period] = numbers_in(folder, "cpu.max");
  if (period == 0) {
    quota = numbers_in(folder, "cpu.cfs_quota_us")[0];
    period = numbers_in(folder, "cpu.cfs_period_us")[0];
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), 1 << 20));
}

bool lists_cpu(char* controllers) {
  while (const char* name = strsep(&controllers, ",")) {
    if (std::strcmp(name, "cpu") == 0) return true;
  }
  return false;
}

}  // namespace

int allowed_processors() {
  std::array<cpu_set_t, 8> sets{};
  if (sched_getaffinity(0, sizeof(sets), sets.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof(sets), sets.data());
}

std::optional<int> cgroup_quota(const char* membership, const char* root) {
  std::optional<int> tightest;
  FILE* file = std::fopen(membership, "re");
  if (!file) return tightest;
  // Each line is "id:controllers:path". The one for version 2 names no controllers.
  for (Path line{}; std::fgets(line.data(), line.size(), file);) {
    char* rest = line.data();
    strsep(&rest, ":");
    char* controllers = strsep(&rest, ":");
    char* group = strsep(&rest, "\n");
    if (!group) continue;
    const bool is_version_2 = *controllers == '\0';
    if (!is_version_2 && !lists_cpu(controllers)) continue;
    for (char* end = group + std::strlen(group); end; end = std::strrchr(group, '/')) {
      *end = '\0';
      Path folder{};
      std::snprintf(folder.data(), folder.size(), "%s%s%s", root, is_version_2 ? "" : "/cpu",
                    group);
      const std::optional<int> quota = quota_in(folder);
      if (quota && (!tightest || quota < tightest)) tightest = quota;
    }
  }
  std::fclose(file);
  return tightest;
}

}  // namespace tilewright::runtime
