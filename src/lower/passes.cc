#include "tilewright/lower/passes.h"

#include "tilewright/ir/build.h"

namespace tilewright::passes {

std::unordered_map<Buffer, std::vector<arith::Access>> accesses_by_buffer(Analyzer& analyzer,
                                                                          const Stmt& body) {
  std::unordered_map<Buffer, std::vector<arith::Access>> groups;
  for (arith::Access& access : arith::collect_accesses(analyzer, body)) {
    groups[access.buffer].push_back(std::move(access));
  }
  return groups;
}

std::optional<arith::Sum> slack_of(Analyzer& analyzer, const Expr& condition) {
  const auto* node = condition.as<Binary>();
  if (!node || (node->op != BinaryOp::kLt && node->op != BinaryOp::kLe) ||
      node->a.dtype() != kInt64 || condition.reads_memory() || !analyzer.is_exact(condition)) {
    return std::nullopt;
  }
  return analyzer.sum(node->b - node->a - (node->op == BinaryOp::kLt ? 1 : 0));
}

bool has_effects(const Stmt& stmt) {
  bool found = contains<Jump>(stmt) || contains<Assert>(stmt);
  walk(stmt, [&](const Expr& expr) {
    found = found || expr.has_effects();
    return false;
  });
  return found;
}

Expr shifted(const Expr& index, const Expr& offset) {
  const auto* line = index.as<Ramp>();
  return line ? ramp(line->base + offset, line->stride, index.dtype().lanes) : index + offset;
}

Stmt with_bindings(const Bindings& bindings, Stmt body) {
  for (size_t i = bindings.size(); i-- > 0;)
    body = Let{bindings[i].first, bindings[i].second, body};
  return body;
}

Stmt with_body(For loop, Stmt body) {
  loop.body = std::move(body);
  return loop;
}

Stmt with_kind(For loop, LoopKind kind) {
  loop.kind = kind;
  return loop;
}

Stmt ScopedMutator::mutate(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return with_body(*loop, inside(*loop));
  if (const auto* branch = stmt.as<If>()) {
    return If{branch->condition, under(branch->condition, branch->then_case),
              under(logical_not(branch->condition), branch->else_case)};
  }
  return stmt.as<Store>() ? stmt : descend(stmt);
}

Stmt ScopedMutator::inside(const For& loop) {
  const Analyzer::Scope scope(analyzer_);
  analyzer_.bind(loop);
  return mutate(loop.body);
}

Stmt ScopedMutator::under(const Expr& condition, const Stmt& stmt) {
  if (!stmt) return stmt;
  const Analyzer::Scope scope(analyzer_);
  analyzer_.assume(condition, arith::Position::kValue);
  return mutate(stmt);
}

std::vector<int64_t> integers_in(const Attribute& annotation, std::string_view key) {
  const auto* list = std::get_if<std::vector<Attribute>>(&annotation.value);
  std::vector<int64_t> numbers;
  for (const Attribute& item : list ? *list : std::vector{annotation}) {
    const auto* expr = std::get_if<Expr>(&item.value);
    if (!expr || !as_int(*expr))
      fail(ErrorKind::kProgram, "the annotation `{}` must be an integer or a list of them", key);
    numbers.push_back(*as_int(*expr));
  }
  return numbers;
}

}  // namespace tilewright::passes
