#include "tilewright/schedule/dataflow.h"

namespace tilewright::schedule {
namespace {

bool holds_storage(const std::vector<Buffer>& buffers, const Buffer& buffer) {
  return std::ranges::any_of(buffers, [&](const Buffer& b) { return b->data == buffer->data; });
}

class TouchFinder : public Visitor {
 public:
  explicit TouchFinder(bool is_shallow) : is_shallow_(is_shallow) {}
  using Visitor::visit;

  void visit(const Expr& expr) override {
    if (const auto* load = expr.as<Load>()) add(found.reads, load->buffer);
    if (const Call* call = as_call(expr, Op::kAddressOf)) {
      if (const auto* load = call->args[0].as<Load>()) escape(load->buffer->data, load->buffer);
    }
    if (expr.dtype().is_handle() && expr.as<Variable>()) escape(Var::from(expr), {});
    descend(expr);
  }

  void visit(const Stmt& stmt) override {
    if (is_shallow_) return;
    const auto* block = stmt.as<Block>();
    if (!block) {
      if (const auto* allocate = stmt.as<Allocate>()) local_.push_back(allocate->buffer);
      if (const auto* declare = stmt.as<Declare>()) add(found.opaque, declare->buffer);
      descend(stmt);
      if (const auto* store = stmt.as<Store>()) add(found.writes, store->buffer);
      return;
    }
    blocks_.push_back(block);
    local_.insert(local_.end(), block->allocations.begin(), block->allocations.end());
    for (const IterVar& iter : block->iters) {
      if (iter.binding.reads_memory()) visit(iter.binding);
    }
    if (block->predicate && block->predicate.reads_memory()) visit(block->predicate);
    for (const MatchBuffer& match : block->matches) {
      views_.push_back(&match);
      add(found.opaque, match.buffer);
      for (const Range& range : match.source.ranges) visit(range.min);
    }
    for_each_child(stmt, [&](const Stmt& child) { visit(child); });
    blocks_.pop_back();
  }

  Touches found;

 private:
  Buffer source_of(Buffer buffer) const {
    for (auto view = views_.rbegin(); view != views_.rend(); ++view) {
      if ((*view)->buffer == buffer) buffer = (*view)->source.buffer;
    }
    return buffer;
  }

  void add(std::vector<Buffer>& list, const Buffer& buffer) const {
    const Buffer source = source_of(buffer);
    if (!holds_storage(local_, source) && !contains(list, source)) list.push_back(source);
  }

  /// What a call does with an address is what the block declares, or else anything.
  void escape(const Var& data, Buffer buffer) {
    for (const MatchBuffer* view : views_) {
      if (view->buffer->data == data) buffer = source_of(view->buffer);
    }
    bool is_declared = false;
    const auto add_declared = [&](const std::vector<BufferRegion>& regions, auto& list) {
      for (const BufferRegion& region : regions) {
        if (region.buffer->data != data && source_of(region.buffer) != buffer) continue;
        add(list, region.buffer);
        add(found.opaque, region.buffer);
        is_declared = true;
      }
    };
    if (!blocks_.empty()) {
      add_declared(blocks_.back()->reads, found.reads);
      add_declared(blocks_.back()->writes, found.writes);
    }
    if (is_declared) return;
    // With only the address in hand, a stand-in that shares it serves to compare storage.
    if (!buffer) buffer = Buffer(BufferFields{.name = data.name(), .data = data});
    for (auto* list : {&found.reads, &found.writes, &found.opaque}) add(*list, buffer);
  }

  bool is_shallow_;
  std::vector<const Block*> blocks_;
  std::vector<const MatchBuffer*> views_;
  std::vector<Buffer> local_;
};

bool flows(const Stage& from, const Stage& to) {
  return std::ranges::any_of(from.touches.writes,
                             [&](const Buffer& buffer) { return to.touches.reads_from(buffer); });
}

template <class F>
std::vector<const Stage*> stages_where(const std::vector<Stage>& stages, const F& f) {
  std::vector<const Stage*> result;
  for (const Stage& stage : stages) {
    if (f(stage)) result.push_back(&stage);
  }
  return result;
}

}  // namespace

bool Touches::reads_from(const Buffer& buffer) const { return holds_storage(reads, buffer); }
bool Touches::writes_to(const Buffer& buffer) const { return holds_storage(writes, buffer); }

bool Touches::hides(const Buffer& buffer) const {
  const auto is_alias = [&](const Buffer& b) { return b != buffer && b->data == buffer->data; };
  return holds_storage(opaque, buffer) || std::ranges::any_of(reads, is_alias) ||
         std::ranges::any_of(writes, is_alias);
}

Touches touches_of(const Stmt& stmt) {
  TouchFinder finder(false);
  finder.visit(stmt);
  return std::move(finder.found);
}

Dataflow::Dataflow(BlockAt scope) : scope_(std::move(scope)) {
  Place place = scope_;
  add_stages(place);
}

void Dataflow::add_stages(Place& place) {
  for_each_child(place.stmt(), [&](const Stmt& child) {
    place.path.push_back(&child);
    if (child.as<Block>() || child.as<Store>()) {
      stages_.push_back({place, touches_of(child)});
    } else {
      TouchFinder finder(true);
      finder.descend(child);
      if (!finder.found.reads.empty()) stages_.push_back({place, std::move(finder.found)});
      add_stages(place);
    }
    place.path.pop_back();
  });
}

const Stage& Dataflow::stage(const Place& block) const {
  for (const Stage& stage : stages_) {
    if (stage.stmt().is(block.stmt())) return stage;
  }
  refuse("{} is not directly in {}", block, scope_);
}

std::vector<const Stage*> Dataflow::writers(const Buffer& buffer) const {
  return stages_where(stages_, [&](const Stage& s) { return s.touches.writes_to(buffer); });
}

std::vector<const Stage*> Dataflow::readers(const Buffer& buffer) const {
  return stages_where(stages_, [&](const Stage& s) { return s.touches.reads_from(buffer); });
}

std::vector<const Stage*> Dataflow::producers(const Stage& stage) const {
  return stages_where(stages_, [&](const Stage& s) { return &s < &stage && flows(s, stage); });
}

std::vector<const Stage*> Dataflow::consumers(const Stage& stage) const {
  return stages_where(stages_, [&](const Stage& s) { return &s > &stage && flows(stage, s); });
}

bool Dataflow::is_output(const Stage& stage) const {
  return !std::ranges::all_of(stage.touches.writes, [&](auto& b) { return is_temporary(b); });
}

std::optional<BlockAt> allocator_of(const Place& place, const Buffer& buffer) {
  for (size_t length = place.path.size(); length > 0; --length) {
    const auto* block = place.path[length - 1]->as<Block>();
    if (block && contains(block->allocations, buffer)) return BlockAt{place.prefix(length)};
  }
  return std::nullopt;
}

size_t position_in(const Place& parent, const Place& place) {
  const auto* sequence = place.path[parent.path.size()]->as<Seq>();
  return sequence ? place.path[parent.path.size() + 1] - sequence->stmts.data() : 0;
}

}  // namespace tilewright::schedule
