// Gathers the accesses under a statement.
#include "tilewright/arith/accesses.h"

#include <algorithm>

#include "tilewright/ir/build.h"

namespace tilewright::arith {
namespace {

/// A binding deeper than this is not substituted, since chains of them could grow exponentially.
constexpr int kMaxSubstitutedDepth = 12;
/// Stands for "unbounded" in a made-up range, with room for arithmetic.
constexpr int64_t kFar = int64_t{1} << 52;

/// What must be known of a whole statement before its accesses are gathered.
struct Survey : Visitor {
  std::unordered_map<Var, Buffer> owners;  // The first buffer seen over each piece of storage.
  bool has_jump = false;

  using Visitor::visit;
  void visit(const Buffer& buffer) override { owners.try_emplace(buffer->data, buffer); }
  void visit(const Expr& expr) override {
    if (expr.reads_memory() || expr.dtype().is_handle()) descend(expr);
  }
  void visit(const Stmt& stmt) override {
    has_jump |= stmt.as<Jump>() != nullptr;
    descend(stmt);
  }
};

class Collector final : public Visitor {
 public:
  Collector(Analyzer& analyzer, const Stmt& stmt, std::optional<std::span<const Buffer>> wanted)
      : analyzer_(analyzer), wanted_(wanted) {
    Survey survey;
    survey.visit(stmt);
    owners_ = std::move(survey.owners);
    place_.is_certain = !survey.has_jump;
    constexpr size_t kUsualCount = 8;
    accesses_.reserve(kUsualCount);
    place_.loops.reserve(3 * kUsualCount);
    visit(stmt);
  }

  std::vector<Access> take() { return std::move(accesses_); }

  using Visitor::visit;

  void visit(const Expr& expr) override {
    if (!expr.reads_memory() && !expr.dtype().is_handle()) return;
    expr.match(
        [&](const Load& node) {
          descend(expr);
          record(node.buffer, node.indices, node.predicate, false, node.span);
        },
        [&](const Variable&) { escape(Var::from(expr), true, true); },
        [&](const Binary& node) {
          if (!is_logical(node.op)) return descend(expr);
          visit(node.a);
          under(node.op == BinaryOp::kAnd ? node.a : logical_not(node.a), node.b);
        },
        [&](const LetExpr& node) {
          visit(node.value);
          define(node.var, node.value);
          visit(node.body);
        },
        [&](const Call& node) { visit_call(expr, node); }, [&](const auto&) { descend(expr); });
  }

  void visit(const Stmt& stmt) override {
    stmt.match(
        [&](const Store& node) {
          descend(stmt);
          record(node.buffer, node.indices, node.predicate, true, node.span);
        },
        [&](const For& node) { visit_loop(node); },
        [&](const If& node) {
          visit(node.condition);
          under(node.condition, node.then_case);
          if (node.else_case) under(logical_not(node.condition), node.else_case);
        },
        [&](const While& node) {
          const Saved saved(*this);
          place_.is_certain = false;
          visit(node.condition);
          under(cast(kBool, node.condition), node.body);
        },
        [&](const Seq& node) { visit_steps(node); },
        [&](const Jump&) {
          descend(stmt);
          ++jumps_;
        },
        [&](const Let& node) {
          visit(node.value);
          define(node.var, node.value);
          visit(node.body);
        },
        [&](const Attr& node) { visit(node.body); }, [&](const Block& node) { visit_block(node); },
        [&](const auto&) { descend(stmt); });
  }

 private:
  /// Restores the current place when it ends.
  struct Saved {
    explicit Saved(Collector& owner)
        : place(owner.place_),
          scope(owner.analyzer_),
          loops(place.loops.size()),
          guards(place.guards.size()),
          is_certain(place.is_certain),
          may_be_dead(place.may_be_dead),
          block(place.block),
          in_init(place.in_init) {}
    Saved(const Saved&) = delete;
    Saved& operator=(const Saved&) = delete;
    ~Saved() {
      place.loops.resize(loops);
      place.guards.resize(guards);
      place.is_certain = is_certain;
      place.may_be_dead = may_be_dead;
      place.block = block;
      place.in_init = in_init;
    }
    Access& place;
    Analyzer::Scope scope;
    size_t loops;
    size_t guards;
    bool is_certain;
    bool may_be_dead;
    const Block* block;
    bool in_init;
  };

  bool is_wanted(const Buffer& buffer) const {
    return !wanted_ || std::ranges::any_of(*wanted_, [&](const Buffer& other) {
      return other->data == buffer->data;
    });
  }

  Expr resolve(const Expr& expr) const {
    return expr.as<IntImm>() ? expr : substitute(expr, values_);
  }
  bool is_data(const Expr& expr) const {
    return expr.reads_memory() || uses_any(expr, unknown_vars_);
  }

  /// Whether memory has a say in every test that a condition makes.
  bool rests_on_memory(const Expr& condition) const {
    if (const auto* negated = condition.as<Not>()) return rests_on_memory(negated->a);
    if (const auto* node = condition.as<Binary>(); node && node->a.dtype().is_bool())
      return rests_on_memory(node->a) && rests_on_memory(node->b);
    return condition.reads_memory() || uses_any(condition, loaded_vars_);
  }

  void guard(const Expr& condition, Position position) {
    for (const Expr& part : conjuncts(resolve(condition))) {
      if (is_data(part) || part.dtype().is_vector() ||
          (position == Position::kValue && !analyzer_.is_exact(part))) {
        place_.is_certain = false;
        place_.may_be_dead |= !rests_on_memory(part);
      } else {
        place_.guards.push_back(part);
      }
    }
  }

  template <class Node>
  void under(const Expr& condition, const Node& node) {
    const Saved saved(*this);
    guard(condition, Position::kValue);
    visit(node);
  }

  /// A binding that cannot be substituted is taken to have any value that its bounds allow.
  void define(const Var& var, const Expr& value, Position position = Position::kValue) {
    const Expr resolved = resolve(value);
    if (var.dtype().is_handle()) return;
    if (!is_data(resolved) &&
        (position == Position::kIndex ||
         (resolved.node()->depth <= kMaxSubstitutedDepth && analyzer_.is_exact(resolved)))) {
      values_[var] = resolved;
      return;
    }
    const Interval range = intersect(analyzer_.bounds(resolved, position), {-kFar, kFar});
    if (rests_on_memory(resolved)) loaded_vars_.insert(var);
    unknown_vars_.insert(var);
    unknown_.push_back({var, {integer(range.lo), integer(range.hi - range.lo + 1)}});
  }

  /// What follows `if condition: jump` is under the opposite condition.
  void visit_steps(const Seq& steps) {
    const Saved saved(*this);
    for (const Stmt& step : steps.stmts) {
      const int64_t before = jumps_;
      visit(step);
      if (jumps_ == before) continue;
      const auto* branch = step.as<If>();
      const Jump* exit = branch ? branch->then_case.as<Jump>() : nullptr;
      if (exit) guard(logical_not(branch->condition), Position::kValue);
      // These two also end the iterations that are still to come.
      const bool ends_a_loop = exit && !place_.loops.empty() &&
                               (exit->kind == JumpKind::kBreak || exit->kind == JumpKind::kReturn);
      place_.may_be_dead |= !exit || jumps_ > before + 1 ||
                            (ends_a_loop && !rests_on_memory(resolve(branch->condition)));
    }
  }

  void visit_loop(const For& loop) {
    visit(loop.min);
    visit(loop.extent);
    const Saved saved(*this);
    Range range{resolve(loop.min), resolve(loop.extent)};
    if (is_data(range.min) || is_data(range.extent)) {
      const Interval ends =
          intersect({analyzer_.bounds(range.min).lo, analyzer_.bounds(range.min + range.extent).hi},
                    {-kFar, kFar});
      range = {integer(ends.lo), integer(std::max<int64_t>(ends.hi - ends.lo, 0))};
      place_.is_certain = false;
    }
    analyzer_.bind(loop.var, range);
    place_.loops.push_back({loop.var, std::move(range)});
    if (loop.step) {
      visit(loop.step);
      guard(eq(floormod(loop.var - loop.min, loop.step), 0), Position::kIndex);
    }
    visit(loop.body);
  }

  void visit_block(const Block& block) {
    const Saved saved(*this);
    place_.block = &block;
    if (block.predicate) visit(block.predicate);
    guard(block.predicate, Position::kIndex);
    for (const IterVar& iter : block.iters) {
      visit(iter.binding);
      define(iter.var, iter.binding, Position::kIndex);
    }
    for (const MatchBuffer& match : block.matches) {
      const size_t dropped = match.source.ranges.size() - match.buffer->shape.size();
      for (size_t axis = 0; axis < match.source.ranges.size(); ++axis) {
        visit(match.source.ranges[axis].min);
        const Var extent = axis < dropped ? Var() : Var::from(match.buffer->shape[axis - dropped]);
        if (extent && !extent.is(match.source.ranges[axis].extent)) {
          define(extent, match.source.ranges[axis].extent, Position::kIndex);
        }
      }
      // A view's offset and strides change with the region, in a way that only lowering knows.
      for (const Expr& part : match.buffer->strides) forget(Var::from(part));
      forget(Var::from(match.buffer->elem_offset));
      views_[match.buffer->data] = &match;
    }
    if (block.init) {
      const Saved before_init(*this);
      place_.in_init = true;
      for (const IterVar& iter : block.iters) {
        if (iter.kind == IterKind::kReduce) guard(eq(iter.var, iter.domain.min), Position::kIndex);
      }
      visit(block.init);
    }
    visit(block.body);
  }

  void forget(const Var& var) {
    if (var && unknown_vars_.insert(var).second) unknown_.push_back({var, range(integer(kFar))});
  }

  void visit_call(const Expr& expr, const Call& call) {
    if (call.op == Op::kIfThenElse) {
      visit(call.args[0]);
      under(call.args[0], call.args[1]);
      under(logical_not(call.args[0]), call.args[2]);
    } else if (const Load* element =
                   call.op == Op::kAddressOf ? call.args[0].as<Load>() : nullptr) {
      descend(call.args[0]);
      escape(element->buffer->data, true, true);
    } else if (call.op == Op::kAccessPtr && call.args[1].as<Variable>()) {
      visit(call.args[2]);
      const int64_t mask = as_int(call.args[4]).value_or(3);
      escape(Var::from(call.args[1]), (mask & 1) != 0, (mask & 2) != 0);
    } else {
      descend(expr);
    }
  }

  /// Records a use of an address. The block's declaration says how far that reaches, if it can.
  void escape(const Var& data, bool may_read, bool may_write) {
    const Buffer owner =
        owners_.try_emplace(data, Buffer({.name = data.name(), .data = data})).first->second;
    const auto view = views_.find(data);
    const Var& source = view == views_.end() ? data : view->second->source.buffer->data;
    bool is_declared = false;
    for (const bool is_write : {false, true}) {
      if (!place_.block) break;
      for (const BufferRegion& region : is_write ? place_.block->writes : place_.block->reads) {
        if (region.buffer->data != data && region.buffer->data != source) continue;
        record_region(region.buffer->data == data ? region : whole_region(owner), is_write);
        is_declared = true;
      }
    }
    if (!is_declared && may_read) record_region(whole_region(owner), false);
    if (!is_declared && may_write) record_region(whole_region(owner), true);
  }

  void record_region(const BufferRegion& region, bool is_write) {
    Access access = start(region.buffer, is_write, {});
    spread(access, region.ranges);
    finish(std::move(access));
  }

  /// Makes `access` stand for any element of a region.
  void spread(Access& access, const std::vector<Range>& ranges) const {
    access.indices.clear();
    access.is_opaque = true;
    access.is_certain = false;
    for (const Range& axis : ranges) {
      const Var offset("element", axis.extent.dtype());
      access.loops.push_back({offset, range(resolve(axis.extent))});
      access.indices.push_back(resolve(axis.min) + offset);
    }
  }

  Access start(const Buffer& buffer, bool is_write, const Span& span) const {
    Access access = place_;
    access.buffer = buffer;
    access.is_write = is_write;
    access.span = span;
    return access;
  }

  void record(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& predicate,
              bool is_write, const Span& span) {
    if (!is_wanted(buffer) && views_.empty()) return;
    const Saved saved(*this);
    guard(predicate, Position::kValue);
    Access access = start(buffer, is_write, span);
    access.indices.reserve(indices.size());
    for (const Expr& index : indices) access.indices.push_back(resolve(index));
    if (!indices.empty() && indices.back().dtype().is_vector()) {
      const Var lane("lane");
      access.loops.push_back({lane, range(integer(indices.back().dtype().lanes))});
      access.indices.back() = at_lane(access.indices.back(), lane);
    }
    finish(std::move(access));
  }

  Expr at_lane(const Expr& vector, const Var& lane) {
    if (const auto* line = vector.as<Ramp>()) return line->base + lane * line->stride;
    if (const auto* splat = vector.as<Broadcast>()) return splat->value;
    if (const auto* node = vector.as<Binary>(); node && vector.dtype().is_index()) {
      return binary(node->op, at_lane(node->a, lane), at_lane(node->b, lane));
    }
    const Var any("index", kInt64);
    unknown_vars_.insert(any);
    unknown_.push_back({any, {integer(-kFar), integer(2 * kFar)}});
    return any;
  }

  void finish(Access access) {
    while (true) {
      const Buffer& owner = owners_.at(access.buffer->data);
      if (owner != access.buffer) {
        access.buffer = owner;
        spread(access, whole_region(owner).ranges);
      }
      const auto view = views_.find(owner->data);
      if (view == views_.end()) break;
      const BufferRegion& source = view->second->source;
      access.buffer = source.buffer;
      access.indices.insert(access.indices.begin(), source.ranges.size() - access.indices.size(),
                            integer(0));
      for (size_t axis = 0; axis < source.ranges.size(); ++axis) {
        access.indices[axis] = resolve(source.ranges[axis].min) + access.indices[axis];
      }
    }
    for (const Iterator& unknown : unknown_) {
      const auto mentions = [&](const Expr& expr) { return uses(expr, unknown.var); };
      if (std::ranges::none_of(access.indices, mentions) &&
          std::ranges::none_of(access.loops, mentions,
                               [](const Iterator& it) { return it.range.extent; })) {
        continue;
      }
      access.loops.insert(access.loops.begin() + std::ssize(place_.loops), unknown);
      access.is_certain = false;
    }
    if (is_wanted(access.buffer)) accesses_.push_back(std::move(access));
  }

  Analyzer& analyzer_;
  std::optional<std::span<const Buffer>> wanted_;
  Access place_;  // The loops, guards and block round the node that is being visited.
  VarMap values_;
  VarSet unknown_vars_;
  VarSet loaded_vars_;  // Those of them whose values come from memory.
  int64_t jumps_ = 0;   // How many have been visited.
  std::vector<Iterator> unknown_;
  std::unordered_map<Var, Buffer> owners_;
  std::unordered_map<Var, const MatchBuffer*> views_;
  std::vector<Access> accesses_;
};

}  // namespace

std::vector<Access> collect_accesses(Analyzer& analyzer, const Stmt& stmt) {
  return Collector(analyzer, stmt, std::nullopt).take();
}

std::vector<Access> collect_accesses(Analyzer& analyzer, const Stmt& stmt,
                                     std::span<const Buffer> buffers) {
  return Collector(analyzer, stmt, buffers).take();
}

void enter(Analyzer& analyzer, const Access& access) {
  for (const Iterator& loop : access.loops) analyzer.bind(loop.var, loop.range);
  for (const Expr& guard : access.guards) analyzer.assume(guard);
}

}  // namespace tilewright::arith
