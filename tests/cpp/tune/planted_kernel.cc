// A kernel for `B[i] = 2 * W[i] + A[i]` with faults that a compiler would refuse to make. Its
// object file is loaded as a candidate, once the test has put the name of a fault into `fault`.
#include <cstdlib>
#include <cstring>

#include "tilewright/runtime/abi.h"

using tilewright::runtime::Services;
using tilewright::runtime::Slot;
using tilewright::runtime::Status;

constexpr int kLength = 1000;

extern "C" {

char fault[] = "<planted fault>";

static bool has(const char* name) { return std::strcmp(fault, name) == 0; }

Status tilewright_prepare(Slot* slots, const Services* /*services*/) {
  for (int i = 0; i < kLength; ++i) {
    static_cast<float*>(slots[3].pointer)[i] = 2 * static_cast<float*>(slots[1].pointer)[i];
  }
  return 0;
}

static Status add(const void* closure, const Services* /*services*/, int64_t begin, int64_t end) {
  const auto* slots = static_cast<const Slot*>(closure);
  for (int64_t i = begin; i < end; ++i) {
    static_cast<float*>(slots[2].pointer)[i] =
        static_cast<float*>(slots[3].pointer)[i] + static_cast<float*>(slots[0].pointer)[i];
  }
  return 0;
}

Status tilewright_run(Slot* slots, const Services* services) {
  auto* a = static_cast<float*>(slots[0].pointer);
  auto* b = static_cast<float*>(slots[2].pointer);
  if (has("abort")) std::abort();
  if (has("exit")) std::_Exit(3);
  if (has("assert")) return 1;
  if (has("memory")) return tilewright::runtime::kOutOfMemory;
  if (has("alignment") && reinterpret_cast<uintptr_t>(a) % 64 != 0) return 1;
  for (const volatile bool spins = has("hang"); spins;) continue;
  services->parallel_for(add, slots, services, has("short") ? kLength - 1 : kLength);
  if (has("overrun")) b[kLength] = 0;
  if (has("underrun")) b[-1] = 0;
  if (has("overread")) b[kLength - 1] += 0 * a[kLength];
  if (has("input")) a[5] = 0;
  if (has("value")) b[517] += 1e-4F;
  return 0;
}
}
