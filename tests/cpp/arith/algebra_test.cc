// The index algebra against enumeration.
#include <map>

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "tilewright/arith/iterators.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/widen.h"
#include "tilewright/script/print.h"

namespace tilewright::arith {
namespace {

int64_t pick(int64_t lo, int64_t hi) { return *rc::gen::resize(100, rc::gen::inRange(lo, hi + 1)); }
int64_t pick(const std::vector<int64_t>& values) { return *rc::gen::elementOf(values); }

int64_t evaluate(const Expr& index, const VarMap& point) {
  return as_int(substitute(widen_index(index), point)).value();
}

/// A few variables, whose ranges may be negative and may depend on one another, under a guard.
struct Space {
  Space() {
    for (const char* name : {"i", "j", "k"}) {
      const Var var(name, pick(0, 5) == 0 ? kInt64 : kInt32);
      Range range{integer(pick({0, 0, 0, -3, 2})), integer(pick({1, 2, 3, 4, 4, 6, 8}))};
      if (!iterators.empty() && pick(0, 5) == 0) range.extent = iterators[0].var + pick(0, 3);
      if (!iterators.empty() && pick(0, 7) == 0) range.min = iterators[0].var;
      iterators.push_back({var, range});
      analyzer.bind(var, range);
    }
    guard = pick(0, 1) == 0 ? boolean(true) : condition(2);
    analyzer.assume(guard);
    enumerate(0, {});
  }

  Expr index(int depth) const {
    if (depth == 0) return pick(0, 4) == 0 ? integer(pick(-9, 9)) : Expr(iterators[pick(0, 2)].var);
    const Expr a = index(depth - 1);
    const int64_t radix = pick({2, 2, 3, 4, 4, 6, 8, 12, -2, -3});
    switch (pick(0, 11)) {
      case 0:
      case 1:
      case 2: return a * radix + index(static_cast<int>(pick(0, depth - 1)));
      case 3: return a - index(depth - 1);
      case 4:
      case 5: return floordiv(a, radix);
      case 6:
      case 7: return floormod(a, radix);
      case 8: return floormod(floordiv(a, radix), pick(1, 9)) * radix + floormod(a, radix);
      case 9: return select(condition(depth - 1), a, index(0));
      default:
        return binary(static_cast<BinaryOp>(pick(0, static_cast<int>(BinaryOp::kBitXor))), a,
                      index(1));
    }
  }

  Expr condition(int depth) const {
    const auto op = static_cast<BinaryOp>(
        pick(static_cast<int>(BinaryOp::kEq), static_cast<int>(BinaryOp::kOr)));
    if (!is_logical(op)) return binary(op, index(depth), index(0));
    const Expr both = binary(op, condition(depth), le(index(depth), index(0)));
    return pick(0, 3) == 0 ? logical_not(both) : both;
  }

  void enumerate(size_t axis, VarMap point) {
    if (axis == iterators.size()) {
      if (evaluate(guard, point) != 0) points.push_back(point);
      return;
    }
    const auto& [var, range] = iterators[axis];
    const int64_t first = evaluate(range.min, point);
    for (int64_t step = 0; step < evaluate(range.extent, point); ++step) {
      point[var] = integer(first + step);
      enumerate(axis + 1, point);
    }
  }

  std::string describe(const Expr& expr) const {
    std::string text = to_script(expr) + " where " + to_script(guard);
    for (const auto& [var, range] : iterators) {
      text +=
          ", " + var.name() + " from " + to_script(range.min) + " for " + to_script(range.extent);
    }
    return text;
  }

  Analyzer analyzer;
  std::vector<Iterator> iterators;
  Expr guard;
  std::vector<VarMap> points;
};

/// Checks a property of `rounds` random spaces in each of RapidCheck's cases.
template <class Property>
bool holds(const Property& property) {
  constexpr int kRounds = 10;
  bool all = true;
  for (int round = 0; round < kRounds && all; ++round) {
    all = rc::check([&] {
      for (int skip = 0; skip < round; ++skip) pick(0, 1);
      Space space;
      property(space);
    });
  }
  return all;
}

TEST(Algebra, SimplifyKeepsValuesAndBoundsHoldThem) {
  EXPECT_TRUE(holds([](Space& space) {
    const Expr original =
        pick(0, 2) == 0 ? space.condition(2) : space.index(static_cast<int>(pick(1, 4)));
    const Expr simple = space.analyzer.simplify(original);
    const Interval range = space.analyzer.bounds(original);
    RC_LOG() << space.describe(original) << " became " << to_script(simple);
    for (const VarMap& point : space.points) {
      const int64_t value = evaluate(original, point);
      RC_ASSERT(evaluate(simple, point) == value);
      RC_ASSERT(range.lo <= value && value <= range.hi);
    }
  }));
}

TEST(Algebra, RelaxedRangesHoldEveryValue) {
  EXPECT_TRUE(holds([](Space& space) {
    const Expr index = space.index(3);
    const std::vector inner(space.iterators.begin() + 1, space.iterators.end());
    const std::optional<Range> range = relax(space.analyzer, {index, integer(1)}, inner);
    if (!range) return;
    RC_LOG() << space.describe(index) << " from " << to_script(range->min) << " for "
             << to_script(range->extent);
    for (const VarMap& point : space.points) {
      const VarMap outer{{space.iterators[0].var, point.at(space.iterators[0].var)}};
      const int64_t offset = evaluate(index, point) - evaluate(range->min, outer);
      RC_ASSERT(offset >= 0 && offset < evaluate(range->extent, outer));
    }
  }));
}

TEST(Algebra, DeterminedVariablesNeverCollide) {
  int determined = 0;
  EXPECT_TRUE(holds([&](Space& space) {
    const std::vector indices{space.index(2), space.index(1)};
    const Var var = space.iterators[pick(0, 2)].var;
    if (!determines(space.analyzer, indices, space.iterators, {var})) return;
    ++determined;
    RC_LOG() << space.describe(indices[0]) << " and " << to_script(indices[1]);
    std::map<std::pair<int64_t, int64_t>, int64_t> owners;
    for (const VarMap& point : space.points) {
      const std::pair element(evaluate(indices[0], point), evaluate(indices[1], point));
      RC_ASSERT(owners.emplace(element, evaluate(var, point)).first->second ==
                evaluate(var, point));
    }
  }));
  EXPECT_GT(determined, 100);
}

class Known : public testing::Test {
 protected:
  Var bound(const char* name, const Expr& extent, int64_t min = 0) {
    Var var(name);
    iterators.push_back({var, {integer(min), extent}});
    analyzer.bind(var, iterators.back().range);
    return var;
  }
  Var bound(const char* name, int64_t extent, int64_t min = 0) {
    return bound(name, integer(extent), min);
  }
  Var symbol(const char* name) {
    Var var(name);
    analyzer.bind(var, range(integer(max_symbol_value(kInt32))));
    return var;
  }
  std::string simplified(const Expr& expr, Position position = Position::kIndex) {
    return to_script(analyzer.simplify(expr, position));
  }

  Analyzer analyzer;
  std::vector<Iterator> iterators;
};

TEST_F(Known, SplitUndoesFuse) {
  const Var f = bound("f", 60);
  EXPECT_EQ(simplified(floordiv(f, 20) * 20 + floormod(floordiv(f, 5), 4) * 5 + floormod(f, 5)),
            "f");
  const Var i = bound("i", 10);
  const Var j = bound("j", 6);
  EXPECT_EQ(simplified(floordiv(i * 6 + j, 12)), "i // 2");
  EXPECT_EQ(simplified(floordiv(i * 6 + j, 4) * 4 + floormod(i * 6 + j, 4)), "i * 6 + j");
  EXPECT_EQ(simplified(le(3, floordiv(f, 3))), "9 <= f");
}

TEST_F(Known, StridedRemainderKeepsItsWholeRange) {
  const Interval range = analyzer.bounds(floormod(bound("n", 100) * 320 + 255, 256));
  EXPECT_EQ(range.lo, 63);
  EXPECT_EQ(range.hi, 255);
}

TEST_F(Known, LowDigitIsDroppedOnlyIfItCannotTipTheComparison) {
  const Var x = bound("x", 10);
  EXPECT_EQ(simplified(lt(x * 2 + bound("y", 2), 8)), "x < 4");
  EXPECT_EQ(simplified(lt(x * 2 + bound("y", 3, -1), 8)), "x * 2 + y < 8");
}

TEST_F(Known, ValuesThatMayWrapAreLeftAlone) {
  const Var x("x");
  EXPECT_EQ(simplified(floordiv(x * 4, 4)), "x");
  EXPECT_EQ(simplified(floordiv(x * 4, 4), Position::kValue), "x * 4 // 4");
  EXPECT_EQ(analyzer.check(lt(x, x + 1), Position::kValue), Truth::kUnknown);
  const Var narrow("narrow", kInt8);
  EXPECT_TRUE(identical(analyzer.simplify(floordiv(narrow + 4, 5)), floordiv(narrow + 4, 5)));
}

TEST_F(Known, HugeCoefficientsGiveUnknown) {
  const Expr huge = bound("i", 10) * (int64_t{1} << 40) * (int64_t{1} << 40);
  EXPECT_EQ(analyzer.check(lt(huge, 5)), Truth::kUnknown);
}

TEST_F(Known, SymbolicSplitStaysInRange) {
  const Var n = symbol("n");
  const Var outer = bound("outer", floordiv(n + 15, 16));
  const Var inner = bound("inner", 16);
  EXPECT_EQ(analyzer.check(lt(outer * 16, n)), Truth::kProved);
  EXPECT_EQ(analyzer.check(lt(outer * 16 + inner, n)), Truth::kUnknown);
  EXPECT_EQ(analyzer.check(ge(outer * 16 + inner, n + 15)), Truth::kDisproved);
}

TEST_F(Known, SymbolicFuseIsInjective) {
  const Var n = symbol("n");
  const Var m = symbol("m");
  const Var f = bound("f", n * m);
  EXPECT_TRUE(analyzer.proves(lt(floordiv(f, m), n)));
  EXPECT_TRUE(determines(analyzer, {floordiv(f, m), floormod(f, m)}, iterators, {f}));
  EXPECT_FALSE(determines(analyzer, {floordiv(f, m)}, iterators, {f}));
}

TEST_F(Known, NestedUnevenSplitIsInjectiveOnlyUnderItsGuard) {
  const Var a = bound("a", 13);
  const Var b = bound("b", 3);
  const Var c = bound("c", 4);
  EXPECT_FALSE(determines(analyzer, {a * 10 + b * 4 + c}, iterators, {a}));
  analyzer.assume(lt(b * 4 + c, 10));
  EXPECT_TRUE(determines(analyzer, {a * 10 + b * 4 + c}, iterators, {a, b, c}));
}

}  // namespace
}  // namespace tilewright::arith
