#include <algorithm>
#include <limits>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/tiles.h"
#include "tilewright/support/integer.h"

namespace tilewright::gpu {
namespace {

constexpr int64_t kAlignment = 16;
/// Buffers are declared with at most this unless an instruction needs more.
constexpr int64_t kOrdinaryAlignment = 64;
constexpr int64_t kForever = std::numeric_limits<int64_t>::max();

/// When a buffer holds values, counted in statements.
struct Life {
  Buffer buffer;
  size_t depth = 0;  // Of the loops round its allocation.
  int64_t first = kForever;
  int64_t last = -1;
};

class Lives : public Visitor {
 public:
  std::vector<Life> all;

  using Visitor::visit;
  void visit(const Buffer& buffer) override { touch(buffer->data); }
  void visit(const Expr& expr) override {
    if (expr.as<Variable>()) touch(Var::from(expr));
    descend(expr);
  }
  void visit(const Stmt& stmt) override {
    if (const auto* allocate = stmt.as<Allocate>()) {
      if (is_shared(allocate->buffer->scope) &&
          positions_.emplace(allocate->buffer->data, all.size()).second)
        all.push_back({allocate->buffer, loops_.size()});
      return visit(allocate->body);
    }
    ++now_;
    // A pointer that is bound to a name is in use for as long as the name is.
    const bool spans = stmt.as<For>() || stmt.as<While>() ||
                       (stmt.as<Let>() && stmt.as<Let>()->var.dtype().is_handle());
    if (!spans) return descend(stmt);
    const int64_t start = now_;
    loops_.emplace_back();
    descend(stmt);
    for (const size_t position : loops_.back()) {
      all[position].first = std::min(all[position].first, start);
      all[position].last = now_;
    }
    loops_.pop_back();
  }

 private:
  void touch(const Var& data) {
    const auto found = positions_.find(data);
    if (found == positions_.end()) return;
    Life& life = all[found->second];
    life.first = std::min(life.first, now_);
    life.last = now_;
    if (loops_.size() > life.depth) loops_[life.depth].push_back(found->second);
  }

  std::unordered_map<Var, size_t> positions_;
  std::vector<std::vector<size_t>> loops_;  // The buffers from outside each loop that it touches.
  int64_t now_ = 0;
};

}  // namespace

SharedLayout lay_out_shared_memory(Analyzer& analyzer, Kernel& kernel) {
  Lives lives;
  lives.visit(kernel.body);
  const auto bytes_of = [](const Life& life) {
    return constant_size(life.buffer).value_or(0) * life.buffer->dtype.bytes();
  };
  for (Life& life : lives.all) {
    // Warps that work on tiles keep their own time.
    if (kernel.annotations.contains(kWarps) && kernel.synchronized.contains(life.buffer->data))
      life = {life.buffer, 0, 0, kForever};
  }
  std::ranges::stable_sort(lives.all, std::greater{}, bytes_of);

  SharedLayout layout;
  VarMap offsets;
  int64_t end = 0;
  for (const Life& life : lives.all) {
    if (!constant_size(life.buffer)) continue;
    std::vector<SharedSpan> taken;
    for (const Life& other : lives.all) {
      if (layout.contains(other.buffer->data) && other.first <= life.last &&
          life.first <= other.last)
        taken.push_back(layout.at(other.buffer->data));
    }
    std::ranges::sort(taken, {}, &SharedSpan::begin);
    const int64_t alignment =
        life.buffer->alignment > kOrdinaryAlignment ? life.buffer->alignment : 2 * kAlignment;
    int64_t offset = 0;
    for (const SharedSpan& span : taken) {
      if (offset + bytes_of(life) > span.begin)
        offset = std::max(offset, round_up(span.end, alignment));
    }
    layout[life.buffer->data] = {offset, offset + bytes_of(life)};
    offsets[life.buffer->data] = constant(kInt64, offset);
    end = std::max(end, offset + bytes_of(life));
  }
  // Those of symbolic size follow, and overlap nothing.
  kernel.shared_bytes = constant(kInt64, end);
  for (const Life& life : lives.all) {
    if (constant_size(life.buffer)) continue;
    const Expr offset =
        analyzer.simplify(ceildiv(kernel.shared_bytes, integer(kAlignment)) * kAlignment);
    offsets[life.buffer->data] = offset;
    layout[life.buffer->data] = {end, end + 1};
    ++end;
    kernel.shared_bytes =
        analyzer.simplify(offset + life.buffer->shape[0] * life.buffer->dtype.bytes());
  }
  // The compiler may widen a load of the last elements to a whole vector.
  kernel.shared_bytes =
      analyzer.simplify(ceildiv(kernel.shared_bytes, integer(kAlignment)) * kAlignment);
  kernel.body = rewrite(kernel.body, [&](const Stmt& stmt) -> Stmt {
    const auto* allocate = stmt.as<Allocate>();
    if (!allocate || !offsets.contains(allocate->buffer->data)) return stmt;
    return Allocate{
        allocate->buffer, allocate->body, {{kSharedOffset, {offsets.at(allocate->buffer->data)}}}};
  });
  return layout;
}

}  // namespace tilewright::gpu
