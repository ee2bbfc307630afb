// Errors, and the places in a user's source that they point to.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace tilewright {

/// A text that was parsed. It may be an excerpt of its file that starts at `first_line`.
struct Source {
  std::string path;
  std::string text;
  int first_line = 1;
};

/// A run of bytes in a source. Nodes that no text produced have an empty one.
struct Span {
  std::shared_ptr<const Source> source;
  uint32_t offset = 0;
  uint32_t length = 0;

  explicit operator bool() const { return source != nullptr; }
  /// Both count from 1, and the column counts characters.
  int line() const;
  int column() const;
  /// "path:line:column: message", then the source line with the span underlined.
  std::string render(std::string_view message) const;
};

enum class ErrorKind : uint8_t {
  kScript,    // The text is not a program: syntax, or an unknown name.
  kProgram,   // The program is wrong: a type, a bound, a scope.
  kSchedule,  // A primitive refused.
  kArgument,  // A call got the wrong arguments or options.
  kRuntime,   // A kernel's assertion failed, or the system refused something.
  kInternal,  // A fault in Tilewright itself.
};

/// The one exception that Tilewright throws.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string message, Span span = {});

  ErrorKind kind() const { return kind_; }
  /// The cause, without the location that `what()` adds.
  const std::string& message() const { return message_; }
  const Span& span() const { return span_; }

 private:
  ErrorKind kind_;
  std::string message_;
  Span span_;
};

[[noreturn]] void throw_error(ErrorKind kind, const Span& span, fmt::string_view format,
                              fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, {}, format, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail_at(const Span& span, ErrorKind kind, fmt::format_string<Args...> format,
                          Args&&... args) {
  throw_error(kind, span, format, fmt::make_format_args(args...));
}

}  // namespace tilewright

/// States an invariant of the compiler. It throws, so a fault never ends the user's process.
#define TW_ASSERT(condition)                                                                    \
  ((condition) ? void()                                                                         \
               : ::tilewright::fail(::tilewright::ErrorKind::kInternal, "{}:{}: `{}` is false", \
                                    __FILE__, __LINE__, #condition))
