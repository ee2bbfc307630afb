// Arrays that own their memory, and the arguments of a call.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <dlpack/dlpack.h>

#include "tilewright/support/dtype.h"

namespace tilewright::runtime {

DLDataType to_dlpack(DType dtype);
/// kVoid for a type that the language lacks.
DType from_dlpack(DLDataType dtype);

inline constexpr DLDevice kHost{kDLCPU, 0};

/// An array without its elements.
struct Layout {
  DType dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements, and not negative. Empty means compact.

  /// Valid while this very object lives.
  DLTensor tensor_at(std::byte* data, DLDevice device = kHost) const;
  int64_t bytes() const;
};

/// A compact, row-major array on the host or a CUDA device. Copies share their elements, and
/// `copy_of` does not.
class Array {
 public:
  Array() = default;
  /// Zeros, 64-byte aligned.
  Array(DType dtype, std::vector<int64_t> shape, DLDevice device = kHost);
  /// An array over memory that `data` keeps alive.
  Array(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> data,
        DLDevice device = kHost);
  /// A 64-byte aligned copy of a tensor with any strides. One on a device is read once the work
  /// that is queued there has ended.
  static Array copy_of(const DLTensor& tensor, DLDevice device = kHost);
  Array clone() const { return copy_of(tensor(), device_); }
  /// This array if it is there already, and otherwise a copy.
  Array on(DLDevice device) const;
  /// Overwrites the elements with those of a tensor of the same type and shape.
  void assign(const DLTensor& tensor) const;

  explicit operator bool() const { return data_ != nullptr; }
  DType dtype() const { return layout_.dtype; }
  const std::vector<int64_t>& shape() const { return layout_.shape; }
  DLDevice device() const { return device_; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * dtype().bytes(); }
  std::byte* data() const { return data_.get(); }
  template <class T>
  std::span<T> elements() const {
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(bytes()) / sizeof(T)};
  }
  /// Valid while this very object lives.
  DLTensor tensor() const { return layout_.tensor_at(data(), device_); }

 private:
  void write(const DLTensor& tensor, bool is_new) const;

  Layout layout_;
  DLDevice device_ = kHost;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
};

/// Arrays by the names of the parameters that they are for.
using NamedArrays = std::map<std::string, Array>;

/// What a caller passes for one parameter. It owns nothing.
struct Argument {
  enum class Kind : uint8_t { kArray, kInteger, kReal };

  Argument() = default;
  Argument(const DLTensor& view, bool is_read_only = false)
      : kind(Kind::kArray), read_only(is_read_only), tensor(view) {}
  Argument(const Array& array) : Argument(array.tensor()) {}
  template <std::integral T>
  Argument(T value) : is_unsigned(std::is_unsigned_v<T>), integer(static_cast<int64_t>(value)) {}
  Argument(double value) : kind(Kind::kReal), real(value) {}

  Kind kind = Kind::kInteger;
  bool read_only = false;
  bool is_unsigned = false;  // Whether `integer` holds the bits of a uint64.
  union {
    DLTensor tensor;
    int64_t integer = 0;
    double real;
  };
};

/// Whether code on `device` can reach the tensor's memory.
bool is_on(const DLTensor& tensor, DLDevice device);
/// Such as "the CPU" or "CUDA device 0".
std::string device_text(DLDevice device);
/// The device of the first argument that is on one, or else the current device.
DLDevice cuda_device_of(std::span<const Argument> arguments);

/// The address of a tensor's first element.
inline std::byte* first_element(const DLTensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

/// The addresses from `begin` up to `end`.
struct AddressRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;
};
/// The least range that holds every element of `tensor`.
AddressRange footprint(const DLTensor& tensor);

/// A shape as Python prints it: "(3,)" or "(3, 4)".
std::string shape_text(std::span<const int64_t> shape);

}  // namespace tilewright::runtime
