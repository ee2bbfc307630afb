// The computations that `tensorize` can replace, by name.
#pragma once

#include <optional>
#include <string>

#include "tilewright/ir/ir.h"

namespace tilewright {

/// Two functions of the same buffers: loops that say what it computes, and what is run instead.
/// That they agree is their author's promise.
struct TensorIntrin {
  PrimFunc desc;
  PrimFunc impl;
};

/// Fails if the functions' parameters differ, or if the name is taken and `overrides` is false.
void register_intrinsic(const std::string& name, TensorIntrin intrinsic, bool overrides = false);
/// "dot_16x4_vnni" and "dot_16x4_avx512" are built in, and so are those of `cuda_intrinsics.h`.
std::optional<TensorIntrin> find_intrinsic(const std::string& name);
bool has_intrinsic(const std::string& name);

}  // namespace tilewright
