// The tuner's end of the worker.
#pragma once

#include <string>
#include <variant>

#include <sys/types.h>

#include "tilewright/runtime/worker.h"
#include "tilewright/tune/measure.h"

namespace tilewright {

/// Where the worker's program should be: beside this library.
std::string worker_path();

/// A worker, and the memory that it shares with this process.
class WorkerProcess {
 public:
  explicit WorkerProcess(int64_t shared_bytes);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  std::byte* memory() const { return memory_; }
  /// Starts the worker if it is not running. One that gives no reply in time is killed.
  std::variant<runtime::WorkerReply, Failure> ask(const runtime::WorkerRequest& request,
                                                  double timeout, const Poll& poll);

 private:
  void start();
  /// Returns its wait status.
  int stop();

  int64_t bytes_;
  int file_;
  std::byte* memory_ = nullptr;
  int socket_ = -1;
  pid_t pid_ = 0;
};

}  // namespace tilewright
