#include "tilewright/codegen/cpu/addresses.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Pass.h>

namespace tilewright::cpu {
namespace {

constexpr int64_t kLeastDisplacement = -256;

struct Address {
  llvm::GetElementPtrInst* instruction;
  int64_t bytes;
};

bool rebase(llvm::BasicBlock& block) {
  llvm::MapVector<llvm::Value*, llvm::SmallVector<Address>> by_pointer;
  for (llvm::Instruction& instruction : block) {
    auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction);
    llvm::APInt bytes(64, 0);
    if (address && address->getType()->isPointerTy() &&
        address->accumulateConstantOffset(block.getDataLayout(), bytes))
      by_pointer[address->getPointerOperand()].push_back({address, bytes.getSExtValue()});
  }
  bool has_changed = false;
  for (const auto& [pointer, addresses] : by_pointer) {
    const int64_t lowest = std::ranges::min(addresses, {}, &Address::bytes).bytes;
    if (lowest >= kLeastDisplacement || addresses.size() < 2) continue;
    // It is read again, since it may itself have been replaced.
    llvm::Value* old = addresses[0].instruction->getPointerOperand();
    llvm::IRBuilder<> builder(addresses[0].instruction);
    // Without the freeze, instruction selection would add the two constants up again.
    llvm::Value* base = builder.CreateFreeze(builder.CreatePtrAdd(old, builder.getInt64(lowest)));
    for (const auto& [instruction, bytes] : addresses) {
      builder.SetInsertPoint(instruction);
      instruction->replaceAllUsesWith(builder.CreatePtrAdd(base, builder.getInt64(bytes - lowest)));
      instruction->eraseFromParent();
    }
    has_changed = true;
  }
  return has_changed;
}

/// A pointer that is only a constant from another stays, since it needs no register there.
bool hoist(const llvm::Loop& loop) {
  llvm::BasicBlock* before = loop.getLoopPredecessor();
  bool has_changed = false;
  if (!before || !loop.isInnermost()) return has_changed;
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(*block)) {
      const auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction);
      if (address && address->getType()->isPointerTy() && !address->hasAllConstantIndices())
        loop.makeLoopInvariant(&instruction, has_changed, before->getTerminator());
    }
  }
  return has_changed;
}

class AddressPass : public llvm::FunctionPass {
 public:
  AddressPass() : FunctionPass(id_) {}

  bool runOnFunction(llvm::Function& function) override {
    bool has_changed = false;
    const llvm::LoopInfo loops{llvm::DominatorTree(function)};
    for (const llvm::Loop* loop : loops.getLoopsInPreorder()) has_changed |= hoist(*loop);
    if (!function.getParent()->getTargetTriple().isAArch64()) return has_changed;
    for (llvm::BasicBlock& block : function) has_changed |= rebase(block);
    return has_changed;
  }

 private:
  static inline char id_ = 0;
};

}  // namespace

llvm::Pass* create_address_pass() { return new AddressPass(); }

}  // namespace tilewright::cpu
