// CUDA's warp-wide matrix operations as tensor intrinsics, with TVM's names and descriptions.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>

#include "tilewright/schedule/intrinsic.h"

namespace tilewright {

/// The rows, columns and depth of a product.
using TileShape = std::array<int64_t, 3>;

TensorIntrin wmma_load(TileShape shape, DType dtype, const std::string& scope, bool is_b,
                       bool is_transposed);
TensorIntrin wmma_store(TileShape shape, DType dtype, const std::string& scope);
TensorIntrin wmma_fill(TileShape shape, DType dtype);
TensorIntrin wmma_sync(TileShape shape, DType operand, DType total, bool b_is_transposed);

/// These give the names for "init", "load_a", "load_b", "compute" and "store".
std::map<std::string, std::string> wmma_group(const std::string& load_scope,
                                              const std::string& store_scope, DType operand,
                                              DType total, bool b_is_transposed);
std::map<std::string, std::string> mma_m16n8k8_group(DType total);
/// For 16 x 16 results in the "warp" scope, whose buffers have an axis for the lanes.
std::map<std::string, std::string> mma_group(const std::string& load_scope,
                                             const std::string& store_scope, DType operand,
                                             DType total, bool a_is_transposed,
                                             bool b_is_transposed);

/// How to make each of the built-in ones, by name.
std::map<std::string, std::function<TensorIntrin()>> cuda_intrinsics();

}  // namespace tilewright
