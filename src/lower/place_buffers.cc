#include <algorithm>
#include <bit>

#include "tilewright/ir/build.h"
#include "tilewright/lower/homes.h"
#include "tilewright/lower/passes.h"
#include "tilewright/support/integer.h"

namespace tilewright::passes {
namespace {

using arith::Access;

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

Buffer with_aligned_strides(const Buffer& buffer, const Attribute& marks) {
  BufferFields fields = *buffer;
  fields.strides.resize(fields.shape.size());
  Expr stride = constant(kInt64, 1);
  for (auto axis = std::ssize(fields.shape); axis-- > 0;) {
    for (const Attribute& mark : std::get<std::vector<Attribute>>(marks.value)) {
      const std::vector<int64_t> entry = integers_in(mark, kStrideAlignments);
      if (entry[1] == axis && entry[2] > 0) stride = stride + floormod(entry[3] - stride, entry[2]);
    }
    fields.strides[axis] = stride;
    stride = stride * cast(kInt64, fields.shape[axis]);
  }
  return Buffer(std::move(fields));
}

class Placer : public Mutator {
 public:
  Placer(Analyzer& analyzer, const Stmt& body, int vector_bits, HomeRule rule)
      : analyzer_(analyzer),
        accesses_(accesses_by_buffer(analyzer, body)),
        vector_bits_(vector_bits),
        homes_(analyzer, body),
        rule_(rule) {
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
      const Placement* placement = plan(allocate->buffer, allocate->annotations);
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
  /// Null if the buffer must stay as it is. If it moves into a loop, that loop will allocate it.
  const Placement* plan(const Buffer& buffer, const Attributes& annotations) {
    if (viewed_.contains(buffer->data)) return nullptr;
    if (std::ranges::any_of(accesses_.at(buffer), &Access::is_opaque)) return nullptr;
    const Home home = rule_(homes_, {buffer->scope, std::move(accesses_.at(buffer)), depth_});
    Placement& placement = placements_[buffer];
    placement.moves = home.moves;
    const std::vector<Access>& accesses = home.accesses;
    const std::vector<Range> kept = home.moves ? homes_.part_in(home) : whole_region(buffer).ranges;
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
    BufferFields fields = *make_buffer(buffer->name, buffer->dtype, std::move(shape), home.scope);
    fields.data = buffer->data;
    placement.compact = Buffer(std::move(fields));
    if (const auto marks = annotations.find(kStrideAlignments); marks != annotations.end())
      placement.compact = with_aligned_strides(placement.compact, marks->second);
    if (home.moves) arrivals_[home.loop()].push_back(placement.compact);
    return &placement;
  }

  /// Whether vectors run along the last axis and stop at its end. Then each row is padded to whole
  /// vectors, so that they are aligned and the last of one row is clear of the next.
  bool has_vector_rows(const std::vector<Access>& accesses) {
    bool found = false;
    for (const Access& access : accesses) {
      for (const arith::Iterator& loop : access.loops) {
        const For* node = homes_.loop(loop.var);
        if (!node || node->kind != LoopKind::kVectorized) continue;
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

  Analyzer& analyzer_;
  std::unordered_map<Buffer, std::vector<Access>> accesses_;
  int vector_bits_;
  Homes homes_;
  HomeRule rule_;
  VarSet viewed_;
  size_t depth_ = 0;
  std::unordered_map<Buffer, Placement> placements_;
  std::unordered_map<Var, std::vector<Buffer>> arrivals_;
};

}  // namespace

Stmt place_buffers(Analyzer& analyzer, const Stmt& body, int vector_bits, HomeRule rule) {
  return contains<Allocate>(body) ? Placer(analyzer, body, vector_bits, rule).mutate(body) : body;
}

Stmt place_buffers(Analyzer& analyzer, const Stmt& body, int vector_bits) {
  return place_buffers(analyzer, body, vector_bits, [](const Homes& homes, Home home) {
    return homes.deepest(std::move(home));
  });
}

}  // namespace tilewright::passes
