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

/// An array without its elements.
struct Layout {
  DType dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements, and not negative. Empty means compact.

  /// Valid while this very object lives.
  DLTensor tensor_at(std::byte* data) const;
  int64_t bytes() const;
};

/// A compact, row-major array on the host. Copies share their elements, and `copy_of` does not.
class Array {
 public:
  Array() = default;
  /// Zeros, 64-byte aligned.
  Array(DType dtype, std::vector<int64_t> shape);
  /// An array over memory that `data` keeps alive.
  Array(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> data);
  /// A 64-byte aligned copy of a host tensor with any strides.
  static Array copy_of(const DLTensor& tensor);
  Array clone() const { return copy_of(tensor()); }

  explicit operator bool() const { return data_ != nullptr; }
  DType dtype() const { return layout_.dtype; }
  const std::vector<int64_t>& shape() const { return layout_.shape; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * dtype().bytes(); }
  std::byte* data() const { return data_.get(); }
  template <class T>
  std::span<T> elements() const {
    return {reinterpret_cast<T*>(data()), static_cast<size_t>(bytes()) / sizeof(T)};
  }
  /// Valid while this very object lives.
  DLTensor tensor() const { return layout_.tensor_at(data()); }

 private:
  Layout layout_;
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
