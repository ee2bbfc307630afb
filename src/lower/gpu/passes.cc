#include "tilewright/lower/gpu/passes.h"

#include <algorithm>

#include "tilewright/ir/build.h"

namespace tilewright::gpu {
namespace {

struct Mentions : Visitor {
  VarSet seen;
  VarSet defined;
  std::vector<Var> vars;

  using Visitor::visit;
  void visit(const Expr& expr) override {
    if (const auto* let = expr.as<LetExpr>()) defined.insert(let->var);
    if (Var var = Var::from(expr); var && seen.insert(var).second) vars.push_back(std::move(var));
    descend(expr);
  }
  void visit(const Stmt& stmt) override {
    if (const auto* loop = stmt.as<For>()) defined.insert(loop->var);
    if (const auto* let = stmt.as<Let>()) defined.insert(let->var);
    if (const auto* allocate = stmt.as<Allocate>()) {
      defined.insert(allocate->buffer->data);
      for (const auto& [key, annotation] : allocate->annotations) {
        if (const auto* value = std::get_if<Expr>(&annotation.value)) visit(*value);
      }
    }
    descend(stmt);
  }
  void visit(const Buffer& buffer) override { visit(buffer->data); }
};

}  // namespace

std::string axis_name(size_t axis) {
  return (axis < kFirstThreadAxis ? "blockIdx." : "threadIdx.") + std::string(1, "xyz"[axis % 3]);
}

std::optional<size_t> axis_of(const For& loop) {
  if (!is_bound(loop) || is_virtual(loop)) return std::nullopt;
  for (size_t axis = 0; axis < 2 * kFirstThreadAxis; ++axis) {
    if (loop.thread == axis_name(axis)) return axis;
  }
  fail_at(loop.span, ErrorKind::kProgram,
          "`{}` is not a thread axis: blockIdx, threadIdx or vthread, with .x, .y or .z",
          loop.thread);
}

Stmt bound_loop(const Var& var, const Expr& extent, size_t axis, Stmt body) {
  return For{var, constant(var.dtype(), 0), extent, std::move(body), LoopKind::kThreadBinding,
             {},  axis_name(axis)};
}

std::vector<int64_t> integers_in(const Attributes& annotations, const std::string& key) {
  const auto found = annotations.find(key);
  return found == annotations.end() ? std::vector<int64_t>()
                                    : passes::integers_in(found->second, key);
}

std::vector<Var> free_variables(const Stmt& stmt) {
  Mentions found;
  found.visit(stmt);
  std::erase_if(found.vars, [&](const Var& var) { return found.defined.contains(var); });
  return std::move(found.vars);
}

bool mentions(const Stmt& stmt, const Var& data) {
  Mentions found;
  found.visit(stmt);
  return found.seen.contains(data);
}

int64_t stages_of(const For& loop) {
  int64_t stages = 1;
  for (const int64_t count : integers_in(loop.annotations, kStages)) stages = count;
  for (const int64_t stage : integers_in(loop.annotations, "software_pipeline_stage"))
    stages = std::max(stages, stage + 1);
  constexpr int64_t kMaxStages = 32;
  if (stages < 1 || stages > kMaxStages) {
    fail_at(loop.span, ErrorKind::kProgram, "loop `{}` asks for {} stages, and may have 1 to {}",
            loop.var.name(), stages, kMaxStages);
  }
  return stages;
}

}  // namespace tilewright::gpu
