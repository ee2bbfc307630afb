// The shape of lowered code. Its values are checked by the tests that run kernels.
#include "tilewright/lower/lower.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tilewright/ir/build.h"
#include "tilewright/ir/interface.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/parse.h"

namespace tilewright {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Lowered lower_text(const std::string& body, std::vector<std::string> constants = {}) {
  const PrimFunc func = parse_function(R"(
@T.prim_func
def main(A: T.Buffer((20, 50)), B: T.Buffer((50, 35)), C: T.Buffer((20, 35))):
    S = T.alloc_buffer((50, 35))
)" + body);
  return lower(module_of(func), "main", {256, std::move(constants)});
}

const Stmt& body_of(const Lowered& lowered) { return lowered.module.functions.at("main")->body; }

std::vector<int64_t> sizes_in_memory(const Stmt& stmt) {
  std::vector<int64_t> sizes;
  for_each<Allocate>(stmt, [&](const Allocate& node) {
    if (node.buffer->scope != kRegisterScope) sizes.push_back(*constant_size(node.buffer));
  });
  return sizes;
}

TEST(Lower, EdgeTilesAreSmallerCopiesInRegisters) {
  const Lowered lowered = lower_text(R"(
    for i0, j0, k in T.grid(4, 3, 50):
        for i1 in T.unroll(6):
            for j1 in T.vectorized(16):
                if i0 * 6 + i1 < 20 and j0 * 16 + j1 < 35:
                    C[i0 * 6 + i1, j0 * 16 + j1] += A[i0 * 6 + i1, k] * B[k, j0 * 16 + j1]
)");
  std::vector<size_t> updates;
  for_each<For>(body_of(lowered), [&](const For& loop) {
    if (loop.var.name() != "k") return;
    updates.push_back(statements(loop.body).size());
    for (const Stmt& stmt : statements(loop.body)) {
      ASSERT_TRUE(stmt.as<Store>());
      EXPECT_EQ(stmt.as<Store>()->buffer->scope, kRegisterScope);
    }
  });
  EXPECT_THAT(updates, ElementsAre(6 * 2, 6 * 1, 2 * 2, 2 * 1));
}

TEST(Lower, TemporaryShrinksToOneIteration) {
  const Lowered lowered = lower_text(R"(
    for i in T.parallel(20):
        for j in range(35):
            S[i, j] = B[i, j]
        for j in range(35):
            C[i, j] = S[i, 34 - j]
)");
  EXPECT_THAT(sizes_in_memory(body_of(lowered)), ElementsAre(35));
}

TEST(Lower, LoopThatCarriesAValueKeepsItsTemporaryAndRunsSerially) {
  const Lowered lowered = lower_text(R"(
    for i in T.parallel(20):
        S[i, 0] = B[i, 0]
        C[i, 0] = T.if_then_else(i > 0, S[i - 1, 0], 0.0)
)");
  EXPECT_THAT(sizes_in_memory(body_of(lowered)), ElementsAre(50 * 35));
  for_each<For>(body_of(lowered), [](const For& loop) { EXPECT_EQ(loop.kind, LoopKind::kSerial); });
}

TEST(Lower, OnlyWorkOnConstantsIsPrepared) {
  const std::string text = R"(
    for k, j in T.grid(50, 35):
        S[k, j] = B[k, j] * 2.0
    for i, j in T.grid(20, 35):
        C[i, j] = A[i, j] + S[i, j]
)";
  const Lowered bound = lower_text(text, {"B"});
  ASSERT_EQ(bound.prepared.size(), 1);
  EXPECT_EQ(bound.prepared[0]->name, "S");
  EXPECT_THAT(sizes_in_memory(body_of(bound)), IsEmpty());
  EXPECT_THAT(lower_text(text, {"A"}).prepared, IsEmpty());
}

}  // namespace
}  // namespace tilewright
