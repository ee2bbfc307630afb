#include "tilewright/runtime/threads.h"

#include <atomic>
#include <cfenv>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>
#include <vector>

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tilewright/runtime/memory.h"
#include "tilewright/runtime/processors.h"

namespace tilewright::runtime {
namespace {

// More threads than a small machine has, so that shares are both run by workers and taken over.
constexpr int kThreads = 4;
[[maybe_unused]] const int configured = setenv("TILEWRIGHT_NUM_THREADS", "4", 1);

using Body = std::function<Status(int64_t begin, int64_t end)>;

Status run(int64_t count, const Body& body) {
  const Task task = [](const void* closure, const Services*, int64_t begin, int64_t end) {
    return (*static_cast<const Body*>(closure))(begin, end);
  };
  return services()->parallel_for(task, &body, services(), count);
}

bool visits_each_once(int64_t count) {
  std::vector<int> visits(count);
  run(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
    return 0;
  });
  return std::ranges::count(visits, 1) == count;
}

/// Calls `f` on every thread of the pool. No share ends before all have begun, so none is taken
/// over.
void on_every_thread(const std::function<void(int64_t)>& f) {
  std::atomic<int> begun = 0;
  run(kThreads, [&](int64_t share, int64_t) {
    for (++begun; begun < kThreads;) std::this_thread::yield();
    f(share);
    return 0;
  });
}

TEST(Threads, RunEachIterationOnce) {
  ASSERT_EQ(thread_count(), kThreads);
  for (int round = 0; round < 5000; ++round) ASSERT_TRUE(visits_each_once(round % 23));
}

TEST(Threads, WakeAfterSleeping) {
  for (int round = 0; round < 5; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    std::atomic<int> finished = 0;
    on_every_thread([&](int64_t share) {
      if (share > 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      ++finished;
    });
    EXPECT_EQ(finished, kThreads);
  }
}

TEST(Threads, KeepTheirShares) {
  std::vector<std::thread::id> first(kThreads);
  std::vector<std::thread::id> second(kThreads);
  on_every_thread([&](int64_t share) { first[share] = std::this_thread::get_id(); });
  on_every_thread([&](int64_t share) { second[share] = std::this_thread::get_id(); });
  EXPECT_EQ(first, second);
  EXPECT_EQ(first[0], std::this_thread::get_id());
}

TEST(Threads, ReportAFailure) {
  EXPECT_EQ(run(100, [](int64_t, int64_t end) { return end == 100 ? 7 : 0; }), 7);
  EXPECT_EQ(run(100, [](int64_t, int64_t) { return 0; }), 0);
}

TEST(Threads, RunNestedLoops) {
  EXPECT_EQ(run(8, [](int64_t, int64_t) { return visits_each_once(50) ? 0 : 1; }), 0);
}

TEST(Threads, ServeConcurrentCallers) {
  std::atomic<int> faults = 0;
  std::vector<std::thread> callers(3);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int round = 0; round < 2000; ++round) faults += visits_each_once(37) ? 0 : 1;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(faults, 0);
}

TEST(Threads, StartAgainInAForkedChild) {
  on_every_thread([](int64_t) {});
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    on_every_thread([](int64_t) {});
    _exit(visits_each_once(100) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Threads, FollowTheCallersRoundingMode) {
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::vector<int> modes(kThreads);
    on_every_thread([&](int64_t share) { modes[share] = std::fegetround(); });
    EXPECT_THAT(modes, testing::Each(mode));
  }
}

TEST(Scratch, IsAlignedAndReused) {
  void* outer = push_scratch(100);
  void* inner = push_scratch(3 << 20);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(outer) % 64, 0U);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(inner) % 64, 0U);
  pop_scratch(inner);
  EXPECT_EQ(push_scratch(1000), inner);
  pop_scratch(outer);
  EXPECT_EQ(push_scratch(100), outer);
  pop_scratch(outer);
  EXPECT_EQ(push_scratch(int64_t{1} << 60), nullptr);
}

TEST(Scratch, IsPoppedAfterAFailedTask) {
  void* left = nullptr;
  run(1, [&](int64_t, int64_t) {
    left = push_scratch(64);
    return 1;
  });
  const ScratchScope scope;
  EXPECT_EQ(push_scratch(64), left);
}

TEST(Processors, ReadQuotasOfBothCgroupVersions) {
  const std::filesystem::path root = testing::TempDir() + "cgroups" + std::to_string(getpid());
  const auto write = [&](const char* path, const char* text) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
    return (root / path).string();
  };
  write("pod/cpu.max", "250000 100000\n");
  write("pod/job/cpu.max", "max 100000\n");
  write("cpu/old/cpu.cfs_quota_us", "150000\n");
  write("cpu/old/cpu.cfs_period_us", "100000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_quota(write("self", "0::/pod/job\n").c_str(), root.c_str()), 3);
  EXPECT_EQ(
      cgroup_quota(write("self", "3:cpuset:/pod\n2:cpu,cpuacct:/old\n").c_str(), root.c_str()), 2);
  EXPECT_EQ(cgroup_quota(write("self", "1:cpu:/\n0::/\n").c_str(), root.c_str()), std::nullopt);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace tilewright::runtime
