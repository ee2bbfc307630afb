// The arguments and results of primitives.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/schedule/index_map.h"

namespace tilewright {

/// A handle to a loop. It holds in every copy of its schedule, until a step removes the loop.
struct LoopRV {
  Id name{};  // What a trace knows it by.
  Var var;
};

/// A handle to a block.
struct BlockRV {
  Id name{};
  Id block{};
};

/// A sampled integer is a variable, which `Schedule::get` evaluates. The outermost tile of a loop
/// whose extent is not known is null.
using ExprRV = Expr;

/// Anything that can be written in a trace. The default, `std::nullopt` and a null expression are
/// Python's `None`.
class Value {
 public:
  using List = std::vector<Value>;
  using Dict = std::map<std::string, Value>;

  Value() = default;
  Value(std::nullopt_t /*none*/) {}
  template <std::integral T>
  Value(T value) : held_(std::conditional_t<std::is_same_v<T, bool>, bool, int64_t>(value)) {}
  Value(double value) : held_(value) {}
  Value(const char* value) : held_(std::string(value)) {}
  Value(std::string value) : held_(std::move(value)) {}
  Value(Expr value) {
    if (value) held_ = std::move(value);
  }
  Value(Buffer value) : held_(std::move(value)) {}
  Value(LoopRV value) : held_(std::move(value)) {}
  Value(BlockRV value) : held_(value) {}
  Value(IndexMap value) : held_(Shared<IndexMap>(std::move(value))) {}
  Value(List value) : held_(std::move(value)) {}
  Value(Dict value) : held_(Shared<Dict>(std::move(value))) {}
  template <class T>
  Value(const std::vector<T>& values) : held_(List(values.begin(), values.end())) {}

  bool is_none() const { return held_.index() == 0; }
  /// What it holds if that is a `T`, else null.
  template <class T>
  const T* as() const {
    if constexpr (std::is_same_v<T, IndexMap> || std::is_same_v<T, Dict>) {
      const auto* shared = std::get_if<Shared<T>>(&held_);
      return shared ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&held_);
    }
  }

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, Expr, Buffer, LoopRV, BlockRV,
               Shared<IndexMap>, List, Shared<Dict>>
      held_;
};

/// Names a buffer by its place in a block's list of reads or writes.
inline Value read_buffer(int64_t index) { return Value::List{"read", index}; }
inline Value write_buffer(int64_t index) { return Value::List{"write", index}; }

}  // namespace tilewright
