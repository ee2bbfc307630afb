#include "tilewright/runtime/loader.h"

#include <bit>
#include <fstream>
#include <sstream>

#include <gmock/gmock.h>

#include "tilewright/support/error.h"

namespace tilewright::runtime {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Loader, RefusesWhatIsNotAnObjectFile) {
  EXPECT_THAT([] { LoadedObject("short"); }, ThrowsMessage<Error>(HasSubstr("cut short")));
  std::ostringstream program;
  program << std::ifstream("/proc/self/exe").rdbuf();
  EXPECT_THAT([&] { LoadedObject{program.str()}; },
              ThrowsMessage<Error>(HasSubstr("not a 64-bit ELF object")));
}

TEST(Loader, NamesAMissingFunction) {
  EXPECT_THAT([] { find_external("no_such_function"); },
              ThrowsMessage<Error>(HasSubstr("`no_such_function`")));
}

TEST(Loader, SuppliesConversionsOfNarrowFloats) {
  const auto to_bfloat16 = reinterpret_cast<float (*)(float)>(find_external("__truncsfbf2"));
  const auto from_float16 = reinterpret_cast<float (*)(float)>(find_external("__extendhfsf2"));
  EXPECT_EQ(std::bit_cast<uint32_t>(to_bfloat16(-1.5F)), 0xbfc0U);
  EXPECT_EQ(from_float16(std::bit_cast<float>(0x1234'3e00U)), 1.5F);
}

}  // namespace
}  // namespace tilewright::runtime
