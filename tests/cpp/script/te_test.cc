#include "tilewright/script/te.h"

#include <gtest/gtest.h>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/script/parse.h"
#include "tilewright/script/print.h"

namespace tilewright {
namespace {

TEST(Te, GivesTheProgramThatOneWouldWrite) {
  const te::Tensor a = te::placeholder({integer(64), integer(32)}, kFloat32, "A");
  const IterVar k = te::reduce_axis(range(integer(32)), "k");
  const te::Tensor b = te::compute({integer(64)}, "B", [&](const std::vector<Expr>& i) {
    return te::sum(load(a, {i[0], k.var}), {k});
  });
  const PrimFunc func = te::create_prim_func({a, b});
  const PrimFunc written = parse_function(R"(
@T.prim_func
def main(A: T.Buffer((64, 32)), B: T.Buffer((64,))):
    T.func_attr({"tirx.noalias": True})
    for i, k in T.grid(64, 32):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0
            B[vi] += A[vi, vk]
)");
  EXPECT_EQ(first_difference(func, written), std::nullopt);
  EXPECT_EQ(first_difference(func, parse_function(to_script(func))), std::nullopt);
}

}  // namespace
}  // namespace tilewright
