// The part of a GPU function that runs on the host.
#pragma once

#include "tilewright/lower/gpu/passes.h"

namespace tilewright::gpu {

/// Replaces each kernel by its launch, once `lower` has finished it, and turns temporaries and
/// tensor maps into requests to the device.
Stmt split_from_host(Analyzer& analyzer, const Stmt& body, const Job& job,
                     FunctionRef<void(Kernel&)> lower);

/// 128 bytes on the host's stack, for a tensor map.
Expr tensor_map_storage();
/// Fills one. `fields` are as `DeviceRequest::kTensorMap` lists them, from the rank on.
Stmt encode_tensor_map(const Expr& map, DType element, std::vector<Expr> fields);

}  // namespace tilewright::gpu
