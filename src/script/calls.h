// The built-ins that make `Call` nodes: maths, external functions and device operations.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tilewright/script/value.h"

namespace tilewright::script {

/// One call of a built-in.
struct Invocation {
  std::string_view name;
  const Arguments& arguments;
  const Span& span;
  bool is_tirx = false;

  Parameters bind(size_t required, std::initializer_list<std::string_view> names) const {
    return {name, arguments, required, names};
  }
  /// Exactly `count` arguments, converted together. The `dtype=` of older scripts is passed over.
  std::vector<Expr> operands(size_t count) const;
  /// A type, which comes first or as `dtype=`, and the other arguments.
  std::pair<DType, std::vector<Expr>> typed_arguments() const;
  [[noreturn]] void reject(std::string_view complaint) const;
};

bool is_call(std::string_view name);
Expr make_call(const Invocation& call);
/// A call to another function of the module.
Expr call_function(const PrimFunc& callee, const Arguments& arguments, const Span& span);

/// The type of `T.name(args)`, for a device operation that has one without being told.
std::optional<DType> intrinsic_type(std::string_view name, const std::vector<Expr>& args);

Var to_var(const Value& value);
/// The indices of `lanes` neighbouring lanes of `buffer`, from `begin`.
std::vector<Expr> vector_indices(const Buffer& buffer, const Value& begin, int lanes);

}  // namespace tilewright::script
