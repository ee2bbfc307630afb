// Random programs whose results are exact in any order of evaluation.
#pragma once

#include <string>
#include <vector>

#include "tilewright/support/dtype.h"

namespace tilewright::random {

/// Inputs must be integers of at most this magnitude.
inline constexpr int64_t kInputBound = 9;

/// The symbol `n` is never more than this.
inline constexpr int64_t kSymbolBound = 17;

struct Operand {
  DType dtype;
  std::vector<int64_t> shape;  // With the symbol's value put in.
  bool is_input = false;       // Whether its values at the call matter.
};

struct Program {
  std::string text;
  std::vector<Operand> operands;
};

/// With one seed, a program of fewer stages is the start of one with more.
Program random_program(uint64_t seed, int stages);

}  // namespace tilewright::random
