// Exact equality and hashing. `arith/equivalent.h` has the looser comparison.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilewright/ir/ir.h"

namespace tilewright {

/// The same tree over the very same variables and buffers. Null equals null.
bool identical(const Expr& a, const Expr& b);
bool identical(const std::vector<Expr>& a, const std::vector<Expr>& b);

/// Where two trees first differ, as a path of field names, or nothing if they are equal up to the
/// names of variables, buffers and blocks. Free variables must pair off one to one.
std::optional<std::string> first_difference(const Expr& a, const Expr& b);
std::optional<std::string> first_difference(const Stmt& a, const Stmt& b);
std::optional<std::string> first_difference(const Buffer& a, const Buffer& b);
std::optional<std::string> first_difference(const Attribute& a, const Attribute& b);
std::optional<std::string> first_difference(const PrimFunc& a, const PrimFunc& b);
std::optional<std::string> first_difference(const Module& a, const Module& b);

template <class T>
bool structural_equal(const T& a, const T& b) {
  return !first_difference(a, b);
}

/// Equal for structurally equal trees, in every process.
uint64_t structural_hash(const Expr& expr);
uint64_t structural_hash(const Stmt& stmt);
uint64_t structural_hash(const PrimFunc& func);
uint64_t structural_hash(const Module& module);

}  // namespace tilewright
