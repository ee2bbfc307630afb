// The threads that run parallel loops.
#pragma once

#include "tilewright/runtime/abi.h"

namespace tilewright::runtime {

/// How many threads share a parallel loop, the caller included: TILEWRIGHT_NUM_THREADS, or else the
/// processors that this process's affinity and cgroup allow.
int thread_count();

/// Gives thread `t` of `n = min(count, thread_count())` the iterations from `count * t / n` up to
/// `count * (t + 1) / n`. A loop inside another, or one that finds the threads busy with another
/// caller's, runs on the calling thread alone.
Status parallel_for(Task task, const void* closure, const Services* services, int64_t count);

/// What generated code is called with.
const Services* services();

}  // namespace tilewright::runtime
