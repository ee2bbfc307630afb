// Keeps the arithmetic of addresses out of a tile.
#pragma once

namespace llvm {
class Pass;
}

namespace tilewright::cpu {

/// Takes the fixed part of each address out of the innermost loops, which LLVM will not do while
/// registers are short. A load on AArch64 reaches only 256 bytes behind a pointer, so there it also
/// moves a pointer back to the lowest address that a basic block takes from it.
llvm::Pass* create_address_pass();

}  // namespace tilewright::cpu
