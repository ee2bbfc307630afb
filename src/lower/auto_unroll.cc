#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/lower/passes.h"

namespace tilewright::passes {
namespace {

constexpr const char* kMaxSteps = "pragma_auto_unroll_max_step";
/// A larger limit is taken as this one, past which compiling takes longer than it can repay.
constexpr int64_t kMostSteps = 1024;

class Marker : public Mutator {
 public:
  using Mutator::mutate;
  Expr mutate(const Expr& expr) override { return expr; }

  Stmt mutate(const Stmt& stmt) override {
    if (stmt.as<Store>() || stmt.as<Evaluate>()) ++steps_;
    const auto* node = stmt.as<For>();
    if (!node) return descend(stmt);
    const int64_t outer_limit = limit_;
    if (const auto found = node->annotations.find(kMaxSteps); found != node->annotations.end()) {
      const auto* value = std::get_if<Expr>(&found->second.value);
      limit_ = std::min(value ? as_int(*value).value_or(0) : 0, kMostSteps);
    }
    const int64_t before = std::exchange(steps_, 0);
    For loop = *node;
    loop.body = mutate(node->body);
    const int64_t extent = std::clamp<int64_t>(as_int(loop.extent).value_or(kTooMany), 0, kTooMany);
    if (loop.kind == LoopKind::kSerial && steps_ * extent <= limit_ && limit_ > 0)
      loop.kind = LoopKind::kUnrolled;
    if (loop.kind == LoopKind::kUnrolled) steps_ *= extent;
    // Nothing round a loop that stays a loop is unrolled.
    if (loop.kind == LoopKind::kSerial || loop.kind == LoopKind::kParallel) steps_ = kTooMany;
    steps_ = std::min(before + steps_, kTooMany);
    limit_ = outer_limit;
    return loop;
  }

 private:
  static constexpr int64_t kTooMany = kMostSteps + 1;
  int64_t limit_ = 0;
  int64_t steps_ = 0;  // The statements that what was just visited comes to, once unrolled.
};

}  // namespace

Stmt mark_small_loops(const Stmt& body) {
  const auto asks = [](const For& loop) { return loop.annotations.contains(kMaxSteps); };
  return contains<For>(body, asks) ? Marker().mutate(body) : body;
}

}  // namespace tilewright::passes
