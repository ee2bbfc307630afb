// Why a primitive declined, kept as data: a search meets thousands of these and reads none.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright {

class Refusal : public std::exception {
 public:
  /// What fills a `{}`. A statement stands for the loop or block that it is.
  using Subject = std::variant<int64_t, std::string, Expr, Buffer, Stmt>;

  /// `reason` must outlive the refusal, as a literal does.
  Refusal(std::string_view reason, std::vector<Subject> subjects, bool is_lookup = false)
      : reason_(reason), subjects_(std::move(subjects)), is_lookup_(is_lookup) {}

  /// The failed condition, with its `{}` unfilled.
  std::string_view reason() const { return reason_; }
  std::string_view primitive() const { return primitive_; }
  void set_primitive(std::string_view name) { primitive_ = name; }

  /// Whether the step named something that is not there, as opposed to asking for something
  /// unsound.
  bool is_lookup() const { return is_lookup_; }

  /// Formats it, with the source line of the first loop or block that has one.
  Error error() const;
  const char* what() const noexcept override;

 private:
  std::string_view primitive_;
  std::string_view reason_;
  std::vector<Subject> subjects_;
  bool is_lookup_;
  mutable std::optional<Error> formatted_;
};

/// What a primitive returns, or why it refused. Test it, or unwrap it with `*`, which throws the
/// `Refusal` for `Schedule::attempt` to catch.
template <class T = void>
class [[nodiscard]] Result {
 public:
  using Held = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

  Result(Held value = {}) : outcome_(std::move(value)) {}
  Result(Refusal refusal) : outcome_(std::move(refusal)) {}

  explicit operator bool() const { return outcome_.index() == 0; }
  const Refusal& refusal() const { return std::get<1>(outcome_); }

  T operator*() const& { return *Result(*this); }
  T operator*() && {
    if (!*this) throw std::get<1>(std::move(outcome_));
    if constexpr (!std::is_void_v<T>) return std::get<0>(std::move(outcome_));
  }

 private:
  std::variant<Held, Refusal> outcome_;
};

}  // namespace tilewright
