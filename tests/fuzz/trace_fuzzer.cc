// Any text is either refused with an error of the user's kind, or gives a trace that reads back the
// same, and whose replay is refused or leaves a well-formed program.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

#include <nlohmann/json.hpp>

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

using Json = nlohmann::json;

void collect(Json& json, std::vector<Json*>& nodes) {
  nodes.push_back(&json);
  if (!json.is_structured()) return;
  for (Json& child : json) collect(child, nodes);
}

void edit_one_node(Json& root, std::minstd_rand& random) {
  static const Json kOddValues = Json::parse(R"([0, 1, 2, 3, 5, -1, -2, 16, 1000000, 2147483647,
      2147483648, 9223372036854775807, -9223372036854775808, 0.5, 1e308, true, null, "None", "", [],
      "int8", "int64", "float32", "float32x4", "bool", "handle", "//", "%", "*", "-", "min", "<"])");
  std::vector<Json*> nodes;
  collect(root, nodes);
  Json& node = *nodes[random() % nodes.size()];
  const Json other = *nodes[random() % nodes.size()];
  const Json& odd = kOddValues[random() % kOddValues.size()];
  if (!node.is_array() || node.empty()) {
    node = other.type() == node.type() ? other : odd;
  } else if (const size_t position = random() % node.size(); random() % 2 == 0) {
    node.erase(position);
  } else {
    const Json sibling = node[random() % node.size()];
    node.insert(node.begin() + static_cast<std::ptrdiff_t>(position), sibling);
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t limit);

/// Most changes of bytes end in the JSON parser, so three edits in four are made to the tree.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t limit, unsigned seed) {
  std::minstd_rand random(seed);
  Json json = Json::parse(data, data + size, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded() || random() % 4 == 0) return LLVMFuzzerMutate(data, size, limit);
  edit_one_node(json, random);
  const std::string text = json.dump().substr(0, limit);
  std::memcpy(data, text.data(), text.size());
  return text.size();
}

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
