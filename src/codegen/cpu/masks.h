// Masked loads and stores, for processors that have no instruction for them.
#pragma once

namespace llvm {
class Pass;
}

namespace tilewright::cpu {

/// LLVM would move each lane by itself. After this pass a constant mask gives shorter vectors, and
/// any other is first tested for having every lane on.
llvm::Pass* create_mask_pass();

}  // namespace tilewright::cpu
