// What the model's pick goes through before it is used, although nothing has timed it.
#pragma once

#include "tilewright/tune/build.h"
#include "tilewright/tune/space.h"

namespace tilewright {

/// The model's pick for `module`. On a GPU, it passes over an option that spills registers if one
/// nearly as good does not. If the kernel has instructions that have never run on this kind of
/// device, it is run and checked, and a wrong one gives way to the next option, with a warning.
Kernel vetted_pick(const Module& module, const Builder& builder, const Space& space,
                   const CompileOptions& options);

/// The device on which `vetted_pick` may run kernels, or else nothing. It belongs in a cache's key.
std::string vetting_device(const Target& target);

}  // namespace tilewright
