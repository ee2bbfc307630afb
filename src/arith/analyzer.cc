// What an analyzer knows, and its public face.
#include "tilewright/arith/analyzer.h"

#include <algorithm>

#include "tilewright/arith/analyzer_impl.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/ir/widen.h"
#include "tilewright/support/integer.h"

namespace tilewright::arith {

void Analyzer::Impl::forget(size_t kept_variables, size_t kept_facts) {
  variables.resize(kept_variables);
  facts.resize(kept_facts);
}

const Analyzer::Impl::Known* Analyzer::Impl::find(const Expr& var) const {
  for (size_t i = variables.size(); i-- > 0;) {
    if (variables[i].var.is(var)) return &variables[i];
  }
  return nullptr;
}

void Analyzer::Impl::bind(const Var& var, const Range& range) {
  if (const auto min = as_int(range.min), extent = as_int(range.extent);
      min && extent > 0 && range.min.dtype() == kInt32 && range.extent.dtype() == kInt32) {
    variables.push_back({var, static_cast<int>(variables.size()), {*min, *min + *extent - 1}});
    return;
  }
  const Sum least = sum(range.min);
  const Sum extent = sum(range.extent);
  const Sum greatest = Sum(least).add(extent).add(-1);
  Known known{var, static_cast<int>(variables.size()), {bounds(least).lo, bounds(greatest).hi}};
  known.interval.hi = std::max(known.interval.lo, known.interval.hi);
  const bool is_stable = !range.min.reads_memory() && !range.extent.reads_memory();
  if (is_stable && !least.is_constant()) known.least = std::make_shared<Sum>(least);
  if (is_stable && !greatest.is_constant()) known.greatest = std::make_shared<Sum>(greatest);
  variables.push_back(std::move(known));
  // The variable has a value only where its range is not empty.
  if (is_stable) assume_not_negative(Sum(extent).add(-1));
}

void Analyzer::Impl::narrow(const Var& var, Interval interval) {
  const Known* old = find(var);
  Known known = old ? *old : Known{var, -1, range_of(var.dtype())};
  interval = intersect(interval, known.interval);
  if (interval.lo > interval.hi) return;
  if (interval.lo == known.interval.lo && interval.hi == known.interval.hi) return;
  known.interval = interval;
  variables.push_back(std::move(known));
}

void Analyzer::Impl::assume_not_negative(const Sum& sum) {
  if (sum.is_constant() || bounds(sum).lo >= 0) return;
  const Sum fact = divide(sum, sum.stride());
  for (const Term& term : fact.terms) {
    const Var var = term.variable();
    const Interval rest = var ? bounds(Sum(fact).add(term, -1)) : Interval{};
    if (!rest.has_hi()) continue;
    narrow(var, term.scale > 0 ? Interval{.lo = ceil_div(-rest.hi, term.scale)}
                               : Interval{.hi = floor_div(rest.hi, -term.scale)});
  }
  if (fact.terms.size() == 1) {
    const Term& term = fact.terms[0];
    if (term.variable()) return;
    if (term.scale > 0 && term.modulus == 0 && term.divisor > 1) {
      assume_not_negative(term.base_sum().add(fact.constant, term.divisor));
    }
    // A positive product of naturals has positive factors.
    const std::vector<Term> factors = factors_of(term);
    if (term.scale > 0 && fact.constant < 0 && factors.size() > 1 &&
        std::ranges::all_of(factors, [&](const Term& factor) { return bounds(factor).lo >= 0; })) {
      for (const Term& factor : factors) assume_not_negative(digit_of(factor).add(-1));
    }
  }
  facts.push_back(fact);
}

void Analyzer::Impl::assume(const Expr& condition, bool truth, Position position) {
  if (const auto* negated = condition.as<Not>()) return assume(negated->a, !truth, position);
  if (const Call* hint = as_call(condition, Op::kLikely))
    return assume(hint->args[0], truth, position);
  const auto* node = condition.as<Binary>();
  if (!node || condition.dtype() != kBool) return;
  if (node->op == (truth ? BinaryOp::kAnd : BinaryOp::kOr)) {
    assume(node->a, truth, position);
    assume(node->b, truth, position);
    return;
  }
  if (!is_comparison(node->op) || !node->a.dtype().is_index() || condition.reads_memory()) return;
  if (position == Position::kValue && !is_exact(condition)) return;
  const auto [op, sum] = relation(truth ? node->op : negation(node->op), node->a, node->b);
  if (op == BinaryOp::kNe) {
    const Interval range = bounds(sum);
    if (range.lo == 0 || range.hi == 0)
      assume_not_negative(scaled(sum, range.lo == 0 ? 1 : -1).add(-1));
    return;
  }
  assume_not_negative(sum);
  if (op == BinaryOp::kEq) assume_not_negative(scaled(sum, -1));
}

namespace {

/// The result of `query`, or `unknown` if its arithmetic leaves 64 bits.
template <class Query, class Result>
Result or_unknown(const Query& query, Result unknown) {
  try {
    return query();
  } catch (const Overflow&) {
    return unknown;
  }
}

}  // namespace

Analyzer::Analyzer() : impl_(std::make_unique<Impl>()) {
  constexpr size_t kUsualDepth = 48;
  impl_->variables.reserve(kUsualDepth);
}

Analyzer::Analyzer(const PrimFunc& func) : Analyzer() {
  // The runtime holds the symbols that it binds from extents to this range.
  VarSet extents;
  for (const Param& param : func->params) {
    if (!param.buffer) continue;
    for (const Expr& extent : param.buffer->shape) {
      if (const Var var = Var::from(extent)) extents.insert(var);
    }
  }
  for (const Var& symbol : symbols_of(func)) {
    const int64_t limit = max_symbol_value(symbol.dtype());
    impl_->variables.push_back(
        {symbol, static_cast<int>(impl_->variables.size()),
         extents.contains(symbol) ? Interval{0, limit} : range_of(symbol.dtype())});
  }
}

Analyzer::Analyzer(const Analyzer& other) : impl_(std::make_unique<Impl>(*other.impl_)) {}
Analyzer::~Analyzer() = default;

Analyzer::Scope::Scope(Analyzer& analyzer)
    : analyzer_(analyzer),
      variables_(analyzer.impl_->variables.size()),
      facts_(analyzer.impl_->facts.size()) {}

Analyzer::Scope::~Scope() { analyzer_.impl_->forget(variables_, facts_); }

void Analyzer::bind(const Var& var, const Range& range) {
  or_unknown([&] { return impl_->bind(var, range), true; }, false);
}

void Analyzer::assume(const Expr& condition, Position position) {
  if (condition) or_unknown([&] { return impl_->assume(condition, true, position), true; }, false);
}

void Analyzer::keep_unit_variables(bool keep) { impl_->keep_unit_variables = keep; }

Expr Analyzer::simplify(const Expr& expr, Position position) {
  return expr ? or_unknown([&] { return impl_->simplify(expr, position); }, expr) : expr;
}

Interval Analyzer::bounds(const Expr& expr, Position position) {
  bool exact = true;
  if (expr.dtype().is_vector() || !expr.dtype().is_index() ||
      (impl_->facts.empty() && expr.node()->depth == 1))
    return impl_->tree_bounds(expr, position, exact);
  if (position == Position::kValue) {
    const Interval interval = impl_->tree_bounds(expr, position, exact);
    if (!exact) return interval;
  }
  return bounds(sum(expr));
}

std::optional<int64_t> Analyzer::constant(const Expr& index) {
  const Interval interval = bounds(index);
  return interval.is_point() ? std::optional(interval.lo) : std::nullopt;
}

Truth Analyzer::check(const Expr& condition, Position position) {
  // A comparison of indices is decided without building its simplest form.
  const auto* test = position == Position::kIndex ? condition.as<Binary>() : nullptr;
  if (test && is_comparison(test->op) && condition.dtype() == kBool && test->a.dtype().is_index() &&
      !condition.has_effects()) {
    if (test->op == BinaryOp::kLt || test->op == BinaryOp::kLe) {
      bool exact = true;
      const Interval a = impl_->tree_bounds(test->a, position, exact);
      const Interval b = impl_->tree_bounds(test->b, position, exact);
      if (a.has_hi() && b.has_lo() && (test->op == BinaryOp::kLt ? a.hi < b.lo : a.hi <= b.lo))
        return Truth::kProved;
    }
    return or_unknown([&] { return impl_->check(impl_->relation(test->op, test->a, test->b)); },
                      Truth::kUnknown);
  }
  const std::optional<int64_t> value = condition ? as_int(simplify(condition, position)) : 1;
  if (!value) return Truth::kUnknown;
  return *value != 0 ? Truth::kProved : Truth::kDisproved;
}

bool Analyzer::proves_equal(const Expr& a, const Expr& b) {
  if (identical(a, b)) return true;
  if (!a.dtype().is_integer() || !b.dtype().is_integer() || a.dtype().is_vector() ||
      b.dtype().is_vector()) {
    return false;
  }
  return or_unknown([&] { return impl_->check(impl_->relation(BinaryOp::kEq, a, b)); },
                    Truth::kUnknown) == Truth::kProved;
}

bool Analyzer::is_exact(const Expr& value) { return impl_->is_exact(value); }

Sum Analyzer::sum(const Expr& index) {
  return or_unknown([&] { return impl_->sum(index); }, Sum{{Term{index}}});
}

Expr Analyzer::expr(const Sum& sum, DType dtype) {
  Sum sorted = sum;
  impl_->sort(sorted);
  return to_expr(sorted, dtype);
}

Interval Analyzer::bounds(const Sum& sum) {
  return or_unknown([&] { return impl_->bounds(sum); }, Interval{});
}

}  // namespace tilewright::arith
