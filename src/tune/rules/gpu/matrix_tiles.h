// What the rules for the matrix units share.
#pragma once

#include "tilewright/tune/rules/gpu/matrix_model.h"

namespace tilewright::rules::gpu {

/// The group's anchor as a product, if the GPU's matrix units can compute it.
std::optional<Product> matrix_product(const Schedule& sch, const Group& group, const Gpu& gpu);

/// Binds `grid` to blocks, and tells lowering how to share their tiles among warps.
void describe_kernel(Schedule& sch, const LoopRV& grid, const MatrixPlan& plan);

/// Whether the factor is a plain matrix in memory, as a tensor map needs.
bool is_box(const Group& group, const Product& product, const Product::Factor& factor);

}  // namespace tilewright::rules::gpu
