// Kernels as bytes, for files and for other processes.
#pragma once

#include <string>
#include <string_view>

#include "tilewright/tune/kernel.h"

namespace tilewright {

/// Everything that running needs: the code in all its variants, and the constants.
std::string to_bytes(const Kernel& kernel);
/// Refuses bytes that are damaged, of another format's version, or for another kind of processor.
/// They hold machine code, so they must come from someone whom the caller trusts.
Kernel kernel_from_bytes(std::string_view bytes);

void save(const Kernel& kernel, const std::string& path);
Kernel load_kernel(const std::string& path);

}  // namespace tilewright
