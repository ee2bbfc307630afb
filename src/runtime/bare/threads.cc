// Like everything in this folder, it needs only the C library, as exported kernels do.
#include "tilewright/runtime/threads.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <new>
#include <optional>
#include <span>

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tilewright/runtime/memory.h"
#include "tilewright/runtime/processors.h"

namespace tilewright::runtime {
namespace {

constexpr size_t kStackBytes = size_t{8} << 20;
/// How long a waiting thread keeps its processor: first to itself, then offering it to others.
constexpr std::chrono::microseconds kSpinAlone{20};
constexpr std::chrono::microseconds kSpinInAll{500};

enum class State : uint32_t {
  kIdle,
  kAsleep,   // Idle, and in need of waking.
  kPosted,   // A share waits for whoever claims it first: the worker, or the caller.
  kRunning,  // The worker has claimed it.
  kAwaited,  // Running, and the caller needs waking when it is done.
};

/// A worker's share of a loop. Posting one moves a single cache line.
struct alignas(2 * kCacheLine) Mailbox {
  std::atomic<State> state{State::kIdle};
  Status status = 0;
  Task task = nullptr;
  const void* closure = nullptr;
  const Services* services = nullptr;
  int64_t begin = 0;
  int64_t end = 0;
  femode_t float_mode{};
  // Only callers use these.
  std::optional<pthread_t> thread;
  int avoided_processor = -1;

  bool change(State from, State to) { return state.compare_exchange_strong(from, to); }
  void sleep_while(State value) {
    while (state.load() == value) syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, value, nullptr);
  }
  /// Sets the state, and wakes the other side if it was `sleeping`.
  void announce(State value, State sleeping) {
    if (state.exchange(value) == sleeping) syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 2);
  }
};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb");  // Most Arm cores take `yield` for no instruction at all.
#endif
}

/// Whether `done` came true before it was time to sleep.
template <class Done>
bool spin_until(const Done& done) {
  for (std::chrono::nanoseconds start{};;) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      relax();
    }
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    const auto now = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    if (start.count() == 0) start = now;
    if (now - start > kSpinInAll) return done();
    if (now - start > kSpinAlone) sched_yield();
  }
}

void run_posted(Mailbox& box) {
  box.status = run_share(box.task, box.closure, box.services, box.begin, box.end);
}

void* work(void* mailbox) {
  Mailbox& box = *static_cast<Mailbox*>(mailbox);
  pthread_setname_np(pthread_self(), "tilewright");
  femode_t float_mode{};
  for (;;) {
    if (!spin_until([&] { return box.state.load(std::memory_order_relaxed) == State::kPosted; })) {
      if (box.change(State::kIdle, State::kAsleep)) box.sleep_while(State::kAsleep);
    }
    if (!box.change(State::kPosted, State::kRunning)) continue;
    if (std::memcmp(&float_mode, &box.float_mode, sizeof(float_mode)) != 0) {
      float_mode = box.float_mode;
      fesetmode(&float_mode);
    }
    run_posted(box);
    box.announce(State::kIdle, State::kAwaited);
  }
}

/// Linux tends to wake a thread on its waker's processor, and takes milliseconds to move it away.
void keep_away_from_caller(Mailbox& box) {
  const int here = sched_getcpu();
  if (!box.thread || here < 0 || here == box.avoided_processor) return;
  box.avoided_processor = here;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || CPU_COUNT(&allowed) < pool_size())
    return;
  CPU_CLR(here, &allowed);
  pthread_setaffinity_np(*box.thread, sizeof(allowed), &allowed);
}

/// The workers live as long as the process does. `is_busy` guards `mailboxes`.
struct Pool {
  std::atomic<bool> is_busy{false};
  Mailbox* mailboxes = nullptr;
} pool;

// A forked child has no workers, and starts its own when it needs them.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool.mailboxes = nullptr;
  pool.is_busy = false;
});

/// A worker that the system refuses to start is no loss: the caller takes over its shares.
void start_workers() {
  const int count = pool_size() - 1;
  void* memory = std::aligned_alloc(alignof(Mailbox), count * sizeof(Mailbox));
  if (!memory) return;
  pool.mailboxes = new (memory) Mailbox[count];
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  for (Mailbox& box : std::span(pool.mailboxes, count)) {
    pthread_t thread{};
    if (pthread_create(&thread, &attributes, work, &box) == 0) box.thread = thread;
    keep_away_from_caller(box);
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

int choose_pool_size() {
  const char* text = std::getenv("TILEWRIGHT_NUM_THREADS");
  if (!text || *text == '\0') {
    return std::min(allowed_processors(), cgroup_quota().value_or(kMaxThreads));
  }
  int count = 0;
  const char* end = text + std::strlen(text);
  return std::from_chars(text, end, count).ptr == end && count >= 1 && count <= kMaxThreads ? count
                                                                                            : 0;
}

}  // namespace

int pool_size() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static int count = 0;
  pthread_once(&once, [] { count = choose_pool_size(); });
  return count;
}

Status run_share(Task task, const void* closure, const Services* services, int64_t begin,
                 int64_t end) {
  const ScratchScope scratch;
  return task(closure, services, begin, end);
}

Status parallel_for(Task task, const void* closure, const Services* services, int64_t count) {
  if (count <= 0) return 0;
  const int64_t shares = std::min<int64_t>(count, pool_size());
  if (shares <= 1 || pool.is_busy.load(std::memory_order_relaxed) || pool.is_busy.exchange(true)) {
    return run_share(task, closure, services, 0, count);
  }
  if (!pool.mailboxes) start_workers();
  if (!pool.mailboxes) {
    pool.is_busy = false;
    return kOutOfMemory;
  }

  const auto start_of = [&](int64_t share) { return start_of_share(share, shares, count); };
  femode_t float_mode{};
  fegetmode(&float_mode);
  const std::span boxes(pool.mailboxes, shares - 1);
  for (int64_t share = 1; Mailbox& box : boxes) {
    box.task = task;
    box.closure = closure;
    box.services = services;
    box.begin = start_of(share);
    box.end = start_of(++share);
    box.float_mode = float_mode;
    if (box.state.load(std::memory_order_relaxed) == State::kAsleep) keep_away_from_caller(box);
    box.announce(State::kPosted, State::kAsleep);
  }

  Status status = run_share(task, closure, services, 0, start_of(1));
  for (Mailbox& box : boxes) {
    if (box.state.load() == State::kPosted && box.change(State::kPosted, State::kIdle)) {
      keep_away_from_caller(box);
      run_posted(box);
    }
  }
  for (Mailbox& box : boxes) {
    if (!spin_until([&] { return box.state.load() != State::kRunning; })) {
      if (box.change(State::kRunning, State::kAwaited)) box.sleep_while(State::kAwaited);
    }
    if (status == 0) status = box.status;
  }
  pool.is_busy.store(false, std::memory_order_release);
  return status;
}

const Services* services() {
  static constexpr Services kServices{parallel_for, push_scratch, pop_scratch};
  return &kServices;
}

}  // namespace tilewright::runtime
