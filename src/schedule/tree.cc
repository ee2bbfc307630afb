#include "tilewright/schedule/tree.h"

#include "tilewright/arith/block_regions.h"

namespace tilewright::schedule {
namespace {

/// Calls `f` on the statements among a node's fields.
template <class Fields, class F>
void each_stmt_field(Fields& node, const F& f) {
  const auto visit = [&](auto& field) {
    using Field = std::remove_cvref_t<decltype(field)>;
    if constexpr (std::is_same_v<Field, Stmt>) {
      if (field) f(field);
    } else if constexpr (std::is_same_v<Field, std::vector<Stmt>>) {
      for (auto& stmt : field) f(stmt);
    }
  };
  std::apply([&](auto&... fields) { (visit(fields), ...); }, node.fields());
}

Id identity(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return loop->var.id();
  if (const auto* block = stmt.as<Block>()) return block->id;
  return {};
}

bool search(const Stmt& stmt, Id id, std::vector<const Stmt*>& path) {
  path.push_back(&stmt);
  bool found = identity(stmt) == id;
  if (const auto* loop = stmt.as<For>()) {
    found = found || search(loop->body, id, path);
  } else if (!found) {
    for_each_child(stmt, [&](const Stmt& child) { found = found || search(child, id, path); });
  }
  if (!found) path.pop_back();
  return found;
}

std::optional<Place> find(const PrimFunc& func, Id id) {
  Place place{func, {}};
  place.path.reserve(24);
  if (id == Id{} || !search(func->body, id, place.path)) return std::nullopt;
  return place;
}

std::optional<Place> find(const Module& module, Id id) {
  for (const auto& [name, func] : module.functions) {
    if (auto place = find(func, id)) return place;
  }
  return std::nullopt;
}

Place find_alive(const State& state, Id name, Id id) {
  if (contains(state.forgotten, name)) refuse_lookup("the handle was given to `remove_rv`");
  if (auto place = find(state.module(), id)) return *std::move(place);
  for (const auto* next = &state.history(); next->previous; next = next->previous.get()) {
    if (auto place = find(*next->previous->module, id)) {
      refuse_lookup("{} no longer exists: step {}, `{}`, removed it", *place, next->step,
                    next->primitive);
    }
  }
  refuse_lookup("the handle is not a loop or block of this schedule");
}

Place find_present(const PrimFunc& func, Id id) {
  auto place = find(func, id);
  TW_ASSERT(place);
  return *std::move(place);
}

void collect_blocks(Place& place, std::vector<BlockAt>& blocks) {
  for_each_child(place.stmt(), [&](const Stmt& child) {
    place.path.push_back(&child);
    if (child.as<Block>()) {
      blocks.push_back({place});
    } else {
      collect_blocks(place, blocks);
    }
    place.path.pop_back();
  });
}

}  // namespace

void throw_refusal(std::string_view reason, std::vector<Refusal::Subject> subjects,
                   bool is_lookup) {
  throw Refusal(reason, std::move(subjects), is_lookup);
}

Place Place::prefix(size_t length) const {
  return {func, {path.begin(), path.begin() + static_cast<ptrdiff_t>(length)}};
}

bool Place::is_within(const Stmt& ancestor) const {
  return std::ranges::any_of(path, [&](const Stmt* stmt) { return stmt->is(ancestor); });
}

bool Place::is_root() const {
  return std::none_of(path.begin(), path.end() - 1, [](const Stmt* s) { return s->as<Block>(); });
}

BlockAt Place::scope() const {
  for (size_t length = path.size() - 1; length > 0; --length) {
    if (path[length - 1]->as<Block>()) return {prefix(length)};
  }
  refuse("{} has no block round it", *this);
}

std::vector<LoopAt> Place::loops() const {
  std::vector<LoopAt> result;
  for (size_t length = path.size() - 1; length > 0 && !path[length - 1]->as<Block>(); --length) {
    if (path[length - 1]->as<For>()) result.push_back({prefix(length)});
  }
  std::ranges::reverse(result);
  return result;
}

Analyzer Place::context() const {
  Analyzer analyzer(func);
  for (size_t i = 0; i + 1 < path.size(); ++i) {
    if (const auto* loop = path[i]->as<For>()) analyzer.bind(*loop);
    if (const auto* block = path[i]->as<Block>()) bind_axes(analyzer, *block);
  }
  return analyzer;
}

LoopAt locate(const State& state, const LoopRV& loop) {
  return {find_alive(state, loop.name, loop.var ? loop.var.id() : Id{})};
}
BlockAt locate(const State& state, const BlockRV& block) {
  return {find_alive(state, block.name, block.block)};
}
LoopAt locate(const PrimFunc& func, const Var& loop) { return {find_present(func, loop.id())}; }
BlockAt locate(const PrimFunc& func, Id block) { return {find_present(func, block)}; }

void for_each_child(const Stmt& stmt, FunctionRef<void(const Stmt&)> f) {
  stmt.match([&](const auto& node) { each_stmt_field(node, f); });
}

Stmt map_children(const Stmt& stmt, FunctionRef<Stmt(const Stmt&)> f) {
  if (stmt.as<Store>()) return stmt;
  if (const auto* loop = stmt.as<For>()) {
    Stmt body = f(loop->body);
    if (body.is(loop->body)) return stmt;
    For copy = *loop;
    copy.body = std::move(body);
    return copy;
  }
  std::vector<Stmt> children;
  bool changed = false;
  for_each_child(stmt, [&](const Stmt& child) {
    changed = !children.emplace_back(f(child)).is(child) || changed;
  });
  if (!changed) return stmt;
  if (stmt.as<Seq>()) return seq(std::move(children));
  return stmt.match([&](const auto& node) {
    auto copy = node;
    size_t next = 0;
    each_stmt_field(copy, [&](Stmt& child) { child = std::move(children[next++]); });
    return Stmt(std::move(copy));
  });
}

std::vector<BlockAt> child_blocks(const Place& parent) {
  std::vector<BlockAt> blocks;
  Place place = parent;
  collect_blocks(place, blocks);
  return blocks;
}

Stmt map_blocks(const Stmt& stmt, FunctionRef<Stmt(Block)> f) {
  if (const auto* block = stmt.as<Block>()) return f(*block);
  return map_children(stmt, [&](const Stmt& child) { return map_blocks(child, f); });
}

size_t common_depth(const Place& a, const Place& b) {
  return std::ranges::mismatch(a.path, b.path).in1 - a.path.begin();
}

Place Draft::current(const Place& target) const {
  return target.func.is(func_) ? target : find_present(func_, identity(target.stmt()));
}

void Draft::put(const Place& place, Stmt with) {
  for (size_t i = place.path.size() - 1; i > 0; --i) {
    with = map_children(*place.path[i - 1],
                        [&](const Stmt& child) { return &child == place.path[i] ? with : child; });
  }
  func_ = with_body(func_, std::move(with));
}

void Draft::replace(const Place& target, FunctionRef<Stmt(const Stmt&)> f) {
  const Place place = current(target);
  put(place, f(place.stmt()));
}

void Draft::replace(const Place& target, const Stmt& with) { put(current(target), with); }

void Draft::insert(const Place& parent, size_t position, const Stmt& stmt) {
  Place place = current(parent);
  place.path.push_back(&body_of(place.stmt()));
  std::vector<Stmt> body = statements(place.stmt());
  body.insert(body.begin() + static_cast<ptrdiff_t>(std::min(position, body.size())), stmt);
  put(place, seq(std::move(body)));
}

void Draft::remove(const Place& target) {
  Place place = current(target);
  while (place.path.size() > 1 && place.path[place.path.size() - 2]->as<For>()) {
    place.path.pop_back();
  }
  if (place.path.size() == 1 || place.path[place.path.size() - 2]->as<Block>()) {
    refuse("{} is all that its scope holds", target);
  }
  put(place, no_op());
}

void Draft::allocate(const BlockAt& scope, const Buffer& buffer) {
  edit(scope, [&](Block& block) { block.allocations.push_back(buffer); });
}

void Draft::deallocate(const BlockAt& scope, const Buffer& buffer) {
  edit(scope, [&](Block& block) { std::erase(block.allocations, buffer); });
}

const Stmt& body_of(const Stmt& stmt) {
  const auto* loop = stmt.as<For>();
  return loop ? loop->body : stmt.as<Block>()->body;
}

Stmt copy_loops(const std::vector<LoopAt>& loops, const VarMap& fresh, Stmt body) {
  for (size_t i = loops.size(); i-- > 0;) {
    For copy = *loops[i];
    copy.var = Var::from(fresh.at(copy.var));
    copy.min = substitute(copy.min, fresh);
    copy.extent = substitute(copy.extent, fresh);
    copy.body = std::move(body);
    body = std::move(copy);
  }
  return body;
}

std::vector<LoopAt> loops_from(const LoopAt& loop, const BlockAt& block) {
  std::vector<LoopAt> loops = block.loops();
  const auto at = std::ranges::find_if(loops, [&](const LoopAt& l) { return l->var == loop->var; });
  if (at == loops.end()) refuse("{} is not one of the loops round {}", loop, block);
  loops.erase(loops.begin(), at);
  return loops;
}

const Block& innermost_block(const Stmt& nest) {
  return nest.as<For>() ? innermost_block(body_of(nest)) : *nest.as<Block>();
}

Var renamed(const Var& var, std::string_view suffix) {
  return Var(var.name() + std::string(suffix), var.dtype());
}

std::vector<Expr> bindings_of(const Block& block) {
  std::vector<Expr> bindings;
  for (const IterVar& iter : block.iters) bindings.push_back(iter.binding);
  return bindings;
}

std::vector<Expr> axes_of(const Block& block) {
  std::vector<Expr> axes;
  for (const IterVar& iter : block.iters) axes.push_back(iter.var);
  return axes;
}

VarMap binding_map(const Block& block) {
  VarMap values;
  for (const IterVar& iter : block.iters) values.emplace(iter.var, iter.binding);
  return values;
}

std::vector<Expr> substitute_all(const std::vector<Expr>& exprs, const VarMap& values) {
  std::vector<Expr> result;
  result.reserve(exprs.size());
  for (const Expr& expr : exprs) result.push_back(substitute(expr, values));
  return result;
}

Expr with_symbols_of(const PrimFunc& func, const Expr& expr, const std::vector<Var>& bound) {
  VarMap symbols;
  for (const Var& var : vars_in(expr)) {
    if (contains(bound, var)) continue;
    std::vector<Var> known = symbols_of(func);
    for (const Param& param : func->params) known.push_back(param.var);
    if (contains(known, var)) continue;
    const auto namesake = std::ranges::find(known, var.name(), &Var::name);
    if (namesake == known.end()) refuse("{} is not a symbol of the function", var);
    symbols[var] = *namesake;
  }
  return substitute(expr, symbols);
}

std::vector<Expr> simplify_all(Analyzer& analyzer, std::vector<Expr> indices) {
  for (Expr& index : indices) index = analyzer.simplify(index);
  return indices;
}

BufferRegion point_region(const Buffer& buffer, const std::vector<Expr>& indices) {
  BufferRegion region{buffer, {}};
  for (const Expr& index : indices) region.ranges.push_back({index, constant(index.dtype(), 1)});
  return region;
}

bool uses_in_any(const std::vector<Expr>& exprs, const Var& var) {
  return std::ranges::any_of(exprs, [&](const Expr& expr) { return uses(expr, var); });
}

bool feeds(const Var& var, const Block& block, IterKind kind) {
  return std::ranges::any_of(block.iters, [&](const IterVar& iter) {
    return iter.kind == kind && uses(iter.binding, var);
  });
}

void bind_axes(Analyzer& analyzer, const Block& block) {
  for (const IterVar& iter : block.iters) analyzer.bind(iter.var, iter.domain);
}

Analyzer inside(const BlockAt& block) {
  Analyzer analyzer = block.context();
  bind_axes(analyzer, *block);
  return analyzer;
}

Expr simplify_predicate(Analyzer& analyzer, const Expr& predicate) {
  std::vector<Expr> kept;
  for (const Expr& part : conjuncts(predicate)) {
    if (!analyzer.proves(part)) kept.push_back(analyzer.simplify(part));
  }
  return conjunction(kept);
}

Expr within(Analyzer& analyzer, const Expr& value, const Range& range) {
  return simplify_predicate(analyzer,
                            logical_and(le(range.min, value), lt(value, range.min + range.extent)));
}

Stmt simplify_bindings(Analyzer& analyzer, const Stmt& stmt, std::span<const Var> changed) {
  if (const auto* original = stmt.as<Block>()) {
    Block block = *original;
    for (IterVar& iter : block.iters) {
      const auto is_used = [&](const Var& var) { return uses(iter.binding, var); };
      if (changed.empty() || std::ranges::any_of(changed, is_used))
        iter.binding = analyzer.simplify(iter.binding);
    }
    block.predicate = simplify_predicate(analyzer, block.predicate);
    return block;
  }
  const Analyzer::Scope scope(analyzer);
  if (const auto* loop = stmt.as<For>()) analyzer.bind(*loop);
  return map_children(
      stmt, [&](const Stmt& child) { return simplify_bindings(analyzer, child, changed); });
}

Block substitute_inside(Block block, const VarMap& values) {
  std::vector<IterVar> iters = std::exchange(block.iters, {});
  Expr predicate = std::exchange(block.predicate, {});
  block = Block(*substitute(Stmt(std::move(block)), values).as<Block>());
  block.iters = std::move(iters);
  block.predicate = std::move(predicate);
  return block;
}

Buffer buffer_like(const Buffer& buffer, std::string name, std::vector<Expr> shape,
                   std::string scope) {
  BufferFields fields =
      *make_buffer(std::move(name), buffer->dtype, std::move(shape), std::move(scope));
  fields.alignment = buffer->alignment;
  fields.offset_factor = buffer->offset_factor;
  return Buffer(std::move(fields));
}

Var Nest::axis(const Range& domain, const Range& span, IterKind kind) {
  const std::string number = std::to_string(iters_.size());
  const DType dtype = domain.extent.dtype();
  const Var counter("ax" + number, dtype);
  loops_.emplace_back(counter, cast(dtype, span.extent));
  iters_.push_back({Var("v" + number, dtype), domain, kind, cast(dtype, span.min) + counter});
  return iters_.back().var;
}

Stmt Nest::finish(Analyzer& analyzer, Block block, bool keep_regions) const {
  const Analyzer::Scope scope(analyzer);
  for (const auto& [var, extent] : loops_) analyzer.bind(var, range(extent));
  block.iters = iters_;
  block.predicate = simplify_predicate(analyzer, substitute(block.predicate, binding_map(block)));
  for (const IterVar& iter : iters_) {
    block.predicate = logical_and(block.predicate, within(analyzer, iter.binding, iter.domain));
  }
  Stmt result = keep_regions ? std::move(block) : arith::with_inferred_regions(std::move(block));
  for (size_t i = loops_.size(); i-- > 0;) result = loop(loops_[i].first, loops_[i].second, result);
  return result;
}

}  // namespace tilewright::schedule
