#include "tilewright/arith/deduce.h"

#include <algorithm>
#include <utility>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"

namespace tilewright::arith {
namespace {

/// "Known" means equal at the two points.
class Deduction {
 public:
  Deduction(Analyzer& analyzer, const std::vector<Iterator>& iterators) : analyzer_(analyzer) {
    for (const Iterator& iterator : iterators) free_.insert(iterator.var);
  }

  void learn(const Expr& index) {
    if (!index.reads_memory()) sums_.push_back(analyzer_.sum(index));
  }

  /// Returns whether it found anything new.
  bool step() {
    const size_t before = digits_.size();
    for (const Sum& sum : std::exchange(sums_, {})) take_apart(sum);
    bool has_joined = false;
    for (Digit& digit : digits_) has_joined |= join(digit);
    return has_joined || digits_.size() > before;
  }

  bool knows(const Expr& index) { return knows(analyzer_.sum(index)); }

 private:
  struct Digit {
    Term term;
    bool is_joined_below = false;
    bool is_joined_above = false;
  };

  bool knows(const Sum& sum) const {
    return std::ranges::all_of(sum.terms, [&](const Term& term) { return knows(term); });
  }

  bool knows(const Term& term) const {
    if (!uses_any(term.base, free_) || (term.nested && knows(*term.nested))) return true;
    if (term.operation && knows(term.operation->a) && knows(term.operation->b)) return true;
    return std::ranges::any_of(digits_, [&](const Digit& digit) {
      const Term& wide = digit.term;
      const bool reaches =
          wide.modulus == 0 ||
          (term.modulus != 0 && wide.divisor * wide.modulus % (term.divisor * term.modulus) == 0);
      return term.divisor % wide.divisor == 0 && reaches && identical(wide.base, term.base);
    });
  }

  /// Splits off the smallest terms wherever they stay below one step of the others.
  void take_apart(Sum sum) {
    std::erase_if(sum.terms, [&](const Term& term) { return knows(term); });
    std::ranges::stable_sort(sum.terms, {}, [](const Term& term) { return std::abs(term.scale); });
    if (sum.terms.size() == 1) digits_.push_back({sum.terms[0]});
    if (sum.terms.size() <= 1) return;
    for (auto cut = sum.terms.begin() + 1; cut != sum.terms.end(); ++cut) {
      const Sum low{{sum.terms.begin(), cut}};
      const Sum high{{cut, sum.terms.end()}};
      const Interval range = analyzer_.bounds(low);
      constexpr int64_t kFar = int64_t{1} << 60;
      if (!range.within(-kFar, kFar) || range.hi - range.lo >= high.stride()) continue;
      take_apart(low);
      return take_apart(high);
    }
    sums_.push_back(std::move(sum));
  }

  /// Puts a digit together with the known ones on either side of it.
  bool join(Digit& digit) {
    const Term& term = digit.term;
    const size_t before = sums_.size();
    const Expr base = cast(kInt64, term.base);
    const int64_t period = term.divisor * term.modulus;
    if (!digit.is_joined_below && knows(floormod(base, term.divisor))) {
      digit.is_joined_below = true;
      learn(period == 0 ? base : floormod(base, period));
    }
    if (!digit.is_joined_above && period != 0 && knows(floordiv(base, period))) {
      digit.is_joined_above = true;
      learn(floordiv(base, term.divisor));
    }
    // `a // b` and `a % b` give `a`, for a symbolic `b` that is not 0.
    if (!digit.is_joined_above && term.is_whole() && term.operation &&
        term.operation->op == BinaryOp::kFloorDiv) {
      const Binary& parts = *term.base.as<Binary>();
      if (knows(parts.b) && analyzer_.proves(gt(parts.b, 0)) && knows(floormod(parts.a, parts.b))) {
        digit.is_joined_above = true;
        learn(parts.a);
      }
    }
    return sums_.size() > before;
  }

  Analyzer& analyzer_;
  VarSet free_;
  std::vector<Sum> sums_;
  std::vector<Digit> digits_;
};

}  // namespace

bool deduces(Analyzer& analyzer, const std::vector<Expr>& indices,
             const std::vector<Iterator>& iterators, const std::vector<Var>& vars) {
  constexpr int kMaxSteps = 48;
  Deduction deduction(analyzer, iterators);
  for (const Expr& index : indices) deduction.learn(index);
  for (int i = 0; i < kMaxSteps && deduction.step(); ++i) {
    if (std::ranges::all_of(vars, [&](const Var& var) { return deduction.knows(var); }))
      return true;
  }
  return false;
}

}  // namespace tilewright::arith
