// The interpreter plays the candidate here, running programs that are right or have a planted
// fault.
#include "tilewright/tune/check.h"

#include <cmath>
#include <cstring>

#include <gmock/gmock.h>

#include "tilewright/ir/estimate.h"
#include "tilewright/ir/interface.h"
#include "tilewright/script/parse.h"

namespace tilewright {
namespace {

using runtime::Array;
using testing::HasSubstr;

PrimFunc function(const std::string& parameters, const std::string& body) {
  return parse_function("@T.prim_func\ndef main(" + parameters + "):" + body + "\n");
}

Checker checker_of(const PrimFunc& func, uint64_t seed = 0) {
  return Checker({.module = module_of(func), .entry = "main", .seed = seed});
}

/// What the checker says once `run` has worked on its data: nothing, if all is well.
std::string verdict(Checker& checker, const std::function<void(std::vector<Array>&)>& run) {
  std::vector<Array> arrays;
  std::vector<const std::byte*> after;
  for (size_t i = 0; const runtime::Layout& layout : checker.layouts()) {
    arrays.push_back(Array::copy_of(layout.tensor_at(checker.initial()[i++].data())));
    after.push_back(arrays.back().data());
  }
  run(arrays);
  return checker.judge(after).value_or("");
}

std::string verdict(const PrimFunc& reference, const PrimFunc& candidate, uint64_t seed = 0) {
  Checker checker = checker_of(reference, seed);
  return verdict(checker, [&](const std::vector<Array>& arrays) {
    interpret(candidate, std::vector<runtime::Argument>(arrays.begin(), arrays.end()));
  });
}

/// Sums `term` over `k` below `stop`, in `lanes` interleaved partial sums.
PrimFunc long_sum(const char* dtype, int length, const char* term, int lanes, int stop) {
  return function(
      fmt::format("A: T.Buffer((2, {0}), '{1}'), S: T.Buffer((2,), '{1}')", length, dtype),
      fmt::format(R"(
    P = T.alloc_buffer((2, {0}), '{1}')
    for i in range(2):
        for l in range({0}):
            P[i, l] = 0
        for k in range({2}):
            P[i, k % {0}] += {3}
        S[i] = 0
        for l in range({0}):
            S[i] += P[i, l])",
                  lanes, dtype, stop, term));
}

TEST(Check, AcceptsTheTruncationOfMatrixInstructionsButNoDroppedTile) {
  constexpr int kLength = 65536;
  Checker checker =
      checker_of(function("A: T.Buffer((65536,), 'float16'), S: T.Buffer((1,), 'float32')", R"(
    S[0] = 0
    for k in range(65536):
        S[0] += T.Cast('float32', A[k]) * T.Cast('float32', A[k]))"));
  const auto summing = [&](int stop) {
    return verdict(checker, [&](const std::vector<Array>& arrays) {
      float sum = 0;
      for (int k = 0; k < stop; k += 4) {
        double exact = sum;
        for (const uint16_t bits : arrays[0].elements<uint16_t>().subspan(k, 4))
          exact += from_half_bits(bits, kFloat16) * from_half_bits(bits, kFloat16);
        sum = static_cast<float>(exact);
        if (sum > exact) sum = std::nextafter(sum, 0.0F);
      }
      arrays[1].elements<float>()[0] = sum;
    });
  };
  EXPECT_EQ(summing(kLength), "");
  EXPECT_THAT(summing(kLength - 64), HasSubstr("not within"));
}

TEST(Check, AcceptsAnyOrderOfALongSumButNoDroppedTile) {
  struct Case {
    const char* dtype;
    int length;
    const char* term;
    int dropped;
  };
  for (const auto& [dtype, length, term, dropped] :
       {Case{"float32", 65536, "A[i, k]", 4}, Case{"float32", 65536, "A[i, k] * A[i, k]", 16},
        Case{"float64", 4096, "T.exp(A[i, k])", 1}, Case{"float16", 256, "A[i, k] * A[i, k]", 16},
        Case{"int32", 4096, "A[i, k] * A[i, k]", 1}}) {
    SCOPED_TRACE(std::string(dtype) + " " + term);
    const PrimFunc reference = long_sum(dtype, length, term, 1, length);
    for (const int lanes : {2, 64}) {
      EXPECT_EQ(verdict(reference, long_sum(dtype, length, term, lanes, length), lanes), "");
    }
    EXPECT_THAT(verdict(reference, long_sum(dtype, length, term, 16, length - dropped)),
                HasSubstr("`S["));
  }
}

TEST(Check, AllowsForASumThatStalls) {
  const char* term = "A[i, k] * A[i, k]";
  const PrimFunc reference = long_sum("bfloat16", 4096, term, 1, 4096);
  EXPECT_EQ(verdict(reference, reference), "");
  EXPECT_EQ(verdict(reference, long_sum("bfloat16", 4096, term, 16, 4096)), "");
}

PrimFunc elementwise(const std::string& statement, int stop = 100) {
  return function("A: T.Buffer((100,)), B: T.Buffer((100,))",
                  fmt::format("\n    for i in range({}):\n        {}", stop, statement));
}

TEST(Check, FindsPlantedFaults) {
  const PrimFunc relu = elementwise("B[i] = T.max(A[i], 0.0)");
  EXPECT_EQ(verdict(relu, relu), "");
  EXPECT_THAT(verdict(relu, elementwise("B[i] = A[i]")), HasSubstr("not within"));
  EXPECT_EQ(verdict(relu, elementwise("B[i] = T.max(A[i], 0.0)", 99)), "`B[99]` was not written");
  EXPECT_NE(verdict(relu, elementwise("B[i] += T.max(A[i], 0.0)")), "");
  EXPECT_EQ(verdict(relu, elementwise("A[i] = 0.0")), "the input `A` was changed");

  const PrimFunc tanh = elementwise("B[i] = T.tanh(A[i])");
  EXPECT_NE(verdict(tanh, elementwise("B[i] = T.tanh(A[i]) * 1.00001")), "");
}

TEST(Check, KnowsInPlaceAndPartialOutputs) {
  const PrimFunc accumulate = elementwise("B[i] += A[i]");
  EXPECT_EQ(verdict(accumulate, accumulate), "");
  EXPECT_THAT(verdict(accumulate, elementwise("B[i] = A[i]")), HasSubstr("not within"));

  const PrimFunc half = elementwise("B[i] = A[i]", 50);
  EXPECT_EQ(verdict(half, half), "");
  EXPECT_EQ(verdict(half, elementwise("B[i] = A[i]", 51)),
            "`B[50]` was written, and should not be");
}

TEST(Check, FollowsValuesThatAreOverwrittenOrCarried) {
  const auto scan = [](const char* last) {
    return function("A: T.Buffer((50,)), B: T.Buffer((50,))", fmt::format(R"(
    S = T.alloc_buffer((50,))
    for i in range(50):
        S[i] = A[i]
    for i in range(1, 50):
        S[i] = S[i - 1] + S[i]
    for i in range(50):
        B[i] = S[49 - i]
    {})",
                                                                          last));
  };
  for (const char* last : {"B[3] = 1.0", "S[0] = 1.0"})
    EXPECT_EQ(verdict(scan(last), scan(last)), "");
  EXPECT_THAT(verdict(scan("B[3] = 1.0"), scan("S[0] = 1.0")), HasSubstr("`B[3]`"));
}

TEST(Check, ExcusesOnlyTiesInIntegerOutputs) {
  const auto compare = [](const char* condition) {
    return function("A: T.Buffer((3, 200)), B: T.Buffer((200,), 'int8')", fmt::format(R"(
    for i in range(200):
        B[i] = T.Select({}, 1, 0))",
                                                                                      condition));
  };
  // Which side of this is greater depends on rounding alone.
  EXPECT_EQ(verdict(compare("A[0, i] + A[1, i] + A[2, i] < A[0, i] + (A[1, i] + A[2, i])"),
                    compare("A[0, i] + (A[1, i] + A[2, i]) < A[0, i] + A[1, i] + A[2, i]")),
            "");
  EXPECT_NE(verdict(compare("A[0, i] + A[1, i] < A[2, i]"), compare("A[0, i] < A[2, i]")), "");
}

TEST(Check, FindsOneUnwrittenElementAmongMillions) {
  Checker checker = checker_of(function("A: T.Buffer((2048, 1024)), B: T.Buffer((2048, 1024))", R"(
    for i, j in T.grid(2048, 1024):
        B[i, j] = A[i, j])"));
  const auto copy_but = [](int64_t skipped) {
    return [skipped](std::vector<Array>& arrays) {
      const float poison = arrays[1].elements<float>()[0];
      std::memcpy(arrays[1].data(), arrays[0].data(), arrays[0].bytes());
      if (skipped >= 0) arrays[1].elements<float>()[skipped] = poison;
    };
  };
  EXPECT_EQ(verdict(checker, copy_but(-1)), "");
  EXPECT_EQ(verdict(checker, copy_but(777 * 1024 + 333)), "`B[777, 333]` was not written");
}

TEST(Check, AsksForInputsThatIndex) {
  const PrimFunc gather =
      function("A: T.Buffer((4,)), J: T.Buffer((9,), 'int32'), B: T.Buffer((9,))", R"(
    for i in range(9):
        B[i] = A[J[i]])");
  EXPECT_THAT([&] { checker_of(gather); },
              testing::ThrowsMessage<Error>(HasSubstr("give `inputs`")));
  Checker checker(
      {.module = module_of(gather), .entry = "main", .inputs = {{"J", Array(kInt32, {9})}}});
  const auto fill = [](std::vector<Array>& arrays) {
    std::ranges::fill(arrays[2].elements<float>(), arrays[0].elements<float>()[0]);
  };
  EXPECT_EQ(verdict(checker, fill), "");
}

TEST(Estimator, EvaluatesOnlyWhatAnOutputNeeds) {
  const PrimFunc blur = function("A: T.Buffer((1000, 1000)), B: T.Buffer((1000, 1000))", R"(
    P = T.alloc_buffer((1000, 1002))
    S = T.alloc_buffer((1000, 1000))
    for i, j in T.grid(1000, 1002):
        P[i, j] = T.if_then_else(1 <= j and j < 1001, A[i, j - 1], T.float32(0))
    for k, i, j in T.grid(3, 1000, 1000):
        with T.block("S"):
            vk, vi, vj = T.axis.remap("RSS", [k, i, j])
            with T.init():
                S[vi, vj] = 0.0
            S[vi, vj] += P[vi, vj + vk]
    for i, j in T.grid(1000, 1000):
        B[i, j] = S[i, j] / 3.0)");
  const Array a(kFloat32, {1000, 1000});
  const Array b(kFloat32, {1000, 1000});
  std::ranges::fill(a.elements<float>(), 1.0F);
  Estimator estimator(module_of(blur), "main", std::vector<runtime::Argument>{a, b});
  EXPECT_EQ(estimator.element(1, 5500).exact, 1.0);
  EXPECT_EQ(estimator.element(1, 5999).exact, 2.0 / 3);
  EXPECT_LT(estimator.steps(), 50);
}

}  // namespace
}  // namespace tilewright
