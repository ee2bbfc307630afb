// The looser of the two equalities: the same program, however its indices are written.
#pragma once

#include <optional>
#include <string>

#include "tilewright/ir/ir.h"

namespace tilewright::arith {

/// Like `first_difference`, after both sides have had their indices, bindings, predicates,
/// conditions and regions put in canonical form. Alignment hints do not count, and nor does the
/// difference between the prefixes "tir." and "tirx.".
std::optional<std::string> first_inequivalence(const Expr& a, const Expr& b,
                                               bool pair_free_vars = true);
std::optional<std::string> first_inequivalence(const Stmt& a, const Stmt& b);
std::optional<std::string> first_inequivalence(const PrimFunc& a, const PrimFunc& b);
std::optional<std::string> first_inequivalence(const Module& a, const Module& b);

template <class T>
bool equivalent(const T& a, const T& b) {
  return !first_inequivalence(a, b);
}

}  // namespace tilewright::arith
