// Aligned memory, and each thread's stack of scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tilewright::runtime {

inline constexpr int64_t kCacheLine = 64;

struct Allocation {
  /// Zeros, aligned to a cache line and in huge pages if there are many.
  static Allocation of(int64_t bytes);
  void release() const;

  std::byte* memory = nullptr;  // Null if memory has run out.
  void* base = nullptr;
  int64_t mapped = 0;
};
/// The same, with a kRuntime error in place of null.
std::shared_ptr<std::byte> allocate(int64_t bytes);

/// As in `Services`. A popped block is kept for the next push, so a repeated call meets no page
/// fault.
void* push_scratch(int64_t bytes);
void pop_scratch(void* pointer);

/// Pops, when it ends, whatever this thread pushed while it lived.
class ScratchScope {
 public:
  ScratchScope();
  ScratchScope(const ScratchScope&) = delete;
  ScratchScope& operator=(const ScratchScope&) = delete;
  ~ScratchScope() { depth_ = depth_at_start_; }

 private:
  size_t& depth_;
  size_t depth_at_start_;
};

}  // namespace tilewright::runtime
