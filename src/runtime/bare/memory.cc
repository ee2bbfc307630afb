// The part of `memory.h` that generated code needs.
#include "tilewright/runtime/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <pthread.h>
#include <sys/mman.h>

#include "tilewright/support/integer.h"

namespace tilewright::runtime {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kMaxBytes = int64_t{1} << 56;

struct ScratchBlock {
  Allocation allocation;
  std::byte* memory;
  int64_t bytes;
};

struct ScratchStack {
  ScratchBlock* blocks;
  size_t count;
  size_t depth;
};
constinit thread_local ScratchStack scratch{};

void release_scratch(void* /*stack*/) {
  for (size_t i = 0; i < scratch.count; ++i) scratch.blocks[i].allocation.release();
  std::free(scratch.blocks);
  scratch = {};
}

bool add_block() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static pthread_key_t at_thread_exit;
  pthread_once(&once, [] { pthread_key_create(&at_thread_exit, release_scratch); });
  pthread_setspecific(at_thread_exit, &scratch);
  void* grown = std::realloc(scratch.blocks, (scratch.count + 1) * sizeof(ScratchBlock));
  if (!grown) return false;
  scratch.blocks = static_cast<ScratchBlock*>(grown);
  scratch.blocks[scratch.count++] = {};
  return true;
}

}  // namespace

Allocation Allocation::of(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxBytes) return {};
  if (bytes < kHugePage / 4) {
    const int64_t size = round_up(std::max<int64_t>(bytes, 1), kCacheLine);
    void* memory = std::aligned_alloc(kCacheLine, size);
    return {static_cast<std::byte*>(memory ? std::memset(memory, 0, size) : nullptr), memory};
  }
  const int64_t size = round_up(bytes, kHugePage);
  const int64_t mapped = size + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return {};
  auto* aligned = static_cast<std::byte*>(base) + (-reinterpret_cast<uintptr_t>(base) % kHugePage);
  madvise(aligned, size, MADV_HUGEPAGE);
  return {aligned, base, mapped};
}

void Allocation::release() const { mapped > 0 ? void(munmap(base, mapped)) : std::free(base); }

void* push_scratch(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxBytes || (scratch.depth == scratch.count && !add_block()))
    return nullptr;
  ScratchBlock& block = scratch.blocks[scratch.depth];
  if (!block.memory || block.bytes < bytes) {
    // Blocks start at different places in a page, so that they do not meet in the same cache sets.
    const auto skew = static_cast<int64_t>(scratch.depth % 8 * 9 * kCacheLine);
    block.allocation.release();
    block = {Allocation::of(bytes + skew)};
    if (!block.allocation.memory) return nullptr;
    block.memory = block.allocation.memory + skew;
    block.bytes = bytes;
  }
  ++scratch.depth;
  return block.memory;
}

void pop_scratch(void* pointer) {
  while (scratch.depth > 0) {
    if (scratch.blocks[--scratch.depth].memory == pointer) return;
  }
}

ScratchScope::ScratchScope() : depth_(scratch.depth), depth_at_start_(depth_) {}

}  // namespace tilewright::runtime
