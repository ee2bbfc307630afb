// Moves a block under a loop of its consumers or of its producers.
#include "tilewright/ir/equal.h"
#include "tilewright/schedule/primitives.h"
#include "tilewright/schedule/regions.h"

namespace tilewright::schedule {
namespace {

/// One move of a block under a loop.
class Move {
 public:
  Move(const BlockAt& block, const LoopAt& loop, bool extended)
      : block_(block),
        loop_(loop),
        is_extended_(extended),
        flow_(block.scope()),
        stage_(flow_.stage(block)),
        analyzer_(loop.context()) {
    if (!loop.scope().stmt().is(flow_.scope().stmt()))
      refuse("{} and {} are in different scopes", block, loop);
    if (block.is_within(loop.stmt())) refuse("{} is already under {}", block, loop);
    require_unconditional(block);
    require_unconditional(loop);
    require_no_loop_variables(block);
    require_no_jumps(loop);
    require_functional(flow_, stage_);
    require_partial_results_unused(flow_, stage_);
    require_safe_on_domain(block);
    require_commutative(block, /*is_shuffled=*/false);
    analyzer_.bind(*loop);
    under_loop_ = arith::collect_accesses(analyzer_, loop->body);
    const Analyzer::Scope scope(analyzer_);
    bind_axes(analyzer_, *block);
    own_ = accesses_inside(analyzer_, *block);
  }

  void to_consumers(State& state, bool preserve_unit_loops, int64_t index) {
    require_settled_inputs(flow_, stage_, &loop_);
    if (flow_.is_output(stage_)) refuse("{} writes an output, which no consumer bounds", block_);
    require_under_loop(flow_.consumers(stage_),
                       "{} cannot move under {}: {} also reads its result, outside that loop");
    if (block_->init) require_whole_domain(block_, /*reduction_axes_only=*/true);
    use_promised_regions();
    std::optional<Box> box;
    for (const Buffer& buffer : stage_.touches.writes) add_instances(box, buffer, /*writes=*/true);

    const Draft draft = place(box, preserve_unit_loops, index);
    // The block now makes, for one iteration alone, all that it writes. Only its inputs can be
    // shared.
    if (any_shares_a_loop(flow_.producers(stage_)))
      require_marks_hold(draft.func(), block_->id, cooperating());
    require_points_or_tiles(block_->writes, flow_.consumers(stage_));
    draft.commit(state);
  }

  // Each instance runs after every write to what it reads, so its last run sees final values. Any
  // earlier run is overwritten.
  void to_producers(State& state, bool preserve_unit_loops, int64_t index) {
    require_settled_inputs(flow_, stage_);
    require_under_loop(flow_.producers(stage_),
                       "{} cannot move under {}: {} also writes its input, outside that loop");

    std::vector<std::pair<Buffer, Box>> inputs;
    std::optional<Box> narrowest;
    for (const Buffer& buffer : stage_.touches.reads) {
      std::optional<Box> box;
      add_instances(box, buffer, /*writes=*/false);
      if (!box) continue;
      if (!narrowest || holds(*narrowest, *box)) narrowest = box;
      inputs.emplace_back(buffer, *std::move(box));
    }

    Draft draft = place(narrowest, preserve_unit_loops, index);
    if (is_extended_ && inputs.size() == 1 && !block_->init)
      keep_to_written(draft, inputs[0].first);
    const BlockAt moved = locate(draft.func(), block_->id);
    // More instances would do no harm to a temporary, unless they added terms to a sum.
    if (!runs_every_instance(moved, block_) ||
        ((block_->init || flow_.is_output(stage_)) && !runs_every_instance(block_, moved))) {
      refuse("cannot prove that {} would run just the same instances under {}", block_, loop_);
    }
    // Where a run is not repeated after each write, its inputs must be whole when it comes.
    bool is_piecemeal = false;
    for (size_t i = 0; narrowest && i < block_->iters.size(); ++i) {
      const IterVar& iter = block_->iters[i];
      is_piecemeal |=
          iter.kind == IterKind::kReduce && !is_inside(analyzer_, iter.domain, (*narrowest)[i]);
    }
    if (is_piecemeal) {
      require_commutative(moved, /*is_shuffled=*/true);
      require_single_visit(moved, moved.loops());
      require_init_comes_first(moved);
    }
    // An early pass over unfinished inputs is overwritten later, but must not use them as
    // addresses.
    const bool follows_data = std::ranges::any_of(own_, [](const Access& access) {
      return !access.is_opaque &&
             (!access.is_certain || std::ranges::any_of(access.indices, &Expr::reads_memory));
    });
    for (const auto& [buffer, box] : inputs) {
      if ((is_piecemeal || follows_data || (inputs.size() > 1 && !holds(*narrowest, box))) &&
          !is_self_contained(locate(draft.func(), loop_->var), buffer)) {
        refuse("cannot prove that each iteration of {} finishes the part of {} that {} would read",
               loop_, buffer, block_);
      }
    }
    for (const Stage* consumer : flow_.consumers(stage_)) require_still_fed(draft, *consumer);
    require_marks_hold(draft.func(), block_->id, cooperating());
    require_points_or_tiles(block_->reads, flow_.producers(stage_));
    draft.commit(state);
  }

 private:
  /// Gives the moved block the guards under which its one producer writes `buffer`, so that a tile
  /// that was cut short is not read past its end.
  void keep_to_written(Draft& draft, const Buffer& buffer) {
    const std::vector<const Access*> writes = distinct(under_loop_, buffer, true);
    const std::vector<const Access*> reads = distinct(own_, buffer, false);
    if (writes.empty() || writes.back()->guards.empty() || reads.size() != 1) return;
    const Access& write = *writes.back();
    const BlockAt moved = locate(draft.func(), block_->id);
    VarMap writer;
    {
      const Analyzer::Scope scope(analyzer_);
      for (const Iterator& loop : write.loops) analyzer_.bind(loop.var, loop.range);
      writer = arith::guess_inverse(analyzer_, write.indices, write.loops,
                                    substitute_all(reads[0]->indices, binding_map(*moved)));
    }
    Analyzer inside = moved.context();
    inside.assume(moved->predicate);
    Expr predicate = moved->predicate;
    for (const Expr& guard : write.guards) {
      const Expr holds = inside.simplify(substitute(guard, writer));
      if (!inside.proves(holds)) predicate = logical_and(predicate, holds);
    }
    if (predicate.is(moved->predicate)) return;
    Draft guarded(draft.func());
    guarded.edit(moved, [&](Block& block) { block.predicate = predicate; });
    if (runs_every_instance(locate(guarded.func(), block_->id), block_))
      draft.set_func(guarded.func());
  }

  /// TVM's condition on the regions that the block exchanges with `others`: along each axis, one
  /// element or a tile that starts at a multiple of something.
  void require_points_or_tiles(const std::vector<BufferRegion>& regions,
                               const std::vector<const Stage*>& others) const {
    for (const BufferRegion& region : regions) {
      const auto shares = [&](const Stage* other) { return other->touches.touches(region.buffer); };
      if (is_extended_ || std::ranges::none_of(others, shares)) continue;
      for (const Range& span : region.ranges) {
        const auto* product = span.min.as<Binary>();
        if (is_int(span.extent, 1) || (product && product->op == BinaryOp::kMul)) continue;
        refuse("{} touches a window of {} that starts at {}, which needs `extended=True`", block_,
               region.buffer, span.min);
      }
    }
  }

  void require_under_loop(const std::vector<const Stage*>& stages, std::string_view reason) const {
    if (stages.empty())
      refuse("no block under {} exchanges data with {} in that direction", loop_, block_);
    for (const Stage* other : stages) {
      if (!other->is_within(loop_.stmt())) refuse(reason, block_, loop_, *other);
    }
  }

  /// The innermost loop round both `other` and the target, or null.
  const For* shared_loop(const Stage& other) const {
    for (size_t i = common_depth(other, loop_); i > flow_.scope().path.size(); --i) {
      if (const auto* loop = loop_.path[i - 1]->as<For>()) return loop;
    }
    return nullptr;
  }

  bool any_shares_a_loop(const std::vector<const Stage*>& stages) const {
    return std::ranges::any_of(stages, [&](const Stage* other) { return shared_loop(*other); });
  }

  void require_still_fed(const Draft& draft, const Stage& consumer) const {
    const For* shared = shared_loop(consumer);
    if (!shared) return;
    for (const Buffer& buffer : stage_.touches.writes) {
      if (!is_self_contained(locate(draft.func(), shared->var), buffer)) {
        refuse("cannot prove that {} would still make the part of {} that {} reads", block_, buffer,
               consumer);
      }
    }
  }

  VarSet cooperating() const {
    std::vector<Buffer> buffers = stage_.touches.reads;
    buffers.insert(buffers.end(), stage_.touches.writes.begin(), stage_.touches.writes.end());
    return threads_sharing(loop_, buffers);
  }

  /// Takes a consumer's word for the regions that `annotate_buffer_access` gave it.
  void use_promised_regions() {
    for (const Stage* consumer : flow_.consumers(stage_)) {
      const Block* block = consumer->block();
      if (!block) continue;
      for (const int64_t index : promised_regions(*block, /*is_write=*/false)) {
        const BufferRegion& region = block->reads[index];
        std::erase_if(under_loop_,
                      [&](auto& a) { return a.block == block && a.buffer == region.buffer; });
        Access access{.buffer = region.buffer, .block = block};
        for (const LoopAt& loop : consumer->loops()) {
          if (loop.path.size() > loop_.path.size())
            access.loops.push_back({loop->var, {loop->min, loop->extent}});
        }
        const VarMap bindings = binding_map(*block);
        for (const Range& span : region.ranges) {
          const Var offset("element", span.min.dtype());
          access.loops.push_back({offset, range(substitute(span.extent, bindings))});
          access.indices.push_back(substitute(span.min, bindings) + offset);
        }
        under_loop_.push_back(std::move(access));
      }
    }
  }

  /// Widens `box` by the instances whose writes to `buffer` are read under the loop, or the
  /// reverse.
  void add_instances(std::optional<Box>& box, const Buffer& buffer, bool writes) {
    std::vector<Iterator> threads;
    for (const Stmt* stmt : loop_.path) {
      const auto* loop = stmt->as<For>();
      if (loop && share_storage(*loop, buffer))
        threads.push_back({loop->var, {loop->min, loop->extent}});
    }
    for (const Access* other : distinct(under_loop_, buffer, !writes)) {
      std::vector<Iterator> varying = threads;
      varying.insert(varying.end(), other->loops.begin(), other->loops.end());
      for (const Access* own : distinct(own_, buffer, writes)) {
        if (own->buffer != other->buffer) refuse("{} is reached through two views", buffer);
        const Box more = instances_meeting(analyzer_, *block_, *own, *other, varying);
        if (!box) box = more;
        for (size_t i = 0; i < more.size(); ++i)
          (*box)[i] = arith::hull(analyzer_, (*box)[i], more[i]);
      }
    }
  }

  /// The reads or writes of a buffer, leaving out an init's where the body repeats them.
  static std::vector<const Access*> distinct(const Accesses& all, const Buffer& buffer,
                                             bool is_write) {
    std::vector<const Access*> result;
    for (const Access& access : all) {
      if (access.buffer->data != buffer->data || access.is_write != is_write) continue;
      const Access* last = result.empty() ? nullptr : result.back();
      if (last && last->in_init && !access.in_init && last->block == access.block &&
          last->guards.size() >= access.guards.size() &&
          last->loops.size() == access.loops.size() && identical(last->indices, access.indices)) {
        result.pop_back();
      }
      result.push_back(&access);
    }
    return result;
  }

  bool holds(const Box& outer, const Box& inner) {
    for (size_t i = 0; i < outer.size(); ++i) {
      if (!is_inside(analyzer_, block_->iters[i].domain, outer[i]) &&
          !is_inside(analyzer_, inner[i], outer[i])) {
        return false;
      }
    }
    return true;
  }

  size_t position(int64_t index) const {
    int64_t first = 0;
    auto last = static_cast<int64_t>(statements(loop_->body).size());
    for (const Stage* other : flow_.producers(stage_)) {
      if (other->is_within(loop_.stmt()))
        first = std::max<int64_t>(first, position_in(loop_, *other) + 1);
    }
    for (const Stage* other : flow_.consumers(stage_)) {
      if (other->is_within(loop_.stmt()))
        last = std::min<int64_t>(last, position_in(loop_, *other));
    }
    if (first > last)
      refuse("no place under {} is after the producers of {} and before its consumers", loop_,
             block_);
    if (index == -1) return last;
    if (index == -2) return first;
    if (index < first || index > last)
      refuse("the index is {}, but must be -1, -2 or from {} to {}", index, first, last);
    return index;
  }

  /// Moves the block, with a loop over each range of `box`.
  Draft place(const std::optional<Box>& box, bool preserve_unit_loops, int64_t index) {
    const size_t at = position(index);
    const Analyzer::Scope scope(analyzer_);
    Block block = *block_;
    block.predicate = {};
    std::vector<std::pair<Var, Expr>> loops;
    for (size_t i = 0; i < block.iters.size(); ++i) {
      IterVar& iter = block.iters[i];
      const Range span = box ? clip(analyzer_, (*box)[i], iter.domain) : iter.domain;
      const DType dtype = iter.var.dtype();
      const bool is_wide =
          span.min.dtype() == kInt64 && !analyzer_.bounds(span.min).within(INT32_MIN, INT32_MAX);
      iter.binding = analyzer_.simplify(is_wide ? span.min : cast(dtype, span.min));
      if (preserve_unit_loops || !is_int(span.extent, 1)) {
        const auto& [var, extent] =
            loops.emplace_back(Var("ax" + std::to_string(loops.size()), dtype),
                               analyzer_.simplify(cast(dtype, span.extent)));
        analyzer_.bind(var, range(extent));
        iter.binding = iter.binding + var;
      }
      block.predicate = logical_and(block.predicate, within(analyzer_, iter.binding, iter.domain));
    }
    Stmt nest = std::move(block);
    for (size_t i = loops.size(); i-- > 0;) nest = loop(loops[i].first, loops[i].second, nest);

    Draft draft(block_.func);
    draft.remove(block_);
    draft.insert(loop_, at, nest);
    return draft;
  }

  const BlockAt& block_;
  const LoopAt& loop_;
  const bool is_extended_;
  const Dataflow flow_;
  const Stage& stage_;
  Analyzer analyzer_;  // Knows the loops down to the target.
  Accesses under_loop_;
  Accesses own_;
};

}  // namespace

void compute_at(State& state, const BlockAt& block, const LoopRV& loop, bool preserve_unit_loops,
                int64_t index, bool extended) {
  if (loop.var == root_location()) return;
  if (loop.var == inline_location()) return compute_inline(state, block);
  const LoopAt target = locate(state, loop);
  Move(block, target, extended).to_consumers(state, preserve_unit_loops, index);
}

void reverse_compute_at(State& state, const BlockAt& block, const LoopRV& loop,
                        bool preserve_unit_loops, int64_t index, bool extended) {
  if (loop.var == root_location()) return;
  if (loop.var == inline_location()) return reverse_compute_inline(state, block);
  const LoopAt target = locate(state, loop);
  Move(block, target, extended).to_producers(state, preserve_unit_loops, index);
}

}  // namespace tilewright::schedule
