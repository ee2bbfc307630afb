#include "tilewright/schedule/intrinsic.h"

#include <map>
#include <mutex>

#include "tilewright/schedule/cuda_intrinsics.h"
#include "tilewright/script/parse.h"

namespace tilewright {
namespace {

/// Sixteen dot products of four bytes, added to int32 lanes.
constexpr std::string_view kDotSignature = R"(
@T.prim_func
def dot(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, (4,), "uint8", offset_factor=1, strides=[1])
    B = T.match_buffer(b, (16, 4), "int8", offset_factor=1, strides=[4, 1])
    C = T.match_buffer(c, (16,), "int32", offset_factor=1, strides=[1])
    with T.sblock("root"):
        T.reads(C[0:16], A[0:4], B[0:16, 0:4])
        T.writes(C[0:16])
)";

constexpr std::string_view kDotLoops = R"(
        for i, k in T.grid(16, 4):
            with T.sblock("update"):
                vi, vk = T.axis.remap("SR", [i, k])
                C[vi] = C[vi] + T.Cast("int32", A[vk]) * T.Cast("int32", B[vi, vk])
)";

constexpr std::string_view kDotOperands = R"(
        rows = T.decl_buffer((64,), "int8", data=B.data, elem_offset=B.elem_offset)
        x = T.Broadcast(T.reinterpret("int32", A[T.Ramp(0, 1, 4)]), 16)
        y = rows[T.Ramp(0, 1, 64)]
        total = C[T.Ramp(0, 1, 16)]
)";

constexpr std::string_view kDotVnni = R"(
        C[T.Ramp(0, 1, 16)] = T.call_llvm_pure_intrin(
            "int32x16", "llvm.x86.avx512.vpdpbusd.512", total, T.reinterpret("int8x64", x), y)
)";

/// `pmaddubsw` would saturate, so even and odd bytes are widened and multiplied apart.
constexpr std::string_view kDotAvx512 = R"(
        u = T.reinterpret("uint16x32", x)
        s = T.reinterpret("int16x32", y)
        even = T.call_llvm_pure_intrin("int32x16", "llvm.x86.avx512.pmaddw.d.512",
                                       T.reinterpret("int16x32", u & 255), (s << 8) >> 8)
        odd = T.call_llvm_pure_intrin("int32x16", "llvm.x86.avx512.pmaddw.d.512",
                                      T.reinterpret("int16x32", u >> 8), s >> 8)
        C[T.Ramp(0, 1, 16)] = total + even + odd
)";

struct Registry {
  Registry() {
    const auto dot = [](std::string_view first, std::string_view second = "") {
      return parse_function(std::string(kDotSignature).append(first).append(second), "<x86>");
    };
    by_name["dot_16x4_vnni"] = {dot(kDotLoops), dot(kDotOperands, kDotVnni)};
    by_name["dot_16x4_avx512"] = {dot(kDotLoops), dot(kDotOperands, kDotAvx512)};
  }

  std::mutex mutex;
  std::map<std::string, TensorIntrin> by_name;
  /// Those that are parsed when they are first asked for.
  std::map<std::string, std::function<TensorIntrin()>> makers = cuda_intrinsics();

  bool has(const std::string& name) const {
    return by_name.contains(name) || makers.contains(name);
  }
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void register_intrinsic(const std::string& name, TensorIntrin intrinsic, bool overrides) {
  const auto& [desc, impl] = intrinsic;
  if (desc->params.size() != impl->params.size()) {
    fail(ErrorKind::kArgument, "`{}` is described with {} parameters but implemented with {}", name,
         desc->params.size(), impl->params.size());
  }
  for (size_t i = 0; i < desc->params.size(); ++i) {
    const Buffer& described = desc->params[i].buffer;
    const Buffer& implemented = impl->params[i].buffer;
    if (!described || !implemented || described->dtype != implemented->dtype ||
        described->shape.size() != implemented->shape.size()) {
      fail(ErrorKind::kArgument,
           "parameter {} of `{}` must be a buffer of one type and rank in both functions", i, name);
    }
  }
  const std::scoped_lock lock(registry().mutex);
  if (!overrides && registry().has(name))
    fail(ErrorKind::kArgument, "the intrinsic `{}` is already registered", name);
  registry().by_name[name] = std::move(intrinsic);
}

std::optional<TensorIntrin> find_intrinsic(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  Registry& all = registry();
  if (!all.has(name)) return std::nullopt;
  if (!all.by_name.contains(name)) all.by_name.emplace(name, all.makers.at(name)());
  return all.by_name.at(name);
}

bool has_intrinsic(const std::string& name) {
  const std::scoped_lock lock(registry().mutex);
  return registry().has(name);
}

}  // namespace tilewright
