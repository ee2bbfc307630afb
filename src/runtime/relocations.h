// All of the loader that depends on the processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <elf.h>

#include "tilewright/runtime/features.h"

namespace tilewright::runtime {

inline constexpr uint16_t kHostMachine = kHostIsArm ? EM_AARCH64 : EM_X86_64;

/// Each symbol has a stub: a jump through a word that holds the symbol's address, which may be too
/// far away for a relative call. The word doubles as its entry in the global offset table.
inline constexpr int64_t kStubBytes = 16;
void write_stub(std::byte* stub, const std::byte* symbol);

struct Relocation {
  uint32_t type;
  std::byte* place;
  int64_t room;  // The bytes from `place` to the end of its section.
  int64_t addend;
  std::byte* symbol;
  std::byte* stub;
  bool is_external;
};
void relocate(const Relocation& relocation);

/// Throws a kRuntime error that gives `problem`, unless `condition` holds.
void require_loadable(bool condition, std::string_view problem);

}  // namespace tilewright::runtime
