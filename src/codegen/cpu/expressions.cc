// Constants, operators and selections.
#include <numeric>

#include "tilewright/codegen/cpu/emitter.h"
#include "tilewright/codegen/cpu/maths.h"
#include "tilewright/ir/build.h"

namespace tilewright::cpu {
namespace {

using Predicate = llvm::CmpInst::Predicate;

/// In the order of `BinaryOp`, from kEq.
constexpr Predicate kFloatTests[] = {Predicate::FCMP_OEQ, Predicate::FCMP_UNE, Predicate::FCMP_OLT,
                                     Predicate::FCMP_OLE, Predicate::FCMP_OGT, Predicate::FCMP_OGE};
constexpr Predicate kSignedTests[] = {Predicate::ICMP_EQ,  Predicate::ICMP_NE,
                                      Predicate::ICMP_SLT, Predicate::ICMP_SLE,
                                      Predicate::ICMP_SGT, Predicate::ICMP_SGE};

size_t test_position(BinaryOp op) {
  return static_cast<size_t>(op) - static_cast<size_t>(BinaryOp::kEq);
}

/// Whether evaluating it does more than compute with what is in registers.
bool may_fault(const Expr& expr) {
  bool found = expr.has_effects();
  for_each<Load>(expr, [&](const Load& read) { found |= !read.indices.empty(); });
  return found;
}

const llvm::APInt* uniform_constant(llvm::Value* value) {
  auto* fixed = llvm::dyn_cast<llvm::Constant>(value);
  if (fixed && value->getType()->isVectorTy()) fixed = fixed->getSplatValue();
  const auto* number = llvm::dyn_cast_or_null<llvm::ConstantInt>(fixed);
  return number ? &number->getValue() : nullptr;
}

}  // namespace

llvm::Type* Emitter::type_of(DType dtype) {
  llvm::Type* element = builder_.getVoidTy();
  if (dtype.is_handle()) {
    element = builder_.getPtrTy();
  } else if (dtype.is_float() && dtype.bits > 16) {
    element = dtype.bits == 32 ? builder_.getFloatTy() : builder_.getDoubleTy();
  } else if (!dtype.is_void()) {
    element = builder_.getIntNTy(dtype.is_bool() ? 1 : dtype.bits);
  }
  return dtype.is_vector() ? llvm::FixedVectorType::get(element, dtype.lanes) : element;
}

llvm::Type* Emitter::stored_type_of(DType dtype) {
  return type_of(dtype.is_bool() ? kUInt8.with_lanes(dtype.lanes) : dtype);
}

Emitter::Value* Emitter::emit(const Expr& expr) {
  const DType dtype = expr.dtype();
  return expr.match(
      [&](const IntImm& node) -> Value* {
        return llvm::ConstantInt::get(type_of(dtype), node.value, dtype.is_signed());
      },
      [&](const FloatImm& node) -> Value* {
        if (dtype.bits == 16) return builder_.getInt16(to_half_bits(node.value, dtype));
        return llvm::ConstantFP::get(type_of(dtype), node.value);
      },
      [&](const StringImm& node) -> Value* { return builder_.CreateGlobalString(node.value); },
      [&](const Variable& node) -> Value* {
        const auto found = frame_.values.find(Var::from(expr));
        if (found == frame_.values.end()) {
          fail(ErrorKind::kProgram,
               "`{}` has no value here; a called function's sizes must be among its parameters",
               std::string(node.name));
        }
        return found->second;
      },
      [&](const Cast& node) -> Value* {
        return convert(emit(node.value), node.value.dtype(), dtype);
      },
      [&](const Binary& node) -> Value* { return emit_binary(node); },
      [&](const Not& node) -> Value* { return builder_.CreateNot(emit(node.a)); },
      [&](const Select& node) -> Value* {
        Value* condition = in_mask_register(emit(node.condition));
        Value* if_true = emit(node.true_value);
        return builder_.CreateSelect(condition, if_true, emit(node.false_value));
      },
      [&](const Load& node) -> Value* { return emit_load(node, dtype); },
      [&](const Ramp& node) -> Value* {
        Value* base = builder_.CreateVectorSplat(dtype.lanes, emit(node.base));
        Value* stride = builder_.CreateVectorSplat(dtype.lanes, emit(node.stride));
        return builder_.CreateAdd(
            base, builder_.CreateMul(stride, builder_.CreateStepVector(type_of(dtype))));
      },
      [&](const Broadcast& node) -> Value* {
        return builder_.CreateVectorSplat(dtype.lanes, emit(node.value));
      },
      [&](const Shuffle& node) -> Value* { return emit_shuffle(node); },
      [&](const Call& node) -> Value* { return emit_call(node, dtype); },
      [&](const LetExpr& node) -> Value* {
        Value* value = emit(node.value);
        frame_.values[node.var] = value;
        Value* result = emit(node.body);
        frame_.values.erase(node.var);
        return result;
      },
      [](const Reduce&) -> Value* {
        fail(ErrorKind::kProgram, "a `te` reduction is outside `create_prim_func`");
      });
}

/// Evaluates one of two arms. They give null if they are statements.
Emitter::Value* Emitter::choose(Value* condition, llvm::function_ref<Value*()> if_true,
                                llvm::function_ref<Value*()> if_false) {
  if (const llvm::APInt* known = uniform_constant(condition))
    return known->isOne() ? if_true() : if_false();
  const std::array starts{new_block("then"), new_block("else")};
  llvm::BasicBlock* join = new_block("join");
  builder_.CreateCondBr(condition, starts[0], starts[1]);
  std::array<std::pair<Value*, llvm::BasicBlock*>, 2> ends;
  for (size_t arm = 0; arm < 2; ++arm) {
    builder_.SetInsertPoint(starts[arm]);
    ends[arm].first = arm == 0 ? if_true() : if_false();
    ends[arm].second = builder_.GetInsertBlock();
    builder_.CreateBr(join);
  }
  builder_.SetInsertPoint(join);
  if (!ends[0].first) return nullptr;
  llvm::PHINode* result = builder_.CreatePHI(ends[0].first->getType(), 2);
  for (const auto& [value, block] : ends) result->addIncoming(value, block);
  return result;
}

Emitter::Value* Emitter::emit_binary(const Binary& node) {
  const DType dtype = node.a.dtype();
  if (is_logical(node.op) && !dtype.is_vector() && may_fault(node.b)) {
    Value* a = emit(node.a);
    const auto decided = [&] { return a; };
    const auto open = [&] { return emit(node.b); };
    return node.op == BinaryOp::kAnd ? choose(a, open, decided) : choose(a, decided, open);
  }
  if (dtype.is_float() && dtype.bits > 16 &&
      (node.op == BinaryOp::kAdd || node.op == BinaryOp::kSub)) {
    const Binary* right = as_binary(node.b, BinaryOp::kMul);
    if (const Binary* product = right ? right : as_binary(node.a, BinaryOp::kMul)) {
      Value* addend = emit(right ? node.a : node.b);
      Value* x = emit(product->a);
      Value* y = emit(product->b);
      if (node.op == BinaryOp::kSub) (right ? x : addend) = builder_.CreateFNeg(right ? x : addend);
      return builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {x->getType()}, {x, y, addend});
    }
  }
  Value* a = emit(node.a);
  Value* b = emit(node.b);
  if (dtype.is_float()) {
    Value* result = float_binary(node.op, widen(a, dtype), widen(b, dtype), dtype);
    return is_comparison(node.op) ? result : narrow(result, dtype);
  }
  const bool is_bitwise = node.op >= BinaryOp::kBitAnd && node.op <= BinaryOp::kBitXor;
  if (dtype.is_bool() && node.op < BinaryOp::kEq && !is_bitwise) {
    llvm::Type* byte = stored_type_of(dtype);
    return builder_.CreateIsNotNull(
        integer_binary(node.op, builder_.CreateZExt(a, byte), builder_.CreateZExt(b, byte), false));
  }
  return integer_binary(node.op, a, b, dtype.is_signed());
}

Emitter::Value* Emitter::float_binary(BinaryOp op, Value* a, Value* b, DType dtype) {
  switch (op) {
    case BinaryOp::kAdd: return builder_.CreateFAdd(a, b);
    case BinaryOp::kSub: return builder_.CreateFSub(a, b);
    case BinaryOp::kMul: return builder_.CreateFMul(a, b);
    case BinaryOp::kDiv: return builder_.CreateFDiv(a, b);
    case BinaryOp::kMod: return emit_maths(Op::kFmod, {a, b});
    case BinaryOp::kFloorDiv:
      return emit_maths(Op::kFloor, {widen(narrow(builder_.CreateFDiv(a, b), dtype), dtype)});
    case BinaryOp::kFloorMod: {
      Value* rest = emit_maths(Op::kFmod, {a, b});
      Value* zero = llvm::Constant::getNullValue(a->getType());
      Value* differs =
          builder_.CreateXor(builder_.CreateFCmpOLT(rest, zero), builder_.CreateFCmpOLT(b, zero));
      return builder_.CreateSelect(builder_.CreateAnd(builder_.CreateFCmpUNE(rest, zero), differs),
                                   builder_.CreateFAdd(rest, b), rest);
    }
    case BinaryOp::kMin:
    case BinaryOp::kMax: return extremum(builder_, target_, op == BinaryOp::kMax, a, b);
    default:
      TW_ASSERT(is_comparison(op));
      return builder_.CreateFCmp(kFloatTests[test_position(op)], a, b);
  }
}

Emitter::Value* Emitter::integer_binary(BinaryOp op, Value* a, Value* b, bool is_signed) {
  const auto number = [&](uint64_t value) { return llvm::ConstantInt::get(a->getType(), value); };
  const unsigned bits = a->getType()->getScalarSizeInBits();
  switch (op) {
    case BinaryOp::kAdd: return b == number(0) ? a : builder_.CreateAdd(a, b);
    case BinaryOp::kSub: return builder_.CreateSub(a, b);
    case BinaryOp::kMul: return builder_.CreateMul(a, b);
    case BinaryOp::kMin:
    case BinaryOp::kMax:
      return builder_.CreateSelect(
          integer_binary(op == BinaryOp::kMin ? BinaryOp::kLt : BinaryOp::kGt, a, b, is_signed), a,
          b);
    case BinaryOp::kAnd:
    case BinaryOp::kBitAnd: return builder_.CreateAnd(a, b);
    case BinaryOp::kOr:
    case BinaryOp::kBitOr: return builder_.CreateOr(a, b);
    case BinaryOp::kBitXor: return builder_.CreateXor(a, b);
    case BinaryOp::kShiftLeft:
    case BinaryOp::kShiftRight: {
      Value* in_range = builder_.CreateICmpULT(b, number(bits));
      Value* count = builder_.CreateSelect(in_range, b, number(bits - 1));
      if (op == BinaryOp::kShiftRight && is_signed) return builder_.CreateAShr(a, count);
      Value* moved =
          op == BinaryOp::kShiftLeft ? builder_.CreateShl(a, count) : builder_.CreateLShr(a, count);
      return builder_.CreateSelect(in_range, moved, number(0));
    }
    default: break;
  }
  if (!is_comparison(op)) return divide(op, a, b, is_signed);
  const Predicate test = kSignedTests[test_position(op)];
  return builder_.CreateICmp(is_signed ? test : llvm::ICmpInst::getUnsignedPredicate(test), a, b);
}

Emitter::Value* Emitter::divide(BinaryOp op, Value* a, Value* b, bool is_signed) {
  llvm::Type* type = a->getType();
  Value* zero = llvm::Constant::getNullValue(type);
  Value* one = llvm::ConstantInt::get(type, 1);
  const bool floors = is_signed && (op == BinaryOp::kFloorDiv || op == BinaryOp::kFloorMod);
  const bool wants_quotient = op == BinaryOp::kDiv || op == BinaryOp::kFloorDiv;
  const auto finish = [&](Value* quotient) {
    return wants_quotient ? quotient : builder_.CreateSub(a, builder_.CreateMul(quotient, b));
  };
  if (const llvm::APInt* divisor = uniform_constant(b);
      divisor && divisor->isStrictlyPositive() && floors) {
    if (divisor->isPowerOf2()) {
      return wants_quotient ? builder_.CreateAShr(a, divisor->logBase2())
                            : builder_.CreateAnd(a, *divisor - 1);
    }
    // For a negative `a`, floor(a / b) is ~(~a / b).
    Value* sign = builder_.CreateAShr(a, type->getScalarSizeInBits() - 1);
    return finish(builder_.CreateXor(builder_.CreateUDiv(builder_.CreateXor(a, sign), b), sign));
  }
  // The hardware traps on 0, and on -1 with the least dividend.
  Value* is_zero = builder_.CreateIsNull(b);
  Value* quotient = nullptr;
  if (is_signed) {
    Value* negates = builder_.CreateICmpEQ(b, llvm::Constant::getAllOnesValue(type));
    Value* safe = builder_.CreateSelect(builder_.CreateOr(is_zero, negates), one, b);
    quotient = builder_.CreateSDiv(a, safe);
    if (floors) {
      Value* inexact = builder_.CreateICmpNE(builder_.CreateMul(quotient, safe), a);
      Value* negative = builder_.CreateIsNeg(builder_.CreateXor(a, b));
      quotient = builder_.CreateSub(
          quotient, builder_.CreateZExt(builder_.CreateAnd(inexact, negative), type));
    }
    quotient = builder_.CreateSelect(negates, builder_.CreateNeg(a), quotient);
  } else {
    quotient = builder_.CreateUDiv(a, builder_.CreateSelect(is_zero, one, b));
  }
  return builder_.CreateSelect(is_zero, zero, finish(quotient));
}

Emitter::Value* Emitter::emit_shuffle(const Shuffle& node) {
  std::vector<Value*> parts;
  for (const Expr& vector : node.vectors) parts.push_back(emit(vector));
  const DType first = node.vectors[0].dtype();
  if (node.indices.size() > 1 && first.is_vector() && parts.size() <= 2 &&
      node.vectors.back().dtype() == first) {
    return builder_.CreateShuffleVector(parts[0], parts.back(),
                                        std::vector<int>(node.indices.begin(), node.indices.end()));
  }
  const auto lane = [&](int64_t index) {
    size_t part = 0;
    for (; index >= node.vectors[part].dtype().lanes; ++part)
      index -= node.vectors[part].dtype().lanes;
    return node.vectors[part].dtype().is_vector()
               ? builder_.CreateExtractElement(parts[part], index)
               : parts[part];
  };
  if (node.indices.size() == 1) return lane(node.indices[0]);
  Value* result =
      llvm::PoisonValue::get(type_of(first.with_lanes(static_cast<int>(node.indices.size()))));
  for (size_t i = 0; i < node.indices.size(); ++i)
    result = builder_.CreateInsertElement(result, lane(node.indices[i]), i);
  return result;
}

}  // namespace tilewright::cpu
