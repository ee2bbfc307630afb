#include "tilewright/runtime/cuda/call.h"

#include <bit>
#include <utility>

#include "tilewright/runtime/threads.h"
#include "tilewright/support/error.h"
#include "tilewright/support/small_array.h"

namespace tilewright::runtime::cuda {
namespace {

/// A parameter's value, in the low bytes.
uint64_t bits_of(Slot slot, DType dtype) {
  if (dtype == kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(slot.real));
  if (dtype.is_float() && dtype.bits == 16) return to_half_bits(slot.real, dtype);
  return slot.integer;
}

template <class T>
std::vector<T> take(const Slot*& slots, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) {
    const int64_t given = (slots++)->integer;
    if (!std::in_range<T>(given)) fail(ErrorKind::kRuntime, "a tensor map cannot hold {}", given);
    value = static_cast<T>(given);
  }
  return values;
}

}  // namespace

Call::Call(Device& on, const Program& program, const DeviceCode& code, Stream stream)
    : Services(*services()), device_(on), program_(program), code_(code), stream_(stream) {
  device = serve;
}

Call::~Call() {
  while (!temporaries_.empty()) serve(this, DeviceRequest::kPop, nullptr);
}

Status Call::serve(const Services* services, DeviceRequest request, Slot* slots) {
  const auto& call = *static_cast<const Call*>(services);
  try {
    switch (request) {
      case DeviceRequest::kLaunch: call.launch(slots); break;
      case DeviceRequest::kTensorMap: call.encode_tensor_map(slots); break;
      case DeviceRequest::kPop: call.pop(); break;
      case DeviceRequest::kPush:
        std::byte* memory =
            slots[0].integer < 0 ? nullptr : call.device_.allocate(slots[0].integer, call.stream_);
        if (!memory) return kOutOfMemory;
        slots[1].pointer = call.temporaries_.emplace_back(memory);
    }
    return 0;
  } catch (...) {
    call.failure_ = std::current_exception();
    return kDeviceError;
  }
}

void Call::pop() const {
  std::byte* memory = temporaries_.back();
  temporaries_.pop_back();
  device_.release(memory, stream_);
}

void Call::launch(const Slot* slots) const {
  const DeviceKernel& kernel = code_.kernels.at(slots[0].integer);
  const Slot* grid = slots + 1;
  const Slot* block = slots + 4;
  const Slot* arguments = slots + 8;
  for (int axis = 0; axis < 3; ++axis) {
    if (grid[axis].integer <= 0 || block[axis].integer <= 0) return;
  }
  const auto within = [&](int64_t value, int64_t limit, const char* what, const char* axis = "") {
    if (value > limit) {
      fail(ErrorKind::kRuntime, "cannot launch {} with {} {}{}: the device's limit is {}",
           kernel.name, value, what, axis, limit);
    }
    return static_cast<uint32_t>(value);
  };
  const Gpu& gpu = device_.gpu;
  Launch launch;
  for (int axis = 0; axis < 3; ++axis) {
    const char* name = std::array{"x", "y", "z"}[axis];
    launch.grid[axis] = within(grid[axis].integer, gpu.grid_limit[axis], "blocks along ", name);
    launch.block[axis] = within(block[axis].integer, gpu.block_limit[axis], "threads along ", name);
  }
  within(block[0].integer * block[1].integer * block[2].integer, gpu.threads_per_block,
         "threads in a block");
  launch.dynamic_shared_bytes = within(std::max<int64_t>(slots[7].integer, 0), gpu.shared_per_block,
                                       "bytes of shared memory");

  SmallArray<uint64_t> values(kernel.parameters.size());
  SmallArray<void*> addresses(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = bits_of(arguments[i], kernel.parameters[i]);
    addresses[i] = kernel.parameters[i] == kTensorMap ? arguments[i].pointer : &values[i];
  }
  launch.parameters = addresses.data();
  program_.launch(slots[0].integer, launch, stream_);
}

void Call::encode_tensor_map(const Slot* slots) const {
  const int64_t rank = slots[2].integer;
  if (rank < 1 || rank > 5)
    fail(ErrorKind::kRuntime, "a tensor map's rank is 1 to 5, not {}", rank);
  const Slot* rest = slots + 4;
  const auto extents = take<uint64_t>(rest, rank);
  const auto strides = take<uint64_t>(rest, rank - 1);
  const auto box = take<uint32_t>(rest, rank);
  const auto element_strides = take<uint32_t>(rest, rank);
  const auto modes = take<int>(rest, 4);
  device_.encode_tensor_map(slots[0].pointer,
                            {static_cast<int>(slots[1].integer), slots[3].pointer, extents, strides,
                             box, element_strides, modes[0], modes[1], modes[2], modes[3]});
}

}  // namespace tilewright::runtime::cuda
