// The process that runs candidates for the tuner, and the messages that it exchanges.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/runtime/abi.h"
#include "tilewright/runtime/array.h"
#include "tilewright/support/function_ref.h"

namespace tilewright::runtime {

/// A parameter in the memory that the worker shares with its parent.
struct Operand {
  std::string name;
  Layout layout;
  int64_t offset = 0;
  bool is_constant = false;
  bool is_number = false;  // Then it stays on the host, wherever the images run.
};

struct WorkerRequest {
  std::vector<Operand> operands;
  std::vector<std::string> images;
  std::vector<std::string> libraries;  // That hold the C functions which the images call.
  /// Timing is done on a private copy of the operands. Otherwise the first image runs once, on the
  /// shared ones.
  bool is_timed = false;
  double seconds = 0;
  double give_up = 0;
};

struct WorkerReply {
  std::string error;
  std::vector<double> seconds;
  Slot result{};
  bool is_spoilt = false;  // A kernel's fault has left the worker unable to use its device.
};

/// Each is false or empty once the other side has gone. While it waits, `receive_reply` calls
/// `keep_waiting` many times a second.
bool send_request(int socket, const WorkerRequest& request);
std::optional<WorkerReply> receive_reply(int socket, FunctionRef<bool()> keep_waiting);

/// Answers requests on `socket` about the operands in the file `memory`. It ends the process when
/// the socket closes or the parent dies, even in the middle of a kernel. Device code runs on the
/// CUDA device `device`, which is -1 for none.
[[noreturn]] void serve(int socket, int memory, int device);

}  // namespace tilewright::runtime
