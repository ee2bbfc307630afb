#include "tilewright/tune/ceiling.h"

#include "tilewright/ir/build.h"
#include "tilewright/tune/compile.h"

namespace tilewright {

double measure_peak_flops(const Target& target, double seconds) {
  // Enough chains to cover the latency of every pipe, and few enough to stay in 16 registers.
  constexpr int64_t kChains = 12;
  constexpr int64_t kSteps = 1 << 16;
  const int64_t lanes = target.vector_bits / 32;
  const Buffer values =
      make_buffer("values", kFloat32, {integer(target.threads), integer(kChains), integer(lanes)});
  const Var thread("thread");
  const Var chain("chain");
  const Var lane("lane");
  const Expr half = float_constant(kFloat32, 0.5);
  Stmt body =
      store(values, {thread, chain, lane}, load(values, {thread, chain, lane}) * half + half);
  body = loop(lane, integer(lanes), body, LoopKind::kVectorized);
  body = loop(chain, integer(kChains), body, LoopKind::kUnrolled);
  body = loop(Var("step"), integer(kSteps), body);
  body = loop(thread, integer(target.threads), body, LoopKind::kParallel);

  const Kernel kernel = compile(
      PrimFunc({.name = "peak", .params = {{Var("values", kHandle), values}}, .body = body}),
      {.target = target});
  const runtime::Array array(kFloat32, {target.threads, kChains, lanes});
  const runtime::Argument argument(array);
  return 2.0 * static_cast<double>(array.size() * kSteps) /
         kernel.time({&argument, 1}, seconds).best;
}

}  // namespace tilewright
