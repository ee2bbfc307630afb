#include "tilewright/tune/worker_process.h"

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <utility>

#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/threads.h"
#include "tilewright/support/files.h"

namespace tilewright {

std::string worker_path() { return installed_folder() + "/tilewright-worker"; }

WorkerProcess::WorkerProcess(bool is_for_device) : file_(memfd_create("tilewright", MFD_CLOEXEC)) {
  if (!is_for_device) return;
  try {
    use_device();
    start();
  } catch (...) {
    close(file_);
    throw;
  }
}

void WorkerProcess::use_device() {
  if (ordinal_) return;
  const int current = runtime::cuda::current_ordinal();
  runtime::cuda::device(current);  // If there is none, this process is the one to say so.
  ordinal_ = current;
}

void WorkerProcess::share(int64_t bytes) {
  void* mapped = ftruncate(file_, bytes) == 0 ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                                     MAP_SHARED | MAP_POPULATE, file_, 0)
                                              : MAP_FAILED;
  if (mapped == MAP_FAILED) {
    fail(ErrorKind::kRuntime, "cannot share {} bytes with the worker: {}", bytes,
         std::strerror(errno));
  }
  bytes_ = bytes;
  memory_ = static_cast<std::byte*>(mapped);
}

WorkerProcess::~WorkerProcess() {
  if (pid_ != 0) stop();
  if (memory_) munmap(memory_, bytes_);
  close(file_);
}

void WorkerProcess::start() {
  std::string threads = fmt::format("TILEWRIGHT_NUM_THREADS={}", runtime::thread_count());
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail(ErrorKind::kRuntime, "cannot connect to the worker: {}", std::strerror(errno));
  }
  std::array<std::string, 4> words{worker_path(), std::to_string(ends[1]), std::to_string(file_),
                                   std::to_string(ordinal_.value_or(-1))};
  const std::array<char*, 5> argv{words[0].data(), words[1].data(), words[2].data(),
                                  words[3].data()};
  std::vector<char*> environment{threads.data()};
  for (char** entry = environ; *entry; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);

  // Duplicating a descriptor onto itself keeps it open in the child.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], ends[1]);
  posix_spawn_file_actions_adddup2(&actions, file_, file_);
  // In a process group of its own, the worker does not take Ctrl-C for a crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    fail(ErrorKind::kRuntime, "cannot start {}: {}", words[0], std::strerror(error));
  }
  pid_ = pid;
  is_new_ = true;
  socket_ = ends[0];
}

int WorkerProcess::stop() {
  kill(pid_, SIGKILL);
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) continue;
  close(socket_);
  pid_ = 0;
  return status;
}

std::variant<runtime::WorkerReply, Failure> WorkerProcess::ask(
    const runtime::WorkerRequest& request, double timeout, const Poll& poll) {
  // One that died while it was idle is no fault of this candidate's.
  if (pid_ == 0 || !runtime::send_request(socket_, request)) {
    if (pid_ != 0) stop();
    start();
    runtime::send_request(socket_, request);
  }
  constexpr double kDeviceStartSeconds = 30;
  if (std::exchange(is_new_, false) && ordinal_) timeout += kDeviceStartSeconds;
  const auto began = std::chrono::steady_clock::now();
  bool is_late = false;
  std::optional<runtime::WorkerReply> reply;
  try {
    reply = runtime::receive_reply(socket_, [&] {
      if (poll) poll();
      is_late = std::chrono::steady_clock::now() - began > std::chrono::duration<double>(timeout);
      return !is_late;
    });
  } catch (...) {
    stop();
    throw;
  }
  if (reply && reply->error.empty()) return std::move(*reply);
  if (reply && !reply->is_spoilt) return Failure{Failure::Reason::kError, reply->error};
  const int status = stop();
  if (reply) return Failure{Failure::Reason::kCrash, reply->error};
  if (is_late)
    return Failure{Failure::Reason::kTimeout, fmt::format("no result in {:.3g} s", timeout)};
  return Failure{Failure::Reason::kCrash, WIFSIGNALED(status)
                                              ? strsignal(WTERMSIG(status))
                                              : fmt::format("exit status {}", WEXITSTATUS(status))};
}

}  // namespace tilewright
