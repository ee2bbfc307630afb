#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>

namespace tilewright {

/// An array whose size is set when it is made. Up to `kInline` elements need no allocation.
template <class T, size_t kInline = 16>
class SmallArray : public std::span<T> {
 public:
  /// Elements of a trivial type are left uninitialised.
  explicit SmallArray(size_t size) : spilled_(size > kInline ? new T[size] : nullptr) {
    std::span<T>::operator=({spilled_ ? spilled_.get() : inline_.data(), size});
  }
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;

 private:
  std::array<T, kInline> inline_;
  std::unique_ptr<T[]> spilled_;
};

}  // namespace tilewright
