// How near a kernel comes to what its machine can do.
#pragma once

#include "tilewright/tune/kernel.h"

namespace tilewright {

struct Roofline {
  double seconds = 0;  // Of one call.
  double flops = 0;    // 0 if the shapes are symbolic.
  double bytes = 0;    // Of the parameters, each counted once.
  /// On a CPU, measured in float32 and halved for float64. On a GPU, from its units and its clock.
  double peak_flops = 0;
  double peak_bandwidth = 0;  // In bytes a second, of a copy that moves as many.

  bool is_compute_bound() const { return flops * peak_bandwidth > bytes * peak_flops; }
  /// The time of a call that ran at the nearer ceiling.
  double floor() const { return is_compute_bound() ? flops / peak_flops : bytes / peak_bandwidth; }
};

/// Times the kernel in a worker for about `seconds`, on data as `tune` makes it, and then measures
/// the ceilings. With no `seconds`, a tuned kernel of fixed shapes keeps the time that its search
/// found.
Roofline measure_roofline(const Kernel& kernel, const runtime::NamedArrays& inputs = {},
                          std::optional<double> seconds = {});

}  // namespace tilewright
