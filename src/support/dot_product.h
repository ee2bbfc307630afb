// A kind of vector instruction for narrow numbers.
#pragma once

#include "tilewright/support/dtype.h"

namespace tilewright {

/// Adds to each 32-bit lane the products of as many pairs of numbers as fill 32 bits.
struct DotProduct {
  DType a;
  DType b;
  DType sums;
};

}  // namespace tilewright
