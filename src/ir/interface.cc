#include "tilewright/ir/interface.h"

#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/ir/widen.h"

namespace tilewright {
namespace {

using runtime::Formula;

/// Finds the storage that a body may write, by its `data` variable.
class WriteFinder : public Visitor {
 public:
  using Visitor::visit;

  void visit(const Stmt& stmt) override {
    if (const auto* store = stmt.as<Store>()) stored.insert(source_of(store->buffer->data));
    if (const auto* block = stmt.as<Block>()) {
      for (const MatchBuffer& match : block->matches) {
        sources_[match.buffer->data] = source_of(match.source.buffer->data);
      }
    }
    // The subject of a hint is named, not used.
    if (const auto* attr = stmt.as<Attr>()) return visit(attr->body);
    descend(stmt);
  }

  void visit(const Expr& expr) override {
    if (const Var var = Var::from(expr); var && var.dtype().is_handle()) {
      escaped.insert(source_of(var));
    } else if (const Call* call = as_call(expr, Op::kAddressOf)) {
      if (const auto* load = call->args[0].as<Load>())
        escaped.insert(source_of(load->buffer->data));
    } else if (const Call* access = as_call(expr, Op::kAccessPtr)) {
      const bool only_reads = is_int(access->args[4], 1) && access->args[1].as<Variable>();
      if (only_reads) return visit(access->args[2]);
    }
    descend(expr);
  }

  VarSet stored;
  VarSet escaped;

 private:
  Var source_of(const Var& data) const {
    const auto found = sources_.find(data);
    return found == sources_.end() ? data : found->second;
  }

  std::unordered_map<Var, Var> sources_;
};

std::optional<Formula::Op> formula_op(BinaryOp op) {
  switch (op) {
    case BinaryOp::kAdd: return Formula::Op::kAdd;
    case BinaryOp::kSub: return Formula::Op::kSub;
    case BinaryOp::kMul: return Formula::Op::kMul;
    case BinaryOp::kDiv: return Formula::Op::kDiv;
    case BinaryOp::kMod: return Formula::Op::kMod;
    case BinaryOp::kFloorDiv: return Formula::Op::kFloorDiv;
    case BinaryOp::kFloorMod: return Formula::Op::kFloorMod;
    case BinaryOp::kMin: return Formula::Op::kMin;
    case BinaryOp::kMax: return Formula::Op::kMax;
    default: return std::nullopt;
  }
}

int position_of(const std::vector<Var>& symbols, const Var& var) {
  const auto found = std::ranges::find(symbols, var);
  return found == symbols.end() ? -1 : static_cast<int>(found - symbols.begin());
}

/// Whether `expr` is something that a formula can say.
bool append(Formula& formula, const Expr& expr, const std::vector<Var>& symbols) {
  if (!expr.dtype().is_integer()) return false;
  if (const std::optional<int64_t> value = as_int(expr)) {
    formula.steps.push_back({Formula::Op::kConstant, *value});
    return true;
  }
  if (const Var var = Var::from(expr)) {
    formula.steps.push_back({Formula::Op::kSymbol, position_of(symbols, var)});
    return formula.steps.back().value >= 0;
  }
  if (const auto* cast = expr.as<Cast>()) {
    return expr.dtype().is_index() && append(formula, cast->value, symbols);
  }
  const auto* binary = expr.as<Binary>();
  const std::optional<Formula::Op> op = binary ? formula_op(binary->op) : std::nullopt;
  if (!op || !append(formula, binary->a, symbols) || !append(formula, binary->b, symbols)) {
    return false;
  }
  formula.steps.push_back({*op});
  return true;
}

runtime::Parameter array_parameter(const PrimFunc& func, const Buffer& buffer,
                                   const std::vector<Var>& symbols) {
  const auto formula_of = [&](const Expr& expr) {
    Formula formula;
    if (expr && !append(formula, expr, symbols)) {
      fail_at(func->span, ErrorKind::kProgram,
              "the layout of parameter `{}` may use only +, -, *, //, %, min and max on integers",
              std::string(buffer->name));
    }
    return formula;
  };
  runtime::Parameter parameter{.name = buffer->name, .dtype = buffer->dtype, .is_array = true};
  for (const Expr& extent : buffer->shape) parameter.shape.push_back(formula_of(extent));
  for (const Expr& stride : buffer->strides) parameter.strides.push_back(formula_of(stride));
  parameter.offset = formula_of(buffer->elem_offset);
  return parameter;
}

int64_t limit_of(DType dtype) {
  if (dtype.bits >= 32) return max_symbol_value(dtype);
  return (int64_t{1} << (dtype.bits - (dtype.is_signed() ? 1 : 0))) - 1;
}

}  // namespace

runtime::Signature signature_of(const PrimFunc& func, const std::vector<std::string>& constants) {
  runtime::Signature signature{.name = func->name, .result = func->result};
  const std::vector<Var> symbols = symbols_of(func);
  for (const Var& symbol : symbols) {
    signature.symbols.push_back({symbol.name(), limit_of(symbol.dtype())});
  }

  WriteFinder writes;
  writes.visit(func->body);
  for (const auto& [var, buffer] : func->params) {
    if (!buffer) {
      signature.parameters.push_back(
          {.name = var.name(), .dtype = var.dtype(), .symbol = position_of(symbols, var)});
      continue;
    }
    runtime::Parameter parameter = array_parameter(func, buffer, symbols);
    parameter.is_constant = std::ranges::count(constants, parameter.name) > 0;
    const bool is_stored = writes.stored.contains(buffer->data) || writes.stored.contains(var);
    const bool escapes = writes.escaped.contains(buffer->data) || writes.escaped.contains(var);
    if (parameter.is_constant && is_stored) {
      fail(ErrorKind::kArgument, "{}: `{}` is written, so it cannot be a constant", signature.name,
           parameter.name);
    }
    parameter.is_written = !parameter.is_constant && (is_stored || escapes);
    signature.parameters.push_back(std::move(parameter));
  }

  for (const std::string& name : constants) {
    const auto count = std::ranges::count_if(signature.parameters, [&](const auto& parameter) {
      return parameter.is_constant && parameter.name == name;
    });
    if (count != 1) {
      fail(ErrorKind::kArgument, "the constant `{}` must name one array parameter of {}", name,
           signature.text());
    }
  }
  return signature;
}

std::string entry_of(const Module& module) {
  std::vector<std::string> candidates;
  for (const auto& [name, func] : module.functions) {
    if (module.functions.size() == 1 || func->attributes.contains("global_symbol")) {
      candidates.push_back(name);
    }
  }
  if (candidates.size() == 1) return candidates.front();
  if (module.functions.contains("main")) return "main";
  fail(ErrorKind::kArgument, "the module has {} public functions, and none is named `main`",
       candidates.size());
}

Module module_of(const PrimFunc& func) { return {.functions = {{"main", func}}}; }

}  // namespace tilewright
