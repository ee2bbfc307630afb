#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

/// `term` as it is where no factor is a padding zero. Adds to `condition` where that is so.
Expr without_padding(const Expr& term, Expr& condition) {
  if (const Binary* product = as_binary(term, BinaryOp::kMul)) {
    const Expr a = without_padding(product->a, condition);
    return a * without_padding(product->b, condition);
  }
  if (const auto* convert = term.as<Cast>())
    return cast(term.dtype(), without_padding(convert->value, condition));
  const Call* choice = as_call(term, Op::kIfThenElse);
  if (!choice || choice->args[0].reads_memory() || choice->args[0].dtype().is_vector()) return term;
  for (const bool taken : {true, false}) {
    if (!is_zero(choice->args[taken ? 2 : 1])) continue;
    condition = logical_and(condition, taken ? choice->args[0] : logical_not(choice->args[0]));
    return without_padding(choice->args[taken ? 1 : 2], condition);
  }
  return term;
}

}  // namespace

Stmt skip_padding(const Stmt& body) {
  return rewrite(body, [](const Stmt& stmt) {
    const auto* write = stmt.as<Store>();
    const Binary* sum = write ? as_binary(write->value, BinaryOp::kAdd) : nullptr;
    const Load* running = sum && !write->value.has_effects() ? sum->a.as<Load>() : nullptr;
    if (!running || running->buffer != write->buffer || running->predicate ||
        !identical(running->indices, write->indices)) {
      return stmt;
    }
    Expr condition;
    const Expr term = without_padding(sum->b, condition);
    if (!condition) return stmt;
    return guarded(condition, store(write->buffer, write->indices, sum->a + term, write->predicate,
                                    write->span));
  });
}

}  // namespace tilewright::passes
