// What an expression in a script evaluates to while the script is being read.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright::script {

struct Value;
struct Macro;

struct Sequence {
  std::vector<Value> items;
  bool is_tuple = true;
};

struct Dictionary {
  std::vector<Value> keys;
  std::vector<Value> values;
};

/// The start, stop and step.
struct Slice {
  std::vector<Value> parts;
};

/// Something that `T` provides, such as "exp" or "axis.remap". `T` itself has no name.
struct Builtin {
  std::string name;
  bool is_tirx = false;  // Whether it was reached through today's spelling of `T`.
};

struct Keyword;
struct Arguments {
  std::vector<Value> positional;
  std::vector<Keyword> keywords;
};

/// A call that has a meaning only as part of a statement, such as `T.grid(4, 4)`.
struct Directive {
  std::string name;
  Arguments arguments;
  bool is_tirx = false;
};

/// An object that only the host understands.
struct Foreign {
  std::shared_ptr<void> object;
  std::string type_name;
};

struct Value {
  /// `std::monostate` is None. Plain numbers take a type when they meet an expression.
  using Data =
      std::variant<std::monostate, bool, int64_t, double, std::string, Expr, Buffer, Range,
                   BufferRegion, Sequence, Dictionary, Slice, Builtin, Shared<Directive>,
                   std::shared_ptr<const Macro>, PrimFunc, Shared<Module>, Shared<Foreign>>;

  Value() = default;
  template <class T>
    requires(!std::is_same_v<std::remove_cvref_t<T>, Value> && std::is_constructible_v<Data, T>)
  Value(T&& value) : data(std::forward<T>(value)) {}

  template <class T>
  const T* as() const {
    return std::get_if<T>(&data);
  }
  bool is_none() const { return data.index() == 0; }
  /// A bool, an integer or a float that has no type yet.
  bool is_plain_number() const { return as<bool>() || as<int64_t>() || as<double>(); }

  Data data;
};

struct Keyword {
  std::string name;
  Value value;
};

/// "a string", "a buffer", "an expression of type int32".
std::string describe(const Value& value);
[[noreturn]] void expected(std::string_view what, const Value& found);

// Each conversion throws a kProgram error that says what was found instead.

/// A plain float is a float32, and a slice of a buffer is a vector load.
Expr to_expr(const Value& value);
/// The same, except that a plain number takes the type `like` where it can.
Expr to_expr(const Value& value, DType like);
/// Converts operands together, so that the plain numbers follow the others' type.
std::vector<Expr> to_operands(const std::vector<Value>& values);
/// A scalar integer expression.
Expr to_index(const Value& value);
/// A bool expression. A number counts as true unless it is 0.
Expr to_condition(const Value& value);
int64_t to_integer(const Value& value);
std::string to_string(const Value& value);
DType to_dtype(const Value& value);
/// The type that a string or a name such as `T.int32` stands for.
std::optional<DType> as_dtype(const Value& value);
/// The items of a sequence. None has none, and anything else is its own only item.
std::vector<Value> to_items(const Value& value);
BufferRegion to_region(const Value& value);
Attribute to_attribute(const Value& value);
Attributes to_attributes(const Value& value);
/// Whether a value that is known now counts as true. Nothing for an expression.
std::optional<bool> truth(const Value& value);
Value tuple_of(const std::vector<Expr>& exprs);

/// The range from `start` up to `stop`, in the wider of their types.
Range range_between(const Value& start, const Value& stop);
/// From a range, a (start, stop) pair or an extent.
Range to_range(const Value& value);

/// Matches a call's arguments to parameters, as Python does. One that is left out is None.
class Parameters {
 public:
  /// The first `required` of `names` must be given.
  Parameters(std::string_view callee, const Arguments& arguments, size_t required,
             std::initializer_list<std::string_view> names);

  const Value& operator[](std::string_view name) const;

 private:
  std::vector<std::pair<std::string_view, const Value*>> slots_;
};

}  // namespace tilewright::script
