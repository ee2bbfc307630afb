#include "tilewright/ir/visit.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/fields.h"

namespace tilewright {
namespace {

template <class T>
concept Node = std::is_same_v<T, Expr> || std::is_same_v<T, Stmt> || std::is_same_v<T, Buffer>;

struct VisitField {
  Visitor& visitor;

  template <class T>
  void operator()(const T& field) const {
    if constexpr (Node<T>) {
      if (field) visitor.visit(field);
    } else if constexpr (!Plain<T> && !std::is_same_v<T, Var>) {
      for_each_part(field, *this);
    }
  }
};

struct MutateField {
  Mutator& mutator;
  bool changed = false;

  template <class T>
  void operator()(T& field) {
    if constexpr (Node<T>) {
      if (field) replace(field, mutator.mutate(field));
    } else if constexpr (std::is_same_v<T, Var>) {
      if (field) replace(field, mutator.define(field));
    } else if constexpr (!Plain<T>) {
      for_each_part(field, *this);
    }
  }

  template <class T>
  void replace(T& field, T replacement) {
    changed |= !replacement.is(field);
    field = std::move(replacement);
  }
};

// Each `rebuild` wraps fields that were mutated. `old` is the node that they came from.

template <class T>
Expr rebuild(const Expr& old, T fields) {
  return {old.dtype(), std::move(fields)};
}
Expr rebuild(const Expr& old, const Cast& node) {
  const DType dtype = old.dtype().with_lanes(node.value.dtype().lanes);
  const bool is_barrier = old.as<Cast>()->value.dtype() == old.dtype();
  return is_barrier && !as_int(node.value) ? Expr(dtype, node) : cast(dtype, node.value);
}
Expr rebuild(const Expr& /*old*/, const Not& node) { return logical_not(node.a); }
Expr rebuild(const Expr& /*old*/, const Select& node) {
  return select(node.condition, node.true_value, node.false_value);
}
Expr rebuild(const Expr& /*old*/, Load node) {
  return load(node.buffer, std::move(node.indices), std::move(node.predicate),
              std::move(node.span));
}
Expr rebuild(const Expr& old, const Ramp& node) {
  return ramp(node.base, node.stride, old.dtype().lanes);
}
Expr rebuild(const Expr& old, const Broadcast& node) {
  return broadcast(node.value, old.dtype().lanes);
}
Expr rebuild(const Expr& /*old*/, Shuffle node) {
  return shuffle(std::move(node.vectors), std::move(node.indices));
}
Expr rebuild(const Expr& /*old*/, LetExpr node) {
  const DType dtype = node.body.dtype();
  return {dtype, std::move(node)};
}
Expr rebuild(const Expr& old, Call node) {
  if (info(node.op).op_class <= OpClass::kBits)
    return call(node.op, std::move(node.args), node.span);
  if (node.op == Op::kIfThenElse)
    return if_then_else(node.args[0], node.args[1], node.args[2], node.span);
  const DType dtype = node.op == Op::kLikely ? node.args[0].dtype() : old.dtype();
  return {dtype, std::move(node)};
}

bool has_constant_layout(const Buffer& buffer) {
  const auto is_constant = [](const Expr& expr) { return !expr || expr.as<IntImm>(); };
  return std::ranges::all_of(buffer->shape, is_constant) &&
         std::ranges::all_of(buffer->strides, is_constant) && is_constant(buffer->elem_offset);
}

template <class T>
class Walker : public Visitor {
 public:
  explicit Walker(FunctionRef<bool(const T&)> f) : f_(f) {}
  using Visitor::visit;
  void visit(const Expr& expr) override {
    if constexpr (std::is_same_v<T, Expr>) {
      if (f_(expr)) descend(expr);
    }
  }
  void visit(const Stmt& stmt) override {
    if constexpr (std::is_same_v<T, Stmt>) {
      if (!f_(stmt)) return;
    }
    descend(stmt);
  }

 private:
  FunctionRef<bool(const T&)> f_;
};

template <class T>
class Rewriter : public Mutator {
 public:
  explicit Rewriter(FunctionRef<T(const T&)> f) : f_(f) {}
  using Mutator::mutate;
  Expr mutate(const Expr& expr) override {
    if constexpr (std::is_same_v<T, Expr>) return f_(descend(expr));
    return expr;
  }
  Stmt mutate(const Stmt& stmt) override {
    if constexpr (std::is_same_v<T, Stmt>) return f_(descend(stmt));
    return descend(stmt);
  }

 private:
  FunctionRef<T(const T&)> f_;
};

template <class Root>
bool any_node(const Root& root, FunctionRef<bool(const Expr&)> test) {
  bool found = false;
  walk(root, [&](const Expr& expr) {
    found = found || test(expr);
    return !found;
  });
  return found;
}

void append_vars(const Expr& expr, VarSet& seen, std::vector<Var>& vars) {
  if (expr.as<IntImm>()) return;
  walk(expr, [&](const Expr& node) {
    if (Var var = Var::from(node); var && seen.insert(var).second) vars.push_back(std::move(var));
    return true;
  });
}

}  // namespace

void Visitor::descend(const Expr& expr) {
  if (expr.node()->depth > 1 || expr.as<Load>()) expr.match(VisitField{*this});
}
void Visitor::descend(const Stmt& stmt) { stmt.match(VisitField{*this}); }

Buffer Mutator::mutate(const Buffer& buffer) {
  if (has_constant_layout(buffer)) return buffer;
  if (const auto found = rebuilt_.find(buffer); found != rebuilt_.end()) return found->second;
  BufferFields fields = *buffer;
  MutateField edit{*this};
  edit(fields.shape);
  edit(fields.strides);
  edit(fields.elem_offset);
  if (!edit.changed) return rebuilt_[buffer] = buffer;
  return rebuilt_[buffer] = Buffer(std::move(fields));
}

Expr Mutator::descend(const Expr& expr) {
  if (expr.node()->depth == 1 && !expr.as<Load>()) return expr;
  // Most nodes are these, and most do not change, so they are not copied first.
  if (const auto* node = expr.as<Binary>()) {
    Expr a = mutate(node->a);
    Expr b = mutate(node->b);
    return a.is(node->a) && b.is(node->b) ? expr : binary(node->op, std::move(a), std::move(b));
  }
  return expr.match([&](auto fields) {
    MutateField edit{*this};
    edit(fields);
    return edit.changed ? rebuild(expr, std::move(fields)) : expr;
  });
}

Stmt Mutator::descend(const Stmt& stmt) {
  return stmt.match([&]<class T>(T fields) -> Stmt {
    MutateField edit{*this};
    edit(fields);
    if (!edit.changed) return stmt;
    if constexpr (std::is_same_v<T, Seq>)
      return seq(std::move(fields.stmts));
    else
      return {std::move(fields)};
  });
}

PrimFunc Mutator::descend(const PrimFunc& func) {
  FunctionFields fields = *func;
  MutateField edit{*this};
  edit(fields);
  return edit.changed ? PrimFunc(std::move(fields)) : func;
}

std::vector<Expr> Mutator::mutate_all(const std::vector<Expr>& exprs) {
  std::vector<Expr> mutated = exprs;
  MutateField{*this}(mutated);
  return mutated;
}

void walk(const Expr& root, FunctionRef<bool(const Expr&)> f) {
  if (root) Walker(f).visit(root);
}
void walk(const Stmt& root, FunctionRef<bool(const Expr&)> f) {
  if (root) Walker(f).visit(root);
}
void walk(const Stmt& root, FunctionRef<bool(const Stmt&)> f) {
  if (root) Walker(f).visit(root);
}

Expr rewrite(const Expr& root, FunctionRef<Expr(const Expr&)> f) {
  return root ? Rewriter(f).mutate(root) : root;
}
Stmt rewrite(const Stmt& root, FunctionRef<Expr(const Expr&)> f) {
  return root ? Rewriter(f).mutate(root) : root;
}
Stmt rewrite(const Stmt& root, FunctionRef<Stmt(const Stmt&)> f) {
  return root ? Rewriter(f).mutate(root) : root;
}

bool uses(const Expr& expr, const Var& var) {
  if (const auto* node = expr.as<Binary>()) return uses(node->a, var) || uses(node->b, var);
  if (expr.as<Variable>() || expr.as<IntImm>()) return expr.is(var);
  return any_node(expr, [&](const Expr& node) { return node.is(var); });
}

bool uses(const Stmt& stmt, const Var& var) {
  return any_node(stmt, [&](const Expr& node) { return node.is(var); });
}

bool uses_any(const Expr& expr, const VarSet& vars) {
  if (vars.empty() || expr.as<IntImm>()) return false;
  if (const auto* node = expr.as<Binary>())
    return uses_any(node->a, vars) || uses_any(node->b, vars);
  return any_node(expr, [&](const Expr& node) {
    return node.as<Variable>() && vars.contains(Var::from(node));
  });
}

std::vector<Var> vars_in(const Expr& expr) {
  VarSet seen;
  std::vector<Var> vars;
  append_vars(expr, seen, vars);
  return vars;
}

std::vector<Var> symbols_of(const PrimFunc& func) {
  VarSet seen;
  std::vector<Var> symbols;
  for (const Param& param : func->params) {
    if (!param.buffer) continue;
    for (const Expr& extent : param.buffer->shape) append_vars(extent, seen, symbols);
    for (const Expr& stride : param.buffer->strides) append_vars(stride, seen, symbols);
    append_vars(param.buffer->elem_offset, seen, symbols);
  }
  return symbols;
}

PrimFunc with_body(const PrimFunc& func, Stmt body) {
  FunctionFields fields = *func;
  fields.body = std::move(body);
  return PrimFunc(std::move(fields));
}

}  // namespace tilewright
