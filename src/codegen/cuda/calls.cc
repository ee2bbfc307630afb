// Built-in functions, CUDA's own, and PTX instructions.
#include <algorithm>

#include <fmt/ranges.h>

#include "tilewright/codegen/cuda/emitter.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/ptx.h"

namespace tilewright::cuda {
namespace {

/// The letter by which inline PTX asks for a register that holds the type.
char constraint_of(DType dtype) {
  if (dtype.is_float() && dtype.bits >= 32) return dtype.bits == 32 ? 'f' : 'd';
  return dtype.bits == 64 ? 'l' : dtype.bits == 16 ? 'h' : 'r';
}

/// CUDA's own type for a vector that is passed to one of its functions. It packs 8-bit ones.
std::string builtin_vector(DType dtype) {
  if (dtype.bits == 8 && dtype.lanes == 4) return dtype.is_signed() ? "int" : "unsigned";
  if (dtype.lanes > 4 || (dtype.is_float() && dtype.bits == 16) || dtype.is_bool()) return "";
  const char* element = dtype.bits == 8    ? "char"
                        : dtype.bits == 16 ? "short"
                        : dtype.bits == 32 ? "int"
                                           : "longlong";
  if (dtype.is_float()) element = dtype.bits == 32 ? "float" : "double";
  return fmt::format("{}{}{}", dtype.is_unsigned() ? "u" : "", element, dtype.lanes);
}

/// Lines of at most about 100 characters.
std::string wrapped(const std::vector<std::string>& items) {
  constexpr size_t kPerLine = 8;
  std::string text;
  for (size_t i = 0; i < items.size(); ++i)
    text += (i == 0 ? "" : i % kPerLine == 0 ? ",\n        " : ", ") + items[i];
  return text;
}

}  // namespace

Code Emitter::emit_maths(const Call& call, DType dtype) {
  const DType given = call.args[0].dtype().element();
  const DType wide = given.bits == 16 ? kFloat32 : given;
  std::vector<Code> args;
  for (const Expr& arg : call.args) args.push_back(emit(arg));
  if (call.op == Op::kNextafter && given.bits == 16)
    return apply(prelude_.use("tw_next_half"), args, dtype);
  for (Code& arg : args) arg = as_type(arg, wide);
  if (dtype.is_bool()) return apply(std::string(info(call.op).name), args, dtype);
  std::string name(call.op == Op::kRound || call.op == Op::kNearbyint ? "rint"
                                                                      : info(call.op).name);
  if (wide == kFloat32) name += "f";
  if (call.op == Op::kSigmoid) name = prelude_.use("tw_sigmoid");
  if (has_short_maths_ && name == "expf") name = prelude_.use("tw_short_exp");
  return as_type(apply(name, args, wide), dtype);
}

Code Emitter::emit_bits(const Call& call, DType dtype) {
  const Code value = exact(call.args[0]);
  if (call.op == Op::kBitNot) {
    const DType type = dtype.bits < 32 ? kInt32 : dtype;
    return as_type({(dtype.is_bool() ? "!" : "~") + value.operand(Binding::kUnary), Binding::kUnary,
                    arith::range_of(type), type},
                   dtype);
  }
  const Code bits = as_type(value, {TypeCode::kUInt, dtype.bits});
  Code count = apply(
      fmt::format("__{}{}", call.op == Op::kClz ? "clz" : "popc", dtype.bits == 64 ? "ll" : ""),
      {bits}, kInt32);
  if (call.op == Op::kClz && dtype.bits < 32)
    count = {fmt::format("{} - {}", count.text, 32 - dtype.bits), Binding::kAdd, count.range,
             kInt32};
  return as_type(count, dtype);
}

Code Emitter::emit_reinterpret(const Expr& value, DType dtype) {
  if (dtype.is_bool() && !value.dtype().is_bool()) {
    return emit(ne(reinterpret(kUInt8.with_lanes(dtype.lanes), value), 0));
  }
  const bool is_lanewise = value.dtype().lanes == dtype.lanes;
  const Code source =
      is_lanewise || !value.dtype().is_vector() ? exact(value) : Code{hold(value, "bits")};
  const DType type = is_lanewise ? dtype.element() : dtype;
  Code code = apply(fmt::format("{}<{}>", prelude_.use("tw_bits"), type_of(type)), {source},
                    type.element());
  if (type.is_handle()) code.type = kVoid;
  return type.is_vector() ? lane_of(hoist("bits", "const " + type_of(type), code.text), type)
                          : code;
}

Code Emitter::call_extern(const Call& call, DType dtype) {
  if (!is_identifier(call.name) || call.name.starts_with("tw_"))
    fail_at(call.span, ErrorKind::kProgram, "`{}` cannot be the name of an external function",
            call.name);
  const auto bits_as = [&](const std::string& type, const std::string& value) {
    return type.empty() ? value : fmt::format("{}<{}>({})", prelude_.use("tw_bits"), type, value);
  };
  std::vector<Code> args;
  for (const Expr& arg : call.args)
    args.push_back(arg.dtype().is_vector()
                       ? Code{bits_as(builtin_vector(arg.dtype()), hold(arg, "argument"))}
                       : exact(arg));
  Code code = apply(call.name, args, kVoid);
  if (!dtype.is_vector()) return as_type(code, dtype);
  return lane_of(hoist("result", "const " + type_of(dtype), bits_as(type_of(dtype), code.text)),
                 dtype);
}

Code Emitter::emit_instruction(const Call& call, DType dtype) {
  const gpu::Instruction instruction = gpu::as_instruction(call);
  if (!is_identifier(instruction.name))
    fail_at(call.span, ErrorKind::kProgram, "`{}` cannot be the name of an instruction",
            instruction.name);
  struct Slot {
    bool is_output;
    size_t first;
    size_t count;
    bool is_list;
  };
  std::vector<std::string> lists[2];  // The inputs, and the outputs.
  std::vector<Slot> slots;
  std::vector<std::string> params;
  std::vector<Code> args;
  bool has_address = false;
  bool has_registers = false;
  if (!dtype.is_void()) lists[1].push_back(fmt::format("\"={}\"(result)", constraint_of(dtype)));
  for (const gpu::Operand& operand : instruction.operands) {
    const char name = static_cast<char>('a' + params.size());
    args.push_back(exact(operand.expr));
    const Call* run = operand.kind == gpu::Operand::Kind::kRegisters
                          ? as_call(operand.expr, Op::kAccessPtr)
                          : nullptr;
    if (!run) {
      const DType type = operand.expr.dtype();
      const bool is_shared = operand.kind == gpu::Operand::Kind::kShared;
      has_address |= type.is_handle();
      params.push_back(
          fmt::format("{} {}", type.is_handle() ? "const void*" : type_of(type), name));
      slots.push_back({false, lists[0].size(), 1, false});
      lists[0].push_back(is_shared
                             ? fmt::format("\"r\"((unsigned)__cvta_generic_to_shared({}))", name)
                             : fmt::format("\"{}\"({})", constraint_of(type), name));
      continue;
    }
    has_registers = true;
    const DType element = run->args[0].dtype();
    const DType word = element.bits < 32 ? kUInt32 : element;
    const auto use = static_cast<gpu::Use>(as_int(run->args[4]).value_or(0));
    const bool is_output = use != gpu::Use::kRead;
    const auto count =
        static_cast<size_t>(as_int(run->args[3]).value_or(0) * element.bytes() / word.bytes());
    params.push_back(fmt::format("{}{}* {}", is_output ? "" : "const ", type_of(word), name));
    if (word != element)
      args.back().text = fmt::format("(unsigned*){}", args.back().operand(Binding::kUnary));
    slots.push_back({is_output, lists[is_output].size(), count, true});
    for (size_t i = 0; i < count; ++i) {
      lists[is_output].push_back(fmt::format("\"{}{}\"({}[{}])",
                                             use == gpu::Use::kUpdate ? "+"
                                             : is_output              ? "="
                                                                      : "",
                                             constraint_of(word), name, i));
    }
  }

  std::string text;
  for (size_t i = 0; i < instruction.text.size(); ++i) {
    const char c = instruction.text[i];
    const size_t position =
        i + 1 < instruction.text.size() ? instruction.text[i + 1] - '0' : slots.size();
    if (c == '$' && instruction.text.compare(i, 2, "$r") == 0) {
      text += "%0";
      ++i;
    } else if (c == '$' && position < slots.size()) {
      const Slot& slot = slots[position];
      std::vector<std::string> numbers;
      for (size_t k = 0; k < slot.count; ++k)
        numbers.push_back(
            fmt::format("%{}", slot.first + k + (slot.is_output ? 0 : lists[1].size())));
      text += slot.is_list ? fmt::format("{{{}}}", fmt::join(numbers, ", ")) : numbers[0];
      ++i;
    } else {
      text += c == '%' ? "%%" : std::string(1, c);
    }
  }
  const bool is_simple = lists[0].size() + lists[1].size() <= 4;
  const char* gap = is_simple ? " " : "\n      ";
  const std::string statement =
      fmt::format("  asm volatile({1}{0}: {2}{0}: {3}{4});\n", gap, quoted(text), wrapped(lists[1]),
                  wrapped(lists[0]), has_address || !has_registers ? " : \"memory\"" : "");
  const std::string body = dtype.is_void() ? statement
                                           : fmt::format("  {} result;\n{}  return result;\n",
                                                         type_of(dtype), statement);
  const std::string definition = fmt::format("__device__ __forceinline__ {} @({}) {{\n{}}}",
                                             type_of(dtype), fmt::join(params, ", "), body);
  return apply(prelude_.define(instruction.name, definition), args, dtype);
}

Code Emitter::emit_intrinsic(const Call& call, DType dtype) {
  const std::string& name = call.name;
  const std::vector<Expr>& args = call.args;
  if (name == gpu::kInstruction) return emit_instruction(call, dtype);
  if ((name == "tvm_thread_invariant" || name == "ignore_loop_partition") && !args.empty())
    return emit(args[0]);
  if (name == "tvm_warp_activemask") return apply("__activemask", {}, dtype);
  if (name == "tvm_storage_sync" && !args.empty() && args[0].as<StringImm>()) {
    const std::string& scope = args[0].as<StringImm>()->value;
    if (scope == "warp" || scope.starts_with("shared"))
      return apply(scope == "warp" ? "__syncwarp" : "__syncthreads", {}, kVoid);
  }
  constexpr std::string_view kShuffle = "tvm_warp_shuffle";
  const std::string kind = name.starts_with(kShuffle) ? name.substr(kShuffle.size()) : "?";
  if ((kind.empty() || kind == "_up" || kind == "_down" || kind == "_xor") && args.size() >= 4) {
    const DType element = dtype.element();
    const DType wide = element.bits >= 32 ? element : element.is_float() ? kFloat32 : kInt32;
    std::vector<Code> operands{emit(args[0]), as_type(exact(args[1]), wide), emit(args[2])};
    if (!is_int(args[3], 32)) operands.push_back(emit(args[3]));
    return as_type(apply(fmt::format("__shfl{}_sync", kind), operands, wide), element);
  }
  fail_at(call.span, ErrorKind::kProgram, "`{}` cannot run in a CUDA kernel", name);
}

Code Emitter::emit_call(const Call& call, DType dtype) {
  const std::vector<Expr>& args = call.args;
  switch (call.op) {
    case Op::kIfThenElse: {
      const Code condition = emit(args[0]);
      const Code first = lazily(args[0], condition, args[1]);
      if (!args[0].dtype().is_vector() && is_padded_load(args[1], args[2])) return first;
      const Code second =
          lazily(args[0], {"!" + condition.operand(Binding::kUnary), Binding::kUnary}, args[2]);
      return choice(condition, first, second, dtype.element());
    }
    case Op::kReinterpret: return emit_reinterpret(args[0], dtype);
    case Op::kAddressOf: {
      const Load& element = *args[0].as<Load>();
      const Expr& at = element.indices[0];
      return address_of(element.buffer->data, element.buffer->dtype,
                        at.as<Ramp>() ? at.as<Ramp>()->base : at);
    }
    case Op::kAccessPtr: {
      Var data = Var::from(args[1]);
      if (!data) define(data = Var("pointer", kHandle), args[1]);
      return address_of(data, args[0].dtype().element(),
                        cast(kInt64, args[2]) * args[0].dtype().lanes);
    }
    case Op::kExtern:
    case Op::kPureExtern:
      return functions_.contains(call.name) ? call_function(call, dtype) : call_extern(call, dtype);
    case Op::kFunction: return call_function(call, dtype);
    case Op::kIntrinsic: return emit_intrinsic(call, dtype);
    default: break;
  }
  const OpClass kind = info(call.op).op_class;
  if (kind == OpClass::kBits) return emit_bits(call, dtype.element());
  if (kind < OpClass::kBits) return emit_maths(call, dtype.element());
  fail_at(call.span, ErrorKind::kProgram, "`{}` cannot run in a CUDA kernel",
          call.name.empty() ? info(call.op).name : call.name);
}

}  // namespace tilewright::cuda
