#include "tilewright/codegen/cpu/masks.h"

#include <bit>

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Pass.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

namespace tilewright::cpu {
namespace {

using llvm::Value;

/// A masked load or store of neighbouring elements.
class Masked {
 public:
  explicit Masked(llvm::IntrinsicInst& call)
      : call_(call),
        builder_(&call),
        stored_(call.getType()->isVoidTy() ? call.getArgOperand(0) : nullptr),
        pointer_(call.getArgOperand(stored_ ? 1 : 0)),
        mask_(call.getArgOperand(stored_ ? 2 : 1)),
        type_(llvm::cast<llvm::FixedVectorType>(stored_ ? stored_->getType() : call.getType())),
        alignment_(type_->getScalarSizeInBits() / 8) {}

  /// Whether it is one of numbers. A user may call LLVM's intrinsics with other elements.
  static bool matches(const llvm::IntrinsicInst& call) {
    const bool is_store = call.getIntrinsicID() == llvm::Intrinsic::masked_store;
    if (!is_store && call.getIntrinsicID() != llvm::Intrinsic::masked_load) return false;
    return (is_store ? call.getArgOperand(0)->getType() : call.getType())->getScalarSizeInBits() >=
           8;
  }

  /// Returns whether it changed anything.
  bool simplify(const llvm::TargetTransformInfo& costs) {
    const bool is_native = stored_ ? costs.isLegalMaskedStore(type_, alignment_, 0)
                                   : costs.isLegalMaskedLoad(type_, alignment_, 0);
    if (!llvm::isa<llvm::Constant>(mask_) || llvm::isa<llvm::ConstantExpr>(mask_)) {
      if (!is_native) branch_on_all_lanes();
      return !is_native;
    }
    llvm::APInt lanes(type_->getNumElements(), 0);
    for (unsigned lane = 0; lane < lanes.getBitWidth(); ++lane)
      lanes.setBitVal(lane,
                      !llvm::cast<llvm::Constant>(mask_)->getAggregateElement(lane)->isNullValue());
    // LLVM 22 makes a plain store of a single lane too, but where the value was narrowed just
    // before, it stores the wide value, over the next element.
    if (lanes.isZero() || (is_native && !(stored_ && lanes.isPowerOf2()))) return false;
    stored_ ? store_runs(lanes) : load_span(lanes);
    call_.eraseFromParent();
    return true;
  }

 private:
  Value* address_of(unsigned lane) {
    return builder_.CreateConstGEP1_64(type_->getElementType(), pointer_, lane);
  }

  void store_runs(llvm::APInt lanes) {
    while (!lanes.isZero()) {
      const unsigned first = lanes.countr_zero();
      const unsigned count = lanes.lshr(first).countr_one();
      Value* run = count == 1 ? builder_.CreateExtractElement(stored_, first)
                              : builder_.CreateShuffleVector(
                                    stored_, llvm::createSequentialMask(first, count, 0));
      builder_.CreateAlignedStore(run, address_of(first), alignment_);
      lanes.clearLowBits(first + count);
    }
  }

  /// Puts `count` elements, a power of two that divides `first`, in their lanes of `vector`.
  Value* load_into(Value* vector, unsigned first, unsigned count) {
    const unsigned bits = count * type_->getScalarSizeInBits();
    const auto load = [&](llvm::Type* type) {
      return builder_.CreateAlignedLoad(type, address_of(first), alignment_);
    };
    llvm::Type* whole = vector->getType();
    if (bits > 64) {
      Value* part = load(llvm::FixedVectorType::get(type_->getElementType(), count));
      return builder_.CreateInsertVector(whole, vector, part, first);
    }
    llvm::Type* word = builder_.getIntNTy(bits);
    Value* words = builder_.CreateBitCast(
        vector, llvm::FixedVectorType::get(word, whole->getPrimitiveSizeInBits() / bits));
    return builder_.CreateBitCast(builder_.CreateInsertElement(words, load(word), first / count),
                                  whole);
  }

  /// What lies between two elements of a buffer may be read too.
  void load_span(const llvm::APInt& lanes) {
    const unsigned size = type_->getNumElements();
    Value* span = llvm::Constant::getNullValue(
        llvm::FixedVectorType::get(type_->getElementType(), std::bit_ceil(size)));
    for (unsigned first = lanes.countr_zero(); first < lanes.getActiveBits();) {
      unsigned count = std::bit_floor(lanes.getActiveBits() - first);
      while (first % count != 0) count /= 2;
      span = load_into(span, first, count);
      first += count;
    }
    if (!std::has_single_bit(size))
      span = builder_.CreateShuffleVector(span, llvm::createSequentialMask(0, size, 0));
    auto* otherwise = llvm::dyn_cast<llvm::Constant>(call_.getArgOperand(2));
    const bool is_done = lanes.isShiftedMask() && otherwise && otherwise->isNullValue();
    call_.replaceAllUsesWith(is_done ? span
                                     : builder_.CreateSelect(mask_, span, call_.getArgOperand(2)));
  }

  void branch_on_all_lanes() {
    llvm::Instruction* whole = nullptr;
    llvm::Instruction* partial = nullptr;
    llvm::SplitBlockAndInsertIfThenElse(builder_.CreateAndReduce(mask_), call_.getIterator(),
                                        &whole, &partial);
    llvm::BasicBlock* join = call_.getParent();
    call_.moveBefore(partial->getIterator());
    builder_.SetInsertPoint(whole);
    if (stored_) {
      builder_.CreateAlignedStore(stored_, pointer_, alignment_);
      return;
    }
    Value* all = builder_.CreateAlignedLoad(type_, pointer_, alignment_);
    llvm::PHINode* result = llvm::IRBuilder<>(join, join->begin()).CreatePHI(type_, 2);
    call_.replaceAllUsesWith(result);
    result->addIncoming(all, whole->getParent());
    result->addIncoming(&call_, partial->getParent());
  }

  llvm::IntrinsicInst& call_;
  llvm::IRBuilder<> builder_;
  Value* stored_;  // Null for a load.
  Value* pointer_;
  Value* mask_;
  llvm::FixedVectorType* type_;
  llvm::Align alignment_;
};

class MaskPass : public llvm::FunctionPass {
 public:
  MaskPass() : FunctionPass(id_) {}

  void getAnalysisUsage(llvm::AnalysisUsage& usage) const override {
    usage.addRequired<llvm::TargetTransformInfoWrapperPass>();
  }

  bool runOnFunction(llvm::Function& function) override {
    llvm::SmallVector<llvm::IntrinsicInst*> calls;
    for (llvm::Instruction& instruction : instructions(function)) {
      auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (call && Masked::matches(*call)) calls.push_back(call);
    }
    const llvm::TargetTransformInfo& costs =
        getAnalysis<llvm::TargetTransformInfoWrapperPass>().getTTI(function);
    bool has_changed = false;
    for (llvm::IntrinsicInst* call : calls) has_changed |= Masked(*call).simplify(costs);
    return has_changed;
  }

 private:
  static inline char id_ = 0;
};

}  // namespace

llvm::Pass* create_mask_pass() { return new MaskPass(); }

}  // namespace tilewright::cpu
