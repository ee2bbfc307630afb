#include <algorithm>

#include "tilewright/arith/tiling.h"
#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/passes.h"
#include "tilewright/lower/homes.h"

namespace tilewright::gpu {
namespace {

using arith::Access;
using passes::Home;
using passes::Homes;

/// A global temporary of up to this size for each thread is better kept in registers.
constexpr int64_t kSmallLocalBytes = 1024;

class Rule {
 public:
  Rule(Analyzer& analyzer, const Homes& homes) : analyzer_(analyzer), homes_(homes) {}

  Home choose(Home declared) const {
    if (is_global(declared.scope)) return for_global(std::move(declared));
    // What nothing reads need not be shared, and then its writers cannot race.
    const auto only_writes = [](const Access& it) { return it.is_write && !it.is_opaque; };
    if (is_shared(declared.scope) && std::ranges::all_of(declared.accesses, only_writes))
      declared.scope = "local";
    if (const std::optional<Home> own = as_scratch(declared)) return *own;
    Home home = is_shared(declared.scope) ? for_block(declared) : declared;
    const Launch launch = launch_in(home);
    if (launch.end == 0) return as_global(std::move(declared));
    const size_t outside = home.depth;
    home = homes_.deepest(std::move(home));
    if (home.depth < launch.end) {
      // Values may pass from one launch to the next.
      if (outside < launch.begin && home.depth < launch.begin)
        return as_global(std::move(declared));
      if (is_private(home.scope)) require_no_exchange(home, launch);
      home.depth = launch.end;
      home.moves = true;
      home = homes_.deepest(std::move(home));
    }
    if (is_private(home.scope) && home.moves && !bytes_of(home))
      return for_global(with_global_scope(std::move(declared)));
    return home;
  }

 private:
  /// The positions of the bound loops among those that hold all of the accesses.
  struct Launch {
    size_t begin = 0;
    size_t end = 0;
  };

  const For* bound(const arith::Iterator& loop) const {
    const For* node = homes_.loop(loop.var);
    return node && is_bound(*node) ? node : nullptr;
  }

  Launch launch_in(const Home& home) const {
    Launch launch;
    for (size_t i = homes_.common_depth(home); i-- > 0;) {
      const For* node = bound(home.accesses[0].loops[i]);
      if (!node || is_virtual(*node)) continue;
      launch = {i, std::max(launch.end, i + 1)};
    }
    return launch;
  }

  /// A shared buffer whose same elements each thread fills and reads for itself is really its own.
  std::optional<Home> as_scratch(Home home) const {
    const Launch launch = launch_in(home);
    if (!is_shared(home.scope) || launch.end == 0 || home.depth < launch.end) return std::nullopt;
    const auto is_placed = [&](const Access& access) {
      return std::any_of(
          access.loops.begin(), access.loops.begin() + static_cast<std::ptrdiff_t>(launch.end),
          [&](const arith::Iterator& loop) {
            return std::ranges::any_of(access.indices,
                                       [&](const Expr& index) { return uses(index, loop.var); });
          });
    };
    if (std::ranges::any_of(home.accesses, is_placed) ||
        !reads_are_covered(analyzer_, home.accesses, home.accesses[0].loops[launch.end - 1].var))
      return std::nullopt;
    home.scope = "local";
    return home;
  }

  /// Threads that each write and then read a copy of their own cannot be given one between them.
  Home as_global(Home home) const {
    for (const Access& write : home.accesses) {
      for (const arith::Iterator& loop : write.loops) {
        if (!write.is_write || !bound(loop) || is_virtual(*bound(loop))) continue;
        const bool blocks_overlap =
            is_shared(home.scope) &&
            axis_of(*bound(loop)).value_or(kFirstThreadAxis) < kFirstThreadAxis &&
            !iterations_are_disjoint(analyzer_, {&write, 1}, loop.var);
        const auto clashes = [&](const Access& read) {
          const bool is_inside =
              std::ranges::count(read.loops, loop.var, &arith::Iterator::var) > 0;
          const bool matters =
              is_private(home.scope) || (arith::is_part_of(read, write) &&
                                         std::ranges::none_of(read.indices, &Expr::reads_memory));
          return !read.is_write && is_inside && matters &&
                 !iterations_are_disjoint(analyzer_, std::array{write, read}, loop.var);
        };
        if (!blocks_overlap && std::ranges::none_of(home.accesses, clashes)) continue;
        fail_at(write.span, ErrorKind::kProgram,
                "`{}` has to be in global memory, but each {} needs its own copy of some elements",
                std::string(write.buffer->name), bound(loop)->thread);
      }
    }
    return with_global_scope(std::move(home));
  }

  static Home with_global_scope(Home home) {
    home.scope = "global";
    return home;
  }

  /// The accesses as a block sees them: each by any of its threads.
  Home for_block(Home home) const {
    const auto is_thread = [&](const arith::Iterator& loop) {
      return bound(loop) && axis_of(*bound(loop)).value_or(kFirstThreadAxis) >= kFirstThreadAxis;
    };
    home.depth -= std::count_if(
        home.accesses[0].loops.begin(),
        home.accesses[0].loops.begin() + static_cast<std::ptrdiff_t>(home.depth), is_thread);
    for (Access& access : home.accesses) {
      VarMap renamed;
      std::vector<arith::Iterator> loops;
      std::vector<arith::Iterator> threads;
      for (const arith::Iterator& loop : access.loops) {
        const Range range{substitute(loop.range.min, renamed),
                          substitute(loop.range.extent, renamed)};
        if (!range.min.is(loop.range.min) || !range.extent.is(loop.range.extent)) {
          loops.insert(loops.end(), threads.begin(), threads.end());
          threads.clear();
        }
        const Var var = is_thread(loop) ? Var(loop.var.name(), kInt64) : loop.var;
        if (is_thread(loop)) renamed[loop.var] = var;
        (is_thread(loop) ? threads : loops).push_back({var, range});
      }
      loops.insert(loops.end(), threads.begin(), threads.end());
      access.loops = std::move(loops);
      for (Expr& index : access.indices) index = substitute(index, renamed);
      for (Expr& guard : access.guards) guard = substitute(guard, renamed);
    }
    return home;
  }

  std::optional<int64_t> bytes_of(const Home& home) const {
    int64_t bytes = home.accesses[0].buffer->dtype.bytes();
    for (const Range& range : homes_.part_in(home)) {
      if (!as_int(range.extent)) return std::nullopt;
      bytes *= *as_int(range.extent);
    }
    return bytes;
  }

  bool are_apart(const Home& home, const Launch& launch) const {
    for (size_t i = launch.begin; i < launch.end; ++i) {
      if (!iterations_are_disjoint(analyzer_, home.accesses, home.accesses[0].loops[i].var))
        return false;
    }
    return true;
  }

  /// A thread that fills its own share of a local buffer cannot see the shares of the others.
  void require_no_exchange(const Home& home, const Launch& launch) const {
    for (size_t i = launch.begin; i < launch.end; ++i) {
      const Var& axis = home.accesses[0].loops[i].var;
      const auto has_axis = [&](const Expr& expr) { return uses(expr, axis); };
      const auto is_share = [&](const Access& access) {
        return access.is_write && std::ranges::any_of(access.indices, has_axis);
      };
      const auto is_by_all = [&](const Access& access) {
        return access.is_write && std::ranges::none_of(access.guards, has_axis);
      };
      if (std::ranges::none_of(home.accesses, &Access::is_write)) return;
      if ((std::ranges::none_of(home.accesses, is_share) &&
           std::ranges::any_of(home.accesses, is_by_all)) ||
          reads_are_covered(analyzer_, home.accesses, axis) ||
          iterations_are_disjoint(analyzer_, home.accesses, axis))
        continue;
      fail_at(home.accesses[0].span, ErrorKind::kProgram,
              "`{}` is {}, but a thread may read what another along {} wrote; give it the scope "
              "\"shared\"",
              std::string(home.accesses[0].buffer->name), home.scope,
              bound(home.accesses[0].loops[i])->thread);
    }
  }

  /// Threads or blocks that each fill the same elements for themselves need separate copies.
  Home for_global(Home declared) const {
    const Launch threads = launch_in(declared);
    if (threads.end == 0) return declared;
    Home own = homes_.deepest(declared);
    if (own.depth >= threads.end) {
      const std::optional<int64_t> bytes = bytes_of(own);
      own.scope = "local";
      if (bytes && *bytes <= kSmallLocalBytes) return own;
      if (are_apart(declared, threads)) return declared;
      if (bytes) return own;
      fail_at(own.accesses[0].span, ErrorKind::kProgram,
              "each thread needs its own copy of `{}`, and its size is not a constant",
              std::string(own.accesses[0].buffer->name));
    }
    Home common = homes_.deepest(for_block(declared));
    const Launch blocks = launch_in(common);
    if (are_apart(declared, blocks) || common.depth < blocks.end)
      return as_global(std::move(declared));
    common.scope = "shared";
    return common;
  }

  Analyzer& analyzer_;
  const Homes& homes_;
};

}  // namespace

Stmt place_buffers(Analyzer& analyzer, const Stmt& body) {
  return passes::place_buffers(analyzer, body, 0, [&](const Homes& homes, Home declared) {
    return Rule(analyzer, homes).choose(std::move(declared));
  });
}

}  // namespace tilewright::gpu
