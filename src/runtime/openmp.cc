#include "tilewright/runtime/openmp.h"

#include <algorithm>
#include <atomic>

#include <dlfcn.h>

#include "tilewright/runtime/threads.h"

namespace tilewright::runtime {
namespace {

/// GCC's entry points, which LLVM's and Intel's runtimes have too.
struct OpenMp : Services {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread)();
  int (*team_size)();
};

struct Loop {
  Task task;
  const void* closure;
  const OpenMp* services;
  int64_t count;
  std::atomic<Status> status = 0;
};

void run_own_share(void* data) {
  Loop& loop = *static_cast<Loop*>(data);
  const auto shares = std::min<int64_t>({loop.count, loop.services->team_size(), thread_count()});
  const int64_t share = loop.services->thread();
  if (share >= shares) return;
  const Status status =
      run_share(loop.task, loop.closure, loop.services, start_of_share(share, shares, loop.count),
                start_of_share(share + 1, shares, loop.count));
  if (status != 0) loop.status = status;
}

Status parallel_for_on_team(Task task, const void* closure, const Services* services,
                            int64_t count) {
  if (count <= 1) return parallel_for(task, closure, services, count);
  Loop loop{task, closure, static_cast<const OpenMp*>(services), count};
  // A team of another size than the usual one would make it start or end threads.
  loop.services->parallel(run_own_share, &loop, 0, 0);
  return loop.status;
}

}  // namespace

const Services* openmp_services(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = handle ? reinterpret_cast<Function>(dlsym(handle, name)) : nullptr;
    return function != nullptr;
  };
  OpenMp found{*services()};
  found.parallel_for = parallel_for_on_team;
  const bool has_all = find(found.parallel, "GOMP_parallel") &&
                       find(found.thread, "omp_get_thread_num") &&
                       find(found.team_size, "omp_get_num_threads");
  return has_all ? new OpenMp(found) : nullptr;
}

}  // namespace tilewright::runtime
