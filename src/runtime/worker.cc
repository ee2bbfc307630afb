#include "tilewright/runtime/worker.h"

#include <algorithm>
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

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/timing.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/support/integer.h"

namespace tilewright::runtime {

template <class Wire>
void transfer(Wire& wire, Operand& operand) {
  auto& [name, layout, offset, is_constant, is_number] = operand;
  wire(name, layout.dtype, layout.shape, layout.strides, offset, is_constant, is_number);
}
template <class Wire>
void transfer(Wire& wire, WorkerRequest& request) {
  auto& [operands, images, libraries, is_timed, seconds, give_up] = request;
  wire(operands, images, libraries, is_timed, seconds, give_up);
}
template <class Wire>
void transfer(Wire& wire, WorkerReply& reply) {
  auto& [error, seconds, result, is_spoilt] = reply;
  wire(error, seconds, result, is_spoilt);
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
  Server(int memory, int ordinal)
      : size_(lseek(memory, 0, SEEK_END)), shared_(map(MAP_SHARED, memory)), ordinal_(ordinal) {}

  WorkerReply answer(const WorkerRequest& request) {
    try {
      return run(request);
    } catch (const std::exception& error) {
      return {.error = error.what(), .is_spoilt = is_spoilt()};
    }
  }

 private:
  WorkerReply run(const WorkerRequest& request) {
    for (const std::string& library : request.libraries)
      dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
    std::vector<Image> images(request.images.size());
    std::ranges::transform(request.images, images.begin(), Image::deserialize);
    if (images.at(0).is_for_device() && !device_) {
      device_ = &cuda::device(ordinal_);
      device_->pin(shared_, size_);
    }

    std::vector<Argument> arguments;
    NamedArrays constants;
    const std::vector<std::byte*> addresses = place(request);
    for (size_t i = 0; i < addresses.size(); ++i) {
      const auto& [name, layout, offset, is_constant, is_number] = request.operands[i];
      const DLDevice where = device_ && !is_number ? DLDevice{kDLCUDA, ordinal_} : kHost;
      if (is_constant) {
        constants[name] =
            Array(layout.dtype, layout.shape, {addresses[i], [](std::byte*) {}}, where);
      } else {
        arguments.emplace_back(layout.tensor_at(addresses[i], where));
      }
    }
    std::vector<Executable> executables;
    executables.reserve(images.size());
    for (Image& image : images) executables.emplace_back(std::move(image), constants);

    WorkerReply reply;
    if (request.is_timed) {
      for (const Timing& timing :
           time_in_turn(executables, arguments, request.seconds, request.give_up))
        reply.seconds.push_back(timing.median);
      return reply;
    }
    reply.result = executables[0].call(arguments);
    if (device_) {
      device_->synchronize();
      device_->copy(shared_, mirror_.get(), size_);
    }
    return reply;
  }

  /// Where each operand is for this request, with its initial values.
  std::vector<std::byte*> place(const WorkerRequest& request) {
    if (device_ && !request.is_timed) {
      if (!mirror_) mirror_ = device_->allocate(size_);
      device_->copy(mirror_.get(), shared_, size_);
    }
    timed_on_device_.resize(request.operands.size());
    std::vector<std::byte*> addresses;
    for (const Operand& operand : request.operands) {
      std::byte* address = shared_ + operand.offset;
      if (device_ && !operand.is_number && request.is_timed) {
        // Apart, each is aligned as a user's array would be.
        std::shared_ptr<std::byte>& copy = timed_on_device_[addresses.size()];
        if (!copy) {
          copy = device_->allocate(operand.layout.bytes());
          device_->copy(copy.get(), address, operand.layout.bytes());
        }
        address = copy.get();
      } else if (device_ && !operand.is_number) {
        address = mirror_.get() + operand.offset;
      } else if (!device_ && request.is_timed && !operand.is_constant) {
        address = private_copy(request.operands) + operand.offset;
      }
      addresses.push_back(address);
    }
    return addresses;
  }

  bool is_spoilt() const {
    try {
      if (device_) device_->synchronize();
      return false;
    } catch (const Error&) {
      return true;
    }
  }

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
    for (const auto& [name, layout, offset, is_constant, is_number] : operands) {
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
  int ordinal_;
  cuda::Device* device_ = nullptr;     // Once an image has needed it.
  std::shared_ptr<std::byte> mirror_;  // Of all the shared memory, guard zones included.
  std::vector<std::shared_ptr<std::byte>> timed_on_device_;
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

void serve(int socket, int memory, int device) {
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  exit_with_parent(socket);
  if (device >= 0) cuda::device(device).synchronize();
  std::optional<Server> server;  // The memory has its size once there is a request.
  while (const std::optional<std::string> message =
             receive_message(socket, -1, [] { return true; })) {
    if (!server) server.emplace(memory, device);
    send_message(socket, encode(server->answer(decode<WorkerRequest>(*message))));
  }
  _exit(0);
}

}  // namespace tilewright::runtime
