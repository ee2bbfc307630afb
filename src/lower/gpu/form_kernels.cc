#include <algorithm>
#include <bitset>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/script/print.h"

namespace tilewright::gpu {
namespace {

using passes::contains;

constexpr size_t kAxes = 2 * kFirstThreadAxis;
using AxisSet = std::bitset<kAxes>;
constexpr AxisSet kThreadAxes{0b111000};

template <class Node>
bool loads(const Node& root) {
  bool found = false;
  walk(root, [&](const Expr& expr) {
    found = found || expr.as<Load>();
    return !found && !as_call(expr, Op::kAddressOf);
  });
  return found;
}

/// What decides whether and how often the statements under `stmt` run, or what it binds.
std::vector<Expr> header_of(const Stmt& stmt) {
  using Exprs = std::vector<Expr>;
  return stmt.match([](const For& node) { return Exprs{node.min, node.extent}; },
                    [](const If& node) { return Exprs{node.condition}; },
                    [](const While& node) { return Exprs{node.condition}; },
                    [](const Let& node) { return Exprs{node.value}; },
                    [](const auto&) { return Exprs{}; });
}

/// Fusing makes names that would fill the lines of the source.
std::string name_for(const For& loop) {
  if (loop.var.name().find("fused") == std::string::npos) return loop.var.name();
  return (loop.thread.starts_with("block") ? "block_" : "thread_") +
         loop.thread.substr(loop.thread.size() - 1);
}

/// The buffers into which different threads may store different values.
VarSet personal_buffers(const Stmt& kernel) {
  VarSet varying, written, personal;
  for_each<For>(kernel, [&](const For& loop) {
    if (axis_of(loop) >= kFirstThreadAxis) varying.insert(loop.var);
  });
  for_each<Let>(kernel, [&](const Let& let) { varying.insert(let.var); });
  for_each<Store>(kernel, [&](const Store& store) { written.insert(store.buffer->data); });
  for_each<Store>(kernel, [&](const Store& store) {
    bool varies = uses_any(store.value, varying) || store.value.has_effects();
    for_each<Load>(store.value, [&](const Load& read) {
      varies |= read.buffer->data != store.buffer->data && written.contains(read.buffer->data) &&
                !is_shared(read.buffer->scope);
    });
    if (varies) personal.insert(store.buffer->data);
  });
  return personal;
}

/// Merges the bound loops of one kernel.
class Unifier : public Mutator {
 public:
  Unifier(Analyzer& analyzer, const Stmt& kernel)
      : analyzer_(analyzer), free_(free_variables(kernel)), personal_(personal_buffers(kernel)) {
    const auto ends_thread = [](const Jump& jump) { return jump.kind == JumpKind::kThreadReturn; };
    if (contains<Jump>(kernel, ends_thread)) diverges_.set();
    for_each<For>(kernel, [&](const For& loop) {
      if (const auto axis = axis_of(loop)) add_axis(*axis, loop);
    });
    if (!axes_[0].var) axes_[0] = {Var("block", kInt64), constant(kInt64, 1)};
  }

  Stmt run(const Stmt& kernel) {
    Stmt body = mutate(kernel);
    for (const size_t axis : {3, 4, 5, 2, 1}) {
      if (axes_[axis].var) body = bound_loop(axes_[axis].var, axes_[axis].extent, axis, body);
    }
    For outer = *bound_loop(axes_[0].var, axes_[0].extent, 0, body).as<For>();
    std::vector<Attribute> exchanged;
    for (const auto& [data, use] : uses_) {
      if (!use.is_written) continue;
      if (!use.is_global || (use.differs_on & kThreadAxes).any()) exchanged.push_back({Expr(data)});
      if (use.is_global && (use.differs_on & ~kThreadAxes).any()) require_blocks_apart(outer, data);
    }
    outer.annotations = std::move(annotations_);
    outer.annotations[kExchanged] = {std::move(exchanged)};
    Stmt launch = std::move(outer);
    for (const Buffer& buffer : outside_) launch = Allocate{buffer, launch};
    return launch;
  }

  using Mutator::mutate;
  Expr mutate(const Expr& expr) override {
    if (const auto* read = expr.as<Load>()) note(read->buffer, false);
    const auto found = values_.find(Var::from(expr));
    return found == values_.end() ? descend(expr) : found->second;
  }
  Buffer mutate(const Buffer& buffer) override {
    const auto found = rescoped_.find(buffer);
    return found == rescoped_.end() ? Mutator::mutate(buffer) : found->second;
  }

  Stmt mutate(const Stmt& stmt) override {
    const AxisSet outer = std::exchange(diverges_, diverges_ | axes_in(header_of(stmt)));
    Stmt result = unify(stmt);
    diverges_ = outer;
    return result;
  }

 private:
  Stmt unify(const Stmt& stmt) {
    return stmt.match([&](const For& node) { return axis_of(node) ? merge(node) : repeat(stmt); },
                      [&](const While&) { return repeat(stmt); },
                      [&](const Store& node) { return write(stmt, node); },
                      [&](const Evaluate& node) {
                        const bool calls =
                            as_call(node.value, Op::kExtern) || as_call(node.value, Op::kFunction);
                        return calls ? once(descend(stmt), missing()) : descend(stmt);
                      },
                      [&](const Allocate& node) { return allocate(stmt, node); },
                      [&](const Jump& node) {
                        if (node.kind == JumpKind::kReturn)
                          fail(ErrorKind::kProgram,
                               "a kernel cannot `return`; `T.thread_return()` ends a thread");
                        if (node.kind != JumpKind::kThreadReturn && !can_break_)
                          fail(ErrorKind::kProgram,
                               "`break` and `continue` cannot leave a kernel or a bound loop");
                        return stmt;
                      },
                      [&](const auto&) { return descend(stmt); });
  }

  /// One run of a bound loop, among the others of its axis.
  struct Nest {
    Var var;
    bool repeats = false;
  };
  /// How the kernel uses a buffer. One that is not global yet may have to become so.
  struct Uses {
    std::array<Var, kAxes> nests;
    AxisSet differs_on;  // The axes on which one element may be touched in two runs of a loop.
    bool is_written = false;
    bool is_global = false;
  };

  void add_axis(size_t axis, const For& loop) {
    if (!is_known_at_launch(loop.extent)) {
      fail_at(loop.span, ErrorKind::kProgram,
              "the extent of `{}`, which is bound to {}, must be known before the launch",
              loop.var.name(), loop.thread);
    }
    ThreadAxis& known = axes_[axis];
    if (!known.var) known = {Var(name_for(loop), kInt64), loop.extent};
    if (!analyzer_.proves_equal(known.extent, loop.extent)) {
      fail_at(loop.span, ErrorKind::kProgram, "{} is bound to extents {} and {} in one kernel",
              loop.thread, to_script(cast(kInt32, known.extent)),
              to_script(cast(kInt32, loop.extent)));
    }
    annotations_.insert(loop.annotations.begin(), loop.annotations.end());
  }

  Stmt merge(const For& loop) {
    const size_t axis = *axis_of(loop);
    values_[loop.var] = axes_[axis].var;
    const Nest outer = nests_[axis];
    if (outer.var && !is_int(loop.extent, 1)) require_unrelated(loop, outer.var);
    nests_[axis] = {loop.var, repeats_};
    const bool could_break = std::exchange(can_break_, false);
    Stmt body = mutate(loop.body);
    can_break_ = could_break;
    nests_[axis] = outer;
    return body;
  }

  /// Two loops of one axis become one, so they cannot each choose a part of an element's place.
  static void require_unrelated(const For& inner, const Var& outer) {
    for_each<Store>(inner.body, [&](const Store& store) {
      const auto is_index = [&](const Var& var) {
        return std::ranges::any_of(store.indices,
                                   [&](const Expr& index) { return uses(index, var); });
      };
      if (!is_index(inner.var) || !is_index(outer)) return;
      fail_at(inner.span, ErrorKind::kProgram,
              "`{}` and `{}`, which holds it, are both bound to {}", inner.var.name(), outer.name(),
              inner.thread);
    });
  }

  /// The axes along which any of these may differ.
  AxisSet axes_in(const std::vector<Expr>& exprs) const {
    AxisSet axes;
    for (const Expr& expr : exprs) {
      if (!expr) continue;
      if (expr.reads_memory() || expr.has_effects()) return ~AxisSet();
      for (const Var& var : vars_in(expr)) {
        for (size_t axis = 0; axis < kAxes; ++axis)
          axes[axis] = axes[axis] || (values_.contains(var) && values_.at(var).is(axes_[axis].var));
      }
    }
    return axes;
  }

  Stmt write(const Stmt& stmt, const Store& node) {
    const std::string scope = mutate(node.buffer)->scope;
    // Threads that would all do the same to one element leave it to the first.
    const AxisSet differ = diverges_ | axes_in(node.indices) | axes_in({node.predicate});
    const bool is_common = is_shared(scope)
                               ? !scratch_.contains(node.buffer->data)
                               : is_global(scope) && !personal_.contains(node.buffer->data);
    const AxisSet alike = is_common ? kThreadAxes & ~differ : AxisSet();
    note(node.buffer, true, alike);
    if (is_private(scope)) return descend(stmt);
    return once(descend(stmt), alike | (is_shared(scope) ? missing() & kThreadAxes : missing()));
  }

  bool is_in_thread() const {
    return std::any_of(nests_.begin() + kFirstThreadAxis, nests_.end(),
                       [](const Nest& nest) { return bool(nest.var); });
  }

  /// Finds the shared buffers at or under `root` into whose same elements threads put values of
  /// their own. What is computed from one is another.
  void find_scratch(const Stmt& root) {
    VarSet threads;
    for (size_t axis = kFirstThreadAxis; axis < kAxes; ++axis) {
      if (nests_[axis].var) threads.insert(nests_[axis].var);
    }
    for_each<For>(root, [&](const For& loop) {
      if (axis_of(loop)) threads.insert(loop.var);
    });
    const auto add_if_scratch = [&](const Allocate& node) {
      bool is_placed = false;
      bool varies = personal_.contains(node.buffer->data);
      for_each<Store>(node.body, [&](const Store& store) {
        if (store.buffer->data != node.buffer->data) return;
        for (const Expr& index : store.indices) is_placed |= uses_any(index, threads);
        for_each<Load>(store.value,
                       [&](const Load& read) { varies |= scratch_.contains(read.buffer->data); });
      });
      if (is_shared(node.buffer->scope) && varies && !is_placed) scratch_.insert(node.buffer->data);
    };
    for (size_t known = SIZE_MAX; std::exchange(known, scratch_.size()) != scratch_.size();)
      for_each<Allocate>(root, add_if_scratch);
  }

  /// Blocks cannot see each other's shares of a buffer that the kernel makes, nor can threads if it
  /// is private.
  void require_own_shares(const Allocate& node) {
    for (size_t axis = 0; axis < (is_private(node.buffer->scope) ? kAxes : kFirstThreadAxis);
         ++axis) {
      const Var& var = axes_[axis].var;
      const Expr& extent = axes_[axis].extent;
      if (!var || is_int(extent, 1) || nests_[axis].var) continue;
      const Stmt each = rewrite(node.body, [&](const Stmt& stmt) {
        const auto* loop = stmt.as<For>();
        return loop && axis_of(*loop) == axis ? substitute(loop->body, {{loop->var, var}}) : stmt;
      });
      const std::vector<arith::Access> accesses =
          arith::collect_accesses(analyzer_, loop(var, extent, each), {&node.buffer, 1});
      const auto is_share = [&](const arith::Access& access) {
        const auto has_axis = [&](const Expr& expr) { return uses(expr, var); };
        return access.is_write && (std::ranges::any_of(access.indices, has_axis) ||
                                   std::ranges::any_of(access.guards, has_axis));
      };
      if (std::ranges::none_of(accesses, is_share) || reads_are_covered(analyzer_, accesses, var) ||
          iterations_are_disjoint(analyzer_, accesses, var))
        continue;
      fail_at(accesses[0].span, ErrorKind::kProgram,
              "each {} has its own `{}`, but may read what another wrote", axis_name(axis),
              std::string(node.buffer->name));
    }
  }

  /// A global buffer that is made inside the kernel belongs to a thread or a block. If its size is
  /// a symbol, or it belongs to some of a block's threads, it is a slice of a larger one.
  Stmt allocate(const Stmt& stmt, const Allocate& node) {
    if (is_shared(node.buffer->scope) && is_in_thread()) find_scratch(stmt);
    require_own_shares(node);
    if (!is_global(node.buffer->scope)) return descend(stmt);
    const bool is_common = (missing() & kThreadAxes).any();
    BufferFields fields = *mutate(node.buffer);
    const bool is_of_team = is_common && is_in_thread();
    if ((constant_size(node.buffer) && !is_of_team) ||
        !std::ranges::all_of(fields.shape,
                             [&](const Expr& extent) { return is_known_at_launch(extent); })) {
      fields.scope = is_common ? "shared" : "local";
      rescoped_[node.buffer] = Buffer(std::move(fields));
      return descend(stmt);
    }
    Expr count = constant(kInt64, 1);
    Expr owner = constant(kInt64, 0);
    for (size_t axis = 0; axis < kAxes; ++axis) {
      if (!axes_[axis].var || (missing() & kThreadAxes)[axis]) continue;
      owner = owner * axes_[axis].extent + axes_[axis].var;
      count = count * axes_[axis].extent;
    }
    const Expr size = floordiv(passes::flattened(node.buffer)->shape[0], fields.dtype.lanes);
    fields.data =
        outside_.emplace_back(make_buffer(fields.name, fields.dtype, {count * size}))->data;
    fields.elem_offset = owner * size;
    const Buffer slice = rescoped_[node.buffer] = Buffer(std::move(fields));
    personal_.insert(node.buffer->data);
    Stmt body = Declare{slice, mutate(node.body)};
    uses_[node.buffer->data].is_global = false;
    if (is_common) uses_[slice->data] = uses_[node.buffer->data];
    uses_.erase(node.buffer->data);
    return body;
  }

  bool is_known_at_launch(const Expr& expr) const {
    const auto is_free = [&](const Var& var) { return std::ranges::count(free_, var) > 0; };
    return !expr.reads_memory() && std::ranges::all_of(vars_in(expr), is_free);
  }

  Stmt repeat(const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    const bool repeated = std::exchange(repeats_, repeats_ || !loop || !is_virtual(*loop));
    const bool could_break = std::exchange(can_break_, true);
    Stmt result = descend(stmt);
    repeats_ = repeated;
    can_break_ = could_break;
    return result;
  }

  AxisSet missing() const {
    AxisSet axes;
    for (size_t axis = 0; axis < kAxes; ++axis)
      axes[axis] = axes_[axis].var && !is_int(axes_[axis].extent, 1) && !nests_[axis].var;
    return axes;
  }

  Stmt once(Stmt stmt, AxisSet among) const {
    Expr is_first;
    for (size_t axis = 0; axis < kAxes; ++axis) {
      if (among[axis] && axes_[axis].var && !is_int(axes_[axis].extent, 1))
        is_first = logical_and(is_first, eq(axes_[axis].var, 0));
    }
    return guarded(is_first, std::move(stmt));
  }

  void note(const Buffer& buffer, bool is_write, AxisSet by_first = {}) {
    const auto [entry, is_new] = uses_.try_emplace(buffer->data);
    Uses& use = entry->second;
    use.is_written |= is_write;
    use.is_global = is_global(mutate(buffer)->scope);
    for (size_t axis = 0; axis < kAxes; ++axis) {
      if (is_new) use.nests[axis] = nests_[axis].var;
      if (!axes_[axis].var || is_int(axes_[axis].extent, 1)) continue;
      if (use.nests[axis] != nests_[axis].var || nests_[axis].repeats || missing()[axis] ||
          by_first[axis])
        use.differs_on[axis] = true;
    }
  }

  /// Nothing orders the blocks of a launch, so they cannot pass values to each other.
  void require_blocks_apart(const Stmt& kernel, const Var& data) {
    std::vector<arith::Access> accesses = arith::collect_accesses(analyzer_, kernel);
    std::erase_if(accesses, [&](const auto& access) { return access.buffer->data != data; });
    for (size_t axis = 0; axis < kFirstThreadAxis; ++axis) {
      if (!axes_[axis].var || iterations_are_disjoint(analyzer_, accesses, axes_[axis].var))
        continue;
      fail_at(accesses[0].span, ErrorKind::kProgram,
              "cannot prove that the blocks along {} touch different elements of `{}`; bind the "
              "outermost loop of each nest to a block axis, so that each is a kernel",
              axis_name(axis), std::string(accesses[0].buffer->name));
    }
  }

  Analyzer& analyzer_;
  std::vector<Var> free_;
  VarSet personal_;
  VarSet scratch_;
  std::vector<Buffer> outside_;  // What is allocated round the launch.
  AxisSet diverges_;             // The axes that may decide whether a statement runs.
  std::array<ThreadAxis, kAxes> axes_;
  std::array<Nest, kAxes> nests_;
  Attributes annotations_;
  VarMap values_;
  BufferMap rescoped_;
  std::unordered_map<Var, Uses> uses_;
  bool repeats_ = false;
  bool can_break_ = false;
};

class KernelFinder : public passes::ScopedMutator {
 public:
  using ScopedMutator::mutate;
  using ScopedMutator::ScopedMutator;

  Stmt mutate(const Stmt& stmt) override {
    const auto* loop = stmt.as<For>();
    if (loop && is_bound(*loop)) return kernel(stmt);
    const bool has_kernel = contains<For>(stmt, is_bound);
    if (!has_kernel && !loads(stmt) && !contains<Store>(stmt)) return stmt;
    if (std::ranges::any_of(header_of(stmt), loads<Expr>)) {
      if (has_kernel) require_one_launch(stmt);
      return kernel(stmt);
    }
    const bool is_structure = stmt.as<Seq>() || stmt.as<Let>() || stmt.as<Declare>() ||
                              stmt.as<Allocate>() || stmt.as<If>();
    return has_kernel || is_structure ? ScopedMutator::mutate(stmt) : kernel(stmt);
  }

 private:
  Stmt kernel(const Stmt& stmt) { return Unifier(analyzer_, stmt).run(stmt); }

  /// The host cannot read the device's memory, so each thread evaluates the header for itself.
  static void require_one_launch(const Stmt& stmt) {
    for (const Expr& part : header_of(stmt)) {
      for_each<Load>(part, [&](const Load& read) {
        if (!contains<Store>(stmt,
                             [&](auto& store) { return store.buffer->data == read.buffer->data; }))
          return;
        fail_at(read.span, ErrorKind::kProgram,
                "`{}` is read outside the bound loops that write it, and the host cannot read the "
                "device's memory",
                std::string(read.buffer->name));
      });
    }
  }
};

}  // namespace

Stmt form_kernels(Analyzer& analyzer, const Stmt& body) {
  const Stmt serial = rewrite(body, [](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    return loop && loop->kind == LoopKind::kParallel ? passes::with_kind(*loop, LoopKind::kSerial)
                                                     : stmt;
  });
  return KernelFinder(analyzer).mutate(serial);
}

}  // namespace tilewright::gpu
