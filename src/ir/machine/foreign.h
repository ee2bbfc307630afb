// What the interpreter knows of the world outside the language.
#pragma once

#include <span>

#include "tilewright/ir/ir.h"
#include "tilewright/ir/scalar.h"

namespace tilewright::machine {

/// A C function whose arguments are scalars that all travel in registers.
class CFunction {
 public:
  /// `dtype` is the type of the result. Vectors stand for one call for each lane.
  CFunction(const Call& call, DType dtype);
  Scalar operator()(std::span<const Scalar> args) const;

 private:
  void* address_;
  std::vector<DType> types_;
  DType result_;
};

/// What a call of an LLVM intrinsic computes, said in the language's own operations.
Expr expand_llvm_intrinsic(const Call& call, DType dtype);

/// The byte that fills memory which nothing has written. It makes every float a NaN.
constexpr int poison_byte(DType dtype) { return dtype.is_float() ? 0xff : 0xa5; }

}  // namespace tilewright::machine
