// Indices as maps from loop variables: their inverses and their ranges.
#pragma once

#include <optional>
#include <vector>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/visit.h"

namespace tilewright::arith {

/// A variable that ranges freely. Its range may use variables that come before it.
struct Iterator {
  Var var;
  Range range;
};

/// Guesses the values of `iterators` at which `indices` equal `values`, by reading each value as a
/// mixed-radix number. An iterator that the indices say nothing about gets its minimum.
///
/// The result is only a candidate. Callers prove what they need of it by substitution, so a poor
/// guess costs a proof and never gives a wrong answer. The iterators must be bound in `analyzer`.
VarMap guess_inverse(Analyzer& analyzer, const std::vector<Expr>& indices,
                     const std::vector<Iterator>& iterators, const std::vector<Expr>& values);

/// One function from elements back to iterations, guessed from an access. If it recovers a variable
/// from several accesses, then they meet in an element only where they agree on that variable.
class Inverse {
 public:
  Inverse(Analyzer& analyzer, const std::vector<Expr>& indices,
          const std::vector<Iterator>& iterators);
  bool recovers(Analyzer& analyzer, const Var& var, const std::vector<Expr>& indices) const;

 private:
  std::vector<Expr> element_;
  VarMap solution_;
};

/// Whether two points at which `indices` are equal must agree on each of `vars`, while all of
/// `iterators` range freely. Guards assumed in `analyzer` count. With every iterator in `vars`,
/// this asks whether the map is injective.
bool determines(Analyzer& analyzer, const std::vector<Expr>& indices,
                const std::vector<Iterator>& iterators, const std::vector<Var>& vars);

/// A range that holds every value that `index` takes as `iterators` vary, and perhaps more. It does
/// not use them. Nothing if no bound is known. The iterators must be bound in `analyzer`.
std::optional<Range> relax(Analyzer& analyzer, const Range& index,
                           const std::vector<Iterator>& iterators);

/// The least range that is known to hold both.
Range hull(Analyzer& analyzer, const Range& a, const Range& b);

}  // namespace tilewright::arith
