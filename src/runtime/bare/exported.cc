#include "tilewright/runtime/exported.h"

#include <array>
#include <cstring>

#include <pthread.h>

#include "tilewright/runtime/features.h"
#include "tilewright/runtime/memory.h"
#include "tilewright/runtime/threads.h"

namespace tilewright::runtime {
namespace {

using Kind = SlotSource::Kind;

Status invoke(Entry entry, Slot* slots) {
  const ScratchScope scratch;
  return entry(slots, services());
}

/// On success, the function's state is a copy of the slots, with the prepared buffers in them.
Status start(Exported& function, Slot* slots, int64_t count) {
  if ((function.features & ~host_features()) != 0) return kWrongProcessor;
  if (pool_size() == 0) return kBadArgument;
  std::array<Allocation, kMaxExportedSlots> held{};
  Status status = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto& [kind, argument, bytes] = function.sources[i];
    if (kind != Kind::kPrepared && kind != Kind::kResult) continue;
    held[i] = Allocation::of(kind == Kind::kResult ? count * int64_t{sizeof(Slot)} : bytes);
    slots[i].pointer = held[i].memory;
    if (!held[i].memory) status = kOutOfMemory;
  }
  if (status == 0 && function.prepare) status = invoke(function.prepare, slots);
  if (status == 0)
    function.state = std::memcpy(held[count - 1].memory, slots, count * sizeof(Slot));
  for (int64_t i = 0; status != 0 && i < count; ++i) held[i].release();
  return status;
}

}  // namespace

int64_t fill_slots(const Exported& function, const Slot* arguments, Slot* slots) {
  for (int64_t i = 0;; ++i) {
    const auto& [kind, argument, value] = function.sources[i];
    int64_t& slot = slots[i].integer;
    slot = argument < 0 ? 0 : arguments[argument].integer;
    switch (kind) {
      case Kind::kArray:
        if (slot == 0) return kBadArgument;
        slot -= value;
        break;
      case Kind::kExtent:
      case Kind::kStride:
        if (slot > value || slot < (kind == Kind::kExtent ? 0 : -value)) return kBadArgument;
        break;
      case Kind::kFixed: slot = value; break;
      case Kind::kConstant: slot = reinterpret_cast<intptr_t>(function.data) + value; break;
      case Kind::kResult: return i;
      case Kind::kScalar:
      case Kind::kPrepared: break;
    }
  }
}

void store_result(const SlotSource& source, const Slot* arguments, Slot result) {
  if (source.argument >= 0 && arguments[source.argument].pointer)
    std::memcpy(arguments[source.argument].pointer, &result, sizeof(result));
}

Status tilewright_call_cpu_1(Exported* function, const Slot* arguments) {
  std::array<Slot, kMaxExportedSlots> slots;
  const int64_t result = fill_slots(*function, arguments, slots.data());
  if (result < 0) return kBadArgument;
  if (!function->state) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    const Status status = function->state ? 0 : start(*function, slots.data(), result + 1);
    pthread_mutex_unlock(&mutex);
    if (status != 0) return status;
  }
  for (int64_t i = 0; i < result; ++i) {
    if (function->sources[i].kind == Kind::kPrepared)
      slots[i] = static_cast<Slot*>(function->state.load())[i];
  }
  slots[result].integer = 0;
  const Status status = invoke(function->run, slots.data());
  if (status == 0) store_result(function->sources[result], arguments, slots[result]);
  return status;
}

}  // namespace tilewright::runtime
