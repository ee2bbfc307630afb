// Loops that search for an extreme, as `argmin` does.
#include <algorithm>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/plain_loops.h"

namespace tilewright::schedule {
namespace {

/// What a loop of the form `if term < best: best = term; ...` compares.
struct Search {
  Expr term;
  BinaryOp extreme;  // kMin or kMax.
  bool keeps_first;
};

std::optional<Search> as_search(const For& loop) {
  const auto* branch = loop.body.as<If>();
  const auto* test = branch && !branch->else_case ? branch->condition.as<Binary>() : nullptr;
  if (!test || !is_comparison(test->op) || test->op == BinaryOp::kEq || test->op == BinaryOp::kNe)
    return std::nullopt;
  std::optional<Search> search;
  std::vector<Buffer> written;
  const std::vector<Stmt> writes = statements(branch->then_case);
  for (const Stmt& stmt : writes) {
    const auto* write = stmt.as<Store>();
    const auto moves = [&](const Expr& index) {
      return index.reads_memory() || uses(index, loop.var);
    };
    if (!write || write->predicate || write->value.dtype().is_vector() ||
        std::ranges::any_of(write->indices, moves) ||
        std::ranges::count(written, write->buffer) > 0)
      return std::nullopt;
    written.push_back(write->buffer);
    const Expr best = load(write->buffer, write->indices);
    const bool is_left = identical(test->a, write->value) && identical(test->b, best);
    if (!is_left && !(identical(test->b, write->value) && identical(test->a, best))) continue;
    const bool is_less = test->op == BinaryOp::kLt || test->op == BinaryOp::kLe;
    search = {write->value, is_less == is_left ? BinaryOp::kMin : BinaryOp::kMax,
              test->op == BinaryOp::kLt || test->op == BinaryOp::kGt};
  }
  bool reads_own = false;
  for_each<Load>(branch->then_case, [&](const Load& read) {
    reads_own |= std::ranges::count(written, read.buffer) > 0;
  });
  return reads_own || (search && search->term.dtype().is_bool()) ? std::nullopt : search;
}

}  // namespace

Stmt as_reductions(const For& loop, std::vector<Buffer>& temporaries) {
  const std::optional<Search> search = as_search(loop);
  if (!search) return loop;
  const std::vector<Expr> only{integer(0)};
  const auto reduce = [&](const char* name, BinaryOp op, const Expr& start, const Expr& term) {
    const Buffer total = temporaries.emplace_back(make_buffer(name, term.dtype(), {integer(1)}));
    For sum = loop;
    sum.body = store(total, only, binary(op, load(total, only), term));
    return std::pair(seq({store(total, only, start), sum}), load(total, only));
  };
  const Expr& term = search->term;
  const DType dtype = term.dtype();
  const bool is_min = search->extreme == BinaryOp::kMin;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Expr worst = dtype.is_float() ? float_constant(dtype, is_min ? kInfinity : -kInfinity)
                     : is_min         ? max_value(dtype)
                                      : min_value(dtype);
  // The comparison passes over a NaN, where a minimum would not.
  const Expr number = dtype.is_float() ? select(eq(term, term), term, worst) : term;
  const auto [find_extreme, extreme] = reduce("extreme", search->extreme, worst, number);
  const Expr nowhere =
      search->keeps_first ? max_value(loop.var.dtype()) : min_value(loop.var.dtype());
  const auto [find_place, place] =
      reduce("place", search->keeps_first ? BinaryOp::kMin : BinaryOp::kMax, nowhere,
             select(eq(term, extreme), loop.var, nowhere));
  If last = *loop.body.as<If>();
  const Expr found = extreme;
  const auto known = [&](const Expr& value) { return identical(value, term) ? found : value; };
  const Binary& test = *last.condition.as<Binary>();
  std::vector<Stmt> writes = statements(last.then_case);
  for (Stmt& write : writes) {
    Store edited = *write.as<Store>();
    edited.value = substitute(known(edited.value), {{loop.var, place}});
    write = edited;
  }
  last = {logical_and(ne(place, nowhere), binary(test.op, known(test.a), known(test.b))),
          seq(std::move(writes))};
  return seq({find_extreme, find_place, last});
}

}  // namespace tilewright::schedule
