#include "tilewright/tune/roofline.h"

#include <algorithm>
#include <cstring>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/script/parse.h"
#include "tilewright/tune/ceiling.h"
#include "tilewright/tune/compile.h"
#include "tilewright/tune/measure.h"

namespace tilewright {
namespace {

constexpr double kDefaultSeconds = 0.2;

/// The widest type among the arrays that are read, which is what products are taken in.
DType operand_type(const runtime::Signature& signature) {
  DType widest = kInt8;
  for (const runtime::Parameter& parameter : signature.parameters) {
    if (parameter.is_array && !parameter.is_written && parameter.shape.size() > 1 &&
        parameter.dtype.bits > widest.bits)
      widest = parameter.dtype;
  }
  const bool has_matrix = std::ranges::any_of(
      signature.parameters, [](const auto& it) { return !it.is_written && it.shape.size() > 1; });
  return has_matrix ? widest : kFloat32;
}

double nominal_flops(const runtime::cuda::Device& device, DType dtype) {
  const int capability = device.gpu.capability;
  const bool is_large =
      capability == 70 || capability == 80 || capability == 90 || capability == 100;
  // The operations of one multiprocessor in one cycle.
  const double single = capability <= 80 ? 128 : 256;
  const double half = capability == 100  ? 8192
                      : capability == 90 ? 4096
                      : capability == 80 ? 2048
                                         : 1024;
  const double each = dtype.bits <= 16   ? half * 16 / dtype.bits
                      : dtype.bits == 32 ? single
                      : is_large         ? single / 2
                                         : 4;
  return each * device.gpu.multiprocessors * static_cast<double>(device.clock_khz) * 1e3;
}

double measure_bandwidth(const Target& target, double bytes) {
  const auto count = static_cast<int64_t>(std::clamp(bytes / 8, 1024.0, 0x1p27));
  const Kernel copy = compile(parse_module(fmt::format(R"(
@T.prim_func
def main(A: T.Buffer(({0},), "float32"), B: T.Buffer(({0},), "float32")):
    for i in range({0}):
        B[i] = A[i]
)",
                                                       count)),
                              {.target = target, .database = ""});
  const DLDevice where = target.gpu ? runtime::cuda_device_of({}) : runtime::kHost;
  const std::array arrays{runtime::Array(kFloat32, {count}, where),
                          runtime::Array(kFloat32, {count}, where)};
  // Pages that were never written would all be one page of zeros.
  if (!target.gpu) std::memset(arrays[0].data(), 1, arrays[0].bytes());
  return 8 * static_cast<double>(count) /
         copy.time(std::array<runtime::Argument, 2>{arrays[0], arrays[1]}).median;
}

}  // namespace

Roofline measure_roofline(const Kernel& kernel, const runtime::NamedArrays& inputs,
                          std::optional<double> seconds) {
  if (seconds && !(*seconds > 0 && *seconds <= 3600))
    fail(ErrorKind::kArgument, "`seconds` must be above 0 and at most 3600, not {}", *seconds);
  const Target& target = kernel.target();
  target.check_runs_here();
  if (target.gpu) runtime::cuda::require_timings();
  Workload workload{.module = kernel.module(),
                    .entry = kernel.entry(),
                    .constants = kernel.executable().constants(),
                    .inputs = inputs,
                    .is_for_device = target.gpu.has_value(),
                    .is_only_timed = true};
  for (auto& [name, array] : workload.constants) array = array.on(runtime::kHost);
  Roofline roofline{.flops = kernel.executable().image().flops,
                    .bytes = static_cast<double>(operand_bytes(workload))};
  // A search may have bound the symbols to other values.
  if (kernel.summary() && !seconds && kernel.signature().symbols.empty()) {
    roofline.seconds = kernel.summary()->best_time;
  } else {
    Measurer measurer(workload);
    constexpr double kPatience = 600;
    const Measurement measured =
        measurer.measure(kernel.executable().image(),
                         {.seconds = seconds.value_or(kDefaultSeconds), .timeout = kPatience});
    if (measured.failure) {
      fail(ErrorKind::kRuntime,
           "cannot time {}: {}: {} (if random inputs do not suit it, give real ones)",
           kernel.signature().name, spelling(measured.failure->reason), measured.failure->detail);
    }
    roofline.seconds = measured.seconds;
  }
  const DType dtype = operand_type(kernel.signature());
  roofline.peak_flops =
      target.gpu ? nominal_flops(runtime::cuda::device(runtime::cuda::current_ordinal()), dtype)
                 : measure_peak_flops(target) / (dtype.bits == 64 ? 2 : 1);
  roofline.peak_bandwidth = measure_bandwidth(target, roofline.bytes);
  return roofline;
}

}  // namespace tilewright
