// Walks a kernel, and divides it between the warps that compute and those that copy.
//
// Each pipeline has two barriers for each stage. The copies complete the first, and the workers
// wait for it. The workers complete the second when they are done with the stage, and the copies
// wait for that. Both roles run the same loops, so both know the stage and the phase of each step.
#include <algorithm>
#include <numeric>

#include "tilewright/ir/build.h"
#include "tilewright/lower/gpu/pipeline.h"
#include "tilewright/lower/gpu/tiles/lowering.h"

namespace tilewright::gpu {
namespace {

constexpr int64_t kMostRegisters = 240;
constexpr int64_t kUnit = 8;  // In which registers are handed out.

int64_t registers_each(const Gpu& gpu, int64_t threads, int64_t resident) {
  return gpu.registers_per_multiprocessor / resident / threads / kUnit * kUnit;
}

Operand barrier_at(const Buffer& barriers, const Expr& slot) {
  return shared_address(barriers, slot, Use::kUpdate);
}

Stmt wait_for_phase(const Buffer& barriers, const Expr& slot, const Expr& phase) {
  return instruction("wait_for_phase",
                     "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, "
                     "[$0], $1; @!done bra again; }",
                     {barrier_at(barriers, slot), cast(kInt32, floormod(phase, 2))});
}

Stmt cluster_barrier() {
  return instruction("cluster_barrier", "barrier.cluster.arrive; barrier.cluster.wait;");
}

int64_t option(const Kernel& kernel, const char* key, int64_t otherwise, int64_t most) {
  const std::vector<int64_t> values = integers_in(kernel.annotations, key);
  if (values.empty()) return otherwise;
  if (values.size() > 1 || values[0] < otherwise || values[0] > most)
    fail(ErrorKind::kProgram, "the annotation `{}` must be a number from {} to {}", key, otherwise,
         most);
  return values[0];
}

/// `stmt`, with `more` after the last step that uses any of `tiles`.
Stmt after_last_use(const Stmt& stmt, const std::vector<Buffer>& tiles, const Stmt& more) {
  if (const auto* allocate = stmt.as<Allocate>())
    return Allocate{allocate->buffer, after_last_use(allocate->body, tiles, more)};
  std::vector<Stmt> steps = statements(stmt);
  const auto uses_tile = [&](const Stmt& step) {
    return std::ranges::any_of(tiles,
                               [&](const Buffer& tile) { return mentions(step, tile->data); });
  };
  // A product that has only been started is followed by its wait.
  auto next = std::find_if(steps.rbegin(), steps.rend(), uses_tile).base();
  if (next != steps.end() && next->as<Evaluate>()) ++next;
  steps.insert(next, more);
  return seq(std::move(steps));
}

}  // namespace

TileLowering::TileLowering(Analyzer& analyzer, Kernel& kernel)
    : analyzer_(analyzer), kernel_(kernel) {
  const std::vector<int64_t> warps = integers_in(kernel.annotations, kWarps);
  if (warps.size() != 2 ||
      std::ranges::any_of(warps, [](int64_t count) { return count < 1 || count > kWarpSize; }))
    fail(ErrorKind::kProgram, "the annotation `{}` must be two numbers from 1 to {}", kWarps,
         kWarpSize);
  if (passes::contains<For>(kernel.body, is_bound) ||
      std::ranges::any_of(kernel.block, [](auto& axis) { return bool(axis.var); }))
    fail(ErrorKind::kProgram, "a kernel with `{}` cannot also bind loops to threads", kWarps);
  warps_ = {warps[0], warps[1]};
  workers_ = warps_[0] * warps_[1] * kWarpSize;
  analyzer.bind(thread_, range(wide(workers_)));
  analyzer.bind(copier_, range(wide(kWarpGroup)));
  lane_ = floormod(thread_, kWarpSize);
  warp_ = floordiv(thread_, kWarpSize);
  tile_ = kernel.grid[0].var;
  tiles_ = kernel.grid[0].extent;
  for (const ThreadAxis& axis : kernel.grid) inside_.insert(axis.var);
  written_ = written_by(kernel.body);
  kernel.resident_blocks = static_cast<int>(option(kernel, kResidentBlocks, 0, kWarpSize));
  if (has_roles() && as_int(tiles_).value_or(1) % 2 == 0)
    kernel.cluster = static_cast<int>(option(kernel, kCluster, 1, 2));
  option(kernel, kOutputBuffers, 0, kWarpSize);
  kernel.has_short_maths = option(kernel, kShortMaths, 0, 1) != 0;
}

bool TileLowering::has_roles() const {
  return kernel_.gpu.is_hopper() && workers_ % kWarpGroup == 0;
}

Stmt TileLowering::lower_nest(const TileNest& nest) {
  if (const std::optional<Product> product = as_product(nest))
    return uses_warpgroups()
               ? seq({start_warpgroup_product(*product), wait_for_products(*product, 0)})
               : multiply_in_warps(*product);
  bool has_fragment = fragments_.contains(nest.store.buffer);
  for_each<Load>(nest.store.value,
                 [&](const Load& read) { has_fragment |= fragments_.contains(read.buffer); });
  Stmt body = has_fragment ? lower_fragment_nest(nest) : spread(nest, thread_, workers_);
  return uses_warpgroups() && shared_.contains(nest.store.buffer) ? seq({body, publish_writes()})
                                                                  : body;
}

Stmt TileLowering::arrive(const Buffer& barriers, const Expr& slot) const {
  if (kernel_.cluster == 1)
    return guarded(eq(lane_, 0), instruction("arrive", "mbarrier.arrive.shared::cta.b64 _, [$0];",
                                             {barrier_at(barriers, slot)}));
  return guarded(lt(lane_, kernel_.cluster),
                 instruction("arrive_at",
                             "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, $0, $1; "
                             "mbarrier.arrive.shared::cluster.b64 _, [remote]; }",
                             {barrier_at(barriers, slot), cast(kInt32, lane_)}));
}

/// One iteration of `loop`, which is step number `step` of the kernel. The workers must run `after`
/// once the loop has ended.
Roles TileLowering::lower_iteration(const For& loop, const Expr& step, Stmt& after) {
  const int64_t count = stages_of(loop);
  const std::optional<Stages> stages =
      count > 1 && step && has_roles() ? Stages::of(loop, written_) : std::nullopt;
  std::vector<TileNest> copies;
  for (const Stmt& copy : stages ? stages->copies : std::vector<Stmt>()) {
    if (std::optional<TileNest> nest = as_nest(copy)) copies.push_back(std::move(*nest));
  }
  if (!stages || copies.size() < stages->copies.size()) return lower(loop.body, step);

  const Buffer full = lasting_.emplace_back(make_buffer("full", kUInt64, {wide(count)}, "shared"));
  const Buffer empty =
      lasting_.emplace_back(make_buffer("empty", kUInt64, {wide(count)}, "shared"));
  const Expr slot = floormod(step, count);
  std::vector<Ring> rings;
  std::vector<Stmt> by_engine;
  std::vector<Stmt> by_thread;
  int64_t bytes = 0;
  for (const TileNest& copy : copies) {
    const Buffer& tile = copy.store.buffer;
    lasting_.push_back(
        rings.emplace_back(shared_.contains(tile) ? shared_.at(tile).flat : tile, count).all);
    const Stmt fetch = fetch_box(copy, barrier_at(full, slot));
    (fetch ? by_engine : by_thread).push_back(fetch ? fetch : spread(copy, copier_, kWarpGroup));
    if (fetch) bytes += *constant_size(tile) * tile->dtype.bytes();
  }
  const auto in_slot = [&](Stmt body) {
    for (const Ring& ring : rings) body = ring.at(slot, body);
    return body;
  };
  setup_.push_back(unrolled("stage", count, [&](const Expr& stage) {
    const auto start = [&](const Buffer& barriers, int64_t arrivals) {
      return instruction("start_barrier", "mbarrier.init.shared::cta.b64 [$0], $1;",
                         {barrier_at(barriers, stage), integer(arrivals)});
    };
    return seq({start(full, (by_engine.empty() ? 0 : 1) + (by_thread.empty() ? 0 : kWarpGroup)),
                start(empty, workers_ / kWarpSize * kernel_.cluster)});
  }));

  std::vector<Stmt> fill;
  if (!by_engine.empty()) {
    by_engine.insert(
        by_engine.begin(),
        instruction("expect_bytes", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
                    {barrier_at(full, slot), integer(bytes)}));
    fill.push_back(guarded(eq(copier_, 0), seq(by_engine)));
  }
  if (!by_thread.empty()) {
    copies_by_thread_ = true;
    fill.push_back(Attr{integer(0), kAsyncCopies, integer(1), seq(by_thread)});
    fill.push_back(instruction(
        "arrive_after_copies",
        "cp.async.mbarrier.arrive.shared::cta.b64 [$0]; mbarrier.arrive.shared::cta.b64 _, [$0];",
        {barrier_at(full, slot)}));
  }
  const Stmt produce =
      seq({wait_for_phase(empty, slot, floordiv(step, count) + 1), in_slot(seq(std::move(fill)))});
  const Stmt await = seq({wait_for_phase(full, slot, floordiv(step, count)),
                          by_thread.empty() ? Stmt() : publish_writes()});

  // A lone product keeps running while the next is started, so its stage is given back a step late.
  const std::optional<TileNest> only = uses_warpgroups() ? as_nest(stages->rest) : std::nullopt;
  const std::optional<Product> product = only ? as_product(*only) : std::nullopt;
  if (product && loop.var != tile_ && !fragments_.contains(product->factors[0].buffer) &&
      std::ranges::all_of(product->factors, [&](const Load& factor) {
        return std::ranges::count(stages->tiles, factor.buffer) > 0;
      })) {
    const Expr before = floormod(step + (count - 1), count);
    after = seq({wait_for_products(*product, 0),
                 guarded(gt(loop.extent, 0),
                         arrive(empty, substitute(before, {{loop.var, loop.extent}})))});
    return {seq({await, in_slot(start_warpgroup_product(*product)), wait_for_products(*product, 1),
                 guarded(gt(loop.var, 0), arrive(empty, before))}),
            produce};
  }
  const Roles rest = lower(stages->rest, step);
  const Stmt release = seq({warp_barrier(), arrive(empty, slot)});
  return {seq({await, in_slot(after_last_use(rest.worker, stages->tiles, release))}),
          seq({produce, rest.producer})};
}

Roles TileLowering::lower(const Stmt& stmt, const Expr& step) {
  if (const std::optional<TileNest> nest = as_nest(stmt)) return {lower_nest(*nest)};
  const auto both = [](const Roles& roles, const auto& wrap) {
    return Roles{wrap(roles.worker), is_no_op(roles.producer) ? Stmt() : wrap(roles.producer)};
  };
  return stmt.match(
      [&](const Seq& node) {
        std::vector<Stmt> workers;
        std::vector<Stmt> producers;
        for (const Stmt& each : node.stmts) {
          const Roles roles = lower(each, step);
          workers.push_back(roles.worker);
          producers.push_back(roles.producer);
        }
        return Roles{seq(std::move(workers)), seq(std::move(producers))};
      },
      [&](const For& node) {
        const bool is_countable = step && is_int(node.min, 0) && !node.extent.reads_memory();
        const bool is_regular = !uses_any(node.extent, inside_);
        const Var earlier("earlier", kInt64);
        inside_.insert(earlier);
        Stmt after;
        const Roles body = lower_iteration(
            node,
            !is_countable
                ? Expr()
                : (is_regular ? step * maximum(node.extent, 0) : Expr(earlier)) + node.var,
            after);
        For plain = node;
        if (!is_no_op(body.producer)) plain.annotations = {{kRolled, {boolean(true)}}};
        Roles roles =
            both(body, [&](const Stmt& inner) { return passes::with_body(plain, inner); });
        roles.worker = seq({roles.worker, after});
        if (is_regular || is_no_op(roles.producer)) return roles;
        // Each thread counts the steps of a loop whose length varies, as far as the barriers'
        // phases go.
        int64_t period = 2;
        for_each<For>(stmt,
                      [&](const For& each) { period = std::lcm(period, 2 * stages_of(each)); });
        const Buffer count =
            counters_.emplace_back(make_buffer("steps", kInt32, {wide(1)}, "local"));
        return both(roles, [&](const Stmt& whole) -> Stmt {
          return Let{earlier, cast(kInt64, floormod(load(count, {wide(0)}), period)),
                     seq({whole, store(count, {wide(0)},
                                       floormod(earlier + maximum(node.extent, 0), period))})};
        });
      },
      [&](const Allocate& node) {
        const Buffer& buffer = node.buffer;
        Roles roles = lower(node.body, step);
        roles.worker = Allocate{fragments_.contains(buffer) ? fragments_.at(buffer).registers
                                : shared_.contains(buffer)  ? shared_.at(buffer).flat
                                                            : buffer,
                                roles.worker};
        return roles;
      },
      [&](const If& node) {
        return Roles{If{node.condition, lower(node.then_case, {}).worker,
                        node.else_case ? lower(node.else_case, {}).worker : Stmt()}};
      },
      [&](const Let& node) {
        return Roles{Let{node.var, node.value, lower(node.body, {}).worker}};
      },
      [&](const auto&) -> Roles {
        fail(ErrorKind::kProgram, "a kernel with `{}` may hold only loops, conditions and stores",
             kWarps);
      });
}

void TileLowering::run() {
  kernel_.body = separate_edges(kernel_.body, {});
  choose_layouts();
  const bool lasts = kernel_.resident_blocks > 0;
  const int64_t blocks = int64_t{kernel_.resident_blocks} * kernel_.gpu.multiprocessors /
                         kernel_.cluster * kernel_.cluster;
  const Var block("block", kInt64);
  const Var round("round", kInt64);
  // Blocks that last go through the tiles of all three axes.
  const bool has_one_axis = !kernel_.grid[1].var && !kernel_.grid[2].var;
  const Var number = has_one_axis ? tile_ : Var("tile", kInt64);
  const passes::Bindings axes =
      lasts && !has_one_axis ? fold_axes(kernel_, number) : passes::Bindings();
  const Expr all = kernel_.grid[0].extent;
  const Expr rounds = floordiv(all - block + (blocks - 1), std::max<int64_t>(blocks, 1));
  if (lasts) {
    kernel_.grid[0] = {block, minimum(all, blocks)};
    analyzer_.bind(block, range(kernel_.grid[0].extent));
    analyzer_.bind(round, range(rounds));
  }
  Stmt after;
  Roles roles = lower_iteration(
      {tile_, wide(0), tiles_, kernel_.body, LoopKind::kSerial, {}, {}, kernel_.annotations},
      lasts ? Expr(round) : wide(0), after);
  const auto over_tiles = [&](const Stmt& body) -> Stmt {
    Stmt all_tiles =
        !lasts ? body
               : For{round,
                     wide(0),
                     rounds,
                     Let{number, round * blocks + block, passes::with_bindings(axes, body)},
                     LoopKind::kSerial,
                     {},
                     {},
                     {{kRolled, {boolean(true)}}}};
    for (const Buffer& count : counters_)
      all_tiles = Allocate{count, seq({store(count, {wide(0)}, integer(0)), all_tiles})};
    return all_tiles;
  };
  kernel_.block[0] = {thread_, wide(workers_)};
  kernel_.body = seq({over_tiles(roles.worker), closing_});
  if (!is_no_op(roles.producer)) {
    kernel_.workers = workers_;
    kernel_.barrier = instruction("workers_barrier", fmt::format("bar.sync 1, {};", workers_));
    kernel_.copier = copier_;
    kernel_.producer =
        guarded(copies_by_thread_ ? Expr() : eq(copier_, 0), over_tiles(roles.producer));
    setup_.push_back(instruction("publish_barriers", "fence.mbarrier_init.release.cluster;"));
    kernel_.opening = seq({guarded(eq(thread_, 0), seq(setup_)),
                           kernel_.cluster > 1 ? cluster_barrier() : barrier(),
                           instruction("follow_last_kernel",
                                       "griddepcontrol.wait; griddepcontrol.launch_dependents;")});
    kernel_.starts_early = true;  // Its launch and its setup overlap the end of the last kernel.
    share_registers();
  } else {
    kernel_.cluster = 1;
  }
  for (const Buffer& buffer : lasting_) {
    kernel_.body = Allocate{buffer, kernel_.body};
    kernel_.synchronized.insert(buffer->data);
    kernel_.aligned.insert(buffer->data);
  }
}

int64_t TileLowering::launch_registers() const {
  return registers_each(kernel_.gpu, workers_ + kWarpGroup, std::max(kernel_.resident_blocks, 1));
}

int64_t worker_registers(const Gpu& gpu, int64_t workers, int64_t resident, bool copies_by_thread) {
  if (!gpu.is_hopper()) return std::min(kMostRegisters, registers_each(gpu, workers, resident));
  const int64_t groups = workers / kWarpGroup;
  const int64_t each = registers_each(gpu, workers + kWarpGroup, resident);
  const int64_t kept = copies_by_thread ? kCopierRegisters : kIssuerRegisters;
  return std::min(kMostRegisters,
                  std::max(each, (each * (groups + 1) - kept) / groups / kUnit * kUnit));
}

/// A launch gives all threads the same number, and the warps that copy hand most of theirs over.
void TileLowering::share_registers() {
  kernel_.resident_blocks = std::max(kernel_.resident_blocks, 1);
  const int64_t kept = copies_by_thread_ ? kCopierRegisters : kIssuerRegisters;
  const int64_t raised =
      worker_registers(kernel_.gpu, workers_, kernel_.resident_blocks, copies_by_thread_);
  if (raised <= launch_registers()) return;
  kernel_.body = seq(
      {instruction("take_registers", fmt::format("setmaxnreg.inc.sync.aligned.u32 {};", raised)),
       kernel_.body});
  kernel_.producer =
      seq({instruction("give_registers", fmt::format("setmaxnreg.dec.sync.aligned.u32 {};", kept)),
           kernel_.producer});
}

void lower_tiles(Analyzer& analyzer, Kernel& kernel) { TileLowering(analyzer, kernel).run(); }

void join_roles(Kernel& kernel) {
  std::vector<const Allocate*> lasting;
  const Stmt whole = kernel.body;
  const Stmt* workers = &whole;
  for (; workers->as<Allocate>() &&
         kernel.synchronized.contains(workers->as<Allocate>()->buffer->data);
       workers = &lasting.back()->body)
    lasting.push_back(workers->as<Allocate>());
  auto& [thread, threads] = kernel.block[0];
  // A block must outlive the arrivals that others send it.
  kernel.body =
      seq({kernel.opening,
           If{ge(thread, kernel.workers),
              Let{kernel.copier, floormod(thread, kWarpGroup), kernel.producer}, *workers},
           kernel.cluster > 1 ? cluster_barrier() : Stmt()});
  for (const Allocate* allocate : lasting)
    kernel.body = Allocate{allocate->buffer, kernel.body, allocate->annotations};
  threads = threads + kWarpGroup;
}

}  // namespace tilewright::gpu
