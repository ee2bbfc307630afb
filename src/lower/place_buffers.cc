#include <algorithm>
#include <bit>

#include "tilewright/ir/build.h"
#include "tilewright/ir/widen.h"
#include "tilewright/lower/passes.h"
#include "tilewright/support/integer.h"

namespace tilewright::passes {
namespace {

using arith::Access;

/// An extent that varies is replaced by its upper bound only if that is at most this.
constexpr int64_t kMaxRoundedExtent = 4096;

/// What a temporary becomes.
struct Placement {
  Buffer compact;
  std::vector<Expr> origin;
  bool moves = false;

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
      if (!accesses_.contains(allocate->buffer) && !viewed_.contains(allocate->buffer->data))
        return mutate(allocate->body);
      const Placement* placement = plan(allocate->buffer);
      if (!placement) return descend(stmt);
      return placement->moves ? mutate(allocate->body)
                              : Allocate{placement->compact, mutate(allocate->body)};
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

  /// Null if the buffer must stay as it is. If it moves into a loop, that loop will allocate it.
  const Placement* plan(const Buffer& buffer) {
    if (viewed_.contains(buffer->data)) return nullptr;
    const std::vector<Access>& accesses = accesses_.at(buffer);
    if (std::ranges::any_of(accesses, &Access::is_opaque)) return nullptr;
    const size_t home = deepest_home(accesses);
    Placement& placement = placements_[buffer];
    placement.moves = home > depth_;
    std::vector<Range> kept = whole_region(buffer).ranges;
    const Var loop = placement.moves ? accesses[0].loops[home - 1].var : Var();
    if (placement.moves) {
      const arith::OuterBox box = footprint(analyzer_, accesses, loop);
      const Analyzer::Scope scope(analyzer_);
      for (size_t i = 0; i < home; ++i)
        analyzer_.bind(accesses[0].loops[i].var, accesses[0].loops[i].range);
      for (size_t axis = 0; axis < kept.size(); ++axis)
        kept[axis] = compact_range(box.ranges[axis], buffer->shape[axis]);
    }
    std::vector<Expr> shape;
    for (const Range& range : kept) {
      placement.origin.push_back(range.min);
      shape.push_back(range.extent);
    }
    if (const auto length = shape.size() > 1 ? as_int(shape.back()) : std::nullopt;
        length && has_vector_rows(accesses)) {
      const int64_t lanes = std::max<int64_t>(vector_bits_ / 8 / buffer->dtype.bytes(), 1);
      const auto least = static_cast<int64_t>(
          std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(*length, 1, lanes))));
      shape.back() = constant(kInt64, round_up(*length, least));
    }
    placement.compact = make_buffer(buffer->name, buffer->dtype, std::move(shape), buffer->scope);
    if (placement.moves) arrivals_[loop].push_back(placement.compact);
    return &placement;
  }

  /// Whether vectors run along the last axis and stop at its end. Then each row is padded to whole
  /// vectors, so that they are aligned and the last of one row is clear of the next.
  bool has_vector_rows(const std::vector<Access>& accesses) {
    bool found = false;
    for (const Access& access : accesses) {
      for (const arith::Iterator& loop : access.loops) {
        if (!kinds_.contains(loop.var) || kinds_[loop.var] != LoopKind::kVectorized) continue;
        const auto in_index = [&](const Expr& index) { return uses(index, loop.var); };
        if (!in_index(access.indices.back())) continue;
        if (std::ranges::count_if(access.indices, in_index) > 1 &&
            analyzer_.sum(access.indices.back()).scale_of(loop.var) == 0) {
          return false;
        }
        found = true;
      }
    }
    return found;
  }

  /// The part of an axis to keep.
  Range compact_range(const Range& touched, const Expr& whole) {
    const Expr min = widen_index(touched.min);
    const int64_t most = std::max<int64_t>(analyzer_.bounds(touched.extent).hi, 0);
    const std::optional<int64_t> size = as_int(whole);
    if (size && most >= *size) return range(whole);
    if (!size && !as_int(touched.extent) && most > kMaxRoundedExtent)
      return {min, widen_index(touched.extent)};
    return {min, constant(kInt64, most)};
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
