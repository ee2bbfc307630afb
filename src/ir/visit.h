// Traversal and rebuilding, derived from the nodes' field lists.
#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tilewright/ir/ir.h"
#include "tilewright/support/function_ref.h"

namespace tilewright {

/// Reads a tree. Override a hook, and call `descend` where the children matter. Hooks never see
/// null, nor a variable at the place that defines it.
class Visitor {
 public:
  virtual ~Visitor() = default;
  virtual void visit(const Expr& expr) { descend(expr); }
  virtual void visit(const Stmt& stmt) { descend(stmt); }
  /// Called for every mention. By default it does not look inside.
  virtual void visit(const Buffer& /*buffer*/) {}

  void descend(const Expr& expr);
  void descend(const Stmt& stmt);
};

/// Rebuilds a tree. A subtree in which nothing changes keeps its node.
class Mutator {
 public:
  virtual ~Mutator() = default;
  virtual Expr mutate(const Expr& expr) { return descend(expr); }
  virtual Stmt mutate(const Stmt& stmt) { return descend(stmt); }
  /// Called for every mention. By default it mutates a symbolic layout, once for each buffer.
  virtual Buffer mutate(const Buffer& buffer);
  /// Called for a variable at the place that defines it.
  virtual Var define(const Var& var) { return var; }

  /// Mutates the children, in field order. An expression is rebuilt through `build.h`, so its
  /// constants fold and its type follows its operands.
  Expr descend(const Expr& expr);
  Stmt descend(const Stmt& stmt);
  PrimFunc descend(const PrimFunc& func);
  std::vector<Expr> mutate_all(const std::vector<Expr>& exprs);

 private:
  std::unordered_map<Buffer, Buffer> rebuilt_;
};

/// Calls `f` on each node, parents first. Where it returns false, the children are skipped.
void walk(const Expr& root, FunctionRef<bool(const Expr&)> f);
void walk(const Stmt& root, FunctionRef<bool(const Expr&)> f);
void walk(const Stmt& root, FunctionRef<bool(const Stmt&)> f);

/// Calls `f` with the fields of each node of type `T`, parents first.
template <class T, class Root, class F>
void for_each(const Root& root, const F& f) {
  using Node = std::conditional_t<ExprTypes::kHas<T>, Expr, Stmt>;
  walk(root, FunctionRef<bool(const Node&)>([&](const Node& node) {
         if (const T* fields = node.template as<T>()) f(*fields);
         return true;
       }));
}

/// Replaces each node by what `f` returns for it, children first.
Expr rewrite(const Expr& root, FunctionRef<Expr(const Expr&)> f);
Stmt rewrite(const Stmt& root, FunctionRef<Expr(const Expr&)> f);
Stmt rewrite(const Stmt& root, FunctionRef<Stmt(const Stmt&)> f);

using VarSet = std::unordered_set<Var>;
using VarMap = std::unordered_map<Var, Expr>;
using BufferMap = std::unordered_map<Buffer, Buffer>;

/// Replaces variables, all at once. Each value is cast to its variable's type.
Expr substitute(const Expr& expr, const VarMap& values);
Stmt substitute(const Stmt& stmt, const VarMap& values);
/// Replaces every mention of some buffers, and of their `data`, by others of the same rank.
Stmt replace_buffers(const Stmt& stmt, const BufferMap& buffers);
/// A copy in which every variable, buffer and block that `stmt` defines is a new one, and `values`
/// are substituted. The variables in a view's shape and strides are shared with the original.
Stmt clone(const Stmt& stmt, const VarMap& values = {});

bool uses(const Expr& expr, const Var& var);
bool uses(const Stmt& stmt, const Var& var);
bool uses_any(const Expr& expr, const VarSet& vars);
/// The variables that `expr` mentions, in order of first use.
std::vector<Var> vars_in(const Expr& expr);
/// The function's symbols, in order of first use. Scalar parameters that a shape uses are included.
std::vector<Var> symbols_of(const PrimFunc& func);

/// `func` with another body.
PrimFunc with_body(const PrimFunc& func, Stmt body);

}  // namespace tilewright
