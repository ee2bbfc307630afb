// Built-in functions, and calls to C and to LLVM's intrinsics.
#include <bit>

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include "tilewright/codegen/cpu/emitter.h"
#include "tilewright/codegen/cpu/maths.h"
#include "tilewright/ir/build.h"
#include "tilewright/runtime/device_code.h"

namespace tilewright::cpu {
namespace {

llvm::Intrinsic::ID intrinsic_for(Op op) {
  switch (op) {
    case Op::kSqrt: return llvm::Intrinsic::sqrt;
    case Op::kAbs: return llvm::Intrinsic::fabs;
    case Op::kFloor: return llvm::Intrinsic::floor;
    case Op::kCeil: return llvm::Intrinsic::ceil;
    case Op::kTrunc: return llvm::Intrinsic::trunc;
    case Op::kRound:
    case Op::kNearbyint: return llvm::Intrinsic::roundeven;
    case Op::kCopysign: return llvm::Intrinsic::copysign;
    case Op::kFma: return llvm::Intrinsic::fma;
    default: return llvm::Intrinsic::not_intrinsic;
  }
}

/// The feature that a processor's intrinsic needs, or "" if it is not one of the families that we
/// know.
std::string feature_for_intrinsic(const std::string& name) {
  constexpr std::pair<std::string_view, std::string_view> kFamilies[] = {
      {"x86.avx512.vpdp", "avx512vnni"},
      {"x86.avx512.pmadd", "avx512bw"},
      {"x86.avx512bf16.", "avx512bf16"},
      {"x86.avx2.pmadd", "avx2"},
      {"x86.avx2.phadd", "avx2"},
      {"x86.avx2.pack", "avx2"},
      {"x86.avx2.psad", "avx2"},
      {"x86.avx.", "avx"},
      {"x86.ssse3.", "ssse3"},
      {"x86.sse41.", "sse4.1"},
      {"x86.sse2.", "sse2"},
      {"x86.sse.", "sse"},
      {"aarch64.neon.sdot", "dotprod"},
      {"aarch64.neon.udot", "dotprod"},
      {"aarch64.neon.usdot", "i8mm"},
      {"aarch64.neon.smmla", "i8mm"},
      {"aarch64.neon.ummla", "i8mm"},
      {"aarch64.neon.usmmla", "i8mm"},
      {"aarch64.neon.bf", "bf16"},
      {"aarch64.neon.", "neon"}};
  for (const auto& [prefix, feature] : kFamilies) {
    if (name.starts_with(fmt::format("llvm.{}", prefix))) return std::string(feature);
  }
  return "";
}

/// The instruction that adds products of `a` and `b` to a register of `bits` bits.
llvm::Function* dot_product_for(llvm::Module& module, const Target& target, DType a, DType b,
                                int bits) {
  const auto declare = [&](const std::string& name, llvm::ArrayRef<llvm::Type*> overloads) {
    return llvm::Intrinsic::getOrInsertDeclaration(
        &module, llvm::Intrinsic::lookupIntrinsicID(name), overloads);
  };
  if (!target.is_arm())
    return declare(
        fmt::format("llvm.x86.avx512{}.{}", a.is_float() ? "bf16.dpbf16ps" : ".vpdpbusd", bits),
        {});
  llvm::IRBuilder<> types(module.getContext());
  const auto filled_with = [&](llvm::Type* element) {
    return llvm::FixedVectorType::get(element, bits / element->getScalarSizeInBits());
  };
  if (a.is_float())
    return declare("llvm.aarch64.neon.bfdot",
                   {filled_with(types.getFloatTy()), filled_with(types.getBFloatTy())});
  return declare(fmt::format("llvm.aarch64.neon.{}dot", a != b          ? "us"
                                                        : a.is_signed() ? "s"
                                                                        : "u"),
                 {filled_with(types.getInt32Ty()), filled_with(types.getInt8Ty())});
}

std::vector<llvm::Type*> types_of(llvm::ArrayRef<llvm::Value*> values) {
  std::vector<llvm::Type*> types;
  for (const llvm::Value* value : values) types.push_back(value->getType());
  return types;
}

}  // namespace

Emitter::Value* Emitter::call_libm(std::string_view name, llvm::ArrayRef<Value*> args) {
  llvm::Type* element = args[0]->getType()->getScalarType();
  llvm::FunctionCallee function = module_.getOrInsertFunction(
      std::string(name) + (element->isFloatTy() ? "f" : ""),
      llvm::FunctionType::get(element, std::vector(args.size(), element), false));
  const auto call = [&](llvm::ArrayRef<Value*> scalars) {
    llvm::CallInst* result = builder_.CreateCall(function, scalars);
    result->setDoesNotAccessMemory();
    return result;
  };
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(args[0]->getType());
  if (!vector) return call(args);
  Value* result = args[0];
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> scalars;
    for (Value* arg : args) scalars.push_back(builder_.CreateExtractElement(arg, lane));
    result = builder_.CreateInsertElement(result, call(scalars), lane);
  }
  return result;
}

/// The arguments are float32s or float64s.
Emitter::Value* Emitter::emit_maths(Op op, llvm::ArrayRef<Value*> args) {
  Value* x = args[0];
  llvm::Type* type = x->getType();
  if (const llvm::Intrinsic::ID id = intrinsic_for(op))
    return builder_.CreateIntrinsic(id, {type}, args);
  const auto exactly = [&] { return call_libm(info(op).name, args); };
  if (Value* inlined = inline_maths(builder_, target_, op, args, exactly)) return inlined;
  Value* one = llvm::ConstantFP::get(type, 1);
  switch (op) {
    case Op::kRsqrt: return builder_.CreateFDiv(one, emit_maths(Op::kSqrt, {x}));
    case Op::kSigmoid: {
      Value* small = emit_maths(Op::kExp, {builder_.CreateFNeg(emit_maths(Op::kAbs, {x}))});
      Value* is_negative = builder_.CreateFCmpOLT(x, llvm::Constant::getNullValue(type));
      return builder_.CreateFDiv(builder_.CreateSelect(is_negative, small, one),
                                 builder_.CreateFAdd(one, small));
    }
    case Op::kIsNan: return builder_.CreateFCmpUNO(x, x);
    case Op::kIsInf:
      return builder_.CreateFCmpOEQ(emit_maths(Op::kAbs, {x}), llvm::ConstantFP::getInfinity(type));
    case Op::kIsFinite:
      return builder_.CreateFCmpOLT(emit_maths(Op::kAbs, {x}), llvm::ConstantFP::getInfinity(type));
    default: return exactly();
  }
}

Emitter::Value* Emitter::next_after_half(Value* from, Value* to, DType dtype) {
  Value* x = widen(from, dtype);
  Value* y = widen(to, dtype);
  Value* zero = llvm::Constant::getNullValue(x->getType());
  Value* one = llvm::ConstantInt::get(from->getType(), 1);
  Value* shrinks =
      builder_.CreateXor(builder_.CreateFCmpOGT(y, x), builder_.CreateFCmpOGT(x, zero));
  Value* result =
      builder_.CreateSelect(shrinks, builder_.CreateSub(from, one), builder_.CreateAdd(from, one));
  result = builder_.CreateSelect(builder_.CreateFCmpOEQ(x, zero),
                                 builder_.CreateOr(builder_.CreateAnd(to, 0x8000), one), result);
  result = builder_.CreateSelect(builder_.CreateFCmpUEQ(x, y), to, result);
  return builder_.CreateSelect(builder_.CreateFCmpUNO(x, x), from, result);
}

Emitter::Value* Emitter::call_llvm(const Call& call, DType dtype) {
  const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(call.name);
  if (id == llvm::Intrinsic::not_intrinsic)
    fail_at(call.span, ErrorKind::kProgram, "LLVM has no intrinsic `{}`", call.name);
  // LLVM's own complaint about a missing instruction would name neither the feature nor the line.
  if (llvm::Intrinsic::isTargetIntrinsic(id)) {
    const std::string feature = feature_for_intrinsic(call.name);
    if (feature.empty())
      fail_at(call.span, ErrorKind::kProgram, "`{}` is not supported on this target", call.name);
    if (!target_.has_feature(feature)) {
      fail_at(call.span, ErrorKind::kProgram, "`{}` needs {}, which the target {} lacks", call.name,
              feature, target_.cpu);
    }
  }
  std::vector<Value*> args;
  for (const Expr& arg : call.args) args.push_back(emit(arg));
  if (!llvm::Intrinsic::isOverloaded(id)) {
    // How vectors are divided into lanes differs between LLVM's releases.
    const llvm::FunctionType* expected = llvm::Intrinsic::getType(builder_.getContext(), id);
    for (unsigned i = 0; i < args.size() && i < expected->getNumParams(); ++i) {
      llvm::Type* type = expected->getParamType(i);
      if (type->isVectorTy() && llvm::CastInst::isBitCastable(args[i]->getType(), type))
        args[i] = builder_.CreateBitCast(args[i], type);
    }
  }
  llvm::SmallVector<llvm::Type*> overloads;
  if (!llvm::Intrinsic::getIntrinsicSignature(
          id, llvm::FunctionType::get(type_of(dtype), types_of(args), false), overloads)) {
    fail_at(call.span, ErrorKind::kProgram, "the types of this call do not fit `{}`", call.name);
  }
  llvm::Function* function = llvm::Intrinsic::getOrInsertDeclaration(&module_, id, overloads);
  for (unsigned i = 0; i < args.size(); ++i) {
    if (function->hasParamAttribute(i, llvm::Attribute::ImmArg) &&
        !llvm::isa<llvm::ConstantInt>(args[i])) {
      fail_at(call.span, ErrorKind::kProgram, "argument {} of `{}` must be a constant", i,
              call.name);
    }
  }
  return builder_.CreateCall(function, args);
}

/// One instruction for each register's worth of lanes.
Emitter::Value* Emitter::emit_dot_product(const Call& call, DType dtype) {
  const unsigned lanes = dtype.lanes;
  const unsigned width = std::clamp<unsigned>(std::bit_ceil(lanes), 4, target_.vector_bits / 32);
  llvm::Function* function = dot_product_for(module_, target_, call.args[3].dtype(),
                                             call.args[4].dtype(), static_cast<int>(width * 32));
  const std::array operands{emit(call.args[0]), emit(call.args[1]), emit(call.args[2])};
  const auto part_of = [&](Value* vector, unsigned first, unsigned count, unsigned size) {
    if (first == 0 && count == size &&
        llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements() == size)
      return vector;
    return builder_.CreateShuffleVector(vector,
                                        llvm::createSequentialMask(first, count, size - count));
  };
  std::vector<Value*> sums;
  for (unsigned first = 0; first < lanes; first += width) {
    std::vector<Value*> args;
    for (const llvm::Argument& param : function->args()) {
      Value* part = part_of(operands[args.size()], first, std::min(width, lanes - first), width);
      args.push_back(builder_.CreateBitCast(part, param.getType()));
    }
    sums.push_back(builder_.CreateCall(function, args));
  }
  return part_of(sums.size() == 1 ? sums[0] : llvm::concatenateVectors(builder_, sums), 0, lanes,
                 lanes);
}

Emitter::Value* Emitter::emit_call(const Call& call, DType dtype) {
  const std::vector<Expr>& args = call.args;
  const DType first = args.empty() ? kVoid : args[0].dtype();
  const auto emit_all = [&] {
    std::vector<Value*> values;
    for (const Expr& arg : args) values.push_back(emit(arg));
    return values;
  };
  switch (call.op) {
    case Op::kBitNot: return builder_.CreateNot(emit(args[0]));
    case Op::kPopcount: return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, emit(args[0]));
    case Op::kClz:
      return builder_.CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, emit(args[0]),
                                            builder_.getFalse());
    case Op::kIfThenElse:
      if (first.is_vector()) return emit(select(args[0], args[1], args[2]));
      return choose(emit(args[0]), [&] { return emit(args[1]); }, [&] { return emit(args[2]); });
    case Op::kReinterpret: {
      Value* value = emit(args[0]);
      // LLVM would unpack a vector that is too short for a register, and pack it again.
      if (auto* read = llvm::dyn_cast<llvm::LoadInst>(value);
          read && args[0].as<Load>() && !args[0].as<Load>()->indices.empty() && read->use_empty() &&
          first.is_vector() && dtype.is_integer() && !dtype.is_vector()) {
        read->mutateType(type_of(dtype));
        return read;
      }
      if (first.is_bool()) value = builder_.CreateZExt(value, stored_type_of(first));
      if (first.is_handle()) value = builder_.CreatePtrToInt(value, builder_.getInt64Ty());
      if (dtype.is_handle())
        return builder_.CreateIntToPtr(builder_.CreateBitCast(value, builder_.getInt64Ty()),
                                       type_of(dtype));
      value = builder_.CreateBitCast(value, stored_type_of(dtype));
      return dtype.is_bool() ? builder_.CreateIsNotNull(value) : value;
    }
    case Op::kAddressOf: {
      const Load& element = *args[0].as<Load>();
      const Expr& index = element.indices[0];
      return address(element.buffer, index.as<Ramp>() ? index.as<Ramp>()->base : index);
    }
    case Op::kAccessPtr:
      return builder_.CreateGEP(builder_.getInt8Ty(), emit(args[1]),
                                emit(cast(kInt64, args[2]) * first.bytes()));
    case Op::kExtern:
    case Op::kPureExtern: {
      if (call.name.starts_with("llvm.") || call.name.starts_with("tilewright_") ||
          call.name.empty()) {
        fail_at(call.span, ErrorKind::kProgram, "`{}` cannot be the name of an external function",
                call.name);
      }
      const std::vector<Value*> values = emit_all();
      auto* type = llvm::FunctionType::get(type_of(dtype), types_of(values), false);
      return builder_.CreateCall(module_.getOrInsertFunction(call.name, type), values);
    }
    case Op::kLlvm:
    case Op::kPureLlvm: return call_llvm(call, dtype);
    case Op::kFunction: return emit_function_call(call, dtype);
    case Op::kIntrinsic:
      if (call.name == kDotProduct && args.size() == 5 &&
          target_.has_dot_product(args[3].dtype(), args[4].dtype()))
        return emit_dot_product(call, dtype);
      if (call.name == "tvm_thread_invariant" && args.size() == 1) return emit(args[0]);
      if (target_.gpu && call.name == kDeviceRequest && !args.empty())
        return emit_device_request(call);
      if (target_.gpu && call.name == "tvm_stack_alloca" && args.size() == 2 &&
          is_int(args[1], 1)) {
        llvm::AllocaInst* tensor_map = stack_slot(builder_.getInt64Ty(), runtime::kTensorMap.lanes);
        tensor_map->setAlignment(llvm::Align(64));
        return tensor_map;
      }
      break;

    default: break;
  }
  if (info(call.op).op_class > OpClass::kTest) {
    fail_at(call.span, ErrorKind::kProgram, "`{}` cannot run on a CPU",
            call.name.empty() ? info(call.op).name : call.name);
  }
  std::vector<Value*> values = emit_all();
  if (call.op == Op::kNextafter && first.bits == 16)
    return next_after_half(values[0], values[1], first);
  for (Value*& value : values) value = widen(value, first);
  Value* result = emit_maths(call.op, values);
  return dtype.is_bool() ? result : narrow(result, dtype);
}

}  // namespace tilewright::cpu
