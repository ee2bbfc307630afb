// Keeps the small blocks that a thread frees, for its next allocations of the same size.
//
// The compiler makes and drops nodes and short vectors all the time, and the system's allocator
// took a quarter of a replay. The linker sends the library's own calls of `new` and sized `delete`
// here. Every block comes from the process's `operator new`, and is reused only at the size that it
// was made with, so blocks may cross the library's edge in both directions.
#include <array>
#include <cstddef>
#include <cstdint>
#include <new>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __real__Znwm(size_t size);
void __real__ZdlPvm(void* block, size_t size);
}

namespace {

constexpr size_t kUnit = sizeof(void*);
constexpr size_t kSizes = 512;
constexpr uint32_t kUnitsKeptPerSize = 8192;

struct FreeBlock {
  FreeBlock* next;
};

struct Shelves {
  std::array<FreeBlock*, kSizes> first;
  std::array<uint32_t, kSizes> room;  // In units. There is none until `Keeper` has started.
  bool has_started;
};
constinit thread_local Shelves shelves{};

/// Opens the thread's shelves, and empties them when the thread ends.
struct Keeper {
  Keeper() { shelves.room.fill(kUnitsKeptPerSize); }
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper() {
    shelves.room.fill(0);
    for (size_t units = 1; units < kSizes; ++units) {
      while (FreeBlock* block = shelves.first[units]) {
        shelves.first[units] = block->next;
        __real__ZdlPvm(block, units * kUnit);
      }
    }
  }
};

[[gnu::noinline]] void release(void* block, size_t size) {
  __real__ZdlPvm(block, size);
  if (shelves.has_started) return;
  shelves.has_started = true;
  thread_local const Keeper kKeeper;
}

bool is_kept(size_t size) { return size % kUnit == 0 && size != 0 && size < kSizes * kUnit; }

}  // namespace

extern "C" [[gnu::visibility("hidden")]] void* __wrap__Znwm(size_t size) {
  if (!is_kept(size)) return __real__Znwm(size);
  Shelves& own = shelves;
  const size_t units = size / kUnit;
  FreeBlock* block = own.first[units];
  if (!block) return __real__Znwm(size);
  own.first[units] = block->next;
  own.room[units] += units;
  return block;
}

extern "C" [[gnu::visibility("hidden")]] void __wrap__ZdlPvm(void* block, size_t size) {
  Shelves& own = shelves;
  const size_t units = size / kUnit;
  if (!block || !is_kept(size) || own.room[units] < units) return release(block, size);
  own.room[units] -= units;
  own.first[units] = new (block) FreeBlock{own.first[units]};
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
