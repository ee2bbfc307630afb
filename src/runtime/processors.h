// How much of the machine this process may use.
#pragma once

#include <optional>

namespace tilewright::runtime {

/// How many processors the calling thread's affinity allows.
int allowed_processors();

/// The tightest CPU quota, rounded up to whole processors, of the control groups that the file
/// `membership` lists and of their ancestors. `root` is where they are mounted.
std::optional<int> cgroup_quota(const char* membership = "/proc/self/cgroup",
                                const char* root = "/sys/fs/cgroup");

}  // namespace tilewright::runtime
