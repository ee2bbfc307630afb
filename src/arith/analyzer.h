// Simplifies indices, bounds them and proves facts about them.
#pragma once

#include <memory>
#include <optional>

#include "tilewright/arith/sum.h"
#include "tilewright/ir/ir.h"

namespace tilewright::arith {

enum class Truth : uint8_t { kProved, kDisproved, kUnknown };

/// Whether int32 arithmetic is exact, as in an index, or wraps, as in a value or an `if`.
enum class Position : uint8_t { kIndex, kValue };

/// Holds what is known at one place in a program. Every answer is sound: it holds for all values
/// that the known ranges and facts allow. Nothing that reads memory is ever taken as a fact.
class Analyzer {
 public:
  Analyzer();
  /// Knows that the function's shapes are not negative.
  explicit Analyzer(const PrimFunc& func);
  Analyzer(const Analyzer& other);
  Analyzer& operator=(const Analyzer&) = delete;
  ~Analyzer();

  /// Forgets, when it ends, what was learnt while it lived.
  class [[nodiscard]] Scope {
   public:
    explicit Scope(Analyzer& analyzer);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Analyzer& analyzer_;
    size_t variables_;
    size_t facts_;
  };

  /// Learns a variable's range. Bind outer variables first: sums list them in that order.
  void bind(const Var& var, const Range& range);
  void bind(const For& loop) { bind(loop.var, Range{loop.min, loop.extent}); }
  /// Learns that a condition holds. A null one says nothing.
  void assume(const Expr& condition, Position position = Position::kIndex);
  /// By default a variable whose range is one value is replaced by that value.
  void keep_unit_variables(bool keep);

  /// The canonical form of an expression. Floats are left as they are. The type stays, except that
  /// an int32 index becomes an int64 if its parts need that.
  Expr simplify(const Expr& expr, Position position = Position::kIndex);
  Interval bounds(const Expr& expr, Position position = Position::kIndex);
  /// The one value that an index can have, if that is so.
  std::optional<int64_t> constant(const Expr& index);

  Truth check(const Expr& condition, Position position = Position::kIndex);
  bool proves(const Expr& condition, Position position = Position::kIndex) {
    return check(condition, position) == Truth::kProved;
  }
  bool proves_equal(const Expr& a, const Expr& b);
  /// Whether a value means the same when read as an index, because nothing in it can wrap.
  bool is_exact(const Expr& value);

  /// Converts a scalar integer index to and from its digits.
  Sum sum(const Expr& index);
  Expr expr(const Sum& sum, DType dtype);
  Interval bounds(const Sum& sum);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tilewright::arith
