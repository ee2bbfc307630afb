#include "tilewright/tune/build_pool.h"

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

#include <unistd.h>

namespace tilewright {
namespace {

constexpr std::chrono::milliseconds kMoment{20};

/// Compiles that no search waits for. The process must not take the compiler apart under them.
struct Strays {
  static inline std::atomic<int> count;
  static inline std::atomic<pid_t> owner;

  static void adopt(int more) {
    if (owner.exchange(getpid()) != getpid()) count = 0;
    count += more;
    // What is registered last runs first, ahead of any destructor that a compile has registered.
    (void)std::atexit([] {
      while (owner == getpid() && count > 0) std::this_thread::sleep_for(kMoment);
    });
  }
};

}  // namespace

struct BuildPool::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::pair<Candidate, Compiler>> queue;
  std::vector<Candidate> done;
  std::exception_ptr error;
  size_t pending = 0;
  int making = 0;
  int compiling = 0;
  bool is_closed = false;

  static std::exception_ptr make(Candidate& candidate) {
    try {
      if (const auto how = std::exchange(candidate.make, nullptr)) candidate.schedule = how();
    } catch (const Refusal& refusal) {
      candidate.problem = "refused";
      candidate.detail = refusal.what();
    } catch (const Error& failure) {
      if (failure.kind() == ErrorKind::kArgument) return std::current_exception();
      candidate.problem = "refused";
      candidate.detail = failure.what();
    } catch (...) {
      return std::current_exception();
    }
    return nullptr;
  }

  static void compile(Candidate& candidate, const Compiler& compiler) {
    try {
      if (candidate.schedule) candidate.image = compiler(candidate.schedule->mod());
    } catch (const std::exception& failure) {
      candidate.problem = "not compiled";
      candidate.detail = failure.what();
    }
  }

  void work() {
    std::unique_lock lock(mutex);
    while (changed.wait(lock, [&] { return is_closed || !queue.empty(); }), !is_closed) {
      auto [candidate, compiler] = std::move(queue.front());
      queue.pop_front();
      ++making;
      lock.unlock();
      std::exception_ptr thrown = make(candidate);
      lock.lock();
      if (thrown && !error) std::swap(error, thrown);
      --making;
      changed.notify_all();
      if (is_closed) return;
      ++compiling;
      lock.unlock();
      compile(candidate, compiler);
      lock.lock();
      --compiling;
      if (is_closed) --Strays::count;
      done.push_back(std::move(candidate));
      changed.notify_all();
    }
  }
};

BuildPool::BuildPool(int threads) : state_(std::make_shared<State>()) {
  for (int i = 0; i < threads; ++i) std::thread([state = state_] { state->work(); }).detach();
}

BuildPool::~BuildPool() {
  std::unique_lock lock(state_->mutex);
  state_->is_closed = true;
  if (state_->compiling > 0) Strays::adopt(state_->compiling);
  state_->changed.notify_all();
  state_->changed.wait(lock, [&] { return state_->making == 0; });
  state_->queue.clear();
  state_->error = nullptr;
}

void BuildPool::submit(Candidate candidate, Compiler compiler) {
  const std::scoped_lock lock(state_->mutex);
  state_->queue.emplace_back(std::move(candidate), std::move(compiler));
  ++state_->pending;
  state_->changed.notify_all();
}

size_t BuildPool::pending() const { return state_->pending; }

std::vector<Candidate> BuildPool::take(size_t count) {
  std::unique_lock lock(state_->mutex);
  const bool is_ready = state_->changed.wait_for(
      lock, kMoment, [&] { return state_->error || state_->done.size() >= count; });
  if (state_->error) std::rethrow_exception(state_->error);
  if (!is_ready) return {};
  state_->pending -= state_->done.size();
  return std::exchange(state_->done, {});
}

}  // namespace tilewright
