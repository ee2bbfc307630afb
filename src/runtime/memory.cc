#include "tilewright/runtime/memory.h"

#include "tilewright/support/error.h"

namespace tilewright::runtime {

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  const Allocation allocation = Allocation::of(bytes);
  if (!allocation.memory)
    fail(ErrorKind::kRuntime, "out of memory: cannot allocate {} bytes", bytes);
  return {allocation.memory, [allocation](std::byte*) { allocation.release(); }};
}

}  // namespace tilewright::runtime
