#include "tilewright/ir/equal.h"

#include <cmath>

#include <gtest/gtest.h>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"

namespace tilewright {
namespace {

Stmt fill(const char* name, bool by_outer, double value = 0) {
  const Buffer buffer = make_buffer(name, kFloat32, {integer(4)});
  const Var i(name);
  const Var j(name);
  const Stmt write = store(buffer, {by_outer ? i : j}, float_constant(kFloat32, value));
  return Allocate{buffer, loop(i, integer(4), loop(j, integer(4), write))};
}

TEST(Equal, NamesDoNotMatter) {
  EXPECT_TRUE(structural_equal(fill("a", true), fill("b", true)));
  EXPECT_EQ(structural_hash(fill("a", true)), structural_hash(fill("b", true)));
  const Stmt original = fill("a", true);
  EXPECT_TRUE(structural_equal(original, clone(original)));
}

TEST(Equal, WhichVariableIsUsedMatters) {
  EXPECT_EQ(first_difference(fill("a", true), fill("a", false)),
            "<root>.body.body.body.indices[0]");
  EXPECT_NE(structural_hash(fill("a", true)), structural_hash(fill("a", false)));
}

TEST(Equal, FloatsCompareByTheirBits) {
  EXPECT_FALSE(structural_equal(fill("a", true, 0.0), fill("a", true, -0.0)));
  EXPECT_TRUE(structural_equal(fill("a", true, NAN), fill("a", true, NAN)));
}

TEST(Equal, IdenticalNeedsTheSameVariables) {
  const Var x("x");
  EXPECT_TRUE(identical(x + 1, x + 1));
  EXPECT_FALSE(identical(x + 1, Var("x") + 1));
}

TEST(Mutator, KeepsWhatDoesNotChange) {
  const Stmt original = fill("a", true);
  EXPECT_TRUE(substitute(original, {{Var("other"), integer(1)}}).is(original));
}

}  // namespace
}  // namespace tilewright
