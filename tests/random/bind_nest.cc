#include "player.h"
#include "tilewright/ir/visit.h"

namespace tilewright::random {
namespace {

class Binder {
 public:
  explicit Binder(Player& player) : p_(player), block_(p_.one_of(p_.children(p_.root()))) {}

  void run() {
    std::optional<BlockRV> write_back;
    for (const LoopRV& loop : p_.loops(block_)) {
      if (p_.sch.get(loop).kind == LoopKind::kThreadBinding) throw NoLuck();
      (reduces(loop) ? terms_ : spatial_).push_back(loop);
    }
    maybe(50, [&] { write_back = *p_("cache_write", {block_, 0, "local"}).as<BlockRV>(); });
    if (spatial_.empty()) {
      const Value inside = terms_.empty() ? Value(block_) : terms_[0];
      spatial_ = {*p_("add_unit_loop", {inside}).as<LoopRV>()};
    }
    const bool shares_terms = !terms_.empty() && p_.dice.percent(40);
    tile(shares_terms);
    if (write_back) {
      p_("reverse_compute_at", {*write_back, thread_, p_.flag(), -1, true});
      maybe(50, [&] { vectorize_last(*write_back); });
    }
    maybe(30, [&] {
      const BlockRV consumer = p_.consumer(write_back.value_or(block_));
      const bool is_shared = p_.dice.percent(50);
      p_("reverse_compute_at", {consumer, is_shared ? grid_ : thread_, false, -1, true});
      if (is_shared) share_out(consumer, grid_);
      maybe(60, [&] {
        p_("set_scope", {write_back.value_or(block_), 0, is_shared ? "shared" : "local"});
      });
    });
    for (int i = 0; i < 3; ++i) maybe(60, [&] { stage_an_input(); });
    maybe(30, [&] {
      const BlockRV copy =
          *p_("cache_read", {block_, p_.read(block_), "local", Blocks{block_}}).as<BlockRV>();
      p_("compute_at", {copy, p_.one_of(inside(block_, grid_)), p_.flag(), -1, true});
      vectorize_last(copy);
    });
    maybe(50, [&] { vectorize_last(block_); });
    if (!terms_.empty())
      maybe(40, [&] { p_("annotate", {terms_[0], "pipeline_stages", p_.dice.between(2, 4)}); });
    if (!terms_.empty()) maybe(50, [&] { p_("decompose_reduction", {block_, terms_[0]}); });
  }

 private:
  /// Takes some steps, or none of them.
  void maybe(size_t percent, FunctionRef<void()> steps) {
    if (!p_.dice.percent(percent)) return;
    const Schedule before = p_.sch;
    try {
      steps();
    } catch (const NoLuck&) {
      p_.sch = before;
    }
  }

  bool reduces(const LoopRV& loop) const {
    return std::ranges::any_of(p_.sch.get(block_).iters, [&](const IterVar& iter) {
      return iter.kind == IterKind::kReduce && uses(iter.binding, loop.var);
    });
  }

  Loops split(const LoopRV& loop, List sizes) {
    sizes.insert(sizes.begin(), Value());
    const Value parts = p_("split", {loop, sizes});
    Loops loops;
    for (const Value& part : *parts.as<List>()) loops.push_back(*part.as<LoopRV>());
    return loops;
  }
  LoopRV fuse(const Loops& loops) { return *p_("fuse", {loops}).as<LoopRV>(); }

  Loops inside(const BlockRV& block, const LoopRV& loop) {
    const Loops all = p_.loops(block);
    const auto at = std::ranges::find(all, loop.var, &LoopRV::var);
    return {at == all.end() ? at : at + 1, all.end()};
  }

  void bind_threads(const LoopRV& loop, size_t axis) {
    p_("bind", {loop, std::string("threadIdx.") + "xyz"[axis], true});
    extents_[axis] = *as_int(p_.sch.get(loop).extent);
  }

  /// Up to two loops each get a level of blocks, virtual threads, threads and elements.
  void tile(bool shares_terms) {
    Loops order = spatial_;
    order.insert(order.end(), terms_.begin(), terms_.end());
    p_("reorder", {order});
    if (spatial_.size() > 1 && p_.dice.percent(60)) {
      const LoopRV last = spatial_.back();
      spatial_.pop_back();
      spatial_ = {fuse(spatial_), last};
    } else {
      spatial_ = {fuse(spatial_)};
    }
    std::array<Loops, 4> levels;
    for (const LoopRV& loop : spatial_) {
      const Loops parts =
          split(loop, {p_.dice.pick({1, 1, 2, 3}),
                       p_.dice.pick({1, 2, 3, 4, 5, 8}) *
                           (spatial_.size() == 1 && !shares_terms ? p_.dice.pick({1, 4, 8}) : 1),
                       p_.dice.pick({1, 1, 2, 3, 4})});
      for (size_t i = 0; i < levels.size(); ++i) levels[i].push_back(parts[i]);
    }
    if (!terms_.empty())
      terms_ = split(fuse(terms_),
                     {shares_terms ? p_.dice.pick<Value>({2, 3, 4, 7, 8, 12}) : p_.factor()});
    order.clear();
    for (const Loops& level : {levels[0], levels[1], levels[2], terms_, levels[3]})
      order.insert(order.end(), level.begin(), level.end());
    p_("reorder", {order});

    const std::vector<int64_t> axes = p_.dice.permutation(3);
    if (p_.dice.percent(50)) levels[0] = {fuse(levels[0])};
    if (p_.dice.percent(50)) levels[2] = {fuse(levels[2])};
    for (size_t i = 0; i < levels[0].size(); ++i)
      p_("bind", {grid_ = levels[0][i], std::string("blockIdx.") + "xyz"[axes[i]], true});
    for (size_t i = 0; i < levels[1].size(); ++i)
      p_("bind", {levels[1][i], std::string("vthread.") + "xy"[i], true});
    for (size_t i = 0; i < levels[2].size(); ++i) bind_threads(thread_ = levels[2][i], axes[i]);
    if (shares_terms) bind_threads(terms_[1], axes[2]);
  }

  void vectorize_last(const BlockRV& block) {
    const Loops loops = p_.loops(block);
    if (loops.empty() || p_.sch.get(loops.back()).kind != LoopKind::kSerial) throw NoLuck();
    p_("vectorize", {loops.back(), true});
  }

  /// Gives the block's loops inside `loop` to all the threads.
  void share_out(const BlockRV& block, const LoopRV& loop) {
    const Loops own = inside(block, loop);
    if (own.empty()) return;
    const Loops parts =
        split(fuse(own), {extents_[2], extents_[1], extents_[0], p_.dice.pick({1, 2, 4, 8})});
    for (size_t axis = 0; axis < 3; ++axis) {
      if (extents_[axis] > 1) maybe(90, [&] { bind_threads(parts[3 - axis], axis); });
    }
    maybe(70, [&] { vectorize_last(block); });
  }

  void stage_an_input() {
    BlockRV copy;
    if (p_.dice.percent(30)) {
      p_("set_scope", {copy = p_.producer(block_), 0, "shared"});
    } else {
      copy = *p_("cache_read",
                 {block_, p_.read(block_), p_.dice.pick({"shared", "shared.dyn"}), Blocks{block_}})
                  .as<BlockRV>();
    }
    const LoopRV at =
        !terms_.empty() && p_.dice.percent(70) ? terms_[0] : p_.dice.pick({grid_, thread_});
    p_("compute_at", {copy, at, p_.flag(), -1, true});
    share_out(copy, at);
    maybe(30, [&] { p_("storage_align", {copy, 0, -2, 8, p_.dice.pick({0, 1, 4})}); });
  }

  Player& p_;
  BlockRV block_;
  Loops spatial_, terms_;
  LoopRV grid_, thread_;
  std::array<int64_t, 3> extents_{1, 1, 1};
};

}  // namespace

void bind_nest(Player& p) { Binder(p).run(); }

}  // namespace tilewright::random
