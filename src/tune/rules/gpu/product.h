// A reduction seen as a matrix product, which a convolution is once its windows are spelt out.
#pragma once

#include <array>

#include "tilewright/tune/rules/stage.h"

namespace tilewright::rules::gpu {

struct Product {
  /// `axis // divisor % extent`. An axis has two where an operand divides it, as in a grouped
  /// convolution.
  struct Digit {
    size_t axis;
    int64_t divisor;
    int64_t extent;
  };
  /// Digits that count as one index, the most significant first. Only that one may be symbolic.
  struct Index {
    std::vector<Digit> digits;
    int64_t extent = 1;
    bool is_symbolic = false;
  };
  enum Role : uint8_t { kM, kN, kK };

  struct Factor {
    Buffer buffer;
    Role side;      // kM or kN, whichever it moves with.
    Role dense;     // The index that moves it through memory in the smallest steps.
    int64_t width;  // How many elements along that can be loaded at once.
  };

  /// The output is dense along N, if along either.
  std::array<Index, 3> indices;
  /// What indexes both sides, as a batch does, or could not be fused.
  std::vector<Index> outer;
  std::vector<Index> outer_terms;
  std::vector<Factor> factors;
  int64_t output_width = 1;

  /// Nothing unless each input moves with M or with N but not both, and both are longer than 1.
  static std::optional<Product> of(const Schedule& sch, const Group& group);
};

/// The blocks that `normalise` leaves, none of them moved yet.
struct Normalised {
  /// Its loops are the outer ones, M, N, the outer terms and K, and have no guards. It writes a
  /// temporary with the first three kinds as axes.
  BlockRV product;
  /// For each factor, the copy to shared memory, whose last two axes are M or N, and K.
  Blocks copies;
  /// Over the outer loops, M and N, it takes the sums through the epilogue to the output.
  BlockRV write_back;
};

/// Pads M, N and K with zeros to multiples of `tile`. The copies take in the group's producers.
/// K is left as it is if zeros would change the result.
Normalised normalise(Schedule& sch, const Group& group, const Product& product,
                     const std::array<int64_t, 3>& tile);

}  // namespace tilewright::rules::gpu
