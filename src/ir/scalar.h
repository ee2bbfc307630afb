// What each operator does to one value. Constant folding and the interpreter share it.
#pragma once

#include <cstdint>
#include <span>

#include "tilewright/ir/ops.h"
#include "tilewright/support/dtype.h"

namespace tilewright {

/// One lane of a value whose type is known elsewhere. Floats of every width are held in `f`,
/// already rounded to their type. All else is in `i`, sign- or zero-extended.
union Scalar {
  int64_t i;
  double f;
};

/// `value` wrapped into an integer or bool type.
int64_t wrap(int64_t value, DType dtype);
/// `value` rounded to a float type.
double round_to(double value, DType dtype);

Scalar convert(Scalar value, DType from, DType to);
/// `dtype` is the operands' type.
Scalar apply(BinaryOp op, DType dtype, Scalar a, Scalar b);
/// For the classes kMaths, kTest and kBits. `dtype` is the arguments' type.
Scalar apply(Op op, DType dtype, std::span<const Scalar> args);

/// Moves one element between memory and a `Scalar`.
Scalar read_scalar(const void* address, DType dtype);
void write_scalar(void* address, DType dtype, Scalar value);

}  // namespace tilewright
