#include "tilewright/runtime/array.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/runtime/memory.h"
#include "tilewright/support/error.h"

namespace tilewright::runtime {
namespace {

constexpr uint8_t kDLPackBool = 6;  // Headers older than DLPack 0.8 have no name for it.

constexpr std::array<std::pair<TypeCode, uint8_t>, 6> kCodes{{
    {TypeCode::kFloat, kDLFloat},
    {TypeCode::kInt, kDLInt},
    {TypeCode::kUInt, kDLUInt},
    {TypeCode::kBFloat, kDLBfloat},
    {TypeCode::kBool, kDLPackBool},
    {TypeCode::kHandle, kDLOpaqueHandle},
}};

int64_t count_elements(DType dtype, std::span<const int64_t> shape) {
  int64_t bytes = dtype.bytes();
  if (bytes == 0) fail(ErrorKind::kArgument, "an array cannot have elements of that type");
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      fail(ErrorKind::kArgument, "an array cannot have the shape {}", shape_text(shape));
    }
  }
  return bytes / dtype.bytes();
}

/// Copies the part of `tensor` at `from` whose axes start at `axis`, and returns the end of the
/// copy.
std::byte* gather(const DLTensor& tensor, int axis, const std::byte* from, std::byte* to,
                  int64_t element_bytes) {
  const bool is_run = axis + 1 == tensor.ndim && tensor.strides[axis] == 1;
  if (axis == tensor.ndim || is_run) {
    const int64_t bytes = element_bytes * (is_run ? tensor.shape[axis] : 1);
    std::memcpy(to, from, bytes);
    return to + bytes;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    to = gather(tensor, axis + 1, from + i * tensor.strides[axis] * element_bytes, to,
                element_bytes);
  }
  return to;
}

bool is_compact(const DLTensor& tensor) {
  int64_t stride = 1;
  for (int axis = tensor.ndim; tensor.strides && axis-- > 0; stride *= tensor.shape[axis]) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
  }
  return true;
}

bool is_on_cuda(const DLTensor& tensor) {
  return tensor.device.device_type == kDLCUDA || tensor.device.device_type == kDLCUDAManaged;
}

/// Copies bytes between any two places, after the work that is queued on either.
void move_bytes(std::byte* to, DLDevice to_device, const std::byte* from, DLDevice from_device,
                int64_t bytes) {
  cuda::Device* mover = nullptr;
  for (const DLDevice end : {from_device, to_device}) {
    if (end.device_type == kDLCPU || end.device_type == kDLCUDAHost) continue;
    mover = &cuda::device(end.device_id);
    mover->synchronize();
  }
  mover ? mover->copy(to, from, bytes) : void(std::memmove(to, from, bytes));
}

}  // namespace

DLDataType to_dlpack(DType dtype) {
  for (const auto& [ours, theirs] : kCodes) {
    if (ours == dtype.code) return {theirs, dtype.bits, dtype.lanes};
  }
  return {kDLOpaqueHandle, 0, 0};
}

DType from_dlpack(DLDataType dtype) {
  for (const auto& [ours, theirs] : kCodes) {
    if (theirs != dtype.code) continue;
    const DType found{ours, dtype.bits, dtype.lanes};
    const bool is_known = found.is_integer()         ? found.bits >= 8 && found.bits <= 64
                          : ours == TypeCode::kFloat ? found.bits >= 16 && found.bits <= 64
                                                     : DType::parse(found.name()).has_value();
    return is_known ? found : kVoid;
  }
  return kVoid;
}

DLTensor Layout::tensor_at(std::byte* data, DLDevice device) const {
  return {.data = data,
          .device = device,
          .ndim = static_cast<int>(shape.size()),
          .dtype = to_dlpack(dtype),
          .shape = const_cast<int64_t*>(shape.data()),
          .strides = strides.empty() ? nullptr : const_cast<int64_t*>(strides.data())};
}

int64_t Layout::bytes() const { return static_cast<int64_t>(footprint(tensor_at(nullptr)).end); }

Array::Array(DType dtype, std::vector<int64_t> shape, DLDevice device)
    : Array(dtype, std::move(shape), nullptr, device) {
  if (device.device_type == kDLCPU) {
    data_ = allocate(bytes());
    return;
  }
  data_ = cuda::device(device.device_id).allocate(bytes());
  cuda::device(device.device_id).clear(data(), bytes());
}

Array::Array(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> data,
             DLDevice device)
    : layout_{dtype, std::move(shape)},
      device_(device),
      size_(count_elements(dtype, layout_.shape)),
      data_(std::move(data)) {}

Array Array::copy_of(const DLTensor& tensor, DLDevice device) {
  Array copy(from_dlpack(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim}, nullptr,
             device);
  copy.data_ = device.device_type == kDLCPU ? allocate(copy.bytes())
                                            : cuda::device(device.device_id).allocate(copy.bytes());
  copy.write(tensor, true);
  return copy;
}

Array Array::on(DLDevice device) const {
  return is_on(tensor(), device) ? *this : copy_of(tensor(), device);
}

void Array::assign(const DLTensor& tensor) const {
  const std::span<const int64_t> extents(tensor.shape, tensor.ndim);
  if (from_dlpack(tensor.dtype) != dtype() || !std::ranges::equal(extents, shape())) {
    fail(ErrorKind::kArgument, "cannot copy {} of shape {} into {} of shape {}",
         from_dlpack(tensor.dtype).name(), shape_text(extents), dtype().name(),
         shape_text(shape()));
  }
  write(tensor, false);
}

void Array::write(const DLTensor& tensor, bool is_new) const {
  if (!is_on(tensor, kHost) && !is_on_cuda(tensor))
    fail(ErrorKind::kArgument, "the array is neither on the CPU nor on a CUDA device");
  if (size() == 0) return;
  const std::byte* first = first_element(tensor);
  if (is_compact(tensor)) {
    // Waiting for the device would spoil a graph that is being captured.
    if (is_new && is_on(tensor, kHost) && device_.device_type != kDLCPU)
      return cuda::device(device_.device_id).copy(data(), first, bytes());
    return move_bytes(data(), device_, first, tensor.device, bytes());
  }
  std::shared_ptr<std::byte> downloaded;
  if (is_on_cuda(tensor)) {
    const auto [begin, end] = footprint(tensor);
    const auto* lowest = reinterpret_cast<const std::byte*>(begin);
    downloaded = allocate(static_cast<int64_t>(end - begin));
    move_bytes(downloaded.get(), kHost, lowest, tensor.device, static_cast<int64_t>(end - begin));
    first = downloaded.get() + (first - lowest);
  }
  const bool is_direct = is_new && device_.device_type == kDLCPU;
  const Array gathered = is_direct ? *this : Array(dtype(), shape());
  gather(tensor, 0, first, gathered.data(), dtype().bytes());
  if (!is_direct) write(gathered.tensor(), is_new);
}

bool is_on(const DLTensor& tensor, DLDevice device) {
  const DLDeviceType type = tensor.device.device_type;
  if (device.device_type == kDLCPU) return type == kDLCPU || type == kDLCUDAHost;
  return is_on_cuda(tensor) && tensor.device.device_id == device.device_id;
}

std::string device_text(DLDevice device) {
  if (is_on({.device = device}, kHost)) return "the CPU";
  return is_on_cuda({.device = device}) ? fmt::format("CUDA device {}", device.device_id)
                                        : "another kind of device";
}

DLDevice cuda_device_of(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::kArray && is_on_cuda(argument.tensor))
      return {kDLCUDA, argument.tensor.device.device_id};
  }
  return {kDLCUDA, cuda::current_ordinal()};
}

AddressRange footprint(const DLTensor& tensor) {
  const auto first = reinterpret_cast<uintptr_t>(first_element(tensor));
  AddressRange range{first, first};
  const int64_t element_bytes = int64_t{tensor.dtype.bits} / 8 * tensor.dtype.lanes;
  int64_t compact = 1;
  for (int axis = tensor.ndim; axis-- > 0;) {
    if (tensor.shape[axis] == 0) return {first, first};
    const int64_t stride = tensor.strides ? tensor.strides[axis] : compact;
    (stride < 0 ? range.begin : range.end) += (tensor.shape[axis] - 1) * stride * element_bytes;
    compact *= tensor.shape[axis];
  }
  range.end += element_bytes;
  return range;
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "(";
  for (const int64_t extent : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(extent);
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace tilewright::runtime
