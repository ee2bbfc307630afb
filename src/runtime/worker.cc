#include "tilewright/runtime/worker.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <thread>

#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tilewright/runtime/timing.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/integer.h"

namespace tilewright::runtime {

template <class Wire>
void transfer(Wire& wire, Operand& operand) {
  auto& [name, layout, offset, is_constant] = operand;
  wire(name, layout.dtype, layout.shape, layout.strides, offset, is_constant);
}
template <class Wire>
void transfer(Wire& wire, WorkerRequest& request) {
  auto& [operands, images, libraries, is_timed, seconds, give_up] = request;
  wire(operands, images, libraries, is_timed, seconds, give_up);
}
template <class Wire>
void transfer(Wire& wire, WorkerReply& reply) {
  auto& [error, seconds, result] = reply;
  wire(error, seconds, result);
}

namespace {

constexpr int kPollMilliseconds = 20;
constexpr size_t kMaxMessageBytes = size_t{1} << 30;
constexpr int64_t kPage = 4096;
/// From this size on, NumPy asks for huge pages.
constexpr int64_t kHugeArrayBytes = int64_t{4} << 20;

bool send_message(int socket, const std::string& message) {
  const std::string framed = encode(message);
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) rest.remove_prefix(sent);
  }
  return true;
}

/// `milliseconds` is how long to wait between calls of `keep_waiting`, or -1 for ever.
std::optional<std::string> receive_message(int socket, int milliseconds,
                                           FunctionRef<bool()> keep_waiting) {
  const auto receive = [&](char* to, size_t size) {
    while (size > 0) {
      pollfd readable{socket, POLLIN};
      if (poll(&readable, 1, milliseconds) <= 0) {
        if (!keep_waiting()) return false;
        continue;
      }
      const ssize_t received = recv(socket, to, size, 0);
      if (received <= 0) return false;
      to += received;
      size -= received;
    }
    return true;
  };
  size_t size = 0;
  if (!receive(reinterpret_cast<char*>(&size), sizeof(size)) || size > kMaxMessageBytes) return {};
  std::string message(size, '\0');
  return receive(message.data(), size) ? std::optional(std::move(message)) : std::nullopt;
}

/// Either sign may come alone: a forked copy of the parent keeps the socket open.
void exit_with_parent(int socket) {
  const auto parent = static_cast<int>(syscall(SYS_pidfd_open, getppid(), 0));
  std::thread([socket, parent] {
    std::array<pollfd, 2> signs{{{socket, POLLRDHUP}, {parent, POLLIN}}};
    while (poll(signs.data(), signs.size(), -1) <= 0) continue;
    _exit(0);
  }).detach();
}

class Server {
 public:
  explicit Server(int memory)
      : size_(lseek(memory, 0, SEEK_END)), shared_(map(MAP_SHARED, memory)) {}

  WorkerReply answer(const WorkerRequest& request) {
    for (const std::string& library : request.libraries)
      dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
    std::byte* base = request.is_timed ? private_copy(request.operands) : shared_;
    std::vector<Argument> arguments;
    NamedArrays constants;
    for (const auto& [name, layout, offset, is_constant] : request.operands) {
      if (is_constant) {
        constants[name] = Array(layout.dtype, layout.shape, {shared_ + offset, [](std::byte*) {}});
      } else {
        arguments.emplace_back(layout.tensor_at(base + offset));
      }
    }
    std::vector<Executable> executables;
    executables.reserve(request.images.size());
    for (const std::string& image : request.images) {
      executables.emplace_back(Image::deserialize(image), constants);
    }
    if (!request.is_timed) return {.result = executables.at(0).call(arguments)};
    WorkerReply reply;
    for (const Timing& timing :
         time_in_turn(executables, arguments, request.seconds, request.give_up)) {
      reply.seconds.push_back(timing.median);
    }
    return reply;
  }

 private:
  /// A stray access beyond either end faults, and so cannot damage the worker's own memory.
  std::byte* map(int flags, int file) const {
    constexpr int64_t kMoat = int64_t{16} << 20;
    void* moat = mmap(nullptr, size_ + 2 * kMoat, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void* memory = moat == MAP_FAILED ? moat
                                      : mmap(static_cast<std::byte*>(moat) + kMoat, size_,
                                             PROT_READ | PROT_WRITE, flags | MAP_FIXED, file, 0);
    if (memory == MAP_FAILED) fail(ErrorKind::kRuntime, "the worker cannot map {} bytes", size_);
    return static_cast<std::byte*>(memory);
  }

  /// In the pages that a user's arrays would have, which shared memory cannot give.
  std::byte* private_copy(const std::vector<Operand>& operands) {
    if (private_) return private_;
    private_ = map(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    for (const auto& [name, layout, offset, is_constant] : operands) {
      if (is_constant) continue;
      const int64_t bytes = layout.bytes();
      if (bytes >= kHugeArrayBytes)
        madvise(private_ + round_up(offset, kPage), bytes, MADV_HUGEPAGE);
      std::memcpy(private_ + offset, shared_ + offset, bytes);
    }
    return private_;
  }

  int64_t size_;
  std::byte* shared_;
  std::byte* private_ = nullptr;
};

}  // namespace

bool send_request(int socket, const WorkerRequest& request) {
  return send_message(socket, encode(request));
}

std::optional<WorkerReply> receive_reply(int socket, FunctionRef<bool()> keep_waiting) {
  const std::optional<std::string> message =
      receive_message(socket, kPollMilliseconds, keep_waiting);
  return message ? std::optional(decode<WorkerReply>(*message)) : std::nullopt;
}

void serve(int socket, int memory) {
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  exit_with_parent(socket);
  Server server(memory);
  while (const std::optional<std::string> message =
             receive_message(socket, -1, [] { return true; })) {
    WorkerReply reply;
    try {
      reply = server.answer(decode<WorkerRequest>(*message));
    } catch (const std::exception& error) {
      reply.error = error.what();
    }
    send_message(socket, encode(reply));
  }
  _exit(0);
}

}  // namespace tilewright::runtime
