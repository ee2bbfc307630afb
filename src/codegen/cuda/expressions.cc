// Constants, conversions and operators, with the language's meaning where C++ leaves it open.
#include <bit>
#include <cmath>

#include <fmt/ranges.h>

#include "tilewright/codegen/cuda/emitter.h"
#include "tilewright/ir/build.h"

namespace tilewright::cuda {
namespace {

using arith::Interval;
using enum BinaryOp;

bool fits(const Interval& range, DType dtype) {
  const Interval all = arith::range_of(dtype);
  return range.within(all.lo, all.hi);
}

bool is_half(DType dtype) { return dtype.is_float() && dtype.bits == 16; }

Binding tighter(Binding binding) { return static_cast<Binding>(static_cast<int>(binding) + 1); }

Code infix(const Code& a, std::string_view symbol, const Code& b, Binding binding, DType type,
           Interval range = {}) {
  // Few readers know how the bitwise operators bind.
  const Binding left = binding == Binding::kBits      ? Binding::kUnary
                       : binding == Binding::kCompare ? Binding::kAdd
                                                      : binding;
  const Binding right = binding == Binding::kBits ? Binding::kUnary : tighter(binding);
  return {fmt::format("{} {} {}", a.operand(left), symbol, b.operand(right)), binding, range, type};
}

Code literal(int64_t value) {
  if (value == std::numeric_limits<int64_t>::min())
    return {"(-0x7fffffffffffffffLL - 1)", Binding::kAtom, {}, kInt64};
  const bool is_small = std::abs(value) <= std::numeric_limits<int32_t>::max();
  return {fmt::format("{}{}", value, is_small ? "" : "LL"),
          value < 0 ? Binding::kUnary : Binding::kAtom,
          {value, value},
          is_small ? kInt32 : kInt64};
}

Interval range_after(BinaryOp op, const Interval& a, const Interval& b) {
  if (op != kBitAnd && op != kBitOr && op != kBitXor) return arith::apply(op, a, b);
  if (a.lo < 0 || b.lo < 0 || !a.has_hi() || !b.has_hi()) return {};
  return {0, static_cast<int64_t>(
                 (uint64_t{1} << std::bit_width(static_cast<uint64_t>(a.hi | b.hi))) - 1)};
}

std::string_view symbol_of(BinaryOp op) {
  return op == kFloorDiv || op == kDiv   ? "/"
         : op == kFloorMod || op == kMod ? "%"
         : op == kAnd                    ? "&&"
         : op == kOr                     ? "||"
                                         : spelling(op);
}

/// The function for "min" or "max" of floats, which unlike C's propagates NaN.
std::string extreme(Prelude& prelude, std::string_view which) {
  constexpr std::string_view kDefinition =
      R"(__device__ __forceinline__ double @(double a, double b) {{ return a != a || b != b ? a + b : f{0}(a, b); }}
__device__ __forceinline__ float @(float a, float b) {{
#if __CUDA_ARCH__ >= 800
  asm("{0}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : f{0}f(a, b);
#endif
}})";
  return prelude.define(fmt::format("f{}", which), fmt::format(kDefinition, which));
}

}  // namespace

std::string Emitter::type_of(DType dtype) {
  if (dtype.is_vector())
    return fmt::format("{}<{}, {}>", prelude_.use("tw_vec"), type_of(dtype.element()), dtype.lanes);
  if (is_half(dtype)) return prelude_.use(dtype == kFloat16 ? "tw_half" : "tw_bfloat");
  if (dtype.is_float()) return dtype.bits == 32 ? "float" : "double";
  if (!dtype.is_integer()) return dtype.is_bool() ? "bool" : dtype.is_void() ? "void" : "void*";
  if (dtype.bits == 32) return dtype.is_signed() ? "int" : "unsigned";
  const char* size = dtype.bits == 8 ? "char" : dtype.bits == 16 ? "short" : "long long";
  return fmt::format("{}{}",
                     dtype.is_unsigned() ? "unsigned "
                     : dtype.bits == 8   ? "signed "
                                         : "",
                     size);
}

Code Emitter::apply(const std::string& function, const std::vector<Code>& args, DType dtype) {
  std::vector<std::string_view> texts;
  for (const Code& arg : args) texts.emplace_back(arg.text);
  return {fmt::format("{}({})", function, fmt::join(texts, ", ")), Binding::kAtom,
          dtype.is_integer() || dtype.is_bool() ? arith::range_of(dtype) : Interval(), dtype};
}

Code Emitter::as_type(Code code, DType dtype) {
  if (code.type == dtype || dtype.is_handle() || dtype.is_void()) return code;
  if (is_half(dtype)) return apply(type_of(dtype), {code}, dtype);
  Interval range;
  if (!dtype.is_float())
    range = !code.type.is_float() && fits(code.range, dtype) ? code.range : arith::range_of(dtype);
  return {fmt::format("({}){}", type_of(dtype), code.operand(Binding::kUnary)), Binding::kUnary,
          range, dtype};
}

Code Emitter::index(const Expr& expr) {
  const bool outer = std::exchange(in_index_, !expr.reads_memory());
  Code code = emit(expr);
  in_index_ = outer;
  return code;
}

Code Emitter::lazily(const Expr& condition, const Code& holds, const Expr& expr) {
  if (condition.dtype().is_vector()) return emit(expr);  // Its loads have masks.
  const Code outer = condition_;
  condition_ = outer.text.empty() ? holds : infix(outer, "&&", holds, Binding::kAnd, kBool);
  Code code = emit(expr);
  condition_ = outer;
  return code;
}

Code Emitter::choice(const Code& condition, const Code& a, const Code& b, DType dtype) {
  const DType type = dtype.is_handle() ? kVoid : a.type == b.type ? a.type : dtype;
  const auto arm = [&](const Code& code) {
    return (dtype.is_handle() ? "(void*)" + code.operand(Binding::kUnary)
                              : as_type(code, type).operand(Binding::kOr));
  };
  return {fmt::format("{} ? {} : {}", condition.operand(Binding::kOr), arm(a), arm(b)),
          Binding::kChoice, unite(a.range, b.range), type};
}

Code Emitter::emit(const Expr& expr) {
  const DType dtype = expr.dtype().element();
  return expr.match(
      [&](const IntImm&) { return emit_constant(expr); },
      [&](const FloatImm&) { return emit_constant(expr); },
      [&](const StringImm& node) { return Code{quoted(node.value)}; },
      [&](const Variable& node) {
        const auto found = values_.find(Var::from(expr));
        if (found == values_.end())
          fail(ErrorKind::kProgram, "`{}` has no value in a function that a kernel calls",
               std::string(node.name));
        return found->second;
      },
      [&](const Cast& node) { return emit_cast(node.value, dtype); },
      [&](const Binary& node) { return emit_binary(node, dtype); },
      [&](const Not& node) {
        return Code{"!" + emit(node.a).operand(Binding::kUnary), Binding::kUnary, {0, 1}, kBool};
      },
      [&](const Select& node) {
        const Code condition = emit(node.condition);
        const Code first = emit(node.true_value);
        return choice(condition, first, emit(node.false_value), dtype);
      },
      [&](const Load& node) { return emit_load(expr, node); },
      [&](const Ramp& node) {
        Code step{"tw_i", Binding::kAtom, {0, expr.dtype().lanes - 1}, kInt32};
        if (!dtype.is_index()) step = as_type(step, dtype);
        if (!is_int(node.stride, 1)) step = arithmetic(kMul, step, emit(node.stride), dtype);
        return is_int(node.base, 0) ? step : arithmetic(kAdd, emit(node.base), step, dtype);
      },
      [&](const Broadcast& node) {
        // A vector is written once for each lane, and an effect must happen once.
        if (!node.value.has_effects()) return emit(node.value);
        const Var once("value", dtype);
        define(once, node.value);
        return emit(once);
      },
      [&](const Shuffle& node) { return emit_shuffle(node, dtype); },
      [&](const Call& node) { return emit_call(node, expr.dtype()); },
      [&](const LetExpr& node) {
        define(node.var, node.value);
        return emit(node.body);
      },
      [](const Reduce&) -> Code { fail(ErrorKind::kInternal, "a reduction was not lowered"); });
}

Code Emitter::emit_constant(const Expr& expr) {
  const DType dtype = expr.dtype();
  if (const std::optional<int64_t> value = as_int(expr)) {
    if (dtype.is_bool())
      return {*value != 0 ? "true" : "false", Binding::kAtom, {*value, *value}, kBool};
    if (dtype == kUInt64)
      return {fmt::format("{}ull", static_cast<uint64_t>(*value)), Binding::kAtom,
              *value < 0 ? Interval() : Interval{*value, *value}, dtype};
    if (dtype == kUInt32)
      return {fmt::format("{}u", *value), Binding::kAtom, {*value, *value}, dtype};
    return dtype == kInt64 ? literal(*value) : as_type(literal(*value), dtype);
  }
  // The shortest decimal that reads back as the same value.
  const double value = expr.as<FloatImm>()->value;
  const bool is_double = dtype.bits == 64;
  std::string text =
      is_double ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (!std::isfinite(value)) {
    text = is_double ? fmt::format("__longlong_as_double({:#x}ull)", std::bit_cast<uint64_t>(value))
                     : fmt::format("__uint_as_float({:#x}u)",
                                   std::bit_cast<uint32_t>(static_cast<float>(value)));
  } else {
    if (text.find_first_of(".e") == std::string::npos) text += ".0";
    if (!is_double) text += "f";
  }
  return as_type({text,
                  text.starts_with('-') ? Binding::kUnary : Binding::kAtom,
                  {},
                  is_double ? kFloat64 : kFloat32},
                 dtype);
}

Code Emitter::emit_cast(const Expr& value, DType to) {
  const DType from = value.dtype().element();
  Code code = emit(value);
  if (from == to || (to == kInt64 && code.type == kInt32)) return code;
  if (to == kInt64 && !from.is_float() && !from.is_handle() && fits(code.range, kInt32))
    return as_type(code, kInt32);
  if (from.is_handle() || to.is_handle())
    return emit_reinterpret(from.is_handle() ? value : cast(kUInt64, value), to);
  if (is_half(from)) code = as_type(code, kFloat32);
  if (to.is_bool()) return infix(code, "!=", literal(0), Binding::kCompare, kBool, {0, 1});
  if (from.is_float() && !to.is_float())
    return apply(fmt::format("{}<{}>", prelude_.use("tw_saturate"), type_of(to)), {code}, to);
  // Whatever a float32 cannot hold exactly is too large for a float16, unless it is a float64.
  if (is_half(to) &&
      (from == kFloat64 || (to == kBFloat16 && !from.is_float() && from.bits >= 32))) {
    const DType wide = from.is_float() || from == kUInt64 ? from : kInt64;
    code = apply(prelude_.use("tw_to_odd"), {as_type(code, wide)}, kFloat32);
  }
  return as_type(is_half(to) ? as_type(code, kFloat32) : code, to);
}

bool Emitter::is_harmless(const Expr& expr) {
  bool harmless = !expr.has_effects();
  for_each<Load>(expr, [&](const Load& read) {
    const Expr& at = read.indices[0];
    harmless = harmless && read.buffer->scope == "local" && !at.reads_memory() &&
               !at.dtype().is_vector() &&
               index(at).range.within(0, constant_size(read.buffer).value_or(0) - 1);
  });
  return harmless;
}

Code Emitter::emit_binary(const Binary& node, DType dtype) {
  const Code a = emit(node.a);
  if (is_logical(node.op) && is_harmless(node.b)) {
    // Short circuits become branches, which cost more than the tests that they skip.
    const auto side = [&](const Expr& expr, const Code& code) {
      return as_binary(expr, node.op) && code.binding == Binding::kBits
                 ? code.text
                 : code.operand(Binding::kUnary);
    };
    return {fmt::format("{} {} {}", side(node.a, a), node.op == kAnd ? "&" : "|",
                        side(node.b, emit(node.b))),
            Binding::kBits,
            {0, 1},
            kBool};
  }
  if (is_logical(node.op)) {
    const Code holds =
        node.op == kAnd ? a : Code{"!" + a.operand(Binding::kUnary), Binding::kUnary};
    return infix(a, symbol_of(node.op), lazily(node.a, holds, node.b),
                 node.op == kAnd ? Binding::kAnd : Binding::kOr, kBool, {0, 1});
  }
  const Code b = emit(node.b);
  if (is_comparison(node.op))
    return infix(a, symbol_of(node.op), b, Binding::kCompare, kBool, {0, 1});
  // NVVM 13.0 computes a small remainder in 8 or 16 bits. If that is part of an address in a loop,
  // it then moves a constant term out past the truncation, which changes the address.
  const bool is_misread =
      (node.op == kFloorMod || node.op == kMod) && dtype.is_integer() &&
      a.range.within(0, UINT16_MAX) && b.range.is_point() && b.range.within(3, UINT16_MAX) &&
      !std::has_single_bit(static_cast<uint64_t>(b.range.lo)) && uses_any(node.a, counters_);
  if (!is_misread) return arithmetic(node.op, a, b, dtype);
  Code rest = apply(fmt::format("{}<{}>", prelude_.use("tw_remainder"), b.range.lo), {a}, kInt32);
  rest.range = {0, b.range.lo - 1};
  return dtype == kInt64 ? rest : as_type(std::move(rest), dtype);
}

Code Emitter::arithmetic(BinaryOp op, const Code& a, const Code& b, DType dtype) {
  return dtype.is_float() ? float_binary(op, a, b, dtype) : integer_binary(op, a, b, dtype);
}

Code Emitter::float_binary(BinaryOp op, const Code& a, const Code& b, DType dtype) {
  const DType wide = is_half(dtype) ? kFloat32 : dtype;
  const auto call = [&](const std::string& function) {
    return apply(function, {as_type(a, wide), as_type(b, wide)}, wide);
  };
  // One instruction gives the same bits as converting, computing and rounding.
  if (dtype == kFloat16 && a.type == dtype && b.type == dtype &&
      (op == kAdd || op == kSub || op == kMul)) {
    const std::string_view name = op == kAdd ? "add" : op == kSub ? "sub" : "mul";
    const std::string definition = fmt::format(
        "__device__ __forceinline__ {0} @({0} a, {0} b) {{\n"
        "  asm(\"{1}.rn.f16 %0, %0, %1;\" : \"+h\"(a.bits) : \"h\"(b.bits));\n  return a;\n}}",
        type_of(dtype), name);
    return apply(prelude_.define(fmt::format("half_{}", name), definition), {a, b}, dtype);
  }
  switch (op) {
    case kMod: return as_type(call("fmod"), dtype);
    case kFloorMod: return as_type(call(prelude_.use("tw_floor_fmod")), dtype);
    case kMin:
    case kMax: return as_type(call(extreme(prelude_, op == kMin ? "min" : "max")), dtype);
    case kFloorDiv:
      return as_type(apply("floor", {as_type(float_binary(kDiv, a, b, dtype), wide)}, wide), dtype);
    default:
      return as_type(infix(a, symbol_of(op), b, op <= kSub ? Binding::kAdd : Binding::kMul, wide),
                     dtype);
  }
}

Code Emitter::integer_binary(BinaryOp op, const Code& a, const Code& b, DType dtype) {
  const bool is_shift = op == kShiftLeft || op == kShiftRight;
  const Interval range =
      is_shift || dtype == kUInt64 ? Interval() : range_after(op, a.range, b.range);
  const bool is_exact = fits(range, dtype) || (dtype == kInt64 && in_index_);
  const bool is_narrow =
      dtype == kInt64 && a.type == kInt32 && b.type == kInt32 && fits(range, kInt32);
  const auto helper = [&](std::string_view name) {
    const DType type = is_narrow ? kInt32 : dtype;
    Code code = apply(prelude_.use(name), {as_type(a, type), as_type(b, type)}, type);
    if (fits(range, type)) code.range = range;
    return code;
  };
  // C++ computes the narrow types as ints.
  const auto plain = [&](std::string_view symbol, const Code& right, Binding binding) {
    const DType type = dtype.bits < 32 || is_narrow ? kInt32 : dtype;
    const bool is_widened = a.type == type || (right.type == type && binding != Binding::kBits);
    Code code = infix(is_widened || dtype.bits < 32 ? a : as_type(a, type), symbol, right, binding,
                      type, is_exact ? range : arith::range_of(type));
    return as_type(std::move(code), dtype == kInt64 && fits(range, kInt32) ? kInt32 : dtype);
  };
  switch (op) {
    case kAdd:
    case kSub:
    case kMul:
      if (is_exact || (dtype.is_unsigned() && dtype.bits >= 32) || dtype.bits == 8)
        return plain(symbol_of(op), b, op == kMul ? Binding::kMul : Binding::kAdd);
      return helper(op == kAdd ? "tw_add" : op == kSub ? "tw_sub" : "tw_mul");
    case kFloorDiv:
    case kFloorMod:
      if (const auto by = static_cast<uint64_t>(b.range.lo);
          b.range.is_point() && b.range.lo > 0 && std::has_single_bit(by)) {
        return op == kFloorDiv ? plain(">>", literal(std::countr_zero(by)), Binding::kBits)
                               : plain("&", literal(b.range.lo - 1), Binding::kBits);
      }
      if (b.range.lo > 0 && (a.range.lo >= 0 || dtype.is_unsigned()))
        return plain(symbol_of(op), b, Binding::kMul);
      return helper(op == kFloorDiv ? "tw_floordiv" : "tw_floormod");
    case kDiv:
    case kMod:
      return b.range.lo > 0 ? plain(symbol_of(op), b, Binding::kMul)
                            : helper(op == kDiv ? "tw_div" : "tw_mod");
    case kMin:
    case kMax: {
      const DType type = dtype.bits < 32 || is_narrow ? kInt32 : dtype;
      Code code = apply(op == kMin ? "min" : "max", {as_type(a, type), as_type(b, type)}, type);
      if (is_exact) code.range = range;
      return as_type(std::move(code), dtype == kInt64 && fits(range, kInt32) ? kInt32 : dtype);
    }
    case kShiftLeft: return helper("tw_shift_left");
    case kShiftRight:
      return b.range.within(0, dtype.bits - 1) ? plain(">>", b, Binding::kBits)
                                               : helper("tw_shift_right");
    default: return plain(symbol_of(op), b, Binding::kBits);
  }
}

Code Emitter::emit_shuffle(const Shuffle& node, DType dtype) {
  std::vector<std::string> lanes;
  for (const Expr& part : node.vectors) {
    const bool is_vector = part.dtype().is_vector();
    const std::string name =
        is_vector ? hold(part, "part") : hoist("part", "const " + type_of(dtype), exact(part).text);
    for (int lane = 0; lane < part.dtype().lanes; ++lane)
      lanes.push_back(is_vector ? fmt::format("{}[{}]", name, lane) : name);
  }
  std::vector<std::string> picked;
  for (const int64_t lane : node.indices) picked.push_back(lanes[lane]);
  Code code = lane_of("", dtype);
  if (picked.size() == 1) {
    code.text = picked[0];
    return code;
  }
  const std::string type = type_of(dtype.with_lanes(static_cast<int>(picked.size())));
  return lane_of(
      hoist("picked", "const " + type, fmt::format("{}{{{{{}}}}}", type, fmt::join(picked, ", "))),
      dtype);
}

}  // namespace tilewright::cuda
