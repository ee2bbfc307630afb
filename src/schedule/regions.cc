#include "tilewright/schedule/regions.h"

#include "tilewright/arith/block_regions.h"
#include "tilewright/ir/equal.h"

namespace tilewright::schedule {
namespace {

/// The range of `index` as the iterators vary, if it is known.
std::optional<Range> span_of(Analyzer& analyzer, const Expr& index,
                             const std::vector<Iterator>& iterators) {
  if (index.reads_memory()) return std::nullopt;
  return arith::relax(analyzer, {index, constant(index.dtype(), 1)}, iterators);
}

/// For each axis, an expression of `element` and a range of offsets from it, such that an instance
/// that touches `element` through `own` has the axis within that range.
struct Preimage {
  std::vector<Var> element;
  std::vector<std::optional<Range>> axes;
};

Preimage preimage(Analyzer& analyzer, const Block& block, const Access& own) {
  const Analyzer::Scope scope(analyzer);
  bind_axes(analyzer, block);
  std::vector<Iterator> iterators = iterators_of(block);
  for (const Iterator& inner : own.loops) {
    analyzer.bind(inner.var, inner.range);
    iterators.push_back(inner);
  }
  Preimage result;
  std::vector<Expr> indices;
  VarMap at_own;
  for (const Expr& index : own.indices) {
    indices.push_back(index.reads_memory() ? integer(0) : index);
    at_own[result.element.emplace_back("element", kInt64)] = indices.back();
  }
  const VarSet element(result.element.begin(), result.element.end());
  VarMap guess;
  for (const IterVar& iter : block.iters) {
    const auto direct =
        std::ranges::find_if(indices, [&](auto& index) { return index.is(iter.var); });
    if (direct != indices.end()) {
      result.axes.emplace_back(Range{result.element[direct - indices.begin()], integer(1)});
      continue;
    }
    std::optional<Range>& axis = result.axes.emplace_back();
    if (!uses_in_any(indices, iter.var)) continue;
    if (guess.empty()) {
      guess = arith::guess_inverse(analyzer, indices, iterators,
                                   {result.element.begin(), result.element.end()});
    }
    const Expr& value = guess.at(iter.var);
    if (!uses_any(value, element)) continue;
    // Whatever the guess, the axis is within its error of it.
    if (const auto error = span_of(analyzer, iter.var - substitute(value, at_own), iterators)) {
      axis = Range{value + error->min, error->extent};
    }
  }
  return result;
}

class Redirector : public Mutator {
 public:
  Redirector(const Buffer& from, const Buffer& to, const IndexFunction& move)
      : from_(from), to_(to), move_(move) {}
  using Mutator::mutate;

  Expr mutate(const Expr& expr) override {
    if (!expr.reads_memory() && !expr.dtype().is_handle()) return expr;
    Expr result = descend(expr);
    const auto* node = result.as<Load>();
    if (!node || node->buffer != from_) return result;
    return load(to_, move_(node->indices), node->predicate, node->span);
  }

  Stmt mutate(const Stmt& stmt) override {
    Stmt result = descend(stmt);
    if (const auto* node = result.as<Store>(); node && node->buffer == from_) {
      return store(to_, move_(node->indices), node->value, node->predicate, node->span);
    }
    if (!result.as<Block>()) return result;
    Block block = *result.as<Block>();
    std::ranges::replace(block.allocations, from_, to_);
    for (MatchBuffer& match : block.matches) {
      if (match.source.buffer != from_) continue;
      const std::vector<Expr> first = move_(mins_of(match.source));
      match.source.buffer = to_;
      for (size_t i = 0; i < first.size(); ++i) match.source.ranges[i].min = first[i];
    }
    for (const bool is_write : {false, true}) {
      for (BufferRegion& region : is_write ? block.writes : block.reads) {
        if (region.buffer == from_) region = moved(block, region, is_write);
      }
    }
    return block;
  }

 private:
  static std::vector<Expr> mins_of(const BufferRegion& region) {
    std::vector<Expr> mins;
    for (const Range& range : region.ranges) mins.push_back(range.min);
    return mins;
  }

  BufferRegion moved(const Block& block, const BufferRegion& region, bool is_write) const {
    if (std::ranges::all_of(region.ranges, [](const Range& r) { return is_int(r.extent, 1); })) {
      return point_region(to_, move_(mins_of(region)));
    }
    const arith::BlockRegions inferred = arith::infer_regions(block);
    for (const bool side : {is_write, true}) {
      for (const BufferRegion& candidate : side ? inferred.writes : inferred.reads) {
        if (candidate.buffer == to_) return candidate;
      }
    }
    return whole_region(to_);
  }

  const Buffer& from_;
  const Buffer& to_;
  const IndexFunction& move_;
};

}  // namespace

bool is_inside(Analyzer& analyzer, const Range& inner, const Range& outer) {
  return analyzer.proves(le(outer.min, inner.min)) &&
         analyzer.proves(le(inner.min + inner.extent, outer.min + outer.extent));
}

Range clip(Analyzer& analyzer, const Range& span, const Range& limits) {
  const Expr end = span.min + span.extent;
  const Expr limit = limits.min + limits.extent;
  const bool cuts_start = analyzer.proves(le(span.min, limits.min));
  const bool cuts_end = analyzer.proves(le(limit, end));
  if (cuts_start && cuts_end) return limits;
  if (!cuts_start && !cuts_end) return span;
  const std::optional<int64_t> first = analyzer.constant(cuts_start ? limits.min : span.min);
  const std::optional<int64_t> last = analyzer.constant(cuts_end ? limit : end);
  if (!first || !last) return span;
  const DType dtype = limits.extent.dtype();
  return {constant(dtype, *first), constant(dtype, std::max<int64_t>(*last - *first, 0))};
}

std::optional<Box> box_touched(const Place& place, const Buffer& buffer, bool is_write) {
  Analyzer analyzer = place.context();
  Accesses accesses = arith::collect_accesses(analyzer, place.stmt(), {&buffer, 1});
  std::erase_if(accesses, [&](const Access& access) { return access.is_write != is_write; });
  if (accesses.empty()) return std::nullopt;
  if (accesses[0].buffer != buffer) return whole_region(buffer).ranges;
  Box box = arith::footprint(analyzer, accesses, {}).ranges;
  for (size_t i = 0; i < box.size(); ++i) {
    box[i] =
        clip(analyzer, {analyzer.simplify(box[i].min), box[i].extent}, range(buffer->shape[i]));
  }
  return box;
}

Box instances_meeting(Analyzer& analyzer, const Block& block, const Access& own,
                      const Access& other, const std::vector<Iterator>& varying) {
  const Preimage solved = preimage(analyzer, block, own);
  const Analyzer::Scope scope(analyzer);
  for (const Iterator& inner : other.loops) analyzer.bind(inner.var, inner.range);
  // A guard that involves an outer loop would make the box change its size from one iteration to
  // the next, so only the others tighten it.
  const std::vector<Var> vars = vars_of(varying);
  for (const Expr& guard : other.guards) {
    if (!other.in_init &&
        std::ranges::all_of(vars_in(guard), [&](auto& v) { return contains(vars, v); })) {
      analyzer.assume(guard);
    }
  }
  VarMap at_other;
  for (size_t i = 0; i < other.indices.size(); ++i) at_other[solved.element[i]] = other.indices[i];

  Box box;
  for (size_t i = 0; i < block.iters.size(); ++i) {
    std::optional<Range> span;
    if (const std::optional<Range>& axis = solved.axes[i]) {
      const Expr first = substitute(axis->min, at_other);
      if (!first.reads_memory()) span = arith::relax(analyzer, {first, axis->extent}, varying);
    }
    box.push_back(span.value_or(block.iters[i].domain));
  }
  return box;
}

std::vector<BufferRegion> relaxed(Analyzer& analyzer, const std::vector<BufferRegion>& regions,
                                  const VarMap& values, const std::vector<Iterator>& varying) {
  const std::vector<Var> vars = vars_of(varying);
  const VarSet free(vars.begin(), vars.end());
  std::vector<BufferRegion> result = regions;
  for (auto& [buffer, ranges] : result) {
    for (size_t i = 0; i < ranges.size(); ++i) {
      ranges[i] = {substitute(ranges[i].min, values), substitute(ranges[i].extent, values)};
      if (!uses_any(ranges[i].min, free) && !uses_any(ranges[i].extent, free)) continue;
      const auto span =
          ranges[i].min.reads_memory() ? std::nullopt : arith::relax(analyzer, ranges[i], varying);
      ranges[i] = span.value_or(range(buffer->shape[i]));
    }
  }
  return result;
}

std::vector<Expr> only_indices(const BlockAt& block, const Buffer& buffer) {
  const std::vector<Expr>* first = nullptr;
  const auto see = [&](const auto& access) {
    if (access.buffer != buffer) return;
    if (first && !identical(*first, access.indices))
      refuse("{} touches {} at more than one place", block, buffer);
    first = &access.indices;
  };
  for_each<Load>(block.stmt(), see);
  for_each<Store>(block.stmt(), see);
  if (!first || touches_of(block.stmt()).hides(buffer))
    refuse("{} does not touch {} by plain loads and stores", block, buffer);
  const auto reject_inner = [&](const Var& var) {
    if (uses_in_any(*first, var))
      refuse("{} indexes {} by {}, which is not one of its axes", block, buffer, var);
  };
  for_each<For>(block.stmt(), [&](const For& loop) { reject_inner(loop.var); });
  for_each<Let>(block.stmt(), [&](const Let& let) { reject_inner(let.var); });
  for_each<Block>(block->body, [&](const Block& inner) {
    for (const IterVar& iter : inner.iters) reject_inner(iter.var);
  });
  if (!first->empty() && first->back().dtype().is_vector())
    refuse("{} touches {} a vector at a time", block, buffer);
  return *first;
}

Stmt redirect(const Stmt& stmt, const Buffer& from, const Buffer& to, const IndexFunction& move) {
  return move ? Redirector(from, to, move).mutate(stmt) : replace_buffers(stmt, {{from, to}});
}

Stmt refresh_regions(const Stmt& stmt, const Buffer& mentioned) {
  Stmt result =
      map_children(stmt, [&](const Stmt& child) { return refresh_regions(child, mentioned); });
  const auto* block = result.as<Block>();
  const auto declares = [&](const std::vector<BufferRegion>& regions) {
    return std::ranges::find(regions, mentioned, &BufferRegion::buffer) != regions.end();
  };
  if (!block || !(declares(block->reads) || declares(block->writes))) return result;
  // What a call does with an address cannot be inferred, so that stays as it was declared.
  Block edited = arith::with_inferred_regions(*block);
  const Touches touches = touches_of(result);
  for (const auto side : {&Block::reads, &Block::writes}) {
    for (const BufferRegion& declared : (*block).*side) {
      const auto inferred = std::ranges::find(edited.*side, declared.buffer, &BufferRegion::buffer);
      if (inferred == (edited.*side).end() && touches.hides(declared.buffer))
        (edited.*side).push_back(declared);
    }
  }
  return edited;
}

}  // namespace tilewright::schedule
