// Any text is either refused with an error of the user's kind, or gives a trace that reads back the
// same, and whose replay is refused or leaves a well-formed program.
#include <cstdio>
#include <cstdlib>

#include "tilewright/ir/verify.h"
#include "tilewright/schedule/schedule.h"
#include "tilewright/script/parse.h"

namespace {

constexpr const char* kProgram = R"(
@T.prim_func
def main(A: T.Buffer((12, 14), "float32"), W: T.Buffer((16, 8), "float32"),
         Y: T.Buffer((12, 8), "float32")):
    P = T.alloc_buffer((12, 16))
    S = T.alloc_buffer((12, 8))
    for i, k in T.grid(12, 16):
        with T.block("P"):
            vi, vk = T.axis.remap("SS", [i, k])
            P[vi, vk] = T.if_then_else(1 <= vk and vk < 15, A[vi, vk - 1], T.float32(0))
    for i, j, k in T.grid(12, 8, 16):
        with T.block("S"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                S[vi, vj] = T.float32(0)
            S[vi, vj] = S[vi, vj] + P[vi, vk] * W[vk, vj]
    for i, j in T.grid(12, 8):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = S[vi, vj] + T.float32(1)
)";

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tilewright;
  static const Module kModule = parse_module(kProgram);
  Trace trace;
  try {
    trace = Trace::from_json(std::string(data, data + size));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return 0;
  }
  const std::string json = trace.json();
  if (Trace::from_json(json).python() != trace.python()) {
    std::fprintf(stderr, "%s\n\nreads back different\n", json.c_str());
    std::abort();
  }
  Schedule schedule(kModule);
  try {
    if (!schedule.replay(trace)) return 0;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return 0;
  }
  verify(schedule.mod());
  return 0;
}
