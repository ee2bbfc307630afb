#include "tilewright/arith/update.h"

#include <algorithm>
#include <array>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"

namespace tilewright::arith {
namespace {

bool is_reducing(BinaryOp op) {
  using enum BinaryOp;
  return std::ranges::count(std::array{kAdd, kMul, kMin, kMax, kAnd, kOr, kBitAnd, kBitOr, kBitXor},
                            op) > 0;
}

bool is_target(const Expr& expr, const Store& store) {
  const auto* load = expr.as<Load>();
  return load && load->buffer == store.buffer && identical(load->indices, store.indices);
}

bool reads(const Expr& expr, const Buffer& buffer) {
  bool found = false;
  for_each<Load>(expr, [&](const Load& load) { found = found || load.buffer == buffer; });
  return found;
}

bool is_number(const Expr& expr, int64_t value) {
  const auto* real = expr.as<FloatImm>();
  return real ? real->value == static_cast<double>(value) : is_int(expr, value);
}

bool is_neutral_for(BinaryOp op, const Expr& value) {
  if (op == BinaryOp::kAdd || op == BinaryOp::kBitXor) return is_number(value, 0);
  if (op == BinaryOp::kMul) return is_number(value, 1);
  return value.as<IntImm>() || value.as<FloatImm>();  // The others absorb repeats of any value.
}

Expr identity_of(BinaryOp op, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (op) {
    case BinaryOp::kMul:
    case BinaryOp::kAnd: return constant(dtype, 1);
    case BinaryOp::kBitAnd: return constant(dtype, dtype.is_bool() ? 1 : -1);
    case BinaryOp::kMin:
      return dtype.is_float() ? float_constant(dtype, kInfinity) : max_value(dtype);
    case BinaryOp::kMax:
      return dtype.is_float() ? float_constant(dtype, -kInfinity) : min_value(dtype);
    default: return constant(dtype, 0);
  }
}

/// Each value is its own buffer's element joined with a term by one operator.
bool match_operators(const Exprs& values, Update& update) {
  std::vector<BinaryOp> ops;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto* node = values[i].as<Binary>();
    if (!node || !is_reducing(node->op)) return false;
    const bool is_left = is_target(node->a, *update.stores[i]);
    if (!is_left && !is_target(node->b, *update.stores[i])) return false;
    update.terms.push_back(is_left ? node->b : node->a);
    ops.push_back(node->op);
  }
  for (size_t i = 0; i < ops.size(); ++i)
    update.identity.push_back(identity_of(ops[i], values[i].dtype()));
  update.combine = [ops](const Exprs& running, const Exprs& terms) {
    Exprs result;
    for (size_t i = 0; i < ops.size(); ++i) result.push_back(binary(ops[i], running[i], terms[i]));
    return result;
  };
  update.is_neutral = [ops](const Exprs& initial) {
    return std::ranges::equal(ops, initial, is_neutral_for);
  };
  return true;
}

/// NumPy's order: NaN is the best value, and a negative place stands for no value yet.
Exprs combine_as_numpy(BinaryOp better, BinaryOp tie, const Exprs& x, const Exprs& y) {
  const Expr x_nan = ne(x[1], x[1]);
  const Expr y_nan = ne(y[1], y[1]);
  const Expr ties = logical_or(eq(x[1], y[1]), logical_and(x_nan, y_nan));
  const Expr wins =
      logical_or(logical_or(binary(better, x[1], y[1]), logical_and(x_nan, logical_not(y_nan))),
                 logical_and(ties, binary(tie, x[0], y[0])));
  const Expr keeps = logical_or(lt(y[0], 0), logical_and(ge(x[0], 0), wins));
  return {select(keeps, x[0], y[0]), select(keeps, x[1], y[1])};
}

/// A pair that keeps the extreme value and where it was, with or without a rule for ties.
bool match_arg_extreme(const Exprs& values, Update& update) {
  if (values.size() != 2) return false;
  Exprs running;
  update.terms.clear();
  for (size_t i = 0; i < 2; ++i) {
    const auto* choice = values[i].as<Select>();
    if (!choice || !is_target(choice->true_value, *update.stores[i])) return false;
    running.push_back(choice->true_value);
    update.terms.push_back(choice->false_value);
  }
  update.is_neutral = [](const Exprs& initial) {
    return std::ranges::none_of(initial, [](const Expr& value) { return value.reads_memory(); });
  };
  using enum BinaryOp;
  for (const BinaryOp better : {kGt, kLt}) {
    for (const BinaryOp tie : {kLt, kGt}) {
      update.combine = [=](const Exprs& x, const Exprs& y) {
        return combine_as_numpy(better, tie, x, y);
      };
      if (running[0].dtype().is_signed() &&
          identical(update.combine(running, update.terms), values))
        return true;
    }
  }
  for (const size_t key : {1, 0}) {
    for (const BinaryOp better : {kGe, kLe, kGt, kLt}) {
      for (const std::optional<BinaryOp> tie : {std::optional<BinaryOp>(), {kLt}, {kGt}}) {
        update.combine = [=](const Exprs& x, const Exprs& y) {
          const size_t at = 1 - key;
          const Expr keeps = binary(better, x[key], y[key]);
          const Expr keeps_place =
              tie ? logical_or(keeps, logical_and(eq(x[key], y[key]), binary(*tie, x[at], y[at])))
                  : keeps;
          Exprs result(2);
          result[key] = select(keeps, x[key], y[key]);
          result[at] = select(keeps_place, x[at], y[at]);
          return result;
        };
        if (identical(update.combine(running, update.terms), values)) return true;
      }
    }
  }
  return false;
}

/// The operator through which `value` is the stored element joined with other things.
std::optional<BinaryOp> joining_operator(const Expr& value, const Store& store) {
  const auto peel = [](Expr expr) {
    while (expr.as<Cast>() && expr.dtype().is_float() &&
           expr.as<Cast>()->value.dtype().is_float()) {
      expr = Expr(expr.as<Cast>()->value);
    }
    return expr;
  };
  const Expr bare = peel(value);
  const auto* node = bare.as<Binary>();
  if (!node) return std::nullopt;
  const bool is_left = reads(node->a, store.buffer);
  if (is_left == reads(node->b, store.buffer)) return std::nullopt;
  const BinaryOp op = node->op == BinaryOp::kSub && is_left ? BinaryOp::kAdd : node->op;
  const Expr inner = peel(is_left ? node->a : node->b);
  if (is_reducing(op) && (is_target(inner, store) || joining_operator(inner, store) == op))
    return op;
  return std::nullopt;
}

}  // namespace

std::optional<Update> match_update(const Stmt& body) {
  Update update;
  Exprs values;
  if (const auto* store = body.as<Store>()) {
    update.stores.push_back(store);
    values.push_back(store->value);
  }
  // Several values are all bound first, and then each is stored once.
  VarMap bound;
  std::vector<Var> vars;
  const Stmt* rest = &body;
  for (; const auto* let = rest->as<Let>(); rest = &let->body) {
    values.push_back(substitute(let->value, bound));
    bound.emplace(vars.emplace_back(let->var), values.back());
  }
  const std::vector<Stmt> stmts = statements(*rest);
  for (const Var& var : vars) {
    const auto stores_it = [&](const Stmt& s) {
      return s.as<Store>() && s.as<Store>()->value.is(var);
    };
    const auto found = std::ranges::find_if(stmts, stores_it);
    if (found == stmts.end() || stmts.size() != vars.size()) return std::nullopt;
    update.stores.push_back(found->as<Store>());
  }
  std::vector<Buffer> written;
  for (const Store* store : update.stores) {
    const Store& first = *update.stores[0];
    if (store->predicate || std::ranges::count(written, store->buffer) > 0 ||
        !identical(store->indices, first.indices) ||
        !identical(store->buffer->shape, first.buffer->shape)) {
      return std::nullopt;
    }
    written.push_back(store->buffer);
  }
  if (values.empty() || !(match_operators(values, update) || match_arg_extreme(values, update))) {
    return std::nullopt;
  }
  for (const Expr& term : update.terms) {
    if (std::ranges::any_of(written, [&](auto& b) { return reads(term, b); })) return std::nullopt;
  }
  return update;
}

Stmt Update::rebuild(const std::vector<Buffer>& buffers, const Exprs& indices,
                     const Exprs& with) const {
  Exprs running;
  for (const Buffer& buffer : buffers) running.push_back(load(buffer, indices));
  const Exprs values = combine(running, with);
  if (buffers.size() == 1) return store(buffers[0], indices, values[0]);
  std::vector<Var> vars;
  std::vector<Stmt> writes;
  for (const Buffer& buffer : buffers) {
    writes.push_back(store(buffer, indices, vars.emplace_back("v_" + buffer->name, buffer->dtype)));
  }
  Stmt result = seq(std::move(writes));
  for (size_t i = vars.size(); i-- > 0;) result = Let{vars[i], values[i], result};
  return result;
}

std::optional<BinaryOp> accumulation(const Store& store) {
  return joining_operator(store.value, store);
}

}  // namespace tilewright::arith
