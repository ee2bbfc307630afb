// NumPy's .npy files.
#pragma once

#include <string>

#include "tilewright/runtime/array.h"

namespace tilewright::cli {

/// NumPy has no name for bfloat16, so its files hold that as two raw bytes ("V2").
runtime::Array read_npy(const std::string& path);
/// A failure leaves no file behind, and an old one as it was.
void write_npy(const std::string& path, const runtime::Array& array);

}  // namespace tilewright::cli
