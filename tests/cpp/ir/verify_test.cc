#include "tilewright/ir/verify.h"

#include <gmock/gmock.h>

#include "tilewright/ir/build.h"

namespace tilewright {
namespace {

class Verify : public testing::Test {
 protected:
  PrimFunc function(Stmt body) const {
    return PrimFunc({.name = "f", .params = {{Var("a", kHandle), a}}, .body = std::move(body)});
  }
  void expect_refusal(const Stmt& body, const std::string& message) const {
    EXPECT_THAT([&] { verify(function(body)); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
  }
  Stmt clear(const Expr& index) const { return store(a, {index}, zero); }

  const Var n{"n"};
  const Var i{"i"};
  const Buffer a = make_buffer("A", kFloat32, {n});
  const Buffer t = make_buffer("T", kFloat32, {integer(4)});
  const Expr zero = constant(kFloat32, 0);
};

TEST_F(Verify, KnowsTheScopesOfVariables) {
  const Stmt fill = loop(i, n, clear(i));
  EXPECT_NO_THROW(verify(function(fill)));
  expect_refusal(clear(i), "`i` is used but not defined");
  expect_refusal(seq({fill, clear(i)}), "`i` is used outside its scope");
  expect_refusal(seq({fill, fill}), "`i` is defined twice");
  expect_refusal(loop(i, i, no_op()), "`i` is used but not defined");
  expect_refusal(loop(n, integer(2), no_op()), "`n` is defined twice");
}

TEST_F(Verify, KnowsTheScopesOfBuffers) {
  const Stmt use = store(t, {integer(0)}, zero);
  const Stmt allocated = Allocate{t, use};
  EXPECT_NO_THROW(verify(function(allocated)));
  expect_refusal(use, "`T` is used but not defined");
  expect_refusal(seq({allocated, use}), "`T` is used outside its scope");
  expect_refusal(seq({allocated, allocated}), "defined twice");
  expect_refusal(Declare{t, use}, "is used but not defined");
}

TEST_F(Verify, ChecksTypesAndRanks) {
  expect_refusal(Store{a, {integer(0)}, integer(1)}, "the stored value must be float32, not int32");
  expect_refusal(Store{a, {n, n}, zero}, "`A` has 1 dimensions, but 2 indices");
  expect_refusal(Store{a, {zero}, zero}, "an index of `A` must be an integer");
  expect_refusal(If{n, no_op()}, "must be bool, not int32");
  expect_refusal(Evaluate{Expr(kInt32, Binary{BinaryOp::kAdd, n, zero})}, "must be int32");
  expect_refusal(Jump{JumpKind::kBreak}, "must be inside a loop");
}

TEST_F(Verify, ChecksBlocks) {
  const Stmt empty = Block{.name = "b", .body = no_op()};
  expect_refusal(seq({empty, empty}), "the block `b` appears twice");
  expect_refusal(Block{.iters = {{i, range(n)}}, .body = no_op()}, "binding of an axis is missing");
  expect_refusal(Block{.reads = {{a, {}}}, .body = no_op()}, "a region of it has 0");
  expect_refusal(Block{.matches = {{t, {a, {range(integer(3))}}}}, .body = no_op()},
                 "`T` needs an extent of 4 on axis 0 of `A`, not 3");

  const Buffer view = make_buffer("V", kFloat32, {i});
  EXPECT_NO_THROW(
      verify(function(Block{.matches = {{view, whole_region(a)}}, .body = clear(i - 1)})));
}

TEST_F(Verify, PointsToTheSource) {
  const Span span{std::make_shared<Source>(Source{"f.py", "pass\nA[i] = 0"}), 5, 4};
  expect_refusal(store(a, {i}, zero, {}, span), "f.py:2:1: the variable `i`");
}

TEST_F(Verify, ChecksCallsInAModule) {
  const auto calling = [&](const char* name) {
    const Stmt body = Evaluate{Expr(kVoid, Call{.op = Op::kFunction, .name = name})};
    return [this, body] { verify(Module{.functions = {{"f", function(body)}}}); };
  };
  EXPECT_THAT(calling("g"), testing::ThrowsMessage<Error>(testing::HasSubstr("no function `g`")));
  EXPECT_THAT(calling("f"), testing::ThrowsMessage<Error>(testing::HasSubstr("takes 1 arguments")));
}

}  // namespace
}  // namespace tilewright
