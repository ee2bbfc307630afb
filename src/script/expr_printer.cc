#include "tilewright/script/expr_printer.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"
#include "tilewright/script/builtins.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/lexer.h"
#include "tilewright/script/print.h"

namespace tilewright::script {
namespace {

bool is_constant(const Expr& expr) { return expr.as<IntImm>() || expr.as<FloatImm>(); }

std::string quote(DType dtype) { return tilewright::quote(dtype.name()); }

/// The shortest text that reads back as the same value.
std::string float_text(double value, DType dtype) {
  if (std::isnan(value)) return "\"nan\"";
  if (std::isinf(value)) return value > 0 ? "\"inf\"" : "\"-inf\"";
  std::string text = fmt::format("{}", dtype == kFloat64 ? 0 : static_cast<float>(value));
  double read = 0;
  std::from_chars(text.data(), text.data() + text.size(), read);
  const bool is_in_range = std::abs(read) <= std::numeric_limits<float>::max();
  if (dtype == kFloat64 || !is_in_range || static_cast<float>(read) != value)
    text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string integer_text(int64_t value, DType dtype) {
  if (dtype == kInt32) return std::to_string(value);
  if (dtype.is_bool()) return value != 0 ? "T.bool(True)" : "T.bool(False)";
  if (dtype == kUInt64) return fmt::format("T.uint64({})", static_cast<uint64_t>(value));
  return fmt::format("T.{}({})", dtype.name(), value);
}

/// Whether the parser would turn the operator into something else.
bool would_fold(const Expr& node) {
  const Binary& fields = *node.as<Binary>();
  if (fields.op == BinaryOp::kAdd && node.dtype().is_bool()) return true;
  if (!is_constant(fields.a) && !is_constant(fields.b)) return false;
  return (is_constant(fields.a) && is_constant(fields.b)) ||
         !identical(binary(fields.op, fields.a, fields.b), node);
}

/// The function that stands for `op`, if it is not written as an operator.
std::string_view function_for(BinaryOp op, DType dtype) {
  if (op == BinaryOp::kMin || op == BinaryOp::kMax) return spelling(op);
  if (op == BinaryOp::kMod) return "truncmod";
  return op == BinaryOp::kDiv && !dtype.is_float() ? "truncdiv" : "";
}

bool same(const Range& a, const Range& b) {
  return identical(a.min, b.min) && identical(a.extent, b.extent);
}

/// Whether `node.min:stop` is read as `node`. The simplifier lists variables in the order in which
/// they were made, which a reader need not repeat, so the opposite order is tried too.
bool reads_back(const Range& node, const Expr& stop) {
  if (!same(range_between(node.min, stop), node)) return false;
  std::vector<Var> vars = vars_in(node.extent);
  if (vars.size() < 2) return true;
  std::ranges::sort(vars, std::greater(), &Var::id);
  VarMap reversed;
  for (const Var& var : vars) {
    if (var.dtype().is_index()) reversed.emplace(var, Var(var.name(), var.dtype()));
  }
  const Range other{substitute(node.min, reversed), substitute(node.extent, reversed)};
  return same(range_between(other.min, substitute(stop, reversed)), other);
}

template <class Items, class F>
std::string join(const Items& items, F f) {
  std::string text;
  for (const auto& item : items) (text += text.empty() ? "" : ", ") += f(item);
  return text;
}

}  // namespace

std::string nearest_name(std::string_view hint) {
  std::string name(hint);
  if (name == "T" || name == "range" || name == "Module") return name + "_";
  if (is_name(name)) return name;
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0) c = '_';
  }
  return is_name(name) ? name : name.empty() ? "v" : is_keyword(name) ? name + "_" : "v" + name;
}

const std::string& ExprPrinter::give_name(const void* node, std::string_view hint, bool is_scoped) {
  const std::string base = nearest_name(hint);
  std::string name = base;
  if (!taken_.insert(name).second) {
    int& suffix = last_suffix_[base];
    do {
      name = fmt::format("{}_{}", base, ++suffix);
    } while (!taken_.insert(name).second);
  } else if (!last_suffix_.empty()) {
    last_suffix_.erase(base);
  }
  if (is_scoped) scoped_.push_back(node);
  return names_[node] = std::move(name);
}

const std::string& ExprPrinter::define(const Var& var) {
  return give_name(var.node(), var.name(), true);
}

const std::string& ExprPrinter::define(const Buffer& buffer) {
  return give_name(buffer.get(), buffer->name, true);
}

void ExprPrinter::alias(const Var& var, std::string text) {
  names_[var.node()] = std::move(text);
  scoped_.push_back(var.node());
}

const std::string& ExprPrinter::name(const Buffer& buffer) {
  const auto found = names_.find(buffer.get());
  return found != names_.end() ? found->second : give_name(buffer.get(), buffer->name, false);
}

void ExprPrinter::forget(size_t count) {
  for (; scoped_.size() > count; scoped_.pop_back()) {
    if (const auto entry = names_.extract(scoped_.back())) taken_.erase(entry.mapped());
  }
}

std::string ExprPrinter::expr(const Expr& node, Precedence context) {
  std::string out;
  write(node, context, out);
  return out;
}

std::string ExprPrinter::list(const std::vector<Expr>& exprs) {
  return join(exprs, [&](const Expr& item) { return expr(item); });
}

std::string ExprPrinter::tuple(const std::vector<Expr>& exprs) {
  return "(" + list(exprs) + (exprs.size() == 1 ? ",)" : ")");
}

std::string ExprPrinter::element(const Buffer& buffer, const std::vector<Expr>& indices) {
  const std::string head = name(buffer);
  return head + "[" + (indices.empty() ? "()" : list(indices)) + "]";
}

std::string ExprPrinter::range(const Range& node, std::string_view separator, bool omit_zero) {
  const bool has_one_type = node.min.dtype() == node.extent.dtype();
  if (has_one_type && omit_zero && is_int(node.min, 0)) return expr(node.extent);
  if (has_one_type) {
    const Expr sum = node.min + node.extent;
    const bool may_shorten = sum.dtype().is_index() && !sum.as<IntImm>();
    for (const Expr& stop : {may_shorten ? arith::Analyzer().simplify(sum) : sum, sum}) {
      if (!reads_back(node, stop)) continue;
      const std::string start = expr(node.min);
      return start + std::string(separator) + expr(stop);
    }
  }
  return "T.Range.from_min_extent(" + list({node.min, node.extent}) + ")";
}

std::string ExprPrinter::region(const BufferRegion& node) {
  const std::string head = name(node.buffer);
  const std::string ranges = join(node.ranges, [&](const Range& axis) {
    const bool is_point = is_int(axis.extent, 1) && axis.min.dtype() == axis.extent.dtype();
    return is_point ? expr(axis.min) : range(axis, ":", false);
  });
  return head + "[" + (ranges.empty() ? "()" : ranges) + "]";
}

std::string ExprPrinter::attribute(const Attribute& node) {
  return std::visit(
      Overloaded{[&](const Expr& value) -> std::string {
                   if (const auto* real = value.as<FloatImm>();
                       real && value.dtype() == kFloat64 && std::isfinite(real->value)) {
                     return float_text(real->value, kFloat64);
                   }
                   if (value.dtype() != kBool || !as_int(value)) return expr(value);
                   return is_int(value, 1) ? "True" : "False";
                 },
                 [&](const std::vector<Attribute>& items) {
                   return "[" +
                          join(items, [&](const Attribute& item) { return attribute(item); }) + "]";
                 },
                 [&](const Attributes& entries) { return attributes(entries); }},
      node.value);
}

std::string ExprPrinter::attributes(const Attributes& entries) {
  const auto entry = [&](const auto& pair) {
    return tilewright::quote(pair.first) + ": " + attribute(pair.second);
  };
  return "{" + join(entries, entry) + "}";
}

void ExprPrinter::write_binary(const Expr& node, Precedence context, std::string& out) {
  const auto& [op, a, b] = *node.as<Binary>();
  const std::string_view function = would_fold(node) ? node_name(op) : function_for(op, a.dtype());
  if (!function.empty()) {
    ((out += "T.") += function) += '(';
    write(a, Precedence::kNone, out);
    out += ", ";
    write(b, Precedence::kNone, out);
    out += ')';
    return;
  }
  const Precedence level = precedence(spelling(op));
  if (level < context) out += '(';
  write(a, is_comparison(op) ? tighter(level) : level, out);
  ((out += ' ') += spelling(op)) += ' ';
  write(b, tighter(level), out);
  if (level < context) out += ')';
}

std::string ExprPrinter::call(const Expr& node) {
  const Call& fields = *node.as<Call>();
  const OpInfo& about = info(fields.op);
  std::vector<Expr> args = fields.args;
  const auto written = [&](std::string_view callee, std::initializer_list<std::string> strings) {
    for (auto text = std::rbegin(strings); text != std::rend(strings); ++text) {
      args.insert(args.begin(), string_constant(*text));
    }
    return fmt::format("{}({})", callee, list(args));
  };
  const std::string own = fmt::format("T.{}", about.name);
  const std::string type = node.dtype().name();
  if (fields.op == Op::kFunction && module_ && module_->functions.contains(fields.name) &&
      is_name(fields.name)) {
    return written("Module." + fields.name, {});
  }
  if (fields.op == Op::kIntrinsic) {
    if (intrinsic_type(fields.name, args) == node.dtype()) return written("T." + fields.name, {});
    const bool is_ptx = fields.name.starts_with("ptx_") && is_name(fields.name);
    return is_ptx ? written("T." + fields.name, {type})
                  : written(own, {type, "tirx." + fields.name});
  }
  if (about.arity < 0) return written(own, {type, fields.name});
  if (fields.op == Op::kUndef)
    return node.dtype() == kInt32 ? written(own, {}) : written(own, {type});
  if (fields.op == Op::kAccessPtr) {
    const std::string element_type = quote(args[0].dtype());
    args.erase(args.begin());
    return fmt::format("{}(T.type_annotation({}), {})", own, element_type, list(args));
  }
  const bool folds = fields.op == Op::kReinterpret ? args[0].dtype() == node.dtype()
                     : fields.op == Op::kIfThenElse
                         ? is_constant(args[0])
                         : about.op_class <= OpClass::kBits && is_constant(args[0]) &&
                               is_constant(tilewright::call(fields.op, args));
  if (folds) return written("T.call_intrin", {type, fmt::format("tirx.{}", about.name)});
  return fields.op == Op::kReinterpret ? written(own, {type}) : written(own, {});
}

std::string ExprPrinter::reduction(const Reduce& node) {
  const auto vars = [](const std::vector<Var>& list) {
    return std::vector<Expr>(list.begin(), list.end());
  };
  const std::string axes = join(node.axes, [&](const IterVar& axis) {
    return expr(axis.var) + " in range(" + range(axis.domain, ", ", true) + ")";
  });
  return fmt::format("T.reduce(lambda {}, {}: {}, source={}, axis=[{}]{}){}",
                     tuple(vars(node.reducer.lhs)), tuple(vars(node.reducer.rhs)),
                     tuple(node.reducer.result), tuple(node.source), axes,
                     node.condition ? ", where=" + expr(node.condition) : "",
                     node.source.size() > 1 ? fmt::format("[{}]", node.value_index) : "");
}

void ExprPrinter::write(const Expr& node, Precedence context, std::string& out) {
  const DType dtype = node.dtype();
  node.match(
      [&](const IntImm& imm) { out += integer_text(imm.value, dtype); },
      [&](const FloatImm& imm) {
        out += fmt::format("T.{}({})", dtype.name(), float_text(imm.value, dtype));
      },
      [&](const StringImm& imm) { out += tilewright::quote(imm.value); },
      [&](const Variable& var) {
        if (const auto found = names_.find(node.node()); found != names_.end()) {
          out += found->second;
        } else {
          out += free_vars_.emplace_back(Var::from(node), give_name(node.node(), var.name, false))
                     .second;
        }
      },
      [&](const Cast& fields) {
        // A bare number would be folded into the cast.
        const bool is_bare = fields.value.as<IntImm>() && fields.value.dtype() == kInt32;
        out += fmt::format(fmt::runtime(is_bare ? "T.Cast({}, T.int32({}))" : "T.Cast({}, {})"),
                           quote(dtype), expr(fields.value));
      },
      [&](const Binary&) { write_binary(node, context, out); },
      [&](const Not& fields) {
        const bool is_call = is_constant(fields.a);
        const bool is_bracketed = is_call || Precedence::kNot < context;
        out += is_call ? "T.Not(" : is_bracketed ? "(not " : "not ";
        write(fields.a, Precedence::kNot, out);
        if (is_bracketed) out += ')';
      },
      [&](const Select& fields) {
        out += "T.Select(" + list({fields.condition, fields.true_value, fields.false_value}) + ")";
      },
      [&](const Load& fields) {
        if (!fields.predicate) {
          out += element(fields.buffer, fields.indices);
        } else {
          out += name(fields.buffer);
          out += ".vload([" + list(fields.indices);
          out += "], predicate=" + expr(fields.predicate) + ")";
        }
      },
      [&](const Ramp& fields) {
        out += fmt::format("T.Ramp({}, {})", list({fields.base, fields.stride}), dtype.lanes);
      },
      [&](const Broadcast& fields) {
        out += fmt::format("T.Broadcast({}, {})", expr(fields.value), dtype.lanes);
      },
      [&](const Shuffle& fields) {
        out += fmt::format("T.Shuffle([{}], [{}])", list(fields.vectors),
                           join(fields.indices, [](int64_t lane) { return std::to_string(lane); }));
      },
      [&](const Call&) { out += call(node); },
      [&](const LetExpr& fields) {
        out += "T.Let(" + expr(fields.body);
        out += ", where={" + expr(fields.var);
        out += ": " + expr(fields.value) + "})";
      },
      [&](const Reduce& fields) { out += reduction(fields); });
}

}  // namespace tilewright::script
