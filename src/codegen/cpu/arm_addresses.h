// Addresses for AArch64, which needs an instruction for what x86 does within a load.
#pragma once

namespace llvm {
class Pass;
}

namespace tilewright::cpu {

/// Takes the fixed part of each address out of the innermost loops. And since a load reaches far
/// ahead of a pointer but only 256 bytes behind it, moves a pointer back to the lowest address that
/// a basic block takes from it.
llvm::Pass* create_arm_address_pass();

}  // namespace tilewright::cpu
