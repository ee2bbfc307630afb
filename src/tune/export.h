// A kernel as a C library that needs neither Python nor LLVM.
#pragma once

#include <string>
#include <vector>

#include "tilewright/tune/kernel.h"

namespace tilewright {

/// For the path "build/conv", writes build/conv.h, which declares the function `conv`, and
/// build/libconv.a. With `shared` it has the system's `cc` link build/libconv.so too. For another
/// architecture, its cross compiler does that and compiles the runtime. It returns their paths.
/// If it fails, it has written none of them.
std::vector<std::string> export_kernel(const Kernel& kernel, const std::string& path,
                                       bool shared = true);

}  // namespace tilewright
