// What only C++ callers see. The primitives themselves are tested from Python.
#include "tilewright/schedule/schedule.h"

#include <gmock/gmock.h>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/interpret.h"
#include "tilewright/runtime/array.h"
#include "tilewright/script/parse.h"

namespace tilewright {
namespace {

using ::testing::HasSubstr;

PrimFunc matmul() {
  return parse_function(R"(
@T.prim_func
def matmul(A: T.Buffer((13, 11)), B: T.Buffer((11, 67)), C: T.Buffer((13, 67))):
    for i, j, k in T.grid(13, 67, 11):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += A[vi, vk] * B[vk, vj]
)");
}

std::vector<float> run(const PrimFunc& func) {
  std::vector<runtime::Array> arrays;
  for (const Param& param : func->params) {
    const std::vector<Expr>& shape = param.buffer->shape;
    arrays.emplace_back(kFloat32, std::vector{*as_int(shape[0]), *as_int(shape[1])});
    int next = 0;
    for (float& element : arrays.back().elements<float>())
      element = static_cast<float>(next++ % 23 - 11);
  }
  interpret(func, std::vector<runtime::Argument>(arrays.begin(), arrays.end()));
  const std::span<float> result = arrays.back().elements<float>();
  return {result.begin(), result.end()};
}

TEST(Schedule, TilesAndPacksPrimeExtents) {
  Schedule sch(matmul());
  const BlockRV block = *sch.get_block("C");
  const Loops loops = *sch.get_loops(block);
  const BlockRV tile = *sch.cache_write(block, 0, "local");
  const BlockRV pack = *sch.cache_read(block, 1, "global");
  const IndexMap panels = IndexMap::from(2, [](const std::vector<Expr>& x) {
    return std::vector{floordiv(x[1], 32), x[0], floormod(x[1], 32)};
  });
  *sch.run("transform_layout", block, read_buffer(1), panels, Value(), /*assume_injective=*/true);
  const Loops i = *sch.split(loops[0], {std::nullopt, 6});
  const Loops j = *sch.split(loops[1], {std::nullopt, 2, *sch.sample_categorical({16}, {1})});
  *sch.reorder({j[0], i[0], loops[2], i[1], j[1], j[2]});
  *sch.reverse_compute_at(tile, i[0]);
  *sch.compute_at(pack, j[0]);
  *sch.decompose_reduction(block, loops[2]);
  *sch.parallel(j[0], kExtended);
  *sch.parallel(i[0], kExtended);
  *sch.vectorize(j[2], kExtended);
  EXPECT_EQ(run(sch.func()), run(matmul()));

  Schedule replayed(matmul());
  *replayed.replay(Trace::from_json(sch.trace().json()));
  EXPECT_TRUE(structural_equal(replayed.func(), sch.func()));
}

TEST(Schedule, ARefusalIsAValue) {
  Schedule sch(matmul());
  const Loops loops = *sch.get_loops(*sch.get_block("C"));
  const Result<> result = sch.parallel(loops[2]);
  ASSERT_FALSE(result);
  EXPECT_EQ(result.refusal().primitive(), "parallel");
  EXPECT_EQ(result.refusal().error().span().line(), 4);
  EXPECT_THAT(result.refusal().what(), HasSubstr("loop `k` feeds the axis `vk` of block `C`"));
  EXPECT_THROW(*result, Refusal);
}

TEST(Schedule, AnAttemptIsUndoneWhole) {
  Schedule sch(matmul());
  const PrimFunc before = sch.func();
  const Loops loops = *sch.get_loops(*sch.get_block("C"));
  EXPECT_FALSE(sch.attempt([&] { *sch.vectorize((*sch.split(loops[2], {2, 6}))[1]); }));
  EXPECT_TRUE(sch.func().is(before));
  EXPECT_EQ(sch.trace().steps.size(), 2);
  EXPECT_TRUE(sch.unroll(loops[2]));
}

}  // namespace
}  // namespace tilewright
