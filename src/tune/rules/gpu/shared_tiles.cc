// Contractions on the plain units. A block streams tiles of its operands through shared memory, and
// each thread multiplies a few rows by a few columns in registers.
#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>
#include <numeric>
#include <span>

#include "tilewright/ir/build.h"
#include "tilewright/support/integer.h"
#include "tilewright/tune/rules/gpu/model.h"
#include "tilewright/tune/rules/gpu/product.h"
#include "tilewright/tune/rules/gpu/stages.h"
#include "tilewright/tune/rules/gpu/steps.h"

namespace tilewright::rules::gpu {
namespace {

constexpr auto kM = Product::kM;
constexpr auto kN = Product::kN;
constexpr auto kK = Product::kK;
/// The elements that a thread reads from shared memory at once.
constexpr int64_t kFragment = 4;
constexpr size_t kMostPlans = 1500;

/// How M or N is shared out.
struct Side {
  int64_t warps = 1, lanes = 1, each = 1;
  /// Whether the side's tiles keep K as their last axis. They are then copied in whole vectors, and
  /// read a few steps of K at a time. Otherwise the copy transposes them if it must.
  bool keeps_k_last = false;

  int64_t tile() const { return warps * lanes * each; }
  /// A thread's neighbouring elements. Its runs are spread out, so that a warp's reads are dense.
  int64_t run() const { return keeps_k_last ? 1 : std::min(each, kFragment); }
};

struct Plan {
  std::array<Side, 2> sides;
  int64_t depth = 1;   // The terms that a thread adds between barriers.
  int64_t slices = 1;  // The groups of warps that share a block's terms.
  int64_t splits = 1;  // The blocks that share a result's terms.
  int64_t stages = 2;
  double cycles = 0;

  int64_t threads() const {
    return sides[kM].warps * sides[kM].lanes * sides[kN].warps * sides[kN].lanes * slices;
  }
  int64_t copy_width(const Product::Factor& factor) const {
    const bool is_transposed = factor.dense == kK && !sides[factor.side].keeps_k_last;
    const int64_t row = factor.dense == kK ? depth * slices : sides[factor.side].tile();
    return is_transposed ? 1 : std::gcd(factor.width, row);
  }
};

struct Problem {
  Group group;
  Product product;
  double batch = 1, passes = 1;
  double bytes = 0;
};

double estimate(const Problem& problem, const Plan& plan, const Gpu& gpu) {
  constexpr double kAddressing = 3, kDigit = 4;
  const Product& product = problem.product;
  const Nest& nest = problem.group.anchor.nest;
  const double sums = real(plan.sides[kM].each * plan.sides[kN].each), depth = real(plan.depth);
  const double sum_bytes = real(nest.output.buffer->dtype.bytes());
  const double steps =
      problem.passes * tiles(product.indices[kK].extent, plan.depth * plan.slices * plan.splits);
  Work work{.blocks = problem.batch * real(plan.splits),
            .threads = real(plan.threads()),
            .memory_bytes = problem.bytes};
  for (const auto role : {kM, kN})
    work.blocks *= tiles(product.indices[role].extent, plan.sides[role].tile());
  work.registers += sums * registers_for(nest.output.buffer->dtype);

  // First, one step.
  work.instructions = depth * sums * std::max(nest.operations, 1.0) + 12;
  double setup = 30;
  for (const Product::Factor& factor : product.factors) {
    const Side& side = plan.sides[factor.side];
    const double bytes = real(factor.buffer->dtype.bytes());
    const double elements = real(side.tile() * plan.depth * plan.slices),
                 width = real(plan.copy_width(factor));
    const double copies = std::ceil(elements / width / work.threads);
    const double fragment = real(side.keeps_k_last ? kFragment : side.run());
    const double reads = depth * real(side.each) / fragment;
    const double k_digits = real(std::ssize(product.indices[kK].digits) - 1);
    const double side_digits = real(std::ssize(product.indices[factor.side].digits) - 1);
    work.instructions +=
        reads + copies * (kAddressing + kDigit * (side_digits > 0 ? k_digits + 1 : 0));
    setup += copies * kDigit * (side_digits + 1);
    // Lanes that copy along a short row of K touch a line for each row.
    const double row = (factor.dense == kK ? depth * real(plan.slices) : real(side.tile())) * bytes;
    const double lines = gpu.warp_size * width * bytes / std::min(row, 128.0);
    work.cache_cycles += reads * std::max(fragment * bytes / 8,
                                          std::ceil(real(side.lanes) * fragment * bytes / 128)) +
                         copies * (lines + 1);
    work.block_bytes += elements * bytes * std::max(1.0, 32 / row);
    work.shared_bytes += real(plan.stages) * elements * bytes * 1.15;
    work.registers += real(side.each) * (side.keeps_k_last ? kFragment : 2) *
                          registers_for(factor.buffer->dtype) +
                      std::min(copies, 16.0) * (side_digits > 0 ? 2 : 1) +
                      (side_digits > 0 ? 8 * k_digits : 0);
  }
  const double ahead = real(plan.stages - 1) * work.instructions * 2;
  work.waiting =
      kMemoryLatency + steps * (2 * kBarrierCycles + std::max(kMemoryLatency * 0.7 - ahead, 0.0) /
                                                         real(plan.stages - 1));
  work.instructions = work.instructions * steps + setup;
  work.cache_cycles *= steps;
  work.block_bytes *= steps;

  const double results = real(plan.sides[kM].tile() * plan.sides[kN].tile());
  const double stores = sums / real(std::gcd(product.output_width, plan.sides[kN].run()));
  const double epilogue = problem.group.epilogue ? problem.group.epilogue->nest.operations : 0;
  work.instructions += stores * kAddressing + sums * (1 + epilogue / real(plan.slices));
  work.cache_cycles += stores * 4;
  work.block_bytes += results * sum_bytes;
  if (plan.slices > 1) {
    work.shared_bytes = std::max(work.shared_bytes, results * real(plan.slices) * sum_bytes);
    work.instructions += 2 * sums + 20;
    work.waiting += 4 * kBarrierCycles;
  }
  if (!fits(work, gpu)) return INFINITY;
  return cycles(work, gpu) + (plan.splits > 1 ? combining_cycles(work.blocks * results * sum_bytes,
                                                                 real(plan.splits), gpu)
                                              : 0);
}

class Builder {
 public:
  Builder(Schedule& sch, const Problem& problem, const Plan& plan)
      : sch_(sch), problem_(problem), plan_(plan) {}

  void apply(const Gpu& gpu) {
    const Normalised blocks = normalise(sch_, problem_.group, problem_.product,
                                        {plan_.sides[kM].tile(), plan_.sides[kN].tile(),
                                         plan_.depth * plan_.slices * plan_.splits});
    product_ = blocks.product;
    BlockRV last = blocks.write_back;
    if (plan_.splits > 1) {
      product_ =
          *sch_.rfactor(split(sch_, last_loop(), {plan_.splits, plan_.depth * plan_.slices})[1], 0);
      schedule_alone(sch_, blocks.product, last, gpu);
      last = *sch_.cache_write(product_, 0, "local");
    } else {
      set_scope(sch_, product_, "local");
    }
    const BlockRV total = product_;
    BlockRV posted = last;
    if (plan_.slices > 1) {
      product_ = *sch_.rfactor(split(sch_, last_loop(), {plan_.slices, plan_.depth})[1], 0);
      set_scope(sch_, product_, "shared");
      posted = *sch_.cache_write(product_, 0, "local");
    }
    for (size_t i = 0; i < blocks.copies.size(); ++i) {
      lay_out(blocks.copies[i], problem_.product.factors[i]);
      const Buffer tile = sch_.get(blocks.copies[i]).writes[0].buffer;
      fragments_.push_back(cache_read(sch_, product_, tile, "local"));
    }

    const LoopRV thread = plan_.slices > 1 ? tile_slices(last, total, posted) : tile_whole(last);
    const LoopRV step = multiply(thread);
    for (size_t i = 0; i < blocks.copies.size(); ++i)
      fetch(blocks.copies[i], problem_.product.factors[i], step);
    *sch_.annotate(step, "pipeline_stages", plan_.stages);
    *sch_.decompose_reduction(product_, step);
  }

 private:
  LoopRV last_loop() { return (*sch_.get_loops(product_)).back(); }

  /// Gives each block a tile, and returns the loops over its M and N.
  Loops tile_grid(const BlockRV& last) {
    Loops outer = *sch_.get_loops(last);
    const Loops m = split(sch_, outer.end()[-2], {plan_.sides[kM].tile()});
    const Loops n = split(sch_, outer.end()[-1], {plan_.sides[kN].tile()});
    outer.resize(outer.size() - 2);
    *sch_.reorder({m[0], n[0], m[1], n[1]});
    grid_ = fuse_grid(sch_, joined({outer, {m[0], n[0]}}));
    bind(sch_, grid_, "blockIdx.x");
    return {m[1], n[1]};
  }

  /// `loops` are the slices if there are any, M and N. Returns the loop over threads.
  LoopRV tile_threads(Loops loops) {
    std::array<Loops, 2> parts;
    for (const auto role : {kN, kM}) {
      const Side& side = plan_.sides[role];
      parts[role] = split(sch_, loops.back(), {side.warps, side.lanes, side.run()});
      loops.pop_back();
    }
    const auto& [m, n] = parts;
    const Loops threads = joined({loops, {m[1], n[1], m[2], n[2]}});
    *sch_.reorder(joined({{m[0], n[0]}, threads, {m[3], n[3]}}));
    const LoopRV thread = fuse(sch_, threads);
    bind(sch_, m[0], "vthread.y");
    bind(sch_, n[0], "vthread.x");
    bind(sch_, thread, "threadIdx.x");
    unroll(sch_, {m[3]});
    vectorize(sch_, n[3]);
    return thread;
  }

  LoopRV tile_whole(const BlockRV& last) { return tile_threads(tile_grid(last)); }

  /// The slices post their sums in shared memory, where all the threads add them up.
  LoopRV tile_slices(const BlockRV& last, const BlockRV& total, const BlockRV& posted) {
    const int64_t results = plan_.sides[kM].tile() * plan_.sides[kN].tile();
    const int64_t width = std::gcd(std::gcd(problem_.product.output_width, plan_.sides[kN].tile()),
                                   ceil_div(results, plan_.threads()));
    const Loops parts = split(sch_, fuse(sch_, tile_grid(last)), {plan_.threads(), width});
    bind(sch_, parts[1], "threadIdx.x");
    *sch_.compute_at(total, parts[1], false, -1, kExtended);
    *sch_.compute_at(posted, grid_, true, -1, kExtended);
    unroll(sch_, {parts[0]});
    vectorize(sch_, parts[2]);
    const Loops own = loops_inside(sch_, total, parts[1]);
    unroll(sch_, {own[0]});
    if (own.size() > 1) vectorize(sch_, own.back());
    *sch_.decompose_reduction(total, own[0]);

    return tile_threads(loops_inside(sch_, posted, grid_));
  }

  /// Puts the product and the reads of its fragments under `thread`. Returns the loop over steps.
  LoopRV multiply(const LoopRV& thread) {
    *sch_.compute_at(product_, thread, false, -1, kExtended);
    const std::optional<Nest> nest = Nest::of(sch_, product_, loops_inside(sch_, product_, thread));
    Loops terms, tile;
    for (const Axis& axis : nest.value().axes)
      (axis.is_reduction ? terms : tile).push_back(axis.loop);
    if (terms.empty()) decline("there is nothing to add up");
    *sch_.reorder(joined({terms, tile}));
    const bool reads_along_k = plan_.sides[kM].keeps_k_last || plan_.sides[kN].keeps_k_last;
    const int64_t run = reads_along_k ? kFragment : 1;
    const Loops k = split(sch_, fuse(sch_, terms), {plan_.depth / run, run});
    for (size_t i = 0; i < fragments_.size(); ++i)
      copy_at(sch_, fragments_[i],
              k[plan_.sides[problem_.product.factors[i].side].keeps_k_last ? 1 : 2]);
    unroll(sch_, joined({{k[1], k[2]}, tile}));
    return k[0];
  }

  /// The position of M or N among the axes of a copy.
  size_t side_of(const BlockRV& copy) const {
    const Block& block = sch_.get(copy);
    return block.iters.size() - 2 - problem_.product.outer_terms.size();
  }

  void lay_out(const BlockRV& copy, const Product::Factor& factor) {
    const auto transpose = [&](std::vector<Expr> indices) {
      std::swap(indices[side_of(copy)], indices.back());
      return indices;
    };
    if (!plan_.sides[factor.side].keeps_k_last)
      *sch_.transform_layout(copy, write_buffer(0),
                             IndexMap::from(sch_.get(copy).iters.size(), transpose));
    // Rows of an odd number of vectors start in different banks.
    const int64_t vector = kVectorBytes / factor.buffer->dtype.bytes();
    if (factor.dense == kK) *sch_.run("storage_align", copy, 0, -2, 2 * vector, vector);
  }

  void fetch(const BlockRV& copy, const Product::Factor& factor, const LoopRV& step) {
    *sch_.compute_at(copy, step, true, -2, kExtended);
    Loops order = loops_inside(sch_, copy, step);
    if (factor.dense != kK) {
      std::swap(order[side_of(copy)], order.back());
      *sch_.reorder(order);
    }
    spread(sch_, order, plan_.threads(), plan_.copy_width(factor));
  }

  Schedule& sch_;
  const Problem& problem_;
  const Plan& plan_;
  BlockRV product_;
  Blocks fragments_;
  LoopRV grid_;
};

/// The ways to share out a side among `lanes` lanes of each warp.
std::vector<Side> sides_for(const Product& product, Product::Role role, int64_t lanes) {
  const bool may_keep_k = std::ranges::all_of(product.factors, [&](const Product::Factor& factor) {
    return factor.side != role || (factor.dense == kK && factor.width > 1);
  });
  const Product::Index& index = product.indices[role];
  std::vector<Side> sides;
  for (const int64_t warps : {1, 2, 4}) {
    for (const int64_t each : {1, 2, 4, 8}) {
      const Side side{warps, lanes, each};
      if (side.tile() >= 2 * index.extent && warps * each > 1) continue;
      sides.push_back(side);
      if (may_keep_k) sides.emplace_back(side).keeps_k_last = true;
    }
  }
  return sides;
}

void add_plans(const Problem& problem, Plan plan, const Gpu& gpu, std::vector<Plan>& plans) {
  const Product::Index& k = problem.product.indices[kK];
  double blocks = problem.batch;
  for (const auto role : {kM, kN})
    blocks *= tiles(problem.product.indices[role].extent, plan.sides[role].tile());
  const auto leaves_room = [&] {
    return blocks * real(plan.threads() * plan.splits) <= 1024.0 * gpu.multiprocessors;
  };
  const int64_t sums = plan.sides[kM].each * plan.sides[kN].each;
  // The addresses of a convolution's windows take registers, of which larger blocks have too few.
  const int64_t most_threads =
      k.digits.size() > 1 && std::max(plan.sides[kM].each, plan.sides[kN].each) > 4 ? 256 : 512;
  for (plan.depth = 8; plan.depth <= 32 && plan.depth * sums <= 1024; plan.depth *= 2) {
    for (plan.slices = 1, plan.splits = 1; plan.slices <= 8 && plan.threads() <= most_threads;
         plan.slices *= 2) {
      for (plan.splits = 1; plan.splits <= (k.is_symbolic ? 1 : 64); plan.splits *= 2) {
        const int64_t step = plan.depth * plan.slices * plan.splits;
        if (plan.slices * plan.splits > 1 ? step > k.extent || !leaves_room()
                                          : plan.depth > 8 && step >= 2 * k.extent)
          break;
        for (plan.stages = 2;
             plan.stages <= std::clamp<int64_t>(ceil_div(k.extent, step) + 1, 2, 4);
             ++plan.stages) {
          plan.cycles = estimate(problem, plan, gpu);
          if (std::isfinite(plan.cycles)) plans.push_back(plan);
        }
      }
    }
  }
}

}  // namespace

Stage shared_tiles(const Schedule& sch, const Group& group, const Gpu& gpu) {
  std::optional<Product> product = Product::of(sch, group);
  if (!product) return {};
  const auto problem = std::make_shared<Problem>(Problem{group, *std::move(product)});
  for (const Product::Index& index : problem->product.outer) problem->batch *= real(index.extent);
  for (const Product::Index& index : problem->product.outer_terms)
    problem->passes *= real(index.extent);
  problem->bytes = traffic(group);

  // A warp is four lanes by eight, unless a side is shorter than that.
  const auto lanes_for = [&](Product::Role role) {
    return static_cast<int64_t>(
        std::bit_ceil(static_cast<uint64_t>(problem->product.indices[role].extent)));
  };
  const int64_t down =
      lanes_for(kN) < 8 ? gpu.warp_size / lanes_for(kN) : std::min<int64_t>(4, lanes_for(kM));
  std::vector<Plan> plans;
  for (const Side& m : sides_for(problem->product, kM, down)) {
    for (const Side& n : sides_for(problem->product, kN, gpu.warp_size / down))
      add_plans(*problem, {{m, n}}, gpu, plans);
  }
  const auto end = plans.begin() + static_cast<ptrdiff_t>(std::min(plans.size(), kMostPlans));
  std::ranges::partial_sort(plans, end, {}, &Plan::cycles);
  Stage stage;
  for (const Plan& plan : std::span(plans.begin(), end)) {
    const auto& [m, n] = plan.sides;
    stage.push_back(
        {plan.cycles,
         {3, m.warps, m.each, m.keeps_k_last, n.warps, n.each, n.keeps_k_last, plan.depth,
          plan.slices, plan.splits, plan.stages},
         [problem, plan, gpu](Schedule& each) { Builder(each, *problem, plan).apply(gpu); }});
  }
  return stage;
}

}  // namespace tilewright::rules::gpu
