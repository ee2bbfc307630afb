#include "tilewright/runtime/array.h"

#include <array>
#include <cstring>
#include <utility>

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

DLTensor Layout::tensor_at(std::byte* data) const {
  return {.data = data,
          .device = {kDLCPU, 0},
          .ndim = static_cast<int>(shape.size()),
          .dtype = to_dlpack(dtype),
          .shape = const_cast<int64_t*>(shape.data()),
          .strides = strides.empty() ? nullptr : const_cast<int64_t*>(strides.data())};
}

int64_t Layout::bytes() const { return static_cast<int64_t>(footprint(tensor_at(nullptr)).end); }

Array::Array(DType dtype, std::vector<int64_t> shape) : Array(dtype, std::move(shape), nullptr) {
  data_ = allocate(bytes());
}

Array::Array(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> data)
    : layout_{dtype, std::move(shape)},
      size_(count_elements(dtype, layout_.shape)),
      data_(std::move(data)) {}

Array Array::copy_of(const DLTensor& tensor) {
  if (tensor.device.device_type != kDLCPU)
    fail(ErrorKind::kArgument, "the array is not on the CPU");
  Array copy(from_dlpack(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim});
  if (copy.size() == 0) return copy;
  if (tensor.strides) {
    gather(tensor, 0, first_element(tensor), copy.data(), copy.dtype().bytes());
  } else {
    std::memcpy(copy.data(), first_element(tensor), copy.bytes());
  }
  return copy;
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
