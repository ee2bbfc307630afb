// The threads that run parallel loops.
#pragma once

#include "tilewright/runtime/abi.h"

namespace tilewright::runtime {

inline constexpr int kMaxThreads = 4096;

/// How many threads share a parallel loop, the caller included: TILEWRIGHT_NUM_THREADS, or else the
/// processors that this process's affinity and cgroup allow.
int thread_count();
/// The same, with 0 in place of the error for a bad setting.
int pool_size();

/// Gives thread `t` of `n = min(count, thread_count())` the iterations from `count * t / n` up to
/// `count * (t + 1) / n`. A loop inside another, or one that finds the threads busy with another
/// caller's, runs on the calling thread alone.
Status parallel_for(Task task, const void* closure, const Services* services, int64_t count);

constexpr int64_t start_of_share(int64_t share, int64_t shares, int64_t count) {
  return count / shares * share + count % shares * share / shares;
}
/// Runs some iterations, and pops any scratch memory that they leave.
Status run_share(Task task, const void* closure, const Services* services, int64_t begin,
                 int64_t end);

/// What generated code is called with.
const Services* services();

}  // namespace tilewright::runtime
