// Stages a buffer through a copy of itself.
#include "tilewright/schedule/cache.h"

#include "tilewright/schedule/primitives.h"

namespace tilewright::schedule {
namespace {

bool has_fixed_size(const PrimFunc& func, const Box& box) {
  return std::ranges::all_of(box, [&](const Range& span) {
    return std::ranges::all_of(vars_in(span.extent),
                               [&](const Var& var) { return contains(symbols_of(func), var); });
  });
}

/// A copy of a box of `buffer`. Outside any loop it is just as large as the box.
class Cache {
 public:
  Cache(const PrimFunc& func, const Buffer& buffer, Box box, Text scope, bool is_compact)
      : buffer_(buffer),
        box_(std::move(box)),
        name_(cache_name(buffer, scope)),
        is_compact_(is_compact && has_fixed_size(func, box_)) {
    std::vector<Expr> shape = buffer->shape;
    for (size_t i = 0; is_compact_ && i < shape.size(); ++i)
      shape[i] = cast(shape[i].dtype(), box_[i].extent);
    copy_ = make_cache(buffer, std::move(shape), scope);
  }

  const Buffer& copy() const { return copy_; }

  Stmt stage(const Place& where, bool is_write_back) const {
    if (!is_compact_)
      return copy_stage(where, name_, is_write_back ? copy_ : buffer_,
                        is_write_back ? buffer_ : copy_, box_);
    Nest nest;
    Block block{.name = name_};
    std::vector<Expr> inner;
    std::vector<Expr> outer;
    for (size_t i = 0; i < box_.size(); ++i) {
      inner.push_back(nest.axis(copy_->shape[i]));
      outer.push_back(cast(inner[i].dtype(), box_[i].min) + inner[i]);
      block.predicate = logical_and(block.predicate,
                                    logical_and(le(0, outer[i]), lt(outer[i], buffer_->shape[i])));
    }
    block.body = is_write_back ? store(buffer_, outer, load(copy_, inner))
                               : store(copy_, inner, load(buffer_, outer));
    Analyzer analyzer = where.context();
    return nest.finish(analyzer, std::move(block));
  }

  void use_in(Draft& draft, const Stage& stage) const {
    IndexFunction shift;
    if (is_compact_ &&
        !std::ranges::all_of(box_, [](const Range& r) { return is_int(r.min, 0); })) {
      shift = [&](std::vector<Expr> indices) {
        Analyzer analyzer;
        for (size_t i = 0; i < indices.size(); ++i)
          indices[i] = analyzer.simplify(indices[i] - box_[i].min);
        return indices;
      };
    }
    draft.replace(stage, [&](const Stmt& stmt) { return redirect(stmt, buffer_, copy_, shift); });
  }

 private:
  Buffer buffer_;
  Box box_;
  std::string name_;
  bool is_compact_;
  Buffer copy_;
};

/// Whether a stage depends on where the buffer's elements lie, which a compact copy would change.
bool needs_layout(const std::vector<const Stage*>& stages, const Buffer& buffer) {
  return std::ranges::any_of(stages, [&](const Stage* stage) {
    bool uses_address = uses(stage->stmt(), buffer->data);
    for_each<Call>(stage->stmt(), [&](const Call& call) {
      uses_address = uses_address || (call.op == Op::kAddressOf && stage->touches.hides(buffer));
    });
    if (uses_address &&
        (!buffer->strides.empty() || (buffer->elem_offset && !is_int(buffer->elem_offset, 0)))) {
      refuse("{} takes the address of {}, which is not compact", *stage, buffer);
    }
    return uses_address;
  });
}

/// Widens `box` to hold what some stages read, seen from the top of their scope.
void add_reads(const Dataflow& flow, const std::vector<const Stage*>& readers, const Buffer& buffer,
               Box& box) {
  const Slot top = Slot::first_in(flow.scope());
  Analyzer analyzer = top.neighbour_holding(flow.stages()[0]).context();
  const auto holds = [&](const Box& other) {
    return std::ranges::equal(other, box,
                              [&](auto& a, auto& b) { return is_inside(analyzer, a, b); });
  };
  if (holds(whole_region(buffer).ranges)) return;
  for (const Stage* reader : readers) {
    const std::optional<Box> read = box_touched(top.neighbour_holding(*reader), buffer, false);
    for (size_t i = 0; read && i < box.size(); ++i) {
      if (is_inside(analyzer, (*read)[i], box[i])) continue;
      box[i] = clip(analyzer, arith::hull(analyzer, box[i], (*read)[i]), range(buffer->shape[i]));
    }
  }
}

bool is_listed(const std::vector<BlockAt>& blocks, const Stage& stage) {
  return std::ranges::any_of(blocks, [&](const BlockAt& block) {
    return stage.is_within(block.stmt()) || block.is_within(stage.stmt());
  });
}

}  // namespace

std::string cache_name(const Buffer& buffer, const std::string& scope) {
  return buffer->name + "_" + scope;
}

Buffer make_cache(const Buffer& buffer, std::vector<Expr> shape, const std::string& scope) {
  return buffer_like(buffer, cache_name(buffer, scope), std::move(shape), scope);
}

void require_cacheable(const BlockAt& block, const Buffer& buffer, Text scope) {
  require_storage_scope(scope);
  const bool is_own_view =
      std::ranges::any_of(block->matches, [&](auto& m) { return m.buffer == buffer; });
  if (is_own_view || contains(block->allocations, buffer))
    refuse("{} exists only inside {}", buffer, block);
}

Stmt copy_stage(const Place& where, std::string name, const Buffer& from, const Buffer& to,
                const Box& box) {
  Nest nest;
  std::vector<Expr> element;
  for (size_t i = 0; i < box.size(); ++i)
    element.push_back(nest.axis(range(from->shape[i]), box[i]));
  Analyzer analyzer = where.context();
  return nest.finish(analyzer,
                     {.name = std::move(name), .body = store(to, element, load(from, element))});
}

Place require_lone_reduction(const Dataflow& flow, const BlockAt& block) {
  require_reduction(flow, flow.stage(block));
  require_unconditional(block);
  require_whole_domain(block);
  require_no_loop_variables(block);
  require_partial_results_unused(flow, flow.stage(block));
  Place nest = Slot::first_in(flow.scope()).neighbour_holding(block);
  int blocks = 0;
  walk(nest.stmt(), [&](const Stmt& stmt) { return (blocks += stmt.as<Block>() ? 1 : 0) < 2; });
  if (blocks != 1) refuse("{} shares its loops with another block", block);
  return nest;
}

const Stage* only_writer(const Dataflow& flow, const Buffer& buffer) {
  const std::vector<const Stage*> writers = flow.writers(buffer);
  if (writers.size() > 1)
    refuse("{} has more than one writer: {} and {}", buffer, *writers[0], *writers[1]);
  return writers.empty() ? nullptr : writers[0];
}

Slot Slot::between(const Place& earlier, const Place& later) {
  const size_t depth = common_depth(earlier, later);
  const auto* sequence = later.path[depth - 1]->as<Seq>();
  if (!sequence) refuse("{} and {} are not in one sequence of statements", earlier, later);
  return {later.prefix(depth), static_cast<size_t>(later.path[depth] - sequence->stmts.data())};
}

bool Slot::is_in_loop() const {
  for (auto stmt = parent.path.rbegin(); stmt != parent.path.rend() && !(*stmt)->as<Block>();
       ++stmt) {
    const auto* loop = (*stmt)->as<For>();
    if ((loop && !is_int(loop->extent, 1)) || (*stmt)->as<While>()) return true;
  }
  return false;
}

Place Slot::neighbour_holding(const Place& place) const {
  const size_t depth = parent.path.size();
  const bool skips_sequence = !parent.stmt().as<Seq>() && place.path[depth]->as<Seq>();
  return place.prefix(depth + (skips_sequence ? 2 : 1));
}

size_t Slot::position_of(const Place& place) const {
  const auto* sequence = parent.stmt().as<Seq>();
  return sequence ? place.path[parent.path.size()] - sequence->stmts.data()
                  : position_in(parent, place);
}

void Slot::fill(Draft& draft, const Stmt& stmt) const {
  if (!parent.stmt().as<Seq>()) return draft.insert(parent, position, stmt);
  std::vector<Stmt> stmts = statements(parent.stmt());
  stmts.insert(stmts.begin() + static_cast<ptrdiff_t>(position), stmt);
  draft.replace(parent, seq(std::move(stmts)));
}

Id cache_read(State& state, const BlockAt& block, int64_t index, Text scope,
              const std::vector<BlockAt>& consumers) {
  const Buffer buffer = region_at(block, {false, index}).buffer;
  require_cacheable(block, buffer, scope);
  const Dataflow flow(block.scope());
  const Stage* writer = only_writer(flow, buffer);
  // The copy is made after the write. A block that comes before that sees the old values, so it can
  // have a copy only to itself and its like, made at the start.
  const bool reads_old = writer && writer >= &flow.stage(block);
  if (reads_old && (writer == &flow.stage(block) || Slot::between(block, *writer).is_in_loop())) {
    refuse("{} reads {} while {} is writing it", block, buffer, *writer);
  }
  std::vector<const Stage*> readers = flow.readers(buffer);
  if (!contains(readers, &flow.stage(block))) readers.push_back(&flow.stage(block));
  std::erase_if(readers, [&](const Stage* reader) {
    const bool is_other_side =
        reads_old ? reader >= writer || Slot::between(*reader, *writer).is_in_loop()
                  : writer && reader <= writer;
    return !reader->block() || is_other_side ||
           (!consumers.empty() && !is_listed(consumers, *reader));
  });
  if (readers.empty()) refuse("none of the consumer blocks reads {}", buffer);

  Slot slot = Slot::first_in(flow.scope());
  Box box = whole_region(buffer).ranges;
  if (writer && !reads_old) {
    slot = Slot::between(*writer, *readers[0]);
    box = box_touched(slot.neighbour_holding(*writer), buffer, true).value_or(box);
  } else {
    const auto declared = std::ranges::find(flow.scope()->reads, buffer, &BufferRegion::buffer);
    if (declared != flow.scope()->reads.end()) box = declared->ranges;
  }
  const bool is_at_top = slot.parent.path.size() <= flow.scope().path.size() + 1;
  if (is_at_top) add_reads(flow, readers, buffer, box);
  const Cache cache(block.func, buffer, std::move(box), scope,
                    !needs_layout(readers, buffer) && is_at_top);

  const Stmt stage = cache.stage(slot.neighbour_holding(*readers[0]), false);
  const Id id = innermost_block(stage).id;
  Draft draft(block.func);
  slot.fill(draft, stage);
  for (const Stage* reader : readers) cache.use_in(draft, *reader);
  draft.allocate(flow.scope(), cache.copy());
  if (!is_at_top) {
    if (!flow.is_temporary(buffer) &&
        !is_self_contained(locate(draft.func(), flow.scope()->id), cache.copy())) {
      refuse("cannot prove that {} writes all of {} that is read after it", *writer, buffer);
    }
    require_marks_hold(draft.func(), id);
  }
  draft.commit(state);
  return id;
}

Id cache_write(State& state, const BlockAt& block, int64_t index, Text scope,
               const std::vector<BlockAt>& consumers) {
  const Buffer buffer = region_at(block, {true, index}).buffer;
  require_cacheable(block, buffer, scope);
  const Dataflow flow(block.scope());
  const Stage& writer = flow.stage(block);
  if (only_writer(flow, buffer) != &writer) refuse("{} does not write {}", block, buffer);
  std::vector<const Stage*> users{&writer};
  std::optional<Slot> found;
  for (const Stage* reader : flow.readers(buffer)) {
    if (reader < &writer && Slot::between(*reader, writer).is_in_loop()) {
      refuse("{} reads what {} wrote to {} in an earlier iteration", *reader, block, buffer);
    }
    if (reader <= &writer) continue;
    if (reader->block() && is_listed(consumers, *reader)) {
      users.push_back(reader);
    } else if (!found) {
      found = Slot::between(writer, *reader);
    }
  }
  const Slot slot = found.value_or(Slot::last_in(flow.scope()));
  const Place nest = slot.neighbour_holding(writer);
  const bool is_at_top = slot.parent.path.size() <= flow.scope().path.size() + 1;
  Box box = box_touched(nest, buffer, true).value_or(whole_region(buffer).ranges);
  // The proof below takes every read to be in bounds, so the copy must hold them all.
  if (is_at_top) add_reads(flow, users, buffer, box);
  const Cache cache(block.func, buffer, std::move(box), scope,
                    !needs_layout(users, buffer) && is_at_top);

  const Stmt stage = cache.stage(nest, true);
  const Id id = innermost_block(stage).id;
  Draft draft(block.func);
  slot.fill(draft, stage);
  for (const Stage* user : users) cache.use_in(draft, *user);
  draft.allocate(flow.scope(), cache.copy());
  // A temporary held nothing before. Any other buffer has values that the copy must not lose.
  if (!flow.is_temporary(buffer) &&
      !is_self_contained(locate(draft.func(), flow.scope()->id), cache.copy())) {
    refuse("cannot prove that {} writes a whole box of {} before it reads any of it", block,
           buffer);
  }
  if (!is_at_top) require_marks_hold(draft.func(), id);
  draft.commit(state);
  return id;
}

}  // namespace tilewright::schedule
