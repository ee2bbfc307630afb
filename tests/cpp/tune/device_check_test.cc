// The check of candidates for a GPU. It runs on a device if there is one, else on the simulator.
#include <cstdlib>

#include <gmock/gmock.h>

#include "tilewright/runtime/cuda/device.h"
#include "tilewright/script/parse.h"
#include "tilewright/tune/compile.h"
#include "tilewright/tune/measure.h"

namespace tilewright {
namespace {

TEST(DeviceCheck, NamesEachFaultAndRecovers) {
  if (runtime::cuda::device_count() == 0) setenv("TILEWRIGHT_CUDA", "simulate", 1);
  const Module module = parse_module(R"(
@T.prim_func
def main(by: T.float32, W: T.Buffer((100,), "float32"), A: T.Buffer((100,), "float32"),
         B: T.Buffer((100,), "float32")):
    for i in T.thread_binding(100, "threadIdx.x"):
        B[i] = A[i] * by + W[i]
)");
  const runtime::NamedArrays constants{{"W", runtime::Array(kFloat32, {100})}};
  const runtime::Image right =
      compile(module, {.target = Target::parse("cuda"), .constants = constants})
          .executable()
          .image();
  // It replaces the kernel with one that is right but for a last statement.
  const auto planted = [&](const char* fault) {
    runtime::Image image = right;
    const size_t start = image.device.source.find("extern \"C\" __global__");
    const std::string heading =
        image.device.source.substr(start, image.device.source.find('{', start) - start);
    image.device.source = fmt::format(
        "{} {{ int i = threadIdx.x; if (i < 99) B[i] = A[i] * by + W[i]; else {{ {}; }} }}",
        heading, fault);
    runtime::cuda::precompile(image.device);
    return image;
  };

  Measurer measurer({.module = module, .entry = "main", .constants = constants});
  const auto verdict = [&](const runtime::Image& image) {
    const std::optional<Failure> failure = measurer.check(image);
    return failure ? std::string(spelling(failure->reason)) + ": " + failure->detail : "";
  };
  for (const auto& [fault, expected] : std::vector<std::pair<const char*, const char*>>{
           {"", "wrong value: `B[99]` was not written"},
           {"B[i] = A[i] * by + 0.01f", "wrong value: `B[99]` is"},
           {"B[i] = B[i + 1] = A[i] * by", "out of bounds: it wrote past the end of `B`"},
           {"B[i] = A[i] * by; const_cast<float*>(A)[i] = 5", "the input `A` was changed"},
           {"B[1LL << 40] = 0", runtime::cuda::is_simulated() ? "error" : "crash"},
       }) {
    EXPECT_THAT(verdict(planted(fault)), testing::HasSubstr(expected));
    EXPECT_EQ(verdict(right), "") << "after " << fault;
  }
}

}  // namespace
}  // namespace tilewright
