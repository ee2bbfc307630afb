// Compiled kernels in the disk cache.
#pragma once

#include "tilewright/support/function_ref.h"
#include "tilewright/tune/build.h"

namespace tilewright {

/// The entries for one program, target and build of Tilewright. They hold no constants' values.
class KernelCache {
 public:
  KernelCache(const Module& module, const Builder& builder, const Target& target);

  /// The kernel of the schedule that `how` stands for. On a miss it is what `make` gives, if
  /// anything.
  std::optional<Kernel> get(const std::string& how,
                            FunctionRef<std::optional<Kernel>()> make) const;
  /// That of the module as it is.
  runtime::Image image() const;

 private:
  const Module& module_;
  const Builder& builder_;
  std::string key_;  // Empty if the cache is off.
};

}  // namespace tilewright
