// Reductions whose terms are spread over the threads of a block.
#include <algorithm>
#include <bit>

#include "tilewright/arith/update.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/gpu/ptx.h"
#include "tilewright/support/integer.h"

namespace tilewright::gpu {
namespace {

using arith::Exprs;
using arith::Update;

/// The extents of threadIdx.x, y and z, and which of them a reduction runs over.
struct Team {
  std::array<int64_t, 3> extents{1, 1, 1};
  std::array<bool, 3> reduces{};
};

/// Combines one value from each thread of a team, and leaves the result in all of them.
class AllReduce {
 public:
  AllReduce(const Update& update, std::vector<Buffer> partials, Exprs at, const Team& team,
            int64_t warp_size)
      : update_(update), partials_(std::move(partials)), at_(std::move(at)), warp_size_(warp_size) {
    int64_t threads = 1;
    for (size_t i = 0; i < 3; ++i) {
      const int64_t extent = team.extents[i];
      if (extent == 1) continue;
      const Var& var = axes_.emplace_back(i, Var(std::string("t") + "xyz"[i], kInt64), extent).var;
      thread_ = thread_ + var * threads;
      if (team.reduces[i]) {
        if (count_ == 1) stride_ = threads;
        is_contiguous_ = is_contiguous_ && threads == stride_ * count_;
        rank_ = rank_ + var * count_;
        count_ *= extent;
      } else {
        group_ = group_ + var * groups_;
        groups_ *= extent;
      }
      threads *= extent;
    }
  }

  Stmt build() const {
    const auto span = static_cast<uint64_t>(stride_ * count_);
    Stmt body = is_contiguous_ && std::has_single_bit(span) && std::cmp_less_equal(span, warp_size_)
                    ? butterfly()
                    : through_shared_memory();
    for (const Axis& axis : axes_)
      body = bound_loop(axis.var, integer(axis.extent), kFirstThreadAxis + axis.position, body);
    return body;
  }

 private:
  struct Axis {
    Axis(size_t at, Var variable, int64_t count)
        : position(at), var(std::move(variable)), extent(count) {}
    size_t position;
    Var var;
    int64_t extent;
  };

  Exprs values_in(const std::vector<Buffer>& buffers, const Exprs& at) const {
    Exprs values;
    for (const Buffer& buffer : buffers) values.push_back(load(buffer, at));
    return values;
  }

  static Stmt assign(const std::vector<Buffer>& buffers, const Exprs& at, const Exprs& values) {
    std::vector<Stmt> stores;
    for (size_t i = 0; i < buffers.size(); ++i) stores.push_back(store(buffers[i], at, values[i]));
    return seq(std::move(stores));
  }

  /// Every thread takes part in the shuffle, and those where `is_wanted` holds take in its result.
  Stmt take_in(const char* shuffle, int64_t distance, const Expr& is_wanted) const {
    passes::Bindings bindings;
    Exprs others;
    for (const Expr& own : values_in(partials_, at_)) {
      const Expr other =
          intrinsic(own.dtype(), shuffle,
                    {constant(kUInt32, -1), own, integer(distance), integer(warp_size_)});
      others.push_back(bindings.emplace_back(Var("other", own.dtype()), other).first);
    }
    return passes::with_bindings(bindings,
                                 guarded(is_wanted, update_.rebuild(partials_, at_, others)));
  }

  Stmt butterfly() const {
    std::vector<Stmt> steps;
    for (int64_t distance = count_ / 2; distance > 0; distance /= 2)
      steps.push_back(take_in("tvm_warp_shuffle_xor", distance * stride_, {}));
    return seq(std::move(steps));
  }

  /// In each warp, the team's first thread gathers the others' values and posts them.
  Stmt through_shared_memory() const {
    std::vector<Stmt> steps;
    Expr slot = rank_;
    Expr used = integer(count_);
    Expr posts;
    int64_t slots = count_;
    if (is_contiguous_ && stride_ < warp_size_) {
      const bool fills_warps = warp_size_ % stride_ == 0 && stride_ * count_ % warp_size_ == 0;
      const Expr lane = floormod(thread_, warp_size_);
      for (int64_t distance = 1; distance < count_ && distance * stride_ < warp_size_;
           distance *= 2) {
        const Expr is_mate =
            logical_and(lt(rank_ + distance, count_), lt(lane + distance * stride_, warp_size_));
        steps.push_back(
            take_in("tvm_warp_shuffle_down", distance * stride_, fills_warps ? Expr() : is_mate));
      }
      const Expr first = thread_ - rank_ * stride_;
      const Expr first_warp = floordiv(first, warp_size_);
      slot = floordiv(thread_, warp_size_) - first_warp;
      slots = fills_warps ? stride_ * count_ / warp_size_
                          : ceil_div((count_ - 1) * stride_, warp_size_) + 1;
      used = fills_warps ? integer(slots)
                         : floordiv(first + (count_ - 1) * stride_, warp_size_) - first_warp + 1;
      posts = fills_warps ? lt(lane, stride_) : logical_or(eq(rank_, 0), lt(lane, stride_));
    }
    std::vector<Buffer> boards;
    for (const Buffer& partial : partials_)
      boards.push_back(make_buffer(partial->name + "s", partial->dtype,
                                   {integer(groups_), integer(slots)}, "shared"));
    const Var other("slot", kInt64);
    steps.push_back(guarded(posts, assign(boards, {group_, slot}, values_in(partials_, at_))));
    steps.push_back(assign(partials_, at_, values_in(boards, {group_, integer(0)})));
    steps.push_back(loop(other, used - 1,
                         update_.rebuild(partials_, at_, values_in(boards, {group_, other + 1}))));
    Stmt body = seq(std::move(steps));
    for (const Buffer& board : boards) body = Allocate{board, body};
    return body;
  }

  const Update& update_;
  std::vector<Buffer> partials_;
  Exprs at_;
  int64_t warp_size_;
  std::vector<Axis> axes_;
  Expr thread_ = constant(kInt64, 0);  // Its place in the block.
  Expr rank_ = thread_;                // Its place in its team.
  Expr group_ = thread_;               // The team's place in the block.
  int64_t count_ = 1;
  int64_t groups_ = 1;
  int64_t stride_ = 1;  // Between the threads of a team.
  bool is_contiguous_ = true;
};

using Path = std::vector<const Stmt*>;
/// On a block that now updates one thread's partial result.
constexpr const char* kPartial = "partial_result";

/// A block that threads reduce into, and the statements round it.
class Reduction {
 public:
  explicit Reduction(Path path)
      : path_(std::move(path)),
        block_(*path_.back()->as<Block>()),
        update_(arith::match_update(block_.body)) {
    for (const IterVar& iter : block_.iters) {
      const auto in_index = [&](const Expr& index) { return uses(index, iter.var); };
      const bool is_folded =
          iter.kind == IterKind::kReduce ||
          (update_ && std::ranges::none_of(update_->stores[0]->indices, in_index));
      for (const Var& var : vars_in(iter.binding)) (is_folded ? folded_ : kept_).insert(var);
    }
    // A loop that only the guard mentions chooses an output too: the one, or none.
    for (const Expr& part : conjuncts(block_.predicate)) {
      if (uses_any(part, folded_)) continue;
      for (const Var& var : vars_in(part)) kept_.insert(var);
    }
    for (size_t i = path_.size() - 1; i-- > 0 && !is_boundary(*path_[i]);) {
      const auto* loop = path_[i]->as<For>();
      if (!loop || !is_bound(*loop) || !folded_.contains(loop->var) || is_int(loop->extent, 1))
        continue;
      if (axis_of(*loop).value_or(kFirstThreadAxis) < kFirstThreadAxis) {
        if (kept_.contains(loop->var)) continue;
        fail_at(loop->span, ErrorKind::kProgram,
                "`{}` is bound to {} and reduces into one element, which blocks cannot share",
                loop->var.name(), loop->thread);
      }
      // An axis that the output does not show may still be a function of those that it does.
      if (kept_.contains(loop->var) && !block_.init) continue;
      bound.insert(loop->var);
      top_ = i;
    }
  }

  /// The bound loops that it reduces over.
  VarSet bound;

  const Stmt& top() const { return *path_[top_]; }

  /// What replaces `top()`, or null if the threads cannot share the work.
  Stmt shared(Analyzer& analyzer, int64_t warp_size) {
    if (!update_ || !block_.matches.empty() || !block_.allocations.empty() || !find_team())
      return {};
    extend_top();
    const Exprs initial = initial_values();
    const bool is_neutral = !initial.empty() && update_->is_neutral(initial);
    const Exprs& start = is_neutral ? initial : update_->identity;
    if (start.empty() || !is_uniform() || !sort_loops() || !is_sole_user()) return {};

    Exprs at;
    Exprs shape;
    for (const For* loop : spatial_) {
      if (axis_of(*loop)) continue;
      at.push_back(loop->var - loop->min);
      shape.push_back(loop->extent);
    }
    std::vector<Buffer> partials;
    std::vector<Stmt> clear;
    for (const Store* write : update_->stores) {
      partials.push_back(
          make_buffer(write->buffer->name + "_part", write->buffer->dtype, shape, "local"));
      clear.push_back(store(partials.back(), at, start[clear.size()]));
    }
    Block own = block_;
    own.init = {};
    own.annotations[kPartial] = {boolean(true)};

    own.body = update_->rebuild(partials, at, update_->terms);
    const Stmt gather =
        rewrite(top(), [&](const Stmt& stmt) { return stmt.is(*path_.back()) ? Stmt(own) : stmt; });
    const Stmt combine = seq({AllReduce(*update_, partials, at, team_, warp_size).build(),
                              write_result(analyzer, partials, at, is_neutral)});
    Stmt body = seq({over_outputs(seq(std::move(clear))), gather, over_outputs(combine)});
    for (const Buffer& partial : partials) body = Allocate{partial, body};
    if (top_ != kernel_) return body;
    const For& outer = *top().as<For>();
    return bound_loop(Var(outer.var.name()), outer.extent, *axis_of(outer), body);
  }

 private:
  /// A block with axes answers for the loops outside it, and one that holds the output hides it.
  bool is_boundary(const Stmt& stmt) const {
    const auto* outer = stmt.as<Block>();
    const auto is_output = [&](const Buffer& buffer) {
      return std::ranges::count(block_.writes, buffer, &BufferRegion::buffer) > 0;
    };
    return outer && (!outer->iters.empty() || std::ranges::any_of(outer->allocations, is_output));
  }

  bool find_team() {
    kernel_ =
        std::ranges::find_if(
            path_, [](const Stmt* stmt) { return stmt->as<For>() && is_bound(*stmt->as<For>()); }) -
        path_.begin();
    bool is_known = true;
    for_each<For>(*path_[kernel_], [&](const For& loop) {
      const size_t axis = axis_of(loop).value_or(0);
      if (axis < kFirstThreadAxis) return;
      is_known = is_known && as_int(loop.extent) > 0 && !loop.step;
      team_.extents[axis - kFirstThreadAxis] = as_int(loop.extent).value_or(1);
      team_.reduces[axis - kFirstThreadAxis] |= bound.contains(loop.var);
    });
    return is_known && std::ranges::count(team_.reduces, true) == std::ssize(bound) &&
           !has_other_work();
  }

  /// Whether an outer loop has already given the team's threads different sums to do.
  bool has_other_work() const {
    VarSet varying;
    for (const Stmt* stmt : path_) {
      if (const auto* loop = stmt->as<For>()) {
        const size_t axis = axis_of(*loop).value_or(0);
        if (axis >= kFirstThreadAxis && team_.reduces[axis - kFirstThreadAxis] &&
            !bound.contains(loop->var))
          varying.insert(loop->var);
      } else if (const auto* let = stmt->as<Let>(); let && uses_any(let->value, varying)) {
        varying.insert(let->var);
      } else if (const auto* outer = stmt->as<Block>()) {
        for (const IterVar& iter : outer->iters) {
          if (uses_any(iter.binding, varying)) varying.insert(iter.var);
        }
      }
    }
    return std::ranges::any_of(varying, [&](const Var& var) { return mentions(block_.body, var); });
  }

  /// Takes in the serial loops of the reduction, so that the threads meet only once.
  void extend_top() {
    for (size_t i = top_; i-- > kernel_ + 1;) {
      const auto* loop = path_[i]->as<For>();
      if (loop ? axis_of(*loop) < kFirstThreadAxis && axis_of(*loop) : !path_[i]->as<Seq>()) return;
      if (loop && folded_.contains(loop->var)) top_ = i;
    }
  }

  /// Whether all the threads of a block get to the reduction together.
  bool is_uniform() const {
    VarSet varying;
    const auto varies = [&](const Expr& expr) {
      return expr && !as_intrinsic(expr, "tvm_thread_invariant") &&
             (expr.reads_memory() || uses_any(expr, varying));
    };
    for (size_t i = kernel_; i < top_; ++i) {
      const bool diverges = path_[i]->match(
          [&](const For& node) {
            if (axis_of(node) >= kFirstThreadAxis) varying.insert(node.var);
            return varies(node.min) || varies(node.extent);
          },
          [&](const Block& node) {
            for (const IterVar& iter : node.iters) {
              if (varies(iter.binding)) varying.insert(iter.var);
            }
            return varies(node.predicate);
          },
          [&](const Let& node) {
            if (varies(node.value)) varying.insert(node.var);
            return false;
          },
          [&](const If& node) { return varies(node.condition); },
          [&](const While& node) { return varies(node.condition); },
          [](const auto&) { return false; });
      if (diverges) return false;
    }
    return !passes::contains<Jump>(*path_[kernel_]);
  }

  bool sort_loops() {
    for (size_t i = top_; i + 1 < path_.size(); ++i) {
      const auto* loop = path_[i]->as<For>();
      if (!loop && !path_[i]->as<Seq>()) return false;
      if (!loop) continue;
      if (!kept_.contains(loop->var)) {
        first_[loop->var] = loop->min;
        continue;
      }
      const bool is_fixed = as_int(loop->min) && (as_int(loop->extent) || axis_of(*loop));
      if (folded_.contains(loop->var) || !is_fixed) return false;
      spatial_.push_back(loop);
    }
    return true;
  }

  /// Nothing else may see the outputs while their terms are still with the threads.
  bool is_sole_user() const {
    const Stmt others =
        rewrite(top(), [&](const Stmt& stmt) { return stmt.is(*path_.back()) ? no_op() : stmt; });
    return std::ranges::none_of(
        update_->stores, [&](const Store* write) { return mentions(others, write->buffer->data); });
  }

  /// What the init gives each output, if it does nothing else.
  Exprs initial_values() const {
    const std::vector<Stmt> stmts = block_.init ? statements(block_.init) : std::vector<Stmt>();
    Exprs values;
    for (const Store* write : update_->stores) {
      const auto sets_it = [&](const Stmt& s) {
        return s.as<Store>() && s.as<Store>()->buffer == write->buffer;
      };
      const auto found = std::ranges::find_if(stmts, sets_it);
      if (found == stmts.end() || stmts.size() != update_->stores.size() ||
          !vars_in(found->as<Store>()->value).empty())
        return {};
      values.push_back(found->as<Store>()->value);
    }
    return values;
  }

  Stmt write_result(Analyzer& analyzer, const std::vector<Buffer>& partials, const Exprs& at,
                    bool is_neutral) const {
    Block result{.name = block_.name};
    Expr is_first;
    for (IterVar iter : block_.iters) {
      iter.binding = substitute(iter.binding, first_);
      if (iter.kind == IterKind::kReduce)
        is_first = logical_and(is_first, eq(iter.binding, iter.domain.min));
      result.iters.push_back(std::move(iter));
    }
    for (const Expr& part : conjuncts(block_.predicate)) {
      if (substitute(part, first_).is(part)) result.predicate = logical_and(result.predicate, part);
    }
    std::vector<Buffer> outputs;
    Exprs totals;
    std::vector<Stmt> copies;
    const Exprs& indices = update_->stores[0]->indices;
    for (const Store* write : update_->stores) {
      totals.push_back(load(partials[outputs.size()], at));
      copies.push_back(store(outputs.emplace_back(write->buffer), indices, totals.back()));
    }
    if (is_neutral && (!is_first || analyzer.proves(is_first))) {
      result.body = seq(std::move(copies));
    } else {
      result.init = block_.init;
      result.body = update_->rebuild(outputs, indices, totals);
    }
    Stmt body = result;
    if (std::ranges::all_of(outputs,
                            [](const Buffer& output) { return is_private(output->scope); }))
      return body;
    for (size_t i = 0; i < 3; ++i) {
      const Var thread("thread");
      if (team_.reduces[i])
        body = bound_loop(thread, integer(team_.extents[i]), kFirstThreadAxis + i,
                          guarded(eq(thread, 0), body));
    }
    return body;
  }

  Stmt over_outputs(Stmt body) const {
    for (size_t i = spatial_.size(); i-- > 0;) {
      For loop = *spatial_[i];
      if (!is_bound(loop)) loop.kind = LoopKind::kUnrolled;
      loop.annotations.clear();
      body = passes::with_body(std::move(loop), body);
    }
    return clone(body);
  }

  Path path_;
  const Block& block_;
  std::optional<Update> update_;

  VarSet folded_;  // The variables that its reduction axes depend on.
  VarSet kept_;    // Those that its other axes do.
  size_t kernel_ = 0;
  size_t top_ = 0;
  Team team_;
  std::vector<const For*> spatial_;  // The loops under the top that choose an output.
  VarMap first_;                     // The first values of the others.
};

struct Finder : Visitor {
  Path path;
  std::optional<Reduction> found;

  using Visitor::visit;
  void visit(const Expr&) override {}
  void visit(const Stmt& stmt) override {
    if (found) return;
    path.push_back(&stmt);
    const auto* block = stmt.as<Block>();
    if (block && !block->annotations.contains(kPartial) && found.emplace(path).bound.empty())
      found.reset();
    if (!found) descend(stmt);
    path.pop_back();
  }
};

}  // namespace

Stmt share_reductions(Analyzer& analyzer, const Stmt& body, const Gpu& gpu) {
  for (Stmt current = body;;) {
    Finder finder;
    finder.visit(current);
    if (!finder.found) return current;
    Reduction& reduction = *finder.found;
    const Stmt shared = reduction.shared(analyzer, gpu.warp_size);
    current = rewrite(current, [&](const Stmt& stmt) -> Stmt {
      if (shared) return stmt.is(reduction.top()) ? shared : stmt;
      const auto* loop = stmt.as<For>();
      return loop && reduction.bound.contains(loop->var)
                 ? passes::with_kind(*loop, LoopKind::kSerial)
                 : stmt;
    });
  }
}

}  // namespace tilewright::gpu
