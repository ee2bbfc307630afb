// A plain binary form for messages between processes of one build.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tilewright/support/error.h"

namespace tilewright::runtime {

// A type takes part if it is trivially copyable, a string, a vector or an optional, or else has
// an overload
//
//   template <class Wire> void transfer(Wire& wire, Type& value) { wire(value.a, value.b); }

/// A type with padding needs a `transfer`, or stray bytes would be saved with it.
template <class T>
concept Raw =
    std::is_trivially_copyable_v<T> && !requires(int wire, T value) { transfer(wire, value); };

template <class T>
concept Resizable = requires(T sequence) { sequence.resize(0); };

template <class T>
concept Optional = requires(T optional) { optional.has_value(); };

class WireWriter {
 public:
  template <class... Ts>
  void operator()(const Ts&... values) {
    (write(values), ...);
  }
  std::string bytes;

 private:
  template <class T>
  void write(const T& value) {
    if constexpr (Raw<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else if constexpr (std::is_same_v<T, std::string>) {
      write(value.size());
      bytes += value;
    } else if constexpr (Resizable<T>) {
      write(value.size());
      for (const auto& element : value) write(element);
    } else if constexpr (Optional<T>) {
      write(value.has_value());
      if (value) write(*value);
    } else {
      transfer(*this, const_cast<T&>(value));
    }
  }
};

class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <class... Ts>
  void operator()(Ts&... values) {
    (read(values), ...);
  }

 private:
  void expect(size_t size) const {
    if (size > rest_.size()) fail(ErrorKind::kRuntime, "a message is cut short");
  }
  void take(void* to, size_t size) {
    expect(size);
    std::memcpy(to, rest_.data(), size);
    rest_.remove_prefix(size);
  }

  template <class T>
  void read(T& value) {
    if constexpr (Raw<T>) {
      take(&value, sizeof(T));
    } else if constexpr (Resizable<T>) {
      size_t size = 0;
      read(size);
      expect(size);
      value.resize(size);
      if constexpr (std::is_same_v<T, std::string>) {
        take(value.data(), size);
      } else {
        for (auto& element : value) read(element);
      }
    } else if constexpr (Optional<T>) {
      bool is_present = false;
      read(is_present);
      is_present ? read(value.emplace()) : value.reset();
    } else {
      transfer(*this, value);
    }
  }

  std::string_view rest_;
};

template <class T>
std::string encode(const T& value) {
  WireWriter writer;
  writer(value);
  return std::move(writer.bytes);
}

template <class T>
T decode(std::string_view bytes) {
  T value;
  WireReader{bytes}(value);
  return value;
}

}  // namespace tilewright::runtime
