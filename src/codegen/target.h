// The machine that a kernel is made for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <dlpack/dlpack.h>

#include "tilewright/support/dot_product.h"
#include "tilewright/support/gpu.h"

namespace tilewright {

struct Target {
  std::string triple;
  std::string cpu;       // As LLVM names it.
  std::string features;  // As LLVM lists them: "+avx2,-avx512f".
  int vector_bits = 128;
  int vector_registers = 16;
  int threads = 1;
  int64_t l1_bytes = 32 << 10;  // The data caches of one core.
  int64_t l2_bytes = 256 << 10;
  /// Present if kernels run on a GPU. The members above then describe the code that launches them.
  std::optional<Gpu> gpu;
  std::string cuda_compiler;  // For `DeviceCode::compiler`.
  /// Whether it was given as a tag or with max_threads_per_block, on which TVM's sketches depend.
  bool states_thread_limit = false;

  /// This machine, with the threads that this process may use.
  static Target host();
  /// Reads "cpu", "cuda", or one of TVM's forms: "llvm -mcpu=haswell", "cuda -arch=sm_80", the same
  /// as JSON, or a tag. What the text leaves open is this machine's, or for another `mtriple` that
  /// of a plain processor. With no CUDA device, it is that of the best-known GPU of the
  /// architecture, which by default is sm_90a.
  static Target parse(std::string_view text);

  /// For the arrays that are on `device`.
  static Target of(DLDevice device);

  /// Whether it is AArch64. If not, it is x86-64.
  bool is_arm() const { return triple.starts_with("aarch64"); }
  bool has_feature(std::string_view name) const;
  /// A bit for each of its features, as `runtime::host_features` gives them.
  uint64_t feature_bits() const;
  /// How many vector multiply-adds a core starts in a cycle.
  int vector_pipes() const;
  std::vector<DotProduct> dot_products() const;
  /// Whether one of them has these factors, in either order.
  bool has_dot_product(DType a, DType b) const;
  /// Names the instructions that the target has and this machine lacks, if there are any.
  std::optional<std::string> why_not_here() const;
  /// Throws that.
  void check_runs_here() const;
  /// Such as "znver5, 512-bit vectors, 2 threads" or "sm_90a, 132 multiprocessors".
  std::string description() const;
};

/// For `runtime/wire.h`.
template <class Wire>
void transfer(Wire& wire, Gpu& gpu) {
  auto& [arch, capability, count, warp, block_threads, threads, registers, block, grid,
         block_shared, shared, l2] = gpu;
  wire(arch, capability, count, warp, block_threads, threads, registers, block, grid, block_shared,
       shared, l2);
}
template <class Wire>
void transfer(Wire& wire, Target& target) {
  auto& [triple, cpu, features, bits, registers, threads, l1, l2, gpu, compiler, limit] = target;
  wire(triple, cpu, features, bits, registers, threads, l1, l2, gpu, compiler, limit);
}

}  // namespace tilewright
