#include "tilewright/runtime/memory.h"

#include <cstdlib>
#include <cstring>
#include <vector>

#include <sys/mman.h>

#include "tilewright/support/error.h"
#include "tilewright/support/integer.h"

namespace tilewright::runtime {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 56;

struct ScratchBlock {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

thread_local std::vector<ScratchBlock> scratch_blocks;
thread_local size_t scratch_depth = 0;

}  // namespace

std::shared_ptr<std::byte> try_allocate(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxBytes) return nullptr;
  if (bytes < kHugePage / 4) {
    const int64_t size = round_up(std::max<int64_t>(bytes, 1), kCacheLine);
    void* memory = std::aligned_alloc(kCacheLine, size);
    if (!memory) return nullptr;
    return {static_cast<std::byte*>(std::memset(memory, 0, size)), std::free};
  }
  const int64_t size = round_up(bytes, kHugePage);
  const int64_t mapped = size + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  auto* aligned = static_cast<std::byte*>(base) + (-reinterpret_cast<uintptr_t>(base) % kHugePage);
  madvise(aligned, size, MADV_HUGEPAGE);
  return {aligned, [base, mapped](std::byte*) { munmap(base, mapped); }};
}

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  std::shared_ptr<std::byte> memory = try_allocate(bytes);
  if (!memory) fail(ErrorKind::kRuntime, "out of memory: cannot allocate {} bytes", bytes);
  return memory;
}

void* push_scratch(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxBytes) return nullptr;
  if (scratch_depth == scratch_blocks.size()) scratch_blocks.emplace_back();
  ScratchBlock& block = scratch_blocks[scratch_depth];
  if (!block.memory || block.bytes < bytes) {
    // Blocks start at different places in a page, so that they do not meet in the same cache sets.
    const auto skew = static_cast<int64_t>(scratch_depth % 8 * 9 * kCacheLine);
    block = {};
    const std::shared_ptr<std::byte> memory = try_allocate(bytes + skew);
    if (!memory) return nullptr;
    block = {{memory, memory.get() + skew}, bytes};
  }
  ++scratch_depth;
  return block.memory.get();
}

void pop_scratch(void* pointer) {
  while (scratch_depth > 0) {
    if (scratch_blocks[--scratch_depth].memory.get() == pointer) return;
  }
}

ScratchScope::ScratchScope() : depth_(scratch_depth), depth_at_start_(depth_) {}

}  // namespace tilewright::runtime
