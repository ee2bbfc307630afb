// The Python classes of expressions.
#include <array>

#include "fields.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/script/builtins.h"
#include "tilewright/script/operators.h"
#include "tilewright/script/print.h"
#include "values.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

/// Python sees one subclass for each type of node, and one for each binary operator.
template <class Fields>
struct ExprOf : Expr {};
template <size_t kOp>
struct BinaryOf : ExprOf<Binary> {};

constexpr size_t kOperators = static_cast<size_t>(BinaryOp::kOr) + 1;

nb::object not_implemented() { return nb::borrow(Py_NotImplemented); }

nb::object apply_operator(const char* op, nb::handle a, nb::handle b) {
  const script::Value x = value_from(a);
  const script::Value y = value_from(b);
  const auto result = x.is_none() || y.is_none() ? std::nullopt : script::apply_binary(op, x, y);
  return result ? value_to_python(*result) : not_implemented();
}

/// As in TVM, `==` builds a node, whose truth is whether both sides are the same.
bool truth(const Expr& expr) {
  if (const auto value = as_int(expr)) return *value != 0;
  if (const auto* real = expr.as<FloatImm>()) return real->value != 0;
  if (const Binary* test = as_binary(expr, BinaryOp::kEq)) return identical(test->a, test->b);
  if (const Binary* test = as_binary(expr, BinaryOp::kNe)) return !identical(test->a, test->b);
  fail(ErrorKind::kArgument, "`{}` is known only at run time: use T.all, T.any or T.if_then_else",
       to_script(expr));
}

/// Constructs through the built-in of the same name.
template <class Bound>
void bind_constructor(nb::handle type, std::string_view builtin) {
  nb::cpp_function_def(
      [builtin](nb::pointer_and_handle<Bound> self, const nb::args& args,
                const nb::kwargs& kwargs) {
        const Expr made = script::to_expr(
            script::call_builtin({std::string(builtin)}, arguments_from(args, kwargs)));
        if (*node_class(made) != typeid(Bound)) {
          fail(ErrorKind::kArgument, "`{}` is not a {}", to_script(made), builtin);
        }
        new (static_cast<Expr*>(self.p)) Expr(made);
      },
      nb::scope(type), nb::name("__init__"), nb::is_method());
}

template <class Fields, class Bound = ExprOf<Fields>>
auto bind_node(nb::module_& module, const char* name, Aliases aliases = {}) {
  nb::class_<Bound, Expr> type(module, name);
  bind_fields<Expr, Fields, fields_of<Expr, Fields>>(type, aliases);
  if (script::member_of({}, name)) bind_constructor<Bound>(type, name);
  return type;
}

template <size_t... kOps>
void bind_binaries(nb::module_& module, std::index_sequence<kOps...> /*all*/) {
  const auto bind = [&]<size_t kOp>() {
    const std::string_view name = script::node_name(static_cast<BinaryOp>(kOp));
    bind_constructor<BinaryOf<kOp>>(nb::class_<BinaryOf<kOp>, ExprOf<Binary>>(module, name.data()),
                                    name);
  };
  (bind.template operator()<kOps>(), ...);
}

void bind_base(nb::module_& module) {
  nb::class_<Expr> type(module, "Expr", "An expression. Python's operators build larger ones.");
  type.def_prop_ro("dtype", &Expr::dtype)
      .def(
          "same_as",
          [](const Expr& self, nb::handle other) {
            return nb::isinstance<Expr>(other) && self.is(nb::cast<const Expr&>(other));
          },
          "other"_a.none())
      .def("__bool__", truth)
      .def("__hash__", [](const Expr& self) -> int64_t {
        // A constant equals its number, so it hashes as that does.
        const std::optional<int64_t> value = as_int(self);
        return value ? nb::hash(nb::int_(*value)) : self.node()->hash;
      });
  type.attr("ty") = type.attr("dtype");
  bind_operators(type);
  bind_printing(type, [](nb::handle self) { return to_script(nb::cast<const Expr&>(self)); });
}

nb::object integer_value(const ExprOf<IntImm>& self) {
  const int64_t bits = fields_of<Expr, IntImm>(self).value;
  return self.dtype() == kUInt64 ? nb::cast(static_cast<uint64_t>(bits)) : nb::cast(bits);
}

}  // namespace

const std::type_info* node_class(const Expr& expr) {
  static const auto kBinaries = []<size_t... kOps>(std::index_sequence<kOps...>) {
    return std::array{&typeid(BinaryOf<kOps>)...};
  }(std::make_index_sequence<kOperators>());
  if (!expr) return &typeid(void);
  return expr.match([](const Variable&) { return &typeid(Var); },
                    [](const Binary& node) { return kBinaries.at(static_cast<size_t>(node.op)); },
                    []<class T>(const T&) { return &typeid(ExprOf<T>); });
}

void bind_operators(nb::handle type) {
  const auto method = [&](const std::string& name, auto function, auto... extra) {
    nb::cpp_function_def(function, nb::scope(type), nb::name(name.c_str()), nb::is_method(),
                         extra...);
  };
  const auto forward = [&](const std::string& name, const char* op, const char* result) {
    const std::string signature = fmt::format("def {}(self, other: object, /) -> {}", name, result);
    method(
        name, [op](nb::handle self, nb::handle other) { return apply_operator(op, self, other); },
        nb::arg().none(), nb::sig(signature.c_str()));
  };
  using Entries = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& entry : Entries{{"add", "+"},
                                   {"sub", "-"},
                                   {"mul", "*"},
                                   {"truediv", "/"},
                                   {"floordiv", "//"},
                                   {"mod", "%"},
                                   {"pow", "**"},
                                   {"and", "&"},
                                   {"or", "|"},
                                   {"xor", "^"},
                                   {"lshift", "<<"},
                                   {"rshift", ">>"}}) {
    forward(fmt::format("__{}__", entry.first), entry.second, "Expr");
    const std::string name = fmt::format("__r{}__", entry.first);
    method(
        name,
        [op = entry.second](nb::handle self, nb::handle other) {
          return apply_operator(op, other, self);
        },
        nb::sig(fmt::format("def {}(self, other: object, /) -> Expr", name).c_str()));
  }
  for (const auto& [name, op] : Entries{
           {"__lt__", "<"}, {"__le__", "<="}, {"__gt__", ">"}, {"__ge__", ">="}, {"equal", "=="}}) {
    forward(name, op, "Expr");
  }
  forward("__eq__", "==", "typing.Any");
  forward("__ne__", "!=", "typing.Any");
  method("__neg__", [](nb::handle self) { return -expr_from(self); });
  method("__pos__", [](nb::handle self) { return expr_from(self); });
  method("__invert__", [](nb::handle self) { return call(Op::kBitNot, {expr_from(self)}); });
  method("__abs__", [](nb::handle self) { return call(Op::kAbs, {expr_from(self)}); });
  method(
      "astype",
      [](nb::handle self, nb::handle dtype) { return cast(dtype_from(dtype), expr_from(self)); },
      "dtype"_a);
  // NumPy then leaves `numpy.float32(2) * x` to us.
  type.attr("__array_ufunc__") = nb::none();
}

void bind_exprs(nb::module_& module) {
  bind_base(module);
  nb::class_<ExprOf<IntImm>, Expr> integers(module, "IntImm");
  integers.def_prop_ro("value", integer_value)
      .def("__int__", integer_value)
      .def("__index__", integer_value);
  bind_constructor<ExprOf<IntImm>>(integers, "IntImm");
  bind_node<FloatImm>(module, "FloatImm").def("__float__", [](const Expr& self) {
    return fields_of<Expr, FloatImm>(self).value;
  });
  bind_node<StringImm>(module, "StringImm");
  bind_node<Variable, Var>(module, "Var", {{"name_hint", "name"}});
  bind_node<Cast>(module, "Cast");
  bind_node<Binary>(module, "BinaryOpExpr");
  bind_binaries(module, std::make_index_sequence<kOperators>());
  bind_node<Not>(module, "Not");
  bind_node<Select>(module, "Select");
  bind_node<Load>(module, "BufferLoad", {{"source", "buffer"}});
  const auto lanes = [](const Expr& self) { return self.dtype().lanes; };
  bind_node<Ramp>(module, "Ramp").def_prop_ro("lanes", lanes);
  bind_node<Broadcast>(module, "Broadcast").def_prop_ro("lanes", lanes);
  bind_node<Shuffle>(module, "Shuffle");
  bind_node<Call>(module, "Call").def_prop_ro("op", [](const Expr& self) {
    const Call& node = fields_of<Expr, Call>(self);
    return named(
        fmt::format("tirx.{}", node.op == Op::kIntrinsic ? node.name : info(node.op).name));
  });
  bind_node<LetExpr>(module, "LetExpr");
  bind_node<Reduce>(module, "Reduce", {{"axis", "axes"}, {"combiner", "reducer"}});
}

}  // namespace tilewright::python
