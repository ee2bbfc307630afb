#include "tilewright/script/builtins.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <limits>
#include <unordered_map>

#include "tilewright/ir/build.h"
#include "tilewright/script/calls.h"
#include "tilewright/script/function_builder.h"
#include "tilewright/script/operators.h"

namespace tilewright::script {
namespace {

using Table = std::unordered_map<std::string_view, std::function<Value(const Invocation&)>>;

constexpr std::array<std::string_view, 22> kNodeNames{
    "Add", "Sub",        "Mul",       "Div",        "Mod",    "FloorDiv", "FloorMod", "Min",
    "Max", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LShift", "RShift",   "EQ",       "NE",
    "LT",  "LE",         "GT",        "GE",         "And",    "Or"};

/// Other generations' spellings.
const std::unordered_map<std::string_view, std::string_view> kAliases{
    {"sblock", "block"},
    {"sblock_attr", "block_attr"},
    {"axis.S", "axis.spatial"},
    {"axis.R", "axis.reduce"},
    {"buffer", "Buffer"},
    {"buffer_decl", "Buffer"},
    {"buffer_var", "handle"},
    {"ptr", "handle"},
    {"Bind", "LetStmt"},
    {"bind", "LetStmt"},
    {"Return", "ret"},
    {"Break", "break_loop"},
    {"Continue", "continue_loop"},
    {"alloc_scalar", "local_scalar"},
    {"inline", "macro"},
    {"abs", "fabs"},
    {"power", "pow"},
    {"BitwiseNot", "bitwise_not"},
    {"div", "truncdiv"},
    {"indexdiv", "floordiv"},
    {"indexmod", "floormod"},
    {"ramp", "Ramp"},
    {"broadcast", "Broadcast"},
    {"SizeVar", "Var"},
    {"boolean", "bool"},
    {"tvm_call_packed", "call_packed"},
    {"i8", "int8"},
    {"i16", "int16"},
    {"i32", "int32"},
    {"i64", "int64"},
    {"u8", "uint8"},
    {"u16", "uint16"},
    {"u32", "uint32"},
    {"u64", "uint64"},
    {"f16", "float16"},
    {"bf16", "bfloat16"},
    {"f32", "float32"},
    {"f64", "float64"}};

/// Parts of a path that all lead back to `T`, as in `tvm.script.tir`.
bool is_namespace(std::string_view name) {
  return name == "script" || name == "tir" || name == "tirx" || name == "s_tir" || name == "ir" ||
         name == "te";
}

double parse_float(const std::string& text) {
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (text == "-nan") return -std::numeric_limits<double>::quiet_NaN();
  expected("a number, \"inf\", \"-inf\" or \"nan\"", text);
}

/// Converts `value`. A plain number goes straight to `dtype`, and is rounded only once.
Expr convert_to(DType dtype, const Value& value) {
  if (const auto* text = value.as<std::string>()) return float_constant(dtype, parse_float(*text));
  if (const auto* number = value.as<double>()) return float_constant(dtype, *number);
  return cast(dtype, to_expr(value));
}

/// `T.int32()` is a new variable, and `T.int32(x)` a constant or a cast.
Value call_type(DType dtype, const Invocation& call) {
  if (dtype.is_handle()) return Expr(Var("", dtype));
  const Parameters p = call.bind(0, {"expr", "is_size_var"});
  if (p["expr"].is_none()) return Expr(Var("", dtype));
  Expr value = convert_to(dtype, p["expr"]);
  const auto* given = p["expr"].as<int64_t>();
  if (given && dtype.is_integer() && !dtype.is_vector() && as_int(value) != *given) {
    fail(ErrorKind::kProgram, "{} does not fit in {}", *given, dtype.name());
  }
  return value;
}

int lanes_from(const Value& value) {
  const int64_t lanes = to_integer(value);
  if (lanes < 1 || lanes > kMaxLanes) expected(fmt::format("1 to {} lanes", kMaxLanes), value);
  return static_cast<int>(lanes);
}

/// Lanes `first` to `first + count` of the joined vectors.
Expr lanes_of(std::vector<Expr> vectors, int first, int count) {
  std::vector<int64_t> indices;
  for (int i = 0; i < count; ++i) indices.push_back(first + i);
  return shuffle(std::move(vectors), std::move(indices));
}

Expr unfolded(BinaryOp op, const Invocation& call) {
  const std::vector<Expr> x = call.operands(2);
  const DType dtype = common_type(x[0].dtype(), x[1].dtype());
  return {binary(op, x[0], x[1]).dtype(), Binary{op, cast(dtype, x[0]), cast(dtype, x[1])}};
}

void add_operators(Table& table) {
  for (size_t i = 0; i < kNodeNames.size(); ++i) {
    table[kNodeNames.at(i)] = [i](const Invocation& call) {
      return unfolded(static_cast<BinaryOp>(i), call);
    };
  }
  using enum BinaryOp;
  for (const auto& entry :
       std::initializer_list<std::pair<std::string_view, BinaryOp>>{{"truncdiv", kDiv},
                                                                    {"truncmod", kMod},
                                                                    {"floordiv", kFloorDiv},
                                                                    {"floormod", kFloorMod},
                                                                    {"min", kMin},
                                                                    {"max", kMax},
                                                                    {"bitwise_and", kBitAnd},
                                                                    {"bitwise_or", kBitOr},
                                                                    {"bitwise_xor", kBitXor},
                                                                    {"shift_left", kShiftLeft},
                                                                    {"shift_right", kShiftRight}}) {
    table[entry.first] = [op = entry.second](const Invocation& call) {
      const bool is_variadic = op == kMin || op == kMax;
      const std::vector<Expr> x =
          call.operands(is_variadic ? std::max<size_t>(call.arguments.positional.size(), 2) : 2);
      Expr result = x[0];
      for (size_t i = 1; i < x.size(); ++i) result = binary(op, result, x[i]);
      return result;
    };
  }
  for (const BinaryOp op : {kAnd, kOr}) {
    table[op == kAnd ? "all" : "any"] = [op](const Invocation& call) {
      Expr result = boolean(op == kAnd);
      for (const Value& term : call.arguments.positional)
        result = binary(op, result, to_condition(term));
      return result;
    };
  }
  table["Not"] = [](const Invocation& call) {
    const Expr a = to_condition(call.bind(1, {"a"})["a"]);
    return Expr(a.dtype(), Not{a});
  };
  table["ceildiv"] = [](const Invocation& call) {
    const std::vector<Expr> x = call.operands(2);
    return ceildiv(x[0], x[1]);
  };
  table["Select"] = [](const Invocation& call) {
    const Parameters p = call.bind(3, {"condition", "true_value", "false_value"});
    const std::vector<Expr> arms = to_operands({p["true_value"], p["false_value"]});
    const Expr condition = to_condition(p["condition"]);
    const DType dtype = select(condition, arms[0], arms[1]).dtype();
    return Expr(dtype, Select{condition, cast(dtype, arms[0]), cast(dtype, arms[1])});
  };
  table["Let"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"expr", "where"});
    const auto* bindings = p["where"].as<Dictionary>();
    if (!bindings) expected("a dictionary from variables to values", p["where"]);
    Expr body = to_expr(p["expr"]);
    for (size_t i = bindings->keys.size(); i-- > 0;) {
      const Var var = to_var(bindings->keys[i]);
      body = {body.dtype(), LetExpr{var, convert_to(var.dtype(), bindings->values[i]), body}};
    }
    return body;
  };
}

void add_constants(Table& table) {
  table["var"] = [](const Invocation& call) {
    return Expr(Var("", to_dtype(call.bind(1, {"dtype", "name"})["dtype"])));
  };
  table["Var"] = [](const Invocation& call) {
    const Parameters p = call.bind(1, {"name", "dtype"});
    return Expr(Var(to_string(p["name"]), p["dtype"].is_none() ? kInt32 : to_dtype(p["dtype"])));
  };
  table["const"] = [](const Invocation& call) {
    const Parameters p = call.bind(1, {"value", "dtype"});
    return p["dtype"].is_none() ? to_expr(p["value"])
                                : convert_to(to_dtype(p["dtype"]), p["value"]);
  };
  table["IntImm"] = table["FloatImm"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"dtype", "value"});
    return convert_to(to_dtype(p["dtype"]), p["value"]);
  };
  table["StringImm"] = [](const Invocation& call) {
    return string_constant(to_string(call.bind(1, {"value"})["value"]));
  };
  table["cast"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"value", "dtype"});
    return convert_to(to_dtype(p["dtype"]), p["value"]);
  };
  table["Cast"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"dtype", "value"});
    const DType dtype = to_dtype(p["dtype"]);
    const Expr converted = convert_to(dtype, p["value"]);
    // Only a number that is written with its type is left unfolded.
    const auto* value = p["value"].as<Expr>();
    const bool stays = value && value->dtype().lanes == dtype.lanes && !dtype.is_handle();
    return stays ? Expr(dtype, Cast{*value}) : converted;
  };
  const auto of_type = [&](std::string_view name, Expr (*make)(DType)) {
    table[name] = [make](const Invocation& call) {
      return make(to_dtype(call.bind(1, {"dtype"})["dtype"]));
    };
  };
  of_type("min_value", min_value);
  of_type("max_value", max_value);
  of_type("type_annotation", [](DType dtype) { return constant(dtype, 0); });
  of_type("infinity", [](DType dtype) { return float_constant(dtype, parse_float("inf")); });
  table["Range"] = [](const Invocation& call) {
    const Parameters p = call.bind(1, {"begin", "end"});
    return p["end"].is_none() ? to_range(p["begin"]) : range_between(p["begin"], p["end"]);
  };
  table["Range.from_min_extent"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"min_value", "extent"});
    return Range{to_index(p["min_value"]), to_index(p["extent"])};
  };
  // A target is kept as it is written, and an LLVM intrinsic goes by its name.
  table["target"] = table["llvm_lookup_intrinsic_id"] = [](const Invocation& call) {
    return call.bind(1, {"name", "host"})["name"];
  };
}

void add_vectors(Table& table) {
  table["Ramp"] = [](const Invocation& call) {
    const Parameters p = call.bind(3, {"base", "stride", "lanes"});
    const std::vector<Expr> x = to_operands({p["base"], p["stride"]});
    return ramp(x[0], x[1], lanes_from(p["lanes"]));
  };
  table["Broadcast"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"value", "lanes"});
    return broadcast(to_expr(p["value"]), lanes_from(p["lanes"]));
  };
  table["Shuffle"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"vectors", "indices"});
    std::vector<Expr> vectors;
    std::vector<int64_t> indices;
    for (const Value& item : to_items(p["vectors"])) vectors.push_back(to_expr(item));
    for (const Value& item : to_items(p["indices"])) indices.push_back(to_integer(item));
    return shuffle(std::move(vectors), std::move(indices));
  };
  table["vectorlow"] = table["vectorhigh"] = table["vectorcombine"] = [](const Invocation& call) {
    const auto [dtype, vectors] = call.typed_arguments();
    if (vectors.size() != (call.name == "vectorcombine" ? 2 : 1))
      call.reject("has the wrong number of vectors");
    const int first = call.name == "vectorhigh" ? vectors[0].dtype().lanes - dtype.lanes : 0;
    return lanes_of(vectors, first, dtype.lanes);
  };
  table["get_active_lane_mask"] = [](const Invocation& call) {
    const auto [dtype, x] = call.typed_arguments();
    if (x.size() != 2) call.reject("takes a type, a base and a limit");
    return lt(ramp(x[0], literal_like(x[0], 1), dtype.lanes), x[1]);
  };
  table["dp4a"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"vec1", "vec2", "acc"});
    const DType wide = kInt32.with_lanes(4);
    const Expr products = cast(wide, to_expr(p["vec1"])) * cast(wide, to_expr(p["vec2"]));
    const Var each("products", wide);
    Expr sum = p["acc"].is_none() ? integer(0) : to_expr(p["acc"]);
    for (int lane = 0; lane < 4; ++lane) sum = sum + lanes_of({each}, lane, 1);
    return Expr(sum.dtype(), LetExpr{each, products, sum});
  };
  table["BufferLoad"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"buffer", "indices", "predicate"});
    if (!p["buffer"].as<Buffer>()) expected("a buffer", p["buffer"]);
    return *call_method(p["buffer"], "vload", {{p["indices"], {}, p["predicate"]}}, call.span);
  };
}

/// Calls `f` with a variable that stands for `value`, so that the value is written only once.
template <class F>
Expr with_name(const char* name, const Expr& value, F f) {
  const Var var(name, value.dtype());
  const Expr body = f(var);
  return {body.dtype(), LetExpr{var, value, body}};
}

/// `(x << left) * y >> right` in 64 bits, with halves rounded up.
Expr fixed_point_product(const Expr& x, const Expr& y, const Expr& left, const Expr& right) {
  const int lanes = binary(BinaryOp::kAdd, x, y).dtype().lanes;
  const auto wide = [&](const Expr& value) { return cast(kInt64.with_lanes(lanes), value); };
  return with_name("shift", wide(right), [&](const Expr& shift) {
    const Expr product = binary(BinaryOp::kShiftLeft, wide(x), wide(left)) * wide(y);
    const Expr half = binary(BinaryOp::kShiftLeft, wide(integer(1)), shift - 1);
    return cast(kInt32.with_lanes(lanes), binary(BinaryOp::kShiftRight, product + half, shift));
  });
}

void add_derived_maths(Table& table) {
  table["ldexp"] = [](const Invocation& call) {
    const Parameters p = call.bind(2, {"x1", "x2"});
    const Expr x = to_expr(p["x1"]);
    const DType wide = kFloat64.with_lanes(x.dtype().lanes);
    const auto scale = [&](const Expr& n) { return tilewright::call(Op::kExp2, {cast(wide, n)}); };
    // Three factors, so that none leaves float64's range while the product is in it.
    return with_name(
        "n", maximum(minimum(cast(kInt64.with_lanes(wide.lanes), to_expr(p["x2"])), 3000), -3000),
        [&](const Expr& n) {
          const Expr third = floordiv(n, 3);
          return cast(x.dtype(),
                      cast(wide, x) * scale(third) * scale(third) * scale(n - third * 2));
        });
  };
  table["logaddexp"] = [](const Invocation& call) {
    const std::vector<Expr> x = call.operands(2);
    return with_name("a", x[0], [&](const Expr& a) {
      return with_name("b", x[1], [&](const Expr& b) {
        const Expr gap = select(eq(a, b), literal_like(a, 0), minimum(a, b) - maximum(a, b));
        return maximum(a, b) + tilewright::call(Op::kLog1p, {tilewright::call(Op::kExp, {gap})});
      });
    });
  };
  table["q_multiply_shift"] = [](const Invocation& call) {
    const std::vector<Expr> x = call.operands(4);
    return with_name("s", x[3], [&](const Expr& s) {
      return fixed_point_product(x[0], x[1], maximum(s, 0), x[2] + maximum(-s, 0));
    });
  };
  // Its last operand, whether there is a right shift, only saves work.
  table["q_multiply_shift_per_axis"] = [](const Invocation& call) {
    const std::vector<Expr> x = call.operands(7);
    const Expr left =
        select(cast(kBool.with_lanes(x[5].dtype().lanes), x[5]), x[2], literal_like(x[2], 0));
    return fixed_point_product(x[0], x[1], left, x[3] + x[4]);
  };
}

/// Python's own functions. Their names hold a space, so that they are not members of `T`.
void add_python_functions(Table& table) {
  table[" len"] = [](const Invocation& call) {
    const Value& object = call.bind(1, {"object"})["object"];
    if (const auto* text = object.as<std::string>()) return int64_t{std::ssize(*text)};
    if (const auto* dictionary = object.as<Dictionary>())
      return int64_t{std::ssize(dictionary->keys)};
    if (!object.as<Sequence>()) expected("a sequence", object);
    return int64_t{std::ssize(object.as<Sequence>()->items)};
  };
  table[" min"] = table[" max"] = [](const Invocation& call) {
    const std::vector<Value>& given = call.arguments.positional;
    const std::vector<Value> items = given.size() == 1 ? to_items(given[0]) : given;
    if (items.empty() || !call.arguments.keywords.empty()) call.reject("takes one or more numbers");
    Value result = items[0];
    for (const Value& item : std::span(items).subspan(1)) {
      const std::optional<Value> next = apply_binary(call.name.substr(1), result, item);
      if (!next) call.reject("takes numbers");
      result = *next;
    }
    return result;
  };
  table[" float"] = [](const Invocation& call) -> Value {
    const Expr number = convert_to(kFloat64, call.bind(1, {"x"})["x"]);
    if (!number.as<FloatImm>()) call.reject("takes a constant: use T.Cast");
    return number.as<FloatImm>()->value;
  };
  table[" int"] = [](const Invocation& call) {
    return to_integer(convert_to(kInt64, call.bind(1, {"x"})["x"]));
  };
  table[" abs"] = [](const Invocation& call) {
    const Value& x = call.bind(1, {"x"})["x"];
    if (!x.is_plain_number()) return Value(tilewright::call(Op::kAbs, {to_expr(x)}, call.span));
    return *apply_binary("max", x, *apply_unary("-", x));
  };
}

const Table& functions() {
  static const Table kTable = [] {
    Table table;
    add_operators(table);
    add_constants(table);
    add_vectors(table);
    add_derived_maths(table);
    add_python_functions(table);
    return table;
  }();
  return kTable;
}

/// Decorators and the like, which the reader of definitions and assignments interprets.
bool is_marker(std::string_view name) {
  return name == "prim_func" || name == "macro" || name == "ir_module" || name == "module_attrs" ||
         name == "meta_var" || name == "static_assert";
}

bool exists(std::string_view name) {
  return functions().contains(name) || is_directive(name) || is_call(name) || DType::parse(name) ||
         is_marker(name) || name == "axis" || name == "Ptr";
}

Value access_pointer(const Buffer& buffer, const Invocation& call) {
  const Parameters p =
      call.bind(1, {"access_mask", "ptr_type", "content_lanes", "offset", "extent"});
  int64_t mask = 0;
  if (const auto* letters = p["access_mask"].as<std::string>()) {
    if (letters->find_first_not_of("rw") != std::string::npos)
      expected("\"r\", \"w\" or \"rw\"", *letters);
    for (const char letter : *letters) mask |= letter == 'r' ? 1 : 2;
  } else {
    mask = to_integer(p["access_mask"]);
  }
  const Expr offset = p["offset"].is_none() ? integer(0) : to_index(p["offset"]);
  Expr size = buffer->shape.empty() ? integer(1) : strides_of(buffer)[0] * buffer->shape[0];
  if (!buffer->strides.empty()) size = buffer->strides[0] * buffer->shape[0];
  if (as_int(size) && !buffer->shape.empty()) size = literal_like(buffer->shape[0], *as_int(size));
  const int lanes = p["content_lanes"].is_none() ? 1 : lanes_from(p["content_lanes"]);
  const Expr start = buffer->elem_offset ? buffer->elem_offset + offset : offset;
  const Expr extent =
      p["extent"].is_none() ? floordiv(size - offset, lanes) : to_index(p["extent"]);
  const Expr zero = constant(lanes > 1 ? buffer->dtype.with_lanes(lanes) : buffer->dtype, 0);
  return Expr(kHandle,
              Call{.op = Op::kAccessPtr,
                   .args = {zero, buffer->data, floordiv(start, lanes), extent, integer(mask)},
                   .span = call.span});
}

}  // namespace

std::string_view node_name(BinaryOp op) { return kNodeNames.at(static_cast<size_t>(op)); }

std::optional<Builtin> member_of(const Builtin& parent, std::string_view name) {
  if (parent.name.empty() && is_namespace(name)) {
    return Builtin{"", parent.is_tirx || name == "tirx"};
  }
  std::string path = parent.name.empty() ? std::string(name) : parent.name + '.' += name;
  if (const auto alias = kAliases.find(path); alias != kAliases.end()) path = alias->second;
  if (name.starts_with("__") || !exists(path)) return std::nullopt;
  return Builtin{std::move(path), parent.is_tirx};
}

std::optional<Builtin> predefined(std::string_view name) {
  if (name == "T" || name == "I" || name == "tvm" || name == "tilewright" || name == "ty" ||
      is_namespace(name)) {
    return Builtin{"", name == "tirx"};
  }
  if (name == "range" || name == "prim_func" || name == "ir_module")
    return Builtin{std::string(name)};
  std::string hidden = " " + std::string(name);
  if (functions().contains(hidden)) return Builtin{std::move(hidden)};
  return std::nullopt;
}

Value call_builtin(const Builtin& callee, Arguments arguments, const Span& span) {
  const std::string& name = callee.name;
  if (name == "let" && arguments.positional.size() == 3) {
    const std::vector<Value>& x = arguments.positional;
    return call_builtin({"Let"}, {{x[2], Dictionary{{x[0]}, {x[1]}}}}, span);
  }
  if (is_directive(name) || is_marker(name))
    return Shared<Directive>({name, std::move(arguments), callee.is_tirx});
  const Invocation call{name, arguments, span, callee.is_tirx};
  if (const auto dtype = DType::parse(name)) return call_type(*dtype, call);
  if (const auto found = functions().find(name); found != functions().end())
    return found->second(call);
  if (!is_call(name)) fail(ErrorKind::kProgram, "{} cannot be called", describe(callee));
  return make_call(call);
}

bool is_method(const Value& object, std::string_view name) {
  if (object.as<Expr>()) return name == "astype" || name == "equal";
  return object.as<Buffer>() && (name == "access_ptr" || name == "vload" || name == "vstore" ||
                                 name == "scope" || name == "offset_of");
}

std::optional<Value> call_method(const Value& object, std::string_view name,
                                 const Arguments& arguments, const Span& span) {
  if (!is_method(object, name)) return std::nullopt;
  const Invocation call{name, arguments, span};
  if (name == "astype") return convert_to(to_dtype(call.bind(1, {"dtype"})["dtype"]), object);
  if (name == "equal") return apply_binary("==", object, call.bind(1, {"other"})["other"]);
  const Buffer& buffer = *object.as<Buffer>();
  if (name == "scope") return buffer->scope;
  if (name == "access_ptr") return access_pointer(buffer, call);
  if (name == "vstore") {
    Directive directive{"buffer_vstore", arguments};
    directive.arguments.positional.insert(directive.arguments.positional.begin(), object);
    return Shared(std::move(directive));
  }
  const Parameters p = call.bind(1, {"begin", "dtype", "predicate"});
  const int lanes = p["dtype"].is_none() ? 1 : to_dtype(p["dtype"]).lanes;
  const Expr element = load(buffer, vector_indices(buffer, p["begin"], lanes),
                            p["predicate"].is_none() ? Expr() : to_condition(p["predicate"]), span);
  if (name == "vload") return element;
  return tuple_of({flat_index(buffer, element.as<Load>()->indices)});
}

}  // namespace tilewright::script
