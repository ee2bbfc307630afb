#include "tilewright/ir/machine/stages.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/ir/widen.h"

namespace tilewright::machine {
namespace {

struct Touch {
  std::vector<Var> indices;  // The loop variable that each index is, or null.
};

struct Uses {
  std::vector<Touch> touches;
  bool is_written = false;
  std::vector<Var> allocated_under;
};

/// Lists a stage's accesses by buffer.
class UseFinder : public Visitor {
 public:
  using Visitor::visit;

  void visit(const Expr& expr) override {
    if (const auto* load = expr.as<Load>()) note(load->buffer, load->indices);
    uses_addresses |= expr.dtype().is_handle() && !expr.as<StringImm>();
    descend(expr);
  }

  void visit(const Stmt& stmt) override {
    is_tangled |= stmt.as<Jump>() || stmt.as<Declare>();
    if (const auto* store = stmt.as<Store>()) {
      note(store->buffer, store->indices);
      uses[store->buffer].is_written = true;
    } else if (const auto* allocate = stmt.as<Allocate>()) {
      uses[allocate->buffer].allocated_under = loops_;
    } else if (const auto* block = stmt.as<Block>()) {
      is_tangled |= !block->matches.empty();
      for (const IterVar& iter : block->iters) loop_of_[iter.var] = loop_of(iter.binding);
      for (const Buffer& buffer : block->allocations) uses[buffer].allocated_under = loops_;
    } else if (const auto* loop = stmt.as<For>()) {
      visit(loop->min);
      visit(loop->extent);
      if (loop->step) visit(loop->step);
      if (!loop->step) loop_of_[loop->var] = loop->var;
      loops_.push_back(loop->var);
      visit(loop->body);
      loops_.pop_back();
      return;
    }
    descend(stmt);
  }

  std::unordered_map<Buffer, Uses> uses;
  bool uses_addresses = false;
  bool is_tangled = false;  // By jumps, or by views under other names.

 private:
  Var loop_of(const Expr& index) const {
    const Cast* cast = index.dtype().is_index() ? index.as<Cast>() : nullptr;
    const Var var = Var::from(cast ? cast->value : index);
    const auto found = var ? loop_of_.find(var) : loop_of_.end();
    return found == loop_of_.end() ? Var() : found->second;
  }

  void note(const Buffer& buffer, const std::vector<Expr>& indices) {
    Touch& touch = uses[buffer].touches.emplace_back();
    for (const Expr& index : indices) touch.indices.push_back(loop_of(index));
  }

  std::vector<Var> loops_;
  std::unordered_map<Var, Var> loop_of_;
};

/// The axis that every access indexes by `loop`.
std::optional<size_t> axis_of(const Uses& uses, const Var& loop) {
  for (size_t axis = 0; axis < uses.touches.front().indices.size(); ++axis) {
    const auto agrees = [&](const Touch& touch) { return touch.indices[axis] == loop; };
    if (std::ranges::all_of(uses.touches, agrees)) return axis;
  }
  return std::nullopt;
}

bool can_pin(const UseFinder& finder, const Var& loop) {
  return std::ranges::all_of(finder.uses, [&](const auto& entry) {
    const Uses& uses = entry.second;
    return !uses.is_written || std::ranges::count(uses.allocated_under, loop) > 0 ||
           axis_of(uses, loop);
  });
}

Stage make_stage(const Stmt& stmt, const UseFinder& finder,
                 const std::unordered_set<Buffer>& shared) {
  Stage stage;
  std::vector<Var> candidates;
  for (const auto& [buffer, uses] : finder.uses) {
    if (!uses.is_written || !shared.contains(buffer)) continue;
    stage.writes[buffer];
    candidates = uses.touches.front().indices;
  }
  std::unordered_map<Var, Var> pin_of;
  for (const Var& loop : candidates) {
    if (!loop || pin_of.contains(loop) || !can_pin(finder, loop)) continue;
    pin_of[loop] = stage.pins.emplace_back(loop.name(), kInt64);
    for (auto& [buffer, axes] : stage.writes)
      axes.push_back(*axis_of(finder.uses.at(buffer), loop));
  }
  stage.slice = rewrite(stmt, FunctionRef<Stmt(const Stmt&)>([&](const Stmt& node) {
                          const For* loop = node.as<For>();
                          if (!loop || !pin_of.contains(loop->var)) return node;
                          // The part of the loop's range that is at the pin, if any.
                          const Expr& pin = pin_of.at(loop->var);
                          For pinned = *loop;
                          pinned.min = pin;
                          pinned.extent = cast(
                              kInt64, logical_and(le(widen_index(loop->min), pin),
                                                  lt(pin, widen_index(loop->min + loop->extent))));
                          return Stmt(std::move(pinned));
                        }));
  return stage;
}

}  // namespace

Stages stages_of(const PrimFunc& func) {
  UseFinder everything;
  everything.visit(func->body);
  Stages whole{.stages = {{.slice = func->body}}, .uses_addresses = everything.uses_addresses};
  std::unordered_set<Buffer> shared;
  for (const Param& param : func->params) {
    if (!param.buffer) continue;
    shared.insert(param.buffer);
    whole.stages.front().writes[param.buffer];
  }
  if (everything.uses_addresses || everything.is_tangled) return whole;

  Stages cut{.is_cut = true};
  Stmt body = func->body;
  if (const auto* root = body.as<Block>();
      root && root->iters.empty() && !root->predicate && !root->init) {
    cut.temporaries = root->allocations;
    body = root->body;
  }
  shared.insert(cut.temporaries.begin(), cut.temporaries.end());
  std::unordered_set<Buffer> consumed;
  for (const Stmt& stmt : statements(body)) {
    UseFinder finder;
    finder.visit(stmt);
    for (const auto& [buffer, uses] : finder.uses) {
      // A value that is read and later overwritten would be gone by the time that it is asked for.
      if (uses.is_written && consumed.contains(buffer)) return whole;
      if (!uses.is_written) consumed.insert(buffer);
    }
    cut.stages.push_back(make_stage(stmt, finder, shared));
  }
  return cut;
}

}  // namespace tilewright::machine
