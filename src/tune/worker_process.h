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
  /// For a device it starts at once, since making a context takes long.
  explicit WorkerProcess(bool is_for_device);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// Makes the memory. It is called once, before any request.
  void share(int64_t bytes);
  std::byte* memory() const { return memory_; }
  /// Starts the worker if it is not running. One that gives no reply in time is killed,
  /// as is one that has lost its device.
  std::variant<runtime::WorkerReply, Failure> ask(const runtime::WorkerRequest& request,
                                                  double timeout, const Poll& poll);
  /// Tells it of a device that the constructor was not told of.
  void use_device();

 private:
  void start();
  /// Returns its wait status.
  int stop();

  std::optional<int> ordinal_;  // Of the CUDA device.
  bool is_new_ = false;         // It has answered nothing yet.
  int64_t bytes_ = 0;
  int file_;
  std::byte* memory_ = nullptr;
  int socket_ = -1;
  pid_t pid_ = 0;
};

}  // namespace tilewright
