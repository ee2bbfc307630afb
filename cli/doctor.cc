// Describes the machine, and checks that each part of the installation works.
#include "commands.h"
#include "tilewright/codegen/cpu.h"
#include "tilewright/runtime/cache.h"
#include "tilewright/runtime/cuda/device.h"
#include "tilewright/script/parse.h"
#include "tilewright/tune/ceiling.h"
#include "tilewright/tune/compile.h"
#include "tilewright/tune/measure.h"

namespace tilewright::cli {
namespace {

namespace cuda = runtime::cuda;

/// Compiles a small program whose loop is `loop`, and checks its values in the worker.
std::string try_kernel(const Target& target, const char* loop) {
  const Module module = parse_module(fmt::format(R"(
@T.prim_func
def main(A: T.Buffer((1000,), "float32"), B: T.Buffer((1000,), "float32")):
    for i in {}:
        B[i] = T.exp(A[i])
)",
                                                 loop));
  const Kernel kernel = compile(module, {.target = target});
  Measurer measurer({.module = module, .entry = kernel.entry()});
  if (const std::optional<Failure> failure = measurer.check(kernel.executable().image())) {
    fail(ErrorKind::kRuntime, "a test kernel failed in the worker: {}: {}",
         spelling(failure->reason), failure->detail);
  }
  return "works";
}

std::string describe_devices() {
  std::string text;
  for (int i = 0; i == 0 || i < cuda::device_count(); ++i) {
    const cuda::Device& device = cuda::device(i);
    text += fmt::format("{}{}: {}, {} multiprocessors, {} GB", i == 0 ? "" : "; ", device.name,
                        device.gpu.arch, device.gpu.multiprocessors, device.memory_bytes >> 30);
  }
  return text;
}

}  // namespace

void doctor_command(const Options& options) {
  Facts facts;
  const auto report = [&](const char* topic, const std::string& text) {
    options.json ? void(facts.emplace_back(topic, text)) : print_row(topic, text);
  };
  // A machine with no GPU is healthy, so what is missing there is only described.
  const auto is_present = [&](const char* topic, std::string (*describe)()) {
    try {
      report(topic, describe());
      return true;
    } catch (const Error& error) {
      report(topic, error.message());
      return false;
    }
  };
  report("version", fmt::format("{}, with LLVM {}", TILEWRIGHT_VERSION, llvm_version()));
  const Target target = Target::host();
  report("processor", fmt::format("{}, {} vector registers of {} bits", target.cpu,
                                  target.vector_registers, target.vector_bits));
  report("caches", fmt::format("{} KB L1, {} KB L2", target.l1_bytes >> 10, target.l2_bytes >> 10));
  report("threads", std::to_string(target.threads));
  report("disk cache", runtime::cache_folder().empty() ? "off" : runtime::cache_folder());
  report("cpu", try_kernel(target, "T.parallel(1000)"));
  report("ceiling", fmt::format("{:.0f} GFLOP/s in float32", measure_peak_flops(target) * 1e-9));

  report("driver", cuda::driver_version().empty() ? "none" : "for CUDA " + cuda::driver_version());
  const bool has_device = is_present("device", describe_devices);
  const bool has_nvrtc = is_present("nvrtc", [] { return describe(cuda::Compiler::kNvrtc); });
  is_present("nvcc", [] { return describe(cuda::Compiler::kNvcc); });
  if (has_device && has_nvrtc)
    report("cuda", try_kernel(Target::parse("cuda"), R"(T.thread_binding(1000, "threadIdx.x"))"));
  if (options.json) print_json(facts);
}

}  // namespace tilewright::cli
