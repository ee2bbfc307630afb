#include "tilewright/arith/block_regions.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "tilewright/arith/iterators.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/equal.h"
#include "tilewright/ir/visit.h"

namespace tilewright::arith {
namespace {

constexpr int64_t kRead = 1;
constexpr int64_t kWrite = 2;

bool same(const Range& a, const Range& b) {
  return identical(a.min, b.min) && identical(a.extent, b.extent);
}

/// Bindings and hulls can double a formula at every step. One that grows past this says little.
bool is_unwieldy(const Expr& expr) {
  int64_t room = 500;
  walk(expr, [&](const Expr&) { return --room > 0; });
  return room <= 0;
}
bool is_unwieldy(const Range& range) { return is_unwieldy(range.min) || is_unwieldy(range.extent); }

/// One region for each buffer, in order of first use.
class RegionList {
 public:
  void add(BufferRegion region) {
    const auto [entry, is_new] = places_.emplace(region.buffer, regions_.size());
    if (is_new) return regions_.push_back(std::move(region));
    std::vector<Range>& ranges = regions_[entry->second].ranges;
    for (size_t axis = 0; axis < ranges.size(); ++axis) {
      Range& known = ranges[axis];
      if (same(known, region.ranges[axis])) continue;
      // What holds at this access need not hold at the earlier ones.
      Analyzer analyzer;
      known = hull(analyzer, known, region.ranges[axis]);
      if (is_unwieldy(known)) known = range(region.buffer->shape[axis]);
    }
  }
  bool has(const Buffer& buffer) const { return places_.contains(buffer); }
  std::vector<BufferRegion>& regions() { return regions_; }

 private:
  std::vector<BufferRegion> regions_;
  std::unordered_map<Buffer, size_t> places_;
};

class RegionFinder : public Visitor {
 public:
  explicit RegionFinder(const Block& block) {
    analyzer_.keep_unit_variables(true);
    for (const Buffer& buffer : block.allocations) own_.insert(buffer->data);
    for (const MatchBuffer& match : block.matches) views_[match.buffer] = &match;
    if (block.init) visit(block.init);
    if (block.body) visit(block.body);
    if (block.init) {
      std::erase_if(reads_.regions(), [&](const BufferRegion& r) { return writes_.has(r.buffer); });
    }
  }

  BlockRegions take() { return {std::move(reads_.regions()), std::move(writes_.regions())}; }

  using Visitor::visit;
  void visit(const Expr& expr) override {
    if (const auto* element = expr.as<Load>()) {
      touch(reads_, element->buffer, element->indices);
    } else if (const Call* choice = as_call(expr, Op::kIfThenElse)) {
      visit(choice->args[0]);
      visit_where(choice->args[0], choice->args[1]);
      return visit_where(logical_not(choice->args[0]), choice->args[2]);
    } else if (const Call* address = as_call(expr, Op::kAddressOf)) {
      escape(address->args[0].as<Load>()->buffer, kRead | kWrite);
      return descend(address->args[0]);
    } else if (const auto* let = expr.as<LetExpr>()) {
      return visit_let(*let);
    } else if (const Call* pointer = as_call(expr, Op::kAccessPtr)) {
      escape_view(pointer->args[1], as_int(pointer->args[4]).value_or(kRead | kWrite));
      visit(pointer->args[2]);
      return visit(pointer->args[3]);
    } else if (expr.dtype().is_handle()) {
      escape_view(expr, kRead | kWrite);
    }
    descend(expr);
  }

  void visit(const Stmt& stmt) override {
    stmt.match(
        [&](const Store& node) {
          touch(writes_, node.buffer, node.indices);
          visit(node.value);
          for (const Expr& index : node.indices) visit(index);
          if (node.predicate) visit(node.predicate);
        },
        [&](const For& loop) {
          visit(loop.min);
          visit(loop.extent);
          const Analyzer::Scope scope(analyzer_);
          iterators_.push_back({loop.var, resolve({loop.min, loop.extent})});
          analyzer_.bind(loop.var, iterators_.back().range);
          inner_.insert(loop.var);
          visit(loop.body);
          iterators_.pop_back();
        },
        [&](const If& branch) {
          visit(branch.condition);
          visit_where(branch.condition, branch.then_case);
          if (branch.else_case) visit_where(logical_not(branch.condition), branch.else_case);
        },
        [&](const Let& let) { visit_let(let); },
        [&](const Allocate& node) {
          own_.insert(node.buffer->data);
          visit(node.body);
        },
        [&](const Declare& node) {
          declared_.insert(node.buffer);
          visit(node.body);
        },
        [&](const Block& block) { visit_nested(block); }, [&](const auto&) { descend(stmt); });
  }

 private:
  template <class Binding>
  void visit_let(const Binding& let) {
    visit(let.value);
    const Expr value = let.value.dtype().is_integer() ? resolve(let.value) : Expr();
    if (value && !is_unwieldy(value) && !value.has_effects()) {
      values_[let.var] = value;
    } else {
      unknown_.insert(let.var);
    }
    visit(let.body);
  }

  /// Visits `node` with the loops' ranges cut down to where `condition` holds.
  template <class Node>
  void visit_where(const Expr& condition, const Node& node) {
    if (iterators_.empty() || condition.dtype().is_vector()) return visit(node);
    const Analyzer::Scope scope(analyzer_);
    const std::vector<Iterator> outer = iterators_;
    analyzer_.assume(resolve(condition), Position::kValue);
    for (Iterator& iterator : iterators_) {
      const Interval left = analyzer_.bounds(iterator.var);
      const bool is_constant = as_int(iterator.range.min) && as_int(iterator.range.extent);
      if (!is_constant || !left.has_lo() || !left.has_hi() || left.lo > left.hi) continue;
      const DType dtype = iterator.var.dtype();
      iterator.range = {constant(dtype, left.lo), constant(dtype, left.hi - left.lo + 1)};
    }
    visit(node);
    iterators_ = outer;
  }

  void visit_nested(const Block& block) {
    for (const IterVar& iter : block.iters) {
      visit(iter.binding);
      values_[iter.var] = resolve(iter.binding);
    }
    if (block.predicate) visit(block.predicate);
    for (const Buffer& buffer : block.allocations) own_.insert(buffer->data);
    for (const MatchBuffer& match : block.matches) views_[match.buffer] = &match;
    for (const BufferRegion& region : block.reads) add(reads_, region);
    for (const BufferRegion& region : block.writes) add(writes_, region);
  }

  Expr resolve(const Expr& expr) const {
    return values_.empty() ? expr : substitute(expr, values_);
  }
  Range resolve(const Range& range) const { return {resolve(range.min), resolve(range.extent)}; }

  void touch(RegionList& list, const Buffer& buffer, const std::vector<Expr>& indices) {
    BufferRegion region{buffer};
    region.ranges.reserve(indices.size());
    for (const Expr& index : indices) {
      const auto* lanes = index.as<Ramp>();
      if (!index.dtype().is_vector()) {
        region.ranges.push_back({index, constant(index.dtype(), 1)});
      } else if (lanes && as_int(lanes->stride).value_or(-1) >= 0) {
        region.ranges.push_back({lanes->base, lanes->stride * (index.dtype().lanes - 1) + 1});
      } else {
        region.ranges.push_back(range(buffer->shape.back()));
      }
    }
    add(list, std::move(region));
  }

  void escape(const Buffer& buffer, int64_t mask) {
    if ((mask & kRead) != 0) add(reads_, whole_region(buffer));
    if ((mask & kWrite) != 0) add(writes_, whole_region(buffer));
  }

  /// A bare `data` can be traced to a buffer only if that is one of the block's views.
  void escape_view(const Expr& data, int64_t mask) {
    for (const auto& [view, match] : views_) {
      if (data.is(view->data)) return escape(view, mask);
    }
  }

  static BufferRegion in_source(const MatchBuffer& match, const BufferRegion& region) {
    BufferRegion source = match.source;
    const size_t count = std::min(source.ranges.size(), region.ranges.size());
    for (size_t i = 1; i <= count; ++i) {
      Range& outer = source.ranges[source.ranges.size() - i];
      const Range& inner = region.ranges[region.ranges.size() - i];
      // A view's extent may be a symbol that only the view defines.
      if (identical(inner.extent, match.buffer->shape[region.ranges.size() - i])) continue;
      const Expr min = outer.min + inner.min;
      outer = {min, cast(min.dtype(), inner.extent)};
    }
    return source;
  }

  void add(RegionList& list, BufferRegion region) {
    for (auto view = views_.find(region.buffer); view != views_.end();
         view = views_.find(region.buffer)) {
      region = in_source(*view->second, region);
    }
    if (own_.contains(region.buffer->data) || declared_.contains(region.buffer)) return;
    for (size_t axis = 0; axis < region.ranges.size(); ++axis) {
      std::optional<Range> bound = resolve(region.ranges[axis]);
      if (is_unwieldy(*bound)) bound.reset();
      if (bound && mentions(*bound, inner_)) bound = relax(analyzer_, *bound, iterators_);
      if (bound && (mentions(*bound, unknown_) || reads_own(*bound))) bound.reset();
      region.ranges[axis] = bound ? *bound : range(region.buffer->shape[axis]);
    }
    list.add(std::move(region));
  }

  static bool mentions(const Range& range, const VarSet& vars) {
    return !vars.empty() && (uses_any(range.min, vars) || uses_any(range.extent, vars));
  }

  /// Whether the range depends on memory that does not exist outside the block.
  bool reads_own(const Range& range) const {
    bool found = false;
    for (const Expr& part : {range.min, range.extent}) {
      if (!part.reads_memory()) continue;
      for_each<Load>(part, [&](const Load& element) {
        found = found || own_.contains(element.buffer->data) ||
                declared_.contains(element.buffer) || views_.contains(element.buffer);
      });
    }
    return found;
  }

  Analyzer analyzer_;
  std::vector<Iterator> iterators_;
  VarSet inner_;    // The variables of the block's loops.
  VarSet unknown_;  // Bindings that are not in `values_`.
  VarSet own_;      // The data of the block's allocations.
  VarMap values_;
  std::unordered_set<Buffer> declared_;
  std::unordered_map<Buffer, const MatchBuffer*> views_;
  RegionList reads_;
  RegionList writes_;
};

}  // namespace

BlockRegions infer_regions(const Block& block) { return RegionFinder(block).take(); }

Block with_inferred_regions(Block block) {
  BlockRegions regions = infer_regions(block);
  block.reads = std::move(regions.reads);
  block.writes = std::move(regions.writes);
  return block;
}

}  // namespace tilewright::arith
