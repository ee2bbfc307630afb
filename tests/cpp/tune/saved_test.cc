#include "tilewright/tune/saved.h"

#include <gtest/gtest.h>

#include "tilewright/runtime/cache.h"
#include "tilewright/runtime/wire.h"
#include "tilewright/script/parse.h"
#include "tilewright/tune/compile.h"

namespace tilewright {
namespace {

constexpr const char* kDouble = R"(
@T.prim_func
def main(X: T.Buffer(("n",), "float32")):
    for i in range(X.shape[0]):
        X[i] *= 2
)";

float last_of_doubled(const Kernel& kernel, int64_t size) {
  const runtime::Array array(kFloat32, {size});
  array.elements<float>()[size - 1] = 21;
  kernel(array);
  return array.elements<float>()[size - 1];
}

TEST(Saved, KeepsVariantsAndTheProgramThatTheErrorIsMeasuredAgainst) {
  const Kernel kernel = compile(
      parse_module(kDouble), {.database = "", .algebraic = true, .shapes = {{"n", {1, 1 << 22}}}});
  const Kernel loaded = kernel_from_bytes(to_bytes(kernel));
  ASSERT_EQ(loaded.variants().size(), kernel.variants().size());
  EXPECT_EQ(loaded.variants().at(0).text(), kernel.variants().at(0).text());
  EXPECT_TRUE(loaded.reference());
  EXPECT_EQ(last_of_doubled(loaded, 3), 42);
  EXPECT_EQ(last_of_doubled(loaded, 100'001), 42);
}

/// Version 2 added an optional text to the end, and version 3 a list.
TEST(Saved, ReadsEarlierVersions) {
  const std::string bytes = to_bytes(compile(parse_module(kDouble), {.database = ""}));
  const std::string magic = bytes.substr(0, bytes.find('\n') + 1);
  const std::string body = bytes.substr(magic.size() + 2 * sizeof(uint64_t));
  for (const auto& [version, missing] : {std::pair<uint64_t, size_t>{1, 9}, {2, 8}}) {
    const std::string old = body.substr(0, body.size() - missing);
    const std::string heading =
        magic + runtime::encode(std::array{version, runtime::checksum(old)});
    EXPECT_EQ(last_of_doubled(kernel_from_bytes(heading + old), 5), 42);
  }
}

}  // namespace
}  // namespace tilewright
