#include "tilewright/ir/ir.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tilewright/ir/fields.h"
#include "tilewright/support/integer.h"

namespace tilewright {
namespace {

/// Gathers what an expression's header records about its fields.
struct Summary {
  uint64_t hash = 0;
  int depth = 0;
  bool reads_memory = false;
  bool has_effects = false;

  template <class T>
  void operator()(const T& field) {
    if constexpr (std::is_base_of_v<Expr, T>) {
      if (!field) return;
      hash = hash_combine(hash, field.node()->hash);
      depth = std::max<int>(depth, field.node()->depth);
      reads_memory |= field.reads_memory();
      has_effects |= field.has_effects();
    } else if constexpr (std::is_same_v<T, Buffer>) {
      (*this)(field->data);
    } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      hash = hash_combine(hash, static_cast<uint64_t>(field));
    } else if constexpr (std::is_same_v<T, double>) {
      hash = hash_combine(hash, std::isnan(field) ? 0 : std::bit_cast<uint64_t>(field));
    } else if constexpr (!Plain<T>) {
      for_each_part(field, *this);
    }
  }
};

template <class T>
const ExprHeader* make_expr(DType dtype, T fields) {
  Summary summary{.hash = ExprTypes::kTag<T>};
  summary(fields);
  if (summary.depth >= kMaxExprDepth) {
    fail(ErrorKind::kProgram, "an expression is nested more than {} deep", kMaxExprDepth);
  }
  if constexpr (std::is_same_v<T, Call>) {
    summary.has_effects |= info(fields.op).op_class == OpClass::kEffect;
    // A pure function may still read through an address that it is given.
    summary.reads_memory |=
        std::ranges::any_of(fields.args, [](const Expr& arg) { return arg.dtype().is_handle(); });
  }
  auto* node = new Box<ExprHeader, T>(std::move(fields));
  node->dtype = dtype;
  node->hash = static_cast<uint32_t>(summary.hash);
  node->depth = static_cast<uint16_t>(summary.depth + 1);
  node->tag = ExprTypes::kTag<T>;
  node->has_effects = summary.has_effects;
  node->reads_memory = summary.reads_memory || summary.has_effects || std::is_same_v<T, Load>;
  return node;
}

template <class T>
const StmtHeader* make_stmt(T fields) {
  auto* node = new Box<StmtHeader, T>(std::move(fields));
  node->tag = StmtTypes::kTag<T>;
  return node;
}

template <class Types, class Header>
void destroy_node(const Header* header) {
  Types::dispatch(
      *header, [header]<class T>(const T&) { delete static_cast<const Box<Header, T>*>(header); });
}

}  // namespace

Id fresh_id() {
  static std::atomic<uint64_t> next{1};
  return Id{next.fetch_add(1, std::memory_order_relaxed)};
}

void ExprHeader::destroy() const { destroy_node<ExprTypes>(this); }
void StmtHeader::destroy() const { destroy_node<StmtTypes>(this); }

template <class T>
  requires ExprTypes::kHas<T>
Expr::Expr(DType dtype, T fields) : Tree(make_expr(dtype, std::move(fields))) {}

template <class T>
  requires StmtTypes::kHas<T>
Stmt::Stmt(T fields) : Tree(make_stmt(std::move(fields))) {}

template Expr::Expr(DType, IntImm);
template Expr::Expr(DType, FloatImm);
template Expr::Expr(DType, StringImm);
template Expr::Expr(DType, Variable);
template Expr::Expr(DType, Cast);
template Expr::Expr(DType, Binary);
template Expr::Expr(DType, Not);
template Expr::Expr(DType, Select);
template Expr::Expr(DType, Load);
template Expr::Expr(DType, Ramp);
template Expr::Expr(DType, Broadcast);
template Expr::Expr(DType, Shuffle);
template Expr::Expr(DType, Call);
template Expr::Expr(DType, LetExpr);
template Expr::Expr(DType, Reduce);

template Stmt::Stmt(Store);
template Stmt::Stmt(Seq);
template Stmt::Stmt(For);
template Stmt::Stmt(If);
template Stmt::Stmt(While);
template Stmt::Stmt(Let);
template Stmt::Stmt(Allocate);
template Stmt::Stmt(Declare);
template Stmt::Stmt(Evaluate);
template Stmt::Stmt(Assert);
template Stmt::Stmt(Attr);
template Stmt::Stmt(Jump);
template Stmt::Stmt(Block);

Var::Var(std::string name, DType dtype) : Expr(dtype, Variable{std::move(name), fresh_id()}) {}

Var Var::from(const Expr& expr) {
  Var var;
  if (expr.as<Variable>()) static_cast<Expr&>(var) = expr;
  return var;
}

}  // namespace tilewright
