#include "tilewright/arith/iterators.h"

#include <algorithm>

#include "tilewright/arith/analyzer_impl.h"
#include "tilewright/arith/deduce.h"
#include "tilewright/arith/tiling.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"

namespace tilewright::arith {
namespace {

const Iterator* find_iterator(const std::vector<Iterator>& iterators, const Expr& var) {
  const auto found =
      std::ranges::find_if(iterators, [&](const Iterator& it) { return it.var.is(var); });
  return found == iterators.end() ? nullptr : &*found;
}

VarSet vars_of(const std::vector<Iterator>& iterators) {
  VarSet vars;
  for (const Iterator& iterator : iterators) vars.insert(iterator.var);
  return vars;
}

Expr expr_of(Analyzer& analyzer, Term term, int64_t scale) {
  term.scale = scale;
  return analyzer.expr(Sum{{std::move(term)}}, kInt32);
}

class Inverter {
 public:
  Inverter(Analyzer& analyzer, const std::vector<Iterator>& iterators)
      : analyzer_(analyzer), iterators_(iterators), free_(vars_of(iterators)) {}

  VarMap solve(const std::vector<Expr>& indices, const std::vector<Expr>& values) {
    for (size_t i = 0; i < indices.size(); ++i)
      equations_.push_back({analyzer_.sum(indices[i]), values[i]});
    do {
      while (!equations_.empty()) decode(take_easiest_equation());
    } while (open_deepest_base());

    VarMap solution;
    for (const Iterator& iterator : iterators_) {
      const Base* base = find_base(iterator.var);
      const std::optional<int64_t> fixed = analyzer_.constant(iterator.var);
      solution[iterator.var] = fixed  ? constant(iterator.var.dtype(), *fixed)
                               : base ? substitute_ranges(assemble(*base), solution)
                                      : substitute(iterator.range.min, solution);
    }
    return solution;
  }

 private:
  struct Equation {
    Sum sum;
    Expr value;
  };
  /// A digit whose value is known. `end` is where the next digit starts, or 0 if none does.
  struct Piece {
    int64_t start;
    int64_t end;
    Expr contribution;
  };
  struct Base {
    Expr key;
    Sum sum;
    std::vector<Piece> pieces;
    bool is_open = false;
  };

  /// Replaces the markers that stand for the iterators in the ranges of other iterators.
  Expr substitute_ranges(const Expr& expr, const VarMap& solution) const {
    if (markers_.empty()) return expr;
    VarMap values;
    for (const auto& [var, marker] : markers_) {
      if (solution.contains(var)) values[Var::from(marker)] = solution.at(var);
    }
    return substitute(expr, values);
  }

  Expr marked(const Expr& bound) {
    if (bound.as<IntImm>()) return bound;
    for (const Var& var : vars_in(bound)) {
      if (free_.contains(var) && !markers_.contains(var))
        markers_[var] = Var(var.name(), var.dtype());
    }
    return substitute(bound, markers_);
  }

  Base* find_base(const Expr& key) {
    const auto found =
        std::ranges::find_if(bases_, [&](const Base& b) { return identical(b.key, key); });
    return found == bases_.end() ? nullptr : &*found;
  }

  /// The term's digit, if that is settled: it does not vary, or an earlier equation gave it.
  Expr known_digit(const Term& term) {
    if (!uses_any(term.base, free_)) return expr_of(analyzer_, term, 1);
    if (const Base* base = term.is_whole() ? find_base(term.base) : nullptr) {
      for (const Piece& piece : base->pieces) {
        if (piece.start == 1 && piece.end == 0) return piece.contribution;
      }
    }
    const Interval range = analyzer_.bounds(Sum{{term}});
    return range.is_point() ? integer(range.lo / term.scale) : Expr();
  }

  Equation take_easiest_equation() {
    const auto easiest = std::ranges::min_element(equations_, {}, [&](const Equation& equation) {
      if (equation.sum.terms.size() == 1) return std::ptrdiff_t{0};
      return std::ranges::count_if(equation.sum.terms,
                                   [&](const Term& term) { return !known_digit(term); });
    });
    Equation equation = std::move(*easiest);
    equations_.erase(easiest);
    return equation;
  }

  /// The end of the digit's range at which it adds least to the sum.
  Expr origin(const Term& term) {
    if (const Iterator* iterator =
            term.is_whole() ? find_iterator(iterators_, term.base) : nullptr) {
      const auto& [min, extent] = iterator->range;
      return marked(term.scale > 0 ? min : min + extent - 1);
    }
    const Interval range = analyzer_.bounds(Sum{{term}});
    return integer(range.has_lo() ? range.lo / term.scale : 0);
  }

  /// A digit times symbols, as a split with a symbolic inner extent gives.
  struct Strided {
    Term digit;
    Expr stride;
    std::pair<size_t, int64_t> weight;  // More symbols are taken to mean a longer stride.
  };

  std::optional<Strided> as_strided(const Term& term) {
    if (!term.operation || term.scale < 0) return std::nullopt;
    const std::vector<Term> factors = factors_of(term);
    const auto varies = [&](const Term& factor) { return uses_any(factor.base, free_); };
    if (factors.size() < 2 || std::ranges::count_if(factors, varies) != 1) return std::nullopt;
    Expr stride = integer(term.scale);
    for (const Term& factor : factors) {
      if (!varies(factor)) stride = stride * expr_of(analyzer_, factor, 1);
    }
    return Strided{*std::ranges::find_if(factors, varies), stride, {factors.size(), term.scale}};
  }

  void decode(const Equation& equation) {
    Expr rest = equation.value - equation.sum.constant;
    std::vector<std::pair<Term, Expr>> unknown;
    std::vector<Strided> strided;
    for (const Term& term : equation.sum.terms) {
      if (std::optional<Strided> product = as_strided(term)) {
        strided.push_back(*std::move(product));
        continue;
      }
      Expr start = known_digit(term);
      if (!start) start = unknown.emplace_back(term, origin(term)).second;
      rest = rest - start * term.scale;
    }
    std::ranges::stable_sort(strided, std::greater(), &Strided::weight);
    for (const Strided& product : strided) {
      record(product.digit, floordiv(rest, product.stride));
      rest = floormod(rest, product.stride);
    }
    std::ranges::stable_sort(unknown, std::greater(),
                             [](const auto& entry) { return std::abs(entry.first.scale); });
    for (const auto& [term, start] : unknown) {
      const Expr steps = floordiv(rest, std::abs(term.scale));
      rest = floormod(rest, std::abs(term.scale));
      record(term, term.scale > 0 ? start + steps : start - steps);
    }
  }

  void record(const Term& term, const Expr& digit) {
    Base* base = find_base(term.base);
    if (!base) base = &bases_.emplace_back(Base{term.base, term.base_sum()});
    base->pieces.push_back({term.divisor, term.divisor * term.modulus, digit * term.divisor});
  }

  static Expr assemble(const Base& base) {
    std::vector<Piece> pieces = base.pieces;
    std::ranges::stable_sort(
        pieces, {}, [](const Piece& p) { return std::tuple(p.start, p.end != 0, -p.end); });
    Expr value = integer(0);
    int64_t next = 1;
    for (const Piece& piece : pieces) {
      if (next == 0 || piece.start < next) continue;
      value = value + piece.contribution;
      next = piece.end;
    }
    return value;
  }

  /// Turns what is known of the largest compound base into equations on its parts.
  bool open_deepest_base() {
    Base* deepest = nullptr;
    for (Base& base : bases_) {
      if (base.is_open || base.key.as<Variable>()) continue;
      if (!deepest || base.key.node()->depth > deepest->key.node()->depth) deepest = &base;
    }
    if (!deepest) return false;
    deepest->is_open = true;
    const Term first = deepest->sum.terms[0];
    if (!identical(first.base, deepest->key)) {
      equations_.push_back({deepest->sum, assemble(*deepest)});
    } else if (first.operation && first.operation->op == BinaryOp::kFloorDiv) {
      // `a // b` and `a % b` for a symbolic `b`, as a fused loop gives.
      const Binary& parts = *first.base.as<Binary>();
      const Base* remainder = find_base(floormod(parts.a, parts.b));
      const Expr high = assemble(*deepest) * analyzer_.expr(first.operation->b, kInt32);
      equations_.push_back({first.operation->a, remainder ? high + assemble(*remainder) : high});
    }
    return true;
  }

  Analyzer& analyzer_;
  const std::vector<Iterator>& iterators_;
  VarSet free_;
  VarMap markers_;
  std::vector<Equation> equations_;
  std::vector<Base> bases_;
};

/// Finds expressions, free of some iterators, that bound a sum as they vary.
class Relaxer {
 public:
  Relaxer(Analyzer& analyzer, const std::vector<Iterator>& iterators)
      : analyzer_(analyzer), iterators_(iterators), free_(vars_of(iterators)) {}

  /// Null if there is no bound.
  Expr extreme(const Sum& sum, bool upper) {
    Sum fixed{{}, sum.constant};
    Sum boxed;  // Bounded together, so that a guard on all of them counts.
    Expr total = integer(0);
    for (const Term& term : sum.terms) {
      if (!uses_any(term.base, free_)) {
        fixed.terms.push_back(term);
      } else if (has_constant_range(term)) {
        boxed.terms.push_back(term);
      } else {
        const Expr digit = extreme(term, upper == (term.scale > 0));
        if (!digit) return {};
        total = total + digit * term.scale;
      }
    }
    const Expr offset = constant_bound(boxed, upper);
    return offset ? analyzer_.expr(fixed, kInt32) + total + offset : Expr();
  }

 private:
  bool has_constant_range(const Term& term) {
    return !term.base.reads_memory() &&
           std::ranges::all_of(vars_in(term.base), [&](const Var& var) {
             const Iterator* iterator = find_iterator(iterators_, var);
             return iterator && iterator->range.min.as<IntImm>() &&
                    iterator->range.extent.as<IntImm>();
           });
  }

  Expr constant_bound(const Sum& sum, bool upper) {
    const Interval range = analyzer_.bounds(sum);
    if (!(upper ? range.has_hi() : range.has_lo())) return {};
    return integer(upper ? range.hi : range.lo);
  }

  Expr extreme(const Term& term, bool upper) {
    Expr base = extreme_of_base(term, upper);
    if (term.modulus == 0) return base ? floordiv(base, term.divisor) : base;
    const Expr other = extreme_of_base(term, !upper);
    const int64_t period = term.divisor * term.modulus;
    if (base && other && analyzer_.proves_equal(floordiv(base, period), floordiv(other, period))) {
      return floordiv(floormod(base, period), term.divisor);
    }
    return integer(upper ? term.modulus - 1 : 0);
  }

  Expr extreme_of_base(const Term& term, bool upper) {
    if (term.nested) return extreme(*term.nested, upper);
    if (const Iterator* iterator = find_iterator(iterators_, term.base)) {
      const auto& [min, extent] = iterator->range;
      if (min.reads_memory() || extent.reads_memory()) return {};
      return extreme(analyzer_.sum(upper ? min + extent - 1 : min), upper);
    }
    if (term.operation) {
      const auto& [op, a, b] = *term.operation;
      const Interval divisor = analyzer_.bounds(b);
      const bool rises = op == BinaryOp::kMin || op == BinaryOp::kMax ||
                         (op == BinaryOp::kMul && analyzer_.bounds(a).lo >= 0 && divisor.lo >= 0) ||
                         (op == BinaryOp::kFloorDiv && divisor.lo > 0 &&
                          !uses_any(term.base.as<Binary>()->b, free_));
      const Expr x = rises ? extreme(a, upper) : Expr();
      const Expr y = extreme(b, upper);
      // A product's factors are naturals, but their lower bounds need not be.
      const bool keeps_sign =
          op != BinaryOp::kMul || upper ||
          (x && y && analyzer_.bounds(x).lo >= 0 && analyzer_.bounds(y).lo >= 0);
      if (x && y && keeps_sign) return binary(op, x, y);
      if (op == BinaryOp::kFloorMod && divisor.lo > 0 && y) return upper ? y - 1 : integer(0);
    }
    const Sum whole = term.base_sum();
    const Interval limits = range_of(kInt32);
    return analyzer_.bounds(whole).within(limits.lo + 1, limits.hi - 1)
               ? constant_bound(whole, upper)
               : Expr();
  }

  Analyzer& analyzer_;
  const std::vector<Iterator>& iterators_;
  VarSet free_;
};

/// The range of a sum in which the iterators stand alone and have constant ranges.
std::optional<Range> plain_tile(Analyzer& analyzer, const Sum& index,
                                const std::vector<Iterator>& iterators, DType dtype) {
  Sum fixed;
  Sum moving{{}, index.constant};
  for (const Term& term : index.terms) {
    const Iterator* iterator = find_iterator(iterators, term.base);
    const auto is_used = [&](const Iterator& other) { return uses(term.base, other.var); };
    if (iterator ? !iterator->range.min.as<IntImm>() || !iterator->range.extent.as<IntImm>() ||
                       !term.is_whole()
                 : !term.base.as<Variable>() && std::ranges::any_of(iterators, is_used)) {
      return std::nullopt;
    }
    (iterator ? moving : fixed).terms.push_back(term);
  }
  constexpr int64_t kFar = int64_t{1} << 60;
  const Interval span = analyzer.bounds(moving);
  if (!span.within(-kFar, kFar)) return std::nullopt;
  fixed.constant = span.lo;
  return Range{analyzer.expr(fixed, dtype), analyzer.expr(Sum{{}, span.hi - span.lo + 1}, dtype)};
}

}  // namespace

VarMap guess_inverse(Analyzer& analyzer, const std::vector<Expr>& indices,
                     const std::vector<Iterator>& iterators, const std::vector<Expr>& values) {
  return Inverter(analyzer, iterators).solve(indices, values);
}

Inverse::Inverse(Analyzer& analyzer, const std::vector<Expr>& indices,
                 const std::vector<Iterator>& iterators) {
  for (const Expr& index : indices)
    element_.push_back(Var("element", index.dtype() == kInt32 ? kInt32 : kInt64));
  solution_ = guess_inverse(analyzer, indices, iterators, element_);
  const VarSet free = vars_of(iterators);
  std::erase_if(solution_, [&](const auto& entry) {
    return entry.second.reads_memory() || uses_any(entry.second, free);
  });
}

bool Inverse::recovers(Analyzer& analyzer, const Var& var, const std::vector<Expr>& indices) const {
  const auto found = solution_.find(var);
  if (found == solution_.end()) return false;
  VarMap values;
  for (size_t i = 0; i < indices.size(); ++i) values[Var::from(element_[i])] = indices[i];
  return analyzer.proves_equal(substitute(found->second, values), var);
}

bool determines(Analyzer& analyzer, const std::vector<Expr>& indices,
                const std::vector<Iterator>& iterators, const std::vector<Var>& vars) {
  if (are_digits_of(analyzer, indices, iterators, vars)) return true;
  const Inverse inverse(analyzer, indices, iterators);
  return std::ranges::all_of(
             vars, [&](const Var& var) { return inverse.recovers(analyzer, var, indices); }) ||
         deduces(analyzer, indices, iterators, vars);
}

std::optional<Range> relax(Analyzer& analyzer, const Range& index,
                           const std::vector<Iterator>& iterators) {
  const Sum first = analyzer.sum(index.min);
  const DType dtype = index.min.dtype() == kInt64 ? kInt64 : kInt32;
  if (is_int(index.extent, 1)) {
    if (std::optional<Range> tile = plain_tile(analyzer, first, iterators, dtype)) return tile;
  }
  Relaxer relaxer(analyzer, iterators);
  const Expr least = relaxer.extreme(first, false);
  const Expr greatest = relaxer.extreme(
      is_int(index.extent, 1) ? first : analyzer.sum(index.min + index.extent - 1), true);
  if (!least || !greatest) return std::nullopt;
  const auto typed = [&](const Expr& expr) { return analyzer.expr(analyzer.sum(expr), dtype); };
  return Range{typed(least), typed(greatest - least + 1)};
}

Range hull(Analyzer& analyzer, const Range& a, const Range& b) {
  if (identical(a.min, b.min) && identical(a.extent, b.extent)) return a;
  const Expr min = analyzer.simplify(minimum(a.min, b.min));
  return {min, analyzer.simplify(maximum(a.min + a.extent, b.min + b.extent) - min)};
}

}  // namespace tilewright::arith
