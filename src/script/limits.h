// What the parser refuses. Below these limits its time and memory are linear in the text.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilewright/ir/ir.h"

namespace tilewright::script {

inline constexpr size_t kMaxSourceBytes = size_t{16} << 20;
/// How deep syntax may nest, through macro calls too.
inline constexpr int kMaxSyntaxDepth = kMaxExprDepth;
/// How many loops, blocks, conditions and bindings may enclose a statement.
inline constexpr int kMaxStmtDepth = 1000;
/// The most axes that a buffer may have.
inline constexpr size_t kMaxRank = 64;
/// How many nodes macros and named constants may add to those that are written out.
inline constexpr int64_t kMaxExpansion = 2'000'000;

}  // namespace tilewright::script
