// The inside of `Analyzer`. Its members are defined in the files that the comments name.
#pragma once

#include <optional>
#include <vector>

#include "tilewright/arith/analyzer.h"

namespace tilewright::arith {

inline Sum constant_sum(int64_t value) { return Sum().add(value); }
inline Sum difference(Sum a, const Sum& b) { return std::move(a.add(b, -1)); }
inline Sum scaled(const Sum& sum, int64_t factor) { return std::move(Sum().add(sum, factor)); }

/// The term's digit alone, with scale 1.
inline Sum digit_of(Term term) {
  term.scale = 1;
  return {{std::move(term)}};
}

/// The factors of a product, or the digit itself. Each has scale 1.
std::vector<Term> factors_of(const Term& term);

/// An integer comparison, as `sum >= 0`, `sum == 0` or `sum != 0`.
struct Relation {
  BinaryOp op;
  Sum sum;
};

struct Analyzer::Impl {
  struct Known {
    Var var;
    int rank;  // Where it was first bound. Inner variables rank higher.
    Interval interval;
    std::shared_ptr<const Sum> least;  // Only where they are not constants.
    std::shared_ptr<const Sum> greatest;
  };

  std::vector<Known> variables;  // A later entry hides an earlier one for the same variable.
  std::vector<Sum> facts;        // Each is at least 0.
  bool keep_unit_variables = false;

  /// What `Scope` is to users of the analyzer.
  struct Checkpoint {
    explicit Checkpoint(Impl& owner)
        : impl(owner), variables(owner.variables.size()), facts(owner.facts.size()) {}
    Checkpoint(const Checkpoint&) = delete;
    Checkpoint& operator=(const Checkpoint&) = delete;
    ~Checkpoint() { impl.forget(variables, facts); }
    Impl& impl;
    size_t variables;
    size_t facts;
  };

  // analyzer.cc: what is known.
  void forget(size_t kept_variables, size_t kept_facts);
  const Known* find(const Expr& var) const;
  void bind(const Var& var, const Range& range);
  void narrow(const Var& var, Interval interval);
  void assume(const Expr& condition, bool truth, Position position);
  void assume_not_negative(const Sum& sum);

  // canonical.cc: from expressions to sums and back.
  Sum sum(const Expr& index);
  void accumulate(Sum& total, const Expr& index, int64_t factor);
  Sum combine(BinaryOp op, const Sum& a, const Sum& b);
  Sum operation(BinaryOp op, Sum a, Sum b);
  Sum multiply(const Sum& a, const Sum& b);
  Sum divide_by_symbol(BinaryOp op, const Sum& a, const Sum& b);
  void sort(Sum& sum) const;
  int compare(const Expr& a, const Expr& b) const;
  bool precedes(const Term& a, const Term& b) const;

  // digits.cc: division by positive constants.
  struct Split;
  std::optional<Split> split(const Sum& sum, int64_t radix);
  std::optional<Split> split_at_factor(const Sum& sum, int64_t radix);
  /// `sum // radix`, if that needs no new digit.
  std::optional<Sum> exact_quotient(const Sum& sum, int64_t radix);
  Sum divide(const Sum& sum, int64_t divisor);
  Sum modulo(const Sum& sum, int64_t modulus);
  Sum digit(Sum base, int64_t divisor, int64_t modulus);
  bool merge_digits(Sum& sum);

  // prove.cc
  Interval bounds(const Term& term);
  Interval bounds(const Sum& sum, size_t first_fact = 0);
  /// Interval arithmetic on the tree as it stands. Clears `exact` if anything in it may wrap.
  Interval tree_bounds(const Expr& expr, Position position, bool& exact);
  bool is_exact(const Expr& value);
  bool proves_not_negative(const Sum& sum);
  bool fits_int32(const Sum& value);
  bool eliminate(const Sum& sum, int& budget);
  std::vector<Sum> inequalities_on(const Term& term);
  int rank_of(const Term& term) const;

  // simplify.cc
  Relation relation(BinaryOp op, const Expr& a, const Expr& b);
  Truth check(const Relation& relation);
  Expr simplify(const Expr& expr, Position position);
  /// Simplifies the children, and picks the arm of a choice that is decided.
  Expr simplify_parts(const Expr& expr, Position position);
  Expr simplify_condition(const Expr& condition, bool truth, Position position);
};

/// `sum` as an expression of the given type, or in 64 bits if that type cannot hold its parts.
Expr to_expr(const Sum& sum, DType dtype);
/// Whether `to_expr` can give `sum` in 32 bits.
bool is_narrow(const Sum& sum);
BinaryOp negation(BinaryOp comparison);

}  // namespace tilewright::arith
