// Stands in for the simulator in a build that lacks it.
#include "tilewright/simulator/simulator.h"
#include "tilewright/support/error.h"

namespace tilewright::simulator {
namespace {
[[noreturn]] void refuse() { fail(ErrorKind::kRuntime, "this build has no simulator"); }
}  // namespace

[[gnu::weak]] std::byte* allocate(int64_t) { refuse(); }
[[gnu::weak]] void release(std::byte*) {}
[[gnu::weak]] void encode_tensor_map(void*, const TensorMapFields&) { refuse(); }
struct Program::State {};
[[gnu::weak]] Program::Program(std::string_view) { refuse(); }
[[gnu::weak]] Program::~Program() { (void)state_.release(); }
[[gnu::weak]] void Program::launch(std::string_view, const Launch&) const { refuse(); }

}  // namespace tilewright::simulator
