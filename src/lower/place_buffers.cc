#include <algorithm>

#include "tilewright/ir/build.h"
#include "tilewright/ir/widen.h"
#include "tilewright/lower/passes.h"
#include "tilewright/support/integer.h"

namespace tilewright::passes {
namespace {

using arith::Access;

/// An extent that varies is replaced by its upper bound only if that is at most this.
constexpr int64_t kMaxRoundedExtent = 4096;

/// What a temporary becomes when it moves.
struct Placement {
  Buffer compact;
  std::vector<Expr> origin;

  std::vector<Expr> relative(std::vector<Expr> indices) const {
    for (size_t axis = 0; axis < indices.size(); ++axis)
      indices[axis] = shifted(indices[axis], -origin[axis]);
    return indices;
  }
};

class Placer : public Mutator {
 public:
  Placer(Analyzer& analyzer, const Stmt& body, int vector_bits)
      : analyzer_(analyzer),
        accesses_(accesses_by_buffer(analyzer, body)),
        vector_bits_(vector_bits),
        has_while_(contains<While>(body)) {
    for_each<For>(body, [&](const For& loop) { kinds_[loop.var] = loop.kind; });
    for_each<Declare>(body, [&](const Declare& view) { viewed_.insert(view.buffer->data); });
  }
  using Mutator::mutate;

  Buffer mutate(const Buffer& buffer) override { return buffer; }

  Expr mutate(const Expr& expr) override {
    Expr result = expr.reads_memory() ? descend(expr) : expr;
    const auto* read = result.as<Load>();
    if (!read || !placements_.contains(read->buffer)) return result;
    const Placement& placement = placements_.at(read->buffer);
    return load(placement.compact, placement.relative(read->indices), read->predicate, read->span);
  }

  Stmt mutate(const Stmt& stmt) override {
    if (const auto* allocate = stmt.as<Allocate>()) {
      const bool is_used =
          accesses_.contains(allocate->buffer) || viewed_.contains(allocate->buffer->data);
      return !is_used || plan(allocate->buffer) ? mutate(allocate->body) : descend(stmt);
    }
    if (const auto* loop = stmt.as<For>()) {
      ++depth_;
      Stmt body = mutate(loop->body);
      --depth_;
      for (const Buffer& buffer : arrivals_[loop->var]) body = Allocate{buffer, body};
      return with_body(*loop, body);
    }
    Stmt result = descend(stmt);
    const auto* write = result.as<Store>();
    if (!write || !placements_.contains(write->buffer)) return result;
    const Placement& placement = placements_.at(write->buffer);
    return Store{placement.compact, placement.relative(write->indices), write->value,
                 write->predicate, write->span};
  }

 private:
  /// The number of loops that the buffer can be moved into, the ones that it is in included.
  size_t deepest_home(const std::vector<Access>& accesses) {
    const std::vector<arith::Iterator>& loops = accesses[0].loops;
    size_t shared = depth_;
    while (shared < loops.size() && kinds_.contains(loops[shared].var) &&
           kinds_[loops[shared].var] != LoopKind::kVectorized &&
           std::ranges::all_of(
               accesses,
               [&](const Access& access) {
                 return shared < access.loops.size() &&
                        access.loops[shared].var == loops[shared].var;
               })) {
      ++shared;
    }
    size_t home = shared;
    while (home > depth_ && !reads_are_covered(analyzer_, accesses, loops[home - 1].var)) --home;
    // A `while` round a loop could carry values between the loop's runs.
    while (home < shared && !has_while_ &&
           iterations_are_disjoint(analyzer_, accesses, loops[home].var))
      ++home;
    return home;
  }

  /// Whether the buffer moves.
  bool plan(const Buffer& buffer) {
    if (viewed_.contains(buffer->data)) return false;
    const std::vector<Access>& accesses = accesses_.at(buffer);
    if (std::ranges::any_of(accesses, &Access::is_opaque)) return false;
    const size_t home = deepest_home(accesses);
    if (home == depth_) return false;

    const Var& loop = accesses[0].loops[home - 1].var;
    const arith::OuterBox box = footprint(analyzer_, accesses, loop);
    const Analyzer::Scope scope(analyzer_);
    for (size_t i = 0; i < home; ++i)
      analyzer_.bind(accesses[0].loops[i].var, accesses[0].loops[i].range);
    Placement& placement = placements_[buffer];
    std::vector<Expr> shape;
    for (size_t axis = 0; axis < box.ranges.size(); ++axis) {
      const int64_t lanes =
          axis + 1 == box.ranges.size() ? vector_bits_ / 8 / buffer->dtype.bytes() : 1;
      const Range range = compact_range(box.ranges[axis], buffer->shape[axis], lanes);
      placement.origin.push_back(range.min);
      shape.push_back(range.extent);
    }
    placement.compact = make_buffer(buffer->name, buffer->dtype, std::move(shape), buffer->scope);
    arrivals_[loop].push_back(placement.compact);
    return true;
  }

  /// The part of an axis to keep. Rows are padded to whole vectors where the axis has room.
  Range compact_range(const Range& touched, const Expr& whole, int64_t lanes) {
    const Expr min = widen_index(touched.min);
    const int64_t most = std::max<int64_t>(analyzer_.bounds(touched.extent).hi, 0);
    const std::optional<int64_t> size = as_int(whole);
    if (size && most >= *size) return range(whole);
    if (!size && !as_int(touched.extent) && most > kMaxRoundedExtent)
      return {min, widen_index(touched.extent)};
    const int64_t padded = lanes > 1 && most > lanes ? round_up(most, lanes) : most;
    return {min, constant(kInt64, padded <= size.value_or(padded) ? padded : most)};
  }

  Analyzer& analyzer_;
  std::unordered_map<Buffer, std::vector<Access>> accesses_;
  int vector_bits_;
  bool has_while_;
  std::unordered_map<Var, LoopKind> kinds_;
  VarSet viewed_;
  size_t depth_ = 0;
  std::unordered_map<Buffer, Placement> placements_;
  std::unordered_map<Var, std::vector<Buffer>> arrivals_;
};

}  // namespace

Stmt place_buffers(Analyzer& analyzer, const Stmt& body, int vector_bits) {
  return contains<Allocate>(body) ? Placer(analyzer, body, vector_bits).mutate(body) : body;
}

}  // namespace tilewright::passes
