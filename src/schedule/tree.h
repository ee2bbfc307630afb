// Finds loops and blocks in a program, and edits it round them.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "tilewright/arith/analyzer.h"
#include "tilewright/ir/build.h"
#include "tilewright/ir/visit.h"
#include "tilewright/schedule/refusal.h"
#include "tilewright/schedule/state.h"

namespace tilewright::schedule {

using arith::Analyzer;

template <class T>
Refusal::Subject as_subject(const T& value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(value);
  } else if constexpr (requires { value.stmt(); }) {
    return value.stmt();
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(value);
  } else {
    return value;
  }
}

[[noreturn]] void throw_refusal(std::string_view reason, std::vector<Refusal::Subject> subjects,
                                bool is_lookup);

/// Ends the primitive. Each `{}` in `reason`, a literal, stands for one of `subjects`.
template <class... Subjects>
[[noreturn]] void refuse(std::string_view reason, const Subjects&... subjects) {
  throw_refusal(reason, {as_subject(subjects)...}, false);
}

/// The same, for a handle or a name that stands for nothing.
template <class... Subjects>
[[noreturn]] void refuse_lookup(std::string_view reason, const Subjects&... subjects) {
  throw_refusal(reason, {as_subject(subjects)...}, true);
}

/// Calls `f`, and turns its complaint about an argument into a refusal.
template <class F>
auto or_refuse(const F& f) {
  try {
    return f();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kArgument) throw;
    refuse("{}", error.message());
  }
}

template <class Items, class T>
bool contains(const Items& items, const T& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

template <class T>
struct At;
using LoopAt = At<For>;
using BlockAt = At<Block>;

/// A statement, with the way to it from its function's body.
struct Place {
  PrimFunc func;
  std::vector<const Stmt*> path;

  const Stmt& stmt() const { return *path.back(); }
  /// The ancestor whose path has `length` statements.
  Place prefix(size_t length) const;
  /// Whether `ancestor` is this statement or holds it.
  bool is_within(const Stmt& ancestor) const;
  bool is_root() const;
  /// The nearest block round it.
  BlockAt scope() const;
  /// The loops between its scope and it, outermost first.
  std::vector<LoopAt> loops() const;
  /// Knows the ranges of the loops and axes round it.
  Analyzer context() const;
};

template <class T>
struct At : Place {
  const T& operator*() const { return *stmt().template as<T>(); }
  const T* operator->() const { return stmt().template as<T>(); }
};

/// These refuse a dead handle, and name the step that removed its loop or block.
LoopAt locate(const State& state, const LoopRV& loop);
BlockAt locate(const State& state, const BlockRV& block);
/// These take a node that is in `func`.
LoopAt locate(const PrimFunc& func, const Var& loop);
BlockAt locate(const PrimFunc& func, Id block);

/// Calls `f` on each statement that `stmt` holds directly.
void for_each_child(const Stmt& stmt, FunctionRef<void(const Stmt&)> f);
/// `stmt` with each of those replaced.
Stmt map_children(const Stmt& stmt, FunctionRef<Stmt(const Stmt&)> f);
/// The outermost blocks strictly inside a statement, in order.
std::vector<BlockAt> child_blocks(const Place& parent);
/// Replaces the outermost blocks in `stmt`, which may itself be one.
Stmt map_blocks(const Stmt& stmt, FunctionRef<Stmt(Block)> f);
/// How many statements the paths to two places share.
size_t common_depth(const Place& a, const Place& b);

/// A function in the middle of an edit. Loops and blocks are found by identity, so one that an
/// earlier edit rebuilt can still be named by its old place.
class Draft {
 public:
  explicit Draft(const PrimFunc& func) : original_(func), func_(func) {}

  void replace(const Place& target, FunctionRef<Stmt(const Stmt&)> f);
  void replace(const Place& target, const Stmt& with);
  template <class T, class F>
  void edit(const At<T>& target, const F& f) {
    replace(target, [&](const Stmt& stmt) {
      T fields = *stmt.as<T>();
      f(fields);
      return Stmt(std::move(fields));
    });
  }
  /// Puts `stmt` at `position` in the body of a loop or block.
  void insert(const Place& parent, size_t position, const Stmt& stmt);
  /// Also removes the loops that held nothing else.
  void remove(const Place& target);
  void allocate(const BlockAt& scope, const Buffer& buffer);
  void deallocate(const BlockAt& scope, const Buffer& buffer);

  const PrimFunc& func() const { return func_; }
  void set_func(PrimFunc func) { func_ = std::move(func); }
  void commit(State& state) const { state.commit(original_, func_); }

 private:
  Place current(const Place& target) const;
  void put(const Place& place, Stmt with);

  PrimFunc original_;
  PrimFunc func_;
};

/// The body of a loop or block.
const Stmt& body_of(const Stmt& stmt);
/// Copies `loops` round `body`, with the new variables in `fresh`.
Stmt copy_loops(const std::vector<LoopAt>& loops, const VarMap& fresh, Stmt body);
/// `loop` and the loops between it and `block`.
std::vector<LoopAt> loops_from(const LoopAt& loop, const BlockAt& block);
/// The block at the bottom of a perfect nest.
const Block& innermost_block(const Stmt& nest);
/// A new variable of the same type, whose name has `suffix` added.
Var renamed(const Var& var, std::string_view suffix = "");
std::vector<Expr> bindings_of(const Block& block);
std::vector<Expr> axes_of(const Block& block);
/// Maps each axis to its binding.
VarMap binding_map(const Block& block);
std::vector<Expr> substitute_all(const std::vector<Expr>& exprs, const VarMap& values);
/// Ties the variables of an argument, apart from `bound`, to the function's symbols: by name, if
/// they come from a stored trace.
Expr with_symbols_of(const PrimFunc& func, const Expr& expr, const std::vector<Var>& bound = {});
std::vector<Expr> simplify_all(Analyzer& analyzer, std::vector<Expr> indices);
BufferRegion point_region(const Buffer& buffer, const std::vector<Expr>& indices);
bool uses_in_any(const std::vector<Expr>& exprs, const Var& var);
/// Whether `var` feeds an axis of that kind.
bool feeds(const Var& var, const Block& block, IterKind kind);
void bind_axes(Analyzer& analyzer, const Block& block);
/// Knows what is round a block, and its axes too.
Analyzer inside(const BlockAt& block);
/// Drops the parts that are proved. Null if none is left.
Expr simplify_predicate(Analyzer& analyzer, const Expr& predicate);
/// The parts of "`value` is in `range`" that are not proved, or null.
Expr within(Analyzer& analyzer, const Expr& value, const Range& range);
/// Simplifies the bindings and predicates of the outermost blocks in `stmt`.
/// With `changed`, only the bindings that use one of those loops.
Stmt simplify_bindings(Analyzer& analyzer, const Stmt& stmt, std::span<const Var> changed = {});
/// Substitutes in everything that is inside a block: its regions, views, init and body.
Block substitute_inside(Block block, const VarMap& values);
/// A new buffer like `buffer`, compact and with storage of its own.
Buffer buffer_like(const Buffer& buffer, std::string name, std::vector<Expr> shape,
                   std::string scope);

/// Builds a block with a loop of its own for each axis.
class Nest {
 public:
  /// Adds an axis over `domain`, driven by a loop over `span`, and returns its variable.
  Var axis(const Range& domain, const Range& span, IterKind kind = IterKind::kSpatial);
  Var axis(const Expr& extent) { return axis(range(extent), range(extent)); }
  /// Puts the loops round `block`, which gets the axes and inferred regions. Where a loop may leave
  /// its axis's domain, that joins the block's predicate, which is given in terms of the axes.
  Stmt finish(Analyzer& analyzer, Block block, bool keep_regions = false) const;

 private:
  std::vector<IterVar> iters_;
  std::vector<std::pair<Var, Expr>> loops_;
};

}  // namespace tilewright::schedule
