// The decisions for a product on the matrix units, and how long they make it take.
#pragma once

#include <array>

#include "tilewright/tune/rules/gpu/product.h"

namespace tilewright::rules::gpu {

struct MatrixProblem {
  Product product;
  /// How fast a factor can be fetched: by tensor map, or else in pieces of `width` bytes.
  struct Source {
    bool is_box;
    double width;
  };
  std::array<Source, 2> sources{};
  double batch = 1;
  double passes = 1;  // Over K.
  int64_t element_bytes = 2;
  int64_t output_bytes = 2;
  double epilogue = 0;  // The instructions for one result.
  double traffic = 0;
};

struct MatrixPlan {
  std::array<int64_t, 3> tile{};
  std::array<int64_t, 2> warps{};
  int64_t stages = 2;
  int64_t resident = 1;
  int64_t cluster = 1;
  int64_t output_buffers = 0;
  int64_t group = 1;   // The rows of tiles that blocks go down before they move across.
  int64_t splits = 1;  // Of K, among blocks.
  /// Whether a kernel of its own first gathers each side's factor into a plain, padded matrix.
  std::array<bool, 2> gathers{};
  double cycles = 0;

  /// With one step along K, the copies run ahead from tile to tile.
  int64_t steps(const MatrixProblem& problem) const;
};

/// The plans that fit the GPU, with their estimates.
std::vector<MatrixPlan> matrix_plans(const MatrixProblem& problem, const Gpu& gpu);

/// The cycles that a multiprocessor's matrix units need for a product of these extents.
double product_cycles(double m, double n, double k_bytes, const Gpu& gpu);

}  // namespace tilewright::rules::gpu
